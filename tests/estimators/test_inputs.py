"""Data frames, masked arrays and sparse matrices, as estimators take them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.model_selection import cross_val_score

from jaxmargin import InputError
from jaxmargin.estimators import HebbianPCA, LearnerClassifier, MarginTreeClassifier


@pytest.fixture
def frame(iris):
    return pd.DataFrame(iris[0], columns=list("abcd"))


def fitted(X, y, **more):
    return LearnerClassifier("hss", epochs=0).fit(X, y, **more)


def offset(estimator):
    return estimator.classifier_.scaling.offset


@pytest.mark.parametrize("gap", ["?", "", " ", None, pd.NA, "NA"])
def test_a_gap_among_numbers_is_a_gap(gap, frame, iris):
    expected = frame.drop(3)["b"].mean()
    frame["b"] = frame["b"].astype(object)
    frame.loc[3, "b"] = gap
    estimator = fitted(frame, iris[1])
    assert len(offset(estimator)) == 4
    assert offset(estimator)[1] == pytest.approx(expected)
    assert len(estimator.predict(frame)) == 150


def test_a_slip_among_numbers_is_named_in_pythons_terms(frame, iris):
    frame["b"] = frame["b"].astype(object)
    frame.loc[3, "b"] = "3.o"
    with pytest.raises(InputError, match=r"row 3, column 'b': '3.o'.*Categorical"):
        fitted(frame, iris[1])


def test_a_frame_gives_what_its_file_gives(frame, iris, read):
    frame["id"] = [f"id{i}" for i in range(150)]
    frame["day"] = pd.date_range("2020-01-01", periods=150)
    frame["wait"] = pd.to_timedelta(np.arange(150), "h")
    frame["soil"] = ["clay", "sand", None] * 50
    with pytest.warns(UserWarning, match="'id', which is an identifier"):
        estimator = fitted(frame, iris[1])
    dataset = read(frame.assign(label=iris[1]).to_csv(index=False))
    assert estimator.classifier_.schema.feature_names == dataset.schema.feature_names
    np.testing.assert_allclose(offset(estimator), np.nanmean(dataset.train.x, 0))
    np.testing.assert_array_equal(
        estimator.predict(frame), estimator.classifier_.predict(dataset.train.x)
    )


def test_a_categorical_keeps_na_as_a_value(frame, iris):
    frame["region"] = pd.Categorical(["NA", "EU"] * 75)
    assert fitted(frame, iris[1]).classifier_.schema.levels[-2:] == ("EU", "NA")


def test_columns_named_by_numbers_are_put_in_order(iris):
    frame = pd.DataFrame(iris[0])
    estimator, pca = fitted(frame, iris[1]), HebbianPCA(2).partial_fit(frame)
    turned = frame[[3, 2, 1, 0]]
    np.testing.assert_array_equal(estimator.predict(turned), estimator.predict(frame))
    np.testing.assert_array_equal(pca.transform(turned), pca.transform(frame))


@pytest.mark.parametrize(("dtype", "kind"), [("boolean", "b"), ("Int64", "i")])
def test_labels_of_pandas_types_keep_their_kind(dtype, kind, iris):
    y = pd.Series(iris[1] > 0).astype(dtype)
    assert fitted(iris[0], y).predict(iris[0]).dtype.kind == kind
    y[5] = pd.NA
    with pytest.raises(InputError, match="row 5: the label is missing"):
        fitted(iris[0], y)


def test_what_is_masked_is_missing(iris):
    x = iris[0].copy()
    x[0, 0] = -999
    estimator = fitted(np.ma.masked_equal(x, -999), iris[1])
    assert offset(estimator)[0] == pytest.approx(x[1:, 0].mean())


def test_a_sparse_matrix_is_made_dense_within_the_limit(iris):
    sparse = scipy.sparse.csr_matrix(iris[0])
    np.testing.assert_array_equal(
        fitted(sparse, iris[1]).predict(sparse), fitted(*iris).predict(iris[0])
    )
    with pytest.raises(InputError, match="limit"):
        fitted(scipy.sparse.csr_matrix((150, 10**8)), iris[1])


def test_a_gap_that_only_a_test_fold_has_is_imputed(iris):
    iris[0][7, 2] = np.nan
    scores = cross_val_score(LearnerClassifier("hss", epochs=0), *iris, cv=3)
    assert (scores > 0.6).all()


def test_weights_may_be_one_number_or_name_a_class_that_is_absent(iris):
    x, y = iris[0][:100], iris[1][:100]
    tree = MarginTreeClassifier(class_weight={0: 1, 1: 3, 2: 5}).fit(
        x, y, sample_weight=2
    )
    assert tree.score(x, y) == 1
    with pytest.raises(ValueError, match="class_weight"):
        MarginTreeClassifier(class_weight={0: 1, "one": 3}).fit(x, y)


def test_objects_may_be_numbers_or_gaps(iris):
    x, y = iris[0].astype(object), iris[1].astype(object)
    x[0, 0] = pd.NA
    assert fitted(x, y).predict(x).dtype.kind == "i"
    with pytest.raises(InputError, match="row 0: the label is missing"):
        fitted(x[:3], [np.nan, "a", "b"])
    with pytest.raises(InputError, match="row 0, column 'a': the value is missing"):
        HebbianPCA(2).fit(pd.DataFrame(x, columns=list("abcd")))


def test_columns_that_training_left_out_are_not_needed(frame, iris):
    with pytest.warns(UserWarning, match="left out"):
        estimator = fitted(frame.assign(id=[f"id{i}" for i in range(150)]), iris[1])
    assert len(estimator.predict(frame)) == 150


def test_other_numbers_for_names_get_a_warning(iris):
    with pytest.warns(UserWarning, match="not named as in training"):
        fitted(*iris).predict(pd.DataFrame(iris[0])[[3, 2, 1, 0]])


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.filterwarnings("ignore:the columns are not named as in training")
@pytest.mark.parametrize(
    ("trained", "given", "order"),
    [
        ("abcd", range(4), [0, 1, 2, 3]),
        (range(4), "abcd", [0, 1, 2, 3]),
        ([3, 1, 0, 2], range(4), [2, 1, 3, 0]),
        ([5, 6, 7, 8], [8, 7, 6, 5], [3, 2, 1, 0]),
    ],
)
def test_an_estimator_and_its_classifier_match_alike(trained, given, order, iris):
    x, y = iris
    estimator = fitted(pd.DataFrame(x, columns=[*trained]), y)
    new, expected = pd.DataFrame(x[:, order], columns=[*given]), fitted(x, y).predict(x)
    for model in (estimator, estimator.classifier_):
        np.testing.assert_array_equal(model.predict(new), expected)


def test_numbers_that_are_only_partly_those_of_training_are_refused(iris):
    estimator = fitted(pd.DataFrame(iris[0]), iris[1])
    for model in (estimator, estimator.classifier_):
        with pytest.raises(InputError, match="lacks the columns 0"):
            model.predict(pd.DataFrame(iris[0], columns=[1, 2, 3, 4]))
