"""What the train script reports of any learner: its scores, settings and curves."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import Fitted
from jaxmargin.experiments.reports import explanations, scores
from jaxmargin.fitting import Split
from jaxmargin.fitting.record import TIE_BREAK, score_names

FIGURES = ("errors.png",)
TABLES = explanations.OF_A_MODEL

_NAMED_COLUMNS = 5


def measure(fitted: Fitted, whole: Split) -> dict[str, Any]:
    """The entries of `metrics.json`. What is not finite becomes null."""
    found, kept, history = scores.measure(fitted, whole), fitted.progress.kept_epoch, {}
    for name, curve in sorted(fitted.progress.history.items()):
        if not name.endswith(TIE_BREAK):
            values = [v if np.all(np.isfinite(v)) else None for v in curve.tolist()]
            final = found.get(name.replace(".", "_"))
            history[scores.curve_name(name, values[kept], final)] = values
    if explanations.has_summary(fitted.predictor):
        found["relevance"] = fitted.predictor.relevance()
    return found | {
        "scores": _own_scores(fitted, found),
        "epochs": fitted.plan.epochs,
        "kept_epoch": fitted.progress.kept_epoch,
        "config": _plain(fitted.config),
        "hyper": _plain(fitted.hyper),
        "details": _plain(fitted.details),
        "history": history,
    }


def _own_scores(fitted: Fitted, final: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """What the learner's own `score` says of each part, if it has one.

    A score that the saved model's `final` ones have too takes its value from them.
    """
    plan, found = fitted.plan, {}
    for part in plan.parts if plan.learner.score else ():
        given = plan.score(fitted.state, part)
        own = _plain({name: given[name] for name in score_names(given)})
        found[part] = own | _plain({n: final.get(f"{part}_{n}") for n in own})
    return found


def _plain(fields: Any) -> dict[str, Any]:
    """Keeps the fields of a dict or a dataclass that hold text or one finite number."""
    if dataclasses.is_dataclass(fields):
        fields = vars(fields)
    found = {}
    for name, value in fields.items() if isinstance(fields, dict) else ():
        if hasattr(value, "item") and not np.ndim(value):
            value = value.item()
        if isinstance(value, int | str) or (
            isinstance(value, float) and np.isfinite(value)
        ):
            found[str(name)] = value
    return found


def print_scores(metrics: dict[str, Any]) -> None:
    """Prints what `measure` found."""
    epochs = "epoch {kept_epoch} of {epochs}, " * bool(metrics["epochs"])
    print(f"{{learner}}: {epochs}{{train_seconds:.1f}} s\n".format(**metrics))
    for part, named in metrics["scores"].items():
        # The line of errors has those that it knows.
        new = {
            n: value for n, value in named.items() if metrics.get(f"{part}_{n}") is None
        }
        if own := [f"{name} {value:.4g}" for name, value in new.items()]:
            print(f"{part.capitalize() + ' scores':<19}{', '.join(own)}")
    scores.print_scores(metrics)
    if relevance := metrics.get("relevance"):
        names = sorted(relevance, key=relevance.get, reverse=True)[:_NAMED_COLUMNS]
        listed = ", ".join(f"{name} {relevance[name]:.0%}" for name in names)
        print(f"\nThe most relevant columns: {listed}")


def write_tables(folder: Path, fitted: Fitted) -> None:
    """Writes the `TABLES`, if the model can describe itself."""
    if explanations.has_summary(fitted.predictor):
        explanations.write_model_tables(folder, fitted.predictor)


def draw(folder: Path, fitted: Fitted) -> None:
    """Draws the first score of each part by epoch, if the learner has steps."""
    history, progress = fitted.progress.history, fitted.progress
    keys = (key.partition(".") for key in history)
    name = next((n for part, _, n in keys if part == "train" and n != TIE_BREAK), "")
    names = {part: f"{part}.{name}" for part in fitted.data.parts}
    if errors := {part: history[n] for part, n in names.items() if n in history}:
        from jaxmargin import plots
        from jaxmargin.plots.axes import saved_axes

        with saved_axes(folder / "errors.png") as ax:
            kept = None if progress.best is None else progress.best_epoch
            plots.plot_errors(errors, kept, ax)
            if name != "error":  # It need not be a rate.
                ax.yaxis.set_major_formatter("{x:g}")
                ax.set_ylabel(name, parse_math=False)
                ax.autoscale(axis="y")
