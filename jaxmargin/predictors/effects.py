"""How a model's outputs vary with each column: its partial dependence on that column.

A column is set to one value in each of some rows, and the outputs are averaged over
those rows. That needs only a function from rows to outputs, so it serves any model.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Rows, Schema, check_values
from jaxmargin.data.domains import WHOLE, dummy_sets, has_kind
from jaxmargin.data.scaling import check_width
from jaxmargin.errors import check_choice, check_count
from jaxmargin.predictors.explanations import joined_frame
from jaxmargin.predictors.inference import (
    Inputs,
)
from jaxmargin.predictors.spelling import column_names, spell_row
from jaxmargin.prototypes.summary import GROUP_ROWS

if TYPE_CHECKING:
    import pandas as pd

MISSING = "(missing)"

_MOST_COLUMNS = 20
_MOST_NUMBERS, _MOST_CATEGORIES = 12, 24  # Values of one column.
_COUNTED_ROWS, _AVERAGED_ROWS, _LEAST_ROWS = 2**14, 256, 32
_CALL_ROWS, _CALL_CELLS = 2**12, 2**20
_TAIL = 0.01

Outputs = Callable[[np.ndarray], np.ndarray]
# Some features, and what to write in them: one value of each, or one for every row.
Change = tuple[list[int], np.ndarray]


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Effects:
    """How a model's outputs vary with each column, at some *points* of that column.

    A column's points lie together: its numbers in order, or its categories with the
    commonest first, and then its gap. A column of too few rows to have a point is left
    out.

    Attributes:
      strengths: By column, the strongest first: how far `means` lie from their average
        over its points, weighted by `shares` and summed over the outputs.
      outputs: What each output is called, (outputs,). For a classifier, its labels.
        A regressor has one output, which is its prediction.
      columns: The name of each point's column, (points,).
      values: Each point as text, with its unit; a gap is "(missing)": (points,).
      numbers: Each point as a number, or NaN for a category or a gap: (points,). A date
        is in days since 1970.
      shares: The share of the rows that have that value, or are nearest to that number:
        (points,).
      means: The mean of each output, once every row is given that value:
        (points, outputs). For a classifier, these are probabilities.
      average: The same for the rows as they are, (outputs,).
      n_rows: How many rows the means are over.
    """

    strengths: dict[str, float]
    outputs: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    numbers: np.ndarray
    shares: np.ndarray
    means: np.ndarray
    average: np.ndarray
    n_rows: int

    def to_frame(self) -> "pd.DataFrame":
        """The effects as a pandas data frame.

        Returns:
          A line for each point, with its `column`, `value`, `number` and `share`, and
          then the mean of each of `outputs`.
        """
        own = {"column": self.columns, "value": self.values}
        own |= {"number": self.numbers, "share": self.shares}
        names = map(str, self.outputs)
        return joined_frame(own, dict(zip(names, self.means.T, strict=True)))


@dataclasses.dataclass(frozen=True)
class _Column:
    """A column's features; and, unless it holds numbers, the category of each."""

    name: str
    features: list[int]
    categories: list[str]


@dataclasses.dataclass(frozen=True)
class _Point:
    text: str
    number: float
    share: float
    cells: np.ndarray


def effects_of(
    predictor: Inputs,
    rows: Rows,
    schema: Schema,
    columns: str | Sequence[str] | None = None,
    least_rows: int = GROUP_ROWS,
) -> Effects:
    """A predictor's `effects`, with messages that point into the rows' own file."""
    check_width(rows, predictor.scaling)
    check_values(rows, schema, allow_missing=predictor.scaling.impute)

    def outputs(x: np.ndarray) -> np.ndarray:
        return predictor._outputs(Rows(x=x, source=rows.source))

    own = predictor._output_names(), rows.x, predictor.schema
    return column_effects(outputs, *own, columns, least_rows)


