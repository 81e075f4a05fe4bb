"""Reading a checkpoint of an earlier version as if it were of today's.

In version 1, the tvq and gha scripts each saved a structure of their own, and recorded
only their flags and their data. A sweep recorded its learner by its functions' names.
Up to version 2, rows were taken literally, and only a sweep knew of groups.
"""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from jaxmargin.data.dataset import Dataset
from jaxmargin.data.identifiers import names_an_identifier
from jaxmargin.fitting.holdout import Holdout

Arrays = dict[str, np.ndarray]

# What a script's fields became in `Progress`. Where two lead to one, the later wins.
_FIELDS = (
    ("result.state.", "state."),
    ("result.first.", "state.first."),
    ("result.state.", "best."),
    ("result.first.", "best.first."),
    ("result.model.", "best.model."),
    ("result.state.replicas.round", "epoch"),
    ("result.epoch", "best_epoch"),
    ("done", "epoch"),
    ("done", "best_epoch"),
)
# What stands today where version 1 named one of the library's private functions.
_FUNCTIONS = {
    "_score_tvq": "tvq",
    "_score_lvq": "lvq",
    "_score_neurons": "td_neuron",
    "_score_gha": "gha",
    "_score_detector": "detector",
    "_score_qp": "qp",
    "_score_tree": "tree",
}
_WERE_LAMBDAS = "inverse_sqrt", "harmonic"

# An input of every run that began in an earlier version, which saving again keeps.
BEGAN = "the version it began in"
# The values of later settings that train as version 1 did.
EARLIER_SETTINGS: dict[str | None, dict[str, Any]] = {
    "tvq": {"max_replicas": math.inf, "class_biases": False, "full_search": True},
    "tree": {"shrinkage": 0.0},
}

# Settings and flags that no longer exist, with the defaults that they had.
DROPPED_INPUTS = {"class_biases": True, "full_search": False}

# Defaults that have changed since version 2, and do not change what an epoch does.
_EARLIER_DEFAULTS = {"examples": (3, 0), "rule": ("adaptive", None)}

# Groups of inputs that follow from others, and so need not be in both versions.
_FROM_A_SWEEPS_SETTINGS = "learner", "configured"
_FROM_A_SCRIPTS_FLAGS = "learner", "seed", "settings", "split", "config", "hyper"


def from_version_2(
    inputs: dict[str, Any], now: dict[str, Any], outdated: bool
) -> dict[str, Any]:
    """A file's inputs as today's. `outdated` is from `has_outdated_lanes`."""
    saved = {BEGAN: 2} | {
        name: value
        for name, value in inputs.items()
        if name in now or not DROPPED_INPUTS.keys() & re.split(r"[-.]", name)
    }
    for name, value in now.items():
        field = name.removeprefix("--").removeprefix("settings.")
        same = _EARLIER_DEFAULTS.get(field) == (inputs.get(name), value)
        new = name.startswith("holding out.") or name.endswith(".lot")
        if same or new or (outdated and name.startswith("configured.")):
            saved[name] = value
    return saved


def has_outdated_lanes(inputs: dict[str, Any], now: dict[str, Any]) -> bool:
    """Whether a sweep of version 2 would rank its scores beside those of another kind.

    Trees are pruned by another score, and prototypes leave out whole groups.
    """
    grouped = any(name.endswith(".lot") and value for name, value in now.items())
    changed = ("tree", "prototypes") if grouped else ("tree",)
    return "keep_states" in inputs and inputs.get("learner") in changed


def taken_literally(dataset: Dataset) -> Dataset:
    """The data set as a run of version 2 had it, with no groups from an identifier."""
    rows = dataset.train
    if names_an_identifier(dataset.grouped_by or ""):
        rows = dataclasses.replace(rows, groups=None)
    return dataclasses.replace(dataset, train=rows, literal=True)


def with_earlier_test_groups(dataset: Dataset, fraction: float, seed: int) -> Dataset:
    """The data set with the test rows a sweep of version 2 took from its groups."""
    rows = dataset.train
    if rows.groups is None or dataset.test is not None or not fraction:
        return dataset
    every, rng = np.ones(len(rows.x), bool), np.random.default_rng(seed)
    holdout = Holdout.of(rows, 0 * every, literal=True)
    [(kept, tested)] = holdout.folds(every, 1, fraction, rng)
    return dataclasses.replace(dataset, train=rows.take(kept), test=rows.take(tested))


def from_version_1(
    inputs: dict[str, Any], arrays: Arrays, now: dict[str, Any]
) -> tuple[dict[str, Any], Arrays]:
    """A file's inputs and arrays under today's names. `now` are this run's inputs."""
    by_script, by_sweep = "--seed" in inputs, "keep_states" in inputs
    derived = _FROM_A_SCRIPTS_FLAGS * by_script + _FROM_A_SWEEPS_SETTINGS * by_sweep

    def is_derived(name: str) -> bool:
        return name.partition(".")[0] in derived

    saved = {name: value for name, value in now.items() if is_derived(name)}
    for name, value in inputs.items():
        if name in now or not is_derived(name):
            saved[name] = now[name] if _may_be(value, now.get(name)) else value
    if now.get("learner") and inputs.get("learner.score") in _FUNCTIONS:
        saved["learner"] = _FUNCTIONS[inputs["learner.score"]]
    saved[BEGAN] = 1
    return saved, _as_progress(arrays) if by_script and not by_sweep else arrays


def _may_be(old: Any, new: Any) -> bool:
    """Version 1 knew a function by its name alone, without a digest."""
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    named = old == "<lambda>" and new in _WERE_LAMBDAS
    return named or re.sub(r" #[0-9a-f]{8}$", "", new) == old


def _as_progress(arrays: Arrays) -> Arrays:
    old = {name.removeprefix("state."): array for name, array in arrays.items()}
    new = dict(old)
    for before, after in _FIELDS:
        for name in [name for name in old if name.startswith(before)]:
            array = old[name].astype(int) if after.endswith("epoch") else old[name]
            new[after + name.removeprefix(before)] = array
    if "captured" in old:  # It was the ratio of these two.
        new["history.info.captured"] = np.append(np.nan, old["captured"])
        new["history.info.total"] = np.ones(1 + len(old["captured"]))
    if "errors" in old:  # It had a column for each part that there was.
        parts = ["train", "test"]
        if "result.validation.loss" in old:
            parts.insert(1, "validation")
            loss = np.full(len(old["errors"]), np.nan)
            loss[new["best_epoch"]] = old["result.validation.loss"]
            new["history.validation.tie_break"] = loss
        for part, errors in zip(parts, old["errors"].T, strict=False):
            new[f"history.{part}.error"] = errors.copy()
    return {f"state.{name}": array for name, array in new.items()}
