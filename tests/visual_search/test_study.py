import contextlib
import io
import json

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import stats
from scipy.spatial.distance import mahalanobis

from jaxmargin import DivergedError, InputError
from jaxmargin import visual_search as search
from jaxmargin.experiments import visual_search as script
from jaxmargin.visual_search import (
    CONDITIONS,
    SLOPES,
    Design,
    displays,
    encoding,
    items,
    trials,
)

SMALL = {
    "train_displays": 40,
    "test_displays": 40,
    "q_displays": 40,
    "epochs": 300,
    "map_step": 45,
    "seeds": 2,
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One run of the script: its folder, its findings and what it printed."""
    folder, kept, run_study = tmp_path_factory.mktemp("study"), [], search.run_study

    def keep(*arguments):
        kept.append(run_study(*arguments))
        return kept[0]

    with (
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(io.StringIO()) as out,
    ):
        patch.setattr(search, "run_study", keep)
        script.run(script.Options(exact_pca=True, out=str(folder), **SMALL))
    return folder, kept[0], out.getvalue()


def accuracy(study, *trial):
    return dict(zip("ABGEC", study[1].trials[trial].test.mean(0), strict=True))


def test_the_pool_of_the_axes_decides_what_can_be_learned(study):
    assert max(accuracy(study, "own", "each", "network").values()) < 0.65
    pooled = accuracy(study, "parallel", "each", "network")
    assert min(pooled[name] for name in "ABGE") > 0.97 > pooled["C"] > 0.7
    own = study[1].trials["own", "each", "network"]
    assert (own.train.mean(0) > own.test.mean(0) + 0.15).all()


def test_a_shared_detector_solves_what_it_trained_on(study):
    for group, solved, failed in (("parallel", "G", "E"), ("control", "E", "G")):
        found = accuracy(study, "parallel", group, "network")
        assert min(found["A"], found["B"], found[solved]) > 0.95
        assert found[failed] < 0.7
        train = study[1].trials["parallel", group, "network"].train
        assert np.isnan(train[0]).tolist() == [n in (failed, "C") for n in "ABGEC"]


def test_one_network_can_learn_every_condition(study):
    assert min(accuracy(study, "all", "all", "network").values()) > 0.75
    assert not np.isnan(study[1].trials["parallel", "all", "network"].train).any()


def test_the_common_axis_is_chosen_on_training_displays(study):
    found, seen = study[1].measures, study[1].encodings[0]

    def q(y):  # Of each condition and axis; the groups are of equal size.
        within = y.var(3, ddof=1).mean((1, 2))
        between = y.shape[3] * (np.diff(y.mean(3), axis=2) ** 2).mean((1, 2)) / 2
        return np.sqrt(within / between)

    axis = stats.gmean(q(seen.train["parallel"])).argmin()
    assert found["common_axis"][0].tolist() == [axis + 1] * 5
    expected = q(seen.fresh["parallel"])[:, axis]
    np.testing.assert_allclose(found["q_common_axis"][0], expected, rtol=1e-3)


def row(out, *first):
    """The other cells of the printed row that starts with these."""
    rows = ([c.strip() for c in line.split("|")[1:-1]] for line in out.splitlines())
    return next(r[len(first) :] for r in rows if r[: len(first)] == list(first))


def printed(values):
    """A mean and half its 95% interval, as near as a table gives them."""
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    return pytest.approx([(high + low) / 2, (high - low) / 2], abs=0.051)


def test_the_tables_give_intervals_over_seeds(study):
    _, findings, out = study
    variances = [seed["C"][12].sum() for seed in findings.spectra_by_seed]
    assert variances[0] != variances[1]
    for cell, values in (
        (row(out, "Total variance", "12")[4], variances),
        (row(out, "d′")[3], findings.measures["d_prime"][:, 3]),
    ):
        assert [float(number) for number in cell.split("±")] == printed(values)


def test_d_prime_on_the_axes_of_the_papers_figure(study):
    distances = []
    for absent, present in study[1].encodings[0].fresh["parallel"][1][..., [4, 5, 6]]:
        spread = (np.cov(absent.T) + np.cov(present.T)) / 2 + 0.1**2 * np.eye(3)
        means = absent.mean(0), present.mean(0)
        distances.append(mahalanobis(*means, np.linalg.inv(spread)))
    found = study[1].measures["d_prime_axes_5_to_7"][0, 1]
    assert found == pytest.approx(np.mean(distances), rel=1e-3)


def test_ranks_follow_from_the_number_of_bars(study):
    for name, bars in zip("ABGEC", (2, 2, 3, 3, 9), strict=True):
        ranks = {size: len(v) for size, v in study[1].spectra[name].items()}
        assert ranks == dict.fromkeys((4, 8, 12), 16 * bars - 1) | {"pooled": 16 * bars}
    assert study[1].encodings[0].train["every axis"].shape[-1] == 144


def test_measures_are_compared_with_the_slopes(study):
    findings = study[1]
    for name, rho in findings.correlations.items():
        medians = np.median(findings.measures[name], 0)
        assert rho == pytest.approx(stats.spearmanr(medians, [*SLOPES.values()])[0])
    assert findings.measures["distractor_count"][0].tolist() == [1, 1, 2, 2, 8]
    assert findings.separations["affine_margin"] == 2
    assert findings.separations["distractor_count"] == 0  # G ties with E.


def test_the_map_is_darkest_where_the_target_is_a_distractor(study):
    target, distractor = np.meshgrid(*[study[1].angles] * 2, indexing="ij")
    same, mirrored = (target - distractor) % 180 == 0, (target + distractor) % 180 == 0
    margins = study[1].maps["affine_margin"]
    np.testing.assert_array_equal(margins["at"] < 0.01, same)
    np.testing.assert_array_equal(margins["around"] < 0.01, same | mirrored)


def test_the_script_writes_what_it_found(study):
    folder, findings, out = study
    assert {path.name for path in folder.iterdir()} == set(script.FILES) - {
        "held_out.csv"
    }
    metrics = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))
    first = findings.trials["own", "each", "network"]
    assert metrics["trials"][0]["test_accuracy"] == first.test.tolist()
    assert f"{100 * first.test[:, 0].mean():.0f} ± " in out
    assert metrics["ranks"]["C"]["pooled"] == 144
    between = findings.measures["between_common_axis"][1]
    assert metrics["surface_correlations"]["common_axis"][1][1] == pytest.approx(
        stats.spearmanr(between, [*SLOPES.values()]).statistic
    )


def test_the_saved_model_finds_targets_in_new_displays(study, command):
    key, condition = jax.random.key(99), search.make_condition(20, [0])
    images = search.draw(key, condition, search.Stimulus(), [4, 8, 12], 2)
    np.save("new.npy", images.reshape(-1, 128, 100))
    command("predict", f"--model={study[0]}", "--data=new.npy", "--out=labels.csv")
    expected = ["absent", "absent", "present", "present"] * 3
    assert pd.read_csv("labels.csv")["label"].tolist() == expected


def test_a_diverged_detector_is_an_error(study):
    design = Design(**SMALL, learning_rate=1e4)
    with pytest.raises(DivergedError, match="lower the learning rate"):
        trials.run_trial(
            jax.random.key(0), study[1].encodings, design, "own", "each", "perceptron"
        )


@pytest.mark.parametrize("rule", ["adaptive", "sanger"])
def test_gha_finds_the_axes_of_a_pool(rule):
    design = Design(
        conditions={name: CONDITIONS[name] for name in "AE"},
        set_sizes=[12],
        train_displays=8,
        test_displays=8,
        q_displays=8,
        n_components=1,
        gha_steps=100,
        pca=rule,
    )
    found = encoding.encode(jax.random.key(0), design)
    assert 0.95 < found.captured < 1.01
    along = found.train["parallel"][0].reshape(-1, 1)
    assert along.mean() == pytest.approx(0, abs=1e-2)
    np.testing.assert_allclose(along.var(), found.axes.eigenvalues[0], rtol=1e-3)
    assert not np.allclose(found.train["own"], found.fresh["own"])


def test_flags_describe_any_condition():
    options = script.Options(
        conditions=["A", "steep:10:-50/50.5:3.5"], set_sizes=["2"], bar_width=1.0
    )
    design = script.make_design(options)
    steep = design.conditions["steep"]
    assert (steep.target, steep.distractors.tolist()) == (10, [-50, 50.5])
    assert design.slopes == {"A": 1.2, "steep": 3.5}
    assert (design.set_sizes, design.stimulus.width) == ((2,), 1)
    assert not any("serial" in trial for trial in trials.plan(design))


def test_flags_name_shapes_and_image_files(tmp_path):
    corner = np.full((8, 8, 3), 255, np.uint8)
    corner[:4, :4] = 0
    Image.fromarray(corner).save(tmp_path / "corner.png")
    options = script.Options(
        conditions=["mine:corner/90:30/L@90/180"],
        images=[str(tmp_path / "corner.png")],
        grid="2x7",
        cell="8x8",
        bar_length=8.0,
    )
    design = script.make_design(options)
    mine = design.conditions["mine"]
    assert design.stimulus.shape == (16, 56)
    assert mine.distractors.tolist() == [30, 90, 180]
    assert mine.shapes[2:] == tuple(map(items.SHAPES.get, ["bar", "L", "L"]))
    ink = corner[..., 0] == 0
    targets = displays.by_role(mine, design.stimulus)[0].reshape(2, 8, 8)
    np.testing.assert_allclose(targets, [ink, ink[:, ::-1]], atol=1e-6)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--conditions=A,steep:10", "steep:10:-50/50"),
        ("--conditions=x:T:dog", "one of bar, T, L, cross, noncross, curve; got 'dog'"),
        ("--images=dog.png", "no image file dog.png"),
        ("--grid=3x3", "9 cells; got a set size of 12"),
        ("--grid=0x3", "each side of the grid"),
        ("--grid=30x30", "8,100 images of 960 x 750"),
        ("--cell=big", "32x25"),
        ("--conditions=A,A", "two conditions are named A"),
        ("--parallel=A,E", "E is listed as both"),
        ("--control=Z", "one of A, B, G, E, C"),
        ("--set_sizes=4,17", "16 cells"),
        ("--set_sizes=4,4", "twice"),
        ("--set_sizes=few", "4,8,12"),
        ("--n_components=481", "480 training displays"),
        ("--seeds=0", "seeds"),
    ],
)
def test_bad_flags_are_refused_before_any_work(flag, message, refused):
    assert message in refused("visual_search", flag)


def test_a_design_takes_only_conditions():
    with pytest.raises(InputError, match="mine must come from make_condition"):
        Design(conditions={"mine": (20, [0])})
