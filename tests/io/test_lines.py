"""Each line of a table is data, the header, a comment or a skip that is reported."""

import lzma

import numpy as np
import pytest

from jaxmargin import InputError

NAN = np.nan


def numbered(n, separator=","):
    rows = [("x", "note", "label")]
    rows += [(f"{i}.5", "ab"[i % 2], "pq"[i % 2]) for i in range(n)]
    return [separator.join(row) for row in rows]


@pytest.mark.parametrize(
    ("content", "x", "y"),
    [
        (
            "w\th\tcell type\n1.5\t2.5\tType 1\n3.5\t1.5\tGrade 1\n",
            [[1.5, 2.5], [3.5, 1.5]],
            ["Type 1", "Grade 1"],
        ),
        ("1\t\t5\t0\n2\t7\t\t1\n", [[1, NAN, 5], [2, 7, NAN]], [0, 1]),
        ("w\th\tlabel\n0\t0\ta\n2\t\ta\n", [[0, 0], [2, NAN]], ["a", "a"]),
        ("\t1\ta\n2\t3\tb\n", [[NAN, 1], [2, 3]], ["a", "b"]),
        ("1\t2\ta, b\n3\t4\tc, d\n", [[1, 2], [3, 4]], ["a, b", "c, d"]),
        ("1,\t2,\ta\n3,\t4,\tb\n", [[1, 2], [3, 4]], ["a", "b"]),
        ("1 2\t5\n3\t\t4  6\n", [[1, 2], [3, 4]], [5, 6]),
        ("1;2;a b\n3;4;c d\n", [[1, 2], [3, 4]], ["a b", "c d"]),
    ],
)
def test_the_separator_is_the_one_that_gives_even_columns(content, x, y, read):
    rows = read(content).train
    np.testing.assert_array_equal(rows.x, x)
    assert rows.y.tolist() == y


@pytest.mark.parametrize("header", [None, True])
def test_a_first_row_with_no_number_is_still_a_row(header, read):
    text = "colour,age,label\nred,,a\nblue,21,b\nred,30,a\n"
    dataset = read(text, header=header)
    assert dataset.schema.columns().names == ("colour", "age")
    assert dataset.train.lines.tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    "content",
    ["id,w,h\nx1,NA,NA\nx2,0,0\nx3,4,0\n", "w,h\n0,0\n,\n4,0\n", "?,?\n0,0\n4,0\n"],
)
def test_no_row_to_predict_is_lost(content, read):
    schema = read("w,h,label\n0,1,a\n2,3,b\n").schema
    x = read(content, like=schema).train.x
    assert len(x) == 3
    assert np.isnan(x).all(1).sum() == 1


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("stray", [[15], [15, 30], [39]])
def test_a_quote_that_never_closes_swallows_no_row(separator, stray, read):
    lines = numbered(40, separator)
    for line in stray:
        lines[line] = separator.join(["1", '"big one', "p"])
    with pytest.raises(InputError, match=f"line {stray[0] + 1}: "):
        read("\n".join(lines) + "\n")


def test_a_quoted_cell_may_have_several_lines(read):
    lines = numbered(6)
    lines[2] = '7,"one,\ntwo ""and""\nthree",q'
    rows = read("\n".join(lines), keep=["note"]).train
    assert rows.kept["note"][1] == 'one,\ntwo "and"\nthree'
    assert rows.lines.tolist() == [2, 3, 6, 7, 8, 9]


def test_single_quotes_enclose_cells_but_apostrophes_do_not(read):
    assert read("1,'a, b'\n2,'c'\n").train.y.tolist() == ["a, b", "c"]
    assert read("1,'90s\n2,it's\n").train.y.tolist() == ["'90s", "it's"]


