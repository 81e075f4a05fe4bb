"""The one path from prepared data to a TVQ classifier, for script and estimator."""

import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmargin._arrays import matmul
from jaxmargin._holdout import deal
from jaxmargin.errors import InputError, TrainingWarning, check_choice, check_number
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.preprocess import (
    has_images,
    map_features,
    preprocess,
    preprocess_best,
    principal_basis,
)
from jaxmargin.margins import rejection_threshold
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.tangent import calibration, presets, tvq
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.warps import Warps
from jaxmargin.training import Batch, run

Transform = Callable[[Any], Any]
Train = Callable[[Array, Prepared, tvq.Config, tvq.Hyper, Transform], tvq.Result]

_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
_SPARE_ROWS = 2000
_ROWS_TO_SPARE_THEM = 40_000
_COMPONENTS = 128
_WARPS = {"accurate": 0.6, "robust": 0.4}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit:
    """What `fit_tvq` returns.

    Attributes:
      classifier: The model, for rows in the user's units.
      data: The rows as that model sees them.
      result: The training run. Its models may be in fewer dimensions.
      config: The settings that were picked.
      hyper: The same.
      held_out_rows: How many rows the probabilities were calibrated on.
      held_out_error: The error on those rows.
    """

    classifier: Classifier
    data: Prepared
    result: tvq.Result
    config: tvq.Config
    hyper: tvq.Hyper
    held_out_rows: int = 0
    held_out_error: float | None = None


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


def scaling_for(preset: str, scaling: str = "auto") -> str:
    """A radius is Euclidean in the user's units, so training for one keeps their
    proportions."""
    return "shared" if preset == "robust" and scaling == "auto" else scaling


def train_quietly(
    key: Array, data: Prepared, config: tvq.Config, hyper: tvq.Hyper, *unused: Transform
) -> tvq.Result:
    """`tvq.fit` an epoch at a time, so that every run shares one compiled epoch."""
    state = tvq.init(key, data.train, config, hyper)
    result = tvq.begin(state, data.train, data.validation)
    for _ in range(config.epochs):
        state = run(tvq.step, state, data.train, config, hyper, 1)[0]
        if data.validation is not None:
            result = tvq.record(result, state, None, data.validation)
    return tvq.record(result, state, data.train, data.validation)


def fit_tvq(
    data: Prepared,
    *,
    seed: int = 0,
    preset: str = "default",
    radius: float | None = None,
    warps: float | None = None,
    calibrate: bool = True,
    target_error: float | None = None,
    train: Train = train_quietly,
    all_rows: int | None = None,
    log: Callable[[str], None] = lambda message: None,
    **settings: Any,
) -> Fit:
    """Preprocesses, picks sizes, trains and calibrates, as the preset asks.

    Args:
      data: From `prepare`.
      seed: Seeds the training, and picks the rows that are held out.
      preset: "default", "paper", "accurate" or "robust".
      radius: What the robust preset trains to certify, in the user's units.
      warps: The strength of random warps of images; by default none, except in the
        accurate and robust presets.
      calibrate: Whether to give the model probabilities.
      target_error: Reject as few rows as brings the held-out error down to this.
      train: The loop that trains the final model. Its last argument is the function
        that turned scaled rows into those that it is given.
      all_rows: How many rows `train` has, if `data` is only a sample of them.
      log: Is told what is being done.
      **settings: For `tangent.configure`.
    """
    _check(data, preset, radius, warps, calibrate, target_error)
    key, rng = jax.random.key(seed), np.random.default_rng(seed)
    images = has_images(data)
    data, basis, distortion = _choose_space(data, preset, warps, rng, log)

    def reduce(x: Any) -> Any:
        return x if basis is None else matmul(x, basis.T)

    def transform(x: Any) -> Any:
        return reduce(x if data.preprocessing is None else data.preprocessing.apply(x))

    small = map_features(data, reduce)

    if radius is not None and preset == "robust":
        settings["radius"] = radius * data.scaling.gain.max()
    if preset == "accurate" and not images and settings.get("loss") is None:
        settings["loss"] = "sigmoid"  # It lets go of rows that lie in another class.
    names = data.classes.tolist()
    config, hyper = presets.configure(
        small.train, preset=preset, class_names=names, **settings
    )
    hyper = dataclasses.replace(hyper, warps=distortion)
    configs = [config]
    if preset == "accurate" and not images:
        given = (settings.get(name) for name in ("models_per_class", "n_tangents"))
        configs = presets.sizes_to_try(small.train, config, *given)

    def lift(model: TangentModel) -> TangentModel:
        if basis is None:
            return model
        return dataclasses.replace(model, vectors=matmul(model.vectors, basis))

    def hold_out(config: tvq.Config, folds: list[np.ndarray | None]) -> _HeldOut:
        models = (train_quietly(key, _without(small, f), config, hyper) for f in folds)
        return _score([lift(result.model) for result in models], data, folds)

    # A model that leaves no rows out needs a twin that does, to be judged.
    folds, spare = _folds(data, all_rows, rng)
    twin = folds[0] is not None and not spare
    held = None
    if len(configs) > 1 or (calibrate and twin):
        trials = []
        for config in configs:
            size = f"{config.models_per_class} x {config.n_tangents}"
            log(f"Training {size} without some rows, to judge it on them.")
            trials.append(hold_out(config, folds))
        best = int(np.argmin([trial.brier_score() for trial in trials]))
        config, held = configs[best], trials[best]

    kept = _without(small, folds[0]) if spare and calibrate and held is None else small
    result = train(key, kept, config, hyper, transform)
    tvq.check(result)
    model = lift(result.model)
    fit = Fit(
        classifier=data.classifier(model),
        data=data,
        result=result,
        config=config,
        hyper=hyper,
    )
    if not calibrate:
        return fit
    return _calibrated(fit, held or _score([model], data, folds), target_error)


