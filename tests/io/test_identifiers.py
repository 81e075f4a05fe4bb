"""Identifiers and row counters are no features, and groups and times are read."""

import numpy as np
import pandas as pd
import pytest

from jaxmargin import InputError, io
from jaxmargin.estimators import MaxMarginClassifier

ROW = np.arange(600)
WHO = ROW * 7 % 150


@pytest.fixture
def table(read, rng):
    def table(columns, **options):
        frame = pd.DataFrame(columns).assign(x=rng.normal(size=600), label=ROW % 2)
        return read(frame.to_csv(index=False), **options)

    return table


def same_groups(found, expected):
    return np.array_equal(pd.factorize(found)[0], pd.factorize(expected)[0])


@pytest.mark.parametrize(
    "name", ["patient_id", "CustomerNumber", "Account No.", "userid", "ID", "subject"]
)
@pytest.mark.parametrize("spell", [int, float, "P-{}".format, lambda n: 2**60 + n])
def test_an_identifier_that_repeats_is_the_groups(name, spell, table):
    dataset = table({name: [*map(spell, WHO.tolist())]})
    assert dataset.schema.names == ("x",) and same_groups(dataset.train.groups, WHO)
    assert f"'{name}', which is an identifier" in dataset.notes[0]
    assert f"'{name}' are held out together" in dataset.notes[1]


@pytest.mark.parametrize("name", ["patient_id", "USUBJID", "Participant"])
def test_people_are_groups_however_many_rows_they_have(name, table):
    assert same_groups(table({name: ROW % 12}).train.groups, ROW % 12)


def test_an_identifier_that_is_ignored_still_gives_the_groups(table):
    dataset = table({"order_id": WHO}, ignore=["order_id"])
    assert same_groups(dataset.train.groups, WHO) and len(dataset.notes) == 1


