"""The pages of figures that a visual-search study writes."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

from jaxmargin.data.dataset import Schema
from jaxmargin.plots import search
from jaxmargin.plots.axes import save_figure
from jaxmargin.plots.components import plot_components, plot_spectra
from jaxmargin.visual_search import displays, measures
from jaxmargin.visual_search.design import Design
from jaxmargin.visual_search.encoding import EVERY_AXIS, OWN
from jaxmargin.visual_search.study import PAPER_AXIS, POOLED, Findings, slopes_of
from jaxmargin.visual_search.trials import EACH

AXES = {
    "axis_5": "the 5th axis",
    "common_axis": "the common axis",
    "best_axis": "the best axis",
}


def display_schema(design: Design) -> Schema:
    """Returns the schema of a display that is read as one row of pixels."""
    high, wide = design.stimulus.shape
    return Schema(n_features=high * wide, image_shape=(high, wide))


def save_figures(folder: Path, findings: Findings, design: Design) -> None:
    """Writes each figure that the design allows."""
    for name, draw in PAGES.items():
        if figure := draw(findings, design):
            save_figure(figure, folder / name)


def _panels(
    rows: int, columns: int, size: tuple[float, float], **kind: Any
) -> tuple[Figure, Any]:
    figure = Figure((size[0] * columns, size[1] * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **kind)


def _middle(design: Design) -> int:
    return len(design.set_sizes) // 2


def sample_displays(designs: Mapping[str, Design]) -> Figure:
    """Draws each condition without and with its target, at the middle set size.

    `designs` maps the name of each condition to the design that has it.
    """
    tallest = max(np.divide(*design.stimulus.shape) for design in designs.values())
    figure, grid = _panels(
        2, len(designs), (1.9, 0.3 + 1.65 * np.clip(tallest, 0.4, 3))
    )
    for i, (name, design) in enumerate(designs.items()):
        task = design.conditions[name], design.stimulus, design.set_sizes
        n = design.train_displays  # A shape that is already compiled.
        images = np.asarray(displays.draw(jax.random.key(i), *task, n))
        for ax, image in zip(grid[:, i], images[_middle(design), :, 0], strict=True):
            search.plot_display(image, ax)
        grid[0, i].set_title(textwrap.fill(name, 18), size=10, parse_math=False)
    grid[0, 0].set_ylabel("No target")
    grid[1, 0].set_ylabel("Target")
    return figure


def _displays(findings: Findings, design: Design) -> Figure:
    return sample_displays(dict.fromkeys(design.conditions, design))


def fitted_on(axes: str, design: Design) -> str:
    """Says in words which conditions a trial's principal axes were fitted on."""
    special = {OWN: "the condition itself", EVERY_AXIS: "all, with every axis"}
    return special.get(axes) or ", ".join(design.members(axes))


def _axes(findings: Findings, design: Design) -> Figure:
    figure, [[ax]] = _panels(1, 1, (9, 6.2))
    plot_components(findings.model.axes.vectors, display_schema(design), ax)
    ax.set_title(
        f"Axes fitted on {fitted_on(design.reference, design)} (red +, blue -)",
        parse_math=False,
    )
    return figure


def _learning(findings: Findings, design: Design) -> Figure:
    trials = [trial for trial in findings.trials.values() if trial.kind == "network"]
    figure, grid = _panels(-(-len(trials) // 3), 3, (4.2, 3), sharey=True)
    for ax, trial in zip(grid.flat, trials, strict=False):
        search.plot_learning(trial, list(design.conditions), ax)
        who = (
            "a network each"
            if trial.trained_on == EACH
            else f"trained on {', '.join(design.members(trial.trained_on))}"
        )
        ax.set_title(
            textwrap.fill(f"PCA on {fitted_on(trial.axes, design)}; {who}", 45),
            size=10,
            parse_math=False,
        )
    for ax in grid[:, 1:].flat:
        ax.set_ylabel("")
    for ax in grid.flat[len(trials) :]:
        ax.set_axis_off()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside right upper")
    figure.suptitle("Mean and range over seeds; dashed conditions were not trained on")
    return figure


def _spectra(findings: Findings, design: Design) -> Figure:
    figure, [row] = _panels(1, len(findings.spectra), (3, 3.2), sharey=True)
    for ax, (name, spectra) in zip(row, findings.spectra.items(), strict=True):
        curves = {f"{n} items": values for n, values in spectra.items() if n != POOLED}
        plot_spectra(curves, ax, log=False)
        ax.set_title(textwrap.fill(f"{name}: {len(spectra[POOLED])} axes in all", 26))
        ax.label_outer()
    top = max(1e-9, *(ax.dataLim.ymax for ax in row))
    row[0].set_ylim(0, 1.05 * top)
    return figure


def _projections(findings: Findings, design: Design) -> Figure | None:
    if design.n_components < 3:
        return None
    encoding, middle = findings.encodings[0], _middle(design)
    last = min(PAPER_AXIS + 2, design.n_components)
    figure, grid = _panels(
        2, len(design.conditions), (3.1, 3.1), subplot_kw={"projection": "3d"}
    )
    for i, name in enumerate(design.conditions):
        y = encoding.fresh[design.reference][i, middle, :, : design.q_displays]
        best = measures.rank_axes(encoding.train[design.reference][i])[:3] + 1
        search.plot_groups(y, range(last - 2, last + 1), grid[0, i]).set_title(name)
        search.plot_groups(y, best.tolist(), grid[1, i]).set_title(f"{name}, best axes")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper right")
    figure.suptitle(f"Fresh displays of {design.set_sizes[middle]} items")
    return figure


def _surface(findings: Findings, design: Design) -> Figure:
    titles = {axis: f"On {words}" for axis, words in AXES.items()}
    if design.n_components < PAPER_AXIS:
        del titles["axis_5"]
    figure, [row] = _panels(1, len(titles), (4.8, 3.9))
    slopes = dict(zip(design.conditions, slopes_of(design), strict=True))
    for ax, (axis, title) in zip(row, titles.items(), strict=True):
        within, between = (
            findings.measures[f"{part}_{axis}"].mean(0)
            for part in ("within", "between")
        )
        search.plot_surface(within, between, slopes, ax).set_title(title)
    return figure


def _difficulty(findings: Findings, design: Design) -> Figure:
    figure, grid = _panels(2, 2, (5, 4.2))
    labels = {"d_prime": "d′ on the learned axes", "affine_margin": "Affine margin"}
    titles = {"at": "Distractors at one angle", "around": "Distractors at ± the angle"}
    for row, (measure, label) in zip(grid, labels.items(), strict=True):
        for ax, (family, title) in zip(row, titles.items(), strict=True):
            values = findings.maps[measure][family]
            search.plot_map(values, findings.angles, label, ax).set_title(title)
    figure.suptitle("Predicted difficulty of a bar among bars: dark is hard")
    return figure


PAGES = {
    "displays.png": _displays,
    "axes.png": _axes,
    "learning.png": _learning,
    "spectra.png": _spectra,
    "projections.png": _projections,
    "surface.png": _surface,
    "difficulty.png": _difficulty,
}
