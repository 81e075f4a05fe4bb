"""The model's sums, against loops over members, prototypes and units in float64."""

import dataclasses

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

from jaxmargin import InputError, make_batch, prototypes
from jaxmargin.prototypes.medians import Medians
from jaxmargin.prototypes.ramps import fit_encoding

RNG = np.random.default_rng(0)
X = RNG.normal(size=(64, 5)).astype(np.float32)
X[:, 3:] = np.eye(2)[RNG.integers(2, size=64)]
X[::7, 1] = X[::9, 3] = X[::9, 4] = np.nan
Y = np.arange(64) % 3
GROUPS = np.array([0, 1, 2, 3, 3])


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


ENCODING = fit_encoding(X, Y, GROUPS, 4)
MODEL = prototypes.Model(
    encoding=ENCODING,
    members=prototypes.Members(
        ranks=normal(5, 2, 3),
        units=normal(len(ENCODING.low), 2, 3),
        scales=normal(4, 2),
        prototypes=normal(3, 2, 4, 3),
    ),
    log_prior=np.log([0.5, 0.3, 0.2], dtype=np.float32),
    sharpness=np.float32(0.8),
    steepness=np.float32(1.5),
)


def moves(row):
    """Where each feature moves one row: (features, members, dimensions)."""
    e, own, found = ENCODING, MODEL.members, np.zeros((5, 2, 3))
    for u, j in enumerate(e.feature):
        if e.marks_gap[u]:
            value = np.isnan(row[j]) - e.mean[u]
        elif np.isnan(row[j]) or e.low[u] == e.high[u]:
            continue
        else:
            value = np.interp(row[j], [e.low[u], e.high[u]], [0, 1]) - e.mean[u]
        direction = own.units[u] + e.rank[u] * own.ranks[j]
        found[j] += value * own.scales[GROUPS[j]][:, None] * direction
    return found


def logits_at(z):
    squares = ((MODEL.members.prototypes - z[:, None]) ** 2).sum(-1)
    return 1.5 * (MODEL.log_prior + 0.8 * logsumexp(-squares / 2, axis=2).mean(1))


def test_probabilities_follow_from_the_distances():
    expected = softmax([logits_at(moves(row).sum(0)) for row in X], axis=1)
    np.testing.assert_allclose(MODEL.probabilities(X), expected, atol=1e-5)
    np.testing.assert_array_equal(MODEL.predict(X), expected.argmax(1))


def test_a_contribution_is_the_margins_slope_along_that_features_move():
    for row, pair, margin, parts in zip(
        X, *map(np.asarray, MODEL.contributions(X)), strict=True
    ):
        own = moves(row)
        z = own.sum(0)
        assert pair.tolist() == np.argsort(-logits_at(z))[:2].tolist()
        assert margin == pytest.approx(-np.diff(logits_at(z)[pair])[0], abs=1e-4)
        slopes = [logits_at(z + 1e-6 * m) - logits_at(z - 1e-6 * m) for m in own]
        expected = np.array(slopes)[:, pair] @ [1, -1] / 2e-6
        np.testing.assert_allclose(parts, expected, atol=1e-3)


def test_the_summary_agrees_with_a_search_of_all_the_rows():
    weight = np.where(np.arange(64) < 6, 0, 1 + Y * np.arange(64) / 64)
    prior = np.log(np.bincount(Y, weight) / weight.sum()).astype(np.float32)
    model = dataclasses.replace(MODEL, log_prior=prior)
    data = dataclasses.replace(make_batch(X, Y, weight), groups=tuple(GROUPS))
    summary = prototypes.summarise(model, data, 2).summary
    np.testing.assert_allclose(summary.support.sum(2).T, [np.exp(prior)] * 2, 1e-5)
    np.testing.assert_array_equal(summary.rows, X[summary.numbers])
    leaders = summary.groups.leaders
    shown = summary.numbers[summary.nearest[tuple(leaders.T)]]
    assert (Y[shown] == leaders[:, :1]).all() and shown.min() >= 6
    parts = np.asarray(model.contributions(X)[2]) @ np.eye(4)[GROUPS]
    sizes = weight @ np.abs(parts)
    np.testing.assert_allclose(summary.relevance, sizes / sizes.sum(), atol=1e-5)


def test_medians_and_commonest_values_agree_with_pandas():
    x = X[:41].astype(float)
    x[:, 2] = x[:, 2] > 1
    typical, spread = Medians(x, [[3, 4]]).of(np.arange(40))
    frame = pd.DataFrame(x[:40])
    numbers = frame[[0, 1]].quantile([0.25, 0.5, 0.75], interpolation="midpoint")
    np.testing.assert_allclose(typical[:2], numbers.iloc[1])
    np.testing.assert_allclose(spread[:2], numbers.iloc[2] - numbers.iloc[0])
    for own in [2], [3, 4]:
        shares = frame[own].value_counts(normalize=True, dropna=False)
        assert tuple(typical[own]) == shares.index[0]
        np.testing.assert_allclose(spread[own], 1 - shares.iloc[0])
    assert Medians(x, []).of(np.arange(41))[0][0] not in x[:, 0]  # Nor of an odd count.


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        ({"log_prior": np.zeros(2)}, "do not fit together"),
        ({"sharpness": np.float32("nan")}, "not finite"),
        (
            {"encoding": dataclasses.replace(ENCODING, feature=ENCODING.feature + 1)},
            "outside",
        ),
    ],
)
def test_a_damaged_model_is_refused(damage, cause):
    MODEL.validate()
    with pytest.raises(InputError, match=cause):
        dataclasses.replace(MODEL, **damage).validate()


def test_a_step_keeps_the_members_apart_and_ignores_rows_without_weight():
    data = make_batch(X, Y, np.arange(64) >= 6)
    config, hyper = prototypes.configure(data, members=2, epochs=10, penalty=0)
    first = prototypes.init(jax.random.key(0), data, config, hyper)
    step = jax.jit(prototypes.step, static_argnums=2)

    def train(state, data):
        for _ in range(3):
            state, info = step(state, data, config, hyper)
        return jax.tree.leaves(jax.device_get(state.model.members)), float(info.loss)

    usual, loss = train(first, data)
    assert loss < step(first, data, config, hyper)[1].loss
    spoilt = make_batch(np.where(np.arange(64)[:, None] < 6, 1e9, X), Y, data.weight)
    jax.tree.map(np.testing.assert_array_equal, train(first, spoilt)[0], usual)

    scales = np.asarray(first.model.members.scales) * np.float32([1, 3])
    members = dataclasses.replace(first.model.members, scales=scales)
    moved = dataclasses.replace(
        first, model=dataclasses.replace(first.model, members=members)
    )
    for a, b in zip(train(moved, data)[0], usual, strict=True):
        np.testing.assert_array_equal(a[:, 0], b[:, 0])
        assert not np.allclose(a[:, 1], b[:, 1])