def test_visits_within_patients_are_grouped_by_patient(table):
    dataset = table({"visit_id": ROW // 2, "patient_id": ROW // 8})
    assert dataset.grouped_by == "patient_id"


def test_of_two_identifiers_that_repeat_the_one_with_more_values_is_taken(table):
    dataset = table({"visit_id": 9 * ROW, "doctor_id": ROW % 77, "patient_id": WHO})
    assert dataset.schema.names == ("x",) and dataset.grouped_by == "patient_id"
    assert len(dataset.notes) == 4


def test_more_identifiers_than_a_column_may_have_categories(read):
    lines = "".join(f"c{i // 3},{i % 7},{i % 2}\n" for i in range(6000))
    assert read("customer_id,x,y\n" + lines).schema.names == ("x",)


def test_rows_with_no_identifier_stand_alone(table):
    dataset = table({"patient_id": np.where(ROW < 200, "NA", WHO.astype(str))})
    holdout = io.prepare(dataset).source.groups
    assert same_groups(holdout, np.where(ROW < 200, -1 - ROW, WHO))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("store_id", ROW % 30),
        ("product_id", np.where(ROW < 500, ROW % 3, ROW)),
        ("paid", WHO),
        ("number_of_visits", WHO),
        ("customer", WHO),
        ("octane_number", WHO / 7),
        ("year", 1400 + ROW),
        ("income", 1000 + ROW**2),
        ("rank", ROW * 7 % 600),
        ("recency", ROW * 7 % 600),
        ("temperature", 20 + ROW),
        ("score", ROW * 5 // 4),
        ("week_number", WHO % 52),
    ],
)
def test_real_columns_stay(name, values, table):
    dataset = table({name: values})
    assert dataset.schema.names == (name, "x") and dataset.train.groups is None
    assert not dataset.warnings
    assert all(note.startswith(f"kept column '{name}'") for note in dataset.notes)
    assert dataset.notes or not name.endswith("_id")


@pytest.mark.parametrize(
    ("name", "values"),
    [("a", ROW), ("ticket", 1001 + ROW), ("n", ROW * 5 // 4), ("line", ROW * 7 % 600)],
)
def test_a_counter_is_no_feature(name, values, table):
    dataset = table({name: values})
    assert dataset.schema.names == ("x",) and "only counts the rows" in dataset.notes[0]
    assert table({name: values}, numeric=[name]).schema.names == (name, "x")


def test_options_outrank_the_guess(table):
    columns = {"patient_id": WHO, "site": ROW % 9, "day": ROW // 3}
    assert len(table(columns, categorical=["patient_id"]).schema.categories()[0]) == 150
    for kept in table(columns, numeric=["patient_id"]), table(columns, literal=True):
        assert kept.schema.names == (*columns, "x") and kept.train.groups is None
    alone, by_site = table(columns, group="none"), table(columns, group="site")
    assert alone.schema.names == ("site", "day", "x")
    assert io.prepare(alone).source.groups is None
    assert by_site.schema.names == ("day", "x")
    assert same_groups(by_site.train.groups, ROW % 9)
    timed = table(columns, time="day", ignore=["day"])
    assert "may share their value in column 'patient_id'" in timed.warnings[0]
    assert timed.schema.names == ("site", "x") and timed.train.groups is None
    np.testing.assert_array_equal(timed.train.time, ROW // 3)


def test_times_may_be_dates_and_are_never_guessed_to_be_the_label(read):
    dataset = read("x,y,when\n1,a,13/01/2024\n2,b,02/01/2024\n", time="when")
    assert dataset.train.y.tolist() == ["a", "b"]
    assert dataset.train.time.tolist() == [19735, 19724]


def test_a_group_or_a_time_that_cannot_be_used_is_named(read):
    text = "who,when,x,y\nann,1,0,a\n,soon,1,b\nbo,,2,a\n"
    with pytest.raises(InputError, match="line 3: the group is missing"):
        read(text.replace("soon", "2"), group="who")
    with pytest.raises(InputError, match="line 4: the time is missing"):
        read(text.replace("soon", "2"), time="when")
    with pytest.raises(InputError, match="'who' of .* holds words"):
        read(text, time="who", ignore=["when"])
    with pytest.raises(InputError, match="`group` names column 'y', the label"):
        read(text, group="y", label="y")
    with pytest.raises(InputError, match="`group` needs a table"):
        io.load_data("iris", group="who")


def test_arrays_name_their_groups_and_times(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.eye(3), y=[0, 1, 0], who=list("aab"), t=[3, 1, 2])
    np.save(tmp_path / "x.npy", np.eye(3))
    np.save(tmp_path / "who.npy", list("aab"))
    rows = io.load_data(tmp_path / "a.npz", group="who", time="t").train
    assert (rows.groups.tolist(), rows.time.tolist()) == (list("aab"), [3, 1, 2])
    rows = io.load_data(tmp_path / "x.npy", group=str(tmp_path / "who.npy")).train
    assert rows.groups.tolist() == list("aab")


def test_an_estimator_takes_groups_as_values_by_name_or_from_an_identifier(rng):
    plain = pd.DataFrame({"x": rng.normal(size=600) + WHO % 2})
    model, y = MaxMarginClassifier(guarantee=0.9), WHO % 2

    def aside(X, **given):
        fitted = model.fit(X, y, **given)
        assert fitted.classifier_.schema.names == ("x",)
        assert fitted.score(X, y) > 0.6
        return fitted.classifier_.set_aside.n_rows

    assert aside(plain) == 150
    assert aside(plain, groups=pd.Series(WHO).astype(str)) == 38
    assert aside(plain.assign(who=WHO), groups="who") == 38
    with pytest.warns(UserWarning, match="column 'patient_id'"):
        assert aside(plain.assign(patient_id=WHO)) == 38
        assert aside(plain.assign(patient_id=WHO), groups="none") == 150
    with pytest.warns(UserWarning, match="'n', which only counts the rows"):
        assert aside(plain.assign(n=ROW)) == 150
    days = pd.Series(pd.date_range("2024-01-01", periods=3, tz="UTC")).repeat(200)
    assert aside(plain, time=days) == 200
    with pytest.raises(InputError, match="one for each of the 600 rows"):
        model.fit(plain, y, groups=WHO[:9])
