"""What a sweep found: every lane's scores, the order of merit, and how sure that is."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from jaxmargin.errors import DivergedError, InputError
from jaxmargin.sweep import intervals
from jaxmargin.sweep.design import TASKS
from jaxmargin.sweep.metrics import HIGHER_IS_BETTER, NAMES, SHARES_OF_ROWS

if TYPE_CHECKING:
    import pandas as pd

Place = tuple[int, int, int]  # Of a lane's setting, its seed and its fold.
Row = dict[str, Any]
A = TypeVar("A", float, np.ndarray)

_BY_SETTING = "epochs", "diverged", "failed", "stopped", "sizes"
_BY_LANE = "states", "choices", "notes"


def loss_of(name: str, score: A) -> A:
    """A score, turned so that lower is better."""
    return -score if name in HIGHER_IS_BETTER else score


@dataclasses.dataclass(frozen=True, kw_only=True)
class Results:
    """The scores of every lane. Arrays have the shape (settings, seeds, folds).

    Settings are ranked against those that have the same data set and `train_rows`.

    Attributes:
      settings: As they were given. Where there are several learners or data sets, each
        has its own, with its name under "learner" or "data".
      seeds: As they were given.
      metric: The name of the score that ranks.
      validation: Each score on the held-out rows, by name. It is NaN for a lane that
        diverged or failed, and where the score cannot be had.
      train: The same on the training rows, for lanes that ran to the end.
      epochs: How long each lane had trained when it was last scored.
      diverged: Which lanes diverged.
      failed: Which ended with any other error, such as a class with too few rows.
      stopped: Which settings halving stopped early, (settings,).
      sizes: The numbers of training and held-out rows, (settings, folds, 2), before any
        `train_rows` are drawn.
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
    validation: dict[str, np.ndarray]
    train: dict[str, np.ndarray]
    epochs: np.ndarray
    diverged: np.ndarray
    failed: np.ndarray
    stopped: np.ndarray
    sizes: np.ndarray
    ranking: np.ndarray
    states: dict[Place, Any] = dataclasses.field(default_factory=dict)
    choices: dict[Place, Mapping[str, Any]] = dataclasses.field(default_factory=dict)
    notes: dict[Place, str] = dataclasses.field(default_factory=dict)
    nested: "Results | None" = None
    provenance: dict[str, Any] = dataclasses.field(default_factory=dict)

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
        tasks = [task[0] for task in self._tasks()]
        first = max(tasks, key=lambda i: self.settings[i].get("train_rows") or math.inf)
        if (status := self._status(first)) == "ok":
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
        records = []
        for task in self._tasks():
            lacks = np.isnan(self.validation[self.metric])
            for rank, i in enumerate(task, 1):
                for seed, fold in np.ndindex(self.epochs.shape[1:]):
                    lane = i, seed, fold
                    status = self._status(lane, bool(lacks[lane]))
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
            if None in values:  # pandas would turn whole numbers into fractions.
                table[name] = pd.Series(values, dtype=object)
        return table

    def _head(self, rank: int, i: int) -> Row:
        names = dict.fromkeys(name for setting in self.settings for name in setting)
        return {"rank": rank, "setting": i} | names | self.settings[i]

    def _tasks(self) -> list[list[int]]:
        """The places of the settings that were ranked together, the best first."""
        tasks: dict[object, list[int]] = {}
        for i in self.ranking.tolist():
            tasks.setdefault(task_of(self.settings[i]), []).append(i)
        return [*tasks.values()]

    def _status(self, at: int | Place, lacks: bool | None = None) -> str:
        """Of a setting; or of a lane, if it is told whether that `lacks` its score."""
        i = at if isinstance(at, int) else at[0]
        if lacks is None:
            task = next(task for task in self._tasks() if i in task)
            scores = by_fold(self.validation[self.metric][task])
            lacks = bool(np.isnan(scores[task.index(i)]).any())
        marks = {
            "diverged": self.diverged[at].any(),
            "failed": self.failed[at].any(),
            "unscored": lacks,
            "stopped": self.stopped[i],
        }
        return next(filter(marks.get, marks), "ok")

    def _summarise(self, task: Sequence[int]) -> Iterator[Row]:
        means = {n: by_fold(a[task]).mean(1) for n, a in self.validation.items()}
        scores, name = by_fold(self.validation[self.metric][task]), self.metric
        lacks = np.isnan(scores).any(1).tolist()
        statuses = [*map(self._status, task, lacks)]
        n_sound = statuses.count("ok")  # They come first.
        train, held = self.sizes[task[0]].T
        overlap, halves = float(np.mean(held / train)), np.zeros(0)
        # Folds that hold out a share each may hold out a row more than once.
        n_rows = (
            min(held.sum(), (train + held).max())
            if name in SHARES_OF_ROWS
            else math.inf
        )
        if n_sound:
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
            if name in NAMES:
                top = math.inf if name in ("log_loss", "brier") else 1
                low, high = np.clip([low, high], 0, top)
            more, margin, verdict = math.nan, math.nan, status
            if status == "ok":
                more, margin = mean - means[name][0], halves[rank]
                verdict = "worse" if loss_of(name, more) > margin else "unclear"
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


def by_fold(scores: np.ndarray) -> np.ndarray:
    """Means over the seeds, (settings, folds).

    A fold on which no setting has the score is left out, as one with a single class is
    for the AUC.
    """
    means = scores.mean(1)
    had = ~np.isnan(means).all(0)
    return means[:, had] if had.any() else means


def rank(
    settings: Sequence[Mapping[str, Any]],
    validation: Mapping[str, np.ndarray],
    shares: np.ndarray,
) -> np.ndarray:
    """Orders settings by their first score, and by the others where that ties.

    `shares` says how much of its epochs each had done when it was scored.
    """
    order, tasks = [], [*map(task_of, settings)]
    for task in dict.fromkeys(tasks):
        own = np.flatnonzero([each == task for each in tasks])
        losses = [loss_of(n, by_fold(a[own]).mean(1)) for n, a in validation.items()]
        # Equal error counts must tie, although their sums were rounded differently.
        mantissa, exponent = np.frexp(losses)
        means = np.ldexp(mantissa.round(5), exponent)
        order.append(own[np.lexsort([*means[::-1], -shares[own], np.isnan(means[0])])])
    return np.concatenate(order)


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
