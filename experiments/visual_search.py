"""Runs the experiments of Cohen and Ruppin's visual-search model, and draws them.

A condition of your own is NAME:TARGET:DISTRACTORS[:SLOPE], with angles in degrees from
vertical, / between the distractors, and people's slope in ms an item if it is known.

Examples:
  jaxmargin visual_search
  jaxmargin visual_search --exact_pca --seeds=20
  jaxmargin visual_search --conditions=A,B,G,E,C,steep:10:-50/50 --noise=0.1
"""

import dataclasses
import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

import jaxmargin
from jaxmargin import visual_search
from jaxmargin.errors import InputError, check_choice, check_number
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import OutputFlags, flag
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import scores as report
from jaxmargin.gha import PRESETS
from jaxmargin.io import Scaling
from jaxmargin.plots.search_study import PAGES, SCHEMA, save_figures
from jaxmargin.visual_search import CONDITIONS, SLOPES, Design, Findings, Stimulus
from jaxmargin.visual_search.study import POOLED

FILES = ("metrics.json", "model.npz", "flags.txt", *PAGES)

_MEASURES = {
    "q_axis_5": "Q on the 5th axis",
    "q_best_axis": "Q on the best axis",
    "d_prime": "d′",
    "affine_margin": "Affine margin",
    "distractor_count": "Distractor orientations",
}
_LEADING_AXES = 15


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(OutputFlags):
    """The script's flags."""

    conditions: Sequence[str] = flag(
        (), "Some of A, B, G, E and C, and any of your own. By default those five."
    )
    parallel: Sequence[str] = flag((), "The parallel pool; by default A, B and G.")
    serial: Sequence[str] = flag((), "The serial pool; by default E and C.")
    control: Sequence[str] = flag(
        (), "What the control's detector trains on; by default A, B and E."
    )
    set_sizes: Sequence[str] = flag(
        (), "Items in a display, up to 16; by default 4,8,12."
    )
    bar_length: float = flag(17.7, "In pixels. A cell is 32 high and 25 wide.")
    bar_width: float = flag(2.65, "In pixels.")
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
    conditions = {}
    slopes: dict[str, float] = {}
    for text in options.conditions or CONDITIONS:
        name, condition, slope = _condition(text)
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
            length=options.bar_length, width=options.bar_width, noise=options.noise
        ),
        "pca": "exact" if options.exact_pca else PRESETS[options.preset],
    }
    return Design(**settings)


