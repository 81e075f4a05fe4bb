import io as streams

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxmargin
from jaxmargin import InputError, io
from jaxmargin.estimators import MarginTreeClassifier

NAN = np.nan
MIXED = "size,colour,class\n1,red,a\n2,blue,b\n3,?,a\n4, red ,b\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(text, **options):
        path.write_text(text, encoding="utf-8")
        return io.load_data(path, **options)

    return read


def test_each_category_is_a_feature_and_a_missing_one_stays_missing(read):
    dataset = read(MIXED)
    assert dataset.schema.feature_names == ("size", "colour=blue", "colour=red")
    expected = [[1, 0, 1], [2, 1, 0], [3, NAN, NAN], [4, 0, 1]]
    np.testing.assert_array_equal(dataset.train.x, expected)
    assert dataset.notes == ("read column 'colour' as categories",)


@pytest.mark.parametrize("text", ["Colour,SIZE\nred,5\ngreen,6\n", "5,red\n6,green\n"])
def test_new_rows_use_the_training_categories(text, read):
    dataset = read(text, like=read(MIXED).schema, ignore=["absent"])
    assert dataset.train.x.tolist() == [[5, 0, 1], [6, 0, 0]]
    assert "training did not see (green)" in dataset.warnings[0]


def test_spellings_that_nearly_match_are_warned_of(read):
    dataset = read("n,colour,y\n1,red,cat\n2,Red,cat.\n3,a,dog\n4,A,dog\n")
    assert len(dataset.schema.categories()[1]) == 4
    assert sorted(w.split("'")[3::2] for w in dataset.warnings) == [
        ["Red", "red"],
        ["cat", "cat."],
    ]


def test_codes_are_categories_on_request(read):
    dataset = read("site,y\n1,a\n2.0,b\n2,a\n", categorical=["site"])
    assert dataset.schema.feature_names == ("site=1", "site=2")


@pytest.mark.parametrize("title", ["", "Votes\n\n"])
@pytest.mark.parametrize("header", ["", "first vote,second,party\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_with_no_numbers(title, header, separator, read):
    text = title + header + "y,no way,left\nn,no way,right\ny,sure,left\n"
    dataset = read(text.replace(",", separator))
    assert dataset.train.x.tolist() == [[0, 1, 1, 0], [1, 0, 1, 0], [0, 1, 0, 1]]
    assert dataset.train.y.tolist() == ["left", "right", "left"]


@pytest.mark.parametrize(
    "cells",
    [("1.5%", "-20%"), ("$1.50", "-$20"), ("1,5 €", "-20 €"), ("1.5 kg", "-20 kg")],
)
def test_numbers_with_one_unit_are_numbers(cells, read):
    dataset = read("n;x;y\n1;{};a\n2;{};b\n3;;a\n".format(*cells))
    np.testing.assert_array_equal(dataset.train.x[:, 1], [1.5, -20, NAN])


@pytest.mark.parametrize(
    "cells",
    [("1", "2", "<3"), ("1.5", "2.5", "n.d.", "n.d."), ("1 kg", "2 lb", "3 kg")],
)
def test_numbers_with_slips_do_not_pass_for_categories(cells, read):
    text = "n,x,y\n" + "".join(f"0,{cell},a\n" for cell in cells)
    with pytest.raises(InputError, match="line .*column 'x'.*`categorical`"):
        read(text)


def test_ids_and_free_text_are_left_out(read, rng):
    frame = pd.DataFrame({"patient_id": rng.permutation(999)[:30], "row": range(30)})
    frame = frame.assign(
        name=[f"n{i}" for i in range(30)], pay=rng.permutation(30), y=1
    )
    dataset = read(frame.to_csv(index=False))
    assert dataset.schema.names == ("pay",)
    told = dataset.notes + dataset.warnings
    assert [each.split("'")[1] for each in told] == ["patient_id", "row", "name"]


def test_a_category_that_only_test_rows_have_is_not_learned(read):
    dataset = read("size,colour,y\n" + "".join(f"{i},c{i},a\n" for i in range(8)))
    data = io.prepare(dataset, test_fraction=0.25)
    trained = data.scaling.undo(np.asarray(data.train.x))[:, 0].round().astype(int)
    assert data.schema.categories() == {1: [f"c{i}" for i in trained]}
    assert not data.scaling.undo(np.asarray(data.test.x))[:, 1:].round(5).any()
    assert set(data.scaling.gain[1:]) == {1}


def test_categories_survive_a_model_file(tmp_path):
    frame = pd.DataFrame({"colour": ["red", "blue", None, "green"] * 5, "size": 1.0})
    y = np.where(frame.colour == "blue", "sky", "other")
    jaxmargin.save(tmp_path / "m", MarginTreeClassifier().fit(frame, y).classifier_)
    model = jaxmargin.load(tmp_path / "m")
    assert model.predict(frame[["size", "colour"]]).tolist() == y.tolist()
    assert "colour=blue" in io.to_rules(model)
    with pytest.raises(InputError, match="lacks the columns size"):
        model.predict(frame[["colour"]])


@given(
    st.lists(
        st.tuples(st.integers(-9, 9), st.sampled_from(["u", "v w", "x,y", 'é"'])),
        min_size=1,
        max_size=20,
    )
)
def test_the_encoding_is_that_of_pandas(read, rows):
    frame = pd.DataFrame(rows, columns=["n", "kind"])
    found = read(frame.assign(y=1).to_csv(index=False)).train.x
    expected = pd.get_dummies(pd.read_csv(streams.StringIO(frame.to_csv(index=False))))
    np.testing.assert_array_equal(found, expected.astype(float))


@pytest.mark.parametrize(
    "scale", [["2", "3", "4", "5more"], ["0", "1", "2", "3+"], ["<1", "1", "2", "many"]]
)
def test_a_short_scale_with_words_is_categories_and_a_rare_word_a_slip(read, scale):
    lines = [f"{scale[i % 4]},{'ab'[i % 3 > 0]}\n" for i in range(40)]
    found = read("size,y\n" + "".join(lines))
    assert sorted(found.schema.levels) == sorted(scale)
    assert found.train.x.sum(0).tolist() == [10] * 4
    with pytest.raises(InputError, match=r"line 42.*'2x' is not a number"):
        read("size,y\n" + "1,a\n2,b\n" * 20 + "2x,a\n")
