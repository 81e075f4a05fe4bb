"""Trees as `.dt` files, rules, Graphviz and model files."""

import re
import textwrap

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmargin
from jaxmargin import InputError
from jaxmargin.estimators import MarginTreeClassifier
from jaxmargin.io import fatten, read_dt, to_graphviz, to_rules, write_dt
from jaxmargin.predictors.foreign_trees import in_user_units

SMALL = """Training set: a, Dimensions: 2, Categories: 2

Root Hyperplane: Left = [3,0], Right = [1,4]
1.0 x[1] + -3.0 = 0

r Hyperplane: Left = [1,0], Right = [0,4]
-0.5 x[1] + 2.0 x[2] + 0.25 = 0
"""


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 2))
    x = pd.DataFrame(z * [0.01, 50] + [3, -400], columns=["width", "mass"])
    y = np.digitize(np.hypot(*z.T), [0.8, 1.5])
    return x.to_numpy(), MarginTreeClassifier().fit(x, y).classifier_


def run_rules(classifier, rows):
    """Runs the printed rules as the Python that they nearly are."""
    body = re.sub(
        r"(\S+) \(\S+ of \S+\)$", r"return \1", to_rules(classifier, None), flags=re.M
    )
    scope = {}
    exec("def rule(width, mass):\n" + textwrap.indent(body, "    "), scope)
    return [scope["rule"](*row) for row in rows]


def test_points_on_and_near_planes(fitted, tmp_path):
    x, classifier = fitted
    draft, on_planes, clear = in_user_units(classifier), [], []
    for w, b in zip(draft.w[draft.inner], draft.b[draft.inner], strict=True):
        toward = w / classifier.scaling.gain**2
        toward /= toward @ w
        on = x[:30] - np.outer(x[:30] @ w + b, toward)
        on_planes += [on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf)]
        size = (np.abs(on) + np.abs(classifier.scaling.offset)) @ np.abs(w) + abs(b)
        band = np.outer(8 * (2 + 4) * np.finfo(float).eps * size, toward)
        clear += [on + band, on - band]
    on_planes, clear = np.concatenate(on_planes), np.concatenate(clear)
    jaxmargin.save(tmp_path / "tree.npz", classifier)
    write_dt(tmp_path / "tree.dt", classifier)
    reloaded = jaxmargin.load(tmp_path / "tree.npz")
    np.testing.assert_array_equal(
        reloaded.predict(on_planes), classifier.predict(on_planes)
    )

    labels = classifier.predict(clear).tolist()
    assert len(set(labels)) == 3
    assert [classifier.predict([row])[0] for row in clear[::20]] == labels[::20]
    assert run_rules(classifier, clear) == labels
    assert read_dt(tmp_path / "tree.dt", [0, 1, 2]).predict(clear).tolist() == labels


def test_no_label_changes_inside_the_certified_radius(fitted, rng):
    x, classifier = fitted
    radius, labels = classifier.certified_radius(x)[:, None], classifier.predict(x)
    changes = []
    for angle in np.linspace(0, 2 * np.pi, 60, endpoint=False):
        step = radius * [np.cos(angle), np.sin(angle)]
        np.testing.assert_array_equal(classifier.predict(x + 0.999999 * step), labels)
        changes.append(classifier.predict(x + 1.01 * step) != labels)
    assert np.any(changes, axis=0).mean() > 0.4


@pytest.mark.parametrize("name", ["oc1-iris.data", "oc1-linear.train"])
def test_files_from_the_c_program(name, data_folder, tmp_path):
    table = np.loadtxt(data_folder / "formats" / name)
    x, y = table[:, :-1], table[:, -1]
    tree = read_dt(data_folder / "formats" / f"{name}.dt")
    wide = fatten(tree, x, scaling="none")
    write_dt(tmp_path / "wide.dt", wide)
    for classifier in (tree, wide, read_dt(tmp_path / "wide.dt")):
        np.testing.assert_array_equal(classifier.predict(x), y)
    assert wide.certified_radius(x).min() > tree.certified_radius(x).min()


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_worked_file(encoding, tmp_path):
    (tmp_path / "a.dt").write_bytes(SMALL.replace("\n", " \r\n").encode(encoding))
    tree = read_dt(tmp_path / "a.dt", ["no", "yes"])
    assert tree.predict([[2.9, 9], [3, 9], [3, 0]]).tolist() == ["no", "yes", "no"]
    assert to_rules(tree).splitlines() == [
        "if x[0] < 3:",
        "    no (3 of 3)",
        "elif -0.5 * x[0] + 2 * x[1] < -0.25:",
        "    no (1 of 1)",
        "else:",
        "    yes (4 of 4)",
    ]


