import itertools

import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxmargin import margins, plots
from jaxmargin.io import Schema
from jaxmargin.predictors.explanations import Explanation


def new_axes():
    return Figure(figsize=(9, 4.4), layout="constrained").subplots()


def explanation(x, labels=("a", "b"), **schema):
    n = len(x)
    return Explanation(
        input=x,
        models=np.zeros((n, 2), int),
        labels=np.tile(labels, (n, 1)),
        reconstructions=np.stack([x, x / 2], axis=1),
        distances=np.ones((n, 2)),
        schema=Schema(n_features=x[0].size, **schema),
    )


def test_a_colour_image_keeps_its_colours():
    x = np.broadcast_to([255.0, 102, 0], (2, 4, 4, 3))
    ax = plots.plot_explanation(explanation(x, image_shape=(4, 4, 3)), ax=new_axes())
    np.testing.assert_allclose(ax.images[0].get_array()[2, 2], [1, 0.4, 0, 1])


@pytest.mark.parametrize("shape", [(8, 8), (24, 8)])
def test_long_captions_do_not_overlap_and_show_the_truth(shape, rng):
    labels = "WWWWWWWWWWWWWWWWWWWWWWWW", "a long name with $dollars$ in it"
    found = explanation(rng.random((10, *shape)), labels, image_shape=shape)
    ax = plots.plot_explanation(found, ax=new_axes(), truth=["cat"] * 10)
    ax.figure.draw_without_rendering()
    texts = ax.get_xticklabels()
    boxes = [text.get_window_extent() for text in texts]
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    assert all("cat" in text.get_text() for text in texts)


def test_signals_are_curves_with_a_cell_for_each_channel(rng):
    x = rng.normal(size=(3, 2, 20))
    ax = plots.plot_explanation(
        explanation(x, signal_shape=(2, 20)), [1], ax=new_axes()
    )
    assert len(ax.lines) == 6 and not ax.images
    # The axis points down, so a higher value is a lower number.
    assert np.corrcoef(ax.lines[3].get_ydata(), x[1, 1])[0, 1] == pytest.approx(-1)


def test_the_rejection_plot_reaches_the_chosen_rate():
    curves = {"test": margins.rejection_curve(np.arange(100.0), np.arange(100) > 2)}
    assert plots.plot_rejection(curves, new_axes()).get_xlim()[1] < 0.1
    assert plots.plot_rejection(curves, new_axes(), chosen=0.8).get_xlim()[1] > 0.8
