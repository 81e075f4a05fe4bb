"""The max-margin solver beside libsvm."""

import jax
import numpy as np

from jaxmargin import qp
from jaxmargin.experiments.benchmarks.measure import Figures, race


def speed(repeats: int) -> Figures:
    """Hard margin on 2000 x 16 Gaussian rows, split at the median of a direction."""
    figures: Figures = {}
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(2000, 16))
        along = x @ rng.normal(size=16)
        y = np.where(along > np.median(along), 1.0, -1.0)
        for name, value in _race(x, y, repeats).items():
            figures.setdefault(name, []).append(value)
    return figures


def _race(x: np.ndarray, y: np.ndarray, repeats: int) -> Figures:
    from sklearn.svm import SVC

    peer = SVC(kernel="linear", C=1e10)
    with jax.enable_x64(True):
        entrants = {"ours": lambda: qp.max_margin(x, y), "svc": lambda: peer.fit(x, y)}
        cold, warm = race(entrants, repeats)
        plane = jax.device_get(qp.max_margin(x, y))
    street = np.min(y * peer.decision_function(x)) / np.linalg.norm(peer.coef_)
    return {
        "cold_seconds": cold["ours"],
        "warm_seconds": warm["ours"],
        "svc_seconds": warm["svc"],
        "warm_speedup": warm["svc"] / warm["ours"],
        "gap": float(plane.gap),
        "svc_margin_over_ours": float(street / plane.margin),
    }