@pytest.mark.parametrize("unit", [1e-9, 1 / 3, 1, 1e15])
def test_a_weighted_tree_has_whole_counts_and_the_same_classes(unit, tmp_path):
    x = np.repeat(np.arange(4.0), 2)[:, None]
    weight = unit * np.array([2.1, 2.2, 2.4, 2.3, 0.2, 0.3, 39.99999999999999, 1])
    tree = (
        MarginTreeClassifier(prune=False, shrinkage=0)
        .fit(x, [1, 2] * 4, weight)
        .classifier_
    )
    write_dt(tmp_path / "a.dt", tree)
    counts = ",".join(re.findall(r"= \[(.*?)\]", (tmp_path / "a.dt").read_text()))
    assert all(count.isdecimal() and int(count) < 2**31 for count in counts.split(","))
    found = read_dt(tmp_path / "a.dt")
    assert found.predict(x).tolist() == [2, 2, 1, 1, 2, 2, 1, 1]
    np.testing.assert_allclose(found.predict_proba(x), tree.predict_proba(x), atol=0.15)


@pytest.mark.parametrize(
    ("given", "written"),
    [("0,39.99999999999999", "0,40"), ("2.1,2.2", "2,3"), ("0,0", "0,0")],
)
def test_counts_are_rounded(given, written, tmp_path):
    (tmp_path / "a.dt").write_text(SMALL.replace("[0,4]", f"[{given}]"))
    write_dt(tmp_path / "b.dt", read_dt(tmp_path / "a.dt"))
    assert f"Left = [1,0], Right = [{written}]" in (tmp_path / "b.dt").read_text()


def test_a_lone_leaf_goes_through_a_file(tmp_path):
    leaf = MarginTreeClassifier().fit([[1, 1]] * 3, [1, 2, 2]).classifier_
    write_dt(tmp_path / "leaf.dt", leaf)
    found = read_dt(tmp_path / "leaf.dt").predict_proba([[-5, 5]])
    np.testing.assert_allclose(found, [[1 / 3, 2 / 3]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Dimensions: 2", "Dimensions: 999999999", "line 1: .* cannot be held"),
        ("[3,0]", "[3]", "line 3: each side needs a count"),
        ("x[2]", "x[3]", r"line 7: x\[3\] is not one of the 2"),
        ("r Hyper", "rl Hyper", "line 6: node rl"),
        ("0.25", "1e999", "line 7: a coefficient is too large"),
        ("0.25 = 0", "0.2", "line 7: an OC1 tree has a line like"),
        ("-0.5 x[1] + 2.0 x[2] + 0.25 = 0", "", "at its end"),
    ],
)
def test_damage_is_located(old, new, message, tmp_path):
    (tmp_path / "a.dt").write_text(SMALL.replace(old, new))
    with pytest.raises(InputError, match=message):
        read_dt(tmp_path / "a.dt")


@given(
    at=st.integers(0, len(SMALL)),
    cut=st.integers(0, 9),
    text=st.text("01.-e[],lr\n", max_size=4),
)
def test_an_edited_file_is_a_valid_tree_or_a_clear_error(
    tmp_path_factory, at, cut, text
):
    path = tmp_path_factory.getbasetemp() / "edited.dt"
    path.write_text(SMALL[:at] + text + SMALL[at + cut :])
    try:
        read_dt(path).model.validate()
    except InputError as error:
        assert str(error).startswith(f"{path}, ")


def test_graphviz_keeps_names_as_text():
    x = pd.DataFrame({'a"];\\N&lt;': [0, 2]})
    dot = to_graphviz(MarginTreeClassifier().fit(x, ["<b>", "é"]).classifier_)
    assert '0 [label="a\\"];\\\\N&amp;lt; ' in dot
    assert re.findall(r"(\d) -> (\d)", dot) == [("0", "1"), ("0", "2")]
    assert '"é (1 of 1)"' in dot
