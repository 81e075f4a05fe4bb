"""What a sweep needs to know of a learner."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from jaxmargin.errors import InputError
from jaxmargin.training import Batch

Setting = Mapping[str, Any]
Fold = tuple[Batch, Batch]

DIVERGED = "diverged"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learner:
    """The functions that a sweep calls. Give `init` and `step`, or else `fit`.

    Attributes:
      configure: `(train, **setting) -> (config, hyper)`, on the host. Settings with
        equal configs share a compiled program, in which `hyper` is traced.
      score: `(state, rows, config, hyper) -> {name: number}`. Lower is better; the
        first ranks, and the others break ties. An entry "diverged" is no score: if it
        is true of the training rows, it marks the lane. So does a training score that
        is not finite.
      init: As in `jaxmargin.training`.
      step: The same. It runs for `config.epochs`, in batches of `config.batch_size`.
      fit: `(key, train, config, hyper) -> state`, for a learner that has no steps.
      traced: If False, `fit` and `score` are host code, which a plain loop calls.
    """

    configure: Callable[..., tuple[Any, Any]]
    score: Callable[[Any, Batch, Any, Any], Mapping[str, Any]]
    init: Callable[[Array, Batch, Any, Any], Any] | None = None
    step: Callable[[Any, Batch, Any, Any], tuple[Any, Any]] | None = None
    fit: Callable[[Array, Batch, Any, Any], Any] | None = None
    traced: bool = True

    def __post_init__(self) -> None:
        given = self.init is not None, self.step is not None, self.fit is not None
        if given not in ((True, True, False), (False, False, True)):
            raise InputError("a learner has either init and step, or fit")
        if not self.traced and self.fit is None:
            raise InputError("a learner that is not traced needs fit")
