"""The encoding, and the settings that are measured on the rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmargin import Batch, InputError, prototypes
from jaxmargin.prototypes.presets import measure_locality
from jaxmargin.prototypes.ramps import fit_encoding

CELLS = st.one_of(st.integers(-3, 3), st.floats(-1e6, 1e6, width=32), st.just(np.nan))


def batch(x, y):
    return Batch(x=np.float32(x), y=np.int32(y), weight=np.ones(len(y)), index=None)


@given(st.lists(CELLS, min_size=2, max_size=60), st.integers(1, 16))
def test_units_are_centred_and_bounded_and_the_rank_keeps_the_order(cells, n_ramps):
    x = np.float32(cells)[:, None]
    encoding = fit_encoding(x, np.arange(len(x)) % 2, np.zeros(1, int), n_ramps)
    units = encoding.apply(x, np)
    np.testing.assert_allclose(units.mean(1), 0, atol=1e-5)
    assert np.abs(encoding.apply(np.float32([[-3e38], [3e38]]), np)).max() <= 1
    assert encoding.marks_gap.any() == np.isnan(x).any()
    present = np.sort(x[~np.isnan(x)])
    rank = encoding.rank @ encoding.apply(present[:, None], np)
    assert (np.diff(rank) > -1e-4).all()
    if len(np.unique(present.round(3))) > 2:
        assert rank.std() == pytest.approx(1, abs=1e-3)


def test_a_threshold_gets_a_steep_ramp_and_noise_gets_none(rng):
    x = rng.normal(size=(3000, 2)).astype(np.float32)
    y = (x[:, 0] > 0.37).astype(int)
    e = fit_encoding(x, y, np.arange(2), 8)
    cuts = (e.rank == 0) & (e.low < e.high)
    sides = x[y == 0, 0].max(), x[y == 1, 0].min()
    assert [*zip(e.feature[cuts], e.low[cuts], e.high[cuts], strict=True)] == [
        (0, *sides)
    ]


def test_what_only_rows_outside_the_sample_have_still_gets_units():
    whole = np.zeros((50, 2), np.float32)
    whole[-1] = 1, np.nan
    e = fit_encoding(whole[:10], np.arange(10) % 2, np.arange(2), 4, whole=whole)
    assert e.apply(whole[-1:], np).sum() == 2 and not e.apply(whole[:1], np).any()


def test_overlap_is_not_local_but_repeated_rows_and_fine_detail_are(rng):
    x = rng.normal(size=(600, 2))
    y = (x[:, 0] + rng.normal(size=600) > 0).astype(int)
    assert measure_locality(x, y) == 0
    twice = np.r_[:600, :300]
    assert measure_locality(x[twice], y[twice]) == 1
    assert measure_locality(x, np.floor(2 * x).sum(1).astype(int) % 2) == 1


def test_sizes_go_by_the_shape(rng):
    def config(n, d, n_classes):
        rows = batch(rng.normal(size=(n, d)), np.arange(n) % n_classes)
        return prototypes.configure(rows, locality=0)

    (small, few), (large, _) = config(40, 2, 2), config(70_000, 2, 2)
    assert few.steps >= 100 and large.epochs < small.epochs
    assert small.prototypes_per_class < large.prototypes_per_class
    assert small.batch_size < large.batch_size
    assert config(400, 2, 20)[0].dimensions > small.dimensions
    assert len(config(40, 1024, 2)[1].encoding.low) <= 5 * 1024


@pytest.mark.parametrize(
    "setting",
    [
        {"members": 0},
        {"ramps": 1.5},
        {"locality": 2},
        {"penalty": -1},
        {"batch_size": 0},
    ],
    ids=str,
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=f"^{next(iter(setting))} must be"):
        prototypes.configure(batch(np.eye(4), [0, 1, 0, 1]), **setting)
