import dataclasses

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

from jaxmargin import InputError, plots, sweep
from jaxmargin.experiments.benchmarks import sweep_work
from jaxmargin.experiments.benchmarks.sweep_work import any_worse, results_of

SCORES = np.array([[3.1, 2.2, 4.0, 3.3], [2.0, 1.5, 2.4, 2.9]])


def test_the_intervals_are_nadeau_and_bengios():
    best, other = results_of("loss", SCORES).summary().to_dict("records")
    for found, values in (
        ((best["low"], best["high"]), SCORES[1]),
        ((other["difference_low"], other["difference_high"]), SCORES[0] - SCORES[1]),
    ):
        error = values.std(ddof=1) * np.sqrt(1 / 4 + 60 / 180)
        assert found == pytest.approx(stats.t.interval(0.95, 3, values.mean(), error))
    assert (best["setting"], other["verdict"]) == (1, "unclear")


def test_one_fold_gives_no_interval_and_no_verdict():
    table = results_of("loss", np.array([[1.0], [9.0]])[:, [0, 0]])
    one = {
        "validation": {"loss": np.array([[[1.0]], [[9.0]]])},
        "sizes": table.sizes[:, :1],
    }
    summary = dataclasses.replace(table, **one).summary()
    assert summary[["low", "high", "difference_low"]].isna().all(axis=None)
    assert summary.verdict.tolist() == ["best", "unclear"]


def test_folds_that_agree_by_chance_do_not_give_certainty():
    summary = results_of("error", np.array([[0.0] * 3, [1 / 80] * 3])).summary()
    expected = stats.binomtest(0, 240).proportion_ci(method="wilson").high
    assert summary.high[0] == pytest.approx(expected)
    assert summary.verdict[1] == "unclear"


@pytest.mark.parametrize("n", [2, 8, 64])
@pytest.mark.parametrize("kind", [sweep_work.classifiers, sweep_work.unequal_noise])
def test_equal_settings_are_seldom_told_apart_and_a_bad_one_is(kind, n, rng):
    draws = [kind(n, 5, rng) for _ in range(60)]
    assert np.mean([any_worse(*draw) for draw in draws]) <= 0.05
    name, scores = draws[0]
    assert any_worse(name, scores + (np.arange(n) == 0)[:, None] * 8 * scores.std())


def test_a_higher_auc_is_better_and_a_fold_that_has_none_is_left_out():
    scores = np.array([[0.6, np.nan, 0.61, 0.62], [0.9, np.nan, 0.92, 0.91]])
    summary = results_of("auc", scores).summary()
    assert summary.validation_auc.tolist() == pytest.approx([0.91, 0.61])
    assert summary.verdict.tolist() == ["best", "worse"]


def test_each_data_set_has_its_own_best():
    results = results_of("loss", np.arange(12.0).reshape(4, 3)[::-1])
    settings = sweep.grid(data=["a", "b"], k=[1, 2])
    results = dataclasses.replace(results, settings=settings)
    with pytest.raises(InputError, match="select"):
        _ = results.best
    assert results.select(data="a").best == {"data": "a", "k": 2}


def test_a_figure_shows_intervals_and_says_what_it_hides(rng):
    settings = sweep.grid(a=[1, 2, 3], b=["$x$", "y"], c=range(5))
    results = results_of("loss", rng.normal(size=(30, 3)))
    results = dataclasses.replace(results, settings=settings)
    ax = plots.plot_sweep(results, "a", Figure().subplots())
    assert ax.get_title() == "Each point is the best over c"
    assert [t.get_text() for t in ax.get_legend().get_texts()] == [
        "b=$x$",
        "b=y",
        "chosen",
    ]
    best = results.summary().query("a == 1 and b == 'y'").iloc[0]
    [(_, low), (_, high)] = ax.collections[1].get_segments()[0]
    assert (low, high) == pytest.approx((best.low, best.high))
    ax = plots.plot_sweep_map(results, "a", "c", Figure().subplots())
    assert ax.get_title() == "Each cell is the best over b"


def test_a_fold_that_diverged_is_not_passed_over():
    results = results_of("error", np.array([[0.1, np.nan, 0.1]]))
    results = dataclasses.replace(
        results, diverged=np.isnan(results.validation["error"])
    )
    [row] = results.summary().to_dict("records")
    assert np.isnan(row["validation_error"]) and row["verdict"] == "diverged"
