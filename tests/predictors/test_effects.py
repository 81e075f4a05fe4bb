"""Column effects, against scikit-learn's partial dependence and plain loops."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.inspection import partial_dependence

from jaxmargin import Classifier, InputError, plots, tangent
from jaxmargin.estimators import MaxMarginClassifier
from jaxmargin.io import Scaling, Schema
from jaxmargin.predictors.effects import column_effects

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "pay": np.where(RNG.random(200) < 0.15, np.nan, RNG.lognormal(10, 1, 200)),
        "soil": np.r_[["moon"] * 2, RNG.choice(["clay", "sand"], 198)],
        "since": pd.Timestamp("2020-01-01")
        + pd.to_timedelta(RNG.integers(900, size=200), "D"),
        "kids": RNG.integers(4, size=200),
    }
).join(pd.get_dummies(RNG.choice(list("abc"), 200), "plan", dtype=int))
Y = np.where((FRAME.pay > 2e4) ^ (RNG.random(200) < 0.1), "high", FRAME.soil == "clay")


@pytest.fixture(scope="module")
def model():
    return MaxMarginClassifier().fit(FRAME, Y)


def first_column(x):
    return x[:, :1]


def test_numbers_agree_with_scikit_learn(iris):
    model = MaxMarginClassifier().fit(*iris)
    found = model.effects(iris[0])
    for j in range(4):
        own = found.columns == f"x[{j}]"
        grid = {j: found.numbers[own]}
        expected = partial_dependence(model, iris[0], [j], custom_values=grid)
        np.testing.assert_allclose(found.means[own].T, expected.average, atol=1e-6)
    np.testing.assert_allclose(found.average, model.predict_proba(iris[0]).mean(0))
    assert {*list(found.strengths)[:2]} == {"x[2]", "x[3]"}


def test_each_line_of_the_table_is_a_frame_with_that_value(model):
    table = model.effects(FRAME).to_frame()
    assert {*table.column} == {"pay", "soil", "since", "kids", "plan"}
    for line in table.itertuples():
        if line.column == "plan":
            change = {name: int(name == line.value) for name in FRAME.columns[-3:]}
        elif line.column == "since":
            change = {"since": pd.Timestamp(line.value)}
        else:
            change = {line.column: line.value if line.column == "soil" else line.number}
        expected = model.predict_proba(FRAME.assign(**change)).mean(0)
        np.testing.assert_allclose(line[-3:], expected, atol=1e-6)
    shares = table.set_index(["column", "value"]).share
    assert shares["pay", "(missing)"] == FRAME.pay.isna().mean()
    assert shares["soil", "clay"] == (FRAME.soil == "clay").mean()
    assert shares["kids"].tolist() == (np.bincount(FRAME.kids) / 200).tolist()
    assert shares["pay"].sum() == pytest.approx(1)


def test_rare_values_and_extremes_are_points_only_on_request(model):
    found = model.effects(FRAME, ["pay", "soil"])
    pays = found.numbers[~np.isnan(found.numbers)]
    assert "moon" not in found.values and not np.isin(pays, FRAME.pay).any()
    assert FRAME.pay.nsmallest(5).max() < pays.min()
    assert pays.max() < FRAME.pay.nlargest(5).min()
    assert "moon" in model.effects(FRAME, "soil", least_rows=1).values


def test_a_column_that_is_mostly_zero_keeps_points_for_the_rest(rng):
    x = rng.lognormal(size=(5000, 1)) * (rng.random((5000, 1)) < 0.08)
    found = column_effects(first_column, np.array(["y"]), x, Schema(n_features=1))
    assert found.numbers[0] == 0 and found.shares[0] > 0.9 and len(found.numbers) > 5
    np.testing.assert_allclose(found.means[:, 0], found.numbers)


def test_a_wide_table_costs_few_calls_of_one_shape_and_its_columns_are_found(rng):
    shapes = []

    def outputs(x):
        shapes.append(x.shape)
        return (
            3 * x[:, [1234]] + np.abs(x[:, [7]]) + 0.01 * x[:, 500:560].sum(1)[:, None]
        )

    x = rng.normal(size=(300, 2000))
    found = column_effects(outputs, np.array(["y"]), x, Schema(n_features=2000))
    assert [*found.strengths][:2] == ["x[1234]", "x[7]"] and len(found.strengths) == 20
    assert len({*shapes}) == 1 and len(shapes) * shapes[0][0] < 20_000


def test_bad_requests_get_a_clear_error(model):
    with pytest.raises(InputError, match="`columns` must be one of pay, .*got 'wage'"):
        model.effects(FRAME, ["wage"])
    with pytest.raises(InputError, match="least_rows"):
        model.effects(FRAME, least_rows=0)
    with pytest.raises(InputError, match="too few rows"):
        plots.plot_effects(model.effects(FRAME[:3]), figure=Figure())
    with pytest.raises(InputError, match="result of effects"):
        plots.plot_effects(model)
    plain = Classifier(
        model=tangent.make_model(np.eye(2), None, [0, 1]),
        classes=np.arange(2),
        scaling=Scaling(offset=np.zeros(2), gain=np.ones(2)),
        schema=Schema(n_features=2),
    )
    with pytest.raises(InputError, match="effects need probabilities"):
        plain.effects(np.eye(2))
    with pytest.raises(InputError, match="row 1, column 0: the value is infinite"):
        plain.effects([[0, 0], [np.inf, 0]])
