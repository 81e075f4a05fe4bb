import gzip
import io as streams
import struct
import tracemalloc
import zipfile
import zlib
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import arff
from sklearn.datasets import dump_svmlight_file

import jaxmargin
from jaxmargin import InputError
from jaxmargin.data import limits
from jaxmargin.data.tables import TableOptions
from jaxmargin.io import files, load_data
from jaxmargin.io.loading import _read_content

X, Y = [[1.5, 0, 2], [0, 4.25, 0], [1e-7, 6000, 0]], [7, 3, 7]
ARFF = """% A comment
@RELATION\tmy flowers
@attribute 'petal width'\tREAL [0, 5]
@attribute count integer
@attribute kind {b, 'a é'}
@attribute class {7,3}
@data
1.5, 2.5, 'a é', 7
% Another
?,4,b,3
{1 6, 3 3}
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(content, name="data", **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_data(name, **options)


def test_a_workbook_with_a_title_a_margin_and_other_sheets():
    frame = pd.DataFrame(X, columns=["a", "é", "c"]).assign(y=Y)
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame().to_excel(book, sheet_name="Empty")
        frame.to_excel(book, sheet_name="Data", startrow=3, startcol=2, index=False)
        frame[::-1].to_excel(book, sheet_name="More", index=False)
        book.sheets["Data"]["C1"] = "Flowers of 2020"
    dataset = load_data("t.xlsx")
    assert (dataset.train.x.tolist(), dataset.train.y.tolist()) == (X, Y)
    assert dataset.schema.names == ("a", "é", "c")
    assert dataset.train.lines.tolist() == [5, 6, 7] and "'Data'" in dataset.notes[0]
    assert load_data("t.xlsx", sheet="More").train.x.tolist() == X[::-1]
    with pytest.raises(InputError, match="no sheet 'x'; it has Empty, Data, More"):
        load_data("t.xlsx", sheet="x")


def test_a_workbooks_formulas_never_pass_for_missing_values():
    book = openpyxl.Workbook()
    for row in (
        ["a", "b", "y"],
        [1, 2, "u"],
        [3, "=A2*2", "v"],
        [5, 6, "u"],
        [7, None, "u"],
    ):
        book.active.append(row)
    book.save("t.xlsx")
    with pytest.raises(InputError, match="line 3: a formula has no"):
        load_data("t.xlsx")


def test_text_that_pandas_wrote_as_a_formula_stays_text():
    labels = ["=1+1", "=SUM(A1)", "=SUM(A1)"]
    pd.DataFrame({"a": [1, 2, 3], "y": labels, "notes": ""}).to_excel("t.xlsx")
    assert load_data("t.xlsx").train.y.tolist() == labels


def test_a_named_set_can_leave_out_columns():
    whole, part = load_data("iris"), load_data("iris", ignore=["sepal_width", 0])
    assert part.schema.names == ("petal_length", "petal_width")
    for dataset in (part, load_data("iris", like=part.schema)):
        np.testing.assert_array_equal(dataset.train.x, whole.train.x[:, 2:])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_arff_dense_and_sparse(encoding):
    dataset = read(gzip.compress(ARFF.replace("\n", "\r\n").encode(encoding)))
    names = "petal width", "count", "kind=a é", "kind=b"
    assert dataset.schema.feature_names == names
    expected = [[1.5, 2.5, 1, 0], [np.nan, 4, 0, 1], [0, 6, 0, 1]]
    np.testing.assert_array_equal(dataset.train.x, expected)
    assert dataset.train.y.tolist() == [7, 3, 3]
    assert dataset.train.lines.tolist() == [8, 10, 11]


@pytest.mark.parametrize("name", ["labor", "vote", "diabetes"])
def test_published_arff_agrees_with_scipy(name, data_folder):
    path = data_folder / "formats" / f"{name}.arff"
    dataset, (table, meta) = load_data(path), arff.loadarff(path)
    schema = dataset.schema
    assert schema.columns().names == tuple(meta.names()[:-1])
    for j, column in enumerate(schema.names):
        expected = table[column]
        if schema.levels and schema.levels[j]:
            expected = np.where(
                expected == b"?", np.nan, expected.astype(str) == schema.levels[j]
            )
        np.testing.assert_array_equal(dataset.train.x[:, j], expected)


def test_libsvm_indices_may_come_in_any_order():
    rows = read("7 3:2 1:1.5\n3 qid:1 2:4.25\n7 2:6000 1:1e-7\n").train
    assert (rows.x.tolist(), rows.y.tolist()) == (X, Y)


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_test_rows_keep_the_training_indices(zero_based):
    dump_svmlight_file(np.array(X), Y, "train", zero_based=zero_based, comment="Hello")
    dump_svmlight_file(np.array(X[1:2]), Y[1:2], "test", zero_based=zero_based)
    dataset = load_data("train")
    assert (dataset.train.x.tolist(), dataset.train.y.tolist()) == (X, Y)
    assert load_data("test", like=dataset.schema).train.x.tolist() == X[1:2]
    wider = read(f"{2 - zero_based}:4.25 9:1\n", like=dataset.schema)
    assert wider.train.x.tolist() == X[1:2] and wider.train.y is None and wider.warnings


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF.replace("?,4,b,3", "?,4,b"), "line 10: the row does not have one"),
        (ARFF.replace("?,4,b,3", "?,4,c,3"), "line 10: a value is not one of"),
        (ARFF.replace("?,4,", "?,x,"), "line 10"),
        (ARFF.partition("@data")[0], "not valid ARFF"),
        ("1 1:2\n\n1 1:2\n2 1:x\n1 1:2\n", "line 4: not LIBSVM"),
        ("1 2:2 1:3\n1 2:2 1:3 2:4\n", "line 2: not LIBSVM.*unique"),
        ("1 1:2\n2 2000000000:1\n", "over the limit"),
        ("1 1:2\n2 99999999999999:1\n", "line 2"),
    ],
)
def test_faults_name_their_line(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@given(
    st.sampled_from([ARFF, "1 1:0.5 3:2\n-1 2:1\n", "a,b,c\nx,1%,u\ny,2%,v\n"]),
    st.lists(st.tuples(st.integers(0, 250), st.text("01:,{}' \n%@?a.", max_size=3))),
)
def test_a_changed_file_is_read_or_refused_cleanly(text, changes):
    for at, new in changes[:4]:
        text = text[: at % len(text)] + new + text[at % len(text) + 1 :] or "1"
    try:
        rows = _read_content(text.encode(), Path("data"), TableOptions(), None).train
    except InputError as error:
        assert str(error).startswith("data")
    else:
        assert rows.x.ndim == 2 and rows.x.size


def save_picture(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def test_images_of_any_mode_give_the_same_pixels(rng):
    grey = rng.integers(256, size=(4, 6), dtype=np.uint8)
    ink = np.dstack([0 * grey, 255 - grey])
    forms = [grey, np.dstack([grey] * 3), ink, grey.astype(np.uint16) * 257]
    for i, pixels in enumerate(forms):
        save_picture(f"set/{'ab'[i % 2]}/deep/{i}.PNG", pixels)
    turned = Image.fromarray(np.rot90(grey))
    turned.getexif()[0x0112] = 6
    turned.save("set/b/turned.png", exif=turned.getexif())
    Path("set/a/notes.txt").write_text("")
    Path("set/a/._0.png").write_text("")
    dataset = load_data("set")
    assert dataset.schema.image_shape == (4, 6)
    np.testing.assert_array_equal(dataset.train.x, np.tile(grey.ravel(), (5, 1)))
    assert dataset.train.y.tolist() == list("aabbb")
    assert dataset.notes == ("passed over 1 other file(s), such as notes.txt",)


def test_images_are_split_coloured_and_resized():
    red = np.full((4, 4, 3), [200, 0, 0], np.uint8)
    save_picture("set/train/1/a.png", red)
    save_picture("set/train/2/b.bmp", red[..., 0])
    save_picture("set/train/2/c.tif", np.tile(red, (3, 2, 1)))
    save_picture("set/test/1/d.png", red)
    dataset = load_data("set")
    assert dataset.schema.image_shape == (4, 4, 3) and "resized 1" in dataset.notes[0]
    assert dataset.train.x[:, :3].tolist() == [[200, 0, 0], [200] * 3, [200, 0, 0]]
    assert (dataset.train.y.tolist(), dataset.test.y.tolist()) == ([1, 2, 2], [1])
    small = load_data("set", image_shape=(2, 2))
    assert small.schema.image_shape == (2, 2, 3)
    one = load_data("set/train/2/c.tif", like=small.schema).train
    assert one.x.tolist() == [[200, 0, 0] * 4] and one.y is None

    Path("set/train/1/a.png").write_bytes(Path("set/test/1/d.png").read_bytes()[:45])
    with pytest.raises(InputError, match=r"a\.png is damaged"):
        load_data("set")


def _claiming_npy():
    header = streams.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**5)}
    np.lib.format.write_array_header_1_0(header, claim)
    return header.getvalue() + bytes(80)


def _archive(name, content):
    packed = streams.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)
    return packed.getvalue()


def _claiming_png():
    chunks = b"IHDR" + struct.pack(">2I5B", 10**5, 10**5, 8, 0, 0, 0, 0), b"IDAT"
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c))
        for c in chunks
    )


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.npy", _claiming_npy, "damaged"),
        ("a.npz", lambda: _archive("x.npy", _claiming_npy()), "not as long as"),
        ("m.npz", lambda: _archive("header.npy", _claiming_npy()), "not as long as"),
        ("a.npz", lambda: _archive("x.npy", bytes(2**27)), "over the limit"),
        ("a.xlsx", lambda: _archive("xl/workbook.xml", bytes(2**27)), "over the limit"),
        ("a.gz", lambda: gzip.compress(bytes(2**27), 1), "over the limit"),
        ("a", lambda: b"\0\0\x08\x02" + b"\x7f" * 8 + bytes(9), "header describes"),
        ("a.png", _claiming_png, "over the limit"),
        ("a.xlsx", lambda: b"a,b\n1,2\n", "no workbook"),
    ],
)
def test_a_false_or_excessive_size_is_refused_in_little_memory(
    name, make, message, monkeypatch
):
    monkeypatch.setattr(limits, "MOST_BYTES", 10**8)
    monkeypatch.setattr(files, "_TRUSTED_BYTES", 2**20)
    Path(name).write_bytes(make())
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            (jaxmargin.load if name == "m.npz" else load_data)(name)
        assert tracemalloc.get_traced_memory()[1] < 6e7
    finally:
        tracemalloc.stop()


def test_a_large_compressed_file_is_read_whole(monkeypatch):
    monkeypatch.setattr(files, "_TRUSTED_BYTES", 5)
    assert read(gzip.compress(b"1,2,a\n3,4,b\n")).train.x.tolist() == [[1, 2], [3, 4]]


def test_an_idx_file_finds_its_labels():
    Path("t-labels-idx1-ubyte").write_bytes(b"\0\0\x08\x01\0\0\0\x02\x05\x06")
    images = b"\0\0\x08\x03" + struct.pack(">3I", 2, 2, 2) + bytes(range(8))
    assert read(images, "t-images-idx3-ubyte").train.y.tolist() == [5, 6]
