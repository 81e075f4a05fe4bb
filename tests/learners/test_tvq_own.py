"""A user's own invariance or loss, and signals, in the estimator and the scripts."""

import json
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from jaxmargin import InputError, load, save
from jaxmargin._base.containers import FUNCTIONS
from jaxmargin.estimators import TVQClassifier

MODULE = """
import jax.numpy as jnp, jaxmargin

@jaxmargin.stored("ownlab.level")
def level(row, amounts):
    return row + 50 * amounts[0]

def hinge(margins, theta):
    return jnp.maximum(theta - margins, 0)
"""


def test_the_theta_loss_as_a_function_trains_the_same_model(iris, tmp_path):
    def hinge(margins, theta):
        return jnp.maximum(theta - margins, 0)

    own, named = (
        TVQClassifier(loss=loss, theta=0.5, epochs=3).fit(*iris)
        for loss in (hinge, "theta")
    )
    save(tmp_path / "m", own.classifier_)
    found, x = load(tmp_path / "m"), iris[0][::10]
    np.testing.assert_allclose(
        found.predict_proba(x), named.predict_proba(x), atol=1e-3
    )
    np.testing.assert_allclose(
        found.certified_radius(x), named.certified_radius(x), 1e-2
    )


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"loss": lambda m, t: m.mean()}, "not their sum or mean"),
        ({"loss": lambda m, t: m}, "never slopes down"),
        ({"loss": lambda m, t: -jnp.log(m)}, "not finite at a margin"),
        ({"loss": lambda m: -m}, r"\(margins, theta\)"),
        ({"loss": "nowhere:f"}, "no module 'nowhere'"),
        ({"invariance": "sound"}, "one of none, image, signal"),
        ({"invariance": "image"}, "needs images"),
        ({"invariance": "signal", "scaling": "per_feature"}, "per_channel"),
    ],
)
def test_a_faulty_setting_is_named(settings, cause, iris):
    with pytest.raises(InputError, match=cause):
        TVQClassifier(**settings).fit(*iris)


def test_scripts_find_functions_in_the_current_folder(
    command, refused, monkeypatch, rng
):
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("ownlab.py").write_text(MODULE)
    y = np.arange(104) % 2
    x = np.eye(8)[y] + rng.normal(0, 50, (104, 1)) + rng.normal(0, 0.05, (104, 8))
    np.savez("d.npz", x_train=x[:4], y_train=y[:4], x_test=x[4:], y_test=y[4:])
    for learner, flags in {
        "tvq": "--loss=ownlab:hinge --warps=1 --epochs=5 --nocalibrate",
        "neighbours": "--two_sided",
    }.items():
        line = (
            f"train --learner={learner} --data=d.npz --invariance=ownlab:level {flags}"
        )
        assert command(*line.split(), f"--out={learner}")[0] == 0
        assert json.loads(Path(learner, "metrics.json").read_bytes())["test_error"] == 0
    line = (
        "sweep --data=iris --loss=ownlab:hinge,theta --theta=0.2 --epochs=1 --folds=2"
    )
    assert "ownlab:hinge" in command(*line.split(), "--models_per_class=1")[1]
    del sys.modules["ownlab"], FUNCTIONS["ownlab.level"]
    assert command("predict", "--model=tvq", "--data=d.npz")[0] == 0
    predict = "predict", "--model=neighbours", "--data=d.npz"
    assert "the function 'ownlab.level'" in refused(*predict)
    assert "0.00%" in command(*predict, "--invariance=ownlab:level")[2]


def test_channels_in_any_units_are_signals_from_file_to_explanation(command, rng):
    y, steps = np.arange(60) % 2, np.arange(32)
    waves = np.sin((0.5 + 0.5 * y[:, None]) * steps + rng.uniform(0, 7, (60, 1)))
    x = np.stack([1e-3 * waves, 1e4 + 100 * rng.normal(size=(60, 32))], axis=1)
    np.savez("d.npz", x_train=x[:20], y_train=y[:20], x_test=x[20:], y_test=y[20:])
    line = "tvq --data=d.npz --invariance=signal --warps=1 --epochs=10 --out=run"
    assert command(*line.split())[0] == 0
    metrics = json.loads(Path("run/metrics.json").read_bytes())
    assert metrics["test_error"] < 0.1 and "activity" in metrics["preprocessing"]
    assert command("predict", "--model=run", "--data=d.npz", "--explain=why")[0] == 0
    with np.load("why/explanations.npz") as found:
        np.testing.assert_allclose(found["input"], x[20:], rtol=1e-4, atol=1e-7)
