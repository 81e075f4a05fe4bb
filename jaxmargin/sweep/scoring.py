"""Scoring the model that a lane delivers. Every row counts once."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from jaxmargin import fitting
from jaxmargin.data.scaling import in_unit
from jaxmargin.errors import DivergedError
from jaxmargin.fitting import Feed, Plan, Progress, programs
from jaxmargin.fitting.feeds import to_batch
from jaxmargin.fitting.folds import Loaded
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.preprocess import apply_each
from jaxmargin.fitting.record import DIVERGED, TIE_BREAK, model_of
from jaxmargin.fitting.together import once
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.inference import Steps, class_numbers, probabilities
from jaxmargin.predictors.regressor import Regressor
from jaxmargin.predictors.tally import Tally, quantity_scores
from jaxmargin.sweep.metrics import NAMES, Metrics, Scores
from jaxmargin.training import Batch


def score(
    progress: Progress, plan: Plan, fold: Loaded, metrics: Metrics
) -> tuple[Any, dict[str, Scores]]:
    """Returns the state that was scored, and its "validation" and "train" scores.

    The score that ranks comes first. A short round of halving takes little longer than
    scoring does. So it leaves out the training rows, and it does without `deliver` if
    the learner's own scores are enough to rank by.
    """
    progress.check()
    learner, state, predictor, seen = plan.learner, progress.kept, None, plan.data
    is_early = progress.epoch < plan.epochs
    if is_early and plan.wanted == "labels":
        own = _own(plan, state, seen, fold, "validation")
        if own and own.keys() >= {*metrics.names}:
            return state, {"validation": dict.fromkeys(metrics.names, 0.0) | own}
    if _must_deliver(plan, state, fold):
        fitted = fitting.deliver(progress, plan)
        predictor = fitted.predictor
        if learner.step is None:
            state, seen = fitted.state, fitted.data
    found, is_covered = {}, False
    for part in ["validation"] if is_early else ["validation", "train"]:
        own = {} if is_covered else _own(plan, state, seen, fold, part)
        usual = Scores()
        if isinstance(predictor, Classifier | Regressor):
            rows = _rows(fold, part, predictor.preprocessing, learner.padded)
            usual = _usual(predictor, rows, len(fold.labels))
        # Its own scores are of the state, which a `deliver` may have gone on to change.
        is_covered = learner.deliver is not None and own.keys() <= usual.keys()
        keeps = learner.deliver is None and not metrics.names
        found[part] = own | usual | (own if keeps else {})
    held = fold.rows["validation"]
    held = dataclasses.replace(held, y=fold.given_labels(np.asarray(held.y)))
    asked = metrics.asked_for(predictor, held, found["validation"])
    return state, found | {"validation": asked | found["validation"] | asked}


def _rows(fold: Loaded, part: str, steps: Steps, padded: bool) -> Batch:
    """A part's rows as a model sees them, each with a weight of 1."""
    rows = once(_scaled, fold, part)
    rows = rows if steps is None else once(_preprocessed, rows, steps)
    return Feed(rows=rows, padded=padded)._whole


def _must_deliver(plan: Plan, state: Any, fold: Loaded) -> bool:
    """A learner may have a score of its own, and no model that gives labels."""
    learner = plan.learner
    labels = learner.deliver or learner.finish or hasattr(model_of(state), "predict")
    if labels and (len(fold.labels) or fold.data.target):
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
    if rows.y is not None and not (
        len(fold.labels) or data.target
    ):  # Targets that are not classes.
        batch = dataclasses.replace(batch, y=rows.y)
    placed: Batch = jax.device_put(dataclasses.replace(batch, groups=data.train.groups))
    return placed


def _preprocessed(rows: Batch, steps: Steps) -> Batch:
    return dataclasses.replace(rows, x=apply_each((steps,), rows.x)[0])


def _own(plan: Plan, state: Any, seen: Prepared, fold: Loaded, part: str) -> Scores:
    """What the learner's `score` gives. `seen` are the rows that the state is of."""
    # A plan that changes the features in a way of its own cannot do so for new rows.
    knows_rows = seen.train.x is fold.data.train.x or seen.preprocessing is not None
    if plan.learner.score is None or not knows_rows:
        return {}
    rows = _rows(fold, part, seen.preprocessing, plan.learner.padded)
    found = programs.score(plan.learner, state, rows, plan.config, plan.hyper)
    scores = {name: float(value) for name, value in found.items() if name != TIE_BREAK}
    marked = scores.pop(DIVERGED, False) or math.isinf(next(iter(scores.values())))
    if marked and part == "train":
        raise DivergedError("training diverged")
    if marked:  # Only the training rows can tell.
        _own(plan, state, seen, fold, "train")
    return scores


def _usual(predictor: Classifier | Regressor, rows: Batch, n_labels: int) -> Scores:
    """The scores of its labels, and of its probabilities if it has any."""
    x: Any = rows.x
    found: Mapping[str, Any]
    used = np.asarray(rows.weight) > 0
    if isinstance(predictor, Regressor):
        y = predictor.target.undo(np.asarray(rows.y))
        found = quantity_scores(y[used], predictor._answers(x)[0][used])
    else:
        answers = rows.y, class_numbers(predictor, x), probabilities(predictor, x)
        # A row that is too far out for any class gets -1, and so the spare last place.
        tally = Tally(len(predictor.classes), n_labels + 1)
        tally.add(*(np.asarray(each)[used] for each in answers))
        found = tally.scores()
        found = found | {"balanced_error": 1 - found["balanced_accuracy"]}
    return {name: own for name in NAMES if (own := found.get(name)) is not None}
