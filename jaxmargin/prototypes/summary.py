"""What the training rows say about a trained model, for its explanations.

A prototype lies where it best parts the classes, which need not be where its rows are.
So it is described by the group of rows that it wins, and never by a single one.
This is host code.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxmargin._base.derivatives import untraced
from jaxmargin.errors import InputError, check_count
from jaxmargin.prototypes.medians import Medians, Rounding
from jaxmargin.prototypes.model import (
    Groups,
    Model,
    S,
    Space,
    Summary,
    closeness,
    evidence,
    points,
    with_summary,
)
from jaxmargin.prototypes.presets import sample_rows
from jaxmargin.training import Batch

GROUP_ROWS = 10
FEWEST_DESCRIBED = 3  # Whoever knew one of two rows could work out the other.

_BLOCK_ROWS = 512
_RELEVANCE_ROWS = 2048
_MOST_DESCRIBING = 256
_KEPT_EACH_TRY = 0.7
_GOLDEN = 0.618033988749895
_LEAST_MARGIN = 0.02  # A description keeps its class when it is rounded for print.


@dataclasses.dataclass(kw_only=True)
class _Group:
    """Some prototypes of one class and member, and the rows that they win.

    Attributes:
      leader: The class, member and number of the prototype that stands for them all.
      support: The weight of the rows.
      centre: The mean of their points in the member's space.
      rows: Those of them that a description may rest on, the surest first.
      description: The typical row and its spread, once they are found.
    """

    leader: tuple[int, int, int]
    support: float
    centre: np.ndarray
    rows: np.ndarray
    description: tuple[np.ndarray, np.ndarray] | None = None

    def nearest(self, groups: Sequence["_Group"]) -> "_Group":
        centres = np.array([group.centre for group in groups])
        return groups[np.square(centres - self.centre).sum(1).argmin()]


@untraced
def summarise(
    model: S,
    data: Batch,
    examples: int = 0,
    *,
    owners: np.ndarray | None = None,
    dummies: Sequence[Sequence[int]] = (),
    rounding: Rounding | None = None,
) -> S:
    """Measures the columns' relevance, and describes each prototype's group of rows.

    A class's nearest groups are merged until each has ten different rows that the model
    labels correctly. A description is one that the model gives that class. It runs on
    the host. Of more than 16,384 rows, it looks at a sample.

    Args:
      model: A trained model. That of a quantity has one class, and any description
        will do for it.
      data: Its training rows, scaled.
      examples: How many whole rows to keep for each group.
      owners: An integer for each row, such as a patient's number. The rows of one owner
        count as one.
      dummies: Sets of features that mark one category, besides those in `data.groups`.
      rounding: Moves a scaled row to the nearest that the table could hold.

    Returns:
      The model, with its `summary`.
    """
    examples = check_count("examples", examples, 0)
    if owners is not None and np.shape(owners) != (data.n_rows,):
        raise InputError(f"owners must have one entry for each of {data.n_rows} rows")
    own = jax.device_get(model)
    rows, exact, y, weight = weighted_sample(own, data)
    x, y = (
        exact.astype(own.dtype),
        y if isinstance(own, Model) else np.zeros(len(y), int),
    )
    medians = Medians(exact, [*_categories(data), *dummies], rounding)
    z, margins = _points_and_margins(own, x, y)
    alike = [medians.first_copies] * medians.is_fine
    alike += [] if owners is None else [np.asarray(owners)[rows]]

    groups: list[_Group] = []
    for label in np.unique(y).tolist():
        members = np.flatnonzero(y == label)
        speakers = _speakers(members, margins, alike)
        for member, centres in enumerate(own.members.prototypes[label]):
            won = np.full(len(y), -1)
            won[members] = closeness(centres[None], z[member][:, members])[0].argmax(0)
            found = [
                _Group(
                    leader=(label, member, number),
                    support=weight[won == number].sum(),
                    centre=z[member][:, won == number].mean(1),
                    rows=speakers[won[speakers] == number],
                )
                for number in np.unique(won[members]).tolist()
            ]
            groups += _merged(found, margins)
    _describe(groups, own, medians)
    groups, axes = _without_failures(groups), _axes(z)

    support = np.zeros(own.members.prototypes.shape[:3], x.dtype)
    nearest = np.full((*support.shape, examples), -1)
    gaps, places = np.isnan(x[:, np.isnan(x).any(0)]), []
    for group in groups:
        label, member, _ = group.leader
        centre, support[group.leader] = z[member][:, group.rows].mean(1), group.support
        places.append(centre @ axes[member])
        if examples:
            others = np.flatnonzero(y == label)
            far = np.square(z[member][:, others].T - centre).sum(1)
            # A gap puts a row near the middle, so one that is unusual here comes last.
            odd = gaps[others][:, gaps[group.rows].mean(0) <= 0.5].any(1)
            best = others[np.lexsort((far, odd, margins[others] <= 0))[:examples]]
            nearest[group.leader][: len(best)] = best
    kept = np.unique(nearest[nearest >= 0])
    arrays: dict[str, Any] = {
        "relevance": _relevance(own, x, weight).astype(x.dtype),
        "support": support,
        "nearest": np.where(nearest < 0, -1, np.searchsorted(kept, nearest)).astype(
            np.int32
        ),
        "rows": exact[kept],
        "numbers": rows[kept].astype(np.int32),
        "axes": axes,
        "groups": _as_arrays(groups, np.array(places), medians),
    }
    return with_summary(model, Summary(**arrays))


def weighted_sample(model: Space, data: Batch) -> tuple[np.ndarray, ...]:
    """The numbers of `sample_rows`, with their features, labels and weights."""
    rows = sample_rows(data)
    x, y, weight = (np.asarray(a)[rows] for a in (data.x, data.y, data.weight))
    if not isinstance(model, Model):
        return rows, x, y, weight / weight.sum()
    # The sample has more than their share of the rare classes.
    return rows, x, y, weight * (np.exp(model.log_prior)[y] / np.bincount(y, weight)[y])


def _categories(data: Batch) -> list[list[int]]:
    """The features of each column that has several."""
    columns = np.array(data.groups or (), int)
    several = np.flatnonzero(np.bincount(columns) > 1)
    return [np.flatnonzero(columns == column).tolist() for column in several]


def _points_and_margins(
    model: Space, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each member's z, (members, dimensions, rows); and how far `y` leads the rest."""
    projection, zs, margins = model.members.projection(model.encoding), [], []
    for rows in np.array_split(np.arange(len(x)), -(-len(x) // _BLOCK_ROWS)):
        zs.append(points(projection, model.encoding.apply(x[rows], np)))
        if not isinstance(model, Model):  # Ranks in no order keep any subset typical.
            margins.append(1 + rows * _GOLDEN % 1)
            continue
        logits = evidence(model, zs[-1], np)[0]
        is_own = np.arange(model.n_classes)[:, None] == y[rows]
        rival = np.where(is_own, -np.inf, logits).max(0)
        margins.append(logits[y[rows], np.arange(len(rows))] - rival)
    return np.concatenate(zs, 2), np.concatenate(margins)


def _speakers(
    rows: np.ndarray, margins: np.ndarray, alike: Sequence[np.ndarray]
) -> np.ndarray:
    """The rows of a class that descriptions may rest on, the surest first.

    Of rows that are `alike`, one counts. Those that the model gets wrong count only if
    there are too few others.
    """
    rows = rows[np.argsort(margins[rows] <= 0, kind="stable")]
    for numbers in alike:
        rows = rows[np.sort(np.unique(numbers[rows], return_index=True)[1])]
    rows = rows[np.argsort(-margins[rows], kind="stable")]
    return rows[: max(GROUP_ROWS, np.count_nonzero(margins[rows] > 0))]


def _merged(groups: list[_Group], margins: np.ndarray) -> list[_Group]:
    """Joins the smallest group to its nearest, until all are large enough."""
    while len(groups) > 1:
        groups.sort(key=lambda group: len(group.rows))
        small, *rest = groups
        if len(small.rows) >= GROUP_ROWS:
            break
        groups, other = rest, small.nearest(rest)
        rows, total = np.r_[other.rows, small.rows], other.support + small.support
        other.leader = max(other, small, key=lambda group: group.support).leader
        other.centre += (small.centre - other.centre) * small.support / (total or 1)
        other.support = total
        other.rows = rows[np.argsort(-margins[rows], kind="stable")]
    return groups


def _subsets(rows: np.ndarray) -> Iterator[np.ndarray]:
    """All the rows, and then ever fewer of the surest."""
    size = len(rows)
    while size >= FEWEST_DESCRIBED:
        yield rows[: size : -(-size // _MOST_DESCRIBING)]
        if size <= GROUP_ROWS:
            return
        size = max(GROUP_ROWS, int(_KEPT_EACH_TRY * size))


def _describe(groups: Sequence[_Group], model: Space, medians: Medians) -> None:
    """Gives each group the first description that has its class and is no real row.

    Where rows are equal by chance, a real one will do if there is no other.
    """
    tries = [(group, _subsets(group.rows)) for group in groups]
    while due := [
        (group, rest, rows)
        for group, rest in tries
        if (rows := next(rest, None)) is not None
    ]:
        found = [medians.of(rows) for _, _, rows in due]
        typical = np.array([row for row, _ in found])
        labels = np.array([group.leader[0] for group, _, _ in due])
        margins = _points_and_margins(model, typical.astype(model.dtype), labels)[1]
        fits, real, tries = margins > _LEAST_MARGIN, medians.are_real(typical), []
        for i, (group, rest, rows) in enumerate(due):
            will_do = not medians.is_fine and group.description is None
            if fits[i] and (will_do or not real[i]):
                group.description, group.rows = found[i], rows
            if real[i] or not fits[i]:
                tries.append((group, rest))


def _without_failures(groups: Sequence[_Group]) -> list[_Group]:
    """Adds a group that has no description to the support of its nearest that has."""
    kept: list[_Group] = []
    for _, same in itertools.groupby(groups, lambda group: group.leader[:2]):
        own = sorted(same, key=lambda group: -group.support)
        hosts = [group for group in own if group.description] or own[:1]
        for group in own:
            if not (group.description or group is hosts[0]):
                group.nearest(hosts).support += group.support
        kept += hosts
    return kept


def _as_arrays(
    groups: Sequence[_Group], places: np.ndarray, medians: Medians
) -> Groups:
    blank = np.full((2, len(medians.is_category)), np.nan)
    both = np.array([group.description or blank for group in groups], medians.dtype)
    counts = np.array([len(group.rows) for group in groups], np.int32)
    both[counts < GROUP_ROWS, 1] = np.nan  # Of few rows, it would tell their values.
    arrays: dict[str, Any] = {
        "leaders": np.array([group.leader for group in groups], np.int32),
        "counts": counts,
        "typical": both[:, 0],
        "spreads": both[:, 1],
        "is_category": medians.is_category,
        "places": places,
    }
    return Groups(**arrays)


def _relevance(model: Space, x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's share of the weighted mean size of the contributions."""
    probes = np.linspace(0, len(x) - 1, min(len(x), _RELEVANCE_ROWS)).astype(int)
    order = np.argsort(model.encoding.column, kind="stable")
    columns, firsts = np.unique(model.encoding.column[order], return_index=True)
    total = np.zeros(len(model.members.scales))
    for rows in np.array_split(probes, -(-len(probes) // _BLOCK_ROWS)):
        parts = model._parts(x[rows], np)[order]
        total[columns] += np.abs(np.add.reduceat(parts, firsts)) @ weight[rows]
    return total / (total.sum() or 1)


def _axes(z: np.ndarray) -> np.ndarray:
    """Each member's two principal axes. A space of one dimension has only one."""
    vectors = np.linalg.eigh(z @ z.transpose(0, 2, 1))[1][:, :, :-3:-1]
    return np.pad(vectors, ((0, 0), (0, 0), (0, 2 - vectors.shape[2])))
