"""What a classifier says about itself, in the user's columns and units."""

import dataclasses
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmargin._base.printing import brief
from jaxmargin.data.dataset import Schema
from jaxmargin.data.domains import TRUTH
from jaxmargin.data.readings import is_time_format
from jaxmargin.errors import InputError, check_count
from jaxmargin.predictors import spelling
from jaxmargin.predictors.conditions import condition_text, unscaled_planes
from jaxmargin.predictors.inference import Inputs, Pipeline
from jaxmargin.prototypes.model import Groups, Model, Summary

if TYPE_CHECKING:
    import pandas as pd

_PATH_DIGITS = 4
_PATH_TERMS = 8
_LEAST_REASON = 0.005  # A smaller one would read as 0.00.


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Explanation:
    """Why a tangent model gave rows their labels.

    An axis of length 2 is the winner, then its rival. Rows have the user's units and
    shape; after preprocessing, they are its pictures.

    Attributes:
      input: The rows as the models saw them, (rows, ...).
      models: The nearest model, and the nearest of another class: (rows, 2).
      labels: Their labels, (rows, 2). The first is the prediction.
      reconstructions: The point of each that is nearest the row, (rows, 2, ...).
      distances: From the row to those points, in the scaled space: (rows, 2).
      shares: For a table, each column's share of those distances squared:
        (rows, 2, columns). They do not depend on the columns' units. None for images.
      schema: What the features are.
      classes: All the model's labels, whose order gives each its colour in a figure.
    """

    input: np.ndarray
    models: np.ndarray
    labels: np.ndarray
    reconstructions: np.ndarray
    distances: np.ndarray
    shares: np.ndarray | None = None
    schema: Schema | None = None
    classes: np.ndarray | None = None


