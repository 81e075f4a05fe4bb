"""Rare categories, other spellings, codes, centuries, zones and ledgers."""

import datetime
import io

import numpy as np
import onnxruntime
import openpyxl
import pandas as pd
import pytest

import jaxmargin
from jaxmargin import InputError
from jaxmargin.data.frames import read_frame, rows_like

TOWNS = ["Rome"] * 45 + ["Oslo"] * 45 + [f"town {i}" for i in range(110)]


def table(cells, name="v"):
    return f"{name};y\n" + "".join(f"{cell};{i % 2}\n" for i, cell in enumerate(cells))


def days(*moments):
    return [pd.Timestamp(own, tz="UTC").timestamp() / 86400 for own in moments]


def test_common_categories_are_kept_and_the_rest_share_a_feature(read):
    dataset = read(table(TOWNS))
    assert dataset.schema.levels == ("Oslo", "Rome", "(all others)")
    assert dataset.train.x.sum(0).tolist() == [45, 45, 110]
    assert "the other 110 share one feature" in dataset.notes[0]
    later = read(table(["town 3", "Paris", "ROME"]), like=dataset.schema)
    assert later.train.x.argmax(1).tolist() == [2, 2, 1] and not later.warnings


def test_names_that_repeat_by_chance_are_still_left_out(rng):
    names = [f"Ann {i}" for i in rng.integers(3000, size=3000)]
    with pytest.warns(UserWarning, match="'name' looks like an ID or free text"):
        found = read_frame(pd.DataFrame({"name": names, "x": 0.5}), "X")
    assert found.schema.names == ("x",) and pd.Series(names).value_counts().max() >= 5


@pytest.mark.parametrize("dtype", [str, "category"])
def test_too_many_categories_keep_their_commonest(dtype, rng):
    shops = pd.Series([f"shop {i}" for i in rng.integers(1200, size=6000)], dtype=dtype)
    with pytest.warns(UserWarning, match="commonest categories of column 'shop'"):
        dataset = read_frame(shops.to_frame("shop"), "X")
    counts = shops.value_counts()
    *kept, _ = dataset.schema.levels
    assert kept == sorted(counts.index[counts >= 5])
    assert dataset.train.x.sum(0).tolist() == [*counts[kept], counts[counts < 5].sum()]


def test_counterfactuals_and_the_export_follow_the_shared_feature(tmp_path):
    y = np.isin(TOWNS, "Rome")
    with pytest.warns(UserWarning, match="share one feature"):
        model = jaxmargin.fit("qp", (pd.DataFrame({"town": TOWNS}), y)).predictor
    new = pd.DataFrame({"town": ["Rome", "ROME", "rome ", "Oslo", "town 3", "Paris"]})
    assert model.counterfactual(new).town.tolist() == ["Oslo"] * 3 + ["Rome"] * 3
    jaxmargin.io.export_onnx(tmp_path / "m.onnx", model)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    labels, chances = session.run(None, {"town": new.to_numpy(object)})
    assert labels.tolist() == [True] * 3 + [False] * 3
    np.testing.assert_allclose(chances, model.predict_proba(new), rtol=1e-6)


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        ([False, True], ["false", "TRUE"]),
        ([False, True], [0, 1]),
        ([0, 1], [False, True]),
        ([0.1, 1 / 3], np.float32([0.1, 1 / 3])),
        (np.float32([0.1, 0.3]), [0.1, 0.3]),
        (["New York", "Rome"], ["new\N{NO-BREAK SPACE} york", "ROME "]),
        (["01234", "10115"], [1234, 10115]),
        (["ROME", "Rome"], ["ROME", "Rome"]),
    ],
)
def test_another_spelling_is_the_same_category(trained, given, recwarn):
    schema = read_frame(pd.DataFrame({"v": pd.Categorical(trained)}), "X").schema
    recwarn.clear()
    assert rows_like(pd.DataFrame({"v": given}), schema)[0].x.tolist() == [
        [1, 0],
        [0, 1],
    ]
    assert not recwarn


