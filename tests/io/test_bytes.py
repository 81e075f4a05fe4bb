"""Bytes outside text files become the right text, or an error that names them."""

import io

import numpy as np
import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet

from jaxmargin import InputError
from jaxmargin.data.frames import read_frame

WORDS = ["thé", "thè"] * 20


def encoded(encoding):
    return [word.encode(encoding) for word in WORDS]


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def test_a_frames_bytes_are_utf8():
    frame = pd.DataFrame({"größe".encode(): encoded("utf-8")})
    assert read_frame(frame, "X").schema.feature_names == ("größe=thè", "größe=thé")
    with pytest.raises(InputError, match=r"column 'tea': the bytes b'th\\xe9' are not"):
        read_frame(pd.DataFrame({"tea": encoded("cp1252")}), "X")


def test_an_identifier_may_be_any_bytes_and_keeps_its_groups_apart():
    ids = [bytes([200 + i // 2, 255]) for i in range(40)]
    with pytest.warns(UserWarning, match="'patient'"):
        dataset = read_frame(pd.DataFrame({"patient": ids, "tea": WORDS}), "X")
    assert len(set(dataset.train.groups)) == 20


@pytest.mark.parametrize(("name", "field"), [("y", "labels"), ("who", "groups")])
def test_an_arrays_labels_and_groups_are_utf8(name, field, read):
    arrays = {"x": np.eye(40), "y": encoded("utf-8"), "who": encoded("utf-8")}
    rows = read(saved(lambda f: np.savez(f, **arrays)), "a.npz", group="who").train
    assert rows.y.tolist() == rows.groups.tolist() == WORDS
    arrays[name] = encoded("cp1252")
    with pytest.raises(InputError, match=f"{field}: the bytes .* are not UTF-8"):
        read(saved(lambda f: np.savez(f, **arrays)), "a.npz", group="who")


def test_parquet_text_that_is_not_utf8_is_named(read):
    text = pyarrow.array(encoded("cp1252")).view(pyarrow.string())
    table = pyarrow.table({"tea": text, "y": WORDS})
    with pytest.raises(InputError, match="damaged.*UTF"):
        read(saved(lambda f: parquet.write_table(table, f)))
