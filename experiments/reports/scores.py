"""A trained model's scores and files, as any training script reports them."""

import functools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxmargin import Classifier, Fitted, Regressor, save
from jaxmargin._base.arrays import precision_of
from jaxmargin._base.buckets import on_padded
from jaxmargin.data.dataset import Rows, blocks, copy_rows
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.data_flags import with_full_paths
from jaxmargin.experiments.reports import held_rows, page, provenance, quantities
from jaxmargin.experiments.reports.provenance import Used
from jaxmargin.fitting import Split
from jaxmargin.fitting.holdout import Holdout
from jaxmargin.fitting.labels import labels_of
from jaxmargin.predictors.inference import (
    class_numbers,
    dtype_of,
    map_rows,
    probabilities,
)
from jaxmargin.predictors.tally import Tally

RESULTS = ("metrics.json", "flags.txt", *provenance.FILES)
FILES = (*RESULTS, "model.npz")
PARTS = {"train": "training", "validation": "validation", "test": "test"}

_MOST_PRINTED_CLASSES = 30
_CHIEF_FILES = {"Report:": page.FILE, "Model:": "model.npz", "Metrics:": "metrics.json"}
_BESIDE_THE_ERROR = {
    "majority_error": ("majority-class error", "6.2%"),
    "balanced_accuracy": ("balanced accuracy", "7.2%"),
    "log_loss": ("log loss", ".3f"),
    "auc": ("AUC", ".3f"),
    "mean_cost": ("mean cost", ".3f"),
    "one_answer_cost": ("cost of the cheapest single answer", ".3f"),
}


def measure(fitted: Fitted, whole: Split) -> dict[str, Any]:
    """Scores a predictor on all the rows, or finds the variance that axes capture.

    Every row counts once, whatever its weight, and the majority class is the training
    one. The confusion matrix is of the test rows or, without those, the training rows.
    """
    predictor = fitted.predictor
    if isinstance(predictor, Regressor):
        held = held_rows.measure(fitted.data, predictor)
        return quantities.measure(predictor, whole) | held
    if not isinstance(predictor, Classifier):
        has_shares = hasattr(predictor.model, "total_variance")
        return (
            {"captured_variance": float(predictor.shares.sum())} if has_shares else {}
        )
    data = fitted.data
    labels = data.classes.tolist() + data.test_only.tolist()
    tallies = {part: Tally(len(data.classes), len(labels)) for part in whole.parts}
    for part, tally in tallies.items():
        for block in answers(fitted, whole, part):
            tally.add(*block)
    majority = int(tallies["train"].matrix.sum(1).argmax())
    metrics: dict[str, Any] = {"train_error": None, "test_error": None}
    for part, tally in tallies.items():
        metrics |= {f"{part}_{n}": value for n, value in tally.scores(majority).items()}
    if (costs := predictor.costs) is not None:
        stakes = tallies["train"].matrix.sum(1)[: len(costs)] * costs
        metrics["costs"] = costs.tolist()
        metrics["cheapest_answer"] = labels[answer := int(stakes.argmax())]
        for part, tally in tallies.items():
            metrics |= {f"{part}_{n}": v for n, v in tally.costs(costs, answer).items()}
    shown = tallies.get("test", tallies["train"]).matrix
    metrics |= {"classes": labels, "confusion_matrix": shown.tolist()}
    return metrics | held_rows.measure(data, predictor)


def answers(fitted: Fitted, whole: Split, part: str) -> Iterator[list[np.ndarray]]:
    """Yields a part's true classes, predicted classes and probabilities, in blocks."""
    classifier = fitted.predictor
    chances = functools.partial(probabilities, classifier)
    if whole.streamed or whole.limits is not None:  # The batches are not the real rows.
        rows, mask = whole.parts[part]
        assert rows.y is not None
        for block in blocks(rows.x, len(classifier.classes)):
            if mask[block].any():
                some = Rows(x=copy_rows(rows.x, block)[mask[block]], source=rows.source)
                found = map_rows(classifier, some, classifier.schema, chances)
                yield [rows.y[block][mask[block]], *found]
        return
    batch = fitted.data.parts[part]
    x, y = np.asarray(batch.x), np.asarray(batch.y)
    for block in blocks(x, len(classifier.classes)):
        with precision_of(dtype_of(classifier.model)):
            found = on_padded(
                lambda x: (class_numbers(classifier, x), chances(x)), x[block]
            )
        yield [y[block], *found]


def one_of_each_group(whole: Split) -> np.ndarray:
    """Returns a mask over the test rows that picks one row of each group."""
    (rows, tested), holdout = whole.parts["test"], whole.holdout
    if whole.dataset.test is not None or holdout is None:
        holdout = Holdout.of(rows, labels_of(rows), whole.dataset.literal)
    return holdout.one_of_each(np.flatnonzero(tested), np.random.default_rng(0))


