"""What a sweep tries: each learner with its settings, on each data set's folds."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, NamedTuple, Self

import numpy as np

from jaxmargin.data.dataset import Dataset
from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.fitting.folds import Fold, GivenFold, Pair, as_fold
from jaxmargin.fitting.record import Learner, Setting, needs_of
from jaxmargin.fitting.settings import fields_of
from jaxmargin.fitting.splits import Split
from jaxmargin.predictors.terms import TERMS
from jaxmargin.sweep import peers
from jaxmargin.sweep.metrics import (
    OF_QUANTITIES,
    SHARES_OF_ROWS,
    Metric,
    Metrics,
)

Data = Dataset | Split | Sequence[Pair | tuple[Any, Any] | Fold]

# What a setting may hold besides a learner's own. Settings that differ in a `TASKS` key
# are scored on other rows, and so are never ranked against each other.
TASKS = "data", "train_rows"
AXES = "learner", *TASKS
_FOR_ANY = {*TERMS, "radius"}


class Lane(NamedTuple):
    """One run: the places of its setting, its seed and its fold."""

    setting: int
    seed: int
    fold: int


class RowsKey(NamedTuple):
    """Equal for the lanes that train on the same rows."""

    data: str | None
    fold: int
    n_rows: int | None
    seed: int | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Entry:
    """A setting to try.

    Attributes:
      shown: As the results show it, with any of the `AXES`.
      learner: Its record.
      settings: The keywords that `fit` takes.
    """

    shown: dict[str, Any]
    learner: Learner
    settings: dict[str, Any]

    @property
    def task(self) -> tuple[str | None, int | None]:
        """The name of its data set and its number of training rows, if those vary."""
        return self.shown.get("data"), self.shown.get("train_rows")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Design:
    """All that is fixed before a sweep trains.

    Attributes:
      entries: The settings.
      seeds: Each gets a lane on every fold.
      folds: By the name of their data set. The first `n_folds` rank the settings. For a
        nested estimate, each outer fold follows, with `n_folds` of its own after it.
      n_folds: How many folds one search has.
      metrics: What is measured.
    """

    entries: Sequence[Entry]
    seeds: Sequence[int]
    folds: Mapping[str | None, Sequence[Fold | GivenFold]]
    n_folds: int
    metrics: Metrics

    @classmethod
    def of(
        cls,
        learners: object,
        data: Data | Mapping[str, Data],
        settings: Iterable[Setting],
        seeds: Iterable[int],
        metric: Metric | Sequence[Metric] | None,
        n_folds: int | None,
        fraction: float | None,
        outer_folds: int | None,
    ) -> Self:
        """Checks the arguments of `sweep.run`, and draws the folds."""
        seeds, records = _checked_seeds(seeds), _named(learners)
        named: Any = data if isinstance(data, Mapping) else {None: data}
        if not named:
            raise InputError("a sweep needs at least one data set")
        given = not any(isinstance(own, Dataset | Split) for own in named.values())
        if given and (n_folds, fraction) != (None, None):
            raise InputError("n_folds and fraction part a Dataset, and not its folds")
        usual = 3 if fraction is None else 1
        parting = usual if n_folds is None else n_folds, fraction
        entries = _entries(records, [*named], [*map(dict, settings)])
        quantity, *mixed = {needs_of(e.learner, e.settings).quantity for e in entries}
        if mixed:
            raise InputError("a sweep cannot compare classifiers with regressors")
        folds = {
            n: _folds(own, *parting, seeds[0], quantity) for n, own in named.items()
        }
        n_folds, *others = {len(own) for own in folds.values()}
        if others:
            raise InputError("every data set of a sweep needs the same number of folds")
        if outer_folds is not None:
            count = check_count("outer_folds", outer_folds, 2)
            for name, own in named.items():
                for outer in _whole(own, quantity).parted(count, None, seeds[0] + 1):
                    folds[name] += [outer, *outer.parted(*parting, seeds[0])]
        metric = metric or ("mse" if quantity else None)
        radii = {entry.shown.get("radius") for entry in entries}
        metrics = Metrics.of(metric, radii, len({e.learner for e in entries}) > 1)
        design = cls(
            entries=entries, seeds=seeds, folds=folds, n_folds=n_folds, metrics=metrics
        )
        design._check()
        return design

    def _check(self) -> None:
        asked = [n for n in self.metrics.names if n not in self.metrics.functions]
        for entry in self.entries:
            learner, needs = entry.learner, needs_of(entry.learner, entry.settings)
            labelled, kind = (
                needs.labelled,
                "a quantity" if needs.quantity else "classes",
            )
            for score in asked * labelled:
                if (score in OF_QUANTITIES) != needs.quantity:
                    raise InputError(f"{learner} predicts {kind}, so it has no {score}")
            if asked and not labelled:
                raise InputError(f"{learner} takes no labels, so it has no {asked[0]}")
            if not (labelled or learner.score or self.metrics.functions):
                raise InputError(f"{learner} needs a score, since it takes no labels")
            if "radius" in entry.shown.keys() - entry.settings.keys() and not (
                self.metrics.compares or self.metrics.radius is not None
            ):
                raise InputError(
                    f"{entry.learner} uses a `radius` only for `metric=certified`"
                )
        for name, n_rows in {entry.task for entry in self.entries}:
            folds, of = self.folds[name], f" of {name}" * (name is not None)
            if asked[:1] == ["auc"] and (n := folds[0].n_classes) != 2:
                raise InputError(f"auc needs two classes, and the rows{of} have {n}")
            if n_rows is not None:
                smallest = min(folds, key=lambda fold: fold.sizes[0])
                if not isinstance(smallest, Fold):
                    raise InputError("train_rows needs a Dataset, or its make_folds")
                smallest.fewer(n_rows, 0)

    def rows_key(self, lane: Lane) -> RowsKey:
        """Names a lane's rows."""
        name, n_rows = self.entries[lane.setting].task
        return RowsKey(name, lane.fold, n_rows, n_rows and lane.seed)

    def fold(self, lane: Lane) -> Fold | GivenFold:
        """A lane's rows. With `train_rows`, each seed draws its own."""
        name, n_rows = self.entries[lane.setting].task
        fold = self.folds[name][lane.fold]
        if n_rows is None or not isinstance(fold, Fold):
            return fold
        return fold.fewer(n_rows, self.seeds[lane.seed])

    def lanes(self, settings: Iterable[int], folds: range) -> list[Lane]:
        """Those of some settings on some folds, with every seed."""
        shape = len(self.seeds), len(folds)
        return [Lane(i, s, folds[f]) for i in settings for s, f in np.ndindex(shape)]

    @property
    def tasks(self) -> list[list[int]]:
        """The places of the settings that are ranked against each other."""
        places = collections.defaultdict(list)
        for i, entry in enumerate(self.entries):
            places[entry.task].append(i)
        return [*places.values()]

    def independent_rows(self, data: str | None, folds: range, metric: str) -> float:
        """How many rows a score over some folds rests on; infinite if that is unknown.

        A score that counts every class alike is little surer than its rarest class is.
        """
        own = [self.folds[data][i] for i in folds]
        y = np.concatenate([fold.held_classes for fold in own])
        # Folds that each hold out a share may have held out a row more than once.
        repeats = max(1, len(y) / max(sum(fold.sizes) for fold in own))
        sizes = np.unique(y, return_counts=True)[1] / repeats
        if metric in ("balanced_error", "auc"):
            return float(len(sizes) ** 2 / np.sum(1 / sizes))
        return float(sizes.sum()) if metric in SHARES_OF_ROWS else math.inf

    @property
    def outer(self) -> range:
        """The places of the outer folds."""
        n = len(next(iter(self.folds.values())))
        return range(self.n_folds, n, 1 + self.n_folds)


