"""What a sweep found: every lane's scores, the order of merit, and how sure that is."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jaxmargin._base.printing import brief
from jaxmargin.errors import DivergedError, InputError
from jaxmargin.sweep import intervals
from jaxmargin.sweep.design import TASKS
from jaxmargin.sweep.metrics import HIGHER_IS_BETTER, NAMES

if TYPE_CHECKING:
    import pandas as pd

Place = tuple[int, int, int]  # Of a lane's setting, its seed and its fold.
Row = dict[str, Any]

_BY_SETTING = "epochs", "diverged", "failed", "stopped", "sizes", "n_rows"
_BY_LANE = "states", "choices", "notes"


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Results:
    """The scores of every lane. Arrays have the shape (settings, seeds, folds).

    Settings are ranked against those that have the same data set and `train_rows`.

    Attributes:
      settings: As they were given. Where there are several learners or data sets, each
        has its own, with its name under "learner" or "data".
      seeds: As they were given.
      metric: The name of the score that ranks.
      higher_is_better: Of that score.
      validation: Each score on the held-out rows, by name. It is NaN for a lane that
        diverged or failed, and where the score cannot be had.
      train: The same on the training rows, for lanes that ran to the end.
      epochs: How long each lane had trained when it was last scored.
      diverged: Which lanes diverged.
      failed: Which ended with any other error, such as a class with too few rows.
      stopped: Which settings halving stopped early, (settings,).
      sizes: The numbers of training and held-out rows, (settings, folds, 2), before any
        `train_rows` are drawn.
      n_rows: How many independent rows that score rests on, (settings,); infinite
        unless it is a share of rows.
      ranking: The settings' places, the best first, one data set after another. Those
        that were stopped follow those that ran on, and any without a score are last.
      states: With `keep_states`, each lane's last state by (setting, seed, fold).
      choices: What each lane's plan chose, likewise.
      notes: The warnings and the error of each lane that had any, likewise.
      nested: With `outer_folds`, the results of the whole search. It has one setting
        for each data set, and the outer folds. Its `choices` are the settings that won.
      provenance: The versions and the devices. Under "data", each data set has its
        digest and the positions of the rows that each fold held out.
    """

    settings: list[dict[str, Any]]
    seeds: list[int]
    metric: str
    higher_is_better: bool
    validation: dict[str, np.ndarray]
    train: dict[str, np.ndarray]
    epochs: np.ndarray
    diverged: np.ndarray
    failed: np.ndarray
    stopped: np.ndarray
    sizes: np.ndarray
    n_rows: np.ndarray
    ranking: np.ndarray
    states: dict[Place, Any] = dataclasses.field(default_factory=dict)
    choices: dict[Place, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    notes: dict[Place, str] = dataclasses.field(default_factory=dict)
    nested: "Results | None" = None
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)

    def _shown(self) -> dict[str, object]:
        shown: Row = dict.fromkeys(field.name for field in dataclasses.fields(self))
        axes = "settings", "seeds", "folds"
        lanes = dict(zip(axes, self.epochs.shape, strict=True))
        shown |= {"metric": self.metric, "lanes": lanes, "scores": [*self.validation]}
        for name in ("diverged", "failed", "stopped"):
            shown[f"n_{name}"] = int(getattr(self, name).sum()) or None
        with contextlib.suppress(InputError):  # There is no one best setting.
            means = self._by_fold(self.metric, [self.winner])
            shown |= {"best": self.best, "best_score": float(means.mean())}
        return shown

    @property
    def best(self) -> dict[str, Any]:
        """The setting with the best mean score; with `train_rows`, on the most rows.

        Raises:
          DivergedError: Every setting that ran to the end diverged.
          InputError: None has the score; or there are several data sets, of which
            `select` picks one.
        """
        return self.settings[self.winner]

    @property
    def winner(self) -> int:
        """The place of `best` in `settings`."""
        if len(names := {setting.get("data") for setting in self.settings}) > 1:
            raise InputError(
                "each data set has its own best setting; ask for one, as in "
                f"select(data={min(map(str, names))!r}).best"
            )
        tasks = self._tasks()
        task = max(
            tasks, key=lambda t: self.settings[t[0]].get("train_rows") or math.inf
        )
        first, status = task[0], self._statuses(task)[0]
        if status == "ok":
            return first
        if status == "unscored":
            raise InputError(lacking(self.metric))
        if status == "failed":
            seed, fold = np.argwhere(self.failed[first])[0].tolist()
            raise InputError(self.notes[first, seed, fold])
        raise DivergedError(
            "every setting that ran to the end diverged; try lower learning rates"
        )

    def select(self, **values: Any) -> Self:
        """Picks out the settings that have some values.

        Args:
          **values: Such as `data="iris"` or `learner="tvq"`.

        Returns:
          The results of those settings alone.
        """
        pairs = values.items()
        own = [
            i
            for i, setting in enumerate(self.settings)
            if all(setting.get(name) == value for name, value in pairs)
        ]
        if not own:
            raise InputError(f"no setting of this sweep has {values}")
        place = {old: new for new, old in enumerate(own)}
        changes: Row = {name: getattr(self, name)[own] for name in _BY_SETTING}
        for name in ("validation", "train"):
            changes[name] = {n: a[own] for n, a in getattr(self, name).items()}
        for name in _BY_LANE:
            lanes = getattr(self, name).items()
            changes[name] = {(place[i], *at): v for (i, *at), v in lanes if i in place}
        whole_tasks = self.nested is not None and values.keys() <= {*TASKS}
        return dataclasses.replace(
            self,
            settings=[self.settings[i] for i in own],
            ranking=np.array([place[i] for i in self.ranking.tolist() if i in place]),
            nested=self.nested.select(**values)
            if self.nested and whole_tasks
            else None,
            **changes,
        )

    def table(self) -> list[Row]:
        """Every lane, in a form that `pandas.DataFrame` takes.

        Returns:
          A dict for each lane, the best setting first.
        """
        records, lacks = [], np.isnan(self.validation[self.metric])
        for task in self._tasks():
            for rank, i in enumerate(task, 1):
                for seed, fold in np.ndindex(self.epochs.shape[1:]):
                    lane = i, seed, fold
                    status = _status(
                        self.diverged[lane],
                        self.failed[lane],
                        lacks[lane],
                        self.stopped[i],
                    )
                    records.append(
                        self._head(rank, i)
                        | {"seed": self.seeds[seed], "fold": fold, "status": status}
                        | {"epochs_trained": int(self.epochs[lane])}
                        | {
                            f"{part}_{name}": float(values[lane])
                            for part in ("validation", "train")
                            for name, values in getattr(self, part).items()
                        }
                        | {"chosen": words(self.choices.get(lane, {}))}
                        | {"notes": self.notes.get(lane, "")}
                    )
        return records

    def to_frame(self) -> "pd.DataFrame":
        """`table` as a pandas data frame, with a row for each lane."""
        import pandas as pd

        return pd.DataFrame(self.table())

    def summary(self) -> "pd.DataFrame":
        """Each setting's mean score, and whether it is clearly worse than the best.

        Returns:
          A row for each setting, the best first. `validation_NAME` is a mean over seeds
          and folds. For the score that ranks, `low` and `high` are the ends of its 95%
          interval, and `difference` is the score less that of the best, with
          `difference_low` and `difference_high`. The `verdict` is "best", "worse", or
          "unclear" if the setting cannot be told from the best. With one fold there are
          no intervals. A setting that has no full score gets the reason as its verdict.
        """
        import pandas as pd

        rows = [row for task in self._tasks() for row in self._summarise(task)]
        table = pd.DataFrame(rows)
        for name in {name for setting in self.settings for name in setting}:
            values = [row.get(name) for row in rows]
            # pandas would turn whole numbers into fractions.
            if any(value is None or value is math.nan for value in values):
                table[name] = pd.Series(values, dtype=object)
        return table

    def _head(self, rank: int, i: int) -> Row:
        absent = {name: math.nan for setting in self.settings for name in setting}
        return {"rank": rank, "setting": i} | absent | self.settings[i]

    def _tasks(self) -> list[list[int]]:
        """The places of the settings that were ranked together, the best first."""
        tasks: dict[object, list[int]] = {}
        for i in self.ranking.tolist():
            tasks.setdefault(task_of(self.settings[i]), []).append(i)
        return [*tasks.values()]

    def _by_fold(self, name: str, task: Sequence[int]) -> np.ndarray:
        broken = (self.diverged | self.failed)[task].any((1, 2))
        return by_fold(self.validation[name][task], broken)

    def _statuses(self, task: Sequence[int]) -> list[str]:
        marks: list[Any] = [
            each[task].any((1, 2)) for each in (self.diverged, self.failed)
        ]
        lacks = np.isnan(self._by_fold(self.metric, task)).any(1)
        return [*map(_status, *marks, lacks, self.stopped[task])]

    def _summarise(self, task: Sequence[int]) -> Iterator[Row]:
        means = {n: self._by_fold(n, task).mean(1) for n in self.validation}
        name, statuses = self.metric, self._statuses(task)
        scores, (train, held) = self._by_fold(name, task), self.sizes[task[0]].T
        overlap, halves = float(np.mean(held / train)), np.zeros(0)
        # A learner's own score may have a usual name, and yet another range.
        top = math.inf if name in ("log_loss", "brier") else 1
        is_usual = name in NAMES and not ((scores < 0) | (scores > top)).any()
        n_rows = float(self.n_rows[task[0]]) if is_usual else math.inf
        if n_sound := statuses.count("ok"):  # They come first.
            n_tried = n_sound + statuses.count("stopped")
            halves = intervals.half_widths_from_best(
                scores[:n_sound], 0, overlap, n_tried, n_rows
            )
        for rank, (i, status) in enumerate(zip(task, statuses, strict=True)):
            mean, half = means[name][rank], intervals.half_width(scores[rank], overlap)
            low, high = mean - half, mean + half
            if math.isfinite(n_rows + half):  # Folds may agree exactly, by chance.
                ends = intervals.wilson_interval(mean, n_rows)
                low, high = min(low, ends[0]), max(high, ends[1])
            if is_usual:
                low, high = np.clip([low, high], 0, top)
            more, margin, verdict = math.nan, math.nan, status
            if status == "ok":
                more, margin = mean - means[name][0], halves[rank]
                verdict = "worse" if abs(more) > margin + 1e-12 else "unclear"
            yield (
                self._head(rank + 1, i)
                | {f"validation_{name}": mean, "low": low, "high": high}
                | {"difference": more, "difference_low": more - margin}
                | {"difference_high": more + margin}
                | {"verdict": "best" if rank == 0 and status == "ok" else verdict}
                | {f"validation_{n}": values[rank] for n, values in means.items()}
            )


def task_of(setting: Mapping[str, Any]) -> tuple[object, ...]:
    """Equal for settings that are ranked against each other."""
    return tuple(map(setting.get, TASKS))


def _status(diverged: bool, failed: bool, lacks: bool, stopped: bool) -> str:
    marks = {
        "diverged": diverged,
        "failed": failed,
        "unscored": lacks,
        "stopped": stopped,
    }
    return next((name for name, mark in marks.items() if mark), "ok")


def by_fold(scores: np.ndarray, broken: np.ndarray) -> np.ndarray:
    """Means over the seeds, (settings, folds); NaN for the settings that are `broken`.

    A fold on which no other setting has the score is left out, as one with a single
    class is for the AUC.
    """
    means = np.where(broken[:, None], np.nan, scores.mean(1))
    had = ~np.isnan(means).all(0)
    return means[:, had] if had.any() else means


def ranked(results: Results, shares: np.ndarray) -> Results:
    """Orders the settings by the metric, and by the other scores where that ties.

    `shares` says how much of its epochs each had done when it was scored.
    """
    order, tasks = [], [*map(task_of, results.settings)]
    signs = [-1 if name in HIGHER_IS_BETTER else 1 for name in results.validation]
    signs[0] = -1 if results.higher_is_better else 1
    for task in dict.fromkeys(tasks):
        own = [i for i, each in enumerate(tasks) if each == task]
        scores = [results._by_fold(name, own).mean(1) for name in results.validation]
        # Equal error counts must tie, although their sums were rounded differently.
        mantissa, exponent = np.frexp(np.c_[signs] * scores)
        means = np.ldexp(mantissa.round(5), exponent)
        keys = [*means[::-1], -shares[own], np.isnan(means[0])]
        order += [own[i] for i in np.lexsort(keys)]
    return dataclasses.replace(results, ranking=np.array(order))


def varied(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The names that have several values, those with the most first."""
    levels: dict[str, set[str]] = {}
    for setting in settings:
        for name, value in setting.items():
            levels.setdefault(name, set()).add(repr(value))
    return sorted(
        (n for n in levels if len(levels[n]) > 1), key=lambda n: -len(levels[n])
    )


def words(setting: Mapping[str, Any]) -> str:
    """A setting on one line."""
    return " ".join(f"{name}={text_of(value)}" for name, value in setting.items())


def text_of(value: object) -> str:
    """A setting's value, as briefly as a flag would have it."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return "none" if value is None else str(getattr(value, "__name__", value))


def lacking(metric: str) -> str:
    """Why no setting can be ranked."""
    needs = dict.fromkeys(("log_loss", "brier", "auc"), "probabilities")
    needs["certified"] = "certified radii"
    why = (
        f"the models give no {needs[metric]}" if metric in needs else "it is not finite"
    )
    return f"no setting can be ranked by {metric}, since {why}"
