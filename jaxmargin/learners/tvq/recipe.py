"""The work around a TVQ run: preprocessing, comparing settings, and calibrating."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np

from jaxmargin._base.draws import deal
from jaxmargin.errors import (
    InputError,
    check_choice,
    check_number,
)
from jaxmargin.fitting import record
from jaxmargin.fitting.driver import Fitted, Trainer
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.preprocess import has_images
from jaxmargin.learners.tvq import candidates as tvq_candidates
from jaxmargin.learners.tvq.candidates import Candidate
from jaxmargin.learners.tvq.judging import Judged, race
from jaxmargin.learners.tvq.space import Space, preprocessed, space_for
from jaxmargin.predictors.conformal import estimated_level
from jaxmargin.tangent import presets, tvq
from jaxmargin.tangent.models import TangentModel
from jaxmargin.training import Batch

_log = logging.getLogger(__name__)

_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_ROWS_TO_MATCH = 20_000
_SPARE_ROWS = 2000
_ROWS_TO_SPARE_THEM = 40_000
_LOTS_TO_SPARE_THEM = 200
# How long a trial is: a share of the final run's epochs, and at least so many steps.
_TO_RANK_SIZES = 0.25, 800
_TO_RANK_LOSSES = 0.25, 250
_TO_CALIBRATE = 0.1, 100


def recipe(train_once: Trainer, data: Prepared, settings: Any) -> Fitted:
    """Preprocesses, compares settings, trains and calibrates, as the preset asks.

    The details are the run's `status`, `loss` and `max_replicas`; and, if it is
    calibrated, the number of rows that this used, `calibration_rows`, and their error,
    `calibration_rows_error`.
    """
    _check(data, settings)
    rng, images = np.random.default_rng(train_once.seed), has_images(data)
    space = space_for(preprocessed(data, settings, rng), settings, rng)
    data, whole, lift = space.data, space.rows, space.lift
    candidates = _candidates(train_once.learner, space, settings, images)

    begun = [each for each in candidates if train_once.resumes(each)]
    starts: dict[Any, Any] = {}

    def judge(candidate: Candidate, fold: np.ndarray | None) -> Judged:
        if fold is folds[0]:
            _log.info(f"Training {candidate} without some rows, to judge it on them.")
        rest = _without(whole, fold)
        own = id(fold), candidate.size, id(candidate.hyper.warps)
        if own not in starts:  # Neither the loss nor the cap changes a start.
            starts.clear()
            starts[own] = train_once.begin(rest, candidate)
        run = train_once(rest, trial=True, configured=candidate, state=starts[own])
        return _score(lift(run.predictor.model), data, fold)

    folds, spare = _folds(data, rng)
    rows = _without(whole, folds[0]) if spare and settings.calibrate else whole
    plain = settings.preset == "default" and settings.invariance is None
    guarded = plain and len(candidates) > 1
    first, held, mixed = None, None, False
    if guarded or len(candidates) == 1:
        first = train_once.begin(rows, candidates[0])
        mixed = tvq_candidates.overlap(first.first, rows.train)
    if guarded:
        candidates = candidates[1:] if mixed else candidates[:1]
    chosen = candidates[0]
    # A model that leaves no rows out needs a twin that does, to be judged.
    twin = settings.calibrate and folds[0] is not None and not spare
    if len(candidates) > 1 or twin:
        trials = [_trial(c, settings, len(candidates), mixed) for c in candidates]
        winner, held = race(trials, folds, judge, settings)
        chosen = next(c for c, t in zip(candidates, trials, strict=True) if t is winner)
    if begun and not any(each is chosen for each in begun):
        chosen, first = begun[0], None
        trial = _trial(chosen, settings, len(candidates), mixed)
        held = race([trial], folds, judge, settings)[1]
    if len(candidates) > 1:
        _log.info(f"Chose {chosen}.")
        rows, first = whole, None

    fitted = train_once(rows, configured=chosen, state=first)
    # Letting go of noise, or learning warps, rightly costs the training rows' margins.
    lets_go = (guarded and mixed) or settings.invariance is not None
    own_pace = settings.learning_rate is None and settings.optimizer is None
    status = _judge_run(fitted, lets_go and own_pace)
    padded, (q, k) = fitted.predictor.model, chosen.size
    fitted = dataclasses.replace(
        fitted,
        predictor=data.classifier(lift(chosen.trimmed(padded))),
        config=dataclasses.replace(fitted.config, models_per_class=q, n_tangents=k),
        state=_unpadded(
            fitted.state, len((data.file.rows if data.file else data.train).x)
        ),
        data=data,
        details={"status": status.name.lower()} | chosen.details,
    )
    if not settings.calibrate:
        return fitted
    held, trained_on = held or _score(lift(padded), data, folds[0]), None
    if settings.class_biases:
        some = np.asarray(rows.train.weight) > 0
        some &= rng.random(len(some)) < _ROWS_TO_MATCH / some.sum()
        trained_on = _score(lift(padded), data, some)
    return _calibrated(fitted, held, trained_on, settings.target_error)


def _check(data: Prepared, settings: Any) -> None:
    check_choice("preset", settings.preset, presets.PRESETS)
    if settings.radius is not None:
        check_number("radius", settings.radius)
    warps = settings.warps
    can_warp = has_images(data) or settings.invariance is not None
    if warps is not None and check_number("warps", warps) and not can_warp:
        raise InputError(
            "warps need images (give image_shape) with one shared scale, or an "
            "invariance"
        )
    if settings.target_error is not None:
        check_number("target_error", settings.target_error, 0, 1)
        if not settings.calibrate:
            raise InputError("target_error needs calibration, which is turned off")


def _trial(candidate: Candidate, settings: Any, rivals: int, mixed: bool) -> Candidate:
    """What is trained in a candidate's place, to compare it or to calibrate it."""
    if settings.full_search or not candidate.config.decay or settings.optimizer:
        return candidate
    if rivals > 1 and settings.preset == "accurate":
        return tvq_candidates.in_brief(candidate, *_TO_RANK_SIZES)
    if rivals > 1:
        return tvq_candidates.in_brief(candidate, *_TO_RANK_LOSSES)
    # Where classes overlap, margins go on changing for as long as re-weighting lasts.
    return candidate if mixed else tvq_candidates.in_brief(candidate, *_TO_CALIBRATE)


