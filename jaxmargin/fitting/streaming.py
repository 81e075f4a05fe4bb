"""The one path from unlabelled rows, which may not fit in memory, to principal axes."""

import dataclasses
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin import gha
from jaxmargin.data.dataset import (
    Rows,
    Schema,
    blocks,
    copy_rows,
    gather_rows,
    mapping_of,
)
from jaxmargin.data.scaling import Scaling
from jaxmargin.errors import InputError
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.prepare import _sample_weights
from jaxmargin.parallel import collect
from jaxmargin.predictors.projector import Projector
from jaxmargin.training import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stream(Feed):
    """Rows that are handed to a learner in centred chunks of one shape.

    Use a stream inside `precision_of(stream.dtype)`.

    Attributes:
      rows: The rows as they were read.
      schema: What the features are.
      scaling: The map into the space where the axes are wanted.
      unit: A length in that space. Chunks are measured in it, so that any scale of
        data suits float32.
      dtype: The chunks' type.
    """

    rows: Rows
    schema: Schema
    scaling: Scaling
    unit: float
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows and features."""
        return self.rows.x.shape

    @property
    def mapped(self) -> bool:
        """Whether the rows are a view of a file."""
        return mapping_of(self.rows.x) is not None

    def read(self, index: np.ndarray) -> Batch:
        """The rows with these numbers, centred and scaled."""
        return self.batch(gather_rows(self.rows.x, index), index, len(index))

    def batch(self, x: np.ndarray, index: np.ndarray, size: int) -> Batch:
        """Scales the rows `x`, whose numbers are `index`, and pads them to `size`."""
        scaling = dataclasses.replace(self.scaling, gain=self.scaling.gain / self.unit)
        x, weight = scaling.apply(x, self.dtype), np.ones(len(x), self.dtype)
        if self.rows.weight is not None:
            weight[:] = self.rows.weight[index]
            x[weight == 0] = 0
        index = index.astype(np.int32)
        batch: Any = Batch(x=x, y=0 * index, weight=weight, index=index)  # type: ignore[arg-type]
        if size > len(x):
            padding = [(0, size - len(x)), (0, 0)]
            batch = jax.tree.map(lambda a: np.pad(a, padding[: a.ndim]), batch)
        return batch

    def start(self) -> Batch:
        """What `gha.init` needs: one row that has weight."""
        weight = self.rows.weight
        return self.read(np.array([0 if weight is None else weight.argmax()]))

    def fit(self, key: Array, config: gha.Config, hyper: gha.Hyper) -> gha.Result:
        """`gha.fit`, chunk by chunk."""
        state = gha.init(key, self.start(), config, hyper)
        for _ in range(config.epochs):
            state, _ = self.epoch(gha.step, state, config, hyper)
        return self.finish(state, config, hyper)

    def finish(
        self, state: gha.State, config: gha.Config, hyper: gha.Hyper
    ) -> gha.Result:
        """Measures the axes in a last pass. Raises or warns as `gha.check` does."""
        sums: Any = (0, 0, 0)
        for chunk in self.chunks(config.batch_size):
            sums = jax.tree.map(np.add, sums, collect(gha.measure(state, chunk)))
        result = gha.finish(state, sums, config, hyper)
        gha.check(result)
        return result

    def projector(self, model: gha.Components) -> Projector:
        """Wraps axes that were learned from these chunks, to use or to save."""
        wide = jax.tree.map(lambda a: np.asarray(a, float), model)
        mean = self.scaling.undo(wide.mean * self.unit)
        return Projector(
            model=dataclasses.replace(
                wide,
                mean=np.zeros_like(mean),
                eigenvalues=wide.eigenvalues * self.unit**2,
                total_variance=np.asarray(wide.total_variance * self.unit**2),
            ),
            scaling=dataclasses.replace(self.scaling, offset=mean),
            schema=self.schema,
        )


def open_stream(
    rows: Rows, schema: Schema, *, standardize: bool = False, impute: bool = False
) -> Stream:
    """Checks the values, and finds their centre and scale, in one pass.

    Args:
      rows: float64 rows train in float64, and all others in float32.
      schema: What the features are.
      standardize: Whether to give each feature a variance of 1.
      impute: Whether a missing value stands for its feature's mean, or is an error.
    """
    if rows.weight is not None:
        weight = _sample_weights(rows)
        if not weight.any():
            raise InputError("every training row has a weight of zero")
        rows = dataclasses.replace(rows, weight=weight / weight.max())
    mean, variance, has_missing = _moments(rows, schema, impute)
    gain = np.ones_like(mean)
    if standardize:
        gain /= np.where(variance > 0, np.sqrt(variance), np.inf)
    unit = np.max(gain * np.sqrt(variance)) or np.abs(mean).max() or 1
    return Stream(
        rows=rows,
        schema=schema,
        scaling=Scaling(offset=mean, gain=gain, impute=has_missing),
        unit=float(unit),
        dtype=np.dtype(np.float64 if rows.x.dtype == np.float64 else np.float32),
    )


def _moments(
    rows: Rows, schema: Schema, impute: bool
) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each feature's mean and variance, and whether any value is missing."""
    d, has_missing = rows.x.shape[1], False
    # Sums about one of a feature's own values do not cancel, and are 0 for a constant.
    origin, sums = np.full(d, np.nan), np.zeros((3, d))
    for block in blocks(rows.x):
        x = copy_rows(rows.x, block).astype(float, copy=False)
        finite = bool(np.isfinite(x).all())
        if not finite:
            _refuse_values(x, rows, block.start, schema, impute)
            has_missing = True
        weight = np.ones(len(x))
        if rows.weight is not None:
            weight = rows.weight[block]
            x, weight = x[weight > 0], weight[weight > 0]
        if np.isnan(origin).any():
            own = np.fmax.reduce(x, initial=np.nan)
            origin = np.where(np.isnan(origin), own, origin)
        sums[0] += weight.sum() if finite else weight @ ~np.isnan(x)
        with np.errstate(over="ignore", invalid="ignore"):
            x -= origin
            if not finite:
                x[np.isnan(x)] = 0
            sums[1] += weight @ x
            sums[2] += weight @ np.square(x, out=x)
    if not np.isfinite(sums).all():
        feature = schema.column(int(np.isfinite(sums).all(0).argmin()))
        raise InputError(f"{rows.source}, {feature}: the variance overflows float64")
    shift, square = sums[1:] / np.where(sums[0] > 0, sums[0], 1)
    return np.nan_to_num(origin) + shift, np.maximum(square - shift**2, 0), has_missing


def _refuse_values(
    x: np.ndarray, rows: Rows, start: int, schema: Schema, impute: bool
) -> None:
    for row, feature in np.argwhere(np.isinf(x) if impute else ~np.isfinite(x))[:1]:
        fault = "missing (NaN)" if np.isnan(x[row, feature]) else "infinite"
        place = rows.place(start + row)
        raise InputError(f"{place}, {schema.column(feature)}: the value is {fault}")
