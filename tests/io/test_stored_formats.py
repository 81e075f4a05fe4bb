"""Files of each format version still open. Never write those in version_1/ again."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from handmade import quick_radius

import jaxmargin
from jaxmargin import io, tangent
from jaxmargin.tangent import tvq

FOLDER = Path(__file__).parent / "version_1"
ANSWERS = json.loads((FOLDER / "answers.json").read_bytes())
ROW = np.arange(48)
X = np.sin(np.outer(ROW + 1, np.arange(1, 17))) + np.outer(ROW % 2, np.arange(16) % 3)
FRAME = pd.DataFrame(X[:, :3]).add_prefix("f").assign(kind=list("uvw") * 16)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_model_gives_the_answers_that_it_gave_when_saved(name):
    model = jaxmargin.load(FOLDER / f"{name}.npz")
    rows = FRAME if model.schema.levels else X
    for method, expected in ANSWERS[name].items():
        found = getattr(model, method)(rows[: len(expected)])
        if method == "predict":
            assert found.tolist() == expected
        elif method == "certified_radius":  # It may tighten, and never shrinks.
            assert (found > np.array(expected) - 1e-3).all()
            np.testing.assert_allclose(found, expected, rtol=0.1)
            quick = quick_radius(model, rows[: len(expected)])
            np.testing.assert_allclose(quick, expected, atol=1e-3)
        else:
            np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_checkpoint_goes_on_from_its_step():
    data = jaxmargin.make_batch(X, ROW % 2)
    config, hyper = tangent.configure(data, n_tangents=1, epochs=4, batch_size=16)
    start = tvq.init(jax.random.key(0), data, config, hyper)
    checkpoint = io.Checkpoint(FOLDER / "checkpoint.npz")
    saved = checkpoint.restore(start, config=config, hyper=hyper)
    resumed, _ = jaxmargin.run(tvq.step, saved, data, config, hyper, 2)
    assert (saved.step, resumed.step) == (6, 12)
    assert 0 < np.abs(resumed.model.vectors - saved.model.vectors).max() < 0.2
