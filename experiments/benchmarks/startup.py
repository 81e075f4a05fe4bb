"""How long a first run takes, and how many programs a process compiles and keeps."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from jaxmargin._base.programs import memory_maps
from jaxmargin.experiments.benchmarks.measure import (
    Figures,
    compilations,
    in_new_process,
    peak_megabytes,
    timed,
)

ESTIMATORS = (
    "PrototypeClassifier",
    "TVQClassifier",
    "MarginTreeClassifier",
    "MaxMarginClassifier",
    "HebbianPCA",
)
_SHAPES = 300

_FLOOR = "import jax; jax.jit(lambda x: x + 1)(1.0).block_until_ready()"
_LAUNCH = (
    "import sys; from jaxmargin.experiments.launcher import main; sys.exit(main())"
)
_FOLDS = """
from sklearn.datasets import make_classification
from sklearn.model_selection import cross_val_score
from {} import {} as Classifier
x, y = make_classification(500, 20, n_informative=6, random_state=0)
cross_val_score(Classifier(), x, y, cv=5, error_score="raise")
"""


def cold(repeats: int) -> Figures:
    """Wall time of a new process with an empty cache, in seconds and in floors.

    A floor is the time to import JAX and compile one trivial program.
    """
    jobs = {
        "floor": [_FLOOR],
        "tvq": [_LAUNCH, "tvq", "--out=run"],
        "predict": [_LAUNCH, "predict", "--model=run", "--data=digits", "--out=a.csv"],
    }
    for module, name in (
        ("jaxmargin.estimators", "TVQClassifier"),
        ("jaxmargin.estimators", "PrototypeClassifier"),
        ("sklearn.ensemble", "RandomForestClassifier"),
    ):
        jobs[f"5 folds, {name}"] = [_FOLDS.format(module, name)]
    rounds = [_one_round(jobs) for _ in range(repeats)]
    seconds = {name: statistics.median(each[name] for each in rounds) for name in jobs}
    floors = {name: took / seconds["floor"] for name, took in seconds.items()}
    return {"seconds": seconds, "floors": floors}


def _one_round(jobs: Mapping[str, Sequence[str]]) -> dict[str, float]:
    def run(arguments: Sequence[str], folder: str, cache: Path) -> float:
        command = sys.executable, "-c", *arguments
        cache.mkdir(mode=0o700)
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
        return timed(
            lambda: subprocess.run(
                command, cwd=folder, env=env, check=True, capture_output=True
            )
        )[0]

    with tempfile.TemporaryDirectory() as folder:
        return {
            name: run(arguments, folder, Path(folder, f"cache{i}"))
            for i, (name, arguments) in enumerate(jobs.items())
        }


def programs(repeats: int) -> Figures:
    """Programs compiled by a first fit on 500 x 20, and by a second on 510 rows."""
    return {name: in_new_process(_two_fits, name) for name in ESTIMATORS}


def _two_fits(name: str) -> list[int]:
    from jaxmargin import estimators

    rng, counts = np.random.default_rng(0), []
    x, y = rng.normal(size=(510, 20)), np.arange(510) % 2
    x[:, :3] += y[:, None]
    for n in (500, 510):
        with compilations() as compiled:
            getattr(estimators, name)().fit(x[:n], y[:n])
        counts.append(len(compiled))
    return counts


def many_shapes(repeats: int) -> Figures:
    """The most memory maps and memory of a process that fits 300 different shapes."""
    jobs = {"prototypes": ESTIMATORS[:1], "the others": (*ESTIMATORS[1:], "sweep")}
    return {job: in_new_process(_fit_shapes, names) for job, names in jobs.items()}


def _fit_shapes(names: Sequence[str]) -> Figures:
    """The jobs take turns. Each fits, predicts, and learns on if it can."""
    from jaxmargin import estimators, io, sweep

    rng, maps = np.random.default_rng(0), 0
    for i in range(_SHAPES):
        name, y = names[i % len(names)], np.arange(200 + i) % 3
        x = rng.normal(size=(len(y), 4 + i))
        x[:, :3] += 3 * np.eye(3)[y]
        if name == "sweep":
            grid = sweep.grid(theta=[0.1, 0.3], epochs=2)
            sweep.run("tvq", io.make_folds(x, y, n_folds=2), grid)
        else:
            model = getattr(estimators, name)().fit(x, y)
            if hasattr(model, "partial_fit"):
                model.partial_fit(x, y)
            getattr(model, "predict" if hasattr(model, "predict") else "transform")(x)
        maps = max(maps, memory_maps())
    return {"maps": maps, "megabytes": peak_megabytes()}
