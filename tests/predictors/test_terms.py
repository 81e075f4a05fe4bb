"""A model keeps its norm, bounds, scale and fixed columns, and a row stands alone."""

import dataclasses
import pickle

import numpy as np
import pytest
from handmade import X, planes, prototype_model, tangent, tree, wrap

import jaxmargin
from jaxmargin import InputError, io
from jaxmargin.certify import search
from jaxmargin.estimators import LearnerClassifier, TVQClassifier

ROWS = X[:60, :3].astype(float)
Y = ROWS.sum(1) > 0
DATA = io.Dataset(train=io.Rows(x=ROWS, y=Y), schema=io.Schema(n_features=3))
TERMS = {"norm": np.inf, "bounds": (-3.5, 3.5), "scale": [4, 2, 1], "fixed": [2]}
NOTHING = {"norm": 2, "bounds": "none", "scale": "none", "fixed": "none"}


def assert_keeps(model, **given):
    plain = dataclasses.replace(getattr(model, "classifier_", model), terms=None)
    for method in ("certified_radius", "counterfactual"):
        np.testing.assert_array_equal(
            getattr(model, method)(ROWS[:9], **given),
            getattr(plain, method)(ROWS[:9], **TERMS | given),
        )


def test_each_argument_overrides_only_its_own(tmp_path):
    jaxmargin.save(tmp_path / "m.npz", jaxmargin.fit("qp", DATA, **TERMS).predictor)
    model = jaxmargin.load(tmp_path / "m.npz")
    assert_keeps(model)
    usual = model.certified_radius(ROWS)
    for name, value in (NOTHING | {"bounds": (ROWS.min(0), ROWS.max(0) + 0.1)}).items():
        assert_keeps(model, **{name: value})
        assert (
            name == "bounds"
            or (model.certified_radius(ROWS, **{name: value}) != usual).any()
        )
    np.testing.assert_array_equal(
        model.certified_radius(ROWS, **NOTHING),
        jaxmargin.fit("qp", DATA).predictor.certified_radius(ROWS),
    )


def test_estimators_keep_them_through_pickles_and_further_rows():
    assert_keeps(LearnerClassifier("qp").set_params(**TERMS).fit(ROWS, Y))
    make = lambda: TVQClassifier(1, 0, epochs=1, calibrate=False, **TERMS)  # noqa: E731
    assert_keeps(pickle.loads(pickle.dumps(make().fit(ROWS, Y))))
    model = make()
    for start, end in ((0, 4), (4, 40), (40, 60)):
        assert_keeps(model.partial_fit(ROWS[start:end], Y[start:end]))
        seen = ROWS[:end].min(0), ROWS[:end].max(0)
        np.testing.assert_array_equal(model.classifier_.training_range, seen)


def test_a_row_outside_the_models_bounds_has_a_label_and_no_radius():
    model, rows = jaxmargin.fit("qp", DATA, **TERMS).predictor, ROWS[:4].copy()
    rows[[1, 3], 0] = 9
    assert model.predict(rows)[[1, 3]].all()
    with pytest.warns(UserWarning, match="2 row.*row 1, column 0: 9") as caught:
        found = model.certified_radius(rows)
    assert len(caught) == 1 and np.isnan(found[[1, 3]]).all()
    np.testing.assert_allclose(found[::2], model.certified_radius(rows[::2]))
    assert not (model.counterfactual(rows)[:, 0] > model.terms.bounds[1, 0]).any()
    assert np.isfinite(model.certified_radius(rows, bounds="none")).all()
    with pytest.raises(InputError, match="outside the `bounds`"):
        model.certified_radius(rows, bounds=TERMS["bounds"])


def test_terms_are_checked_and_a_users_setting_takes_over_its_name():
    with pytest.raises(InputError, match="names 'age'"):
        jaxmargin.fit("qp", DATA, fixed="age")
    with pytest.raises(InputError, match="need a learner that classifies"):
        jaxmargin.fit("gha", DATA, scale=2)
    own = jaxmargin.Learner(
        name="own",
        settings=dataclasses.make_dataclass("Settings", [("scale", float, 1.0)]),
        fit=lambda _, train, config, hyper: tangent(0, 3, sharpness=config.scale),
    )
    data = dataclasses.replace(DATA, train=io.Rows(x=ROWS, y=np.arange(60) % 3))
    model = jaxmargin.fit(own, data, scale=-3, norm=np.inf).predictor
    assert (model.model.sharpness, model.terms.scale) == (-3, None)
    assert model.terms.norm == np.inf


@pytest.mark.parametrize("make", [tangent, lambda: tree(14), planes, prototype_model])
@pytest.mark.parametrize(
    "terms", [{}, {"norm": np.inf, "bounds": (-4, 4)}, {"bounds": {0: (-4, 4)}}]
)
def test_a_rows_answers_do_not_depend_on_the_other_rows(make, terms, monkeypatch):
    model, rows = wrap(make(), impute=True), X[:16].astype(float)
    rows[3, 0] = np.nan
    for method in (model.certified_radius, model.counterfactual):
        together = method(rows, **terms)
        alone = np.concatenate([method(row[None], **terms) for row in rows[:8]])
        np.testing.assert_allclose(alone, together[:8], 1e-7, 1e-7)
        with monkeypatch.context() as patch:
            patch.setattr(search, "_TILE_CELLS", 900)  # As with very many rows.
            turned = method(rows[::-1], **terms)[::-1]
        np.testing.assert_allclose(turned, together, 1e-7, 1e-7)


def test_a_radius_without_a_search_is_the_same_among_many_rows():
    model, rows = wrap(tangent()), np.tile(X, (120, 1))
    np.testing.assert_allclose(
        model.certified_radius(rows)[:5], model.certified_radius(rows[:5]), 1e-9
    )