def curve_name(name: str, at_kept_epoch: float | None, score: float | None) -> str:
    """Names a curve by epoch, adding "_in_training" if it is not the model's score.

    The curve may differ from the saved model's `score`, since training weights its
    rows, may look at only a sample, and comes before calibration. The longer name keeps
    a reader from taking one figure for the other.
    """
    if score is None or at_kept_epoch is None:
        return name
    return name + "_in_training" * (
        not math.isclose(at_kept_epoch, score, abs_tol=1e-5)
    )


def score_line(title: str, found: dict[str, Any]) -> str:
    """Puts a tally's scores on one line.

    Args:
      title: What to call the error.
      found: From `Tally.scores`.

    Returns:
      The line, without the scores that do not apply.
    """
    cells = [f"{title:<17}{found['error']:7.2%}"] + [
        f"{words} {found[name]:{form}}"
        for name, (words, form) in _BESIDE_THE_ERROR.items()
        if found.get(name) is not None
    ]
    return "   ".join(cells)


def warn_if_no_better(rows: str, found: dict[str, Any]) -> None:
    """Warns of a model that does no better than always answering the majority class.

    Args:
      rows: What to call the rows.
      found: From `Tally.scores`. Rows that are all of that class give no warning.
    """
    if (
        found.get("mean_cost") is not None
    ):  # More errors may then be the better bargain.
        if found["mean_cost"] >= found["one_answer_cost"] > 0:
            cli.log(
                f"warning: the model costs {found['mean_cost']:.3f} on the {rows}, and "
                f"always giving one answer only {found['one_answer_cost']:.3f}"
            )
    elif found["error"] >= found["majority_error"] > 0:
        cli.log(
            f"warning: the model does no better than the majority class: it errs on "
            f"{found['error']:.2%} of the {rows}, and always answering that class on "
            f"{found['majority_error']:.2%}"
        )


def print_scores(metrics: dict[str, Any]) -> None:
    """Prints what `measure` found."""
    if "captured_variance" in metrics:
        print(f"The axes capture {metrics['captured_variance']:.2%} of the variance.")
    if "train_r2" in metrics:
        quantities.print_scores(metrics)
        held_rows.warn(metrics)
    if "confusion_matrix" not in metrics:
        return
    parts = {
        part: {n: metrics.get(f"{part}_{n}") for n in ("error", *_BESIDE_THE_ERROR)}
        for part in PARTS
        if f"{part}_rows" in metrics
    }
    for part, found in parts.items():
        print(score_line(f"{part.capitalize()} error", found))
    warn_if_no_better(f"{PARTS[part]} rows", found)
    held_rows.warn(metrics)
    labels = [str(label) for label in metrics["classes"]]
    if len(labels) > _MOST_PRINTED_CLASSES:
        print(f"\nThe confusion matrix of {len(labels)} classes is in metrics.json.")
        return
    part = "training" if metrics["test_error"] is None else "test"
    print(f"\nConfusion matrix of the {part} rows (a row for each true class):")
    table = [["", *labels]] + [
        [label, *map(str, row)]
        for label, row in zip(labels, metrics["confusion_matrix"], strict=True)
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for row in table:
        print("  ".join(cell.rjust(w) for cell, w in zip(row, widths, strict=True)))


def as_json(metrics: dict[str, Any]) -> dict[str, Any]:
    """Turns NumPy's arrays and numbers into Python's, and NaN or infinity into None."""
    text = json.dumps(metrics, default=lambda array: array.tolist())
    return json.loads(text, parse_constant=lambda _: None)


def write_results(
    folder: Path,
    options: Any,
    metrics: dict[str, Any],
    tables: str | None = None,
    *,
    used: Sequence[Used] = (),
    mesh: Mesh | None = None,
) -> None:
    """Writes the `RESULTS` of every run, and any Markdown tables as `tables.md`."""
    text = json.dumps(metrics, indent=1, ensure_ascii=False)
    (folder / "metrics.json").write_text(text + "\n", encoding="utf-8")
    flags = cli.repeated_flags(options) | {
        "data_digest": [each.digest for each in used]
    }
    (folder / "flags.txt").write_text(cli.flag_lines(flags), encoding="utf-8")
    provenance.write(folder, used, mesh)
    if tables is not None:
        (folder / "tables.md").write_text(tables + "\n", encoding="utf-8")


def write_run(
    folder: Path, options: Any, fitted: Fitted, data: Split, metrics: dict[str, Any]
) -> None:
    """Writes the `FILES` that every training script has."""
    save(folder / "model.npz", fitted.predictor)
    options = with_full_paths(options)
    used = [Used.of(options.data, data)]
    write_results(folder, options, metrics, used=used, mesh=fitted.plan.mesh)


def print_files(out: Path, files: Iterable[str]) -> None:
    """Says where a run's results are: those of its script's `files` that it wrote."""
    written = [name for name in files if name != "flags.txt" and (out / name).exists()]
    print()
    for title, name in _CHIEF_FILES.items():
        if name in written:
            print(f"{title:<9}{out / name}")
            written.remove(name)
    figures = [name for name in written if name.endswith(".png")]
    others = [name for name in written if name not in figures]
    for title, names in (("Figures:", figures), ("Also:", others)):
        if names:
            print(f"{title:<9}{', '.join(names)} in {out}")
