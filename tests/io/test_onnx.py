"""An exported classifier gives the library's answers in onnxruntime."""

import dataclasses
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from handmade import X, normal, planes, prototype_model, tangent, tree, wrap

import jaxmargin
from jaxmargin import io
from jaxmargin.errors import InputError
from jaxmargin.invariances.images import Preprocessing
from jaxmargin.tangent.td_neuron import Neurons
from jaxmargin.trees import Tree

VERSION_1 = Path(__file__).parent / "version_1"
RELEASE = Path(__file__).parent.parent / "release/88d596b"


MODELS = {
    "tangent": tangent,
    "tangent in float64": lambda: tangent(dtype=float),
    "no bias or floor": lambda: tangent(bias=None, floor=None),
    "uncalibrated": lambda: tangent(sharpness=None, bias=None, floor=None),
    "no tangents": lambda: tangent(0),
    "neurons with a bias": lambda: Neurons(
        subspaces=tangent(), steepness=np.ones(6, "f"), bias=np.arange(6, dtype="f") * 3
    ),
    "tree": tree,
    "shrunk tree": lambda: tree(shrunk=True),
    "leaf": lambda: tree(0),
    "deep tree": lambda: tree(150),
    "planes": planes,
    "one plane": lambda: planes([(0, 1)]),
    "no slopes": lambda: planes(slope=None),
    "prototypes": prototype_model,
}
KINDS = "tangent", "tree", "planes", "prototypes"


def open_session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def run(session, x):
    types = {"tensor(float)": np.float32, "tensor(double)": float}
    inputs = session.get_inputs()
    parts = [x] if len(inputs) == 1 else [x.iloc[:, [j]] for j in range(x.shape[1])]
    pairs = zip(inputs, parts, strict=True)
    feed = {i.name: np.asarray(part, types.get(i.type, object)) for i, part in pairs}
    return session.run(None, feed)


def assert_agrees(session, classifier, x):
    label, *rest = run(session, x)
    assert label.tolist() == classifier.predict(x).tolist()
    if not rest:
        with pytest.raises(InputError, match="no probabilities"):
            classifier.predict_proba(x)
        return
    expected = classifier.predict_proba(x)
    assert rest[0].dtype == expected.dtype
    close = 1e-9 if expected.dtype == np.float64 else 1e-4
    np.testing.assert_allclose(rest[0], expected, rtol=0, atol=close)
    assert (rest[0].argmax(1) == expected.argmax(1)).all()


@pytest.fixture
def export(tmp_path):
    def export(classifier, **options):
        io.export_onnx(tmp_path / "model.onnx", classifier, **options)
        return open_session(tmp_path / "model.onnx")

    return export


@pytest.mark.parametrize("name", MODELS)
def test_a_model_agrees_for_any_number_of_rows(name, export):
    classifier = wrap(MODELS[name]())
    session = export(classifier)
    assert session.get_inputs()[0].type == "tensor(float)"
    assert_agrees(session, classifier, X)
    whole = run(session, X)
    assert len(set(whole[0])) > 1 or name == "leaf"
    for n in (0, 1, 4):
        for part, full in zip(run(session, X[:n]), whole, strict=True):
            assert part.shape == full[:n].shape
            assert part.ravel().tolist() == pytest.approx(
                full[:n].ravel().tolist(), abs=1e-5
            )


def test_a_row_on_a_centroid_or_a_plane_agrees(export):
    points = np.float32([[1], [1], [0], [-1], [-1], [0]]) * np.ones(6, np.float32)
    tied = [
        dataclasses.replace(
            tangent(0, 6, t, floor=0), vectors=points[:, None].astype(t)
        )
        for t in (np.float32, np.float64)
    ]
    level = [dataclasses.replace(m, b=0 * m.b) for m in (tree(), planes())]
    for each in tied + level:
        classifier = wrap(each, 0, 1)
        assert_agrees(export(classifier), classifier, np.r_[points, X[6:]])


@pytest.mark.parametrize("name", KINDS)
def test_a_huge_offset_gets_float64_inputs(name, export):
    offset, gain = np.array([1.7e12, 0, 0, 0, 0, 5]), np.array([100, 1, 1, 1, 1, 0])
    classifier = wrap(MODELS[name](), offset, gain)
    assert_agrees(export(classifier), classifier, offset + X / np.maximum(gain, 1))
    with pytest.warns(UserWarning, match="float32 blurs column 0"):
        session = export(classifier, dtype=np.float32)
    assert session.get_inputs()[0].type == "tensor(float)"


