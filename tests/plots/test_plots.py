import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxmargin import Classifier, margins, plots, tangent
from jaxmargin.io import Scaling, Schema
from jaxmargin.plots.axes import saved_axes


@pytest.fixture
def ax():
    return Figure().subplots()


def classifier(image_shape):
    centroids = np.array([[1.0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0]])
    return Classifier(
        model=tangent.make_model(centroids, np.ones((3, 1, 4)), [0, 1, -1]),
        classes=np.array([r"$\oops$", "猫"]),
        scaling=Scaling(offset=np.zeros(4), gain=np.ones(4)),
        schema=Schema(n_features=4, image_shape=image_shape),
    )


def test_the_margin_curve_crosses_zero_at_the_error_rate(ax):
    assert plots.plot_margins({"test": [-0.5, 0.2, 0.4, 0.9]}, 0.3, ax) is ax
    assert np.interp(0, *ax.lines[0].get_data()) == 0.25


def test_curves_show_their_data(ax):
    plots.plot_errors({"train": [0.5, 0.25]}, ax=ax)
    plots.plot_rejection({"test": margins.rejection_curve([1, 2], [False, True])}, ax)
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[0, 0.5], [1, 0.25]],
        [[0, 0.5], [0.5, 0]],
    ]


def test_centroids_are_drawn_as_ink_and_unused_models_are_not(ax):
    image = plots.plot_centroids(classifier((2, 2)), ax).images[0].get_array()
    inked = (image[..., 0] < 0.5) & (image[..., 3] > 0)
    assert np.argwhere(inked).tolist() == [[1, 1], [2, 6]]


@pytest.mark.parametrize("image_shape", [None, (2, 2), (1, 2, 2)])
@pytest.mark.parametrize("plot", [plots.plot_centroids, plots.plot_tangents])
def test_any_label_is_drawn_as_text(plot, image_shape, tmp_path):
    with saved_axes(tmp_path / "figure.png") as ax:
        plot(classifier(image_shape), ax)
    texts = [t.get_text() for t in ax.get_xticklabels() + ax.get_yticklabels()]
    assert any(text.startswith(r"$\oops$") for text in texts)
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
