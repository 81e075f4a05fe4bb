"""The work after a TVQ run: checking it, and calibrating its probabilities."""

import dataclasses
import math

import jax
import numpy as np

from jaxmargin._base.programs import program
from jaxmargin.errors import InputError
from jaxmargin.fitting.driver import Fitted, finished
from jaxmargin.fitting.plans import Plan
from jaxmargin.fitting.progress import Progress
from jaxmargin.fitting.record import DIVERGED
from jaxmargin.fitting.together import once
from jaxmargin.learners.tvq.candidates import overlap
from jaxmargin.learners.tvq.judging import Judged
from jaxmargin.learners.tvq.settings import size_of
from jaxmargin.learners.tvq.trials import Trials, brief, chosen
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.conformal import estimated_level
from jaxmargin.tangent import presets, tvq
from jaxmargin.tangent.calibration import Calibration, with_numbers
from jaxmargin.tangent.models import TangentModel
from jaxmargin.training import Batch

_ROWS_TO_MATCH = 20_000
_ROUGH_ROWS = 512
_TO_CALIBRATE = 0.1, 100  # A share of the epochs, and the least number of steps.

_result_of = program(tvq.result_of)


def deliver(progress: Progress, plan: Plan) -> Fitted:
    """Checks the run, and makes a calibrated classifier of the models that are in use.

    The details are the run's `status`, `loss` and `max_replicas`; and, if it is
    calibrated, the number of rows that this used, `calibration_rows`, and their error,
    `calibration_rows_error`.
    """
    if not isinstance(trials := plan.notes, Trials):
        raise InputError("TVQ's deliver needs a plan from TVQ's own plan function")
    # A sweep's early rounds need no verdict, since they stop a poor run anyway.
    is_early = plan.wanted != "everything" and progress.epoch < plan.epochs
    status = tvq.Status.OK if is_early else _status(progress.state, plan)
    model, data = finished(progress, plan), trials.space.data
    q, k = size_of(plan.config, plan.hyper)
    in_use = _trimmed(model, plan.config.models_per_class, q, k)
    fitted = Fitted.of(
        progress,
        plan,
        data.classifier(trials.space.lift(in_use)),
        config=dataclasses.replace(plan.config, models_per_class=q, n_tangents=k),
        state=_unpadded(progress.kept, plan.feed.shape[0]),
        data=data,
        details={"status": status.name.lower()} | chosen(plan),
    )
    if not plan.settings.calibrate or plan.wanted == "labels":
        return fitted
    if plan.wanted == "rough probabilities":
        return _roughly_calibrated(fitted, trials)
    if trials.leaves_rows_out(plan.settings):
        held = trials.judged(model, trials.folds[0])
    else:
        held = trials.held or _judged_by_trials(progress.state, plan)
    some = np.asarray(plan.data.train.weight) > 0
    some &= trials.draws < _ROWS_TO_MATCH / some.sum()
    return _calibrated(fitted, held, trials.judged(model, some))


def _status(state: tvq.State, plan: Plan) -> tvq.Status:
    """Raises or warns as `tvq.check` does, and otherwise says how the run ended."""
    assert state.first is not None
    scores = plan.score(state, "train")
    if not scores.get(DIVERGED) and scores["error"] <= float(state.first.error):
        return tvq.Status.OK
    result = _result_of(state, plan.parts["train"])
    if _lets_go(plan):
        result = dataclasses.replace(result, first=result.last)
    tvq.check(result)
    return tvq.Status(int(result.status))


def _lets_go(plan: Plan) -> bool:
    """Whether the training rows' margins may rightly end worse than they began.

    Letting go of noise costs them, and so does learning warps. A rate above any that a
    trial would try, or another optimiser, is the likelier cause.
    """
    hyper, settings = plan.hyper, plan.settings
    capped = hyper.max_replicas not in (None, math.inf)
    if settings.optimizer or not (capped or hyper.focus or settings.invariance):
        return False
    usual = presets.configure(plan.data.train, preset=settings.preset)[1]
    return bool(hyper.learning_rate <= 2 * usual.learning_rate)


def _judged_by_trials(state: tvq.State, plan: Plan) -> Judged:
    """Held-out distances for a model that has trained on every row."""
    # Where classes overlap, margins go on changing for as long as re-weighting lasts.
    length = (1.0, 0) if overlap(state, plan.data.train) else _TO_CALIBRATE
    twin = dataclasses.replace(plan.settings, trial_epochs=brief(plan, *length))
    return plan.notes.race([twin])[1]


def _trimmed(model: TangentModel, room: int, q: int, k: int) -> TangentModel:
    """The first `q` of each class's `room` models, with their first `k` tangents."""
    if (q, 1 + k) == (room, model.vectors.shape[1]):
        return model
    used = np.arange(len(model.labels)) % room < q
    vectors, labels = jax.device_get((model.vectors, model.labels))
    vectors, labels = jax.device_put((vectors[used, : 1 + k], labels[used]))
    return dataclasses.replace(model, vectors=vectors, labels=labels)


def _unpadded(state: tvq.State, n_rows: int) -> tvq.State:
    """The state, with a count of replicas for each real row."""

    def cut(a: jax.Array) -> jax.Array:
        return jax.device_put(np.asarray(a)[:n_rows]) if np.ndim(a) else a

    return dataclasses.replace(state, replicas=jax.tree.map(cut, state.replicas))


def _calibrated(fitted: Fitted, held: Judged, trained_on: Judged) -> Fitted:
    """Gives the classifier its probabilities and its level of rejection."""
    found, level = held.calibrate(biased=True), 0.0
    if len(held.y):
        found = held.match(found, trained_on)
    if (target_error := fitted.plan.settings.target_error) is not None:
        if not len(held.y):  # Every class has one row.
            raise InputError("target_error needs rows to hold out, and there are none")
        confidence = held.probabilities(found).max(1).astype(held.z.dtype)
        level = estimated_level(confidence, held.correct(), target_error, held.weight)
    classifier = _with_calibration(fitted.predictor, found)
    details = {"calibration_rows": len(held.y), "calibration_rows_error": held.error}
    return dataclasses.replace(
        fitted,
        predictor=dataclasses.replace(classifier, min_confidence=level),
        details=fitted.details | details,
    )


def _roughly_calibrated(fitted: Fitted, trials: Trials) -> Fitted:
    """Early in its run a model has learned no row by heart, so its own can serve."""
    data, classifier = trials.space.data, fitted.predictor
    few = once(_some_rows, data.train, trials.draws)
    own = Judged.of(classifier.model, few, slice(None), len(data.classes))
    classifier = _with_calibration(classifier, own.calibrate(False))
    return dataclasses.replace(fitted, predictor=classifier)


def _some_rows(rows: Batch, draws: np.ndarray) -> Batch:
    first = np.argsort(draws + (np.asarray(rows.weight) == 0))[:_ROUGH_ROWS]
    some: Batch = jax.tree.map(lambda a: np.asarray(a)[first], rows)
    return some


def _with_calibration(classifier: Classifier, found: Calibration) -> Classifier:
    return dataclasses.replace(classifier, model=with_numbers(classifier.model, found))