@pytest.mark.parametrize(
    ("offset", "gain", "form", "dtype", "expected"),
    [
        (300, 1, "kg", "auto", "float32"),
        (300, 1, None, "float64", "float64"),
        (300, 100, None, "auto", "float64"),
        (1e9, 1e-8, None, "auto", "float64"),
        (1e9, 0, None, "auto", "float32"),
        (0, 1e60, None, "auto", "float64"),
        (2e4, 0.01, "<date>", "auto", "float64"),
    ],
)
def test_the_type_of_the_inputs(offset, gain, form, dtype, expected, tmp_path):
    schema = io.Schema(n_features=6, formats=(form,) * 6)
    classifier = wrap(planes(), offset, gain, schema=schema)
    signature = io.export_onnx(tmp_path / "m", classifier, dtype=dtype)
    assert signature["inputs"] == {"X": f"{expected} (rows, 6)"}


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("impute", [False, True])
def test_gaps_are_imputed_and_refused_rows_get_no_answer(name, impute, export):
    classifier = wrap(MODELS[name](), gain=[1, 1, 1, 1, 9, 0], impute=impute)
    session = export(classifier, dtype="float64")
    x = X.astype(float)
    x[0, 0], x[1, 5], x[2, 4], x[3, 1], x[4] = -np.inf, np.inf, 1e308, np.nan, np.nan
    bad = 3 if impute else 5
    label, chances = run(session, x)
    assert (label == "").tolist() == [i < bad for i in range(len(x))]
    assert np.isnan(chances[:bad]).all()
    assert_agrees(session, classifier, np.r_[x[bad:], x[-bad:]])
    for row in range(bad):
        with pytest.raises(InputError):
            classifier.predict(np.r_[x[[row]], X[1:]])


def test_a_distance_that_overflows_gets_no_answer(export):
    assert run(export(wrap(tangent())), X[:1] * 1e25)[0].tolist() == [""]
    steep = dataclasses.replace(tree(), w=tree().w * 1e300)
    assert run(export(wrap(steep)), X[:1] * 1e25)[0].tolist() == [""]


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's peak of memory")
def test_a_trees_memory_does_not_grow_with_its_depth(tmp_path):
    io.export_onnx(tmp_path / "deep.onnx", wrap(tree(200)))
    code = """
import numpy as np, onnxruntime
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
session = onnxruntime.InferenceSession("deep.onnx", providers=["CPUExecutionProvider"])
before = peak()
session.run(None, {"X": np.ones((40_000, 6), np.float32)})
print(peak() - before)
"""
    kilobytes = int(subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path))
    assert kilobytes < 32_000  # One number a row and level would be 64,000.


@pytest.mark.parametrize(
    ("classes", "dtype", "no_label"),
    [
        (np.array([-1, 2**60 + 1]), np.int64, -2),
        (np.array([3, 7], np.uint8), np.int64, -1),
        (np.array([0.1, 2.5]), np.float64, None),
        (np.array([False, True]), bool, False),
        (np.array(["no", "sí"], object), object, ""),
    ],
)
def test_labels_and_metadata_are_the_users(classes, dtype, no_label, export):
    schema = io.Schema(n_features=6, names=tuple("uvwxyz"))
    classifier = wrap(
        planes([(0, 1)]), classes=classes, schema=schema, min_confidence=0.75
    )
    session = export(classifier)
    assert_agrees(session, classifier, X)
    label = run(session, X[:1] * np.nan)[0]
    assert label.dtype == dtype
    assert np.isnan(label[0]) if no_label is None else label[0] == no_label
    metadata = session.get_modelmeta().custom_metadata_map
    found = {key: json.loads(value) for key, value in metadata.items()}
    assert found["classes"] == classes.tolist() and found["no_label"] == no_label
    assert found["feature_names"] == [*"uvwxyz"] and found["min_confidence"] == 0.75


@pytest.mark.parametrize("name", KINDS)
def test_categories_are_read_as_the_library_reads_them(name, export):
    schema = io.Schema(
        n_features=6,
        names=("label", "soil", "soil", "soil", "code", "code"),
        positions=(0, 1, 1, 1, 2, 2),
        levels=(None, "NA", "None", "lœss", "1", "20"),
    )
    classifier = wrap(MODELS[name](), 0.3, impute=True, schema=schema)
    soils = ["NA", "None", "lœss", "new", "", "?", "nUll", "na"]
    codes = ["1", "20.0", "3", "NaN", "20"]
    frame = pd.DataFrame({"label": X[:, 0], "soil": soils * 25, "code": codes * 40})
    session = export(classifier)
    assert [(i.name, i.type) for i in session.get_inputs()] == [
        ("label_", "tensor(float)"),
        ("soil", "tensor(string)"),
        ("code", "tensor(string)"),
    ]
    with pytest.warns(UserWarning, match="training did not see"):
        assert_agrees(session, classifier, frame)
    assert run(session, frame[:0])[1].shape == (0, 4)
    strict = run(export(wrap(MODELS[name](), schema=schema)), frame[:5])[0]
    assert (strict == "").tolist() == [False, False, False, True, True]


