"""Teaching a TVQ classifier further rows and classes, when the old rows are gone."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxmargin._base.arrays import precision_of
from jaxmargin.data.dataset import Dataset, Rows, Schema, check_values
from jaxmargin.fitting.driver import Fitted
from jaxmargin.fitting.labels import (
    ClassWeight,
    class_factors,
    labels_of,
    number_classes,
    sample_weights,
)
from jaxmargin.fitting.prepare import prepare
from jaxmargin.learners import tvq as record
from jaxmargin.learners.tvq import rehearsal, rescaling, retraining
from jaxmargin.learners.tvq.judging import Judged
from jaxmargin.learners.tvq.rehearsal import Cloud, Weighted
from jaxmargin.learners.tvq.retraining import model_of
from jaxmargin.learners.tvq.settings import TVQSettings
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.inference import map_rows
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.training import Batch, make_batch

_FEW_ROWS = 5  # While no class has more, the models are the class means.
_ENOUGH_TO_CALIBRATE = 30
_SIZE_STANDS = 4  # A whole fit's size serves up to so many times its rows.
_LEAST_GAIN = 0.02  # In the class means' error, for which models are worth losing.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned:
    """A classifier, and what it takes to teach it more.

    Attributes:
      classifier: It has a label for every class so far.
      clouds: The rows so far, summed up in the space of its model.
      theta: The θ that it was trained for; None if it is only the class means.
      warps: The strength of warps that held-out rows chose, if they did.
      fitted_rows: How many rows chose the models' size, if a whole fit came first.
    """

    classifier: Classifier
    clouds: tuple[Cloud, ...] = ()
    theta: float | None = None
    warps: float | None = None
    fitted_rows: int = 0

    @classmethod
    def from_fit(cls, fitted: Fitted, given: Rows) -> "Learned":
        """What a whole fit knows of the rows that it was `given`."""
        y = number_classes(labels_of(given))[1]
        weight, seen = sample_weights(given), jax.device_get(fitted.data.train)
        clouds = rehearsal.remember(
            fitted.predictor.model,
            (seen.x, seen.y, seen.weight),
            (np.bincount(y, weight > 0), np.bincount(y, weight)),
            np.random.default_rng(0),
        )
        return cls(
            classifier=fitted.predictor,
            clouds=clouds,
            theta=float(fitted.state.theta),
            warps=fitted.details.get("warps"),
            fitted_rows=int(np.count_nonzero(weight)),
        )

    @classmethod
    def nothing(cls, dataset: Dataset, scaling: str) -> "Learned":
        """The labels, schema and scaling of first rows, with a place for a model."""
        data = prepare(dataset, scaling=scaling, allow_constant=True)
        weight = sample_weights(dataset.train)
        steps = rescaling.measured(dataset.train.x, weight, data.schema, scaling)
        origin = np.zeros((1, 1, data.schema.n_features), data.train.x.dtype)
        model = model_of(origin, np.zeros(1))
        return cls(
            classifier=dataclasses.replace(data, scaling=steps).classifier(model)
        )

    def with_classes(self, classes: np.ndarray) -> "Learned":
        """The same, numbered by a longer sorted list of labels."""
        old = self.classifier
        if len(classes) == len(old.classes):
            return self
        number = np.searchsorted(classes, old.classes)
        labels = np.asarray(old.model.labels)
        labels = np.where(labels == UNUSED, UNUSED, number[labels]).astype(labels.dtype)
        model = dataclasses.replace(
            old.model, labels=jax.device_put(labels), bias=None, n_columns=None
        )
        return dataclasses.replace(
            self,
            classifier=dataclasses.replace(old, model=model, classes=classes),
            clouds=tuple(
                dataclasses.replace(c, label=int(number[c.label])) for c in self.clouds
            ),
        )


def can_train(rows: Rows, settings: TVQSettings) -> bool:
    """Whether first rows are enough for TVQ to do better than their class means."""
    labels = labels_of(rows)[sample_weights(rows) > 0]
    return _are_enough(np.unique(labels, return_counts=True)[1], settings)


def first_scaling(dataset: Dataset, settings: TVQSettings, given: str) -> str:
    """The kind of scaling for the first call's rows."""
    check_values(dataset.train, dataset.schema, allow_missing=True)
    return rescaling.kind_for(dataset.train.x, _asked(settings, given))


