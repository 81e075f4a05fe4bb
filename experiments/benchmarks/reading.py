"""How reading a table and `predict` grow with its rows, columns and classes."""

import contextlib
import io
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

import jaxmargin
from jaxmargin.experiments import predict
from jaxmargin.experiments.benchmarks.measure import Figures, race

_BASE = {"rows": 20_000, "columns": 20, "classes": 20}


def growth(repeats: int) -> Figures:
    """A CSV of 20,000 x 20 with 20 classes, and then with ten times each of those."""
    base = _measure(repeats, **_BASE)
    figures: Figures = {"base": base}
    for name, size in _BASE.items():
        found = _measure(repeats, **_BASE | {name: 10 * size})
        for job in ("read", "predict"):
            found[f"{job}_growth"] = found[f"{job}_seconds"] / base[f"{job}_seconds"]
        figures[f"ten_times_the_{name}"] = found
    return figures


def _measure(repeats: int, rows: int, columns: int, classes: int) -> Figures:
    """`predict`'s memory is taken on an .npy, so that it does not include the table."""
    import pandas as pd

    rng = np.random.default_rng(0)
    y = np.arange(rows) % classes
    x = 3 * rng.normal(size=(classes, columns))[y] + rng.normal(size=(rows, columns))
    frame = pd.DataFrame(x.round(4)).add_prefix("x").assign(label=y)
    with tempfile.TemporaryDirectory() as name:
        table, array = Path(name, "rows.csv"), Path(name, "rows.npy")
        frame[: 20 * classes].to_csv(table, index=False)
        dataset = jaxmargin.io.load_data(table)
        fitted = jaxmargin.fit("tvq", dataset, models_per_class=1, n_tangents=2)
        jaxmargin.save(Path(name, "model.npz"), fitted.predictor)
        frame.to_csv(table, index=False)
        np.save(array, x)

        def label(data: Path) -> None:
            out = f"{name}/labels.csv"
            flags = predict.Options(model=name, data=str(data), out=out, overwrite=True)
            sink = io.StringIO()
            with contextlib.redirect_stdout(sink), contextlib.redirect_stderr(sink):
                predict.run(flags)

        entrants = {
            "read_seconds": lambda: jaxmargin.io.load_data(table),
            "pandas_seconds": lambda: pd.read_csv(table),
            "predict_seconds": lambda: label(table),
        }
        return race(entrants, repeats)[1] | {
            "file_megabytes": table.stat().st_size / 1e6,
            "read_megabytes": _most_megabytes(entrants["read_seconds"]),
            "predict_megabytes": _most_megabytes(lambda: label(array)),
        }


def _most_megabytes(f: Callable[[], object]) -> float:
    tracemalloc.start()
    try:
        f()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
