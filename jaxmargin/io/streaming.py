"""Estimators that were pickled by the first release name this module."""


class Stream:
    """What `HebbianPCA` kept for `partial_fit`: a schema, scaling, unit and dtype."""
