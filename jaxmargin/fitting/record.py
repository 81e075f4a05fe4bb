"""The record that describes a learner, and the defaults of its parts."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import DTypeLike

from jaxmargin._base.arrays import is_traced, weighted_mean
from jaxmargin._base.imports import is_path, module_of
from jaxmargin._base.printing import brief
from jaxmargin._base.programs import program
from jaxmargin.errors import InputError, check_choice
from jaxmargin.fitting.settings import (
    NoSettings,
    as_dict,
    fields_of,
    resolve,
    sort_settings,
)
from jaxmargin.training import Batch

Setting = Mapping[str, Any]

# Two entries of a learner's scores that are not scores; `Learner` describes them.
DIVERGED = "diverged"
TIE_BREAK = "tie_break"

ARGUMENTS_OF_FIT = "learner", "data", "seed", "mesh", "loop", "checkpoint", "guarantee"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Needs:
    """How a learner wants its rows prepared.

    Attributes:
      labelled: Whether its rows have labels. If not, its model needs `project(x)`.
      quantity: Whether those are numbers to predict, and not classes. They reach it
        standardised, and its model's `predict` gives the same.
      dtype: float32 or float64; or None, for float64 only if the rows are.
      scaling: What "auto" means for it: "per_feature", "shared", "none", or "auto"
        itself, which shares one factor among pixels and standardises anything else.
        Rows without labels are always rescaled, so for them "none" is "shared".
        "per_channel" takes labelled rows for signals, and standardises each channel.
      allow_constant: Whether it takes data in which no feature varies.
      columns: Whether it reads a table's columns itself. Missing values then reach it
        as NaN, and `train.groups` says which features came from one column.
      limit_wild: Whether a few values that lie far beyond the rest of their column are
        brought nearer in its training rows. They never are for a learner that reads
        `columns`, or whose scaling is "none".
      stream: Lets it train from a file that is larger than memory. `configure` and
        `init` then see only a sample, and this adapts what they made to the whole file:
        `(state, feed, config) -> (state, config)`.
    """

    labelled: bool = True
    quantity: bool = False
    dtype: DTypeLike | None = np.float32
    scaling: str = "auto"
    allow_constant: bool = False
    columns: bool = False
    limit_wild: bool = True
    stream: Callable[[Any, Any, Any], tuple[Any, Any]] | None = dataclasses.field(
        default=None, compare=False
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Teams:
    """How to train a state in parts, with the result of training it whole.

    It is used on one CPU device, however many cores that has.

    Attributes:
      step: The only step for which it holds. Its info is averaged over the parts.
      split: `(state, rows, config, hyper)` -> a list of the same four for each part.
      join: `(the state that was split, the parts' later states) -> state`.
    """

    step: Callable[..., object]
    split: Callable[..., Sequence[tuple[object, Batch, object, object]]]
    join: Callable[..., object]


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """All that `fit`, the scripts, the estimators and sweeps need to know of a learner.

    Give `init` and `step`, or else `fit`. The rest have defaults.

    Attributes:
      name: What messages and checkpoints call it.
      settings: A dataclass whose fields are declared by `setting`. A learner with steps
        needs one called `epochs`, and may have a `batch_size`.
      needs: `(settings) -> Needs`, or a dict of its fields. By default the rows have
        labels, and are scaled to float32.
      configure: `(train, **settings) -> (config, hyper)`, on the host. `config` is
        hashable and fixes the compiled program; `hyper` is a pytree that is traced.
        With steps, `config` has `epochs`, and may have a `batch_size`. By
        default each setting goes in one of them, by its `hyper`, and `config` also gets
        `n_rows`, `n_features` and `n_classes`. If it has an argument `class_names`,
        `fit` gives it the labels, for its messages.
      init: `(key, train, config, hyper) -> state`. A state is a dataclass pytree with a
        `key`, such as `State`.
      step: `(state, batch, config, hyper) -> (state, info)`, which must be traceable.
        `info` is a pytree of weighted means over the batch.
      fit: `(key, train, config, hyper) -> state`, for a learner that has no steps.
      traced: False if `fit` and `score` are host code, which JAX cannot trace. A sweep
        then gives its lanes to a process for each core.
      score: `(state, rows, config, hyper) -> {name: number}`; by default the error of
        the model's `predict`, or for a quantity its mean squared error in standardised
        labels, as "unexplained". Lower is better. The first entry ranks settings and
        epochs, and the others break ties. Two names are special: "diverged" says that
        training blew up, and "tie_break" breaks ties between epochs only.
      finish: `(state, feed, config, hyper) -> model`, which may raise. By default the
        model is `state.model`, or else the state itself.
      plan: `(learner, data, settings, seed) -> Plan`, for work before the run, such as
        preprocessing or trying sizes. By default it is `fitting.default_plan`.
      deliver: `(progress, plan) -> Fitted`, for work after the run, such as
        calibrating. By default it is `fitting.default_deliver`.
      padded: Lets runs of other lengths and numbers of rows share compiled programs.
        The rows are then padded to one of a few sizes. `config` must be a dataclass,
        whose `epochs` is traced; so is its `n_rows`, if it has one, except in `init`.
      teams: Lets parts of the state that do not depend on each other train on cores
        of their own.
    """

    name: str | None = None
    settings: type = NoSettings
    needs: Callable[[Any], Needs | Mapping[str, Any]] | None = None
    configure: Callable[..., tuple[Any, Any]] | None = None
    init: Callable[[Array, Batch, Any, Any], Any] | None = None
    step: Callable[[Any, Batch, Any, Any], tuple[Any, Any]] | None = None
    fit: Callable[[Array, Batch, Any, Any], Any] | None = None
    traced: bool = True
    score: Callable[[Any, Batch, Any, Any], Mapping[str, Any]] | None = None
    finish: Callable[[Any, Any, Any, Any], Any] | None = None
    plan: Callable[["Learner", Any, Any, int], Any] | None = None
    deliver: Callable[[Any, Any], Any] | None = None
    padded: bool = False
    teams: Teams | None = None

    def __post_init__(self) -> None:
        given = self.init is not None, self.step is not None, self.fit is not None
        if given not in ((True, True, False), (False, False, True)):
            raise InputError("a learner has either init and step, or fit")
        if not self.traced and self.fit is None:
            raise InputError("a learner that is not traced needs fit")
        if self.padded and self.step is None:
            raise InputError("only a learner that has steps can be padded")
        if "__dataclass_fields__" not in dir(self.settings):
            raise InputError(
                "settings must be a dataclass; mark it @jaxmargin.container"
            )
        for name in fields_of(self.settings).keys() & ARGUMENTS_OF_FIT:
            raise InputError(f"{name} is an argument of fit, so no setting can be")

    def __str__(self) -> str:
        return self.name or "the learner"

    # scikit-learn copies and pickles an estimator's parameters. A copy of a jitted
    # function would compile anew, and the library's own records are known by name.

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce_ex__(self, protocol: Any) -> Any:
        if LEARNERS.get(str(self.name)) is self:
            return find, (self.name,)
        return super().__reduce_ex__(protocol)


# `jaxmargin.learners` fills it, so that this room need name no learner.
LEARNERS: dict[str, Learner] = {}
"""The library's learners, by name."""


