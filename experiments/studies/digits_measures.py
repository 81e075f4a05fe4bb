"""What `digits_study` measures of a trained method, as plain lists and numbers."""

from typing import Any

import numpy as np

from jaxmargin import margins, tangent
from jaxmargin.experiments.studies.digits_methods import Trained
from jaxmargin.io import Prepared

REJECTED = 0.01, 0.02, 0.05, 0.1, 0.2

_POINTS = 1000  # Of a distribution, kept for a figure.
_NEAR_THETA = 0.05


def measure(
    trained: Trained, data: Prepared, wrong: np.ndarray
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns figures to average, and curves to draw. `wrong` masks the test rows."""
    assert data.test is not None
    figures: dict[str, Any] = {
        "test_error": float(wrong.mean()),
        "wrong_rows": np.flatnonzero(wrong).tolist(),
        "stored_vectors": int(trained.model.n_vectors),
    }
    curves: dict[str, Any] = {}
    if (gap := trained.gap(data.test.x)) is not None:
        curve = margins.rejection_curve(gap, ~wrong)
        curves["rejection"] = {name: _thin(a) for name, a in vars(curve).items()}
        places = np.searchsorted(curve.rejected, REJECTED, "right") - 1
        figures["error_after_rejection"] = np.asarray(curve.error)[places].tolist()
    if not (iterations := list(trained.snapshots)):
        return figures, curves
    theta = float(trained.state.theta)
    curves |= {"iterations": iterations, "theta": theta}
    shown = {*iterations[:2], iterations[len(iterations) // 5], iterations[-1]}
    for part, rows in (("test", data.test), ("train", data.train)):
        mu = {
            i: np.asarray(tangent.margins(model, rows.x, rows.y))
            for i, model in trained.snapshots.items()
        }
        curves[part] = [float(np.mean(values <= 0)) for values in mu.values()]
        curves[f"margins_{part}"] = {
            f"iteration {i}": _thin(np.sort(mu[i])) for i in sorted(shown)
        }
        ends = mu[0], mu[iterations[-1]]
        figures[f"{part}_below_theta"] = [float(np.mean(m < theta)) for m in ends]
    # The paper's theorem: the weight ends on the rows that do not get clear of θ.
    unclear = ends[1] < theta + _NEAR_THETA
    counts = np.asarray(trained.state.replicas.counts, float)[: len(unclear)]
    figures["unclear_rows"] = float(unclear.mean())
    figures["their_weight"] = float(counts @ unclear / counts.sum())
    early = np.searchsorted(iterations, iterations[-1] / 10)
    figures["early_test_error"] = curves["test"][early]
    figures["least_test_error"] = min(curves["test"])
    return figures, curves


def _thin(values: Any) -> list[float]:
    places = np.linspace(0, len(values) - 1, min(len(values), _POINTS)).round()
    return np.asarray(values, float)[places.astype(int)].round(5).tolist()
