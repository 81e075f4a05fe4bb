"""pandas, polars and Arrow frames, and their files, give one model and one answer."""

import datetime
import io
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import ipc, parquet
from sklearn.linear_model import LogisticRegression

import jaxmargin
from jaxmargin import InputError
from jaxmargin.data.dataset import Schema
from jaxmargin.data.frames import read_frame, rows_like
from jaxmargin.estimators import MarginTreeClassifier, ReweightedClassifier
from jaxmargin.io import load_data

KINDS = {
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.from_arrow,
    "arrow": lambda table: table,
}
each = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
EPOCH = datetime.date(1970, 1, 1)


def saved(table, **options):
    parquet.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def types_of(frame):
    return frame.schema if hasattr(frame, "schema") else frame.dtypes.to_dict()


def fitted(x, y):
    return MarginTreeClassifier(preset="oc1", prune=False).fit(x, y)


@pytest.fixture(scope="module")
def people():
    """A table with a column of each type, its features, and its labels."""
    rng, n = np.random.default_rng(0), 80
    pay, kids = rng.normal(size=n).astype("f4"), rng.integers(4, size=n)
    day, job, owns = rng.integers(900, size=n), rng.integers(3, size=n), kids % 2 > 0
    seconds, gap = rng.integers(10**7, size=n), np.arange(n) % 9 == 4
    table = pa.table(
        {
            "pay": pay,
            "kids": pa.array(kids, mask=gap),
            "owns": pa.array(owns, mask=gap),
            "job": pa.array(np.array(["cook", "nurse", "pilot"])[job], mask=gap),
            "plan": pa.array(np.array(["a", "b"])[day % 2]).dictionary_encode(),
            "born": pa.array(day.astype("M8[D]")),
            "seen": pa.array(seconds * 10**6, pa.timestamp("us", "Europe/Rome")),
            "wait": pa.array(seconds // 7 * 1000, pa.duration("ms"), mask=gap),
            "fee": [Decimal(int(k)) / 4 for k in day],
            "size": pa.array(np.c_[day % 5, day % 7].astype(float).tolist()),
            "home": [{"rooms": int(k % 3), "far": k / 8} for k in day],
        }
    )
    lost = np.where(gap, np.nan, 1)[:, None]
    x = np.c_[pay, np.c_[kids, owns, np.eye(3)[job]] * lost, np.eye(2)[day % 2], day]
    x = np.c_[x, seconds / 86400, (seconds // 7)[:, None] / 86400 * lost, day / 4]
    x = np.c_[x, day % 5, day % 7, day % 3, day / 8]
    return table, x, pay + (job == 1) + day / 400 + day % 7 / 3 > 2.3


def test_every_kind_of_frame_and_file_gives_the_same_features(people, read):
    table, x, y = people
    found = [read_frame(kind(table), "X") for kind in KINDS.values()]
    found.append(read_frame(table.to_batches()[0], "X"))
    found.append(read_frame(table.to_pandas(types_mapper=pd.ArrowDtype), "X"))
    labelled = table.append_column("y", pa.array(y))
    found.append(read(saved(labelled)))
    for write in (ipc.new_file, ipc.new_stream):
        with write(file := io.BytesIO(), labelled.schema) as writer:
            writer.write_table(labelled, max_chunksize=30)
        found.append(read(file.getvalue()))
    for dataset in found:
        np.testing.assert_allclose(dataset.train.x, x, rtol=1e-14)
        assert dataset.schema.feature_names == found[0].schema.feature_names
        assert dataset.schema.formats == found[0].schema.formats
    assert found[0].schema.names[-3:] == ("size[1]", "home.rooms", "home.far")


@each
def test_a_model_labels_every_kind_with_its_columns_in_any_order(kind, people):
    table, x, y = people
    estimator = fitted(kind(table), y)
    model, turned = estimator.classifier_, table.select(table.column_names[::-1])
    assert model.predict(x).tolist() == y.tolist()
    for other in KINDS.values():
        assert estimator.predict(other(table)).tolist() == y.tolist()
        assert model.predict(other(turned)).tolist() == y.tolist()


@each
def test_a_frame_of_numbers_keeps_its_names_and_none_of_its_values(kind, iris):
    table = pa.table(dict(zip("abch", iris[0].T, strict=True)))
    model = fitted(kind(table), iris[1]).classifier_
    assert model.schema.names == tuple("abch")
    for other in KINDS.values():
        swapped = other(table.select(list("hcba")))
        assert model.predict(swapped).tolist() == iris[1].tolist()
    assert (model.certified_radius(swapped[:3], fixed=["h"]) > 0).all()


@each
def test_a_counterfactual_is_a_frame_of_the_same_kind_and_types(kind, people):
    table, _, y = people
    frame = kind(table.drop_columns("fee"))
    model = jaxmargin.fit("qp", (frame, y)).predictor
    for free in ("pay", "job", "born", "seen", "size[1]", "home.far"):
        fixed = sorted({*model.schema.names} - {free})
        moved = model.counterfactual(frame[:12], fixed=fixed)
        found = ~np.isnan(rows_like(moved, model.schema)[0].x[:, 0])
        assert type(moved) is type(frame)
        assert types_of(moved) == types_of(frame)
        assert (model.predict(moved) != model.predict(frame[:12]))[found].all()
        assert found.any() or free == "seen"


def test_a_polars_summary_gives_bounds_by_name():
    frame = pl.DataFrame({"a": [0.0, 1.0, 3.0, 4.0], "b": [50.0, 60.0, 50.0, 60.0]})
    model, turned = fitted(frame, [0, 0, 1, 1]), frame.select("b", "a")
    radii = model.certified_radius(frame, bounds=(turned.min(), turned.max()))
    assert radii == pytest.approx(model.certified_radius(frame, 2, ([0, 50], [4, 60])))


@pytest.mark.parametrize(
    "make", [pl.Series, pa.array, lambda y: pl.DataFrame({"y": y})]
)
def test_labels_may_be_a_column_of_any_kind(make):
    x = [[0.0], [1.0], [5.0], [6.0]]
    assert fitted(x, make([*"aabb"])).predict(x).tolist() == [*"aabb"]
    with pytest.raises(InputError, match="row 2: the label is missing"):
        fitted(x, make([1, 1, None, 2]))


def test_a_lazy_frame_is_refused():
    with pytest.raises(InputError, match="collect it first"):
        fitted(pl.LazyFrame({"a": [1.0, 2.0]}), [0, 1])


def test_repeated_names_are_matched_in_order():
    frame = pd.DataFrame([[0.0, 9, "u"], [4.0, 9, "u"]], columns=["a", "a", "b"])
    model = jaxmargin.fit("qp", (frame, [0, 1])).predictor
    moved = model.counterfactual(frame)
    assert [*moved.columns] == ["a", "a", "b"]
    assert model.predict(moved).tolist() == [1, 0]


@each
@pytest.mark.parametrize("dtype", ["f8", "i8"])
def test_a_million_rows_of_numbers_are_copied_once_at_the_most(kind, dtype, rng):
    x = rng.integers(9, size=(6, 10**6))
    table = pa.table(
        {"a": x[0].astype(dtype)} | dict(zip("bcdef", x[1:] / 2, strict=True))
    )
    frame, turned = kind(table), kind(table.select(list("fedcba")))
    schema = read_frame(frame[:9], "X").schema
    jobs = MarginTreeClassifier()._training_rows, lambda x: read_frame(x, "X")
    for job in (*jobs, lambda _: rows_like(turned, schema)):
        tracemalloc.start()
        job(frame)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert most < 1.5 * x.nbytes


def test_categories_of_numbers_stay_categories(read):
    plans = pd.DataFrame({"plan": pd.Categorical([10, 20, None, 30]), "y": 1})
    table = pa.Table.from_pandas(plans)
    bare = table.replace_schema_metadata()
    found = [read(saved(table)), read(saved(bare)), read_frame(bare.drop("y"), "X")]
    found.append(read_frame(bare.drop("y").to_pandas(types_mapper=pd.ArrowDtype), "X"))
    for dataset in found:
        assert dataset.schema.levels == ("10", "20", "30")
        expected = [[1, 0, 0], [0, 1, 0], [np.nan] * 3, [0, 0, 1]]
        np.testing.assert_array_equal(dataset.train.x, expected)


def test_far_dates_are_the_true_ones(read):
    days = [datetime.datetime(9999, 12, 31), datetime.datetime(1600, 1, 1)]
    content = saved(pa.table({"end": days, "y": [0, 1]}), flavor="spark")
    assert read(content).train.x[:, 0].tolist() == [
        (d.date() - EPOCH).days for d in days
    ]
    far = pa.array([18_620_000 * 86_400_000, 0], pa.timestamp("ms"))
    table = pa.table({"event": pa.StructArray.from_arrays([far], ["at"]), "y": [0, 1]})
    assert read(saved(table)).train.x.tolist() == [[18_620_000], [0]]


def test_a_stored_index_is_no_feature_and_no_label(read, rng):
    frame = pd.DataFrame({"x": rng.normal(size=30), "y": np.arange(30) // 15})
    table = pa.Table.from_pandas(frame.iloc[rng.permutation(30)])
    dataset = read(saved(table.replace_schema_metadata()))
    assert (dataset.schema.names, dataset.schema.label_name) == (("x",), "y")
    assert "'__index_level_0__'" in dataset.notes[0]
    with pytest.warns(UserWarning, match="pandas' row numbers"):
        model = fitted(table.drop("y"), table["y"])
    assert model.classifier_.schema.names == ("x",)
    assert model.score(frame[["x"]], frame.y) == 1
    with pytest.warns(UserWarning, match="pandas' row numbers"):
        assert read_frame(pl.from_arrow(table), "X").schema.names == ("x", "y")


def test_a_named_index_and_periods_survive_parquet(read):
    months = pd.period_range("1970-01", periods=3, freq="M")
    frame = pd.DataFrame({"month": months, "y": 1})
    for index in (pd.RangeIndex(5, 8, name="k"), pd.Index([5, 6, 7], name="k")):
        rows = read(frame.set_axis(index).to_parquet()).train
        assert rows.x.tolist() == [[5, 0], [6, 31], [7, 59]]


def test_cells_that_hold_series_or_lists_become_features(read):
    x = np.arange(24.0).reshape(3, 2, 4) ** 2
    nested = pd.DataFrame({f"dim_{c}": [*map(pd.Series, x[:, c])] for c in range(2)})
    np.testing.assert_array_equal(read_frame(nested, "X").train.x, x.reshape(3, 8))
    table = pa.table(
        {"kind": [*"pqp"], "v": [[1, 2], None, [3, 4]], "tags": [["a"], [], None]}
    )
    with pytest.raises(InputError, match=r"'tags'.*List\(String\).*0 to 1.*`ignore`"):
        read(saved(table), label="kind")
    rows = read(saved(table), ignore=["tags"]).train
    np.testing.assert_array_equal(rows.x, [[1, 2], [np.nan] * 2, [3, 4]])
    assert rows.y.tolist() == [*"pqp"]
    with pytest.raises(InputError, match="'a': its cells are of the type set"):
        read_frame(pd.DataFrame({"a": [{1}, {2}]}), "X")


def test_sparse_columns_are_numbers(iris):
    frame = pd.DataFrame(iris[0]).astype(pd.SparseDtype(float, 0))
    mixed = frame.assign(soil=pd.arrays.SparseArray(iris[1] > 0)).rename(columns=str)
    for x in (frame, mixed, mixed.assign(word="a")):
        assert fitted(x, iris[1]).score(x, iris[1]) == 1


@each
def test_a_column_that_had_no_values_may_later_hold_anything(kind):
    table = pa.table({"a": [0.0, 1.0, 5.0, 6.0], "note": [np.nan] * 4})
    model = fitted(kind(table), [0, 0, 1, 1])
    later = kind(table.set_column(1, "note", pa.array(["blue"] * 4)))
    assert model.predict(later).tolist() == [0, 0, 1, 1]
    assert model.classifier_.predict(np.array([[6, np.nan]])).tolist() == [1]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_a_frames_array_is_taken_in_trainings_order(people):
    table, _, y = people
    frame = table.to_pandas()
    for trained in (frame, frame.to_numpy()):
        model = fitted(trained, y)
        for own in (model, model.classifier_):
            assert own.predict(frame.to_numpy()).tolist() == y.tolist()
    rows = [[0.5, "red"], [0.5, "blue"]]
    moved = fitted(rows, [0, 1]).counterfactual(np.array(rows, object))
    assert moved.tolist() == rows[::-1]


@each
def test_reweighting_a_frame_gives_no_warning(kind, iris):
    frame = kind(pa.table(dict(zip("abcd", iris[0].T, strict=True))))
    model = ReweightedClassifier(LogisticRegression(max_iter=999), rounds=2)
    assert model.fit(frame, iris[1]).score(frame, iris[1]) > 0.9


def test_a_folder_of_parts_is_one_table(tmp_path):
    table = pa.table({"x": np.arange(12) / 2, "kind": ["a b", "c/d", "007"] * 4})
    (plain := tmp_path / "plain").mkdir()
    for i in range(12):
        parquet.write_table(table[i : i + 1], plain / f"part-{i}.parquet")
    for name in ("_SUCCESS", ".part-0.parquet.crc"):
        (plain / name).touch()
    parquet.write_to_dataset(table, tmp_path / "hive", partition_cols=["kind"])
    expected = [*zip(*table.to_pydict().values(), strict=True)]
    for folder, order in ((plain, list), (tmp_path / "hive", sorted)):
        rows = load_data(folder).train
        assert order(zip(rows.x[:, 0], rows.y, strict=True)) == expected
    parquet.write_table(table.rename_columns(["z", "kind"]), plain / "more.parquet")
    with pytest.raises(InputError, match="not parts of one table.*'x'"):
        load_data(plain)
    (plain / "more.parquet").write_bytes(b"")
    with pytest.raises(InputError, match="more.parquet is damaged"):
        load_data(plain)


def test_partitions_are_columns_of_their_own_types(tmp_path):
    frame = pd.DataFrame({"y": [0, 1], "year": [2020, 2021], "zip": ["01234", None]})
    frame["plan"] = pd.Categorical([10, 20])
    frame.to_parquet(tmp_path, partition_cols=["year", "zip", "plan"])
    dataset = load_data(tmp_path, label="y")
    assert dataset.schema.feature_names == ("year", "zip=01234", "plan=10", "plan=20")
    expected = [[2020, 1, 1, 0], [2021, np.nan, 0, 1]]
    np.testing.assert_array_equal(dataset.train.x, expected)


def test_a_date_that_python_cannot_hold_is_an_error_that_names_the_file(tmp_path):
    far = pa.array([18_620_000 * 86_400_000, 0], pa.timestamp("ms"))
    table = pa.table({"at": pa.ListArray.from_arrays([0, 1, 2], far), "y": [0, 1]})
    parquet.write_table(table, tmp_path / "far.parquet")
    with pytest.raises(InputError, match="far.parquet .* out of range"):
        load_data(tmp_path / "far.parquet")


def test_training_and_test_files_are_not_joined(tmp_path):
    for name in ("train-00000-of-00001", "test-00000-of-00001"):
        parquet.write_table(
            pa.table({"x": [1], "y": [0]}), tmp_path / f"{name}.parquet"
        )
    with pytest.raises(InputError, match="both training and held-out rows"):
        load_data(tmp_path)


def test_only_some_parts_may_have_a_stored_index(tmp_path):
    frame = pd.DataFrame({"x": np.arange(5) / 2, "y": [0, 1, 0, 1, 0]})
    frame[:2].to_parquet(tmp_path / "a.parquet")
    frame.iloc[[3, 2, 4]].to_parquet(tmp_path / "b.parquet")
    assert load_data(tmp_path).train.x.tolist() == [[0], [0.5], [1.5], [1], [2]]


def test_a_model_that_has_arrows_printouts_for_names_takes_columns_in_order():
    table = pa.table({"a": [0.5, 1.5], "b": [7, 8]})
    schema = Schema(n_features=2, names=tuple(map(str, table.columns)))
    assert rows_like(table, schema)[0].x.tolist() == [[0.5, 7], [1.5, 8]]
