"""The sweep script's data: test rows that are set aside, and folds of the rest."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Learner
from jaxmargin.data.dataset import unlabelled
from jaxmargin.data.values import to_labels
from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.experiments.common.data_flags import announce, read_parts, split_settings
from jaxmargin.fitting.folds import held_out_masks
from jaxmargin.fitting.record import Fold, needs_of
from jaxmargin.fitting.splits import Split, split_for, standardises
from jaxmargin.io import Dataset, make_folds
from jaxmargin.io.readers.arrays import read_archive


def read_folds(
    options: Any, learner: Learner, setting: dict[str, Any]
) -> tuple[Split, list[Fold]]:
    """Splits the data as the train script would, and folds the training rows."""
    in_table = options.group is not None and not _is_npz(options.data)
    needs = needs_of(learner, setting)
    dataset = read_parts(
        options, labelled=needs.labelled, keep=[options.group] * in_table
    )
    groups = None if options.group is None else _groups(options, dataset)
    single = check_count("folds", options.folds) == 1
    needs_test_rows = needs.labelled and dataset.test is None and options.test_fraction
    if groups is not None and needs_test_rows:
        share = check_number("test_fraction", options.test_fraction, 0, 0.99)
        every = np.ones(len(groups), bool)
        (tested,) = held_out_masks(0 * every, every, groups, 1, share, options.seed)
        rows, groups = dataset.train, groups[~tested]
        dataset = dataclasses.replace(
            dataset, train=rows.take(~tested), test=rows.take(tested)
        )

    whole = split_rows(options, learner, dataset, setting)
    announce(options, whole)
    used, kept = whole.parts["train"]
    rows, own = dataclasses.replace(dataset.train, x=used.x), dict(whole.choices)
    if needs.labelled:
        rows = rows.take(kept)
        own |= {"y": rows.y, "schema": whole.schema}
    elif not standardises(own["scaling"], whole.schema):
        own["scaling"] = "shared"
    folds = make_folds(
        rows.x,
        n_folds=options.folds,
        fraction=options.validation_fraction if single else None,
        groups=None if groups is None else groups[kept],
        weight=rows.weight,
        seed=options.seed,
        dtype=needs.dtype or np.float32,
        columns=needs.columns,
        **own,
    )
    return whole, folds


def split_rows(
    options: Any, learner: Learner, dataset: Dataset, setting: dict[str, Any]
) -> Split:
    """The test rows, and all the others to train on. Rows with labels are in memory."""
    stream = False if needs_of(learner, setting).labelled else None
    choices = split_settings(options)
    choices.update(validation_fraction=0.0, stream=stream)
    return split_for(learner, dataset, setting, **choices)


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
        (text,) = (dataset.train.kept or {}).values()
        words, codes = np.unique(text, return_inverse=True)
        groups = to_labels(words.tolist(), codes, gaps=["?"])
        if (missing := unlabelled(groups)).any():
            raise InputError(
                f"{dataset.train.place(int(missing.argmax()))}: the group is missing"
            )
    if groups.shape != (len(dataset.train.x),):
        raise InputError(f"'{name}' must have one value for each training row")
    return groups
