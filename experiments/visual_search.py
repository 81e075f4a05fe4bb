"""Runs the experiments of Cohen and Ruppin's visual-search model, and draws them.

A condition of your own is NAME:TARGETS:DISTRACTORS[:SLOPE], with / between the items,
and people's slope in ms an item if it is known. An item is SHAPE@ANGLE, in degrees
clockwise. A shape alone is upright, and an angle alone is of the last shape named, or
else of a bar. The shapes are bar, T, L, cross, noncross, curve, and those of --images.

Examples:
  jaxmargin visual_search
  jaxmargin visual_search --exact_pca --seeds=20
  jaxmargin visual_search --conditions=A,B,G,E,C,steep:10:-50/50 --noise=0.1
  jaxmargin visual_search --conditions=TL:T@0/180:L@0/90 --grid=3x3 --set_sizes=3,6,9
  jaxmargin visual_search --conditions=pets:cat:dog@0/90 --images=cat.png,dog.png
"""

import dataclasses
import re
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxmargin
from jaxmargin import visual_search
from jaxmargin.errors import InputError, check_choice, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import OutputFlags, flag
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import visual_search as report
from jaxmargin.experiments.reports.scores import RESULTS, print_files, write_results
from jaxmargin.experiments.studies.search_conditions import read_condition, read_shapes
from jaxmargin.gha import PRESETS
from jaxmargin.io import Scaling
from jaxmargin.plots.search_study import PAGES, display_schema, save_figures
from jaxmargin.visual_search import CONDITIONS, Design, Stimulus

FILES = (*RESULTS, "model.npz", "tables.md", *PAGES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(OutputFlags):
    """The script's flags."""

    conditions: Sequence[str] = flag(
        (), "Some of A, B, G, E and C, and any of your own. By default those five."
    )
    images: Sequence[str] = flag(
        (),
        "Image files, dark on white. Each is a shape, named as its file is without the "
        "suffix: a letter, and then letters, digits, - or _.",
    )
    parallel: Sequence[str] = flag(
        (),
        "The conditions taken as parallel, on which the measures' axes are fitted; "
        "by default A, B and G.",
    )
    serial: Sequence[str] = flag((), "Those taken as serial; by default E and C.")
    control: Sequence[str] = flag(
        (), "What the control's detector trains on; by default A, B and E."
    )
    set_sizes: Sequence[str] = flag(
        (), "Items in a display, at most one a cell; by default 4,8,12."
    )
    grid: str = flag("4x4", "The rows and columns of cells.")
    cell: str = flag("32x25", "A cell's height and width, in pixels.")
    bar_length: float = flag(17.7, "The length of any item, in pixels.")
    bar_width: float = flag(2.65, "The width of a stroke, in pixels.")
    noise: float = flag(0.0, "The deviation of pixel noise; white to black is 1.")
    train_displays: int = flag(Design.train_displays, "Training displays a group.")
    test_displays: int = flag(Design.test_displays, "Fresh displays a group.")
    q_displays: int = flag(Design.q_displays, "Fresh displays a group, for Q.")
    spectrum_displays: int = flag(
        Design.spectrum_displays, "Noise-free displays a group, for ranks and spectra."
    )
    n_components: int = flag(Design.n_components, "The axes that the detectors see.")
    preset: str = flag("default", "GHA's rule: default, or paper (Sanger's own).")
    exact_pca: bool = flag(False, "Use exact PCA in place of GHA.")
    gha_steps: int = flag(Design.gha_steps, "Batches of 32 displays for each GHA.")
    n_hidden: int = flag(Design.n_hidden, "The network's hidden units.")
    epochs: int = flag(Design.epochs, "How long the detectors train.")
    learning_rate: float = flag(Design.learning_rate, "The detectors' rate, for Adam.")
    d_prime_noise: float = flag(Design.d_prime_noise, "The pixel noise that d′ adds.")
    map_step: int = flag(
        Design.map_step, "Degrees between the difficulty map's points."
    )
    seeds: int = flag(Design.seeds, "How many times everything is drawn and trained.")
    seed: int = flag(0, "Seeds all of them.")


def make_design(options: Options) -> Design:
    """The design that the flags describe."""
    check_choice("preset", options.preset, PRESETS)
    conditions, shapes = {}, read_shapes(options.images)
    slopes: dict[str, float] = {}
    for text in options.conditions or CONDITIONS:
        name, condition, slope = read_condition(text, shapes)
        if name in conditions:
            raise InputError(f"two conditions are named {name}")
        conditions[name] = condition
        slopes |= {} if slope is None else {name: slope}
    if not all(str(size).isdecimal() for size in options.set_sizes):
        raise InputError(
            f"set_sizes looks like 4,8,12; got {','.join(options.set_sizes)}"
        )
    fields = {field.name for field in dataclasses.fields(Design)}
    settings = {name: value for name, value in vars(options).items() if name in fields}
    settings |= {
        name: settings[name] or None for name in ("parallel", "serial", "control")
    }
    settings |= {
        "conditions": conditions,
        "slopes": slopes,
        "set_sizes": tuple(map(int, options.set_sizes)) or Design.set_sizes,
        "stimulus": Stimulus(
            length=options.bar_length,
            width=options.bar_width,
            noise=options.noise,
            grid=_sides("grid", options.grid),
            cell=_sides("cell", options.cell),
        ),
        "pca": "exact" if options.exact_pca else PRESETS[options.preset],
    }
    return Design(**settings)


def _sides(name: str, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)[xX,](\d+)", text)):
        raise InputError(f"{name} looks like {getattr(Options, name)}; got '{text}'")
    return int(match[1]), int(match[2])


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`."""
    check_number("seed", options.seed, 0, 2**32 - 1)
    design = make_design(options)
    images = [str(Path(file).expanduser().absolute()) for file in options.images]
    options = dataclasses.replace(options, images=images)
    with run_folder(options, "visual_search", FILES) as (scratch, out):
        began, key = time.perf_counter(), jax.random.key(options.seed)
        findings = visual_search.run_study(key, design, report.show_progress)
        metrics = report.metrics(findings, design)
        metrics["seconds"] = time.perf_counter() - began
        schema, text = display_schema(design), report.tables(findings, design)
        pixels = np.zeros(schema.n_features)
        classifier = jaxmargin.Classifier(
            model=findings.model,
            classes=np.array(["absent", "present"]),
            scaling=Scaling(offset=pixels, gain=pixels + 1),
            schema=schema,
        )
        jaxmargin.save(scratch / "model.npz", classifier)
        write_results(scratch, options, metrics, text)
        save_figures(scratch, findings, design)
    print(text)
    print_files(out, FILES)
    return metrics


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
