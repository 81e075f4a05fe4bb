"""Handing rows to a learner: whole or in chunks, on one device or on many."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from jaxmargin.parallel import collect, shard_from
from jaxmargin.training import Batch, run, steps_per_epoch

CHUNK_CELLS = 2**22
CHUNK_ROWS = 2**16


@dataclasses.dataclass(frozen=True, kw_only=True)
class Feed(abc.ABC):
    """A source of training rows. Rows in memory are one chunk; a mapped file is many.

    Attributes:
      mesh: The devices that share each chunk. A process reads only its own share.
    """

    mesh: Mesh | None = None

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The rows and features that there are to read."""

    @property
    @abc.abstractmethod
    def mapped(self) -> bool:
        """Whether the rows are in a file, and not in memory."""

    @abc.abstractmethod
    def read(self, index: np.ndarray) -> Batch:
        """The rows with these numbers, as the learner takes them."""

    def padded_rows(self, batch_size: int | None) -> int:
        """The rows of all an epoch's chunks, padding included."""
        n_chunks, length = self._layout(batch_size)
        return self.shape[0] if n_chunks == 1 else n_chunks * length * (batch_size or 1)

    def chunks(self, batch_size: int | None, seed: Any = 0) -> Iterator[Batch]:
        """Covers the rows once, in chunks of one shape that hold whole batches.

        A chunk takes a random run of rows from each of `batch_size` stretches of the
        file, so a file that is sorted by class still gives mixed batches.
        """
        n_chunks, length = self._layout(batch_size)
        if n_chunks == 1 or batch_size is None:
            yield self._whole
            return
        starts = length * np.arange(batch_size * n_chunks).reshape(batch_size, n_chunks)
        for own in np.random.default_rng(seed).permuted(starts, axis=1).T:
            yield self._load((own[:, None] + np.arange(length)).ravel())

    def epoch(
        self, step: Callable[..., Any], state: Any, config: Any, hyper: Any
    ) -> tuple[Any, Any]:
        """`jaxmargin.run` for one epoch, chunk by chunk. Returns the mean info."""
        seed = np.asarray(jax.random.key_data(state.key))
        infos, weights = [], []
        for chunk in self.chunks(config.batch_size, seed):
            found = run(step, state, chunk, config, hyper, 1), chunk.weight.sum()
            (state, info), weight = collect(found)
            infos.append(jax.device_get(info))  # Waiting keeps chunks from piling up.
            weights.append(float(weight))
        return state, jax.tree.map(
            lambda *means: np.average(np.concatenate(means), 0, weights), *infos
        )

    def _layout(self, batch_size: int | None) -> tuple[int, int]:
        """The number of chunks, and of batches in each."""
        n, d = self.shape
        n_batches = steps_per_epoch(n, batch_size)
        most = max(1, min(CHUNK_CELLS // d, CHUNK_ROWS) // (batch_size or n))
        n_chunks = steps_per_epoch(n_batches, most) if self.mapped else 1
        return n_chunks, steps_per_epoch(n_batches, n_chunks)

    @functools.cached_property
    def _whole(self) -> Batch:
        return self._load(np.arange(self.shape[0]))

    def _load(self, index: np.ndarray) -> Batch:
        """Puts rows on the devices. A number past the last row stands for padding."""

        def share(part: slice) -> Batch:
            rows = self.read(np.minimum(index[part], self.shape[0] - 1))
            weight = rows.weight * (index[part] < self.shape[0])
            return dataclasses.replace(rows, weight=weight)

        if self.mesh is None:
            return jax.device_put(share(slice(None)))
        return shard_from(share, len(index), self.mesh)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchFeed(Feed):
    """Rows that are ready to train on."""

    rows: Batch

    @property
    def shape(self) -> tuple[int, ...]:
        """The rows and features."""
        return self.rows.x.shape

    @property
    def mapped(self) -> bool:
        """Never."""
        return False

    def read(self, index: np.ndarray) -> Batch:
        """The rows with these numbers."""
        return jax.tree.map(lambda a: np.asarray(a)[index], self.rows)

    @functools.cached_property
    def _whole(self) -> Batch:
        if self.mesh is None or self.mesh.size == 1:
            return self.rows
        return self._load(np.arange(self.shape[0]))
