import numpy as np
import pytest

from jaxmargin import InputError
from jaxmargin.data.scaling import fit_scaling
from jaxmargin.io import Dataset, Rows, Schema, prepare


def dataset(x, y, weight=None, test=None):
    rows = Rows(x=np.asarray(x), y=np.asarray(y), weight=weight)
    return Dataset(train=rows, test=test, schema=Schema(n_features=rows.x.shape[1]))


@pytest.mark.parametrize("size", [1e-200, 1, 1e200])
def test_scaling_matches_numpy(size, rng):
    x, weight = rng.normal(size=(50, 3)) * [1, 10, 0] + 7, rng.uniform(size=50)
    mean = np.average(x, 0, weight)
    deviation = np.sqrt(np.average((x - mean) ** 2, 0, weight))
    each = fit_scaling(x * size, weight, per_feature=True, impute=False)
    np.testing.assert_allclose(each.offset, mean * size)
    np.testing.assert_allclose(each.gain * size, [*1 / deviation[:2], 0])
    np.testing.assert_allclose(each.undo(each.apply(x * size, float)), x * size)
    shared = fit_scaling(x * size, weight, per_feature=False, impute=False)
    np.testing.assert_allclose(shared.gain * size, np.mean(deviation**2) ** -0.5)


def test_splits_are_stratified_and_scaling_sees_only_training_rows(iris):
    data = prepare(dataset(*iris), test_fraction=0.2, validation_fraction=0.25)
    counts = [
        np.bincount(b.y).tolist() for b in (data.train, data.validation, data.test)
    ]
    assert counts == [[30] * 3, [10] * 3, [10] * 3]
    np.testing.assert_allclose(data.train.x.mean(0), 0, atol=1e-6)
    np.testing.assert_allclose(data.train.x.std(0), 1, rtol=1e-5)
    everything = np.concatenate([data.train.x, data.validation.x, data.test.x])
    np.testing.assert_allclose(
        np.sort(data.scaling.undo(everything), 0), np.sort(iris[0], 0), atol=1e-5
    )


def test_a_class_of_one_row_stays_in_training():
    data = prepare(dataset(np.eye(5), list("aaaab")), test_fraction=0.75)
    assert data.train.y.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("class_weight", "expected"),
    [
        (None, [1, 3, 2]),
        ("balanced", [1, 3, 4]),
        ({7: 5}, [1, 3, 10]),
        ({"7": 0}, [1, 3, 0]),
    ],
)
def test_class_and_sample_weights_multiply(class_weight, expected):
    rows = dataset(np.eye(3), [3, 3, 7], np.array([1, 3, 2]))
    weight = prepare(rows, class_weight=class_weight).train.weight
    np.testing.assert_allclose(weight / weight[0], expected, rtol=1e-6)


def test_missing_values_get_the_training_mean():
    test = Rows(x=np.array([[np.nan]]), y=np.array([0]))
    data = prepare(dataset([[1], [np.nan], [5]], [0, 1, 1], test=test))
    assert data.train.x.ravel().tolist() == [-1, 0, 1]
    assert data.test.x == 0


def test_a_label_seen_only_in_testing_gets_its_own_number():
    test = Rows(x=np.eye(2), y=np.array(["new", "7"]))
    data = prepare(dataset(np.eye(2), [3, 7], test=test))
    assert data.test.y.tolist() == [2, 1]
    assert data.test_only.tolist() == ["new"]


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (dataset([[1, 2], [3, np.inf]], [0, 1]), {}, "row 1, column 1.*infinite"),
        (dataset(np.eye(2), [0, np.nan]), {}, "row 1: the label is missing"),
        (dataset(np.eye(2), [0, 1], np.array([1, -1])), {}, "row 1: a weight must"),
        (dataset(np.eye(2), [0, 1], np.zeros(2)), {}, "weight of zero"),
        (dataset(np.ones((2, 2)), [0, 1]), {}, "every feature is constant"),
        (dataset(np.eye(2), [0, 1]), {"class_weight": {2: 1}}, "classes are 0, 1"),
        (dataset(np.eye(2), [0, 1]), {"validation_fraction": 0.1}, "holds out no rows"),
        (dataset(np.eye(2), [0, 1]), {"test_fraction": 1}, "test_fraction must"),
    ],
)
def test_errors_name_the_cause(rows, options, message):
    with pytest.raises(InputError, match=message):
        prepare(rows, **options)
