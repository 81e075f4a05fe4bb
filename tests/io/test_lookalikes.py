"""Files that resemble another kind of file."""

import io

import numpy as np
import pandas as pd
import pytest

from jaxmargin import InputError
from jaxmargin.data.frames import read_frame

MANY = "".join(f"{i}.5,{i % 7}.25,{i % 3}.75,{'pq'[i % 2]}\n" for i in range(60))


@pytest.mark.parametrize(
    ("content", "labels"),
    [
        ("w\tcell type\n1\tType 1\n3\tGrade 1\t\n2\tType 1\n", "Type 1/Grade 1/Type 1"),
        ("1.5,3 x 4,a\n2.5,2 x 4,b\n3.5,3 x 4,a\n", "a/b/a"),
        ("1,5 2,5 a\n3,5 4,5 b\n", "a/b"),
        ("w,n,label\n1,a\tb,x\n2,c\td,y\n3,a\tb,x\n", "x/y/x"),
        ('addr,y\n"Unit 1, 12\nMain St",a\nElm,b\n', "a/b"),
        ('id,note,label\n1,"see, also\n2, above",a\n2,x,b\n', "a/b"),
        ('# the size is 5 "big\n1 2 a\n3 4 b\n', "a/b"),
        ("# n, 150, x\nc,h,label\nred,2,a\nblue,3,b\n", "a/b"),
        ("/*\nof 1972 to 1998\nby quarter\n*/\nx y z\n1 2 a\n3 4 b\n", "a/b"),
        ("w#1,i#1,c#2,label\n1,1,3,p\n2,2,4,q\n", "p/q"),
        ("name,city,label\nAnn Lee,New York,c\n,,\nBob Ray,Los Angeles,d\n", "c/d"),
        ("a\tb\ty\n\t\t\nclass\t\tmeta\np\t1\tx\nq\t2\n", "p/q"),
        ("a\tb\nx z\tp q\nclass\t\nx\tp\nz\tq\n", "x/z"),
        ("2019,2020,label\n1,2,a\n3,4,b\n", "a/b"),
        ("10%,20%,kind\n0.1,0.2,a\n0.3,0.4,b\n", "a/b"),
        ('x,y\n1,"1,000"\n2,1\n', "1,000/1"),
        ("x,y\n1,TRUE\n2,NA\n3,FALSE\n", "TRUE//FALSE"),
        ("k,class\nu,a\nk, class \nu,b\nv,a\n", "a/b/a"),
        ('"big cat" 1:1 2:2\ndog 1:3\n', "big cat/dog"),
        (
            "@relation r\n@attribute a real\n@attribute c {1,1.0}\n@data 1,1\n2,1.0",
            "1/1.0",
        ),
    ],
)
def test_each_row_keeps_its_label(content, labels, read):
    assert "/".join(read(content).train.y) == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,w,y\n#1,0,a\n#2,4\n#3,4,b\n", "line 3: 2 cells"),
        ("w,h,y\n1,2,a\n#N/A,b\n3,4,a\n", "line 3: 2 cells"),
        ('w,n,y\n1,"big,a\n,x,b\n3,pipe 5",a\n4,x,b\n', "line 2: a quote is left open"),
        ("400.5,401.5,402.5,kind\n" + MANY, "could be a header"),
        ("d,y\n21/03/01,a\n21/03/02,b\n", "may have its year first"),
        ('[true,2,"a"]\n[false,3,"b"]\n', "JSON"),
        ("w,y\n1,Ávila\n2,thé\n".encode() + b"3,\xc1vila\n", "mixes encodings"),
    ],
)
def test_what_is_in_doubt_is_named(content, message, read):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_first_row_that_counts_up_is_data_if_its_label_comes_again(read):
    assert len(read("1,2,3,p\n" + MANY).train.x) == 61


def test_what_the_user_says_outranks_a_guess(read):
    rows = read("id,w,h,y\nx1,-,-,c\nx2,1,2,a\nx3,3,4,a\n", missing=["-"]).train
    assert rows.lines.tolist() == [2, 3, 4]
    assert read("1:2:a\n3:4:b\n", separator=":").train.x.tolist() == [[1, 2], [3, 4]]


def test_a_stored_number_is_not_read_with_the_mark_of_its_neighbours(read):
    frame = pd.DataFrame({"a": [1.234, "?", 2.345], "z": ["1,5", "2,5", "3,5"]})
    file = io.BytesIO()
    frame.assign(y=1).to_excel(file, index=False)
    for dataset in (read(file.getvalue()), read_frame(frame, "X")):
        expected = [[1.234, np.nan, 2.345], [1.5, 2.5, 3.5]]
        np.testing.assert_array_equal(dataset.train.x.T, expected)


def test_a_model_remembers_the_decimal_mark(read):
    schema = read("w;label\n1.234,5;a\n3,5;b\n").schema
    for cell, value in {"1.234": 1234, "1,234": 1.234, "1,5": 1.5, "1.5": 1.5}.items():
        assert read(f"w\n{cell}\n", like=schema).train.x.tolist() == [[value]]


def test_codes_and_declared_text_are_not_numbers_with_slips(read):
    codes = "".join(f"{1000 + i}{'AB'[i % 2]},{i}.5,p\n" for i in range(60))
    assert read("code,x,y\n" + codes).schema.names == ("x",)
    head = "@relation r\n@attribute t string\n@attribute c {p}\n@data\n"
    assert read(head + "12,p\n13,p\nabc,p\n").schema.levels == ("12", "13", "abc")


def test_times_are_neither_row_names_nor_libsvm(read):
    assert read(",w,y\n1970-01-02,1,a\n1970-01-03,2,b\n").train.x[0].tolist() == [1, 1]
    assert read("a 12:00\nb 18:00\n", label=0).train.x.tolist() == [[0.5], [0.75]]
