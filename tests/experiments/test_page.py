"""A run's report.html: what it says, what it keeps back, and that text stays text."""

import base64
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.text import Text
from scipy import stats
from sklearn import metrics as sk

import jaxmargin
from jaxmargin.plots import axes

TAG, MATH = "<script>alert(1)</script>", r"$\oops$"
LABEL = '_"><i>&amp;{{7*7}}'
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        TAG: RNG.normal(size=240).round(4),
        MATH: np.r_[["Moon", "moon"], RNG.choice([r"$\a$", "<b>"], 238)],
        "noise": RNG.normal(size=240).round(4),
    }
)
FRAME["label"] = np.where(FRAME[TAG] + RNG.normal(size=240) > 0.4, MATH, LABEL)
TVQ = "tvq", "--epochs=2", "--nocalibrate", "--max_replicas=3", "--n_tangents=0"


def page(folder="run"):
    return BeautifulSoup(Path(folder, "report.html").read_bytes(), "html.parser")


def lines(soup):
    """The cells of each table's lines, by the first of them."""
    cells = ([c.text for c in tr.find_all(["th", "td"])] for tr in soup.find_all("tr"))
    return {first: rest for first, *rest in reversed([*cells])}


def numbers(text):
    return [
        float(n[:-1]) / 100 if "%" in n else float(n)
        for n in re.findall(r"[\d.]+%?", text)
    ]


@pytest.fixture
def figures(monkeypatch):
    """Each figure that is saved, by its name. Its file holds only that name."""
    saved = {}

    def save(figure, path):
        saved[path.stem] = figure
        path.write_text(path.stem)

    monkeypatch.setattr(axes, "save_figure", save)
    return saved


def shown(folder="run"):
    images = page(folder).find_all("img")
    return {base64.b64decode(i["src"].partition(",")[2]).decode() for i in images}


def texts(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def test_users_text_stays_text_and_the_page_stands_alone(command):
    name = "<u>a&b.csv"
    FRAME.to_csv(name, index=False)
    # Drawing would raise if it read the dollars as mathematics.
    status, out, _ = command("tree", f"--data={name}", "--out=run")
    assert status == 0 and re.search(r"Report: +run/report.html\nModel:", out)
    soup = page()
    assert not soup.find_all(["script", "i", "u", "b", "a", "link", "iframe"])
    assert soup.title.text == f"A model of {name}"
    assert lines(soup)["Columns used"] == [f"3: {TAG}, {MATH}, noise"]
    assert lines(soup)[""] == [MATH, LABEL]
    embedded = {base64.b64decode(i["src"].partition(",")[2]) for i in soup("img")}
    names = "roc", "reliability", "tree", "effects"
    assert embedded == {Path(f"run/{n}.png").read_bytes() for n in names}
    assert not re.search(r"https?:|url\(|@import", str(soup))
    assert "<b>" in set(pd.read_csv("run/effects.csv").value)


def test_the_scores_have_intervals_and_the_command_repeats_the_run(command, no_figures):
    frame = FRAME[2:]
    frame.to_csv("my table.csv", index=False)
    flags = "--data=my table.csv", "--ignore=noise", "--seed=3", "--test_fraction=0.5"
    assert command("train", "--learner=qp", *flags, "--out=run")[0] == 0
    soup, held = page(), pd.read_csv("run/held_out.csv").row
    model, test, found = jaxmargin.load("run/model.npz"), frame.iloc[held], lines(soup)
    guess, chances = model.predict(test), model.predict_proba(test)
    assert not soup("img") and found["Left out on request"] == ["1: noise"]

    wrong = stats.binomtest(int(np.sum(guess != test.label)), len(test))
    expected = [wrong.statistic, *wrong.proportion_ci(method="wilson")]
    baseline, error, _ = map(numbers, found["Error (lower is better)"])
    assert error == pytest.approx(expected, abs=6e-4)
    assert baseline == pytest.approx([np.mean(test.label == MATH)], abs=6e-4)
    assert [*map(int, found[MATH])] == sk.confusion_matrix(test.label, guess)[
        0
    ].tolist()
    y, draws = (
        (test.label == LABEL).to_numpy(),
        RNG.integers(len(test), size=(150, len(test))),
    )
    for title, score, said in (
        ("Area under", sk.roc_auc_score, chances[:, 1]),
        ("Log loss", sk.log_loss, chances[:, 1]),
        ("Accuracy", sk.balanced_accuracy_score, guess == LABEL),
    ):
        value, low, high = numbers(next(v for k, v in found.items() if title in k)[1])
        assert value == pytest.approx(score(y, said), abs=6e-4)
        spread = np.std([score(y[rows], said[rows]) for rows in draws])
        assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.25)

    words = shlex.split(soup.find(class_="command").text)
    status, _, err = command(*words[1:], "--out=again")
    assert status == 0 and "not the data" not in err and page("again") == soup


