"""Held-out rows are really new: by group, by time, and never copies of others."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmargin
from jaxmargin import InputError, TrainingWarning, io
from jaxmargin.data.copies import find_copies
from jaxmargin.fitting import split_for
from jaxmargin.fitting.prepare import load_parts
from jaxmargin.learners.tvq.trials import folds_of
from jaxmargin.prototypes.learner import left_out

FRACTIONS = {"test_fraction": 0.25, "validation_fraction": 0.2}
FRACTIONS["calibration_fraction"] = 0.2


def dataset(x, y, **more):
    schema = io.Schema(n_features=x.shape[1])
    return io.Dataset(train=io.Rows(x=x, y=y, **more), schema=schema)


def sides(split):
    """A number for each row: the part that it is in."""
    masks = [*(mask for _, mask in split.parts.values()), split.aside]
    np.testing.assert_array_equal(np.sum(masks, 0), 1)
    return np.argmax(masks, 0)


def are_whole(groups, parts):
    return pd.Series(parts).groupby(groups).nunique().max() == 1


def patients(rng, n=150, visits=8, signal=0.0):
    """Near copies of each patient's row. Without a signal, labels are coin flips."""
    y, who = rng.integers(2, size=n), np.repeat(np.arange(n), visits)
    x = rng.normal(size=(n, 6)) + signal * y[:, None]
    return x[who] + rng.normal(0, 0.01, (len(who), 6)), y[who], who