class _ByColumn:
    """Something that is a sum over a row's columns."""

    _FORM = "+.2f"
    input: np.ndarray
    contributions: np.ndarray
    schema: Schema

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns' names."""
        return spelling.column_names(self.schema)

    def text(self, row: int, most: int = 3) -> str:
        """The weightiest columns of one row, with their values and contributions.

        Args:
          row: The row's position.
          most: How many columns to name.

        Returns:
          Such as "income = 120 (+1.31); home = rent (-0.42)".
        """
        return self._listed(row, most, np.ones(self.contributions.shape[1], bool))

    def _listed(self, row: int, most: int, among: np.ndarray) -> str:
        cells = spelling.describe_row(self.input[row], self.schema)
        own = self.contributions[row]
        order = np.argsort(-np.abs(own), kind="stable")
        order = order[among[order]][: check_count("most", most)]
        return "; ".join(f"{cells[j]} ({own[j]:{self._FORM}})" for j in order)


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Sums(_ByColumn):
    """What each column adds to a row's prediction, in the units of the labels.

    For each row, `baseline + contributions.sum()` is its prediction.

    Attributes:
      input: The rows' features in the user's units, (rows, features).
      predictions: (rows,).
      contributions: What each column's value adds, against an average value of that
        column: (rows, columns).
      baselines: The rest of each prediction, (rows,). For the library's prototypes it
        is the same for every row: what they predict for an average one.
      schema: What the features are.
    """

    _FORM = "+.4g"
    input: np.ndarray
    predictions: np.ndarray
    contributions: np.ndarray
    baselines: np.ndarray
    schema: Schema

    def to_frame(self) -> "pd.DataFrame":
        """The contributions as a pandas data frame.

        Returns:
          A line for each row, with its `prediction` and `baseline`, and then what each
          of `columns` adds.
        """
        own = {"prediction": self.predictions, "baseline": self.baselines}
        added = dict(zip(self.columns, self.contributions.T, strict=True))
        return joined_frame(own, added)


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Contributions(_ByColumn):
    """What each column adds for a row's winning class against its rival.

    For each row, `baseline + contributions.sum()` is its `margin`. All three are
    natural logs of odds.

    Attributes:
      input: The rows' features in the user's units, (rows, features).
      labels: The predicted label and the next, (rows, 2).
      margins: The log of the ratio of their probabilities, times any costs: (rows,).
      contributions: What each column's value adds, against an average value of that
        column: (rows, columns). A negative one speaks for the rival.
      baselines: The rest of each margin, which comes from the classes' frequencies and
        from which prototypes are near the row: (rows,).
      schema: What the features are.
      classes: All the model's labels, whose order gives each its colour in a figure.
    """

    input: np.ndarray
    labels: np.ndarray
    margins: np.ndarray
    contributions: np.ndarray
    baselines: np.ndarray
    schema: Schema
    classes: np.ndarray | None = None

    def reasons(self, row: int, most: int = 3) -> str:
        """The columns that speak most for one row's label, `labels[row, 0]`.

        Args:
          row: The row's position.
          most: How many columns to name.

        Returns:
          Such as "income = 120 (+1.31)". It is empty if no column does.
        """
        return self._listed(row, most, self.contributions[row] >= _LEAST_REASON)

    def against(self, row: int, most: int = 3) -> str:
        """The columns that speak most against one row's label, and so for its rival.

        Args:
          row: The row's position.
          most: How many columns to name.

        Returns:
          Such as "home = rent (-0.42)". It is empty if no column does.
        """
        return self._listed(row, most, self.contributions[row] <= -_LEAST_REASON)

    def to_frame(self) -> "pd.DataFrame":
        """The contributions as a pandas data frame.

        Returns:
          A line for each row, with its `label`, `rival`, `margin` and `baseline`, and
          then what each of `columns` adds.
        """
        own = {"label": self.labels[:, 0], "rival": self.labels[:, 1]}
        own |= {"margin": self.margins, "baseline": self.baselines}
        return joined_frame(
            own, dict(zip(self.columns, self.contributions.T, strict=True))
        )


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Paths:
    """The way that each row takes through a tree.

    Attributes:
      labels: The predictions, (rows,).
      leaves: The node at which each row ends, (rows,).
      nodes: The nodes that it passes from the root on, then -1: (rows, longest path).
      went_left: Whether it went left at each of them, of the same shape.
      conditions: What is true of a row that reaches each node from its parent, in the
        user's units: (nodes of the tree,). The root's is empty. Of a long sum it
        has the 8 weightiest terms, and counts the others.
      children: Each node's left and right child, (nodes of the tree, 2).
      missing: Marks the columns that a row lacks and its path reads, (rows, columns).
      stand_ins: What the tree takes for a missing value, in words: (columns,).
    """

    labels: np.ndarray
    leaves: np.ndarray
    nodes: np.ndarray
    went_left: np.ndarray
    conditions: np.ndarray
    children: np.ndarray
    missing: np.ndarray
    stand_ins: np.ndarray

    def steps(self, row: int) -> list[str]:
        """The conditions that one row met, from the root to its leaf.

        Args:
          row: The row's position.

        Returns:
          A text for each plane on its path, such as "age >= 40.5".
        """
        passed = self.nodes[row] >= 0
        sides = 1 - self.went_left[row, passed]
        return self.conditions[self.children[self.nodes[row, passed], sides]].tolist()

    def text(self, row: int) -> str:
        """One row's `steps`, joined by "and", and then what stood in for its gaps.

        Args:
          row: The row's position.

        Returns:
          The text; "always" if the tree is one leaf.
        """
        path = " and ".join(self.steps(row)) or "always"
        return "; ".join([path, *self.stand_ins[self.missing[row]]])


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Prototypes:
    """A model's prototypes, each described by the group of training rows that it wins.

    They are in the order of their members, and within a member by falling support.
    Small groups are merged, so fewer are listed than the model has.

    Attributes:
      members: The member of the ensemble that each belongs to, (prototypes,).
      labels: Its label, (prototypes,). For a quantity, it is the prediction for
        `typical`.
      support: The share of the training weight in its group, (prototypes,). A member's
        shares add up to 1.
      typical: The group's medians and commonest categories, as features in the user's
        units: (prototypes, features). Its most probable class is the prototype's
        label, which costs may overrule. All are NaN if there is no such row, or
        the model is from an earlier release.
      spreads: For a number, the distance between the group's quartiles; for a category
        or a column of two values, the share of the rows that differ from `typical`:
        (prototypes, columns). They are NaN for fewer than ten rows.
      is_category: Marks the columns whose spread is a share, (columns,).
      counts: How many different rows `typical` and `spreads` rest on, (prototypes,).
      rows: Whole training rows, if `examples` asked for them, the most typical first:
        (prototypes, examples, features). Where a class has too few, they are NaN.
      row_numbers: Those rows' positions in the data that training was given, from 0; or
        -1: (prototypes, examples).
      places: Its group's place on its member's map, (prototypes, 2).
      schema: What the features are.
    """

    members: np.ndarray
    labels: np.ndarray
    support: np.ndarray
    typical: np.ndarray
    spreads: np.ndarray
    is_category: np.ndarray
    counts: np.ndarray
    rows: np.ndarray
    row_numbers: np.ndarray
    places: np.ndarray
    schema: Schema

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns' names."""
        return spelling.column_names(self.schema)

    @property
    def described(self) -> np.ndarray:
        """Marks the prototypes that have a `typical` row, (prototypes,)."""
        return ~np.isnan(self.typical).all(1)

    def cells(self, prototype: int, example: int | None = None) -> list[str]:
        """A prototype as text, with its categories, dates and units.

        Args:
          prototype: The prototype's position.
          example: Which of its `rows`, from 0. By default its `typical` row; or, if it
            has none, the first of any examples.

        Returns:
          A text for each of `columns`. A missing value is empty.
        """
        if example is None and (self.described[prototype] or not self.rows.size):
            return spelling.spell_row(self.typical[prototype], self.schema, 12)
        return spelling.spell_row(self.rows[prototype, example or 0], self.schema)

    def to_frame(self) -> "pd.DataFrame":
        """The prototypes as a pandas data frame.

        Returns:
          A line for each, with its `member`, `label`, `support` and `group_rows`, and
          then its typical value in each of `columns`. Categories, truth values and
          dates are text, as in `cells`; other values are numbers.
        """
        schema, own = self.schema.columns(), {"member": self.members}
        own |= {"label": self.labels, "support": self.support}
        cells = np.array([self.cells(i) for i in range(len(self.labels))], object)
        firsts = np.flatnonzero(np.diff(self.schema.groups, prepend=-1))
        typical, categories = {}, self.schema.categories()
        for j, (name, first) in enumerate(zip(self.columns, firsts, strict=True)):
            is_time = schema.formats and is_time_format(schema.formats[j])
            is_truth = schema.kinds and schema.kinds[j] == TRUTH
            is_text = is_time or is_truth or j in categories
            words = np.where(cells[:, j] == "", np.array(None), cells[:, j])
            typical[name] = words if is_text else self.typical[:, first]
        return joined_frame(own | {"group_rows": self.counts}, typical)


