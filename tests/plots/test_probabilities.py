"""The figures of a classifier's probabilities, against scikit-learn's curves."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.calibration import calibration_curve

from jaxmargin.plots import probabilities as plots

RNG = np.random.default_rng(0)
CHANCES = RNG.dirichlet([2, 2, 2], 600).round(2)  # With ties.
Y = (CHANCES.cumsum(1)[:, :2] < RNG.random((600, 1))).sum(1)
CLASSES = np.array(["a", "b", "c"])


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_roc_curve_is_of_the_rarer_class(ax):
    y, chances = np.minimum(Y, 1), np.c_[CHANCES[:, 0], 1 - CHANCES[:, 0]]
    plots.plot_roc(y, chances, CLASSES[:2], ax)
    expected = metrics.roc_curve(y == 0, chances[:, 0], drop_intermediate=False)
    np.testing.assert_allclose(ax.lines[0].get_data(), expected[:2])


def test_each_class_has_its_precision_against_recall(ax):
    plots.plot_precision(Y, CHANCES, CLASSES, ax)
    assert len(ax.lines) == 3
    for number, line in enumerate(ax.lines):
        expected = metrics.precision_recall_curve(number == Y, CHANCES[:, number])
        np.testing.assert_allclose(
            line.get_xydata()[:0:-1, ::-1].T, np.array(expected[:2])[:, :-1]
        )


def test_reliability_agrees_with_the_calibration_curve(ax, rng):
    said = rng.random(600) ** 1.5
    y = 1 * (rng.random(600) < said)
    plots.plot_reliability(y, 0 * y, np.c_[1 - said, said], CLASSES[:2], ax)
    shares, means = calibration_curve(y, said, n_bins=10, strategy="uniform")
    np.testing.assert_allclose(np.array(ax.lines[0].get_data(), float), [means, shares])


def test_reliability_goes_by_the_given_label_and_merges_small_bins(ax):
    guess = np.full(15, 2)
    plots.plot_reliability(Y[:15], guess, CHANCES[:15], CLASSES, ax)
    expected = [[CHANCES[:15, 2].mean(), np.mean(Y[:15] == 2)]]
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected)
