"""The model: a few learned metrics, each with its own prototypes of every class."""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import T, as_float, map_blocks
from jaxmargin._base.containers import container, stored
from jaxmargin.errors import InputError, check_single
from jaxmargin.prototypes.encoding import Encoding


@stored("prototypes.Members")
@container
class Members:
    """What is trained.

    Attributes:
      ranks: Where each feature's rank moves a row, (features, members, dimensions).
      units: Where each unit moves it besides, (units, members, dimensions).
      scales: A factor on all the moves of a column, (columns, members).
      prototypes: (classes, members, prototypes a class, dimensions).
      values: For a quantity, each prototype's value, (members, prototypes). They are
        then all of one class.
      tangents: Likewise, its slope: (members, prototypes, dimensions).
    """

    ranks: Array
    units: Array
    scales: Array
    prototypes: Array
    values: Array | None = None
    tangents: Array | None = None

    def projection(
        self,
        encoding: Encoding,
        take: Callable[[Array, Array], Array] = operator.getitem,
    ) -> Array:
        """The linear map from units to the members' spaces.

        Args:
          encoding: The model's.
          take: Picks an array's rows by their numbers.

        Returns:
          (units, members, dimensions).
        """
        check_single("model", self.ranks.ndim - 3)
        by_rank = encoding.rank[:, None, None] * take(self.ranks, encoding.feature)
        return take(self.scales, encoding.column)[..., None] * (self.units + by_rank)


@stored("prototypes.Groups")
@container
class Groups:
    """The groups of training rows that describe the prototypes. None is a real row.

    Attributes:
      leaders: The class, member and number of the prototype that stands for each group,
        (groups, 3).
      counts: How many different rows, or owners, its description rests on: (groups,).
      typical: Their medians and commonest categories, scaled: (groups, features). All
        are NaN if the group has no description.
      spreads: For a number, the scaled distance between its quartiles; for a category,
        the share of the rows that have another: (groups, features).
      is_category: Marks the features whose spread is a share, (features,).
      places: The rows' mean place on the member's map, (groups, 2).
    """

    leaders: Array
    counts: Array
    typical: Array
    spreads: Array
    is_category: Array
    places: Array


@stored("prototypes.Summary")
@container
class Summary:
    """What the training rows say about a model. Prediction does not use it.

    Attributes:
      relevance: Each column's share of the contributions' sizes, (columns,).
      support: The share of the training weight in each prototype's group, or 0 if that
        was merged into another's: (classes, members, prototypes a class).
      nearest: The rows nearest the middle of each group, as places in `rows`, the
        nearest first: (classes, members, prototypes a class, examples). It is -1 where
        the class has too few rows. By default there are no examples.
      rows: Those rows, scaled: (kept rows, features).
      numbers: Their numbers among the rows that training was given, (kept rows,).
      axes: Two principal axes of the rows in each member's space, for a map:
        (members, dimensions, 2).
      groups: The groups' descriptions. A model from an earlier release has none.
    """

    relevance: Array
    support: Array
    nearest: Array
    rows: Array
    numbers: Array
    axes: Array
    groups: Groups | None = None


