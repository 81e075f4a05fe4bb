"""The work around a TVQ run: preprocessing, comparing settings, and calibrating."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin._holdout import deal
from jaxmargin.data.dataset import Schema
from jaxmargin.data.scaling import Scaling
from jaxmargin.errors import (
    InputError,
    check_choice,
    check_number,
)
from jaxmargin.fitting import record
from jaxmargin.fitting.driver import Fitted, Trainer
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.preprocess import (
    has_images,
    map_features,
    preprocess,
    preprocess_best,
    principal_basis,
)
from jaxmargin.learners import tvq_candidates
from jaxmargin.learners.tvq_candidates import Candidate
from jaxmargin.learners.tvq_judging import Judged, race
from jaxmargin.predictors.conformal import estimated_level
from jaxmargin.predictors.threats import threat_for
from jaxmargin.tangent import presets, tvq
from jaxmargin.tangent.attacker import Attacker, usual_length
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.warps import Warps
from jaxmargin.training import Batch

_log = logging.getLogger(__name__)

_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_ROWS_TO_MATCH = 20_000
_SPARE_ROWS = 2000
_ROWS_TO_SPARE_THEM = 40_000
_COMPONENTS = 128
# How long a trial is: a share of the final run's epochs, and at least so many steps.
_TO_RANK_SIZES = 0.25, 800
_TO_RANK_LOSSES = 0.25, 250
_TO_CALIBRATE = 0.1, 100
_WARPS = {"accurate": 0.6, "robust": 0.4}


def recipe(train_once: Trainer, data: Prepared, settings: Any) -> Fitted:
    """Preprocesses, compares settings, trains and calibrates, as the preset asks.

    The details are the run's `status`, `loss` and `max_replicas`; and, if it is
    calibrated, the number of rows that this used, `calibration_rows`, and their error,
    `calibration_rows_error`.
    """
    _check(data, settings)
    rng, images = np.random.default_rng(train_once.seed), has_images(data)
    data, basis, warps = _choose_space(data, settings, rng)
    whole = data if basis is None else _in_basis(data, basis)
    radius, attacker = _threat(data, settings, basis)
    extras = {"warps": warps, "attacker": attacker}
    candidates = _candidates(
        train_once.learner, whole, settings, radius, images, extras
    )

    def lift(model: TangentModel) -> TangentModel:
        if basis is None:
            return model
        vectors = np.asarray(model.vectors) @ np.asarray(basis)
        return dataclasses.replace(model, vectors=jax.device_put(vectors))

    starts: dict[Any, Any] = {}

    def judge(candidate: Candidate, fold: np.ndarray | None) -> Judged:
        if fold is folds[0]:
            _log.info(f"Training {candidate} without some rows, to judge it on them.")
        rest, own = _without(whole, fold), (id(fold), candidate.size)
        if own not in starts:  # Neither the loss nor the cap changes a start.
            starts.clear()
            starts[own] = train_once.begin(rest, candidate)
        run = train_once(rest, trial=True, configured=candidate, state=starts[own])
        return _score(lift(run.predictor.model), data, fold)

    folds, spare = _folds(data, rng)
    rows = _without(whole, folds[0]) if spare and settings.calibrate else whole
    guarded = settings.preset == "default" and len(candidates) > 1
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
    if len(candidates) > 1:
        _log.info(f"Chose {chosen}.")
        rows, first = whole, None

    fitted = train_once(rows, configured=chosen, state=first)
    # Letting go of noise rightly costs margins on the training rows.
    own_pace = settings.learning_rate is None and settings.optimizer is None
    status = _judge_run(fitted, lets_go=guarded and mixed and own_pace)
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
    if warps is not None and check_number("warps", warps) and not has_images(data):
        raise InputError("warps need images (give image_shape) with one shared scale")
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


def _choose_space(
    data: Prepared, settings: Any, rng: np.random.Generator
) -> tuple[Prepared, Array | None, Warps | None]:
    """The model's input, the subspace of it to train in, and the warps to train on."""
    preset, warps = settings.preset, settings.warps
    if not has_images(data):
        return data, None, None
    if preset == "accurate" and data.preprocessing is None:
        data = preprocess_best(data, rng)
        _log.info(f"Preprocessing: {data.preprocessing}.")
    if warps is None:
        warps = _WARPS.get(preset, 0.0)
    if warps and data.preprocessing is None:
        data = preprocess(data)
    basis = None
    # Models inside a subspace label and certify a row as they do its projection.
    if preset in ("accurate", "robust") and data.train.x.shape[1] > _COMPONENTS:
        basis = principal_basis(data, _COMPONENTS, rng)
    if not warps:
        return data, basis, None
    assert data.image_shape is not None
    return data, basis, Warps(strength=warps, basis=basis, shape=data.image_shape)


