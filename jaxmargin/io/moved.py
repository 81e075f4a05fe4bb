"""Where the modules and functions that old pickles name have gone.

A pickled estimator names each of its classes by module, and `pickle` looks that module
up in `sys.modules`. So each old name gets an entry there, which passes on to the new.
"""

import importlib
import sys
import types
from typing import Any

from jaxmargin import learners
from jaxmargin.errors import InputError
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.settings import NoSettings
from jaxmargin.learners import LEARNERS

MOVED_MODULES = {
    "jaxmargin._components": "jaxmargin.gha",
    "jaxmargin._scatter": "jaxmargin.estimators._scatter",
    "jaxmargin.io.classifier": "jaxmargin.predictors.classifier",
    "jaxmargin.io.dataset": "jaxmargin.data.dataset",
    "jaxmargin.io.projector": "jaxmargin.predictors.projector",
    "jaxmargin.io.scaling": "jaxmargin.data.scaling",
    "jaxmargin.io.streaming": __name__,
    "jaxmargin.learners.tvq_further": "jaxmargin.learners.tvq.further",
    "jaxmargin.learners.tvq_recipe": "jaxmargin.learners.tvq",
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

# A pickled copy of a record names its functions. An old recipe opens as the record
# whose `plan` and `deliver` do its work.
vars(learners._shared).update(two_sided_recipe=LEARNERS["hss"])
vars(learners.qp).update(score=None)
vars(learners.tvq).update(init=LEARNERS["tvq"].init)
for _name in ("gha", "prototypes", "tree", "tvq"):
    vars(getattr(learners, _name)).update(recipe=LEARNERS[_name], finish=None)


def _has_a_recipe(learner: Learner, *_: object) -> None:
    raise InputError(
        f"{learner} was pickled with a recipe, so it can predict but not train; give "
        "it a plan and a deliver, as the changelog shows"
    )


def _unpickle(learner: Learner, fields: dict[str, Any]) -> None:
    if isinstance(recipe := fields.pop("recipe", None), Learner):
        fields |= {"plan": recipe.plan, "deliver": recipe.deliver}
    elif recipe is not None:
        fields["plan"] = _has_a_recipe
    vars(learner).update(fields, settings=fields.get("settings") or NoSettings)


Learner.__setstate__ = _unpickle  # type: ignore[attr-defined]
