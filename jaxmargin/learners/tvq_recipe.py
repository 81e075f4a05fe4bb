"""The work around a TVQ run: preprocessing images, trying sizes, and calibrating."""

import dataclasses
import logging
import warnings
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmargin._arrays import matmul
from jaxmargin._holdout import deal
from jaxmargin.data.dataset import Schema
from jaxmargin.data.scaling import Scaling
from jaxmargin.errors import (
    DivergedError,
    InputError,
    TrainingWarning,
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
from jaxmargin.margins import rejection_threshold
from jaxmargin.tangent import calibration, presets, tvq
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.warps import Warps
from jaxmargin.training import Batch

_log = logging.getLogger(__name__)

_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_SPARE_ROWS = 2000
_ROWS_TO_SPARE_THEM = 40_000
_COMPONENTS = 128
_WARPS = {"accurate": 0.6, "robust": 0.4}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _HeldOut:
    """Class distances of rows, each from a model that was trained without it."""

    z: np.ndarray
    y: np.ndarray
    weight: np.ndarray

    def calibrate(self) -> tuple[Array, Array]:
        return calibration.calibrate(self.z, self.y, self.weight)

    def probabilities(self) -> np.ndarray:
        return np.asarray(calibration.probabilities(self.z, *self.calibrate()))

    def brier_score(self) -> float:
        if not len(self.y):
            return 0
        truth = self.y[:, None] == np.arange(self.z.shape[1])
        squares = np.sum((self.probabilities() - truth) ** 2, axis=1)
        return float(
            np.nan_to_num(np.average(squares, weights=self.weight), nan=np.inf)
        )

    def correct(self) -> np.ndarray:
        return self.z.argmin(1) == self.y


def recipe(train_once: Trainer, data: Prepared, settings: Any) -> Fitted:
    """Preprocesses, picks sizes, trains and calibrates, as the preset asks.

    The details are the run's `status`; and, if it is calibrated, the number of rows
    that this used, `calibration_rows`, and their error, `calibration_rows_error`.
    """
    _check(data, settings)
    rng, images = np.random.default_rng(train_once.seed), has_images(data)
    data, basis, warps = _choose_space(data, settings, rng)
    small = data if basis is None else _in_basis(data, basis)
    gain = data.scaling.gain.max()
    configs, hyper = _sizes(train_once.learner, small, settings, gain, images)
    hyper = dataclasses.replace(hyper, warps=warps)

    def lift(fitted: Fitted) -> TangentModel:
        model = fitted.predictor.model
        if basis is None:
            return model
        return dataclasses.replace(model, vectors=matmul(model.vectors, basis))

    def judge(config: tvq.Config) -> _HeldOut:
        size = f"{config.models_per_class} x {config.n_tangents}"
        _log.info(f"Training {size} without some rows, to judge it on them.")
        rests = (_without(small, fold) for fold in folds)
        runs = (train_once(r, trial=True, configured=(config, hyper)) for r in rests)
        return _score([*map(lift, runs)], data, folds)

    # A model that leaves no rows out needs a twin that does, to be judged.
    folds, spare = _folds(data, rng)
    twin = folds[0] is not None and not spare
    config, held = configs[0], None
    if len(configs) > 1 or (settings.calibrate and twin):
        config, held = _best_size(configs, judge)
    elif spare and settings.calibrate:
        small = _without(small, folds[0])

    fitted = train_once(small, configured=(config, hyper))
    result = fitted.progress.state.result(small.train)
    tvq.check(result)
    model = lift(fitted)
    fitted = dataclasses.replace(
        fitted,
        predictor=data.classifier(model),
        data=data,
        details={"status": tvq.Status(int(result.status)).name.lower()},
    )
    if not settings.calibrate:
        return fitted
    held = held or _score([model], data, folds)
    return _calibrated(fitted, held, settings.target_error)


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


def _in_basis(data: Prepared, basis: Array) -> Prepared:
    """The rows' coordinates, as a data set of their own."""
    return dataclasses.replace(
        map_features(data, lambda x: matmul(x, basis.T)),
        scaling=Scaling(offset=np.zeros(len(basis)), gain=np.ones(len(basis))),
        schema=Schema(n_features=len(basis)),
        preprocessing=None,
    )


def _sizes(
    learner: record.Learner, data: Prepared, settings: Any, gain: float, images: bool
) -> tuple[list[tvq.Config], tvq.Hyper]:
    """The sizes to choose from. `gain` takes a radius from the user's units."""
    given = vars(settings) | {"radius": None, "class_names": data.classes.tolist()}
    if settings.radius is not None and settings.preset == "robust":
        given["radius"] = settings.radius * gain
    tries_sizes = settings.preset == "accurate" and not images
    if tries_sizes and settings.loss is None:
        given["loss"] = "sigmoid"  # It lets go of rows that lie in another class.
    config, hyper = record.configure(learner, data.train, given)
    if not tries_sizes:
        return [config], hyper
    fixed = settings.models_per_class, settings.n_tangents
    return presets.sizes_to_try(data.train, config, *fixed), hyper


def _best_size(
    configs: list[tvq.Config], judge: Callable[[tvq.Config], _HeldOut]
) -> tuple[tvq.Config, _HeldOut]:
    """The size with the best Brier score. One that diverges is out of the running."""
    trials = []
    for config in configs:
        try:
            trials.append((config, judge(config)))
        except DivergedError:
            if not trials and config is configs[-1]:
                raise
    return min(trials, key=lambda trial: trial[1].brier_score())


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
    train = dataclasses.replace(
        data.train, weight=jnp.where(held, 0, data.train.weight)
    )
    return dataclasses.replace(data, train=train)


def _score(
    models: list[TangentModel], data: Prepared, folds: list[np.ndarray | None]
) -> _HeldOut:
    parts = []
    for model, held in zip(models, folds, strict=True):
        rows: Batch | None = data.validation if held is None else data.train
        assert rows is not None
        z = calibration.class_distances(model, rows.x, len(data.classes))
        pick = np.asarray(rows.weight) > 0 if held is None else held
        parts.append([np.asarray(a)[pick] for a in (z, rows.y, rows.weight)])
    z, y, weight = map(np.concatenate, zip(*parts, strict=True))
    return _HeldOut(z=z, y=y, weight=weight)


def _calibrated(fitted: Fitted, held: _HeldOut, target_error: float | None) -> Fitted:
    """Gives the classifier its probabilities and its level of rejection."""
    sharpness, floor, error, level = jnp.ones(()), None, None, 0.0
    if len(held.y):
        sharpness, floor = held.calibrate()
        error = float(np.average(~held.correct(), weights=held.weight))
    if target_error is not None:
        if not len(held.y):  # Every class has one row.
            raise InputError("target_error needs rows to hold out, and there are none")
        confidence = held.probabilities().max(1)
        level = float(
            rejection_threshold(confidence, held.correct(), target_error, held.weight)
        )
    if level > 1:
        warnings.warn(
            f"no level of confidence brings the held-out error down to "
            f"{target_error:g}, so every row is rejected; raise target_error",
            TrainingWarning,
            stacklevel=3,
        )
    classifier = fitted.predictor
    model = dataclasses.replace(classifier.model, sharpness=sharpness, floor=floor)
    found = {"calibration_rows": len(held.y), "calibration_rows_error": error}
    return dataclasses.replace(
        fitted,
        predictor=dataclasses.replace(
            classifier, model=model, min_confidence=min(max(level, 0), 2)
        ),
        details=fitted.details | found,
    )
