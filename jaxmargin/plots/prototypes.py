"""Figures of a prototype model: its columns' relevance, its prototypes, and a map."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType
from numpy.typing import ArrayLike

from jaxmargin.data.readings import is_time_format
from jaxmargin.errors import InputError
from jaxmargin.plots.axes import as_written, given_or_new, shorten
from jaxmargin.plots.fonts import with_fonts
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.explanations import Prototypes
from jaxmargin.predictors.spelling import spell_row
from jaxmargin.prototypes.summary import GROUP_ROWS

TABLE_INCHES = 10.5, 6.5

_MOST_BARS = 20
_MOST_PROTOTYPES = 14
_MOST_COLUMNS = 6
_MOST_DOTS = 4000
_MOST_IN_LEGEND = 26


class Estimator(Protocol):
    """A fitted estimator, such as a `PrototypeClassifier`."""

    classifier_: Classifier


@with_fonts
def plot_relevance(
    relevance: Mapping[str, float] | Classifier | Estimator, ax: Axes | None = None
) -> Axes:
    """Draws the 20 most relevant columns as bars.

    Args:
      relevance: Shares by name; or a `PrototypeClassifier`, or its `Classifier`.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    if not isinstance(relevance, Mapping):
        relevance = _classifier(relevance).relevance()
    ax = given_or_new(ax)
    names = sorted(relevance, key=lambda name: -relevance[name])
    shown, rest = names[:_MOST_BARS], names[_MOST_BARS:]
    ax.barh(range(len(shown)), [relevance[name] for name in shown])
    ax.set_yticks(range(len(shown)), map(shorten, shown), parse_math=False)
    ax.invert_yaxis()
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    left = sum(relevance[name] for name in rest)
    others = f"; the other {len(rest)} columns have {left:.0%}" * bool(rest)
    ax.set_xlabel(f"Share of the contributions{others}")
    ax.set_title("How much each column decides")
    return ax


@with_fonts
def plot_prototypes(
    classifier: Classifier | Estimator, member: int = 0, ax: Axes | None = None
) -> Axes:
    """Lists each class's main prototypes by what is typical of their rows.

    It shows up to 14 prototypes, in the 6 most relevant columns. The bars are their
    support, and their numbers are those on `plot_map`.

    Args:
      classifier: A `PrototypeClassifier`, or a `Classifier` with a prototype model.
      member: The member of the ensemble whose prototypes to show.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    classifier = _classifier(classifier)
    found, relevance = classifier.prototypes(), classifier.relevance()
    shown = _main_prototypes(found, member)
    if not (found.counts.any() or found.rows.size):
        raise InputError("the model is from a release that did not describe prototypes")
    ax = given_or_new(ax, TABLE_INCHES)
    columns = np.argsort([-share for share in relevance.values()])[:_MOST_COLUMNS]
    colours, support = _colours(classifier), found.support[shown]
    ax.barh(
        range(len(shown)),
        0.6 * support / support.max(),
        color=[colours[label] for label in found.labels[shown].tolist()],
    )
    for line, number in enumerate(shown):
        ax.text(
            0.95,
            line,
            f"{support[line]:.1%}",
            ha="right",
            va="center",
            fontsize="small",
        )
        cells = _cells(found, number)
        for place, j in enumerate(columns):
            style: Any = {"ha": "center", "va": "center", "fontsize": "small"}
            ax.text(1.5 + place, line, cells[j], parse_math=False, **style)
    heads = ["Support", *(shorten(found.columns[j], 16) for j in columns)]
    ax.set_xticks(
        0.5 + np.arange(len(heads)), heads, parse_math=False, fontsize="small"
    )
    names = [
        f"{shorten(str(found.labels[i]), 20)}, #{i}"
        + f"\n(only {found.counts[i]} row(s))" * bool(0 < found.counts[i] < GROUP_ROWS)
        for i in shown
    ]
    ax.set_yticks(range(len(shown)), names, parse_math=False)
    ax.set(xlim=(0, len(heads)), ylim=(len(shown) - 0.5, -0.5))
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    if not found.counts.any():
        ax.set_title("The main prototypes, each as its nearest training row")
        return ax
    ax.set_title(
        "The main prototypes, by the medians and commonest values of their rows"
    )
    ax.set_xlabel(
        "In brackets: the distance between the quartiles, or the share of the rows "
        "that have that value.",
        fontsize="small",
    )
    return ax


def _cells(found: Prototypes, number: int) -> list[str]:
    """A prototype's short text in each column, with any spread below it."""
    if not (found.described[number] or found.rows.size):
        return ["-"] * len(found.columns)
    row = found.typical[number] if found.described[number] else found.rows[number, 0]
    formats = found.schema.columns().formats or [None] * len(found.columns)
    cells = []
    for j, cell in enumerate(spell_row(row, found.schema, 5)):
        spread, text = found.spreads[number, j], shorten(cell or "(missing)", 16)
        if found.is_category[j]:
            below = f"{1 - spread:.0%}"
        else:
            below = f"{float(f'{spread:.3g}'):g}" + " days" * is_time_format(formats[j])
        cells.append(text if np.isnan(spread) else f"{text}\n({below})")
    return cells


