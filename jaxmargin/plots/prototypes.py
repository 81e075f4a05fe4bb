"""Figures of a prototype model: its columns' relevance, its prototypes, and a map."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike

from jaxmargin.data.readings import is_time_format
from jaxmargin.errors import InputError
from jaxmargin.plots.axes import given_or_new, legend_of, shorten, size_of
from jaxmargin.plots.colours import NEUTRAL, class_colours
from jaxmargin.plots.fonts import with_fonts
from jaxmargin.predictors.classifier import Classifier
from jaxmargin.predictors.explanations import Prototypes
from jaxmargin.predictors.predictor import Predictor
from jaxmargin.predictors.spelling import spell_row
from jaxmargin.prototypes.summary import GROUP_ROWS

TABLE_INCHES = 10.5, 6.5

_MOST_BARS = 20
_MOST_PROTOTYPES = 14
_MOST_COLUMNS = 6
_MOST_DOTS = 4000
_MOST_IN_LEGEND = 26
_NUMBER_POINTS = 8


class Estimator(Protocol):
    """A fitted estimator, such as a `PrototypeClassifier`."""

    @property
    def prototypes_(self) -> Prototypes:
        """Its prototypes."""


@with_fonts
def plot_relevance(
    relevance: Mapping[str, float] | Predictor | Estimator, ax: Axes | None = None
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
    ax.barh(range(len(shown)), [relevance[name] for name in shown], color=NEUTRAL)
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
    classifier: Predictor | Estimator, member: int = 0, ax: Axes | None = None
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
    shown = _main_prototypes(classifier, found, member)
    if not (found.counts.any() or found.rows.size):
        raise InputError("the model is from a release that did not describe prototypes")
    ax = given_or_new(ax, TABLE_INCHES)
    columns = np.argsort([-share for share in relevance.values()])[:_MOST_COLUMNS]
    support, has_classes = found.support[shown], isinstance(classifier, Classifier)
    ax.barh(
        range(len(shown)),
        0.6 * support / support.max(),
        color=_colours(classifier, found, found.labels[shown]),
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
        f"{shorten(format(found.labels[i], '' if has_classes else ',.6g'), 20)}, #{i}"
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
    classifier: Predictor | Estimator,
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
    found = classifier.prototypes()
    main, labels = _main_prototypes(classifier, found, member), np.asarray(labels)
    if np.shape(places) != (len(labels), 2):
        raise InputError(
            f"places must be from Classifier.map, with a row for each of the "
            f"{len(labels)} labels; got the shape {np.shape(places)}"
        )
    ax, some = given_or_new(ax), slice(None, None, 1 + len(labels) // _MOST_DOTS)
    dots = _colours(classifier, found, labels[some])
    ax.scatter(places[some, 0], places[some, 1], s=8, c=dots, alpha=0.45, linewidths=0)
    own = found.members == member
    areas = 50 + 400 * np.sqrt(found.support / found.support[own].max()) ** 1.5
    ax.scatter(
        found.places[own, 0],
        found.places[own, 1],
        s=areas[own],
        c=_colours(classifier, found, found.labels[own]),
        marker="*",
        edgecolors="black",
        linewidths=0.6,
    )
    _number_stars(ax, found.places, areas, own, main[np.argsort(-found.support[main])])
    ax.set(xlabel="First axis of the learned space", ylabel="Second axis")
    ax.set_title("Rows (dots) and the prototypes' groups (stars)")
    if not isinstance(classifier, Classifier):
        ax.figure.colorbar(_by_value(found), ax=ax, label="Label", extend="both")
        return ax
    colours = class_colours(classifier.classes)
    named = list(colours)[:_MOST_IN_LEGEND]
    legend_of(
        ax,
        [Line2D([], [], marker="o", linestyle="", color=colours[c]) for c in named],
        [shorten(str(label), 20) for label in named],
        ncols=1 + len(named) // 15,
        title=f"{len(named)} of {len(colours)} classes" * (len(named) < len(colours)),
    )
    return ax


def _classifier(model: Predictor | Estimator) -> Predictor:
    found = getattr(model, "classifier_", getattr(model, "regressor_", model))
    if not isinstance(found, Predictor):
        kind = type(model).__name__
        raise InputError(f"this draws a fitted PrototypeClassifier, and got a {kind}")
    return found


def _by_value(found: Prototypes) -> ScalarMappable:
    """The colours of a quantity, over the range of its prototypes."""
    values = found.labels[np.isfinite(found.labels)]
    return ScalarMappable(Normalize(*np.sort(values)[[0, -1]] if len(values) else ()))


def _colours(predictor: Predictor, found: Prototypes, labels: np.ndarray) -> list[Any]:
    if not isinstance(predictor, Classifier):
        return [*_by_value(found).to_rgba(labels.astype(float))]
    colours = class_colours(predictor.classes)
    return [colours.get(label, (0.5, 0.5, 0.5, 1)) for label in labels.tolist()]


def _number_stars(
    ax: Axes,
    places: np.ndarray,
    areas: np.ndarray,
    drawn: np.ndarray,
    numbers: np.ndarray,
) -> None:
    """Numbers stars, each at the nearest spot that covers no star and no other number.

    `areas` are the markers' sizes, and `drawn` marks the stars that are on the map.
    """
    ax.autoscale_view()
    # In points. The legend may yet narrow the axes, so all is taken to lie closer.
    spots = 0.8 * ax.transData.transform(places) * 72 / ax.figure.dpi
    radii = np.sqrt(areas) / 2
    middles, halves = spots[drawn], np.c_[radii, radii][drawn]
    turns = np.pi / 6 * np.array([1, 5, 11, 7, 3, 9, 0, 6, 2, 4, 8, 10])
    ways = np.c_[np.cos(turns), np.sin(turns)]
    ways /= np.abs(ways).max(1, keepdims=True)
    for number in numbers:
        half = np.array(size_of(f"#{number}", _NUMBER_POINTS)) / 2 + 1
        reach = half + radii[number] + 1
        moves = np.concatenate([ways * (reach + more) for more in range(0, 60, 10)])
        apart = np.abs(spots[number] + moves[:, None] - middles) >= halves + half
        if (free := apart.any(2).all(1)).any():
            move = moves[free.argmax()]
            middles = np.vstack([middles, spots[number] + move])
            halves = np.vstack([halves, half])
            ax.annotate(
                f"#{number}",
                places[number],
                tuple(move),
                textcoords="offset points",
                size=_NUMBER_POINTS,
                ha="center",
                va="center",
                bbox={"boxstyle": "round,pad=0.1", "color": "white", "alpha": 0.7},
                arrowprops={"arrowstyle": "-", "lw": 0.6, "shrinkB": radii[number] / 2},
            )


def _main_prototypes(
    predictor: Predictor, found: Prototypes, member: int
) -> np.ndarray:
    """Picks the prototypes to show, and returns their numbers, sorted by class.

    It takes each class's best supported prototype, then each one's second, and so on.
    Of a quantity it takes the best supported, and sorts them by value.
    """
    own = np.flatnonzero(found.members == member)
    if not len(own):
        raise InputError(
            f"member must be from 0 to {found.members.max()}; got {member}"
        )
    if found.rows.size and not found.counts.any():  # One row may show several.
        own = own[np.sort(np.unique(found.row_numbers[own, 0], return_index=True)[1])]
    if not isinstance(predictor, Classifier):
        return own[np.argsort(found.labels[own[:_MOST_PROTOTYPES]])]
    classes = np.unique(found.labels[own], return_inverse=True)[1]
    turn = np.tril(classes[:, None] == classes).sum(1)
    picked = np.argsort(turn, kind="stable")[:_MOST_PROTOTYPES]
    return own[picked[np.argsort(classes[picked], kind="stable")]]
