"""How often the hold-out and sample-compression bounds cover a tree's true error."""

import numpy as np

from jaxmargin import trees
from jaxmargin.experiments.benchmarks.measure import Figures


def simulate(seed: int, train: int, test: int, fresh: int) -> dict[str, float]:
    """Grows a FAT tree on a wedge with 5% label noise, and bounds it at δ = 0.05.

    The true error is measured on `fresh` other rows.
    """
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, (train + test + fresh, 2))
    y = (np.abs(x[:, 0]) - 0.4 < x[:, 1]) ^ (rng.random(len(x)) < 0.05)
    result = trees.fit(x[:train], y[:train], seed=seed, preset="fat")
    assert result.fat is not None
    wrong = np.split(np.asarray(result.tree.predict(x)) != y, [train, train + test])
    return {
        "true_error": float(wrong[2].mean()),
        "training_error": float(wrong[0].mean()),
        "holdout": trees.holdout_bound(int(wrong[1].sum()), test).value or np.nan,
        "compression": trees.compression_bound(result.fat, wrong[0]).value or np.nan,
    }


def coverage(repeats: int) -> Figures:
    """The share of simulated samples in which each bound is at least the true error."""
    figures = {}
    for train in (250, 2500):
        draws = [simulate(seed, train, 250, 100_000) for seed in range(100 * repeats)]
        found = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
        truth = found.pop("true_error")
        figures[f"{train}_rows"] = {"median_true_error": float(np.median(truth))} | {
            name: {
                "median": float(np.median(v)),
                "coverage": float(np.mean(v >= truth)),
            }
            for name, v in found.items()
        }
    return figures