def test_a_spelling_of_two_categories_is_neither(read):
    later = read(table(["rome"]), like=read(table(["ROME", "Rome"])).schema)
    assert later.train.x.tolist() == [[0, 0]] and "did not see" in later.warnings[0]


def test_codes_are_categories(read):
    codes = ["10115", "80331"] * 150 + ["01234"]
    assert read(table(codes)).schema.levels == ("01234", "10115", "80331")
    assert read(table(codes), numeric=["v"]).train.x[-1] == 1234
    assert read(table(["08", "12"], "start_hour")).train.x.tolist() == [[8], [12]]
    typed = pd.DataFrame(
        {"a": codes[-3:], "b": codes[:3], "n": ["7", "12", "7"], "y": 1}
    )
    names = "a=01234", "a=10115", "a=80331", "b=10115", "b=80331", "n"
    assert read(typed.to_parquet()).schema.feature_names == names


@pytest.mark.parametrize(
    ("form", "first", "last"),
    [("%m/%d/%y", 1962, 2006), ("%d-%b-%y", 1925, 1999), ("%d.%m.%y", 1995, 2045)],
)
def test_a_century_keeps_its_column_together_and_is_remembered(form, first, last, read):
    dates = pd.date_range(f"{first}-07-13", f"{last}-12-31", freq="200D")
    dataset = read(table(dates.strftime(form)))
    assert dataset.train.x[:, 0].tolist() == days(*dates)
    for date in (dates[0] - pd.Timedelta("999D"), dates[-1]):
        later = read(table([date.strftime(form)]), like=dataset.schema)
        assert later.train.x[0].tolist() == days(date)


def test_a_model_of_full_years_places_short_ones(read):
    schema = read(table(["1931-01-01", "1990-01-01"])).schema
    later = read(table(["13/07/45"]), like=schema)
    assert later.train.x[0].tolist() == days("1945-07-13")


@pytest.mark.parametrize(
    ("form", "cells", "expected"),
    [
        (
            "M/d/yy",
            ["7/1/62", "7/1/85", "7/1/06"],
            ["1962-07-01", "1985-07-01", "2006-07-01"],
        ),
        ("yyyy-M-d H:m:s", ["2001-4-3 9:5:7"], ["2001-04-03 09:05:07"]),
        (
            "yyyy-MM-dd HH:mm:ss.S",
            ["2001-04-03 09:05:07.250"],
            ["2001-04-03 09:05:07.25"],
        ),
        (
            "EEE MMM dd HH:mm:ss zzz yyyy",
            ["Tue Apr 03 09:05:07 CEST 2001"],
            ["2001-04-03 07:05:07"],
        ),
        ("yyyy-MM-dd'T'HH:mmX", ["2001-04-03T09:05+01"], ["2001-04-03 08:05"]),
    ],
)
def test_arff_dates(form, cells, expected, read):
    head = f'@relation r\n@attribute d date "{form}"\n@attribute c {{p}}\n@data\n'
    rows = read(head + "".join(f'"{cell}",p\n' for cell in cells)).train
    np.testing.assert_allclose(rows.x[:, 0], days(*expected), rtol=1e-14)


@pytest.mark.parametrize(
    "cell",
    [
        "10/13/2023 04:05:01 +01:00",
        "2023/10/13 03:05:01+00",
        "13/10/2023 03:05:01 UTC",
        "2023-10-12 22:05:01 EST",
        "13.10.2023 05:05:01 CEST",
        "Oct 12, 2023 8:05:01 PM PDT",
        "2023-10-13 08:35:01 +0530",
        "Fri Oct 13 2023 04:05:01 GMT+0100 (British Summer Time)",
        "Thu Oct 12 23:05:01 EDT 2023",
        "2023-10-13T05:05:01[Europe/Rome]",
        "2023-10-12 23:05:01 US/Eastern",
        "2023-10-12 22:05:01 est",
        "2023-10-13 03:05:01 (UTC)",
        "2023-10-12 23:35:01-03:30",
    ],
)
def test_a_date_may_name_its_zone(cell, read):
    found = read(table([cell] * 2)).train.x[:1, 0]
    np.testing.assert_allclose(found, days("2023-10-13 03:05:01"), rtol=1e-14)