def find(learner: str | Learner) -> Learner:
    """The record that a name stands for.

    Args:
      learner: A name in `LEARNERS`; or "module:OBJECT", which imports that module; or
        a record, which is returned as it is.

    Returns:
      The record.
    """
    if isinstance(learner, Learner):
        return learner
    if isinstance(learner, str) and learner in LEARNERS:
        return LEARNERS[learner]
    if not is_path(learner):
        raise InputError(
            f"learner must be one of {', '.join(LEARNERS)}, or look like mylab:LINEAR "
            f"for the record LINEAR in mylab.py; got {learner!r}"
        )
    found, (module, _, name) = module_of(learner), learner.partition(":")
    records = [key for key, value in vars(found).items() if isinstance(value, Learner)]
    if name not in records:
        raise InputError(
            f"{module} has no jaxmargin.Learner called {name}; it has "
            f"{', '.join(records) or 'none'}"
        )
    return vars(found)[name]


def needs_of(learner: Learner, given: Setting) -> Needs:
    """What the learner needs, with these settings and the defaults of the rest."""
    if learner.needs is None:
        return Needs()
    needs = learner.needs(resolve(learner.settings, given))
    return needs if isinstance(needs, Needs) else Needs(**needs)


def named_arguments(learner: Learner) -> tuple[list[str], bool]:
    """The arguments that a learner's `configure` names, and whether it takes others."""
    if learner.configure is None:
        return [], True
    _, *rest = inspect.signature(learner.configure).parameters.values()
    names = [p.name for p in rest if p.kind is not p.VAR_KEYWORD]
    return names, len(names) < len(rest)


