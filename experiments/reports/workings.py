"""The sections of a page that say what a classifier goes by, and their figures."""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np

from jaxmargin import Classifier
from jaxmargin.certify.tangents import Centred
from jaxmargin.data.dataset import blocks
from jaxmargin.experiments.common.cli import log
from jaxmargin.experiments.reports import explanations
from jaxmargin.experiments.reports.finished import Run
from jaxmargin.experiments.reports.page import Block, Words, pictures
from jaxmargin.fitting.feeds import gather
from jaxmargin.fitting.splits import SAMPLE_ROWS
from jaxmargin.predictors.effects import effects_of, some_rows
from jaxmargin.predictors.inference import gives_probabilities
from jaxmargin.prototypes.summary import GROUP_ROWS
from jaxmargin.tangent import TangentModel
from jaxmargin.tangent.subspaces import UNUSED
from jaxmargin.trees import Tree

FILES = "effects.csv", "effects.png", "centroids.png", "tree.png", *explanations.FIGURES

_RARE = "(rare)"


def draw_model(run: Run) -> None:
    """Draws the model's own figures, where it has any."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_axes
    from jaxmargin.plots.trees import Diagram

    shown = run.classifier if run.shows_rows else _discreet(run)
    if explanations.has_summary(shown):
        rows, used = run.data.parts["train"]
        rows = rows.take(used)
        labels = run.data.labels(np.asarray(rows.y))
        explanations.draw_model(run.folder, shown, rows, run.data.schema, labels)
    elif isinstance(shown.model, Tree):
        with saved_axes(run.folder / "tree.png", Diagram.of(shown).inches) as ax:
            plots.plot_tree(shown, ax=ax)
    elif isinstance(shown.model, TangentModel) and np.max(shown.model.labels) != UNUSED:
        with saved_axes(run.folder / "centroids.png", (8, 6)) as ax:
            plots.plot_centroids(shown, ax)


def _discreet(run: Run) -> Classifier:
    """The classifier to draw, without the parts that describe only a few rows."""
    model, schema = run.classifier.model, run.classifier.schema
    if schema.levels:
        rows, used = run.data.parts["train"]
        counts = sum((rows.x[b][used[b]] == 1).sum(0) for b in blocks(rows.x))
        pairs = zip(schema.levels, np.ravel(counts) >= GROUP_ROWS, strict=True)
        levels = tuple(level if common else level and _RARE for level, common in pairs)
        schema = dataclasses.replace(schema, levels=levels)
    if explanations.has_summary(run.classifier) and (groups := model.summary.groups):
        few = np.asarray(groups.counts)[:, None] < GROUP_ROWS
        groups = dataclasses.replace(
            groups, typical=np.where(few, np.nan, groups.typical)
        )
        summary = dataclasses.replace(model.summary, groups=groups)
        model = dataclasses.replace(model, summary=summary)
    elif isinstance(model, TangentModel):
        few = (_rows_won(run) < GROUP_ROWS) | (
            run.metrics["training_rows_in_model"] > 0
        )
        if hidden := np.sum(few & (np.asarray(model.labels) != UNUSED)):
            log(
                f"The figures leave out {hidden} centroid(s) that could show single "
                "rows; `examples=1` draws them."
            )
        labels = jax.device_put(np.where(few, UNUSED, model.labels))
        model = dataclasses.replace(model, labels=labels)
    return dataclasses.replace(run.classifier, model=model, schema=schema)


def _rows_won(run: Run) -> np.ndarray:
    """How many different training rows each tangent model is the nearest to."""
    own, x = Centred(run.classifier.model), np.asarray(run.fitted.data.train.x)
    x = np.unique(x[some_rows(*x.shape)], axis=0)
    outputs = own.vectors[..., 0].size
    nearest = [own.project(x[b] - own.origin)[0].argmin(1) for b in blocks(x, outputs)]
    return np.bincount(np.concatenate(nearest), minlength=len(own.labels))


def influences(run: Run) -> Iterator[Block]:
    """Which columns matter, and how."""
    rows = run.rows_of("train")
    yield from pictures(
        run.folder,
        relevance="Each column's share of what decides an answer. It is measured on "
        f"{run.rows_of('train', SAMPLE_ROWS)}. Columns that say the same thing share "
        "their part.",
        tree=f"The top of the tree, with counts of {rows}. A row goes left if the "
        "condition holds.",
    )
    schema = run.data.schema
    is_table = not (schema.image_shape or schema.signal_shape)
    if (
        run.options.figures
        and is_table
        and (run.data.target or gives_probabilities(run.classifier))
    ):
        yield from _effects(run)


def _effects(run: Run) -> Iterator[Block]:
    from matplotlib.figure import Figure

    from jaxmargin import plots
    from jaxmargin.plots import axes

    (rows, used), schema = run.data.parts["train"], run.data.schema
    numbers = np.flatnonzero(used)
    rows = gather(rows, numbers[some_rows(len(numbers), schema.n_features)])
    least = 1 if run.shows_rows else GROUP_ROWS
    found = effects_of(run.classifier, rows, schema, None, least)
    if not found.strengths:
        return
    explanations.write_effects(run.folder, found)
    figure = plots.plot_effects(found, figure=Figure())
    axes.save_figure(figure, run.folder / "effects.png")
    yield from pictures(
        run.folder,
        effects="The columns that move the answers most. "
        f"At each point, {run.rows_of('train', found.n_rows)} were all given that "
        "value, and kept their other values. Grey bars show where the training rows "
        "lie. This is how the model behaves, and not what causes what. Where columns "
        "go together, some of the changed rows are unlike real ones.",
    )


def prototypes(run: Run) -> Iterator[Block]:
    """What is typical of each class and, on request, some single rows."""
    rows = run.rows_of("train")
    yield from pictures(
        run.folder,
        prototypes="The main prototypes of the ensemble's first member. Each stands "
        f"for a group among {rows}, and its support is that group's share of them."
        + " Its name begins with its prediction." * bool(run.data.target)
        + " Its name begins with its most probable class, which the costs may overrule."
        * (getattr(run.classifier, "costs", None) is not None),
        centroids=f"The middle of each of the model's prototypes, learned from {rows}.",
    )
    if not run.shows_rows:
        model = run.classifier
        has_any = explanations.has_summary(model) or isinstance(
            model.model, TangentModel
        )
        if has_any and run.options.figures:
            yield Words(
                f"Prototypes and categories of fewer than {GROUP_ROWS} training rows "
                "are not described."
            )
        return
    yield from pictures(
        run.folder,
        map="The training rows, or an even selection of up to 4,000, in the two "
        "directions in which the model spreads them most.",
        regions=f"The tree's regions, with {rows}.",
        explanations=f"The closest calls among {run.rows_of(run.part)}.",
    )
