"""Estimators that were pickled by the first release name this module."""
