"""What a classifier keeps of its training, for its radii and counterfactuals."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxmargin.data.scaling import range_of
from jaxmargin.data.wild import find_limits
from jaxmargin.errors import InputError
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.settings import fields_of, taken_over
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.terms import TERMS, Terms, read_terms

KEPT = *TERMS, "costs"


def terms_and_settings(
    learner: Learner, given: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sorts keywords into the terms and costs for the model to keep, and the settings.

    A setting that is `shared`, such as TVQ's `norm`, is both.
    """
    declared, own = fields_of(learner.settings), taken_over(learner.settings)
    terms = {n: given[n] for n in KEPT if n in given and n not in own}
    return terms, {n: v for n, v in given.items() if n in declared or n not in terms}


def terms_for(data: Prepared, given: Mapping[str, Any]) -> Terms:
    """Reads and checks the terms, before any time goes on training."""
    terms = read_terms(data.schema, **given)
    if not (len(data.classes) or terms.are_plain):
        raise InputError("norm, bounds, scale and fixed need a learner that classifies")
    return terms


def remembering(predictor: Classifier, terms: Terms, data: Prepared) -> Classifier:
    """A classifier with these terms, and the range of its tame training values."""
    found, rows = predictor.training_range, data.source
    if rows is not None and rows.x.shape[1] == predictor.schema.n_features:
        # Of a streamed file the numbers are a sample, and held-out rows have no weight.
        used = np.full(len(rows.x), data.file is not None)
        used[data.train_numbers] = True
        if (weight := (data.file.rows if data.file else rows).weight) is not None:
            used &= weight > 0
        found = range_of(rows.x, used)
        if (tame := find_limits(rows, used, data.schema)) is not None:
            found = np.clip(found, tame.low, tame.high)
    kept = None if terms.are_plain else terms
    return dataclasses.replace(predictor, terms=kept, training_range=found)