def _asked(settings: TVQSettings, given: str) -> str:
    return record.needs(settings).scaling if given == "auto" else given


def learn_further(
    known: Learned,
    rows: Rows,
    schema: Schema,
    settings: TVQSettings,
    *,
    scaling: str,
    class_weight: ClassWeight,
    seed: int,
) -> Learned:
    """Trains on new rows, together with stand-ins for the old ones.

    Args:
      known: What has been learned so far. It lists the new rows' labels too.
      rows: The new rows, in the user's units.
      schema: What messages call their columns.
      settings: The user's.
      scaling: Likewise. Until there is a trained model, it is measured at each call.
      class_weight: The user's.
      seed: With the number of rows so far, it seeds the stand-ins and the training.

    Returns:
      What is known afterwards.
    """
    _check(settings)
    if not (used := sample_weights(rows) > 0).any():
        return known
    n_classes = len(known.classifier.classes)
    n_rows = sum(c.count for c in known.clouds)
    y = np.searchsorted(known.classifier.classes, labels_of(rows))
    if record.needs(settings).limit_wild and scaling != "none":
        clouds = () if known.theta is None else known.clouds
        numbered = dataclasses.replace(rows, y=y)
        rows = rescaling.tamed(known.classifier, clouds, numbered, used)
    old = rescaling.awakened(known.classifier, rows.x[used], n_rows)
    stub = model_of(np.asarray(old.model.vectors)[:1, :1], np.zeros(1))
    quick = dataclasses.replace(old, model=stub)  # Its labels are not wanted.
    seen = map_rows(quick, rows, schema, lambda x: x)[1]
    new = seen[used], y[used], sample_weights(rows)[used]
    counts, weights = rehearsal.totals(known.clouds, n_classes)
    added = np.bincount(new[1], minlength=n_classes)
    has_new_class = added[counts == 0].any()
    counts, weights = counts + added, weights + np.bincount(new[1], new[2], n_classes)
    rng = np.random.default_rng([seed, round(counts.sum())])
    x, y, weight = rehearsal.rehearse(known.clouds, new, rng)
    x, theta, held = x.astype(old.model.dtype), None, None
    trains = known.theta is not None or _are_enough(counts, settings)
    if known.theta is None:
        old, x = _rescaled(old, x, weight, _asked(settings, scaling))
        model, held = _class_means(x, y, weight, n_classes)
        old = dataclasses.replace(old, model=model)
    elif has_new_class and (growth := _growth(old, (x, y, weight))) is not None:
        steps = dataclasses.replace(old.scaling, gain=old.scaling.gain / growth)
        old, x = dataclasses.replace(old, scaling=steps), x / growth.astype(x.dtype)
        known = dataclasses.replace(known, theta=None)  # The models start afresh.
    classifier = old
    with precision_of(x.dtype):
        if held is None:
            held = _judged(old.model, new, n_classes)
        if trains:
            factors = class_factors(class_weight, old.classes, weights)
            more = rehearsal.topped_up((x, y, weight * factors[y]), rng)
            news = added / np.maximum(counts, 1)
            if settings.warps is None:
                settings = dataclasses.replace(settings, warps=known.warps)
            may_grow = round(counts.sum()) > _SIZE_STANDS * known.fitted_rows
            state, data = retraining.retrain(
                old, known.theta, _batch(more, x.dtype), news, settings, rng, may_grow
            )
            classifier, theta = data.classifier(state.model), float(state.theta)
            x = np.asarray(data.train.x)[: len(x)]
        model = classifier.model
        if settings.calibrate:
            model = _calibrated(model, old.model, held)
    return dataclasses.replace(
        known,
        classifier=dataclasses.replace(classifier, model=model),
        clouds=rehearsal.remember(model, (x, y, weight), (counts, weights), rng),
        theta=theta,
    )