def _threat(
    data: Prepared, settings: Any, basis: Array | None
) -> tuple[float | None, Attacker | None]:
    """The radius to train for, in the model's units; and its norm and bounds."""
    threat = threat_for(data.schema, settings.norm, settings.bounds, settings.scale)
    plain = threat.norm == 2 and settings.bounds is None and settings.scale is None
    if settings.preset != "robust" or (plain and settings.radius is None):
        return None, None
    if plain:
        return settings.radius * data.scaling.gain.max(), None
    gain, steps = data.scaling.gain * threat.scale, data.preprocessing
    lacks = {
        "a `radius` above 0": not settings.radius,
        "a `scale` above 0 for a feature that varies": not gain.any(),
        "images that are not preprocessed": steps and not steps.only_shifts,
    }
    for need in filter(lacks.get, lacks):
        raise InputError(
            f"to train for a norm, bounds or a scale, `robust` needs {need}"
        )
    if data.source is not None:
        threat.check(data.source, data.schema)
    with np.errstate(invalid="ignore"):  # A constant feature has no gain.
        ends = (
            np.array([threat.low, threat.high]) - data.scaling.offset
        ) * data.scaling.gain
    low, high = np.where(gain > 0, ends - (steps.blank if steps else 0), 0)
    unit = usual_length(gain, threat.norm)
    arrays = {"gain": gain / unit, "low": low, "high": high}
    arrays = jax.device_put(
        {n: a.astype(data.train.x.dtype) for n, a in arrays.items()}
    )
    radius = settings.radius * unit
    return radius, Attacker(reach=radius, basis=basis, norm=threat.norm, **arrays)


def _in_basis(data: Prepared, basis: Array) -> Prepared:
    """The rows' coordinates, as a data set of their own."""
    return dataclasses.replace(
        map_features(data, lambda x: np.asarray(x) @ np.asarray(basis).T),
        scaling=Scaling(offset=np.zeros(len(basis)), gain=np.ones(len(basis))),
        schema=Schema(n_features=len(basis)),
        preprocessing=None,
    )


def _candidates(
    learner: record.Learner,
    data: Prepared,
    settings: Any,
    radius: float | None,
    images: bool,
    extras: dict[str, Any],
) -> list[Candidate]:
    """The settings to choose from. `extras` are fields of their `Hyper`."""
    given = vars(settings) | {"radius": radius, "class_names": data.classes.tolist()}
    tries_sizes = settings.preset == "accurate" and not images
    if tries_sizes and settings.loss is None:
        given["loss"] = "sigmoid"  # It lets go of rows that lie in another class.
    config, hyper = record.configure(learner, data.train, given)
    usual = Candidate(config, dataclasses.replace(hyper, **extras))
    if tries_sizes:
        return tvq_candidates.of_each_size(usual, data.train, settings)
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
    parts = max(n // _SPARE_ROWS, 3) if spare else _FOLDS
    part = deal(y, parts, rng, used)
    part[np.bincount(y, used)[y] < 2] = -1  # A class's only row must stay.
    needed = min(parts, n, -(-_ENOUGH_HELD_OUT * parts // n))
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
