import gzip
import struct

import numpy as np
import pytest
from scipy import sparse

from jaxmargin import InputError
from jaxmargin.data import limits
from jaxmargin.io import load_data

IMAGES = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
LABELS = np.array([3, 7, 3, 7], np.uint8)


def idx(array, code=0x08):
    head = struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape)
    return head + array.tobytes()


def test_an_idx_folder(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(IMAGES))
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES)))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(idx(LABELS))
    (tmp_path / "t10k-images-idx3-ubyte").write_bytes(
        idx(IMAGES[:1].astype(">f4"), 0x0D)
    )
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx(LABELS[:1]))
    (tmp_path / "README").write_text("Not data.")
    dataset = load_data(tmp_path)
    np.testing.assert_array_equal(dataset.train.x, IMAGES.reshape(4, 6))
    np.testing.assert_array_equal(dataset.train.y, LABELS)
    assert dataset.test.x.tolist() == [[0, 1, 2, 3, 4, 5]]
    assert dataset.schema.image_shape == (2, 3)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "nor IDX files"),
        (
            {"images.idx": idx(IMAGES)[:-1]},
            "describes 24 bytes of values, and it holds 23",
        ),
        ({"images.idx": b"\0\0\x08\x02" + b"\xff" * 9}, "damaged or cut off"),
        ({"images.idx": b"hello"}, "not an IDX file"),
        ({"labels.idx": idx(LABELS)}, "no images to go with it"),
        (
            {"images.idx": idx(IMAGES), "labels.idx": idx(LABELS[:3])},
            "each of the 4 rows",
        ),
        ({"a-images.idx": idx(IMAGES), "b-images.idx": idx(IMAGES)}, "holds both"),
    ],
)
def test_bad_idx_folders(files, message, tmp_path):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path)


def test_npz_with_and_without_a_split(tmp_path):
    path = tmp_path / "data.npz"
    np.savez(path, X=IMAGES, y=LABELS[:, None].astype("S"), w=[1, 2, 3, 4])
    dataset = load_data(path, weight="w")
    assert dataset.test is None
    assert dataset.train.y.tolist() == ["3", "7", "3", "7"]
    assert dataset.train.weight.tolist() == [1, 2, 3, 4]
    assert dataset.schema.image_shape == (2, 3)
    np.savez_compressed(
        path, x_train=IMAGES, y_train=LABELS, x_test=IMAGES[1:2], y_test=[7]
    )
    assert load_data(path).test.x.tolist() == [[6, 7, 8, 9, 10, 11]]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": IMAGES}, "either x and y.*it holds data"),
        ({"x": LABELS, "y": LABELS}, r"shape \(rows, features\)"),
        ({"x": IMAGES, "y": np.eye(4)}, r"labels have the shape \(4, 4\)"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "pickled"),
        ({"x": IMAGES * 1j, "y": LABELS}, "real numbers"),
        (
            {"x_train": IMAGES, "x_test": IMAGES[:, 0]},
            "3 features, where 6 are expected",
        ),
    ],
)
def test_bad_npz_files(arrays, message, tmp_path):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / "data.npz")


def test_npy_is_mapped_and_checked(tmp_path):
    path = tmp_path / "rows.npy"
    np.save(path, IMAGES)
    np.testing.assert_array_equal(load_data(path).train.x, IMAGES.reshape(4, 6))
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="damaged"):
        load_data(path)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_a_sparse_matrix_is_made_dense(layout, tmp_path, monkeypatch):
    path, x = tmp_path / "x.npz", np.eye(4, 6) * np.arange(6)
    sparse.save_npz(path, sparse.coo_array(x).asformat(layout))
    rows = load_data(path).train
    assert rows.x.tolist() == x.tolist() and rows.y is None
    monkeypatch.setattr(limits, "MOST_CELLS", 23)
    with pytest.raises(InputError, match="4 rows of 6 features"):
        load_data(path)


@pytest.mark.parametrize(
    "change",
    [{"indices": [0, 99]}, {"indptr": [0, 9, 0]}, {"format": "x"}, {"shape": [2]}],
)
def test_a_damaged_sparse_matrix_is_refused(change, tmp_path):
    path = tmp_path / "x.npz"
    sparse.save_npz(path, sparse.csr_array(np.eye(2)))
    with np.load(path) as stored:
        arrays = dict(stored) | change
    np.savez(path, **arrays)
    with pytest.raises(InputError, match="is not a sparse matrix"):
        load_data(path)


def test_objects_are_known_by_the_header_and_not_by_a_message(tmp_path):
    np.save(tmp_path / "x.npy", LABELS.astype(object))
    with pytest.raises(InputError, match="holds pickled"):
        load_data(tmp_path / "x.npy")
    np.savez(path := tmp_path / "x.npz", pickle=IMAGES)
    path.write_bytes(path.read_bytes().replace(IMAGES.tobytes(), bytes(24)))
    with pytest.raises(InputError, match="is damaged.*pickle.npy"):
        load_data(path)