def test_groups_widen_the_interval_and_no_test_rows_give_none(command, no_figures):
    FRAME.assign(who=np.arange(240) // 10).to_csv("t.csv", index=False)
    assert command("tree", "--data=t.csv", "--group=who", "--out=run")[0] == 0
    _, low, high = numbers(lines(page())["Error (lower is better)"][1])
    assert high - low > 0.5 and "share a value of “who”" in page().text
    assert command("tree", "--data=t.csv", "--test_fraction=0", "--out=all")[0] == 0
    assert "no test rows" in page("all").text and "interval" not in page("all").text


def test_single_rows_and_folders_show_only_on_request(command, figures, tmp_path):
    frame = FRAME.assign(label=["odd", *FRAME.label[1:]])
    frame.loc[5, "noise"] = 7654321
    frame.to_csv(tmp_path / "t.csv", index=False)
    flags = *TVQ, f"--data={tmp_path}/t.csv", "--radius=0.1", "--models_per_class=1"
    flags += ("--test_fraction=0",)
    assert command(*flags, "--out=run")[0] == 0
    soup = page()
    soup.find(class_="command").decompose()
    assert "wild value" in soup.text and "1 more warning" in soup.text
    assert not re.search(f"7.65432|moon|{re.escape(str(tmp_path))}", soup.text, re.I)
    assert shown() == {"centroids", "certified"}
    assert not re.search("odd|moon", texts(figures["centroids"]), re.I)

    assert command(*flags, "--examples=1", "--out=asked")[0] == 0
    assert shown("asked") - shown() == {"explanations", "counterfactuals"}
    assert "7.65432" in page("asked").text and "'moon'" in page("asked").text
    assert "odd" in texts(figures["centroids"]) and "moon" in texts(
        figures["centroids"]
    )


def test_a_prototype_of_few_rows_is_not_described(command, figures):
    frame = FRAME.copy()
    frame.loc[2:6, TAG], frame.loc[2:6, "label"] = 9.25 + np.arange(5) / 1e4, "few"
    frame.to_csv("t.csv", index=False)
    flags = "train", "--data=t.csv", "--members=2", "--epochs=60"
    assert command(*flags, "--out=run")[0] == 0
    said = texts(figures["prototypes"])
    assert "few, #" in said and "9.25" not in said
    assert shown() == {"precision", "reliability", "relevance", "effects", "prototypes"}
    figures["effects"].draw_without_rendering()
    assert command(*flags, "--examples=1", "--out=asked")[0] == 0
    assert "9.25" in texts(figures["prototypes"]) and "map" in shown("asked")


def test_a_guarantee_comes_with_its_assumptions(command, no_figures):
    FRAME.to_csv("t.csv", index=False)
    flags = "--data=t.csv", "--target_error=0.45", "--guarantee=0.8", "--out=run"
    out = command("tree", *flags)[1]
    text, found = page().text, json.loads(Path("run/metrics.json").read_bytes())
    assert "With a probability of 80%, it then errs on at most 45%" in text
    assert f"rests on {found['rows_set_aside']} that" in text and "no drift" in text
    assert re.search("Rejected .*", out)[0] in text


def test_a_sweeps_page_has_each_data_sets_ranking(command, no_figures):
    FRAME.to_csv("t.csv", index=False)
    learners = "--learner=sklearn.naive_bayes:GaussianNB,sklearn.svm:LinearSVC"
    status, out, _ = command("sweep", learners, "--data=iris,t.csv", "--out=run")
    titles = [title.text for title in page()("h2")]
    assert status == 0 and {"iris: What was compared", "t: What was read"} < {*titles}
    assert " ".join(lines(page())["2"]) in " ".join(out.split())


def test_many_classes_give_their_commonest_confusions(command, no_figures, rng):
    y = np.arange(400) % 40
    pd.DataFrame({"a": y + rng.normal(size=400), "label": [f"c{i}" for i in y]}).to_csv(
        "t.csv", index=False
    )
    learner = "--learner=sklearn.naive_bayes:GaussianNB"
    assert command("sweep", learner, "--data=t.csv", "--out=run")[0] == 0
    found = json.loads(Path("run/metrics.json").read_bytes())
    matrix = np.array(found["confusion_matrix"]) * (1 - np.eye(40))
    table = page().find(string="True class").find_parent("table")
    true, given, rows = (cell.text for cell in table("tr")[1](["th", "td"]))
    place = tuple(map(found["classes"].index, (true, given)))
    assert int(rows) == matrix[place] == matrix.max()


def test_a_negative_examples_is_refused_before_training(refused):
    assert "examples must be" in refused("tree", "--examples=-1")