def test_an_ambiguous_zone_is_an_error(read):
    with pytest.raises(InputError, match="line 2.*zone IST.* is ambiguous"):
        read(table(["2023-10-13 04:05:01 IST"] * 2))


@pytest.mark.parametrize(
    "cells", [("1.03-", "1,200.5"), ("1,03-", "1.200,5"), ("$1.03-", "$1200.5")]
)
def test_a_minus_may_follow_its_number(cells, read):
    assert read(table(cells)).train.x.tolist() == [[-1.03], [1200.5]]


def workbook(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#NULL!", "#REF!", "#NAME?"])
def test_a_spreadsheets_error_is_a_missing_value(error, read):
    cells = [1.5, error, 3]
    book = workbook([["v", "y"], *([cell, "p"] for cell in cells)])
    for dataset in (read(table(cells)), read(book)):
        np.testing.assert_array_equal(dataset.train.x[:, 0], [1.5, np.nan, 3])
        assert f"took '{error}' in column 'v'" in dataset.notes[0]


def test_a_workbooks_escapes_and_durations(read):
    labels, hours = ["cat_x000D_", "cat", "a_x000D_\nb", "a_x0041_"], [6, 36, 12, 48]
    waits = [datetime.timedelta(hours=own) for own in hours]
    rows = read(workbook([["wait", "y"], *zip(waits, labels, strict=True)])).train
    assert rows.y.tolist() == ["cat", "cat", "a\nb", "a_x0041_"]
    assert (24 * rows.x[:, 0]).tolist() == hours


def test_a_run_of_the_first_release_reads_its_columns_as_it_did(read):
    frame = pd.DataFrame({"town": TOWNS, "zip": "01234", "day": "7/13/62"})
    frame["sum"] = [f"{i}.5-" for i in range(200)]
    frame["at"] = [f"2023-10-13 04:{i // 60:02}:{i % 60:02} EST" for i in range(200)]
    dataset = read(frame.assign(y=1).to_csv(index=False), earlier_rules=True)
    assert dataset.schema.names == ("zip", "day")
    assert dataset.train.x[0].tolist() == [1234, *days("2062-07-13")]


@pytest.mark.parametrize(
    "cells", [[f"{37 * i:06}" for i in range(99)], [*map(str, range(30))] * 9 + ["07"]]
)
def test_padded_numbers_and_a_stray_zero_are_no_codes(cells, read):
    assert read(table(cells)).train.x[:, 0].tolist() == [*map(int, cells)]


def test_a_grades_minus_is_no_sign(read):
    assert read(table(["1", "1-", "2"] * 5)).schema.levels == ("1", "1-", "2")
    assert read(table(["1", "1-", "2"])).train.x[:, 0].tolist() == [1, -1, 2]


def test_many_categories_of_a_few_rows_each_are_not_free_text(read):
    dataset = read(table([f"shop {i % 1001}" for i in range(3003)]))
    assert dataset.train.x.sum(0).tolist() == [3] * 999 + [6]


def test_classes_that_most_rows_lack_are_still_the_label(read):
    text = "".join(f"{i % 7},{'?' if i % 3 else i % 2}\n" for i in range(60))
    assert read(text, drop_unlabelled=True).train.y.tolist() == [0, 1] * 10


@pytest.mark.parametrize(
    ("cell", "date"),
    [("0450-01-01", "0450-01-01"), ("2023-10-13 04 UTC", "2023-10-13T04")],
)
def test_unusual_iso_dates_are_the_true_ones(cell, date, read):
    expected = np.datetime64(date, "h").astype(int) / 24
    assert read(table([cell] * 2)).train.x[0, 0] == expected
