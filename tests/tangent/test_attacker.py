import numpy as np
import pytest
from scipy.optimize import minimize

from jaxmargin import InputError
from jaxmargin.estimators import TVQClassifier
from jaxmargin.tangent.attacker import Attacker


@pytest.mark.parametrize("norm", [2.0, np.inf])
def test_the_worst_move_is_what_scipy_finds(norm, rng):
    x, slope, gain = rng.random(8), rng.normal(size=8), rng.uniform(0.5, 2, 8)
    ends = {"low": np.zeros(8), "high": np.ones(8)}
    move, square = Attacker(reach=0.4, gain=gain, norm=norm, **ends).worst_move(
        x, slope
    )
    room = np.clip(np.c_[-x, 1 - x] / gain[:, None], -0.4, 0.4)
    ball = [{"type": "ineq", "fun": lambda v: 0.16 - v @ v}] * (norm == 2)
    best = minimize(lambda v: slope @ (gain * v), 0 * x, bounds=room, constraints=ball)
    np.testing.assert_allclose(0.4 * move, gain * best.x, atol=2e-3)
    assert square == pytest.approx(np.sum(move**2))


def test_training_for_a_norm_certifies_more_in_it(rng):
    """One strong feature withstands the maximum norm, and many weak ones do not."""
    y = np.arange(256) % 2
    x = rng.normal(0, 0.1, (256, 20)) + np.outer(2 * y - 1, [1] + [0.3] * 19)

    def median(**threat):
        model = TVQClassifier(
            1, 0, preset="robust", calibrate=False, epochs=40, **threat
        )
        return np.median(model.fit(x, y).certified_radius(x, np.inf))

    assert median(radius=0.6, norm=np.inf) > 1.5 * median(radius=0.6)
    with pytest.raises(InputError, match="needs a `radius`"):
        median(norm=np.inf)
    with pytest.raises(InputError, match="is outside the `bounds`"):
        median(radius=0.6, bounds=(0, 1))