def _check(
    data: Prepared,
    preset: str,
    radius: float | None,
    warps: float | None,
    calibrate: bool,
    target_error: float | None,
) -> None:
    check_choice("preset", preset, presets.PRESETS)
    if radius is not None:
        check_number("radius", radius)
    if warps is not None and check_number("warps", warps) and not has_images(data):
        raise InputError("warps need images (give image_shape) with one shared scale")
    if target_error is not None:
        check_number("target_error", target_error, 0, 1)
        if not calibrate:
            raise InputError("target_error needs calibration, which is turned off")


def _choose_space(
    data: Prepared,
    preset: str,
    warps: float | None,
    rng: np.random.Generator,
    log: Callable[[str], None],
) -> tuple[Prepared, Array | None, Warps | None]:
    """The model's input, the subspace of it to train in, and the warps to train on."""
    if not has_images(data):
        return data, None, None
    if preset == "accurate" and data.preprocessing is None:
        data = preprocess_best(data, rng)
        log(f"Preprocessing: {data.preprocessing}.")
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


def _folds(
    data: Prepared, all_rows: int | None, rng: np.random.Generator
) -> tuple[list[np.ndarray | None], bool]:
    """Masks of training rows to hold out, or None for the validation rows; and whether
    the rows are so many that the final model can spare the first mask."""
    if data.validation is not None:
        return [None], False
    y, used = np.asarray(data.train.y), np.asarray(data.train.weight) > 0
    n = int(used.sum())
    spare = (all_rows or n) >= _ROWS_TO_SPARE_THEM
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


def _calibrated(fit: Fit, held: _HeldOut, target_error: float | None) -> Fit:
    """Gives the classifier its probabilities and its level of rejection."""
    if not len(held.y):  # Every class has one row.
        if target_error is not None:
            raise InputError("target_error needs rows to hold out, and there are none")
        model = dataclasses.replace(fit.classifier.model, sharpness=jnp.ones(()))
        return dataclasses.replace(fit, classifier=fit.data.classifier(model))
    level = 0.0
    if target_error is not None:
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
    sharpness, floor = held.calibrate()
    model = dataclasses.replace(fit.classifier.model, sharpness=sharpness, floor=floor)
    classifier = fit.data.classifier(model)
    return dataclasses.replace(
        fit,
        classifier=dataclasses.replace(
            classifier, min_confidence=min(max(level, 0), 2)
        ),
        held_out_rows=len(held.y),
        held_out_error=float(np.average(~held.correct(), weights=held.weight)),
    )
