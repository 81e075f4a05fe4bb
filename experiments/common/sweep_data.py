"""The sweep script's data: test rows that are set aside, and folds of the rest."""

import dataclasses
from typing import Any

from jaxmargin import Learner
from jaxmargin.errors import check_count
from jaxmargin.experiments.common.data_flags import (
    announce,
    began_earlier,
    read_parts,
    split_settings,
)
from jaxmargin.fitting.folds import folds_of
from jaxmargin.fitting.record import Fold, needs_of
from jaxmargin.fitting.splits import Split, split_for, standardises
from jaxmargin.io import Dataset, Schema
from jaxmargin.io.migrations import with_earlier_test_groups


def read_folds(
    options: Any, learner: Learner, setting: dict[str, Any]
) -> tuple[Split, list[Fold]]:
    """Splits the data as the train script would, and folds the training rows."""
    needs = needs_of(learner, setting)
    dataset = read_parts(options, labelled=needs.labelled)
    single = check_count("folds", options.folds) == 1
    if needs.labelled and began_earlier(options):
        dataset = with_earlier_test_groups(dataset, options.test_fraction, options.seed)
    whole = split_rows(options, learner, dataset, setting)
    announce(options, whole)
    used, kept = whole.parts["train"]
    rows, choices = dataclasses.replace(dataset.train, x=used.x), dict(whole.choices)
    schema = whole.schema
    if needs.labelled:
        rows = rows.take(kept)
    else:
        rows, schema = used, Schema(n_features=schema.n_features)
        needs = dataclasses.replace(needs, limit_wild=False)
        if not standardises(choices["scaling"], whole.schema):
            choices["scaling"] = "shared"
    folds = folds_of(
        rows,
        schema,
        needs,
        n_folds=options.folds,
        fraction=options.validation_fraction if single else None,
        seed=options.seed,
        literal=dataset.literal,
        holdout=whole.holdout and whole.holdout.take(kept),
        **choices,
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