@given(st.integers(0, 9999), st.integers(12, 60), st.booleans())
def test_groups_stay_whole_and_every_class_is_trained_on(seed, n_groups, timed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(n_groups, size=300)
    y, time = (groups + (rng.random(300) < 0.2)) % 3, rng.random(300) if timed else None
    rows = dataset(rng.normal(size=(300, 2)), y, groups=groups.astype(str), time=time)
    split = split_for("qp", rows, seed=seed, **FRACTIONS)
    assert are_whole(groups, sides(split))
    train = split.parts["train"][1]
    assert timed or set(y[train]) == {0, 1, 2}
    assert are_whole(groups[train], split.holdout.lots(np.flatnonzero(train)))


def test_a_rare_class_has_its_share_of_the_test_groups(rng):
    x, _, who = patients(rng, 200, 3)
    y = (who < 8).astype(int)
    for seed in range(10):
        split = split_for(
            "qp", dataset(x, y, groups=who), seed=seed, test_fraction=0.25
        )
        assert np.bincount(y[split.parts["test"][1]]).tolist() == [144, 6]


@given(st.integers(0, 9999))
def test_by_time_each_part_is_later_than_all_that_shaped_the_model(seed):
    rng = np.random.default_rng(seed)
    x, y, day = (
        rng.normal(size=(400, 2)),
        np.arange(400) % 2,
        rng.integers(80, size=400),
    )
    split = split_for("qp", dataset(x, y, time=day), seed=seed, **FRACTIONS)
    spans = pd.Series(day).groupby(sides(split)).agg(["min", "max"]).loc[[0, 1, 3, 2]]
    assert (spans["min"].to_numpy()[1:] > spans["max"].to_numpy()[:-1]).all()
    assert abs(split.sizes["test"] - 100) < 10


def test_folds_by_time_train_only_on_earlier_rows(rng):
    day = rng.permutation(120)
    dates = np.datetime64("2024-01-01") + day.astype("timedelta64[D]")
    x, y = rng.normal(size=(120, 2)), day % 2
    folds = io.make_folds(x, y, weight=1 + day, time=dates, n_folds=3, dtype=float)
    for end, pair in zip((90, 60, 30), folds, strict=True):
        train, held = (set(np.asarray(rows.weight) - 1) - {-1} for rows in pair)
        assert (train, held) == (set(range(end)), set(range(end, end + 30)))


def test_too_few_groups_or_times_are_named(rng):
    x, y = rng.normal(size=(40, 2)), np.arange(40) % 2
    with pytest.raises(InputError, match=r"in 2 group.*test_fraction=0"):
        split_for("qp", dataset(x, y, groups=y), test_fraction=0.25)
    with pytest.raises(InputError, match="at 1 different time"):
        split_for("qp", dataset(x, y, time=0 * y), test_fraction=0.25)


def repeated(rng, x, times=3):
    rows = rng.permutation(np.repeat(np.arange(len(x)), times))
    return x[rows], rng.integers(2, size=len(x))[rows], rows


COPIED = {
    "measured": lambda rng: rng.normal(size=(200, 5)),
    "one column": lambda rng: rng.normal(size=(200, 1)),
    "rounded": lambda rng: rng.normal(size=(300, 3)).round(1),
    "categories": lambda rng: rng.integers(5, size=(300, 7)),
    "gaps": lambda rng: np.where(
        rng.random((99, 6)) < 0.2, np.nan, rng.random((99, 6))
    ),
    "mostly zeros": lambda rng: np.c_[rng.random(99), rng.random((99, 9)) < 0.01],
}


@pytest.mark.parametrize("kind", COPIED)
def test_copies_stay_on_one_side(kind, rng):
    x, y, original = repeated(rng, COPIED[kind](rng))
    assert are_whole(original, sides(split_for("qp", dataset(x, y), **FRACTIONS)))
    for _, held in io.make_folds(x, y, weight=1.0 + original, dtype=float):
        counts = np.bincount(np.asarray(held.weight, int))[1:]
        assert set(counts) == {0, 3}


def test_a_rare_class_that_was_oversampled_is_found(rng):
    rows = np.r_[np.arange(1000), rng.integers(30, size=900)]
    x = rng.integers(20, size=(1000, 5))
    np.testing.assert_array_equal(find_copies(x[rows], 1 * (rows < 30)), rows)


def test_copies_under_other_names_join_their_groups(rng):
    x, y, who = patients(rng, 60, 2)
    twice = dataset(np.tile(x, (2, 1)), np.tile(y, 2), groups=np.r_[who, who + 60])
    assert are_whole(np.tile(who, 2), sides(split_for("qp", twice, **FRACTIONS)))


def test_a_few_copies_of_measured_rows_are_found(rng):
    rows = np.r_[np.arange(36), np.arange(9)]
    found = find_copies(rng.normal(size=(36, 3))[rows], rows % 2)
    np.testing.assert_array_equal(found, rows)


def test_copies_do_not_chain_groups_together(rng):
    x, y, _ = repeated(rng, rng.normal(size=(400, 3)))
    who = np.arange(1200) // 8
    split = split_for("qp", dataset(x, y, groups=who), test_fraction=0.25)
    assert split.sizes["test"] == 304


def test_what_time_does_to_a_split_is_told(rng):
    x, day = rng.normal(size=(200, 2)), np.arange(200)
    y = np.where(day < 190, day % 2, 2)

    def warnings_of(y, time):
        return split_for("qp", dataset(x, y, time=time), test_fraction=0.25).warnings

    assert (
        "latest rows, which are held out, have the class '2'" in warnings_of(y, day)[0]
    )
    assert "95% of the rows are test rows" in warnings_of(day % 2, day >= 10)[0]
    with pytest.raises(InputError, match="leaves one class"):
        warnings_of(y // 2, day)


def related(rng):
    shared = rng.normal(size=(1000, 1))
    return np.digitize(2 * shared + rng.normal(size=(1000, 6)), [-2, -1, 1, 2])


def spending(rng, otherwise):
    spend = np.where(rng.random(1000) < 0.3, otherwise, rng.random(1000))
    return np.c_[spend, rng.integers(2, size=1000), rng.integers(4, size=1000)]


BY_CHANCE = {
    "dense": lambda rng: rng.integers(3, size=(1000, 4)),
    "sparse": lambda rng: rng.integers(10, size=(1000, 4)),
    "dummies": lambda rng: np.eye(5)[rng.integers(5, size=(1000, 5))].reshape(1000, -1),
    "counts": lambda rng: rng.poisson(0.3, (1000, 10)),
    "related": related,
    "often zero": lambda rng: spending(rng, 0),
    "often missing": lambda rng: spending(rng, np.nan)[:, ::-1],
    "idle": lambda rng: rng.normal(size=(1000, 4)) * (rng.random((1000, 1)) < 0.7),
}


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("kind", BY_CHANCE)
def test_rows_that_repeat_by_chance_are_split_as_distinct_rows_are(kind, noisy, rng):
    x = BY_CHANCE[kind](rng)
    total = x[:, :2].sum(1) + noisy * rng.normal(size=1000)
    y = 1 * (total > total.mean())
    assert len(np.unique(np.nan_to_num(x), axis=0)) < 970
    found, expected = (
        sides(split_for("qp", dataset(rows, y), **FRACTIONS))
        for rows in (x, rng.normal(size=x.shape))
    )
    np.testing.assert_array_equal(found, expected)


def test_rows_can_be_said_to_stand_alone(rng):
    x, y, original = repeated(rng, rng.normal(size=(100, 3)))
    alone = dataset(x, y, groups=np.full(300, np.nan))
    numbered = split_for("qp", dataset(x, y, groups=np.arange(300)), **FRACTIONS)
    assert are_whole(original, sides(numbered))
    for rows in (alone, dataclasses.replace(dataset(x, y), literal=True)):
        assert not are_whole(original, sides(split_for("qp", rows, **FRACTIONS)))


def test_a_learners_own_splits_keep_groups_whole(rng):
    x, y, who = patients(rng)
    data = load_parts(split_for("tvq", dataset(x, y, groups=who)))
    masks = [*folds_of(data, rng)[0], *left_out(np.asarray(data.train.lot), 8)]
    assert len(masks) == 5 + 8
    assert all(mask.any() and are_whole(who, mask) for mask in masks)


def test_a_class_of_one_group_is_never_left_out(rng):
    x, y, who = patients(rng, 40, 4)
    y = np.where(who == 3, 2, y)
    data = load_parts(split_for("tvq", dataset(x, y, groups=who)))
    masks = [
        *folds_of(data, rng)[0],
        *left_out(np.asarray(data.train.lot), 17),
    ]
    np.testing.assert_array_equal(np.sum(masks, 0), 2 * (y < 2))


@pytest.mark.parametrize("learner", ["prototypes", "tvq"])
def test_patients_with_coin_flips_get_no_confidence(learner, rng):
    x, y, who = patients(rng)
    new = patients(rng, 500, 1)[0]
    fitted = jaxmargin.fit(learner, dataset(x, y, groups=who))
    assert fitted.predictor.predict_proba(new).max(1).mean() < 0.65


def test_a_guarantee_counts_groups(rng):
    x, y, who = patients(rng)
    with pytest.warns(TrainingWarning, match="^38 groups set aside cannot show"):
        promise = {"target_error": 0.05, "guarantee": 0.9}
        model = jaxmargin.fit("qp", dataset(x, y, groups=who), **promise).predictor
    assert model.rejected(patients(rng)[0]).all()
    assert model.set_aside.n_rows == 38


def test_a_guarantee_holds_for_new_groups():
    misses, kept = [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x, y, who = patients(rng, 1200, 5, signal=0.9)
        promise = {"target_error": 0.1, "guarantee": 0.9, "seed": seed}
        with warnings.catch_warnings(action="ignore", category=TrainingWarning):
            model = jaxmargin.fit("qp", dataset(x, y, groups=who), **promise).predictor
        x, y, _ = patients(rng, 4000, 1, signal=0.9)
        taken = ~model.rejected(x)
        misses.append((model.predict(x) != y)[taken].sum() > 0.1 * taken.sum())
        kept.append(taken.mean())
    assert sum(misses) <= 3 and np.mean(kept) > 0.4
