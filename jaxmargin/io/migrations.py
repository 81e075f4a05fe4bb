"""Reading a checkpoint of an earlier version as if it were of today's.

In version 1, the tvq and gha scripts each saved a structure of their own, and recorded
only their flags and their data. A sweep recorded its learner by its functions' names.
Up to version 2, rows were taken literally, and only a sweep knew of groups. A run
did not record what its trials had chosen.
"""

import dataclasses
import math
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from jaxmargin.data.dataset import Dataset
from jaxmargin.data.identifiers import names_an_identifier
from jaxmargin.fitting.holdout import Holdout

Arrays = dict[str, np.ndarray]
Inputs = dict[str, Any]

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
_TVQS_MODELS = "state.state.model.vectors"
_WERE_LAMBDAS = "inverse_sqrt", "harmonic"

# An input of every run that began in an earlier version, which saving again keeps.
BEGAN = "the version it began in"

# Settings and flags that no longer exist, with the defaults that they had.
DROPPED_INPUTS = {"class_biases": True, "full_search": False, "rule": "adaptive"}
# Those that another has replaced, with what their values became; the default is first.
RENAMED_INPUTS: dict[str, tuple[str, dict[Any, str]]] = {
    "rule": ("preset", {"adaptive": "default", "sanger": "paper"}),
    "forget": ("reweighting", {False: "counts", True: "forget"}),
}
# Defaults that have changed since version 2, and do not change what an epoch does.
_EARLIER_DEFAULTS = {"examples": (3, 0)}

# Groups of inputs that follow from others, and so need not be in both versions.
_FROM_A_SWEEPS_SETTINGS = "learner", "configured"
_FROM_A_SCRIPTS_FLAGS = "learner", "seed", "settings", "split", "config", "hyper"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Saved:
    """What a checkpoint holds.

    Attributes:
      inputs: What its run was made from, by name.
      choices: The settings that its plan chose.
      arrays: The leaves of its state.
      outdated: Whether those are lanes that must be trained again.
    """

    inputs: Inputs
    choices: Inputs
    arrays: Arrays
    outdated: bool = False


def as_todays(saved: Saved, version: int, now: Inputs) -> Saved:
    """An earlier version's file, under today's names. `now` are this run's inputs."""
    inputs, arrays = _renamed(saved.inputs, now), saved.arrays
    if version == 1:
        inputs, arrays = _from_version_1(inputs, arrays, now)
    outdated = "keep_states" in inputs  # Its lanes skipped their plans.
    is_tvq_run = inputs.get("learner") == "tvq" and _TVQS_MODELS in arrays
    choices = _choices_of_tvq(saved.inputs, arrays) if is_tvq_run else {}
    if is_prototypes := inputs.get("learner") == "prototypes" and not outdated:
        # Its defaults have changed. A penalty that is given is not eased.
        chosen = "config.prototypes_per_class", "config.dimensions", "hyper.penalty"
        choices = {n.partition(".")[2]: inputs[n] for n in chosen}
        choices["smoothing"] = 0.03 * inputs["hyper.locality"]
    # These follow from inputs that are compared, or from the choices.
    derived = ("configured.", "folds.", "scored.") * outdated + (
        "config.",
        "hyper.",
    ) * (is_tvq_run or is_prototypes)
    found = {
        name: value
        for name, value in inputs.items()
        if not name.startswith((*derived, "learner.recipe"))
    }
    for name, value in now.items():
        field = name.removeprefix("--").removeprefix("settings.")
        same = _EARLIER_DEFAULTS.get(field) == (inputs.get(name), value)
        new = name.startswith(("holding out.", *derived)) or name.endswith(".lot")
        # The library's own functions were not recorded.
        if same or new or (name.startswith("learner.") and name not in inputs):
            found[name] = value
    found.setdefault(BEGAN, version)
    return Saved(inputs=found, choices=choices, arrays=arrays, outdated=outdated)


def _renamed(inputs: Inputs, now: Inputs) -> Inputs:
    """Applies the two tables to the flags and settings that this run does not have."""
    found = dict(inputs)
    for name in [name for name in inputs if name not in now]:
        parts = re.fullmatch(r"(--|settings\.(?:\d+\.)?)(\w+)(\.\d+)?", name)
        if parts and parts[2] in DROPPED_INPUTS | RENAMED_INPUTS:
            value = found.pop(name)
            new, values = RENAMED_INPUTS.get(parts[2], ("", {}))
            new = parts[1] + new + (parts[3] or "")
            if value in values and (new not in found or value != next(iter(values))):
                found[new] = values[value]
    return found


def with_todays_names(parameters: Inputs, own: Collection[str] = ()) -> Inputs:
    """The same for a pickled estimator's attributes, but for its learner's `own`."""
    flags = {f"--{name}": value for name, value in parameters.items()}
    found = _renamed(flags, {f"--{name}": None for name in own})
    return {name.removeprefix("--"): value for name, value in found.items()}


def _choices_of_tvq(inputs: Inputs, arrays: Arrays) -> Inputs:
    """What a run's trials chose, read from its `Hyper` and its models' shape."""
    labels, vectors = arrays["state.state.model.labels"], arrays[_TVQS_MODELS]
    n_classes = inputs.get("config.n_classes", int(labels.max()) + 1)
    q, k = len(labels) // n_classes, vectors.shape[1] - 1
    hyper = {n.removeprefix("hyper."): v for n, v in inputs.items() if v is not None}
    found = {
        "models_per_class": hyper.get("models_in_use", q),
        "n_tangents": hyper.get("tangents_in_use", k),
        "max_models": q,
        "max_tangents": k,
    }
    if "settings.max_replicas" not in hyper:
        found["max_replicas"] = hyper.get("max_replicas", math.inf)
    if "focus" in hyper:
        found["focus"] = hyper["focus"]
    is_faster = found.get("max_replicas") == 3  # This candidate doubles the rate.
    if is_faster and "settings.learning_rate" not in hyper:
        found["learning_rate"] = hyper["learning_rate"]
    chose_warps = "settings.invariance" in hyper and "settings.warps" not in hyper
    if chose_warps:
        found["warps"] = hyper.get("warps.strength", 0.0)
    # After a comparison, the run holds out no rows of its own.
    compared = "models_in_use" in hyper and hyper.get("max_replicas") != math.inf
    if compared or chose_warps:
        found["trial_epochs"] = inputs["config.epochs"]
    return found


def completed(name: str, saved: np.ndarray | None, fresh: np.ndarray) -> Any:
    """A leaf of an old state, given the same leaf of a fresh one.

    `tvq.init` did not keep its first score, nor the replicas the rows' weights. The
    prototypes' penalty was not eased, and version 1 did not pad its rows.
    """
    if saved is None:
        added = ".first." in name or name.endswith(("replicas.weight", ".ease"))
        return fresh if added else None
    if name.endswith("replicas.counts") and len(saved) < len(fresh):
        return np.pad(saved, (0, len(fresh) - len(saved)))
    return saved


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


def _from_version_1(
    inputs: Inputs, arrays: Arrays, now: Inputs
) -> tuple[Inputs, Arrays]:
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
        saved = {n: v for n, v in saved.items() if not n.startswith("learner.")}
        saved["learner"] = _FUNCTIONS[inputs["learner.score"]]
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
        new["history.info.captured"] = np.hstack([np.nan, old["captured"]])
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
