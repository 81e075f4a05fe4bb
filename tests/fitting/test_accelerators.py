"""Every program that fits and predictions compile, as it would be for a GPU."""

import re

import jax
import numpy as np
import pytest
from sklearn.datasets import make_classification

import jaxmargin as jm
from jaxmargin._base import programs
from jaxmargin.learners import LEARNERS

X, Y = make_classification(300, 16, n_informative=6, class_sep=2, random_state=0)
CASES = {name: (name, {}) for name in LEARNERS} | {
    "accurate": ("tvq", {"preset": "accurate", "models_per_class": 2, "n_tangents": 2}),
    "signals": ("tvq", {"invariance": "signal", "warps": 1.0}),
    "fat": ("tree", {"preset": "fat"}),
}


@pytest.fixture
def lowered(monkeypatch):
    """Gathers each program's text for CUDA, while the CPU runs it."""
    texts, make = [], programs._jitted_copy

    def spy(f, static, level):
        jitted, seen = make(f, static, level), []

        def call(*arguments, **named):
            if not seen:
                seen.append(jitted.trace(*arguments, **named))
                texts.append(seen[0].lower(lowering_platforms=("cuda",)).as_text())
            return jitted(*arguments, **named)

        call.trace = jitted.trace
        return call

    programs._known_options()
    monkeypatch.setattr(programs, "_jitted_copy", spy)
    monkeypatch.setattr(programs, "_KEPT", {})
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    programs._forget_traces()
    yield texts
    programs._forget_traces()


@pytest.mark.parametrize("case", CASES)
def test_it_lowers_for_cuda_with_products_at_full_precision(case, lowered):
    name, settings = CASES[case]
    settings = settings | ({"epochs": 2} if LEARNERS[name].step else {})
    y = {"gha": None, "regression": X[:, 0] * X[:, 1]}.get(name, Y)
    x = X[:, None] if case == "signals" else X
    predictor = jm.fit(name, x, y, **settings).predictor
    many = np.tile(X, (40, 1))
    predictor.transform(many) if y is None else predictor.predict(many)

    text = "\n".join(lowered)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert products or case == "tree"  # That grows in NumPy, and sums along each path.
    assert not [p for p in products if "f32" in p and "HIGHEST" not in p]
    if name in ("prototypes", "regression"):
        adds = re.findall(
            r'"stablehlo.scatter"(?:.*\n){1,2}.*stablehlo.add .*f32', text
        )
        assert not adds


def test_the_loop_over_batches_has_a_known_length(lowered):
    """Only the loop over epochs asks for a number that the host gave."""
    jm.fit("prototypes", X, Y, epochs=1, members=2)
    [text] = [own for own in lowered if "@jit__epochs" in own]
    main = re.search(r"func.func public @main\((.*?)\) ->", text)[1]
    assert main.count("tensor<i32>") == 3  # The epochs, the step, and Adam's count.
