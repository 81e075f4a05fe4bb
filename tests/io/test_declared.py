"""Formats that say what their columns are."""

import datetime
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxmargin import InputError

HEAD = "@relation r\n@attribute a numeric\n@attribute b real\n@attribute class {p,q}\n"
X, Y = [[1, 2], [3, 4]], ["p", "q"]


@pytest.mark.parametrize(
    "content",
    [
        HEAD + "@data\n1,2,p,\n3,4,q,\n",
        HEAD + "@data\n1\t2\tp\n3 4 q\n",
        HEAD + "@data\n1,2,p % a remark\n% another\n3, 4, 'q'\n",
        HEAD.replace("class {p,q}", "class{p,q} % a remark") + "@data\n1,2,p\n3,4,q",
        HEAD.upper().replace("P,Q", "p, q") + "@DATA\r\n1,2,p\r\n3,4,q\r\n",
        HEAD.replace("q}", "q," + ",".join(f"c{i}" for i in range(500)) + "} % many")
        + "@data\n1,2,p\n3,4,q\n",
        HEAD + "@data\n{0 1, 1 2}\n{0 3, 1 4, 2 q}\n",
        "@relation r\n@attribute class {p, q}\n@attribute a real [1.0, 3.0]\n"
        "@attribute b integer[2,4]\n@inputs a, b\n@outputs class\n"
        "@data\np, 1, 2\nq, 3, 4",
        "a\tkind\tname\tb\nc\td\tstring\tc\n\tclass\tmeta\t\n1\tp\tAnn\t2\n3\tq\tBo\t4",
        "a\tkind\tb\tn\ncontinuous\tp q\tcontinuous\tc\n\tc\t\ti\n"
        "1\tp\t2\t0\n3\tq\t4\t1",
        "Title\n\na\tkind\tb\n \nc\td\tc\n\tclass\n1\tp\t2\n3\tq\t4",
        "C#a,cD#kind,mS#name,C#b\n1,p,Ann,2\n3,q,Bo,4\n",
        "p 1:1 2:2\nq 1:3 2:4\n",
        "# note\n@problemName t\n@classLabel true p q\n@data\n1,2:p\n3,4:q\n",
        "@problemName t\n@dimensions 2\n@classLabel true p q\n@data\n1:2:p\n3:4:q\n",
    ],
)
def test_the_same_rows_in_each_form(content, read):
    rows = read(content).train
    assert (rows.x.tolist(), rows.y.tolist()) == (X, Y)


def test_arff_weights_and_gaps(read):
    rows = read(HEAD + "@data\n1,<null>,p,{5}\n?,4,q\n{1 2, 2 q}, {0.5}\n").train
    np.testing.assert_array_equal(rows.x, [[1, np.nan], [np.nan, 4], [0, 2]])
    assert rows.weight.tolist() == [5, 1, 0.5]


def test_an_arff_date_has_its_declared_order(read):
    head = HEAD.replace("a numeric", 'a date "dd/MM/yyyy"')
    assert read(head + "@data\n01/02/1970,2,p\n").train.x.tolist() == [[31, 2]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEAD + "@data\n1,2,p\n1,q\n", "line 7: the row does not have one value"),
        (HEAD + "@data\n1,2,r\n", "line 6: a value is not one of those"),
        ('{"a": 1, "y": "p"}\n{"a": 2, "y": "q"}\n', "JSON"),
        (
            "@equalLength true\n@classLabel true p\n@data\n1,2:p\n3:p\n",
            "line 5: the series",
        ),
        (b"PAR1\0\0\0", "not Parquet"),
    ],
)
def test_faults_are_named(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_declared_value_is_a_value(read):
    head = "@relation r\n@attribute region {NA,EU}\n@attribute class {none,1,2}\n"
    dataset = read(head + "@data\nNA,none\nEU,1\n?,2\n")
    np.testing.assert_array_equal(dataset.train.x, [[0, 1], [1, 0], [np.nan] * 2])
    assert dataset.train.y.tolist() == ["none", "1", "2"]


def test_a_value_that_may_be_a_gap_gets_a_note_and_can_be_kept(read):
    text = "region,x,class\nEU,1,none\nNA,2,1\nAS,-999,2\n"
    dataset = read(text)
    assert "took 'NA' in column 'region' as missing (line 3)" in " ".join(dataset.notes)
    assert dataset.train.y.tolist() == ["none", "1", "2"]
    kept = read(text, missing=["-999"])
    assert kept.schema.levels == ("AS", "EU", "NA", None)
    np.testing.assert_array_equal(kept.train.x[:, -1], [1, 2, np.nan])
    assert read("region,x\nNA,2\n", like=kept.schema).train.x.tolist() == [[0, 0, 1, 2]]


def test_parquet_keeps_its_types(read):
    frame = pd.DataFrame(
        {
            "id": pd.array([2**60 + 1, None], "Int64"),
            "code": pd.Categorical(["NA", "EU"]),
            "day": [datetime.date(1970, 1, 3), None],
            "label": [3, 7],
        }
    )
    rows = read(frame.to_parquet(), keep=["id"]).train
    np.testing.assert_array_equal(rows.x, [[0, 1, 2], [1, 0, np.nan]])
    assert rows.y.tolist() == [3, 7]
    assert rows.kept["id"].tolist() == [str(2**60 + 1), ""]


def test_an_accent_is_one_letter_however_a_workbook_stores_it(read):
    file = io.BytesIO()
    pd.DataFrame({"x": [1, 2], "y": ["\u00e9", "e\u0301"]}).to_excel(file, index=False)
    assert read(file.getvalue()).train.y.tolist() == ["é", "é"]


def test_merged_cells_share_their_value(read):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["Survey"], ["x", "label"], [1, "p"], [2], [3, "q"]]:
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("B3:B4")
    book.save(file)
    dataset = read(file.getvalue())
    assert dataset.train.y.tolist() == ["p", "p", "q"]
    assert "repeated the value of the merged cells B3:B4" in dataset.notes
