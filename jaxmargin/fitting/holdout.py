"""The one way to hold rows out: by class, by group, or by time."""

import dataclasses
import warnings
from typing import Self

import numpy as np
from numpy.random import Generator

from jaxmargin._base.draws import (
    deal,
    evenly_spaced,
    of_groups,
    share_at_random,
    share_of_each_class,
    shuffled,
    stratified_order,
)
from jaxmargin.data.copies import find_copies
from jaxmargin.data.dataset import Rows, unlabelled
from jaxmargin.errors import InputError

_STRETCHES = 17
_MOST_JOINED = 0.1
_MOST_OF_A_CLASS = 0.75


@dataclasses.dataclass(frozen=True, kw_only=True)
class Holdout:
    """How some rows may be parted, so that those held out are really new to a model.

    Attributes:
      y: Each row's class number. What is held out has each class in its proportion.
      groups: A number from 0 for each row, if some rows must stay together.
      named: Whether the rows came with their groups. If not, a group is a row with its
        copies.
      time: If the latest rows are held out, a whole number that is larger for later
        rows. The rows of a group all have that of its first.
    """

    y: np.ndarray
    groups: np.ndarray | None = None
    named: bool = False
    time: np.ndarray | None = None

    @classmethod
    def of(cls, rows: Rows, y: np.ndarray, literal: bool = False) -> Self:
        """Goes by the rows' groups and times and, unless it is `literal`, by copies."""
        groups = None if rows.groups is None else _numbered(rows.groups)
        if groups is not None and groups.max() + 1 == len(y):
            groups = None
        named = groups is not None
        alone = rows.groups is not None and unlabelled(rows.groups).all()
        copies = None if literal or alone else find_copies(rows.x, y, groups)
        if copies is not None:
            groups = _joined(copies, groups)
        time = rows.time
        if time is not None:
            time = np.unique(time, return_inverse=True)[1]
        if time is not None and groups is not None:
            first = np.full(len(y), len(y))
            np.minimum.at(first, groups, time)
            # Groups that begin together may be parted; rows of one moment may not.
            time = first[groups] * len(y) + groups if named else first[groups]
        return cls(y=y, groups=groups, named=named, time=time)

    def take(self, rows: np.ndarray) -> Self:
        """The same for some of the rows."""
        arrays = {
            n: a[rows] for n, a in vars(self).items() if isinstance(a, np.ndarray)
        }
        return dataclasses.replace(self, **arrays)

    def count(self, rows: np.ndarray) -> int:
        """How many groups a mask covers; without groups, how many rows."""
        own = np.flatnonzero(rows) if self.groups is None else self.groups[rows]
        return len(np.unique(own))

    def share(
        self,
        eligible: np.ndarray,
        fraction: float,
        rng: Generator,
        by_class: bool = True,
    ) -> np.ndarray:
        """A mask of about this share of the eligible rows.

        Unless the latest are taken, every class keeps some rows. Rows that are not
        drawn `by_class` are exchangeable with new ones, as a guarantee needs.
        """
        held = np.zeros(len(self.y), bool)
        if not fraction or not eligible.any():
            return held
        if self.time is not None:
            return self._latest(eligible, fraction * np.count_nonzero(eligible))
        if self.groups is None:
            draw = share_of_each_class if by_class else share_at_random
            return draw(self.y, eligible, fraction, rng)
        y = self.y[eligible]
        classes, group = of_groups(y, self.groups[eligible])
        order = stratified_order(classes if by_class else np.zeros_like(classes), rng)
        size = np.clip(round(fraction * len(order)), 1, len(order) - 1)
        taken = np.zeros(len(order), bool)
        taken[evenly_spaced(order, size)] = True
        for label in np.setdiff1d(y, y[~taken[group]]):
            taken[group[y == label][0]] = False
        held[eligible] = taken[group]
        return held

    def sample(self, eligible: np.ndarray, size: int, rng: Generator) -> np.ndarray:
        """A mask of so many eligible rows to train on, with each class in proportion.

        If whole groups or the latest rows must be taken, it is about so many.
        """
        n = np.count_nonzero(eligible)
        if size >= n:
            return eligible
        if self.time is not None:
            return self._latest(eligible, size)
        if self.named:
            return eligible & ~self.share(eligible, 1 - size / n, rng)
        places, taken = np.linspace(0, n - 1, size).round(), np.zeros_like(eligible)
        taken[stratified_order(self.y, rng, eligible)[places.astype(int)]] = True
        return taken

    def folds(
        self, used: np.ndarray, n_folds: int, fraction: float | None, rng: Generator
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Masks of each fold's training rows and held-out rows, among those `used`.

        A `fraction` makes one fold. By time, a fold trains only on earlier rows.
        """
        n, part = np.count_nonzero(used), np.full(len(self.y), -1)
        if self.time is not None:
            folds = []
            for left in range(n_folds + 1, 1, -1):
                held = self.share(used, 1 / left if fraction is None else fraction, rng)
                folds.append((used := used & ~held, held))
        else:
            if self.named and self.groups is not None:
                rows = shuffled(used, rng)
                own = self.y[rows], self.groups[rows]
                part[rows] = _even_parts(*own, n_folds, fraction, rng)
            elif fraction is None:
                part = deal(self.y, n_folds, rng, used, self.groups)
            elif self.groups is not None:
                part[self.share(used, fraction, rng)] = 0
            else:
                rows = stratified_order(self.y, rng, used)
                part[rows] = np.diff(np.floor(np.arange(n + 1) * fraction)) == 0
            folds = [(used & (part != i), part == i) for i in range(n_folds)]
        if not all(train.any() and held.any() for train, held in folds):
            wanted = (
                f"{n_folds} folds" if fraction is None else f"a share of {fraction:g}"
            )
            raise InputError(f"{n} rows{self.how} are too few to hold out {wanted}")
        return folds

    @property
    def how(self) -> str:
        """What a message adds to "rows", if more than their classes limit a split."""
        if self.time is not None and not self.named:
            return f" at {len(np.unique(self.time))} different time(s)"
        if self.groups is not None:
            return f" in {len(np.unique(self.groups))} group(s)"
        return ""

    def one_of_each(self, rows: np.ndarray, rng: Generator) -> np.ndarray:
        """Marks one random row of each group, among the rows with these numbers."""
        if self.groups is None:
            return np.ones(len(rows), bool)
        order, picked = rng.permutation(len(rows)), np.zeros(len(rows), bool)
        picked[order[np.unique(self.groups[rows[order]], return_index=True)[1]]] = True
        return picked

    def lots(self, rows: np.ndarray) -> np.ndarray | None:
        """`Batch.lot` for these training rows, by which a learner holds out its own.

        A lot is a group, or else a stretch of time, counted from the latest.
        """
        if self.time is not None:
            time = self.time[rows]
            later = len(time) - np.searchsorted(np.sort(time), time, "right")
            lots = later * _STRETCHES // len(time)
        elif self.groups is not None:
            lots = self.groups[rows]
        else:
            return None
        lots, y = np.unique(lots, return_inverse=True)[1], self.y[rows]
        pairs = y * np.int64(len(y)) + lots
        _, first, sizes = np.unique(pairs, return_index=True, return_counts=True)
        needed = lots[first[sizes > _MOST_OF_A_CLASS * np.bincount(y)[y[first]]]]
        return np.where(np.isin(lots, needed), -1, lots).astype(np.int32)

    def _latest(self, eligible: np.ndarray, size: float) -> np.ndarray:
        """About so many rows, but never only some of those of one time."""
        assert self.time is not None
        times, earlier = np.unique(np.sort(self.time[eligible]), return_index=True)
        if len(times) < 2:
            return np.zeros_like(eligible)
        misses = np.abs(np.count_nonzero(eligible) - earlier[1:] - size)
        return eligible & (self.time >= times[1 + misses.argmin()])


def _numbered(names: np.ndarray) -> np.ndarray:
    """Numbers from 0, in the order of the names as text. Each gap gets its own."""
    distinct, numbers = np.unique(names, return_inverse=True)
    numbers = np.argsort(np.argsort(distinct.astype(str)))[numbers]
    gaps = unlabelled(names)
    numbers[gaps] = len(distinct) + np.arange(np.count_nonzero(gaps))
    return np.unique(numbers, return_inverse=True)[1]


def _joined(originals: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Groups, from 0, in which each row is also with its original.

    Named groups stay as they are if that would chain a large share of them together.
    """
    if groups is None:
        return np.unique(originals, return_inverse=True)[1]
    from scipy.sparse import coo_array, csgraph

    links = np.ones(len(groups)), (groups, groups[originals])
    graph = coo_array(links, shape=(groups.max() + 1,) * 2)
    part = csgraph.connected_components(graph, directed=False)[1].astype(int)
    chained = np.bincount(part).max() > max(2, _MOST_JOINED * len(part))
    return groups if chained else part[groups]


def _even_parts(
    y: np.ndarray,
    groups: np.ndarray,
    n_folds: int,
    fraction: float | None,
    rng: Generator,
) -> np.ndarray:
    """Each row's fold, for groups that may be few and of very different sizes.

    For a single fraction, the rows that are kept get another.
    """
    from sklearn.model_selection import GroupShuffleSplit, StratifiedGroupKFold

    names, groups = np.unique(groups, return_inverse=True)
    state = int(rng.integers(2**32))
    if len(names) < max(2, n_folds):
        raise InputError(
            f"{len(names)} group(s) are too few for {max(2, n_folds)} parts that share "
            "none"
        )
    if fraction is not None:
        size = int(np.clip(round(fraction * len(names)), 1, len(names) - 1))
        splitter = GroupShuffleSplit(1, test_size=size, random_state=state)
    else:
        splitter = StratifiedGroupKFold(n_folds, shuffle=True, random_state=state)
        y = y if np.bincount(y).max() >= n_folds else 0 * y
    part = np.full(len(y), n_folds)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        for number, (_, held) in enumerate(splitter.split(y, y, groups)):
            part[held] = number
    if len(np.unique(part)) < n_folds:  # Balancing the classes can leave a fold empty.
        return rng.permutation(len(names))[groups] % n_folds
    return part