def joined_frame(
    own: dict[str, np.ndarray], columns: dict[str, np.ndarray]
) -> "pd.DataFrame":
    """The user's columns keep their names, and one of ours that clashes gains a _."""
    import pandas as pd

    def free(name: str) -> str:
        return free(f"{name}_") if name in columns else name

    return pd.DataFrame({free(name): values for name, values in own.items()} | columns)


def plain_schema(classifier: Inputs) -> Schema:
    """The schema, if its columns are what the model sees."""
    if classifier.preprocessing is not None:
        raise InputError("this model sees preprocessed images, which have no columns")
    return classifier.schema


def trace_paths(
    classifier: Pipeline, x: np.ndarray, numbers: np.ndarray, leaves: np.ndarray
) -> Paths:
    """The paths of rows that end at these leaves. Children come after their parents."""
    tree, schema = classifier.model, plain_schema(classifier)
    children = np.asarray(tree.children)
    w, b = unscaled_planes(np.asarray(tree.w), np.asarray(tree.b), classifier.scaling)
    conditions, read = [""] * len(children), np.zeros(w.shape, bool)
    parent, depth = np.zeros((2, len(children)), int)
    for node in np.flatnonzero(children[:, 0] > 0):
        for child, left in zip(children[node], (True, False), strict=True):
            parent[child], depth[child] = node, depth[node] + 1
            read[child] = read[node] | (w[node] != 0)
            conditions[child] = condition_text(
                classifier, w[node], b[node], _PATH_DIGITS, " ", _PATH_TERMS, left=left
            )
    nodes = np.full((len(leaves), depth.max()), -1, np.int32)
    went_left, rows, at = np.zeros(nodes.shape, bool), np.arange(len(leaves)), leaves
    while (below := at > 0).any():
        rows, at = rows[below], at[below]
        nodes[rows, depth[at] - 1] = parent[at]
        went_left[rows, depth[at] - 1] = children[parent[at], 0] == at
        at = parent[at]
    means = spelling.spell_row(classifier.scaling.offset, schema, 6)
    return Paths(
        labels=classifier.classes[numbers],
        leaves=leaves,
        nodes=nodes,
        went_left=went_left,
        conditions=np.array(conditions),
        children=children,
        missing=spelling.sum_by_column(np.isnan(x) & read[leaves], schema) > 0,
        stand_ins=np.array(
            [
                f"{name} is missing, and counts as {mean or 'its mean'}"
                for name, mean in zip(spelling.column_names(schema), means, strict=True)
            ]
        ),
    )


