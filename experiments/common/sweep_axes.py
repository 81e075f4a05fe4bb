"""The sweep script's settings: from flags such as --theta=0.1,0.2 to what is tried."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxmargin import sweep
from jaxmargin.errors import InputError, check_choice, check_count
from jaxmargin.experiments.common.cli import flag

# For each learner: the settings that it has, and what to try if no flag gives any.
SPACES: dict[str, tuple[str, dict[str, str]]] = {
    "tvq": (
        "theta learning_rate models_per_class n_tangents epochs batch_size preset "
        "start loss reweighting optimizer schedule",
        {"theta": "0.05,0.1,0.2,0.4", "models_per_class": "1,2"},
    ),
    "lvq": (
        "learning_rate window models_per_class epochs batch_size",
        {"learning_rate": "0.003,0.01,0.03,0.1", "window": "0.1,0.2,0.3"},
    ),
    "td_neuron": (
        "learning_rate n_tangents epochs batch_size",
        {"learning_rate": "0.0001,0.001,0.01,0.03"},
    ),
    "gha": (
        "learning_rate n_components epochs batch_size preset",
        {"learning_rate": "0.03,0.1,0.25,0.5"},
    ),
    "qp": ("C", {"C": "0.01:100:5:log"}),
    "detector": (
        "learning_rate n_hidden epochs batch_size",
        {"learning_rate": "0.001,0.003,0.01,0.03", "n_hidden": "0,12"},
    ),
    "tree": (
        "preset prune impurity restarts jumps search prune_fraction",
        {"preset": "accurate,oc1,fat"},
    ),
}


def _truth(text: str) -> bool:
    return {"true": True, "false": False}[text.lower()]


_KINDS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("theta", "learning_rate", "window", "C", "prune_fraction"), float),
    **dict.fromkeys(("models_per_class", "n_tangents", "n_components"), int),
    **dict.fromkeys(("n_hidden", "epochs", "batch_size", "restarts", "jumps"), int),
    "prune": _truth,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AxisFlags:
    """The values to try for each setting. One that is left out keeps its default."""

    theta: Sequence[str] = flag((), "tvq: the margin to reach.")
    learning_rate: Sequence[str] = flag((), "Any learner but qp and tree.")
    epochs: Sequence[str] = flag((), "Any learner but qp and tree.")
    batch_size: Sequence[str] = flag((), "Any learner but qp and tree.")
    models_per_class: Sequence[str] = flag((), "tvq and lvq.")
    n_tangents: Sequence[str] = flag((), "tvq and td_neuron.")
    preset: Sequence[str] = flag(
        (), "tvq and gha: default or paper. tree: accurate, oc1 or fat."
    )
    start: Sequence[str] = flag((), "tvq: kmeans, hss, mean or random.")
    loss: Sequence[str] = flag((), "tvq: margin, theta or sigmoid.")
    reweighting: Sequence[str] = flag((), "tvq: counts, forget or off.")
    optimizer: Sequence[str] = flag((), "tvq: names of optax optimisers.")
    schedule: Sequence[str] = flag((), "tvq: constant, sqrt or harmonic.")
    window: Sequence[str] = flag((), "lvq: the window's relative width.")
    n_components: Sequence[str] = flag((), "gha. More of them always score better.")
    C: Sequence[str] = flag((), "qp: the price of a unit of hinge loss.")
    n_hidden: Sequence[str] = flag((), "detector: hidden units; 0 is the perceptron.")
    prune: Sequence[str] = flag((), "tree: true or false.")
    impurity: Sequence[str] = flag((), "tree, with the oc1 or fat preset.")
    restarts: Sequence[str] = flag((), "tree, with the oc1 or fat preset.")
    jumps: Sequence[str] = flag((), "tree, with the oc1 or fat preset.")
    search: Sequence[str] = flag((), "tree, with the oc1 or fat preset.")
    prune_fraction: Sequence[str] = flag((), "tree, with the oc1 or fat preset.")


AXES = tuple(field.name for field in dataclasses.fields(AxisFlags))


def settings(
    flags: AxisFlags, learner: str, samples: int | None, seed: int
) -> list[dict[str, Any]]:
    """The whole grid that the flags describe, or a random sample."""
    check_choice("learner", learner, SPACES)
    names, usual = SPACES[learner]
    given = {name: texts for name in AXES if (texts := getattr(flags, name))}
    for name in given.keys() - set(names.split()):
        raise InputError(
            f"{learner} has no --{name}; it has --{', --'.join(names.split())}"
        )
    given = given or {name: text.split(",") for name, text in usual.items()}
    axes = {name: _axis(name, list(map(str, texts))) for name, texts in given.items()}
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


def _axis(name: str, texts: list[str]) -> list[Any] | sweep.Range:
    kind, values = _KINDS.get(name, str), []
    for text in texts:
        parts = text.split(":")
        log = len(parts) > 2 and parts[-1] == "log"
        try:
            if len(parts) == 1:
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
