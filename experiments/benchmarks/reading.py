"""How reading a table and `predict` grow with its rows, columns and classes."""

import statistics
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import jaxmargin
from jaxmargin.experiments.benchmarks.measure import Figures, in_new_process, race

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
    import pandas as pd

    rng = np.random.default_rng(0)
    y = np.arange(rows) % classes
    x = rng.normal(size=(classes, columns))[y] + rng.normal(size=(rows, columns))
    frame = pd.DataFrame(x.round(4)).add_prefix("x").assign(label=y)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        frame.to_csv(folder / "rows.csv", index=False)
        frame[: 20 * classes].to_csv(folder / "train.csv", index=False)
        dataset = jaxmargin.io.load_data(folder / "train.csv")
        fitted = jaxmargin.fit("tvq", dataset, n_models=1, n_tangents=2, epochs=1)
        jaxmargin.save(folder / "model.npz", fitted.predictor)
        entrants = {
            "read_seconds": lambda: jaxmargin.io.load_data(folder / "rows.csv"),
            "pandas_seconds": lambda: pd.read_csv(folder / "rows.csv"),
        }
        return race(entrants, repeats)[1] | in_new_process(_predict, folder, repeats)


def _predict(folder: Path, repeats: int) -> Figures:
    """Working memory is the most that is held beyond the table that has been read."""
    from jaxmargin.experiments import launcher

    flags = f"--model={folder}", f"--out={folder / 'labels.csv'}", "--overwrite"

    def predict(name: str) -> float:
        began = time.perf_counter()
        if launcher.main(["predict", f"--data={folder / name}", *flags]):
            raise RuntimeError("predict failed")
        return time.perf_counter() - began

    seconds = [predict("rows.csv") for _ in range(1 + repeats)]
    table = jaxmargin.io.load_data(folder / "rows.csv").train.x.nbytes
    tracemalloc.start()
    predict("rows.csv")
    return {
        "predict_seconds": statistics.median(seconds[1:]),
        "table_megabytes": table / 1e6,
        "working_megabytes": (tracemalloc.get_traced_memory()[1] - table) / 1e6,
    }