@pytest.mark.parametrize("shape", [(5, 4), (5, 4, 3)])
def test_linear_preprocessing_is_in_the_graph(shape, export):
    d = np.prod(shape)
    shrink = Preprocessing(blank=normal(d), shape=shape, size=(3, 2), blur=0.4)
    classifier = wrap(
        tangent(d=np.prod(shrink.output_shape)),
        d=d,
        schema=io.Schema(n_features=d, image_shape=shape),
        preprocessing=shrink,
    )
    session = export(classifier)
    assert_agrees(session, classifier, 4 * normal(200, d))
    assert run(session, normal(0, d))[0].shape == (0,)


def rows_for(classifier):
    """Rows around the training rows, as a frame if there are categories."""
    scaling, schema = classifier.scaling, classifier.schema
    x = scaling.undo(normal(60, schema.n_features)).astype(np.float32)
    if not schema.levels:
        return x
    frame = pd.DataFrame(x[:, np.unique(schema.groups, return_index=True)[1]])
    for j, levels in schema.categories().items():
        frame[j] = np.resize(levels, len(x))
    return frame.set_axis(schema.columns().names, axis=1)


@pytest.mark.parametrize(
    "path",
    [VERSION_1 / f"{name}.npz" for name in ("tvq", "tree", "planes", "neurons")]
    + [RELEASE / f"{name}.npz" for name in ("tvq", "sweep_lvq")]
    + [RELEASE / f"{name}.pickle" for name in ("tvq", "tree", "planes")],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_the_first_releases_models_agree(path, export):
    if path.suffix == ".npz":
        classifier = jaxmargin.load(path)
    else:
        classifier = pickle.loads(path.read_bytes()).classifier_
    assert_agrees(export(classifier), classifier, rows_for(classifier))


def test_what_cannot_be_exported_is_named_and_leaves_no_file(tmp_path):
    class Mine(Tree):
        pass

    def images(**steps):
        own = Preprocessing(blank=np.zeros(6), shape=(3, 2), size=(3, 2), **steps)
        return wrap(tangent(d=np.prod(own.output_shape)), preprocessing=own)

    for named, value in {
        "a Neighbours model": jaxmargin.load(VERSION_1 / "neighbours.npz"),
        "a TwoSidedModel model": jaxmargin.load(VERSION_1 / "two_sided.npz"),
        "a Projector": jaxmargin.load(VERSION_1 / "projector.npz"),
        "a Mine model": wrap(Mine(**vars(tree()))),
        "a Tree; only": tree(),
        "not linear.*deskewed": images(align="deskew"),
        "not linear.*edge": images(edges=True),
        "labels of datetime64": wrap(tree(), classes=np.arange(3).astype("M8[D]")),
        "labels of uint64": wrap(tree(), classes=np.uint64([0, 1, 2**63])),
        "not finite": wrap(dataclasses.replace(planes(), b=np.full(3, np.nan))),
    }.items():
        with pytest.raises(InputError, match=named):
            io.export_onnx(tmp_path / "model.onnx", value)
    assert not [*tmp_path.iterdir()]


def test_the_script_exports_a_run_and_guards_its_files(command, refused, monkeypatch):
    classifier = wrap(tangent())
    jaxmargin.save("run/model.npz", classifier)
    status, out, _ = command("export", "--model=run", "--out=m.onnx")
    assert status == 0 and "X: float32 (rows, 6)" in out
    assert_agrees(open_session("m.onnx"), classifier, X)
    model = onnx.load("m.onnx")
    assert (model.ir_version, model.opset_import[0].version) == (8, 15)

    again = "export", "--model=run/model.npz", "--out=m.onnx"
    assert "--overwrite" in refused(*again)
    assert "dtype must be" in refused(*again, "--overwrite", "--dtype=int8")
    assert "model itself" in refused(*again, "--overwrite", "--out=run/model.npz")
    assert "is a folder" in refused(*again, "--out=run")
    assert "needs --model and --out" in refused("export", "--model=run")
    assert "X: float64" in command(*again, "--overwrite", "--dtype=float64")[1]
    monkeypatch.setitem(sys.modules, "onnx", None)
    assert "jaxmargin[onnx]" in refused(*again, "--out=new.onnx")
    assert not Path("new.onnx").exists()


def test_importing_the_library_does_not_import_onnx():
    code = "import sys, jaxmargin.io; sys.exit('onnx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
