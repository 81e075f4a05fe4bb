import dataclasses
import json
import tracemalloc

import chex
import numpy as np
import pandas as pd
import pytest

import jaxmargin
from jaxmargin import Classifier, InputError, tangent
from jaxmargin.io import Scaling, Schema


@pytest.fixture
def classifier():
    """Its classes are the lines b = 10 and b = 12, in the user's units."""
    return Classifier(
        model=tangent.make_model([[0.0, 0], [0, 1]], [[[1.0, 0]]] * 2, [0, 1]),
        classes=np.array(["low", "höher"]),
        scaling=Scaling(offset=np.array([0.0, 10]), gain=np.array([1, 0.5])),
        schema=Schema(n_features=2, names=("a", "b"), image_shape=(1, 2)),
    )


@pytest.fixture
def path(tmp_path, classifier):
    jaxmargin.save(tmp_path / "model", classifier)
    return tmp_path / "model"


def rewrite(path, change):
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(str(arrays["header"]))
    change(header, arrays)
    with path.open("wb") as file:
        np.savez(file, **arrays | {"header": json.dumps(header)})


def test_round_trip(path, classifier):
    loaded = jaxmargin.load(path)
    chex.assert_trees_all_equal(loaded.model, classifier.model)
    assert loaded.schema == classifier.schema
    assert loaded.predict([[50, 10.9], [-3, 11.1]]).tolist() == ["low", "höher"]
    assert [p.name for p in path.parent.iterdir()] == ["model"]


def test_a_bare_model_keeps_float64(path):
    model = tangent.TangentModel(
        vectors=np.full((1, 1, 1), 0.1), labels=np.zeros(1, int)
    )
    jaxmargin.save(path, model)
    assert jaxmargin.load(path).vectors.item() == 0.1


def test_version_1_as_documented(tmp_path):
    def node(kind, **fields):
        return {"type": kind, "fields": fields}

    model = node(
        "Classifier",
        model=node("TangentModel", vectors={"array": "v"}, labels={"array": "l"}),
        classes={"array": "c"},
        scaling=node(
            "Scaling", offset={"array": "o"}, gain={"array": "g"}, impute=True
        ),
        schema=node("Schema", n_features=1, names=["x"]),
    )
    header = json.dumps({"format": "jaxmargin", "version": 1, "model": model})
    vectors = np.float32([[[0]], [[1]]])
    path = tmp_path / "old.npz"
    np.savez(path, header=header, v=vectors, l=[0, 1], c=[3, 7], o=[5.0], g=[0.5])
    assert jaxmargin.load(path).predict([[5.9], [6.1], [np.nan]]).tolist() == [3, 7, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda h, a: h.update(version=2), "format version 2.*upgrade jaxmargin"),
        (lambda h, a: h.update(format="other"), "not a model file"),
        (lambda h, a: h.update(model=3), "damaged"),
        (lambda h, a: h["model"].update(type="os.system"), "not known here"),
        (lambda h, a: a.pop("model.classes"), "damaged"),
        (lambda h, a: a.update({"model.classes": ["one"]}), "damaged.*no label"),
        (lambda h, a: a.update({"model.scaling.gain": np.ones(3)}), "damaged"),
        (lambda h, a: a["model.model.vectors"].fill(np.nan), "damaged.*not finite"),
        (lambda h, a: a.update({"model.classes": np.array([{}, {}])}), "pickled"),
    ],
)
def test_a_bad_file_gets_a_clear_error(change, message, path):
    rewrite(path, change)
    with pytest.raises(InputError, match=message):
        jaxmargin.load(path)


def test_no_cut_or_flipped_byte_gives_a_wrong_model(path, classifier):
    good = path.read_bytes()
    for at in range(0, len(good), 5):
        path.write_bytes(good[:at])
        with pytest.raises(InputError):
            jaxmargin.load(path)
        path.write_bytes(good[:at] + bytes([good[at] ^ 0x11]) + good[at + 1 :])
        try:
            loaded = jaxmargin.load(path)
        except InputError:
            continue
        chex.assert_trees_all_equal(loaded.model, classifier.model)
        assert loaded.schema == classifier.schema
        np.testing.assert_array_equal(loaded.scaling.offset, classifier.scaling.offset)


def test_a_failed_save_keeps_the_old_file(path, classifier, monkeypatch):
    before = path.read_bytes()
    broken = dataclasses.replace(classifier.model, vectors=np.full((2, 2, 2), np.nan))
    with pytest.raises(InputError, match="not finite"):
        jaxmargin.save(path, broken)

    def full_disk(file, **_):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="No space"):
        jaxmargin.save(path, classifier)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("value", "fault"), [(np.nan, "missing"), (np.inf, "infinite"), (1e300, "too far")]
)
def test_a_bad_value_is_named_by_row_and_column(value, fault, classifier):
    with pytest.raises(InputError, match=f"row 2, column 'b'.*{fault}"):
        classifier.predict([[0, 0], [0, 0], [0, value]])


def test_data_frames_are_matched_by_name(classifier):
    frame = pd.DataFrame({"b": [12, 10], "note": ["x", "y"], "a": [10.0, 12.0]})
    assert classifier.predict(frame).tolist() == ["höher", "low"]
    with pytest.raises(InputError, match="lacks the columns b"):
        classifier.predict(frame[["a"]])


def test_prediction_memory_is_flat_at_ten_times_the_rows():
    wide = Classifier(
        model=tangent.make_model(np.eye(2, 512), None, [0, 1]),
        classes=np.array([0, 1]),
        scaling=Scaling(offset=np.zeros(512), gain=np.ones(512)),
        schema=Schema(n_features=512),
    )

    def peak(n):
        x = np.zeros((n, 512), np.uint8)
        tracemalloc.start()
        try:
            wide.predict(x)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(81_920) < 1.3 * peak(8_192)
