"""Handing rows to a learner: whole or in chunks, on one device or on many."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import DTypeLike

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import pad_rows, row_bucket
from jaxmargin._base.cores import spread
from jaxmargin._base.printing import brief
from jaxmargin._base.programs import program
from jaxmargin.data.dataset import Rows, Schema, blocks, gather_rows
from jaxmargin.data.scaling import Scaling
from jaxmargin.data.wild import Limits, limited
from jaxmargin.errors import InputError
from jaxmargin.fitting import programs, together
from jaxmargin.fitting.record import Teams
from jaxmargin.parallel import collect, shard_from
from jaxmargin.training import Batch, batch_size_of, steps_per_epoch

CHUNK_CELLS = 2**22
CHUNK_ROWS = 2**16

_CELLS_A_CALL = 2**24  # A program cannot be interrupted, so none should run for long.


def to_batch(
    rows: Rows,
    scaling: Scaling,
    dtype: DTypeLike,
    size: int | None = None,
    schema: Schema | None = None,
    *,
    limits: Limits | None = None,
    lots: np.ndarray | None = None,
) -> Any:
    """Scales rows, with their labels as a learner takes them, into a NumPy `Batch`.

    With `size`, repeats of weight 0 pad it to that many rows. With a `schema`, a value
    whose square would overflow is refused by name. Without one, rows of no weight are
    made 0 instead, so that whatever they held does no harm. Training rows may
    have `limits` for their wild cells, and `lots` for `Batch.lot`.
    """
    n = len(rows.x)
    x = scaling.apply(rows.x, dtype)
    if limits is not None:
        for block in blocks(x):
            x[block] = scaling.apply(limited(rows.x[block], limits), dtype)
    y = np.zeros(n, np.int32) if rows.y is None else rows.y
    y = y.astype(dtype if y.dtype.kind == "f" else np.int32)
    weight = np.ones(n, dtype) if rows.weight is None else rows.weight.astype(dtype)
    if schema is not None:
        _check_range(x, rows, schema)
    elif rows.weight is not None:
        x[weight == 0] = 0
    if size is not None and size > n:
        index, real = pad_rows(np.arange(n), size)
        x, y, weight = x[index], y[index], weight[index] * real
        lots = None if lots is None else lots[index]
    fields: dict[str, Any] = {"x": x, "y": y, "weight": weight, "lot": lots}
    if schema is not None and scaling.keeps_gaps:
        fields["groups"] = schema.groups
    return Batch(**fields, index=np.arange(len(x), dtype=np.int32))  # type: ignore[arg-type]


def on_device(batch: Batch) -> Batch:
    """Moves what `to_batch` made to the default device, keeping any float64."""
    with precision_of(batch.x.dtype):
        return jax.device_put(batch)


def gather(rows: Rows, index: np.ndarray) -> Rows:
    """`rows.take(index)`, which leaves none of a mapped file's pages in memory."""
    y, weight = (None if a is None else a[index] for a in (rows.y, rows.weight))
    return Rows(x=gather_rows(rows.x, index), y=y, weight=weight, source=rows.source)


def _check_range(scaled: np.ndarray, rows: Rows, schema: Schema) -> None:
    limit = np.sqrt(np.finfo(scaled.dtype).max) / 1e4
    if max(-scaled.min(), scaled.max()) < limit:
        return
    far = ~(np.abs(scaled) < limit) & ~np.isnan(rows.x)
    if not far.any():
        return
    row, feature = np.argwhere(far)[0]
    raise InputError(
        f"{rows.source}, {schema.column(feature)}: {rows.x[row, feature]:g} is too far "
        "from the training data to measure a distance"
    )


def _padded(rows: Batch, size: int) -> Batch:
    """The rows, and then copies of the last at weight 0, until there are `size`."""
    index, real = (
        np.minimum(np.arange(size), rows.n_rows - 1),
        np.arange(size) < rows.n_rows,
    )
    rest = dataclasses.replace(rows, x=None)  # type: ignore[arg-type]
    rest = jax.tree.map(lambda a: np.asarray(a)[index], rest)
    with precision_of(rows.x.dtype):
        x = together.once(_longer, rows.x, size)
        rest = jax.device_put(dataclasses.replace(rest, weight=rest.weight * real))
        return dataclasses.replace(rest, x=x)