def test_whatever_is_passed_over_is_reported_with_its_line(read):
    dataset = read(
        "Survey,,\nw,h,class\n(cm),(cm),\n1,2,a\n,,\nw,h,class\n3,4,b\n# end,,\n"
    )
    assert dataset.train.lines.tolist() == [4, 7]
    assert set(dataset.notes) == {
        "passed over line 1, as a title",
        "passed over line 3, as units",
        "passed over line 5, with no values",
        "passed over line 6, as the header again",
        "passed over line 8, as a comment",
    }


def test_a_row_that_starts_with_a_hash_is_data(read):
    rows = read("colour,x,label\n#fff,1,a\n#000,2,b\n").train
    assert rows.x.tolist() == [[0, 1, 1], [1, 0, 2]]


def test_a_first_column_without_a_name_is_left_out_only_if_it_names_rows(read):
    classes = read("a,b\nGRASS,1.5,2.5\nSKY,3.5,4.5\nGRASS,5.5,6.5\n").train
    assert classes.y.tolist() == ["GRASS", "SKY", "GRASS"]
    assert classes.x.tolist() == [[1.5, 2.5], [3.5, 4.5], [5.5, 6.5]]
    names = read("a,b\nAnn,1.5,p\nBob,3.5,q\nCy,5.5,p\n").train
    assert names.x.tolist() == [[1.5], [3.5], [5.5]]


@pytest.mark.parametrize(("form", "sign"), [("{} kg", 1), ("({})", -1), ("($ {})", -1)])
def test_a_column_of_distinct_quantities_is_no_id(form, sign, read):
    values = np.arange(50) + 0.25
    text = "".join(f"{form.format(v)},{v},{int(v) % 2}\n" for v in values)
    np.testing.assert_array_equal(read("a,b,y\n" + text).train.x[:, 0], sign * values)


def test_a_long_cell_in_an_ignored_column_is_read(read):
    text = f"x,note,y\n1,{'z' * 200_000},a\n2,short,b\n"
    assert read(text, ignore=["note"]).train.x.tolist() == [[1], [2]]


def test_one_long_label_does_not_widen_the_others(read):
    text = "x,y\n" + "1,a\n" * 50_000 + f"2,{'z' * 2000}\n"
    y = read(text).train.y
    assert y.nbytes < 2**20
    assert (y[0], y[-1]) == ("a", "z" * 2000)


def test_rows_without_a_label_are_left_out_on_request(read):
    text = "x,y\n1,3\n2,\n3,?\n4,7\n"
    assert read(text).train.y.tolist() == ["3", "", "", "7"]
    dataset = read(text, drop_unlabelled=True)
    assert dataset.train.x.tolist() == [[1], [4]]
    assert dataset.train.y.tolist() == [3, 7]
    assert dataset.warnings == ("left out 2 row(s) that have no label: lines 3, 4",)


def test_xz_is_unpacked(read):
    assert read(lzma.compress(b"1,2,a\n3,4,b\n")).train.x.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("encoding", "labels"),
    [("cp1251", ["кот", "пёс"]), ("cp1250", ["žluť", "kůň"]), ("gbk", ["猫", "狗"])],
)
def test_text_that_is_not_utf8_gets_a_note_and_can_be_named(encoding, labels, read):
    content = "x,y\n1,{}\n2,{}\n".format(*labels).encode(encoding)
    assert any(note.startswith("read the text as ") for note in read(content).notes)
    named = read(content, encoding=encoding)
    assert (named.train.y.tolist(), named.notes) == (labels, ())


def test_a_byte_order_mark_is_believed(read):
    content = "x,y\n1,é\n".encode("utf-8-sig") + "2,é\n".encode("cp1252")
    with pytest.raises(InputError, match="mixes encodings"):
        read(content)
    with pytest.raises(InputError, match="line 3: this line is not utf-8"):
        read(content, encoding="utf-8")
    with pytest.raises(InputError, match="`encoding` must be a name"):
        read(content, encoding="klingon")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_a_cell_that_declares_a_charset_is_only_text(encoding, read):
    text = 'x,y\n1,é\n2,<meta charset="koi8-r">\n'
    assert read(text.encode(encoding)).train.y[0] == "é"
