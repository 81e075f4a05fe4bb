"""The sweep script's data: test rows that are set aside, and folds of the rest."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.experiments.common.data_flags import (
    announce,
    split_settings,
    training_dataset,
)
from jaxmargin.experiments.gha import read_rows
from jaxmargin.fitting.folds import held_out_masks
from jaxmargin.fitting.prepare import split
from jaxmargin.fitting.record import Fold
from jaxmargin.io import Dataset, Prepared, load_data, make_folds
from jaxmargin.io.readers.arrays import read_archive


@dataclasses.dataclass(frozen=True, kw_only=True)
class Study:
    """What a sweep works on.

    Attributes:
      dataset: The rows as they were read.
      folds: Of the training rows, each scaled by itself.
      data: All the training rows, and the test rows; None for GHA, which has no labels.
    """

    dataset: Dataset
    folds: list[Fold]
    data: Prepared | None = None


def read_study(options: Any) -> Study:
    """Reads and splits the data as the learner's own script would."""
    in_table = options.group is not None and not _is_npz(options.data)
    ignore = (*options.ignore, *[options.group] * in_table)
    reading = dataclasses.replace(options, ignore=ignore)
    dataset = (read_rows if options.learner == "gha" else training_dataset)(reading)
    groups = None if options.group is None else _groups(options, dataset)
    settings: dict[str, Any] = split_settings(options) | {"validation_fraction": 0.0}
    single = check_count("folds", options.folds) == 1
    folding = {
        "n_folds": options.folds,
        "fraction": options.validation_fraction if single else None,
        "seed": options.seed,
    }
    if options.learner == "gha":
        if options.class_weight is not None:
            raise InputError("gha has no classes for --class_weight")
        # One shared factor keeps float32 in range, and does not change the score.
        scaling = "per_feature" if options.scaling == "per_feature" else "shared"
        x, weight = dataset.train.x, dataset.train.weight
        folds = make_folds(x, groups=groups, weight=weight, scaling=scaling, **folding)
        return Study(dataset=dataset, folds=folds)

    if groups is not None and dataset.test is None and options.test_fraction:
        share = check_number("test_fraction", options.test_fraction, 0, 0.99)
        every = np.ones(len(groups), bool)
        (tested,) = held_out_masks(0 * every, every, groups, 1, share, options.seed)
        rows, groups = dataset.train, groups[~tested]
        dataset = dataclasses.replace(
            dataset, train=rows.take(~tested), test=rows.take(tested)
        )
    exact = options.learner in ("qp", "tree")
    dtype = np.float64 if exact else np.float32
    whole = split(dataset, **settings, dtype=dtype, allow_constant=exact)
    announce(options, dataset, whole)
    used, kept = whole.parts["train"]
    rows = dataclasses.replace(dataset.train, x=used.x).take(kept)
    folds = make_folds(
        rows.x,
        rows.y,
        schema=whole.schema,
        groups=None if groups is None else groups[kept],
        weight=rows.weight,
        class_weight=settings["class_weight"],
        scaling=options.scaling,
        dtype=dtype,
        **folding,
    )
    return Study(dataset=dataset, folds=folds, data=whole.prepared(dtype))


def _is_npz(source: str) -> bool:
    return source.lower().endswith(".npz")


def _groups(options: Any, dataset: Dataset) -> np.ndarray:
    """The group of each training row."""
    name, source = options.group, options.data
    if _is_npz(source):
        path = Path(source).expanduser()
        arrays = read_archive(path, mapped=("x", "x_train", "x_test"))
        if name not in arrays:
            raise InputError(
                f"{source} has no array '{name}'; it holds {', '.join(arrays)}"
            )
        groups = arrays[name]
    else:
        others = dataset.schema.label_position, options.weight
        column = load_data(
            source,
            label=name,
            ignore=[*options.ignore, *(c for c in others if c is not None)],
            header=options.header,
            decimal=options.decimal,
            sheet=options.sheet,
            categorical=options.categorical,
        ).train
        groups = np.asarray(column.y)
        missing = groups == "" if groups.dtype.kind == "U" else np.isnan(groups)
        if missing.any():
            raise InputError(f"{column.place(missing.argmax())}: the group is missing")
    if groups.shape != (len(dataset.train.x),):
        raise InputError(f"'{name}' must have one value for each training row")
    return groups
