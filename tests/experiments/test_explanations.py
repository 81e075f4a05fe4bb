"""One awkward table, from a file or a frame to each learner's explanations."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.text import Text

import jaxmargin
from jaxmargin import InputError, io, plots
from jaxmargin.estimators import MarginTreeClassifier, PrototypeClassifier
from jaxmargin.experiments.benchmarks import tables
from jaxmargin.plots.colours import colour_of

WORDS, YES = r"$\oops$", r"=$\yes$"
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "income": RNG.normal(5e4, 1e4, 256).round(2),
        WORDS: RNG.choice(["clay", "=1+1", r"$\sand$"], 256),
        "since": pd.Timestamp("2020-01-01")
        + pd.to_timedelta(RNG.integers(900, size=256), "D"),
        "score": np.where(RNG.random(256) < 0.2, np.nan, RNG.normal(size=256).round(3)),
        "noise": RNG.normal(size=256).round(3),
    }
)
FRAME.loc[0, "income"] = 1e15  # Beside it, float32 cannot tell the others apart.
# Only its absence tells anything of `score`.
Y = np.where(
    ((FRAME.income > 5e4) & (FRAME[WORDS] != "clay")) | FRAME.score.isna(), YES, "no"
)


@pytest.fixture
def table(command):
    FRAME.assign(label=Y).to_csv("t.csv", index=False)


@pytest.fixture(scope="module")
def model():
    return PrototypeClassifier(members=2, epochs=60).fit(FRAME[:192], Y[:192])


def test_gaps_words_and_a_wild_value_are_learned_from(model):
    assert model.score(FRAME[192:], Y[192:]) > 0.9
    assert set(np.argsort(model.feature_importances_)[2:]) == {0, 1, 3}
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert (
        model.predict(FRAME[:3].assign(income=np.nan, score=np.nan)).tolist()
        == [YES] * 3
    )


def test_contributions_add_up_to_the_log_odds(model):
    why, chances = model.explain(FRAME[192:]), np.sort(model.predict_proba(FRAME[192:]))
    assert why.columns == tuple(FRAME)
    np.testing.assert_array_equal(why.labels[:, 0], model.predict(FRAME[192:]))
    total = why.baselines + why.contributions.sum(1)
    np.testing.assert_allclose(total, np.log(chances[:, 1] / chances[:, 0]), atol=1e-4)
    gaps = np.flatnonzero(FRAME.score[192:].isna())
    assert all("score is missing (+" in why.text(row) for row in gaps)


def test_prototypes_are_possible_rows_of_their_class_in_the_frames_words(model):
    found = model.prototypes_
    np.testing.assert_allclose(np.bincount(found.members, found.support), 1, 1e-5)
    assert found.described.all() and found.counts.min() >= 10
    cells = pd.DataFrame(
        map(found.cells, range(len(found.labels))), columns=FRAME.columns
    )
    assert set(cells[WORDS]) <= set(FRAME[WORDS]) and set(cells.since.str.len()) == {10}
    typed = cells.replace("", np.nan).astype(FRAME.dtypes)
    np.testing.assert_array_equal(model.predict(typed), found.labels)
    assert typed.score.isna().any() and typed.income.max() < 1e5


def test_a_description_has_whole_counts_and_one_dummy_and_its_class_in_a_noisy_table():
    rng = np.random.default_rng(2)
    frame = pd.get_dummies(pd.Series(rng.choice(list("abcd"), 256)), "plan", dtype=int)
    frame = frame.assign(kids=rng.integers(30, size=256), pay=FRAME.noise)
    y = frame.pay + rng.normal(size=256) > 1
    model = PrototypeClassifier(members=2, epochs=60).fit(frame, y)
    found = model.prototypes_
    typical = pd.DataFrame(found.typical, columns=frame.columns)
    assert (typical.iloc[:, :4].sum(axis=1) == 1).all() and not (typical.kids % 1).any()
    np.testing.assert_array_equal(model.predict(typical), found.labels)
    assert set(found.labels) == {False, True}
    # A marker lies at its group, and so near the group's description.
    own, places = found.members == 0, model.map(frame)
    away = np.abs(model.map(typical[own]) - found.places[own])[:, 0]
    assert away.max() < places[:, 0].std() / 2


def test_the_map_has_each_row_beside_prototypes_of_its_class(model):
    found, places = model.prototypes_, model.map(FRAME[192:], member=1)
    own = found.members == 1
    nearest = np.linalg.norm(places[:, None] - found.places[own], axis=2).argmin(1)
    assert np.mean(found.labels[own][nearest] == Y[192:]) > 0.8
    with pytest.raises(InputError, match="member must be from 0 to 1"):
        model.map(FRAME, member=2)


def test_weights_move_the_odds(model):
    weighted = PrototypeClassifier(**model.get_params())
    weighted.fit(FRAME[:192], Y[:192], np.where(Y[:192] == YES, 20, 1))
    shares = (m.predict_proba(FRAME[192:])[:, 0].mean() for m in (model, weighted))
    assert np.diff([*shares])[0] > 0.05


def test_train_picks_prototypes_for_a_table_and_predict_explains_it(table, command):
    status, out, err = command(
        "train", "--data=t.csv", "--members=2", "--epochs=60", "--out=run"
    )
    assert status == 0 and "Using prototypes, the default learner for tables" in err
    assert "--learner=prototypes\n" in Path("run/flags.txt").read_text()
    relevance = json.loads(Path("run/metrics.json").read_bytes())["relevance"]
    assert f"score {relevance['score']:.0%}" in out

    flags = "--model=run", "--data=t.csv", "--explain=why", "--out=p.csv"
    assert command("predict", *flags)[0] == 0
    why, answers = pd.read_csv("why/explanations.csv"), pd.read_csv("p.csv")
    assert why.label.equals(answers.label) and set(why.label) == {"no", f"'{YES}"}
    adds = why[[f"adds_{name}" for name in FRAME]].sum(axis=1) + why.baseline
    np.testing.assert_allclose(1 / (1 + np.exp(-adds)), answers.confidence, atol=1e-5)
    parts = why[[f"adds_{name}" for name in FRAME]].to_numpy()
    for column, sign in ("reasons", 1), ("against", -1):
        for text, own in zip(why[column].fillna(""), sign * parts, strict=True):
            listed = sign * np.array(re.findall(r"\(([-+][\d.]+)\)", text), float)
            expected = np.sort(own[own >= 0.005])[::-1][:3]
            np.testing.assert_allclose(listed, expected, atol=0.0051)
    assert why.against.notna().any()
    rows = pd.read_csv("why/prototypes.csv")
    assert set(rows.training_row) == {-1} and not rows.income.isin(FRAME.income).any()
    assert rows.group_rows.min() >= 10 and rows.spread_income.between(1e3, 3e4).all()
    assert "'=1+1" in set(rows[WORDS])
    figures = {path.stem for path in Path("why").glob("*.png")}
    assert figures == {"explanations", "relevance", "prototypes", "map"}


def test_images_get_tvq_and_another_learners_setting_is_refused(table, refused):
    cause = refused("train", "--data=digits", "--members=2")
    assert "images get the learner tvq, which has no --members" in cause
    assert "add --learner=tvq" in refused("train", "--data=t.csv", "--theta=0.2")


def test_a_trees_path_is_true_of_the_row_and_ends_at_its_leaf(command):
    frame = pd.DataFrame(RNG.normal(size=(200, 2)) * [1, 1000], columns=["a", "b"])
    y = np.where(frame.a > 0.5, 2, frame.a + frame.b / 1000 > 0)
    tree = MarginTreeClassifier().fit(frame, y)
    paths = tree.explain(frame)
    assert paths.nodes.shape[1] == tree.get_depth() > 1
    for leaf in set(paths.leaves):
        met = frame.eval(paths.text(int(np.argmax(paths.leaves == leaf))))
        np.testing.assert_array_equal(met, paths.leaves == leaf)
    jaxmargin.save("tree.npz", tree.classifier_)
    frame.to_csv("new.csv", index=False)
    assert (
        command("predict", "--model=tree.npz", "--data=new.csv", "--explain=why")[0]
        == 0
    )
    written = pd.read_csv("why/explanations.csv")
    assert written.path.tolist() == [paths.text(row) for row in range(200)]
    np.testing.assert_array_equal(written.label, tree.predict(frame))
    with pytest.raises(InputError, match="only a prototype model"):
        tree.classifier_.relevance()


def test_a_tangent_models_bars_are_shares_whatever_the_units(table):
    schema = io.load_data("t.csv").schema
    centroids = np.float32([[1, 0, 0, 0, 0, 0, 0], [0, 0, 1, 1, 0, 0, 2]])
    classifier = jaxmargin.Classifier(
        model=jaxmargin.tangent.make_model(centroids, np.zeros((2, 0, 7)), [0, 1]),
        classes=np.array([YES, "no"]),
        scaling=io.Scaling(offset=np.zeros(7), gain=np.array([1e-4, 1, 1, 1, 1, 1, 1])),
        schema=schema,
    )
    why = classifier.explain([[2e4, 0, 0, 1, 0, 0, 0]])
    expected = [[1 / 2, 1 / 2, 0, 0, 0], [4 / 9, 1 / 9, 0, 0, 4 / 9]]
    np.testing.assert_allclose(why.shares[0], expected, atol=1e-6)
    ax = plots.plot_explanation(why, ax=Figure().subplots())
    widths = [bar.get_width() for bar in ax.containers[1]]
    np.testing.assert_allclose(widths[:3], [4 / 9, 1 / 9, 4 / 9], atol=1e-6)
    assert ax.get_yticklabels()[1].get_text() == f"{WORDS} = clay"
    ax.figure.draw_without_rendering()


def test_the_benchmark_follows_its_protocol(tmp_path, monkeypatch):
    from sklearn.model_selection import train_test_split
    from sklearn.tree import DecisionTreeClassifier

    monkeypatch.setenv("JAXMARGIN_DATA", str(tmp_path))
    with pytest.raises(InputError, match="set JAXMARGIN_DATA"):
        tables.prototypes(1)
    (tmp_path / "tables").mkdir()
    x = FRAME[["income", "noise"]]
    x.assign(label=Y).to_csv(tmp_path / "tables/t.csv.gz", index=False)
    found = tables._compare({"forest": DecisionTreeClassifier}, 2)["forest"]
    x, new_x, y, new_y = train_test_split(
        x, Y, test_size=0.3, stratify=Y, random_state=0
    )
    scores = [
        DecisionTreeClassifier(random_state=s).fit(x, y).score(new_x, new_y)
        for s in (0, 1)
    ]
    assert found["mean_accuracy"] == pytest.approx(np.mean(scores))


def test_a_prototypes_rows_are_exact_and_numbered_as_in_the_file(command):
    rng = np.random.default_rng(1)
    seconds = pd.to_timedelta(rng.integers(10**8, size=256), "s")
    frame = FRAME.assign(
        since=pd.Timestamp("2020-01-01") + seconds,
        income=rng.integers(10**10, size=256) / 100,
        label=np.where(FRAME.noise > 0, "up", "down"),  # So the gaps are no evidence.
    )
    frame.loc[:20, "label"] = None
    frame.loc[30:32] = None
    frame.loc[40:44, "label"] = "rare"
    frame.to_csv("t.csv", index=False)
    flags = "--data=t.csv", "--members=2", "--examples=3", "--out=run"
    status, _, err = command("train", *flags)
    assert status == 0 and "Class 'rare' has only 4" in err and "model holds" in err
    shown = pd.read_csv("run/prototypes.csv", parse_dates=["since"])
    shown = shown[shown.training_row >= 0]
    named = frame.iloc[shown.training_row]
    for column in ("income", "since", "label"):
        assert shown[column].tolist() == named[column].tolist()
    assert shown.support.min() > 0
    main = shown[shown.support > 0.1]
    assert len(main) and main.score.notna().all()


def test_a_path_has_dates_and_says_what_stood_in_for_a_gap():
    frame = FRAME[["since", "score"]]
    late = frame.since > "2021-01-01"
    y = np.where(late, 2, frame.score.fillna(-9) > 1)
    paths = MarginTreeClassifier("oc1", restarts=1).fit(frame, y).explain(frame)
    assert re.fullmatch(
        r"since >= 202(0-12|1-01)-\d\d( 12:00:00)?", paths.text(int(late.argmax()))
    )
    gap = int((frame.score.isna() & ~late).argmax())
    assert paths.text(gap).endswith(
        f"; score is missing, and counts as {frame.score.mean():.6g}"
    )
    np.testing.assert_array_equal(paths.missing[:, 1], frame.score.isna() & ~late)


def test_a_class_has_one_colour_in_every_figure(model):
    def axes():
        return Figure().subplots()

    legend = plots.plot_map(model, model.map(FRAME), Y, ax=axes()).get_legend()
    keys = [to_rgba(key.get_color()) for key in legend.legend_handles]
    colours = dict(zip(model.classes_, keys, strict=True))
    assert len({*keys}) == 2 and len({*map(colour_of, range(60))}) == 60
    why = model.explain(FRAME)
    for label in model.classes_:
        row = int(np.argmax(why.labels[:, 0] == label))
        for bar in plots.plot_explanation(why, [row], ax=axes()).patches[:-1]:
            favoured = why.labels[row, int(bar.get_width() < 0)]
            assert bar.get_facecolor() == colours[favoured]
    ax = plots.plot_prototypes(model, ax=axes())
    for bar, name in zip(ax.patches, ax.get_yticklabels(), strict=True):
        assert bar.get_facecolor() == colours[name.get_text().partition(",")[0]]
    effects = model.effects(FRAME, "score")
    line = plots.plot_effects(effects, figure=Figure()).axes[0].lines[0]
    assert to_rgba(line.get_color()) == colours[YES]
    np.testing.assert_array_equal(line.get_ydata(), effects.means[:-1, 0])


def test_the_maps_numbers_cover_no_star_and_no_other_number(model):
    ax = Figure(layout="constrained").subplots()
    plots.plot_map(model, model.map(FRAME), Y, ax=ax).figure.draw_without_rendering()
    stars = ax.transData.transform(ax.collections[1].get_offsets())
    boxes = [Text.get_window_extent(number) for number in ax.texts]
    assert len(boxes) > 3
    for box in boxes:
        assert box.count_overlaps(boxes) == 1 and not box.padded(4).count_contains(
            stars
        )


def test_the_figures_take_the_estimator(model):
    places = model.map(FRAME)
    for draw, more in (
        (plots.plot_relevance, ()),
        (plots.plot_prototypes, ()),
        (plots.plot_map, (places, Y)),
    ):
        assert draw(model, *more, ax=Figure().subplots()).has_data()
    with pytest.raises(InputError, match="fitted PrototypeClassifier"):
        plots.plot_relevance(model.feature_importances_)
