import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from jaxmargin.experiments.reports.asymmetries import compare
from jaxmargin.visual_search import CONDITIONS, Stimulus, displays, measures
from jaxmargin.visual_search.asymmetries import ASYMMETRIES


@pytest.mark.parametrize("name", ["curves", "letters", "crosses"])
def test_a_pair_swaps_four_forms_of_each_shape(name):
    easy, hard = ASYMMETRIES[name].conditions
    one_way, other = (displays.by_role(c, Stimulus()) for c in (easy, hard))
    np.testing.assert_array_equal(one_way, other[::-1])
    assert [measures.distractor_count(c, Stimulus()) for c in (easy, hard)] == [4, 4]


def test_the_easier_tilt_is_the_papers_condition_c():
    easy, hard = ASYMMETRIES["tilt"].conditions
    np.testing.assert_array_equal(easy.distractors, CONDITIONS["C"].distractors)
    assert {*(hard.distractors % 180)} == {*((easy.distractors + 20) % 180)}


@pytest.mark.parametrize(
    ("measure", "values", "verdict"),
    [
        ("error", [[10, 20], [30, 41], [20, 29]], "agrees"),
        ("d_prime", [[10, 20], [30, 41], [20, 29]], "opposes"),
        ("error", [[10, 20], [30, 41], [20, 19]], "no asymmetry"),
        ("affine_margin", [[1.0, 0.98]], "agrees"),
        ("affine_margin", [[1.0, 0.995]], "no asymmetry"),
    ],
)
def test_verdicts(measure, values, verdict):
    assert compare(measure, np.array(values, float))["verdict"] == verdict


def test_a_quick_study_reports_the_statistics_of_its_own_seeds(command, refused):
    quick = "--pairs=letters", "--exact_pca", "--seeds=3", "--displays=8", "--epochs=5"
    status, out, _ = command("asymmetry_study", *quick, "--out=a")
    assert status == 0
    results = json.loads(Path("a/metrics.json").read_bytes())["results"]
    found = {(r["measure"], r["axes"]): r["pairs"]["letters"] for r in results}
    assert found["d_prime", "bars"] != found["d_prime", "pair"]
    entry = found["d_prime", "pair"]
    test = stats.ttest_rel(*np.transpose(entry["values"]))
    interval = entry["harder_by"] + entry["half_width"] * np.array([-1, 1])
    np.testing.assert_allclose(interval, test.confidence_interval())
    row = next(line for line in out.splitlines() if "L among Ts" in line).split("|")
    assert row[2].strip() == "33"
    assert row[-2].split()[0] == f"{np.mean(entry['values'], 0)[1]:.2f}"
    np.testing.assert_allclose(found["ink_ratio", None]["values"], 1, atol=0.01)
    assert "one of curves, letters" in refused("asymmetry_study", "--pairs=dots")
