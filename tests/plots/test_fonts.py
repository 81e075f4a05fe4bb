"""Text in any script. Private-use characters stand for one that no font has."""

import itertools

import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from jaxmargin import Classifier, plots, tangent
from jaxmargin.estimators import MarginTreeClassifier
from jaxmargin.io import Scaling, Schema
from jaxmargin.plots import fonts
from jaxmargin.plots.axes import shorten

A, B = "\U0010ff01", "\U0010ff02"


@pytest.fixture(autouse=True)
def _afresh(monkeypatch):
    manager = font_manager.fontManager
    monkeypatch.setattr(manager, "ttflist", [*manager.ttflist])
    yield
    for cached in fonts._tag, fonts._search, fonts._add_new_fonts:
        cached.cache_clear()


def picture(label, image_shape):
    """Warnings are errors here, so a glyph that is missing fails the test."""
    classifier = Classifier(
        model=tangent.make_model(np.eye(4)[:1], np.zeros((1, 0, 4)), [0]),
        classes=np.array([label]),
        scaling=Scaling(offset=np.zeros(4), gain=np.ones(4)),
        schema=Schema(n_features=4, image_shape=image_shape),
    )
    canvas = FigureCanvasAgg(Figure((3, 3), layout="constrained"))
    plots.plot_centroids(classifier, canvas.figure.subplots())
    return canvas.print_to_buffer()[0]


@pytest.mark.parametrize("image_shape", [None, (2, 2)])
def test_without_a_font_labels_differ_and_the_user_is_told(image_shape, caplog):
    assert picture(A * 30 + B, image_shape) != picture(A * 31, image_shape)
    assert f"'{A * 31}' as {fonts.readable(A * 31)}" in caplog.text


@pytest.mark.parametrize("image_shape", [None, (2, 2)])
def test_a_newly_installed_font_is_used(image_shape, tmp_path, monkeypatch, caplog):
    glyphs = {}
    for name, height in {".notdef": 100, "a": 300, "b": 700}.items():
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0))
        pen.lineTo((0, height))
        pen.lineTo((500, 0))
        pen.closePath()
        glyphs[name] = pen.glyph()
    font = FontBuilder(1000)
    font.setupGlyphOrder([*glyphs])
    font.setupCharacterMap({ord(A): "a", ord(B): "b"})
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (600, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Wedges", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(path := str(tmp_path / "wedges.ttf"))
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [path])
    assert picture(A, image_shape) != picture(B, image_shape)
    assert fonts.readable(A) == A and not caplog.text


def test_long_names_that_differ_at_the_end_stay_apart():
    names = [shorten(f"systolic_blood_pressure_visit_{i}", 16) for i in (1, 2)]
    assert names[0] != names[1] and len(names[0]) == 16


@pytest.mark.parametrize("inches", [(6, 4), (20, 12)])
def test_no_two_boxes_of_a_tree_overlap(inches, rng):
    names = [f"{'WIDE_MEASUREMENT_' * 6}{i}" for i in range(4)]
    x = pd.DataFrame(rng.normal(size=(400, 4)), columns=names)
    y = [
        f"a very long name for a class {n} " * 2
        for n in (x > 0).iloc[:, :3] @ [1, 2, 4]
    ]
    canvas = FigureCanvasAgg(Figure(inches))
    tree = MarginTreeClassifier().fit(x, y).classifier_
    ax = plots.plot_tree(tree, ax=canvas.figure.subplots())
    canvas.draw()
    boxes = [(text.get_bbox_patch() or text).get_window_extent() for text in ax.texts]
    assert len(boxes) > 10
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