def _check(settings: TVQSettings) -> None:
    """Refuses a faulty setting now, though the rows may be too few to train on."""
    rows = make_batch(np.eye(2, dtype=np.float32), np.arange(2))
    record.configure(rows, **vars(retraining.unsized(settings)))


def _rescaled(
    old: Classifier, x: np.ndarray, weight: np.ndarray, kind: str
) -> tuple[Classifier, np.ndarray]:
    """The classifier and the rows, under a scaling that is measured on those."""
    raw = old.scaling.undo(x)
    # Stand-ins are not exactly constant where their rows were.
    noise = 1e-4 * np.abs(x).max() / old.scaling.gain
    raw = np.where(np.ptp(raw, axis=0) > noise, raw, raw.mean(0))
    scaling = rescaling.measured(raw, weight, old.schema, kind)
    return dataclasses.replace(old, scaling=scaling), scaling.apply(raw, x.dtype)


def _growth(old: Classifier, rows: Weighted) -> np.ndarray | None:
    """Divisors for outgrown features, if class means then tell the rows apart better.

    They do not if the feature that has grown is the one that tells them apart.
    """
    x, y, weight = rows
    if (growth := rescaling.growth(old, x, weight)) is None:
        return None
    before, after = (
        _class_means(own, y, weight, len(old.classes))[1].error or 0
        for own in (x, x / growth)
    )
    return growth if after < before - _LEAST_GAIN else None


def _are_enough(counts: np.ndarray, settings: TVQSettings) -> bool:
    plain = settings.invariance in (None, "none")
    few = round(counts.max(initial=0)) <= _FEW_ROWS and plain
    return not few and int(np.count_nonzero(counts)) > 1


def _batch(rows: Weighted, dtype: np.dtype) -> Batch:
    x, y, weight = rows
    return make_batch(x.astype(dtype), y, weight / weight.max())


def _class_means(
    x: np.ndarray, y: np.ndarray, weight: np.ndarray, n_classes: int
) -> tuple[TangentModel, Judged]:
    """The model, and each row's distances to the means of all the other rows."""
    labels, own = np.unique(y, return_inverse=True)
    shares = (own == np.arange(len(labels))[:, None]) * weight
    shares /= shares.sum(1, keepdims=True)
    means = shares @ x
    z, rows = np.full((len(y), n_classes), np.inf), np.arange(len(y))
    z[:, labels] = np.stack([np.sum((x - mean) ** 2, axis=1) for mean in means], 1)
    rest = (1 - shares[own, rows]) ** 2
    z[rows, y] = np.where(rest, z[rows, y], np.inf) / np.where(rest, rest, 1)
    model = model_of(means[:, None].astype(x.dtype), labels)
    return model, Judged(z=z, y=y, weight=weight)


def _judged(model: TangentModel, rows: Weighted, n_classes: int) -> Judged:
    x, y, weight = rows
    z = retraining.distances(model, x, n_classes)
    return Judged(z=z, y=y, weight=weight / weight.max())


def _calibrated(model: TangentModel, old: TangentModel, held: Judged) -> TangentModel:
    """By rows as judged before they were learned; or as before, if those are few."""
    judged = np.isfinite(held.z[np.arange(len(held.y)), held.y])
    judged &= np.isfinite(held.z).sum(1) > 1
    numbers: Any = old.sharpness, old.floor
    if old.sharpness is None or judged.sum() >= _ENOUGH_TO_CALIBRATE:
        held = Judged(**{name: a[judged] for name, a in vars(held).items()})
        numbers = held.calibrate(biased=False)[:2]
    sharpness, floor = jax.device_put([np.asarray(a, model.dtype) for a in numbers])
    return dataclasses.replace(model, sharpness=sharpness, floor=floor)