def summary_of(model: Model) -> Summary:
    """What a prototype model knows of its training rows."""
    if (summary := getattr(model, "summary", None)) is None:
        raise InputError(
            "only a prototype model with a summary has relevances, prototypes and a "
            f"map; this {type(model).__name__} has none"
        )
    return summary


def list_prototypes(classifier: Inputs) -> Prototypes:
    """A prototype model's summary, in the user's terms."""
    model, scaling = classifier.model, classifier.scaling
    schema, summary = plain_schema(classifier), jax.device_get(summary_of(model))
    groups: Any = summary.groups or _without_descriptions(model, summary)
    support = summary.support[tuple(groups.leaders.T)]
    order = np.lexsort((-support, groups.leaders[:, 1]))
    own = tuple(groups.leaders[order].T)
    # Place -1 picks a last row that stands for none.
    rows = spelling.undo_tidily(summary.rows, scaling)
    rows = np.pad(rows, ((0, 1), (0, 0)), constant_values=np.nan)
    firsts = np.flatnonzero(np.diff(schema.groups, prepend=-1))
    widths = groups.spreads / np.where(scaling.gain > 0, scaling.gain, np.inf)
    return Prototypes(
        members=own[1],
        labels=classifier._labels_of(own[0], groups.typical[order]),
        support=support[order],
        typical=spelling.undo_tidily(groups.typical[order], scaling),
        spreads=np.where(groups.is_category, groups.spreads, widths)[order][:, firsts],
        is_category=groups.is_category[firsts],
        counts=groups.counts[order],
        rows=rows[summary.nearest[own]],
        row_numbers=np.hstack([summary.numbers, -1])[summary.nearest[own]],
        places=groups.places[order],
        schema=schema,
    )


def _without_descriptions(model: Model, summary: Summary) -> Groups:
    """A group for each prototype that has support, placed at the prototype itself."""
    leaders = np.argwhere(summary.support > 0)
    points = np.asarray(model.members.prototypes)[tuple(leaders.T)]
    axes = summary.axes[leaders[:, 1]]
    blank = np.full((len(leaders), model.n_features), np.nan)
    arrays: dict[str, Any] = {
        "leaders": leaders,
        "counts": np.zeros(len(leaders), int),
        "typical": blank,
        "spreads": blank,
        "is_category": np.zeros(model.n_features, bool),
        "places": np.einsum("pz,pza->pa", points, axes),
    }
    return Groups(**arrays)