def _condition(text: str) -> tuple[str, visual_search.Condition, float | None]:
    if text in CONDITIONS:
        return text, CONDITIONS[text], SLOPES[text]
    number = r"[-+]?(?:\d+\.?\d*|\.\d+)"
    form = rf"([^\W_][\w-]*):({number}):({number}(?:/{number})*)(?::({number}))?"
    if not (match := re.fullmatch(form, text)):
        raise InputError(
            f"a condition is one of {', '.join(CONDITIONS)}, or looks like "
            f"steep:10:-50/50 (name, target, distractors); got '{text}'"
        )
    name, target, distractors, slope = match.groups()
    angles = [float(angle) for angle in distractors.split("/")]
    condition = visual_search.make_condition(float(target), angles)
    return name, condition, None if slope is None else float(slope)


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`."""
    check_number("seed", options.seed, 0, 2**32 - 1)
    design = make_design(options)
    with run_folder(
        options.out, "visual_search", FILES, overwrite=options.overwrite
    ) as (scratch, out):
        began = time.perf_counter()
        findings = visual_search.run_study(jax.random.key(options.seed), design, _bar)
        metrics = _metrics(findings, design) | {"seconds": time.perf_counter() - began}
        pixels = np.zeros(SCHEMA.n_features)
        classifier = jaxmargin.Classifier(
            model=findings.model,
            classes=np.array(["absent", "present"]),
            scaling=Scaling(offset=pixels, gain=pixels + 1),
            schema=SCHEMA,
        )
        jaxmargin.save(scratch / "model.npz", classifier)
        report.write_metrics(scratch, metrics)
        (scratch / "flags.txt").write_text(cli.flag_file(options), encoding="utf-8")
        save_figures(scratch, findings, design)
    _print(findings, design)
    print(f"\nModel:   {out / 'model.npz'}\nMetrics: {out / 'metrics.json'}")
    print(f"Figures: {', '.join(n for n in PAGES if (out / n).exists())} in {out}")
    return metrics


def _bar(items: Iterable[Any], name: str, count: int) -> Iterable[Any]:
    return tqdm(items, name, count, mininterval=0.1 if sys.stderr.isatty() else 10)


def _leading_share(values: np.ndarray) -> float:
    return values[:_LEADING_AXES].sum() / values.sum() if len(values) else np.nan


def _metrics(findings: Findings, design: Design) -> dict[str, Any]:
    """Arrays become lists by seed, then condition. NaN and infinity become null."""
    metrics = {
        "conditions": list(design.conditions),
        "slopes": [design.slopes.get(name) for name in design.conditions],
        "trials": [
            {"axes": t.axes, "trained_on": t.trained_on, "detector": t.kind}
            | {"train_accuracy": t.train, "test_accuracy": t.test}
            | {"epochs": t.epochs, "mean_test_curve": t.curve.mean(0)}
            for t in findings.trials.values()
        ],
        "measures": findings.measures,
        "rank_correlations": findings.correlations,
        "seeds_that_separate": findings.separations,
        "least_share_of_exact_variance": [e.captured for e in findings.encodings],
        "ranks": {
            name: {size: len(values) for size, values in spectra.items()}
            for name, spectra in findings.spectra.items()
        },
        "spectra": findings.spectra,
        "maps": {"angles": findings.angles, **findings.maps},
    }
    text = json.dumps(metrics, default=lambda array: array.tolist())
    return json.loads(text, parse_constant=lambda _: None)


def _print(findings: Findings, design: Design) -> None:
    names = list(design.conditions)
    width = max(11, *(len(name) + 2 for name in names))

    def line(label: str, cells: Iterable[str]) -> None:
        print(f"{label:<28}" + "".join(cell.rjust(width) for cell in cells))

    def show(value: float, form: str) -> str:
        return "-" if np.isnan(value) else format(value, form)

    print(f"Accuracy in %, mean of {design.seeds} seed(s): fresh displays (training)")
    for kind in ("network", "perceptron"):
        line(f"\n{kind.capitalize() + ': PCA, trained on':<28}", names)
        for t in findings.trials.values():
            if t.kind == kind:
                each = t.trained_on == "each"
                who = "each" if each else "+".join(design.members(t.trained_on))
                pairs = zip(100 * t.test.mean(0), 100 * t.train.mean(0), strict=True)
                cells = (f"{a:.0f} ({show(b, '.0f'):>3})" for a, b in pairs)
                line(f"  {t.axes}, {who}", cells)
    if design.seeds > 1:
        spread = np.array([t.test.std(0, ddof=1) for t in findings.trials.values()])
        largest = 100 * spread.max() / design.seeds**0.5
        print(f"\nThe largest standard error of a fresh accuracy is {largest:.1f}.")

    print(f"\nOn the axes of the pool '{design.reference}', median over seeds")
    line("", [*names, "rank corr.", "separates"])
    slopes = (design.slopes.get(name, np.nan) for name in names)
    line("  People's slope, ms an item", (show(slope, "g") for slope in slopes))
    for measure, label in _MEASURES.items():
        cells = (show(v, ".3g") for v in np.median(findings.measures[measure], 0))
        count = findings.separations[measure]
        verdict = "-" if count is None else f"{count} of {design.seeds}"
        rho = show(findings.correlations[measure], ".2f")
        line(f"  {label}", [*cells, rho, verdict])

    line(f"\n{f'Rank (first {_LEADING_AXES} axes, %)':<28}", names)
    for size in findings.spectra[names[0]]:
        spectra = (findings.spectra[name][size] for name in names)
        cells = (f"{len(s)} ({show(100 * _leading_share(s), '.0f')})" for s in spectra)
        line(f"  {size}" + " items" * (size != POOLED), cells)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script from flags."""
    return cli.main(run, Options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main())