@with_fonts
def plot_map(
    classifier: Classifier | Estimator,
    places: np.ndarray,
    labels: ArrayLike,
    member: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draws rows as dots and prototypes as stars, coloured by their labels.

    A star lies at the middle of its prototype's group of rows, and its size shows its
    support. Of many rows, an even selection is drawn.

    Args:
      classifier: A `PrototypeClassifier`, or a `Classifier` with a prototype model.
      places: From `classifier.map(x, member)`, (rows, 2).
      labels: The rows' true or predicted labels, (rows,).
      member: The member of the ensemble that gave the `places`.
      ax: Where to draw; by default a new figure.

    Returns:
      The axes that were drawn on.
    """
    classifier = _classifier(classifier)
    found, colours = classifier.prototypes(), _colours(classifier)
    main, labels = _main_prototypes(found, member), np.asarray(labels)
    if np.shape(places) != (len(labels), 2):
        raise InputError(
            f"places must be from Classifier.map, with a row for each of the "
            f"{len(labels)} labels; got the shape {np.shape(places)}"
        )
    ax, some = given_or_new(ax), slice(None, None, 1 + len(labels) // _MOST_DOTS)
    dots = [colours.get(label, (0.5, 0.5, 0.5, 1)) for label in labels[some].tolist()]
    ax.scatter(places[some, 0], places[some, 1], s=8, c=dots, alpha=0.45, linewidths=0)
    own = found.members == member
    ax.scatter(
        found.places[own, 0],
        found.places[own, 1],
        s=50 + 400 * np.sqrt(found.support[own] / found.support[own].max()) ** 1.5,
        c=[colours[label] for label in found.labels[own].tolist()],
        marker="*",
        edgecolors="black",
        linewidths=0.6,
    )
    _number_stars(ax, found.places, main[np.argsort(-found.support[main])])
    named = list(colours)[:_MOST_IN_LEGEND]
    legend = ax.legend(
        [Line2D([], [], marker="o", linestyle="", color=colours[c]) for c in named],
        [shorten(str(label), 20) for label in named],
        loc="upper left",
        bbox_to_anchor=(1, 1),
        ncols=1 + len(named) // 15,
        title=f"{len(named)} of {len(colours)} classes" * (len(named) < len(colours)),
    )
    as_written(legend)
    ax.set(xlabel="First axis of the learned space", ylabel="Second axis")
    ax.set_title("Rows (dots) and the prototypes' groups (stars)")
    return ax


def _classifier(model: Classifier | Estimator) -> Classifier:
    found = getattr(model, "classifier_", model)
    if not isinstance(found, Classifier):
        kind = type(model).__name__
        raise InputError(f"this draws a fitted PrototypeClassifier, and got a {kind}")
    return found


def _number_stars(ax: Axes, places: np.ndarray, numbers: np.ndarray) -> None:
    """Numbers the prototypes' stars, skipping any number that would overlap."""
    room = [0.07, 0.04] * np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    box = {"boxstyle": "round,pad=0.1", "color": "white", "alpha": 0.8}
    written: list[int] = []
    for number in numbers:
        if (np.abs(places[written] - places[number]) > room).any(1).all():
            written.append(number)
            ax.annotate(
                f"#{number}",
                places[number],
                (8, 6),
                textcoords="offset points",
                fontsize="small",
                bbox=box,
            )


def _main_prototypes(found: Prototypes, member: int) -> np.ndarray:
    """Picks the prototypes to show, and returns their numbers, sorted by class.

    It takes each class's best supported prototype, then each one's second, and so on.
    """
    own = np.flatnonzero(found.members == member)
    if not len(own):
        raise InputError(
            f"member must be from 0 to {found.members.max()}; got {member}"
        )
    if found.rows.size and not found.counts.any():  # One row may show several.
        own = own[np.sort(np.unique(found.row_numbers[own, 0], return_index=True)[1])]
    classes = np.unique(found.labels[own], return_inverse=True)[1]
    turn = np.tril(classes[:, None] == classes).sum(1)
    picked = np.argsort(turn, kind="stable")[:_MOST_PROTOTYPES]
    return own[picked[np.argsort(classes[picked], kind="stable")]]


def _colours(classifier: Classifier) -> dict[object, ColorType]:
    labels = classifier.classes.tolist()
    palette = (
        colormaps["tab10"]
        if len(labels) <= 10
        else colormaps["turbo"].resampled(len(labels))
    )
    return {label: palette(i) for i, label in enumerate(labels)}
