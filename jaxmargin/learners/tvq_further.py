"""Teaching a TVQ classifier further rows and classes, when the old rows are gone."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxmargin._arrays import precision_of
from jaxmargin.data.dataset import Dataset, Rows, check_values
from jaxmargin.data.scaling import fit_scaling
from jaxmargin.fitting.driver import Fitted, Trainer, quietly
from jaxmargin.fitting.prepare import Prepared, prepare
from jaxmargin.fitting.splits import (
    ClassWeight,
    class_factors,
    labels_of,
    number_classes,
    sample_weights,
)
from jaxmargin.learners import tvq as record
from jaxmargin.learners.tvq_judging import Judged
from jaxmargin.learners.tvq_space import space_for
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.tangent import rehearsal
from jaxmargin.tangent.models import TangentModel
from jaxmargin.tangent.rehearsal import Cloud
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.training import Batch

Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]

_ROWS_A_FEATURE = 5
_ALIKE = 4  # The most that a deviation may be over the median one.
_FEW_ROWS = 5  # While no class has more, the models are the class means.

_ENOUGH_TO_CALIBRATE = 30
import os

E = lambda k, d: float(os.environ.get(k, d))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Learned:
    """A classifier, and what it takes to teach it more.

    Attributes:
      classifier: It has a label for every class so far.
      clouds: The rows so far, summed up in the space of its model.
      theta: The θ that it was trained for; None if it is only the class means.
    """

    classifier: Classifier
    clouds: tuple[Cloud, ...] = ()
    theta: float | None = None

    def with_classes(self, classes: np.ndarray) -> "Learned":
        """The same, numbered by a longer sorted list of labels."""
        old = self.classifier
        if len(classes) == len(old.classes):
            return self
        number = np.searchsorted(classes, old.classes)
        labels = np.asarray(old.model.labels)
        labels = np.where(labels == UNUSED, UNUSED, number[labels]).astype(labels.dtype)
        model = dataclasses.replace(old.model, labels=jax.device_put(labels), bias=None)
        return dataclasses.replace(
            self,
            classifier=dataclasses.replace(old, model=model, classes=classes),
            clouds=tuple(
                dataclasses.replace(c, label=int(number[c.label])) for c in self.clouds
            ),
        )


def can_train(rows: Rows, settings: record.TVQSettings) -> bool:
    """Whether first rows are enough for TVQ to do better than their class means."""
    labels = labels_of(rows)[sample_weights(rows) > 0]
    return _are_enough(np.unique(labels, return_counts=True)[1], settings)


def _are_enough(counts: np.ndarray, settings: record.TVQSettings) -> bool:
    few = counts.max(initial=0) < _FEW_ROWS + 0.5 and settings.invariance is None
    return not few and np.count_nonzero(counts) > 1


def first_scaling(dataset: Dataset, settings: record.TVQSettings, given: str) -> str:
    """The scaling for first rows, which may be too few to measure each feature.

    Such rows share one factor, unless their features seem to be in different units.
    """
    x, schema = dataset.train.x, dataset.schema
    given = record.needs(settings).scaling if given == "auto" else given
    if given != "auto" or (
        len(x) > _ROWS_A_FEATURE * x.shape[1] and can_train(dataset.train, settings)
    ):
        return given
    check_values(dataset.train, schema, allow_missing=True)
    gain = fit_scaling(x, np.ones(len(x)), per_feature=True, impute=True).gain
    alike = not gain.any() or np.median(gain[gain > 0]) < _ALIKE * gain[gain > 0].min()
    return "none" if not gain.any() else "shared" if alike else given


def knowing_nothing(dataset: Dataset, scaling: str) -> Learned:
    """The labels, the schema and the scaling of first rows, with a place for a model."""
    data = prepare(dataset, scaling=scaling, allow_constant=True)
    # Later rows may vary where these do not.
    gain = np.where(
        data.scaling.gain > 0, data.scaling.gain, data.scaling.gain.max() or 1
    )
    data = dataclasses.replace(
        data, scaling=dataclasses.replace(data.scaling, gain=gain, impute=True)
    )
    origin = np.zeros((1, 1, data.schema.n_features), data.train.x.dtype)
    arrays = jax.device_put({"vectors": origin, "labels": np.zeros(1, np.int32)})
    return Learned(classifier=data.classifier(TangentModel(**arrays)))


def clouds_of(fitted: Fitted, given: Rows) -> tuple[Cloud, ...]:
    """What is kept of the rows of a whole fit, which were `given` in this form."""
    y, weight = number_classes(labels_of(given))[1], sample_weights(given)
    train = jax.device_get(fitted.data.train)
    return rehearsal.remember(
        fitted.predictor.model,
        (train.x, train.y, train.weight),
        (np.bincount(y, weight > 0), np.bincount(y, weight)),
        np.random.default_rng(0),
    )


def learn_further(
    known: Learned,
    new: Arrays,
    settings: record.TVQSettings,
    class_weight: ClassWeight,
    seed: int,
) -> Learned:
    """Trains on new rows, together with stand-ins for the old ones.

    Args:
      known: What has been learned so far.
      new: The features, in the model's space; the class numbers; and the weights.
      settings: The user's.
      class_weight: Likewise.
      seed: With the number of rows so far, it seeds the stand-ins and the training.

    Returns:
      What is known afterwards.
    """
    old, n_classes = known.classifier, len(known.classifier.classes)
    new = tuple(a[new[2] > 0] for a in new)  # type: ignore[assignment]
    if not len(new[1]):
        return known
    counts, weights = rehearsal.totals(known.clouds, n_classes)
    counts = counts + np.bincount(new[1], minlength=n_classes)
    weights = weights + np.bincount(new[1], new[2], n_classes)
    rng = np.random.default_rng([seed, round(counts.sum())])
    parts = [*rehearsal.stand_ins(known.clouds, rng), new]
    x, y, weight = map(np.concatenate, zip(*parts, strict=True))
    x, theta = x.astype(old.model.dtype), None
    with precision_of(x.dtype):
        if not _are_enough(counts, settings):
            model, held = _class_means(x, y, weight, n_classes)
            classifier = dataclasses.replace(old, model=model)
        else:
            factors = class_factors(class_weight, old.classes, weights)
            rows = _topped_up((x, y, weight * factors[y]), rng)
            data, model, theta = _train(
                known,
                rows,
                np.bincount(new[1], minlength=n_classes) / np.maximum(counts, 1),
                settings,
                int(rng.integers(2**31)),
            )
            classifier, x = data.classifier(model), np.asarray(data.train.x)[: len(x)]
            held = Judged.of(old.model, _batch(new, x.dtype), ..., n_classes)
        if settings.calibrate:
            model = _calibrated(model, old.model, held)
    return Learned(
        classifier=dataclasses.replace(classifier, model=model),
        clouds=rehearsal.remember(model, (x, y, weight), (counts, weights), rng),
        theta=theta,
    )


def _batch(rows: Arrays, dtype: np.dtype) -> Batch:
    x, y, weight = rows
    arrays = {
        "x": x.astype(dtype),
        "y": y.astype(np.int32),
        "weight": (weight / weight.max()).astype(dtype),
        "index": np.arange(len(y), dtype=np.int32),
    }
    return Batch(**jax.device_put(arrays))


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
    others = 1 - shares[own, rows]
    z[rows, y] = (
        np.where(others > 0, z[rows, y], np.inf) / np.where(others, others, 1) ** 2
    )
    arrays = {
        "vectors": means[:, None].astype(x.dtype),
        "labels": labels.astype(np.int32),
    }
    return TangentModel(**jax.device_put(arrays)), Judged(z=z, y=y, weight=weight)


def _calibrated(model: TangentModel, old: TangentModel, held: Judged) -> TangentModel:
    """By rows that were judged before they were learned; or as before, if those are few."""
    judged = np.isfinite(held.z[np.arange(len(held.y)), held.y])
    judged &= np.isfinite(held.z).sum(1) > 1
    numbers: Any = old.sharpness, old.floor
    if (
        old.sharpness is None
        or judged.sum() >= _ENOUGH_TO_CALIBRATE
        or not old.tangents.size
    ):
        held = Judged(**{name: a[judged] for name, a in vars(held).items()})
        numbers = held.calibrate(biased=False)[:2]
    sharpness, floor = jax.device_put([np.asarray(a, model.dtype) for a in numbers])
    return dataclasses.replace(model, sharpness=sharpness, floor=floor)


def _topped_up(rows: Arrays, rng: np.random.Generator) -> Arrays:
    """Gives a scarce class more rows: its mean, plus other rows' offsets from theirs.

    Its few rows could not otherwise hold their own against the others' subspaces.
    """
    x, y, weight = rows
    sizes = np.bincount(y)
    means = np.stack([x[y == c].sum(0) / max(n, 1) for c, n in enumerate(sizes)])
    donors = np.flatnonzero(sizes[y] > 1)
    enough = min(int(E("EN", 128)), int(np.median(sizes[y]) * E("FR", 0.5))) * bool(
        len(donors)
    )
    parts = [rows]
    for label in np.flatnonzero((sizes > 0) & (sizes < enough)):
        n = enough - sizes[label]
        some, own = rng.choice(donors, n), rng.choice(np.flatnonzero(y == label), n)
        borrowed = (
            means[label]
            + E("OW", 0.5) * (x[own] - means[label])
            + E("BO", 0.7) * (x[some] - means[y[some]])
        )
        parts.append((borrowed, y[own], weight[own] * E("WT", 1)))
    x, y, weight = map(np.concatenate, zip(*parts, strict=True))
    return x, y, weight


def _train(
    known: Learned,
    rows: Arrays,
    news: np.ndarray,
    settings: record.TVQSettings,
    seed: int,
) -> tuple[Prepared, TangentModel, float]:
    old = known.classifier
    data = Prepared(
        train=_batch(rows, old.model.dtype),
        validation=None,
        test=None,
        classes=old.classes,
        test_only=old.classes[:0],
        scaling=old.scaling,
        schema=old.schema,
        preprocessing=old.preprocessing,
    )
    space = space_for(data, settings)
    # A class may have too few rows for the user's sizes, and then uses less of them.
    unsized = dataclasses.replace(settings, models_per_class=None, n_tangents=None)
    config, hyper = space.configure(record.LEARNER, unsized)
    q = settings.models_per_class or config.models_per_class
    k = config.n_tangents if settings.n_tangents is None else settings.n_tangents
    labels, vectors = np.asarray(old.model.labels), np.asarray(old.model.vectors)
    own = (
        int(np.bincount(labels[labels != UNUSED], minlength=1).max()),
        vectors.shape[1] - 1,
    )
    # Models go on from where they are, until the rows could support twice as much.
    goes_on = known.theta is not None and q * (1 + k) < 2 * own[0] * (1 + own[1])
    q, k = own if goes_on else (q, k)
    config = dataclasses.replace(config, models_per_class=q, n_tangents=k)
    if goes_on:
        hyper = dataclasses.replace(
            hyper, theta=known.theta, learning_rate=hyper.learning_rate * E("LR", 1)
        )
        config = dataclasses.replace(config, epochs=int(config.epochs * E("EP", 1)))
    hyper = dataclasses.replace(hyper, max_replicas=E("CAP", 3), focus=E("FO", 3))
    train_once = Trainer(
        learner=record.LEARNER,
        needs=record.needs(settings),
        settings=settings,
        seed=seed,
        mesh=None,
        loop=quietly,
        checkpoint=None,
        padded=True,
    )
    state = train_once.begin(space.rows, (config, hyper))
    if goes_on:
        model, kept = _keeping(old.model, state.model, q)
        state = dataclasses.replace(state, model=model)
        pace = np.where(kept, E("PF", 0.3) * news[: len(kept)] ** E("PP", 0.5), 1)
        hyper = dataclasses.replace(
            hyper, pace=np.repeat(pace, q).astype(vectors.dtype)
        )
    fitted = train_once(space.rows, configured=(config, hyper), state=state)
    return space.data, fitted.predictor.model, float(fitted.state.theta)


def _keeping(
    old: TangentModel, fresh: TangentModel, q: int
) -> tuple[TangentModel, np.ndarray]:
    """The fresh models, but for each class whose old ones had as many vectors."""
    vectors, labels = np.array(fresh.vectors), np.array(fresh.labels)
    theirs, classes = np.asarray(old.vectors), np.asarray(old.labels)
    kept = np.zeros(len(labels) // q, bool)
    for label in np.unique(classes[classes != UNUSED]):
        own, place = theirs[classes == label], slice(label * q, (label + 1) * q)
        if 2 * own.any(-1).sum() > vectors[place].any(-1).sum():
            spare, kept[label] = q - len(own), True
            vectors[place] = np.pad(own, ((0, spare), (0, 0), (0, 0)))
            labels[place] = [label] * len(own) + [UNUSED] * spare
    return TangentModel(**jax.device_put({"vectors": vectors, "labels": labels})), kept
