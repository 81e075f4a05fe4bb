import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmargin import InputError, io
from jaxmargin.fitting.holdout import Holdout


@given(st.integers(0, 999), st.integers(2, 5), st.booleans())
def test_folds_cover_the_rows_once_and_keep_groups_or_shares(seed, n_folds, grouped):
    rng = np.random.default_rng(seed)
    y, used = rng.integers(3, size=60), rng.random(60) < 0.9
    groups = rng.integers(12, size=60) if grouped else None
    holdout = Holdout(y=y, groups=groups, named=grouped and seed % 2)
    trained, masks = np.swapaxes(holdout.folds(used, n_folds, None, rng), 0, 1)
    np.testing.assert_array_equal(trained, used & ~masks)
    np.testing.assert_array_equal(masks.sum(0), used)
    if grouped:
        assert all(masks[:, groups == g].any(1).sum() <= 1 for g in range(12))
    else:
        assert all(np.ptp(masks[:, y == c].sum(1)) <= 1 for c in range(3))


def test_each_fold_is_scaled_on_its_own_training_rows(rng):
    x, y = rng.normal(5, 3, (31, 2)), np.arange(31) % 2
    masks = Holdout(y=y).folds(y >= 0, 3, None, np.random.default_rng(0))
    folds = io.make_folds(x, y, n_folds=3)
    for (_, mask), (train, held) in zip(masks, folds, strict=True):
        expected = (x - x[~mask].mean(0)) / x[~mask].std(0)
        for rows, own in ((train, ~mask), (held, mask)):
            real = np.asarray(rows.weight) > 0
            np.testing.assert_allclose(rows.x[real], expected[own], atol=1e-5)


def test_too_few_rows_or_groups_are_named():
    with pytest.raises(InputError, match="3 rows are too few to hold out 4 folds"):
        io.make_folds(np.eye(3), [0, 1, 0], n_folds=4)
    with pytest.raises(InputError, match="2 group"):
        io.make_folds(np.eye(4), [0, 1, 0, 1], n_folds=3, groups=list("aabb"))
