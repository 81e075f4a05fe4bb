"""The three programs of a run: its start, its epochs and its scores.

The library's own learners get rows that are padded to a bucket, and a config whose
`n_rows` and `epochs` are traced. Folds, trials and runs of other lengths then share
programs. A user's learner may count on exact shapes and plain numbers, and gets those.
"""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from jax import Array

from jaxmargin._base.containers import container, static
from jaxmargin._base.programs import program, unjitted
from jaxmargin.fitting import record
from jaxmargin.fitting.record import Learner
from jaxmargin.training import Batch, epoch_of, repeat, steps_per_epoch

EPOCHS_A_CALL = 32

_COUNTS = "n_rows", "epochs"


def shares_programs(learner: Learner) -> bool:
    """Whether the learner has steps, and only the library's functions would run."""
    own = (f for name, f in vars(learner).items() if callable(f) and name != "settings")
    # A wrapper may copy a function's module, but not its globals.
    modules = (getattr(unjitted(f), "__globals__", {}).get("__name__") for f in own)
    return bool(learner.step) and all(str(m).startswith("jaxmargin.") for m in modules)


@container
class Config:
    """A learner's config as an argument, with any counts as its only leaves."""

    fixed: Any = static(None)
    counts: dict[str, Any]

    @classmethod
    def of(cls, learner: Learner, config: Any) -> "Config":
        names = _COUNTS if shares_programs(learner) else ()
        counts = {n: v for n in names if (v := getattr(config, n, None)) is not None}
        return cls(fixed=_with(config, dict.fromkeys(counts, 0)), counts=counts)

    def whole(self) -> Any:
        return _with(self.fixed, self.counts)


def _with(config: Any, counts: Mapping[str, Any]) -> Any:
    return dataclasses.replace(config, **counts) if counts else config


def begin(learner: Learner, key: Array, rows: Batch, config: Any, hyper: Any) -> Any:
    """`record.begin`. A start does not depend on how long the run will be."""
    if not shares_programs(learner):
        return record.begin(learner, key, rows, config, hyper)
    apart = Config.of(learner, config)
    size = {"n_rows": rows.n_rows} if "n_rows" in apart.counts else {}
    return _start(learner, key, rows, _with(apart.fixed, size), hyper)


_start = program(record.begin, static=(0, 3))


def train(
    learner: Learner,
    state: Any,
    rows: Batch,
    config: Any,
    hyper: Any,
    *,
    n_rows: int,
    epochs: int,
) -> tuple[Any, Any]:
    """`jaxmargin.run`, on rows of which all but the first `n_rows` are padding.

    `epochs` is at most `EPOCHS_A_CALL`. The info may have further rows, which are 0.
    """
    assert learner.step is not None
    step = unjitted(learner.step) if shares_programs(learner) else learner.step
    steps = steps_per_epoch(n_rows, getattr(config, "batch_size", None))
    apart = Config.of(learner, config)
    return _train(
        step, state, rows, apart, hyper, None if steps == 1 else steps, epochs
    )


def _epochs(
    step: Callable[..., Any],
    state: Any,
    rows: Batch,
    config: Config,
    hyper: Any,
    steps: Array | None,
    epochs: Array,
) -> tuple[Any, Any]:
    with rows._context():
        epoch = epoch_of(step, rows, config.whole(), hyper, steps)
        return repeat(lambda state, _: epoch(state), state, epochs, EPOCHS_A_CALL)


_train = program(_epochs, static=(0,), hot=True)


def score(
    learner: Learner, state: Any, rows: Batch, config: Any, hyper: Any
) -> Mapping[str, Any]:
    """`record.score`, in one program unless the learner is host code."""
    if not learner.traced:
        return record.score(learner, state, rows, config, hyper)
    return _score(learner, state, rows, Config.of(learner, config), hyper)


def _scores(
    learner: Learner, state: Any, rows: Batch, config: Config, hyper: Any
) -> Mapping[str, Any]:
    found = record.score(learner, state, rows, config.whole(), hyper)
    return collections.OrderedDict(found)  # jit would sort a dict.


_score = program(_scores, static=(0,))
