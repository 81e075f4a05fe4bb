"""The sweep script's settings: from flags such as --theta=0.1,0.2 to what is tried."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxmargin import Learner, sweep
from jaxmargin._base.imports import is_path
from jaxmargin.errors import InputError, check_count
from jaxmargin.experiments.common.cli import flag, flag_type, flag_types
from jaxmargin.experiments.common.learner_flags import flag_settings
from jaxmargin.fitting.settings import fields_of, taken_over
from jaxmargin.predictors.terms import BOUNDS_HELP, NORM_HELP, SCALE_HELP
from jaxmargin.sweep.peers import is_peer


@dataclasses.dataclass(frozen=True, kw_only=True)
class TermAxes:
    """What a certificate covers. Any classifier takes these; TVQ can train for them."""

    radius: Sequence[str] = flag(
        (), "The radius of --metric=certified, and of TVQ's robust preset."
    )
    norm: Sequence[str] = flag((), NORM_HELP)
    bounds: Sequence[str] = flag((), BOUNDS_HELP)
    scale: Sequence[str] = flag((), SCALE_HELP)
    fixed: Sequence[str] = flag((), "Columns that cannot change, with commas between.")


def _truth(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


def _anything(text: str) -> object:
    """For scikit-learn's parameters, which declare no types."""
    for read in (_truth, int, float):
        with contextlib.suppress(KeyError, ValueError):
            return read(text)
    return text


_READERS: dict[Any, Callable[[str], Any]] = {
    bool: _truth,
    int: int,
    float: float,
    str: str,
}
_OF_TERMS = {"radius": float, "norm": float, "bounds": str, "scale": str, "fixed": str}


def as_axis(hint: Any) -> tuple[Any, Any] | None:
    """A setting's flag lists the values to try, if they can be read from text."""
    return (
        (Sequence[str], ()) if hint is object or flag_type(hint) in _READERS else None
    )


def setting_names(learners: Mapping[str, Learner], flags: type) -> set[str]:
    """The flags that are some learner's settings, beside a script's own `flags`."""
    return {name for each in learners.values() for name in flag_settings(each, flags)}


def for_each(
    options: Any, flags: type, learners: Mapping[str, Learner], order: Sequence[str]
) -> list[dict[str, Any]]:
    """What the options ask to try. Each learner takes the axes that it has.

    A learner that is alone, and is given no axis, gets its own small grid.
    """
    names = vars(options).keys() - fields_of(flags).keys()
    names |= setting_names(learners, flags) | _OF_TERMS.keys()
    given = {name: texts for name in names if (texts := getattr(options, name, ()))}
    for name in sorted(
        given.keys() - setting_names(learners, flags) - _OF_TERMS.keys()
    ):
        raise InputError(f"{options.learner} has no --{name}")
    rows: list[dict[str, Any]] = [{}]
    if options.train_rows:
        texts = ["none" if text == "all" else str(text) for text in options.train_rows]
        rows = sweep.grid(train_rows=_axis("train_rows", int, texts))
    found, alone = [], len(learners) == 1
    for title, learner in learners.items():
        own = {*flag_settings(learner, flags), *_OF_TERMS} & given.keys()
        axes = {name: given[name] for name in own}
        usual = alone and not options.train_rows
        tried = settings(
            axes, learner, options.samples, options.seed, [*order] * alone, usual
        )
        found += [({} if alone else {"learner": title}) | each for each in tried]
    return [each | some for some in rows for each in found]


def settings(
    given: dict[str, Any],
    learner: Learner,
    samples: int | None,
    seed: int,
    order: Sequence[str] = (),
    usual: bool = True,
) -> list[dict[str, Any]]:
    """The grid that the given axes describe, or a sample; by default the `usual` grid.

    The axes come in `order`, and any others as the learner declares them.
    """
    types, fields = flag_types(learner.settings), fields_of(learner.settings)
    kinds = {name: _READERS[kind] for name, kind in types.items() if kind in _READERS}
    kinds = dict.fromkeys(fields, _anything) if is_peer(learner) else kinds
    terms = _OF_TERMS.keys() - taken_over(learner.settings)
    kinds |= {name: kind for name, kind in _OF_TERMS.items() if name in terms}
    axes: dict[str, Any] = {}
    for name in filter(given.get, dict.fromkeys((*order, *kinds))):
        texts = list(map(str, given[name]))
        # The commas in these are between columns, or between the two bounds.
        whole = name in ("bounds", "fixed") or (name == "scale" and ":" in texts[0])
        axes[name] = (
            [",".join(texts)]
            if whole and name in terms
            else _axis(name, kinds[name], texts)
        )
    if usual and all(name in terms and np.size(axes[name]) == 1 for name in axes):
        axes |= {
            name: list(values)
            for name in dict.fromkeys((*order, *fields))
            if name in fields and (values := fields[name].metadata.get("grid"))
        }
    if samples is not None:
        drawn = sweep.sample(check_count("samples", samples), seed=seed, **axes)
        return list({repr(setting): setting for setting in drawn}.values())
    for name, axis in axes.items():
        if isinstance(axis, sweep.Range):
            raise InputError(
                f"--{name} is a range to draw from; pass --samples, or give it a "
                "number of points, as in 0.1:0.4:4"
            )
    return sweep.grid(**axes)


def _axis(name: str, kind: Any, texts: list[str]) -> list[Any] | sweep.Range:
    values: list[Any] = []
    for text in map(str.strip, texts):
        if kind is not str and text.lower() == "none":
            values.append(None)
            continue
        if kind is _anything and ":" in text:
            whole = text.replace(":", "").removesuffix("log").isdecimal()
            kind = (
                int
                if whole and not text.startswith("0:1:") and text != "0:1"
                else float
            )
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
    # To scikit-learn, 1 is a count and 1.0 a share.
    return list({(type(value), value): value for value in values}.values())


_NOUNS: dict[Any, str] = {
    int: "whole numbers",
    float: "numbers",
    _truth: "true or false",
}
