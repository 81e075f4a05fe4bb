"""Reading a checkpoint of version 1 as if it were of today's version.

In version 1, the tvq and gha scripts each saved a structure of their own, and recorded
only their flags and their data. A sweep recorded its learner by its functions' names.
"""

import math
import re
from typing import Any

import numpy as np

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

# An input of every run that began in version 1, so that it stays one when saved again.
BEGAN = "the version it began in"
# The values of later settings that train as version 1 did.
EARLIER_SETTINGS: dict[str | None, dict[str, Any]] = {
    "tvq": {"max_replicas": math.inf, "class_biases": False, "full_search": True},
    "tree": {"shrinkage": 0.0},
}

# Groups of inputs that follow from others, and so need not be in both versions.
_FROM_A_SWEEPS_SETTINGS = "learner", "configured"
_FROM_A_SCRIPTS_FLAGS = "learner", "seed", "settings", "split", "config", "hyper"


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
