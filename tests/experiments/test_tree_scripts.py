import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxmargin
from jaxmargin import io
from jaxmargin.experiments.reports.tree_study import verdict
from jaxmargin.experiments.studies import tree_growers
from jaxmargin.plots import plot_regions, plot_tree
from jaxmargin.sweep.intervals import Estimate


def metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


@pytest.fixture
def wedge(rng, tmp_path):
    x = rng.uniform(-1, 1, (80, 2))
    table = pd.DataFrame(x, columns=["$a_", "b"])
    table["kind"] = np.where(x.sum(1) > 0, "up", "down")
    table.to_csv(tmp_path / "wedge.csv", index=False)
    return table


def test_the_default_run_predicts_and_repeats(command):
    status, out, _ = command("tree", "--out=a")
    assert status == 0
    assert "petal_width <" in out
    assert "does not apply: it needs two classes" in out
    assert metrics("a")["test_error"] < 0.12
    assert command("tree", "--flagfile=a/flags.txt", "--out=b")[0] == 0
    assert Path("a/tree.dt").read_text() == Path("b/tree.dt").read_text()
    assert (
        command(
            "predict", "--model=a/model.npz", "--data=iris", "--out=a.csv", "--tight"
        )[0]
        == 0
    )
    found = pd.read_csv("a.csv")
    assert (
        found["label"] == np.repeat(["setosa", "versicolor", "virginica"], 50)
    ).mean() > 0.95
    assert (found["certified_radius"] > 0).all()


def test_fat_on_two_features(command, wedge):
    flags = "--data=wedge.csv", "--preset=fat", "--noprune", "--scaling=none"
    assert command("tree", *flags, "--out=a")[0] == 0
    found = metrics("a")
    assert found["margins"][0] > found["margins_before_fat"][0]
    statuses = [bound["status"] for bound in found["bounds"].values()]
    assert statuses == ["vacuous", "vacuous", "holds", "holds"]
    drawn = {path.stem for path in Path("a").glob("*.png")}
    assert drawn >= {"tree", "regions", "regions_before_fat"}

    from matplotlib.figure import Figure

    classifier, x = jaxmargin.load("a/model.npz"), wedge.to_numpy()[:, :2].astype(float)
    ax = plot_regions(classifier, x, wedge["kind"], Figure().subplots())
    _, left, right = ax.patches
    np.testing.assert_array_equal(
        left.get_path().contains_points(x), ~right.get_path().contains_points(x)
    )
    assert len(set(wedge["kind"][left.get_path().contains_points(x)])) == 1
    texts = [
        text.get_text() for text in plot_tree(classifier, ax=Figure().subplots()).texts
    ]
    assert sum("margin" in text for text in texts) == 1


def test_an_imported_tree_keeps_rows_that_lie_on_its_plane(command, refused):
    x = np.array([0.1, 0.2, 0.3, 0.3, 0.7, 1.9])
    pd.DataFrame({"a": x, "b": x**2, "class": 1 + (x >= 0.3)}).to_csv(
        "a.csv", index=False
    )
    Path("a.dt").write_text(
        "Training set: a, Dimensions: 2, Categories: 2\n"
        "Root Hyperplane: Left = [2,0], Right = [0,4]\n1.0 x[1] + -0.3 = 0\n"
    )
    status, _, err = command("tree", "--data=a.csv", "--tree=a.dt", "--fat", "--out=a")
    assert (status, "warning" in err) == (0, False)
    found = metrics("a")
    assert (found["train_error"], found["train_rows"], found["test_error"]) == (
        0,
        6,
        None,
    )
    assert found["margins"][0] > 0.05
    assert "2 categories, but 3" in refused("tree", "--tree=a.dt")
    assert "--impurity is for growing" in refused(
        "tree", "--tree=a.dt", "--impurity=gini"
    )


def test_the_study_reports_the_statistics_of_its_own_splits(command, wedge):
    flags = "--data=iris,wedge.csv", "--label=kind", "--splits=3", "--ablate"
    status, out, _ = command("tree_study", *flags, "--out=a")
    assert status == 0
    assert "90 + 60" in out
    assert "(98.33)" in out
    assert "| Tree | OC1 margin | FAT margin | Plane | Tree |" in " ".join(out.split())
    splits, found = pd.read_csv("a/splits.csv"), metrics("a")
    assert len(splits) == 3 * len(found["results"]) == 3 * 2 * (4 + 4 + 9)
    assert found["largest_gap"] <= 1e-6
    assert found["rows_moved"] == found["bounds_lowered"] == 0 < found["trees_bounded"]
    assert (splits["fat_margin"] >= splits["oc1_margin"]).all()

    usual = splits.query("tree == 'pruned' and space == 'raw'")
    usual = usual.assign(gain=100 * (usual["fat_accuracy"] - usual["oc1_accuracy"]))
    gains = usual.pivot(index="split", columns=["search", "data"], values="gain")
    for entry in found["results"][0], found["results"][4]:
        own = gains[entry["search"], "iris"]
        # Nadeau and Bengio's variance, with 60 test rows to 90 training rows.
        half = stats.t.ppf(0.975, 2) * np.sqrt(own.var() * (1 / 3 + 60 / 90))
        assert entry["gain"] == pytest.approx(own.mean())
        assert entry["gain_corrected_half_width"] == pytest.approx(half)
        assert entry["splits_with_paper_gain"] == (own > 1.6).sum()
    assert len(found["changes"]) == 10
    for change in found["changes"]:
        own, base = gains[change["search"]], gains[change["base"]]
        assert change["gain"]["mean"] == pytest.approx((own - base).to_numpy().mean())
    test = stats.ttest_rel(gains["published", "iris"], gains["fast", "iris"])
    mean, half, _ = Estimate(**found["changes"][0]["gain_by_set"]["iris"])
    assert half > 0
    np.testing.assert_allclose([mean - half, mean + half], test.confidence_interval())


def test_the_study_takes_one_search_and_names_a_bad_one(command, refused):
    flags = "--data=iris", "--splits=2", "--search=published"
    assert command("tree_study", *flags, "--out=a")[0] == 0
    assert (len(metrics("a")["results"]), metrics("a")["changes"]) == (4, [])
    assert "leave out --search" in refused("tree_study", *flags, "--ablate")
    assert "one of fast, exact, published" in refused("tree_study", "--search=best")


def test_the_study_grows_published_trees_on_the_rows_as_they_are(rng):
    x = rng.uniform(5, 6, (60, 2))
    rows = io.Rows(x=x, y=(x[:, 0] - x[:, 1] > 0.2 * rng.normal(size=60)) * 1)
    dataset = io.Dataset(train=rows, schema=io.Schema(n_features=2))
    fitted = jaxmargin.fit(tree_growers.LEARNER, dataset, search="published")
    record = tree_growers.measures(fitted.predictor, x, rows.y, 0.05)
    tree = jaxmargin.trees.oc1(x, rows.y, seed=0, search="published")
    assert record["raw.oc1_margin"] == pytest.approx(np.nanmin(tree.margin))


def test_the_variances_of_independent_sets_add():
    both = Estimate.average([Estimate(1, 3, 6), Estimate(2, 4, 8)])
    assert both == pytest.approx((1.5, 2.5, 5))


@pytest.mark.parametrize(
    ("gain", "expected"),
    [(-3, "loses"), (-1, "loses on these rows"), (0.4, "unclear"), (3, "gains")],
)
def test_verdicts(gain, expected):
    assert verdict(Estimate(gain, 0.5, 2)) == expected