def column_effects(
    outputs: Outputs,
    names: np.ndarray,
    x: np.ndarray,
    schema: Schema,
    columns: str | Sequence[str] | None = None,
    least_rows: int = GROUP_ROWS,
) -> Effects:
    """Measures how any function's outputs vary with the columns of some rows.

    Args:
      outputs: Takes (rows, features) in the user's units, and gives (rows, outputs).
      names: What to call the outputs.
      x: The rows, of which it takes a sample.
      schema: What their features are.
      columns: The names of those to measure; by default the 20 that matter most.
      least_rows: A value that fewer rows have is never a point as it stands.
    """
    check_count("least_rows", least_rows)
    listed, width = _columns_of(schema), schema.n_features
    digits = 7 if x.dtype == np.float32 else 12
    x = x[some_rows(len(x), width)].astype(float)
    size = int(np.clip(_CALL_CELLS // (16 * width), _LEAST_ROWS, _AVERAGED_ROWS))
    sample = x[np.random.default_rng(0).permutation(len(x))[:size]]
    if columns is None:
        chosen = _strongest(outputs, sample[: 2 * _LEAST_ROWS], [*listed.values()])
    else:
        asked = [*map(str, columns if np.ndim(columns) else [columns])]
        for name in asked or [""]:
            check_choice("each of `columns`", name, listed)
        chosen = [listed[name] for name in dict.fromkeys(asked)]

    points = {c.name: _points(x, c, schema, least_rows, digits) for c in chosen}
    changes = [(c.features, point.cells) for c in chosen for point in points[c.name]]
    found = (each.mean(0, float) for each in _changed(outputs, sample, changes))
    average = next(found)
    means = {name: [next(found) for _ in own] for name, own in points.items() if own}
    strengths = {name: _strength(points[name], np.array(means[name])) for name in means}
    order = sorted(strengths, key=lambda name: -strengths[name])
    every = [point for name in order for point in points[name]]
    return Effects(
        strengths={name: strengths[name] for name in order},
        outputs=names,
        columns=np.array([name for name in order for _ in points[name]]),
        values=np.array([point.text for point in every]),
        numbers=np.array([point.number for point in every]),
        shares=np.array([point.share for point in every]),
        means=np.reshape([m for name in order for m in means[name]], (-1, len(names))),
        average=average,
        n_rows=len(sample),
    )


def some_rows(n_rows: int, width: int) -> np.ndarray:
    """The positions of as many rows as are worth counting, in order."""
    most = int(np.clip(8 * _CALL_CELLS // width, _AVERAGED_ROWS, _COUNTED_ROWS))
    drawn = np.random.default_rng(0).choice(n_rows, min(n_rows, most), replace=False)
    return np.sort(drawn)


def _columns_of(schema: Schema) -> dict[str, _Column]:
    """The table's columns. A set of dummies is one, since none can change alone."""
    names, categories = column_names(schema), schema.categories()
    firsts = np.flatnonzero(np.diff(schema.groups, prepend=-1))
    features = np.split(np.arange(schema.n_features), firsts[1:])
    found = {
        name: _Column(name, features[j].tolist(), categories.get(j, []))
        for j, name in enumerate(names)
    }
    for own, _ in dummy_sets(schema):
        members = [names[j] for j in np.searchsorted(firsts, own)]
        letters = zip(*members, strict=False)
        shared = itertools.takewhile(lambda same: len({*same}) == 1, letters)
        name = "".join(same[0] for same in shared).rstrip("_-=.: ")
        if len(name) < 2 or name in found:
            name = f"{members[0]} to {members[-1]}"
        for member in members:
            del found[member]
        found[name] = _Column(name, own, members)
    return found


def _points(
    x: np.ndarray, column: _Column, schema: Schema, least_rows: int, digits: int
) -> list[_Point]:
    """The values at which to measure a column."""
    cells, points = x[:, column.features], []
    given = cells[~np.isnan(cells).any(1)]
    if column.categories:
        texts, choices = [*column.categories, "(none of these)"], len(column.features)
        counts = np.append((given == 1).sum(0), np.sum(~given.any(1)))
        for i in np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]:
            if counts[i] >= least_rows:
                marks = 1.0 * (np.arange(choices) == i)
                points.append(_Point(texts[i], np.nan, counts[i] / len(x), marks))
    elif len(given) >= least_rows:
        own = schema.take(column.features)
        grid = _grid(given[:, 0], bool(has_kind(own, WHOLE)[0]), least_rows)
        nearest = np.searchsorted(grid[:-1] + np.diff(grid) / 2, given[:, 0])
        shares = np.bincount(nearest, minlength=len(grid)) / len(x)
        for value, share in zip(grid[:, None], shares, strict=True):
            [text] = spell_row(value, own, digits)
            points.append(_Point(text, value[0], share, value))
    if (gaps := len(x) - len(given)) >= least_rows:
        blank = np.full(len(column.features), np.nan)
        points.append(_Point(MISSING, np.nan, gaps / len(x), blank))
    return points


def _grid(values: np.ndarray, whole: bool, least_rows: int) -> np.ndarray:
    """Quantiles of a column, without its extremes. Those of few rows are rounded."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _MOST_NUMBERS and counts.max() >= least_rows:
        return distinct[counts >= least_rows]
    tail = max(least_rows - 1, int(_TAIL * len(values)))
    tail, ends = min(tail, (len(values) - 1) // 2), np.cumsum(counts)
    inner = (ends > tail) & (ends - counts < len(values) - tail)
    grid, counts = distinct[inner], counts[inner]
    if len(grid) > _MOST_NUMBERS:
        # A value that most rows have, such as 0, must not take all the points.
        ends = np.cumsum(np.minimum(counts, counts.sum() / _MOST_NUMBERS))
        levels = np.linspace(ends[0], ends[-1], _MOST_NUMBERS)
        picked = np.unique(np.searchsorted(ends, levels))
        grid, counts = grid[picked], counts[picked]
    steps = np.diff(grid)
    room = np.minimum(np.hstack([steps, np.inf]), np.hstack([np.inf, steps]))
    room = room if len(steps) else np.array([np.ptp(values) or 1])
    digits = np.minimum(-np.floor(np.log10(room)), 0 if whole else np.inf).astype(int)
    rounded = [*map(round, grid.tolist(), digits.tolist())]
    return np.unique(np.where(counts < least_rows, rounded, grid)) + 0.0


def _changed(
    outputs: Outputs, sample: np.ndarray, changes: Iterable[Change]
) -> Iterator[np.ndarray]:
    """Yields the sample's outputs as it is, and then after each change on its own.

    Every call has as many rows, so that a model compiles one program.
    """
    n, width = sample.shape
    copies = max(1, min(_CALL_ROWS, _CALL_CELLS // width) // n)
    due = itertools.chain([([], np.empty(0))], changes)
    while some := [*itertools.islice(due, copies)]:
        rows = np.tile(sample, (copies, 1, 1))
        for copy, (features, cells) in zip(rows, some, strict=False):
            copy[:, features] = cells
        yield from outputs(rows.reshape(-1, width)).reshape(copies, n, -1)[: len(some)]


def _strongest(
    outputs: Outputs, sample: np.ndarray, columns: list[_Column]
) -> list[_Column]:
    """The columns whose shuffling moves the outputs most.

    Many columns are shuffled in groups, of which each round keeps the best quarter. So
    the rows that the model is asked about grow only with the logarithm of the width.
    """
    while len(columns) > _MOST_COLUMNS:
        count = min(len(columns), 4 * _MOST_COLUMNS)
        groups = [columns[i::count] for i in range(count)]
        features = ([j for c in group for j in c.features] for group in groups)
        changes = ((own, np.roll(sample[:, own], 1, axis=0)) for own in features)
        found = _changed(outputs, sample, changes)
        before = next(found)
        order = np.argsort(
            [-np.abs(each - before).sum() for each in found], stable=True
        )
        columns = [c for i in order[:_MOST_COLUMNS] for c in groups[i]]
    return columns


def _strength(points: list[_Point], means: np.ndarray) -> float:
    weights = np.array([point.share for point in points])
    away = np.abs(means - np.average(means, 0, weights))
    return float(weights @ away.sum(1))