def _checked_seeds(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        raise InputError(f"seeds is a list, such as range(5); got {seeds!r}")
    seeds = [check_count("a seed", seed, 0) for seed in seeds]
    if not seeds:
        raise InputError("a sweep needs at least one seed")
    check_number("a seed", max(seeds), 0, 2**32 - 1)
    return seeds


def _named(learners: object) -> dict[str | None, Learner]:
    """The records by name. One that is given alone needs none."""
    if isinstance(learners, Mapping):
        found = {str(name): peers.find(each) for name, each in learners.items()}
    elif isinstance(learners, list | tuple):
        found = {}
        for each in learners:
            record = peers.find(each)
            if (name := each if isinstance(each, str) else str(record)) in found:
                raise InputError(f"two learners are called {name}; name each in a dict")
            found[name] = record
    else:
        return {None: peers.find(learners)}
    if not found:
        raise InputError("a sweep needs at least one learner")
    return {**found}  # type: ignore[dict-item]


def _whole(data: Data, quantity: bool) -> Fold:
    if not isinstance(data, Dataset | Split):
        raise InputError(
            "outer_folds parts the rows anew, so it needs a Dataset and not its folds"
        )
    return Fold.whole(data, quantity)


def _folds(
    data: Data, n_folds: int, fraction: float | None, seed: int, quantity: bool
) -> list[Fold | GivenFold]:
    if isinstance(data, Dataset | Split):
        return [*Fold.whole(data, quantity).parted(n_folds, fraction, seed)]
    folds = [*map(as_fold, data)] if isinstance(data, Sequence) else []
    if not folds or None in folds:
        raise InputError(
            "folds is a Dataset, as from io.load_data; or a list of (training, "
            "held-out) batches, as from io.make_folds"
        )
    for number, fold in enumerate(filter(None, folds)):
        for part, size in zip(("training", "held-out"), fold.sizes, strict=True):
            if not size:
                raise InputError(f"fold {number} has no {part} rows of any weight")
    return [*filter(None, folds)]


def _entries(
    records: Mapping[str | None, Learner],
    data: Sequence[str | None],
    settings: Sequence[dict[str, Any]],
) -> list[Entry]:
    """Every learner's settings, for each data set."""
    if not settings:
        raise InputError("a sweep needs at least one setting")
    known = {name for each in records.values() for name in fields_of(each.settings)}
    for given in settings:
        for axis, names in (("learner", records), ("data", data)):
            if axis in given:
                check_choice(axis, given[axis], [name for name in names if name])
        for key in given.keys() - {*AXES, *_FOR_ANY} if known else ():
            check_choice("each setting", key, sorted(known))
    entries = []
    for name, (title, learner) in itertools.product(data, records.items()):
        own, axes = fields_of(learner.settings).keys(), {"data": name, "learner": title}
        its = [s for s in settings if all(s.get(n, v) == v for n, v in axes.items())]
        for shown in _without(its, known - own - _FOR_ANY):
            for_fit = {
                n: v for n, v in shown.items() if n in own or n not in (*AXES, "radius")
            }
            shown = {n: v for n, v in axes.items() if v is not None} | shown
            entries.append(Entry(shown=shown, learner=learner, settings=for_fit))
    return entries


def _without(settings: Iterable[Setting], others: Set[str]) -> list[dict[str, Any]]:
    """Takes out what only other learners have, and the repeats that this leaves."""
    found: list[dict[str, Any]] = []
    for given in settings:
        own = {n: v for n, v in given.items() if n not in others or "learner" in given}
        if len(own) == len(given) or not _is_among(own, found):
            found.append(own)
    return found


def _is_among(setting: Setting, seen: Iterable[Setting]) -> bool:
    return any(
        setting.keys() == other.keys()
        and all(
            v is other[n] or np.array_equal(v, other[n]) for n, v in setting.items()
        )
        for other in seen
    )
