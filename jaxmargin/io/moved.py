"""Where the modules that old pickles name have gone.

A pickled estimator names each of its classes by module, and `pickle` looks that module
up in `sys.modules`. So each old name gets an entry there, which passes on to the new.
"""

import importlib
import sys
import types

MOVED_MODULES = {
    "jaxmargin._components": "jaxmargin.gha",
    "jaxmargin._scatter": "jaxmargin.estimators._scatter",
    "jaxmargin.io.classifier": "jaxmargin.predictors.classifier",
    "jaxmargin.io.dataset": "jaxmargin.data.dataset",
    "jaxmargin.io.projector": "jaxmargin.predictors.projector",
    "jaxmargin.io.scaling": "jaxmargin.data.scaling",
    "jaxmargin.io.streaming": __name__,
    "jaxmargin.learners.tvq_further": "jaxmargin.learners.tvq.further",
    "jaxmargin.tangent.images": "jaxmargin.invariances.images",
    "jaxmargin.tangent.invariance": "jaxmargin.invariances.invariance",
    "jaxmargin.tangent.rehearsal": "jaxmargin.learners.tvq.rehearsal",
    "jaxmargin.tangent.signals": "jaxmargin.invariances.signals",
    "jaxmargin.tangent.warps": "jaxmargin.invariances.warps",
}


class Stream:
    """What the first `HebbianPCA` kept for `partial_fit`. Its fields are enough."""


class _Moved(types.ModuleType):
    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # Tools ask every module for such names.
            raise AttributeError(name)
        return getattr(importlib.import_module(MOVED_MODULES[self.__name__]), name)


sys.modules.update((old, _Moved(old)) for old in MOVED_MODULES)