def _judge_run(fitted: Fitted, lets_go: bool) -> tvq.Status:
    """`tvq.check`. The scores of a run that went well already show it to be so."""
    training, state = fitted.training, fitted.progress.state
    scores = training.score(state, "train")
    if not scores[record.DIVERGED] and scores["error"] <= float(state.first.error):
        return tvq.Status.OK
    result = state.result(training.rows_of("train"))
    if lets_go:
        result = dataclasses.replace(result, first=result.last)
    tvq.check(result)
    return tvq.Status(int(result.status))


def _unpadded(state: Any, n_rows: int) -> Any:
    """The state, with a count of replicas for each real row."""
    counts = jax.device_put(np.asarray(state.replicas.counts)[:n_rows])
    return dataclasses.replace(
        state, replicas=dataclasses.replace(state.replicas, counts=counts)
    )


def _candidates(
    learner: record.Learner, space: Space, settings: Any, images: bool
) -> list[Candidate]:
    """The settings to choose from."""
    tries_sizes = settings.preset == "accurate" and not images
    tries_sizes &= settings.invariance is None
    if tries_sizes and settings.loss is None:
        # It lets go of rows that lie in another class.
        settings = dataclasses.replace(settings, loss="sigmoid")
    usual = Candidate(*space.configure(learner, settings))
    if tries_sizes:
        return tvq_candidates.of_each_size(usual, space.rows.train, settings)
    if settings.invariance is not None:
        return tvq_candidates.of_each_strength(usual, settings)
    return tvq_candidates.for_overlap(usual, settings)


def _folds(
    data: Prepared, rng: np.random.Generator
) -> tuple[list[np.ndarray | None], bool]:
    """Masks of training rows to hold out, or None for the validation rows; and whether
    the rows are so many that the final model can spare the first mask."""
    if data.validation is not None:
        return [None], False
    y, used = np.asarray(data.train.y), np.asarray(data.train.weight) > 0
    n = int(used.sum())
    whole: Any = data.file.rows if data.file else data.train
    spare = bool(np.count_nonzero(whole.weight) >= _ROWS_TO_SPARE_THEM)
    lots = None if data.train.lot is None else np.asarray(data.train.lot)
    spare &= lots is None or len(np.unique(lots)) >= _LOTS_TO_SPARE_THEM
    parts = max(n // _SPARE_ROWS, 3) if spare else _FOLDS
    part = deal(y, parts, rng, used, lots)
    part[np.bincount(y, used)[y] < 2] = -1  # A class's only row must stay.
    needed = min(parts, n, -(-_ENOUGH_HELD_OUT * parts // n))
    if lots is not None:  # Few lots leave some folds empty.
        needed = min(needed, max(part.max() + 1, 1))
    return [part == i for i in range(1 if spare else needed)], spare


def _without(data: Prepared, held: np.ndarray | None) -> Prepared:
    if held is None:
        return data
    weight = jax.device_put(np.asarray(data.train.weight) * ~held)
    train = dataclasses.replace(data.train, weight=weight)
    return dataclasses.replace(data, train=train)


def _score(model: TangentModel, data: Prepared, held: np.ndarray | None) -> Judged:
    rows: Batch | None = data.validation if held is None else data.train
    assert rows is not None
    pick = np.asarray(rows.weight) > 0 if held is None else held
    return Judged.of(model, rows, pick, len(data.classes))


def _calibrated(
    fitted: Fitted, held: Judged, trained_on: Judged | None, target_error: float | None
) -> Fitted:
    """Gives the classifier its probabilities and its level of rejection.

    Without the rows that it was `trained_on`, the classes get no biases.
    """
    found, level = held.calibrate(biased=trained_on is not None), 0.0
    if trained_on is not None and len(held.y):
        found = held.match(found, trained_on)
    if target_error is not None:
        if not len(held.y):  # Every class has one row.
            raise InputError("target_error needs rows to hold out, and there are none")
        confidence = held.probabilities(found).max(1).astype(held.z.dtype)
        level = estimated_level(confidence, held.correct(), target_error, held.weight)
    classifier = fitted.predictor
    numbers = jax.tree.map(lambda a: np.asarray(a, held.z.dtype), found._asdict())
    model = dataclasses.replace(classifier.model, **jax.device_put(numbers))
    details = {"calibration_rows": len(held.y), "calibration_rows_error": held.error}
    return dataclasses.replace(
        fitted,
        predictor=dataclasses.replace(classifier, model=model, min_confidence=level),
        details=fitted.details | details,
    )
