"""Scoring the model that a lane delivers. Every row counts once."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxmargin import fitting
from jaxmargin._base.arrays import precision_of
from jaxmargin.data.scaling import in_unit
from jaxmargin.errors import DivergedError
from jaxmargin.fitting import Feed, Plan, Progress, programs
from jaxmargin.fitting.feeds import to_batch
from jaxmargin.fitting.folds import Loaded
from jaxmargin.fitting.preprocess import apply_each
from jaxmargin.fitting.record import DIVERGED, TIE_BREAK, Learner, model_of
from jaxmargin.fitting.together import once
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.inference import Steps, class_numbers, probabilities
from jaxmargin.predictors.tally import Tally
from jaxmargin.sweep.metrics import NAMES, Metrics, Scores
from jaxmargin.training import Batch


def score(
    progress: Progress, plan: Plan, fold: Loaded, metrics: Metrics
) -> tuple[Any, dict[str, Scores]]:
    """Returns the state that was scored, and its "validation" and "train" scores.

    The learner's own scores come first. A classifier's training rows are scored only at
    the end of its run, since that takes longer than a short round of halving does.
    """
    progress.check()
    state, predictor, data = progress.kept, None, plan.data
    if _must_deliver(plan, state, fold):
        fitted = fitting.deliver(progress, plan)
        predictor, data = fitted.predictor, fitted.data
        state = state if plan.learner.step else fitted.state
    # A plan that changes the features in a way of its own cannot do so for new rows.
    knows_rows = data.train.x is fold.data.train.x or data.preprocessing is not None
    has_own, found = plan.learner.score is not None and knows_rows, {}
    covered = once(_covered, fold, plan.learner)
    ended = progress.epoch == plan.epochs or not isinstance(predictor, Classifier)
    with precision_of(plan.data.train.x.dtype):
        for part in ("validation", "train")[: 1 + ended]:
            rows = once(_scaled, fold, part)
            if data.preprocessing is not None:
                rows = once(_preprocessed, rows, data.preprocessing)
            rows = Feed(rows=rows, padded=plan.learner.padded)._whole
            own, usual = dict.fromkeys(covered, math.nan), {}
            if has_own and not covered:
                own = _own(plan, state, rows, judges=part == "train")
            if isinstance(predictor, Classifier):
                usual = _usual(predictor, rows, len(fold.labels))
            if own.keys() <= usual.keys():
                covered[:] = own
            found[part] = own | usual
    if predictor is not None:
        asked = metrics.asked_for(predictor, fold)
        found["validation"] = asked | found["validation"] | asked
    return state, found


def _covered(fold: Loaded, learner: Learner) -> list[str]:
    """Gains the names of a learner's scores if the usual ones are seen to cover all."""
    return []


def _must_deliver(plan: Plan, state: Any, fold: Loaded) -> bool:
    """A learner may have a score of its own, and no model that gives labels."""
    learner = plan.learner
    labels = learner.deliver or learner.finish or hasattr(model_of(state), "predict")
    if labels and len(fold.labels):
        return True
    return learner.score is None or plan.wanted != "labels"


def _scaled(fold: Loaded, part: str) -> Batch:
    data, dtype = fold.data, fold.data.train.x.dtype
    if part == "train" and fold.is_unchanged:
        counted = (np.asarray(data.train.weight) > 0).astype(dtype)
        return dataclasses.replace(data.train, weight=jax.device_put(counted))
    rows = dataclasses.replace(fold.rows[part], weight=None)
    lots = None if data.train.lot is None else np.full(len(rows.x), -1, np.int32)
    batch = to_batch(rows, in_unit(data.scaling, data.unit), dtype, lots=lots)
    if rows.y is not None and not len(fold.labels):  # Targets that are not classes.
        batch = dataclasses.replace(batch, y=rows.y)
    placed: Batch = jax.device_put(dataclasses.replace(batch, groups=data.train.groups))
    return placed


def _preprocessed(rows: Batch, steps: Steps) -> Batch:
    return dataclasses.replace(rows, x=apply_each((steps,), rows.x)[0])


def _own(plan: Plan, state: Any, rows: Batch, judges: bool) -> Scores:
    found = programs.score(plan.learner, state, rows, plan.config, plan.hyper)
    scores = {name: float(value) for name, value in found.items() if name != TIE_BREAK}
    marked = scores.pop(DIVERGED, False) or math.isinf(next(iter(scores.values())))
    if marked and judges:
        raise DivergedError("training diverged")
    return scores


def _usual(classifier: Classifier, rows: Batch, n_labels: int) -> Scores:
    """The scores of its labels, and of its probabilities if it has any."""
    x: Any = rows.x
    answers = rows.y, class_numbers(classifier, x), probabilities(classifier, x)
    # A row that is too far out for any class gets -1, and so the spare last place.
    tally = Tally(len(classifier.classes), n_labels + 1)
    tally.add(*(np.asarray(each)[np.asarray(rows.weight) > 0] for each in answers))
    found = tally.scores()
    found["balanced_error"] = 1 - found["balanced_accuracy"]
    return {name: found[name] for name in NAMES if found.get(name) is not None}
