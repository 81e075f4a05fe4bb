"""The three compiled programs of a run: its start, its epochs and its scores.

A learner that is `padded` gets a config whose `n_rows` and `epochs` are traced. Folds,
trials and runs of other lengths then share programs.
"""

import collections
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
from jax import Array

from jaxmargin._base.containers import container, static
from jaxmargin._base.programs import program, unjitted
from jaxmargin.errors import InputError
from jaxmargin.fitting import batched, record, together
from jaxmargin.fitting.record import Learner
from jaxmargin.training import Batch, batch_size_of, epoch_of, repeat, steps_per_epoch

Step = Callable[[Any, Batch, Any, Any], tuple[Any, Any]]

EPOCHS_A_CALL = 32

_COUNTS = "n_rows", "epochs"


@container
class _Argument:
    """A config or a count as an argument of a program. One field holds it."""

    fixed: Any = static(None)
    traced: Any = None

    @property
    def value(self) -> Any:
        return self.fixed if self.traced is None else self.traced


def _argument(config: Any, padded: bool) -> _Argument:
    return _Argument(traced=with_counts(config)) if padded else _Argument(fixed=config)


def with_counts(config: Any, names: tuple[str, ...] = _COUNTS, **changes: int) -> Any:
    """A copy of a config as a pytree, whose leaves are those of `names` that it has."""
    if not dataclasses.is_dataclass(config):
        raise InputError("the config of a learner that is padded must be a dataclass")
    values = {f.name: getattr(config, f.name) for f in dataclasses.fields(config)}
    values |= {name: value for name, value in changes.items() if name in values}
    kind: Any = type(config)
    return _with_leaves(kind, names)(**values)


@functools.cache
def _with_leaves(kind: Any, names: tuple[str, ...]) -> Any:
    fields = [field.name for field in dataclasses.fields(kind)]
    return jax.tree_util.register_dataclass(
        type(kind.__name__, (kind,), {}),
        data_fields=[name for name in fields if name in names],
        meta_fields=[name for name in fields if name not in names],
    )


def begin(learner: Learner, key: Array, rows: Batch, config: Any, hyper: Any) -> Any:
    """`record.begin`; in one program if the learner is padded."""
    if learner.step is None:
        return record.begin(learner, key, rows, config, hyper)
    given = _Argument(fixed=config)
    if learner.padded:
        counted = with_counts(config, ("epochs",), n_rows=rows.n_rows)
        learner, given = _bare(learner), _Argument(traced=counted)
    arguments, common = (key, rows, given, hyper), (True, False, True, True)
    call = batched.Call(_begin, learner, arguments, common, rows.x.dtype)
    with _advice(learner.padded):
        return together.call(
            lambda: _begin(learner, *arguments), lambda _: batched.request(call)
        )


def _begin(
    learner: Learner, key: Array, rows: Batch, given: _Argument, hyper: Any
) -> Any:
    start = _start if learner.padded else record.begin
    return start(learner, key, rows, given.value, hyper)


_start = program(record.begin, static=(0,))


@functools.lru_cache(64)
def _bare(learner: Learner) -> Learner:
    """A jitted `init` may take its config as static, and so refuse a traced one."""
    assert learner.init is not None
    return dataclasses.replace(learner, init=unjitted(learner.init))


def train(
    step: Step,
    state: Any,
    rows: Batch,
    config: Any,
    hyper: Any,
    n_rows: int,
    epochs: int,
    *,
    padded: bool,
    is_team: bool = False,
) -> tuple[Any, Any]:
    """`jaxmargin.run`, on rows of which all but the first `n_rows` are padding.

    `epochs` is at most `EPOCHS_A_CALL`. The info may have further rows, which are 0.
    """
    steps = steps_per_epoch(n_rows, batch_size_of(config))
    step, given = unjitted(step) if padded else step, _argument(config, padded)
    # An accelerator waits for the host at each turn of a loop whose length is traced.
    traced = steps > 1 and jax.default_backend() == "cpu"
    count = (
        _Argument(traced=steps)
        if traced
        else _Argument(fixed=steps if steps > 1 else None)
    )
    arguments = state, rows, given, hyper, count, epochs

    def request(company: together.Company) -> together.Request[Any] | None:
        if size_in_bytes(state) > company.most_bytes:
            return None
        common = False, False, True, False, True, True
        call = batched.Call(_epochs, step, arguments, common, rows.x.dtype)
        return batched.request(call)

    with _advice(padded):
        compiled = _train_team if is_team else _train
        return together.call(lambda: compiled(step, *arguments), request)


def size_in_bytes(state: Any) -> int:
    """The memory that the arrays of a state take."""
    arrays = [a for a in jax.tree.leaves(state) if hasattr(a, "shape")]
    return sum(a.size * a.dtype.itemsize for a in arrays)


@contextlib.contextmanager
def _advice(padded: bool) -> Iterator[None]:
    try:
        yield
    except jax.errors.JAXTypeError as error:
        if padded:
            error.add_note(
                "This learner is padded, so its config's epochs and n_rows are traced. "
                "If it needs them as plain numbers, set padded=False."
            )
        raise


def _epochs(
    step: Step,
    state: Any,
    rows: Batch,
    given: _Argument,
    hyper: Any,
    steps: _Argument,
    epochs: Array,
) -> tuple[Any, Any]:
    with rows._context():
        epoch = epoch_of(step, rows, given.value, hyper, steps.value)
        return repeat(lambda state, _: epoch(state), state, epochs, EPOCHS_A_CALL)


_train = program(_epochs, static=(0,), hot=True)
# Such a step is made of products and plain loops, on which effort gains little.
_train_team = program(_epochs, static=(0,), hot=True, large=64)


def score(
    learner: Learner, state: Any, rows: Batch, config: Any, hyper: Any
) -> Mapping[str, Any]:
    """`record.score`, in one program unless the learner is host code."""
    if not learner.traced:
        return record.score(learner, state, rows, config, hyper)
    return _score(learner, state, rows, _argument(config, learner.padded), hyper)


def _scores(
    learner: Learner, state: Any, rows: Batch, given: _Argument, hyper: Any
) -> Mapping[str, Any]:
    found = record.score(learner, state, rows, given.value, hyper)
    return collections.OrderedDict(found)  # jit would sort a dict.


_score = program(_scores, static=(0,))