class Space:
    """What models of classes and of a quantity share: the map from a row to each
    member's point z, and the prototypes that lie among those points."""

    encoding: Encoding
    members: Members
    summary: Summary | None

    @property
    def n_features(self) -> int:
        """The length of a row."""
        return len(self.members.ranks)

    @property
    def dtype(self) -> np.dtype:
        """The type that the model computes in. The summary's rows may be wider."""
        return self.members.prototypes.dtype

    @jax.jit
    def embed(self, x: ArrayLike) -> Array:
        """Maps rows to the spaces in which the prototypes lie.

        Args:
          x: Scaled rows, (rows, features). NaN is a missing value.

        Returns:
          Each member's point z, (rows, members, dimensions).
        """
        return self._of_points(lambda z: z.transpose(2, 0, 1), x)

    @jax.jit
    def remoteness(self, x: ArrayLike) -> Array:
        """How unlike the training data each row is.

        Args:
          x: Scaled rows, (rows, features). NaN is a missing value.

        Returns:
          The members' mean squared distance to their nearest prototypes, (rows,). The
          ramps are level past the training rows' range, so the squared distance by
          which a row lies outside that range is added.
        """
        units, projection = self.encoding, self.members.projection(self.encoding)
        ramp = jnp.where(units.high > units.low, units.feature, self.n_features)
        low = jax.ops.segment_min(units.low, ramp, self.n_features)
        high = jax.ops.segment_max(units.high, ramp, self.n_features)

        def one_block(x: Array) -> Array:
            z = points(projection, units.apply(x))
            near = closeness(self.members.prototypes.swapaxes(0, 1), z)
            inside = jnp.mean(jnp.sum(z * z, axis=1) - 2 * near.max((1, 2)), axis=0)
            counts = (low < high) & ~jnp.isnan(x)
            outside = jnp.where(counts, x - jnp.clip(x, low, high), 0)
            return inside + jnp.sum(outside**2, axis=1)

        return self._in_blocks(one_block, x)

    def validate(self) -> None:
        """Raises `InputError` unless the arrays fit together, and are finite."""
        own, units = self.members, vars(self.encoding)
        _, n_members, _, width = own.prototypes.shape
        n_units, n_columns = len(own.units), len(own.scales)
        shapes = [
            (own.ranks.shape[1:], (n_members, width)),
            (own.units.shape[1:], (n_members, width)),
            (own.scales.shape[1:], (n_members,)),
            *self._shapes(),
            *((each.shape, (n_units,)) for each in units.values()),
        ]
        places: list[tuple[Array, int, int | tuple[int, ...]]] = [
            (units["feature"], 0, self.n_features),
            (units["column"], 0, n_columns),
        ]
        if (summary := self.summary) is not None:
            shapes += [
                (summary.relevance.shape, (n_columns,)),
                (summary.support.shape, own.prototypes.shape[:3]),
                (summary.nearest.shape[:-1], own.prototypes.shape[:3]),
                (summary.rows.shape, (len(summary.numbers), self.n_features)),
                (summary.axes.shape, (n_members, width, 2)),
            ]
            places.append((summary.nearest, -1, len(summary.rows)))
        if summary is not None and (groups := summary.groups) is not None:
            n, d = len(groups.counts), self.n_features
            sizes = (n, 3), (n,), (n, d), (n, d), (d,), (n, 2)
            shapes += zip(map(np.shape, jax.tree.leaves(groups)), sizes, strict=True)
            places.append((groups.leaders, 0, own.prototypes.shape[:3]))
        if any(found != wanted for found, wanted in shapes):
            raise InputError("the prototype model's arrays do not fit together")
        for index, low, high in places:
            if ((np.asarray(index) < low) | (np.asarray(index) >= high)).any():
                raise InputError("the prototype model points outside its own arrays")
        if not all(np.isfinite(a).all() for a in jax.tree.leaves(bare(self))):
            raise InputError("the prototype model has numbers that are not finite")

    def _shapes(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        """The shape of each further array, beside the one that it must have."""
        raise NotImplementedError

    def _parts(self, x: Any, xp: Any) -> Any:
        """The contributions of each unit, (units, rows)."""
        raise NotImplementedError

    def _in_blocks(self, f: Callable[[Array], T], x: ArrayLike) -> T:
        x = as_float(x)
        check_single("model", self.members.ranks.ndim - 3)
        chex.assert_shape(x, (None, self.n_features))
        with jax.default_matmul_precision("highest"):
            return map_blocks(f, x)

    def _of_points(self, f: Callable[[Array], T], x: ArrayLike) -> T:
        """Calls `f` on the z of blocks of rows, (members, dimensions, rows)."""
        projection = self.members.projection(self.encoding)
        return self._in_blocks(
            lambda x: f(points(projection, self.encoding.apply(x))), x
        )


S = TypeVar("S", bound=Space)


@stored("prototypes.Model")
@container
class Model(Space):
    """Prototypes behind learned metrics.

    Each member maps a row to a point z, which is a sum over the row's columns. Its
    evidence for a class is the logsumexp of c·z - |c|²/2 over the class's prototypes c.
    That is -|z - c|²/2, less a term that all classes share. A class's logit is its log
    prior, plus `sharpness` times the members' mean evidence; all times `steepness`.

    Attributes:
      encoding: How rows become units.
      members: The trained arrays.
      log_prior: The log of each class's share of the training weight, (classes,).
      sharpness: A number from 0 to 1 that tempers the evidence.
      steepness: A factor on the logits, which is 1 until `calibrate` sets it.
      summary: From `summarise`; None until then.
    """

    encoding: Encoding
    members: Members
    log_prior: Array
    sharpness: Array
    steepness: Array
    summary: Summary | None = None

    @property
    def n_classes(self) -> int:
        """How many classes there are."""
        return len(self.log_prior)

    def logits(self, x: ArrayLike) -> Array:
        """Scores every class.

        Args:
          x: Scaled rows, (rows, features). NaN is a missing value.

        Returns:
          Log probabilities, up to a constant for each row: (rows, classes).
        """
        return classify(bare(self), x)[0]

    def predict(self, x: ArrayLike) -> Array:
        """Gives each row its most probable class.

        Args:
          x: As for `logits`.

        Returns:
          Class numbers, (rows,).
        """
        return classify(bare(self), x)[2]

    def probabilities(self, x: ArrayLike) -> Array:
        """The softmax of the logits.

        Args:
          x: As for `logits`.

        Returns:
          (rows, classes).
        """
        return classify(bare(self), x)[1]

    @jax.jit
    def contributions(self, x: ArrayLike) -> tuple[Array, Array, Array]:
        """Splits each row's winning margin among its features.

        With each prototype's weight within its class held at its value for the row, a
        logit is linear in z, and so a sum over the features. What that sum leaves of
        the margin comes from the prior, and from which prototypes are near.

        Args:
          x: As for `logits`.

        Returns:
          The class numbers of the winner and its rival, (rows, 2); the log of the ratio
          of their probabilities, (rows,); and what each feature adds to that, against a
          feature of average units: (rows, features).
        """

        def one_block(x: Array) -> tuple[Array, Array, Array]:
            pair, margin, parts = split_margin(self, x)
            summed = jax.ops.segment_sum(parts, self.encoding.feature, self.n_features)
            return pair, margin, summed.T

        return self._in_blocks(one_block, x)

    def _parts(self, x: Any, xp: Any) -> Any:
        return split_margin(self, x, xp)[2]

    def _shapes(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        return [(self.log_prior.shape, self.members.prototypes.shape[:1])]


def bare(model: S) -> S:
    """Drops the summary, whose size varies from fit to fit and would compile anew."""
    return with_summary(model, None)


def with_summary(model: S, summary: Summary | None) -> S:
    """A copy of a model of either kind, with another summary."""
    return type(model)(**vars(model) | {"summary": summary})


# These take `xp`, which is `jax.numpy` or `numpy`, so that `summarise` can run them on
# the host and a fit compiles nothing for it. Rows go last, where a CPU sums fastest.


def points(projection: Any, units: Any) -> Any:
    """Each member's z, (members, dimensions, rows), for units of (units, rows)."""
    flat = projection.reshape(len(units), -1).T @ units
    return flat.reshape(*projection.shape[1:], -1)


def closeness(
    prototypes: Any, z: Any, product: Callable[[Array, Array], Array] = operator.matmul
) -> Any:
    """c·z - |c|²/2 as (..., classes, prototypes a class, rows), for any members."""
    flat = prototypes.reshape(*z.shape[:-2], -1, z.shape[-2])
    found = product(flat, z) - (flat * flat).sum(-1, keepdims=True) / 2
    return found.reshape(*prototypes.shape[:-1], -1)


def evidence(model: Model, z: Any, xp: Any) -> tuple[Any, Any]:
    """The logits, (classes, rows); and each prototype's weight within its class."""
    near = closeness(model.members.prototypes.swapaxes(0, 1), z)
    top = near.max(2, keepdims=True)
    weights = xp.exp(near - top)
    total = weights.sum(2, keepdims=True)
    evidence = (top + xp.log(total))[:, :, 0].mean(0)
    logits = model.log_prior[:, None] + model.sharpness * evidence
    return model.steepness * logits, weights / total


def split_margin(model: Model, x: Any, xp: Any = jnp) -> tuple[Any, Any, Any]:
    """`Model.contributions`, but for each unit: the last result is (units, rows)."""
    units = model.encoding.apply(x, xp)
    projection = model.members.projection(model.encoding)
    logits, weights = evidence(model, points(projection, units), xp)
    classes = xp.arange(model.n_classes)[:, None]
    winner = logits.argmax(0)
    rival = xp.where(classes == winner, -xp.inf, logits).argmax(0)
    sign = (classes == winner).astype(logits.dtype) - (classes == rival)
    n_members, width = projection.shape[1:]
    flat = model.members.prototypes.transpose(1, 3, 0, 2).reshape(n_members, width, -1)
    pull = flat @ (weights * sign[:, None]).reshape(n_members, -1, len(x))
    along = projection.reshape(len(units), -1) @ pull.reshape(-1, len(x))
    parts = units * along * (model.steepness * model.sharpness / n_members)
    return xp.stack([winner, rival], axis=1), (sign * logits).sum(0), parts


@jax.jit
def classify(model: Model, x: ArrayLike) -> tuple[Array, Array, Array]:
    """The logits, the probabilities and the labels, from one pass."""

    def one_block(z: Array) -> tuple[Array, Array, Array]:
        logits = evidence(model, z, jnp)[0].T
        chances = jax.nn.softmax(logits)
        return logits, chances, chances.argmax(1)

    return model._of_points(one_block, x)