def _longer(x: jax.Array, size: int) -> jax.Array:
    index = np.minimum(np.arange(size, dtype=np.int32), len(x) - 1)
    # A sweep's rows stay on their device. A lone fit saves compiling for that.
    return (
        _take(x, index) if together.company() else jax.device_put(np.asarray(x)[index])
    )


_take = program(lambda a, rows: a[rows])


@dataclasses.dataclass(frozen=True, kw_only=True)
class File:
    """Training rows that are scaled only as they are read.

    Attributes:
      rows: All the rows, with class numbers. Those that are held out have weight 0, so
        that `Batch.index` is a row's number in the file.
      scaling: The map from the file's units.
      dtype: The type to scale them to.
      sampled: The file's row for each row of the sample that stands for it.
      in_chunks: Whether an epoch takes them a chunk at a time, or all at once.
      limits: What their wild cells are clipped to.
      maps: What is done to scaled rows, in order.
    """

    rows: Rows
    scaling: Scaling
    dtype: np.dtype
    sampled: np.ndarray
    in_chunks: bool
    limits: Limits | None = None
    maps: tuple[Callable[[Any], Any], ...] = ()

    def read(self, index: np.ndarray) -> Batch:
        """The rows with these numbers, as the learner takes them."""
        rows = gather(self.rows, index)
        batch = to_batch(rows, self.scaling, self.dtype, limits=self.limits)
        x = np.asarray(functools.reduce(lambda x, f: f(x), self.maps, batch.x))
        return dataclasses.replace(batch, x=x, index=index.astype(np.int32))

    def less_the_weightless(self, sample: Batch) -> "File":
        """The file, without the rows to which its sample has since given no weight."""
        dropped = self.sampled[np.asarray(sample.weight)[: len(self.sampled)] == 0]
        if not len(dropped):
            return self
        rows = self.rows
        weight = np.ones(len(rows.x)) if rows.weight is None else rows.weight.copy()
        weight[dropped] = 0
        return dataclasses.replace(self, rows=dataclasses.replace(rows, weight=weight))


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Feed:
    """The source of a run's training rows, which may be in memory or in a file.

    Attributes:
      rows: The rows in memory: all of them, or a sample if there is a `file`.
      file: All the rows, if they are streamed.
      mesh: The devices that share each chunk. A process reads only its own share.
      padded: Whether rows that come all at once are padded to a bucket, at weight 0.
      room: The fewest rows that they are then padded to.
      teams: The learner's, if it has any.
    """

    rows: Batch
    file: File | None = None
    mesh: Mesh | None = None
    padded: bool = False
    room: int = 0
    teams: Teams | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of rows and of features that there are to read."""
        return len((self.file or self).rows.x), self.rows.x.shape[1]

    def padded_rows(self, batch_size: int | None) -> int:
        """How many rows an epoch hands over.

        Args:
          batch_size: Rows a step, or None for all of them.

        Returns:
          The rows of all the chunks, padding included.
        """
        n_chunks, length = self._layout(batch_size)
        return self.shape[0] if n_chunks == 1 else n_chunks * length * (batch_size or 1)

    def chunks(self, batch_size: int | None, seed: Any = 0) -> Iterator[Batch]:
        """Covers the rows once. Rows in memory are one chunk.

        A chunk takes a random run of rows from each of `batch_size` stretches of the
        file, so a file that is sorted by class still gives mixed batches.

        Args:
          batch_size: Rows a step, or None for all of them.
          seed: Picks the runs of each chunk.

        Yields:
          Chunks of one shape, each a whole number of batches.
        """
        n_chunks, length = self._layout(batch_size)
        if n_chunks == 1 or batch_size is None:
            yield self._whole
            return
        starts = length * np.arange(batch_size * n_chunks).reshape(batch_size, n_chunks)
        for own in np.random.default_rng(seed).permuted(starts, axis=1).T:
            yield self._load((own[:, None] + np.arange(length)).ravel())

    def _epochs(
        self, step: programs.Step, state: Any, config: Any, hyper: Any, most: int
    ) -> tuple[Any, Any, int]:
        """Trains for 1 to `most` epochs. Gives the state, info by epoch, and number."""

        alone = self.mesh is None or self.mesh.size == 1
        suits = alone and jax.default_backend() == "cpu"
        teams = self.teams if suits and self.teams and self.teams.step is step else None
        compiled = functools.partial(
            programs.train, padded=self.padded, is_team=bool(teams)
        )

        def train(state: Any, rows: Batch, n_rows: int, epochs: int) -> Any:
            def run(own: tuple[object, Batch, object, object]) -> tuple[object, object]:
                found = compiled(step, *own, n_rows, epochs)
                later, info = collect(found)
                # Waiting for the info keeps chunks from piling up.
                return later, jax.tree.map(lambda a: np.asarray(a)[:epochs], info)

            with precision_of(rows.x.dtype):
                if teams is None:
                    return *run((state, rows, config, hyper)), epochs
                parts = teams.split(state, rows, config, hyper)
                states, infos = zip(*spread(run, parts), strict=True)
                info = jax.tree.map(lambda *own: np.mean(own, 0), *infos)
                return teams.join(state, states), info, epochs

        n, d = self.shape
        if self._layout(batch_size_of(config))[0] == 1:
            epochs = min(most, programs.EPOCHS_A_CALL, 1 + _CELLS_A_CALL // (n * d))
            return train(state, self._whole, n, epochs)
        seed = np.asarray(jax.random.key_data(state.key))
        infos, weights = [], []
        for chunk in self.chunks(config.batch_size, seed):
            state, info, _ = train(state, chunk, chunk.n_rows, 1)
            infos.append(info)
            weights.append(float(np.asarray(collect(chunk.weight)).sum()))
        return state, jax.tree.map(lambda *own: np.average(own, 0, weights), *infos), 1

    def _layout(self, batch_size: int | None) -> tuple[int, int]:
        """The number of chunks, and of batches in each."""
        n, d = self.shape
        n_batches = steps_per_epoch(n, batch_size)
        most = max(1, min(CHUNK_CELLS // d, CHUNK_ROWS) // (batch_size or n))
        in_chunks = self.file is not None and self.file.in_chunks
        n_chunks = steps_per_epoch(n_batches, most) if in_chunks else 1
        return n_chunks, steps_per_epoch(n_batches, n_chunks)

    @functools.cached_property
    def _whole(self) -> Batch:
        n, alone = self.shape[0], self.mesh is None or self.mesh.size == 1
        size = max(row_bucket(*self.shape), self.room) if self.padded else n
        if self.file is None and alone and size == n:
            return self.rows
        if self.file is None and alone:
            return together.once(_padded, self.rows, size)
        return self._load(np.arange(size))

    def _in_memory(self, rows: Batch) -> Batch:
        """Some rows of the run on one device, padded as these are."""
        if rows is self.rows and self.file is None and self.mesh is None:
            return self._whole
        return Feed(rows=rows, padded=self.padded)._whole

    def _load(self, index: np.ndarray) -> Batch:
        """Puts rows on the devices. A number past the last row stands for padding."""

        def share(part: slice) -> Batch:
            own = np.minimum(index[part], self.shape[0] - 1)
            if self.file is None:
                rows = jax.tree.map(lambda a: np.asarray(a)[own], self.rows)
            else:
                rows = self.file.read(own)
            return dataclasses.replace(rows, weight=rows.weight * (index[part] == own))

        with precision_of(self.rows.x.dtype):
            if self.mesh is None:
                return jax.device_put(share(slice(None)))
            return shard_from(share, len(index), self.mesh)