def configure(
    learner: Learner, train: Batch, settings: Any, **more: Any
) -> tuple[Any, Any]:
    """Calls the learner's `configure`, or the default one, and checks what it gives.

    `settings` is an instance of the learner's class. `more` are further arguments.
    """
    names, takes_any = named_arguments(learner)
    # Settings that it does not name are for `needs`, `plan` or `deliver`.
    given = {n: v for n, v in as_dict(settings).items() if takes_any or n in names}
    for name in more:
        check_choice("each setting", name, [*fields_of(learner.settings), *names])
    own = learner.configure or functools.partial(sort_settings, learner.settings)
    made = own(train, **given | more)
    if not (isinstance(made, tuple | list) and len(made) == 2):
        raise InputError(f"the configure of {learner} must return (config, hyper)")
    config, hyper = made
    if learner.traced and not isinstance(config, Hashable):
        raise InputError(
            f"the config of {learner} must be hashable, such as a frozen dataclass; "
            f"got a {type(config).__name__}"
        )
    if learner.step is not None and getattr(config, "epochs", None) is None:
        raise InputError(
            f"{learner} trains in steps, so it needs a setting epochs, and a config "
            "that holds it"
        )
    return config, hyper


def begin(learner: Learner, key: Array, train: Batch, config: Any, hyper: Any) -> Any:
    """The first state of a learner with steps, or the only one of any other."""
    state = (learner.init or learner.fit)(key, train, config, hyper)  # type: ignore[misc]
    if learner.step and not (dataclasses.is_dataclass(state) and hasattr(state, "key")):
        raise InputError(
            f"the init of {learner} must return a dataclass with a key, such as "
            f"jaxmargin.State; got a {type(state).__name__}"
        )
    return state


def model_of(state: Any) -> Any:
    """The model that a state holds, or is."""
    return getattr(state, "model", state)


def is_finite(tree: Any) -> Any:
    """Whether every number in a pytree is finite. It works under `jit`."""
    leaves = [
        a for a in jax.tree.leaves(tree) if jnp.issubdtype(_dtype(a), jnp.inexact)
    ]
    xp: Any = jnp if is_traced(leaves) else np
    return xp.array([xp.isfinite(leaf).all() for leaf in leaves], bool).all()


def _dtype(leaf: Any) -> Any:
    return getattr(leaf, "dtype", float if isinstance(leaf, float) else int)


def error(model: Any, rows: Batch) -> Array:
    """The share of the rows' weight that a model misclassifies; or for a quantity, its
    mean squared error."""
    return _error(model.predict(rows.x), rows.y, rows.weight)


@program
def _error(predicted: Array, y: Array, weight: Array) -> Array:
    is_quantity = jnp.issubdtype(y.dtype, jnp.floating)
    return weighted_mean(
        (predicted - y) ** 2 if is_quantity else predicted != y, weight
    )


def can_score(learner: Learner, state: Any) -> bool:
    """Whether the learner has a `score`, or a model that suits the default one."""
    return learner.score is not None or hasattr(model_of(state), "predict")


def score(
    learner: Learner, state: Any, rows: Batch, config: Any, hyper: Any
) -> Mapping[str, Any]:
    """Calls the learner's `score`, or the default one, and checks what it gives."""
    if not can_score(learner, state):
        raise InputError(f"{learner} needs a score, since its model has no predict")
    if learner.score is None:
        model = model_of(state)
        diverged = learner.step is not None and ~is_finite(model)
        name = "unexplained" if rows.y.dtype.kind == "f" else "error"
        return {name: error(model, rows), DIVERGED: diverged}
    scores = learner.score(state, rows, config, hyper)
    if not isinstance(scores, Mapping) or not score_names(scores):
        raise InputError("score must return a dict of numbers, such as {'error': 0.1}")
    for name, value in scores.items():
        if np.ndim(value):
            raise InputError(f"the score '{name}' must be one number for all the rows")
    return scores


def score_names(scores: Mapping[str, Any]) -> list[str]:
    """The entries that rank, in the learner's own order."""
    return [name for name in scores if name not in (DIVERGED, TIE_BREAK)]
