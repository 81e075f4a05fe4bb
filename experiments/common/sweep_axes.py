"""The sweep script's settings: from flags such as --theta=0.1,0.2 to what is tried."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxmargin import Learner, sweep
from jaxmargin._base.imports import is_path
from jaxmargin.errors import InputError, check_count
from jaxmargin.experiments.common.cli import flag_type, flag_types
from jaxmargin.fitting.settings import fields_of


def _truth(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


_READERS: dict[Any, Callable[[str], Any]] = {
    bool: _truth,
    int: int,
    float: float,
    str: str,
}


def as_axis(hint: Any) -> tuple[Any, Any] | None:
    """A setting's flag lists the values to try, if they can be read from text."""
    return (Sequence[str], ()) if flag_type(hint) in _READERS else None


def settings(
    given: dict[str, Any],
    learner: Learner,
    samples: int | None,
    seed: int,
    order: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """The grid that the given axes describe, or a sample; by default the learner's.

    The axes come in `order`, and any others as the learner declares them.
    """
    types = flag_types(learner.settings)
    kinds = {
        name: _READERS[types[name]]
        for name in (*order, *types)
        if types.get(name) in _READERS
    }
    fields = fields_of(learner.settings)
    for name in given.keys() - kinds:
        own = ", ".join(f"--{own}" for own in kinds) or "no settings"
        raise InputError(f"{learner} has no --{name}; it has {own}")
    axes = {
        name: _axis(name, kind, list(map(str, given[name])))
        for name, kind in kinds.items()
        if name in given
    } or {
        name: list(values)
        for name in dict.fromkeys((*order, *fields))
        if name in fields and (values := fields[name].metadata.get("grid"))
    }
    if samples is not None:
        drawn = sweep.sample(check_count("samples", samples), seed=seed, **axes)
        return list({tuple(setting.values()): setting for setting in drawn}.values())
    for name, axis in axes.items():
        if isinstance(axis, sweep.Range):
            raise InputError(
                f"--{name} is a range to draw from; pass --samples, or give it a "
                "number of points, as in 0.1:0.4:4"
            )
    return sweep.grid(**axes)


def _axis(name: str, kind: Any, texts: list[str]) -> list[Any] | sweep.Range:
    values = []
    for text in texts:
        parts = text.split(":")
        log = len(parts) > 2 and parts[-1] == "log"
        try:
            if len(parts) == 1 or (kind is str and is_path(text)):
                values.append(kind(text))
                continue
            low, high, *count = parts[: len(parts) - log]
            if (
                kind not in (int, float)
                or len(count) > 1
                or not (count or len(texts) < 2)
            ):
                raise ValueError(text)
            ends, points = (kind(low), kind(high)), list(map(int, count))
        except (KeyError, ValueError):
            raise InputError(
                f"--{name} takes {_NOUNS.get(kind, 'names')} with commas between"
                + ", or LOW:HIGH[:POINTS][:log]" * (kind in (int, float))
                + f"; got '{text}'"
            ) from None
        span = sweep.Range(*ends, log=log)
        if not points:
            return span
        space = np.geomspace if log else np.linspace
        spaced = space(span.low, span.high, check_count("POINTS", points[0], 2))
        values += [round(v) if kind is int else float(f"{v:.4g}") for v in spaced]
    return list(dict.fromkeys(values))


_NOUNS: dict[Any, str] = {
    int: "whole numbers",
    float: "numbers",
    _truth: "true or false",
}
