import bz2
import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxmargin import InputError
from jaxmargin.data.tables import TableOptions
from jaxmargin.io import load_data
from jaxmargin.io.loading import _read_content

CLEAN = "width,größe,kind\n1.5,2,a b\n-3,4.25,é\n5,6000,a b\n"
X, Y = [[1.5, 2], [-3, 4.25], [5, 6000]], ["a b", "é", "a b"]
BODY = CLEAN.partition("\n")[2]


def parse(text):
    return _read_content(text.encode(), Path("table"), TableOptions(), None)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN + "\n\n,,\n",
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "  ").replace("a b", '"a b"'),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("6000", "6.000,0"),
        CLEAN.replace("6000", '"6,000"').replace("-", "\N{MINUS SIGN}"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Flowers of 2020\n\n" + CLEAN,
        "Flowers,,\nSecond survey,,\n" + CLEAN,
        "# made by a script\n" + CLEAN + "# the end\n",
        "# " + CLEAN,
        CLEAN.replace("kind\n", "kind\ncm,cm,\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
        pd.read_csv(io.StringIO(CLEAN)).to_csv(),
        'width größe kind\n"1" 1.5 2 "a b"\n"2" -3 4.25 é\n"3" 5 6000 "a b"\n',
    ],
)
def test_a_table_as_people_save_it(content, read):
    dataset = read(content)
    assert dataset.train.x.tolist() == X
    assert dataset.train.y.tolist() == Y
    assert dataset.schema.names == ("width", "größe")


@pytest.mark.parametrize("title", ["", "My flowers\n", "# note\n"])
def test_no_header(title, read):
    dataset = read(title + BODY)
    assert dataset.train.x.tolist() == X
    assert dataset.schema.names is None


@pytest.mark.parametrize("header", ["", "a b c"])
def test_what_numpy_saves(header, read):
    text = io.StringIO()
    np.savetxt(text, [[0.5, 1, 3], [2, 1e-9, 7]], header=header)
    rows = read(text.getvalue()).train
    assert rows.x.tolist() == [[0.5, 1], [2, 1e-9]]
    assert rows.y.tolist() == [3, 7]


def test_numbered_columns_from_pandas_are_a_header(read, iris):
    frame = pd.DataFrame(np.column_stack(iris))
    for index in (False, True):
        np.testing.assert_array_equal(read(frame.to_csv(index=index)).train.x, iris[0])


@pytest.mark.parametrize("label", ["b", "B", 1, "1", -3])
def test_columns_by_name_or_position(label, read):
    dataset = read(
        "a,b,id,w\n1,x,r1,2\n3,y,r2,4\n", label=label, ignore=["id"], weight=3
    )
    assert dataset.train.x.tolist() == [[1], [3]]
    assert dataset.train.y.tolist() == ["x", "y"]
    assert dataset.train.weight.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["3", "7"], [3, 7]),
        (["-1", "+1"], [-1, 1]),
        (["6.0000", "0.0000"], [6, 0]),
        (["007", "7"], ["007", "7"]),
        (["True", "False"], ["True", "False"]),
        (["None", "NA", "EU"], ["None", "NA", "EU"]),
        (["1", "NA"], ["1", ""]),
    ],
)
def test_labels_are_kept_as_given(cells, labels, read):
    text = "class,x\n" + "".join(f"{cell},0.5\n" for cell in cells)
    assert read(text).train.y.tolist() == labels


def test_missing_values_in_the_first_column_lose_no_row(read):
    rows = read("?,1,a\n2,NA,b\n,3,a\n\n").train
    np.testing.assert_array_equal(rows.x, [[np.nan, 1], [2, np.nan], [np.nan, 3]])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "no rows"),
        ("a,b\n", {}, "a header but no rows"),
        (b"\x89PNG\r\n\x1a\n\0\0", {}, "not a text table"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], {}, "damaged or cut off"),
        (CLEAN + "1,2\n", {}, "line 5: 2 cells, where the table has 3"),
        (CLEAN + "1,2,a,b\n", {}, "line 5: 4 cells"),
        ("1,2\n" + BODY, {}, "line 1: 2 cells"),
        (CLEAN + "1,x2,a\n", {}, "line 5, column 'größe': 'x2' is not a number"),
        (CLEAN, {"label": "type"}, "no column 'type'.*'width', 'größe', 'kind'"),
        (BODY, {"label": 3}, "positions run from 0 to 2"),
        ("1.5x,2,a\n" + BODY, {}, "line 1 could be a header.*`header=False`"),
        ("x;y\n1,234;a\n2,500;b\n", {}, "'1,234' may mark decimals or thousands"),
        ("y\n1\n2\n", {}, "no feature columns"),
    ],
)
def test_errors_name_the_cause(content, options, message, read):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_options_settle_what_is_ambiguous(read):
    assert read("x;y\n1,234;a\n", decimal=",").train.x == 1.234
    assert read("x;y\n1,234;a\n", decimal=".").train.x == 1234
    assert read("400,410,kind\n1,2,3\n", header=True).schema.names == ("400", "410")


@pytest.mark.parametrize(
    "content",
    [
        "id,width,größe,kind\n9,1.5,2,a\n",
        "größe,note,width\n2,hello,1.5\n",
        "9,1.5,2,a\n",
        "9,1.5,2\n",
        "1.5,2\n",
    ],
)
def test_new_rows_are_matched_to_the_training_columns(content, read):
    schema = read("id,width,größe,kind\n1,2,3,a\n", ignore=["id"]).schema
    assert read(content, like=schema).train.x.tolist() == [[1.5, 2]]


def test_an_absent_training_column_is_named(read):
    with pytest.raises(InputError, match="lacks 1 of the training columns: 'größe'"):
        read("width,height\n1,2\n", like=read(CLEAN).schema)


numbers = st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.lists(
        st.tuples(numbers, numbers, st.sampled_from(["x", "y, z", 'q"'])), min_size=1
    ),
    st.sampled_from([",", ";", "\t", " "]),
    st.booleans(),
)
def test_what_pandas_writes_reads_back(rows, separator, header):
    frame = pd.DataFrame(rows, columns=["a", "b", "c"])
    text = frame.to_csv(sep=separator, header=header, index=False)
    found = parse(text).train
    np.testing.assert_array_equal(found.x, frame[["a", "b"]])
    assert found.y.tolist() == frame["c"].tolist()


@given(st.text(alphabet='01.,; \t\n\r"#a?-e', max_size=40))
def test_any_text_is_read_or_refused_cleanly(text):
    try:
        rows = parse(text).train
    except InputError as error:
        assert str(error).startswith("table")
    else:
        assert len(rows.x) == len(rows.y) > 0


@pytest.mark.parametrize(
    ("name", "label", "shape"),
    [
        ("uci/iris.data", None, (150, 4)),
        ("uci/breast-cancer-wisconsin.data", None, (699, 10)),
        ("uci/processed.cleveland.data", None, (303, 13)),
        ("uci/housing.data", None, (506, 13)),
        ("uci/letter-recognition.data", 0, (20000, 16)),
        ("uci/pendigits.tra", None, (7494, 16)),
        ("uci/sonar.all-data", None, (208, 60)),
        ("uci/sat.trn", None, (4435, 36)),
        ("usps/zip.test.gz", 0, (2007, 256)),
    ],
)
def test_published_tables(name, label, shape, data_folder):
    assert load_data(data_folder / name, label=label).train.x.shape == shape
