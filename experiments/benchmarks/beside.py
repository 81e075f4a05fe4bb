"""Jobs that are timed here, and beside another Python that has jaxmargin installed.

That may have another JAX, or another release. It runs this file as a script, so the
jobs use only the library's public names.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

Times = dict[str, float]

_OTHER = "JAXMARGIN_OTHER_PYTHON"


def first_fits(repeats: int) -> dict[str, Times]:
    """A process's first fit on 500 x 20, here and in $JAXMARGIN_OTHER_PYTHON."""
    return _in_each(["first_prototypes", "first_tvq"], repeats)


def jobs(repeats: int) -> dict[str, Times]:
    """Signals, `partial_fit`, 200 classes and 16 tables, in those two Pythons."""
    return _in_each(["signals", "partial_fit", "many_classes", "tables"], repeats)


def _in_each(names: list[str], repeats: int) -> dict[str, Times]:
    """The medians. The two take turns, and each job has a new process."""
    pythons = {"here": sys.executable, "other": os.environ.get(_OTHER)}
    runs: dict[str, list[Times]] = {}
    for name in names * repeats:
        for place, python in pythons.items():
            if python:
                command = python, "-P", __file__, name
                said = subprocess.run(command, check=True, stdout=subprocess.PIPE)
                runs.setdefault(f"{name}, {place}", []).append(json.loads(said.stdout))
    return {
        name: {key: statistics.median(run[key] for run in own) for key in own[0]}
        for name, own in runs.items()
    }


def _timed(f: Callable[[], object]) -> Times:
    wall, cpu = time.perf_counter(), time.process_time()
    f()
    return {
        "seconds": time.perf_counter() - wall,
        "cpu_seconds": time.process_time() - cpu,
    }


def _first_fit(name: str) -> Times:
    from sklearn.datasets import make_classification

    from jaxmargin import estimators

    x, y = make_classification(500, 20, n_informative=6, random_state=0)
    return _timed(functools.partial(getattr(estimators, name)().fit, x, y))


def _files(folder: str, pattern: str) -> list[Path]:
    return sorted(Path(os.environ["JAXMARGIN_DATA"], folder).glob(pattern))


def _signals() -> Times:
    """The mean time of a second fit."""
    from jaxmargin import estimators, io

    each = []
    for data in map(io.load_data, _files("signals", "*_TRAIN.ts")):
        x = data.train.x.reshape(-1, *data.schema.signal_shape or ())
        model = estimators.TVQClassifier(invariance="signal", random_state=0)
        fit = functools.partial(model.fit, x, data.train.y)
        fit()
        each.append(_timed(fit))
    return {key: statistics.mean(own[key] for own in each) for key in each[0]}


def _clusters(classes: int, d: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """So many rows of each class, each class near a subspace of its own."""
    rng, y = np.random.default_rng(0), np.arange(classes).repeat(rows)
    vectors = rng.normal(size=(classes, 7, d)) * 2.5 / d**0.5
    along = np.insert(rng.normal(size=(classes, rows, 6)), 0, 1, axis=2)
    return (along @ vectors).reshape(-1, d) + rng.normal(size=(len(y), d)), y


def _partial_fit() -> Times:
    """100 classes of 384 features, of which each call brings 100 rows each of 20."""
    from jaxmargin.estimators import TVQClassifier

    (x, y), model = _clusters(100, 384, 125), TVQClassifier(random_state=0)
    tested = np.arange(len(y)) % 5 == 0
    parts = np.split(np.flatnonzero(~tested), 5)
    times = _timed(lambda: [model.partial_fit(x[rows], y[rows]) for rows in parts])
    return times | {"accuracy": model.score(x[tested], y[tested])}


def _many_classes() -> Times:
    """TVQ's warm `predict` of 20,000 rows, with 200 classes of 20 features."""
    from jaxmargin.estimators import TVQClassifier

    x, y = _clusters(200, 20, 100)
    model = TVQClassifier(random_state=0, epochs=1).fit(x[::5], y[::5])
    runs = [_timed(functools.partial(model.predict, x)) for _ in range(6)]
    return min(runs, key=lambda run: run["seconds"])


def _tables() -> Times:
    """The prototypes' fit and prediction on each of more-tables, in one process."""
    import jax
    import pandas as pd

    from jaxmargin.estimators import PrototypeClassifier

    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: events.append(event)
    )

    def one(table: pd.DataFrame) -> None:
        x, y = table.iloc[:, :-1], table.iloc[:, -1]
        tested = np.arange(len(y)) % 10 < 3
        PrototypeClassifier(random_state=0).fit(x[~tested], y[~tested]).predict(
            x[tested]
        )

    tables = [*map(pd.read_csv, _files("more-tables", "*.csv*"))]
    times = _timed(lambda: [*map(one, tables)])
    return times | {"programs": sum("backend_compile" in event for event in events)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    known: dict[str, Callable[[], Times]] = {
        "first_prototypes": functools.partial(_first_fit, "PrototypeClassifier"),
        "first_tvq": functools.partial(_first_fit, "TVQClassifier"),
        "signals": _signals,
        "partial_fit": _partial_fit,
        "many_classes": _many_classes,
        "tables": _tables,
    }
    print(json.dumps(known[sys.argv[1]]()))
