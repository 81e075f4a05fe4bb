"""The UCI tables that the perceptron decision tree papers use."""

import io
from collections.abc import Sequence

import numpy as np

from jaxmargin.data.dataset import Dataset, Rows, Schema, make_rows
from jaxmargin.io.downloads import fetch


def _cells(file: str) -> np.ndarray:
    text = fetch("uci", file).read_text(encoding="ascii")
    return np.loadtxt(io.StringIO(text.replace(",", " ").replace("?", "nan")), str)


def _rows(cells: np.ndarray, label: int, source: str) -> Rows:
    y = cells[:, label]
    y = y.astype(int) if np.char.isdigit(y).all() else np.array(y.tolist())
    return make_rows(np.delete(cells, label, 1).astype(float), y, source=source)


def _dataset(
    train: Rows, names: Sequence[str], test: Rows | None = None, note: str = ""
) -> Dataset:
    schema = Schema(n_features=len(names), names=tuple(names))
    return Dataset(train=train, test=test, schema=schema, notes=(note,) * bool(note))


def cancer() -> Dataset:
    """Wisconsin breast cancer, without its sample ID. 16 values are missing."""
    cells = _cells("breast-cancer-wisconsin/breast-cancer-wisconsin.data")
    y = np.where(cells[:, -1] == "4", "malignant", "benign")
    names = (
        "clump_thickness size_uniformity shape_uniformity marginal_adhesion "
        "epithelial_size bare_nuclei bland_chromatin normal_nucleoli mitoses"
    )
    rows = make_rows(cells[:, 1:-1].astype(float), y, source="cancer")
    return _dataset(rows, names.split())


def diabetes() -> Dataset:
    """Pima Indians diabetes."""
    rows = _rows(_cells("pima-indians-diabetes.data"), -1, "diabetes")
    names = "pregnancies glucose pressure skinfold insulin bmi pedigree age"
    note = (
        "zeros in glucose, pressure, skinfold, insulin and bmi stand for missing "
        "values; they are kept as zeros, as in the papers"
    )
    return _dataset(rows, names.split(), note=note)


def housing(least_high_price: float = 21.0) -> Dataset:
    """Boston housing, classed by the median price in thousands of dollars."""
    table = _cells("housing/housing.data").astype(float)
    y = np.where(table[:, -1] >= least_high_price, "high", "low")
    names = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT"
    note = (
        f"the class is a price of {least_high_price:g} or more; column B is derived "
        "from racial composition, so use this set only to compare with old papers"
    )
    rows = make_rows(table[:, :-1], y, source="housing")
    return _dataset(rows, names.split(), note=note)


def sonar() -> Dataset:
    """Sonar returns from mines and rocks."""
    rows = _rows(
        _cells("undocumented/connectionist-bench/sonar/sonar.all-data"), -1, "sonar"
    )
    return _dataset(rows, [f"band_{i}" for i in range(1, 61)])


def bupa() -> Dataset:
    """BUPA liver disorders."""
    rows = _rows(_cells("liver-disorders/bupa.data"), -1, "bupa")
    names = ("mcv", "alkphos", "sgpt", "sgot", "gammagt", "drinks")
    note = "the class, as in many papers, is a train/test selector and no diagnosis"
    return _dataset(rows, names, note=note)


def heart() -> Dataset:
    """Statlog heart disease."""
    table = _cells("statlog/heart/heart.dat").astype(float)
    y = np.where(table[:, -1] == 2, "present", "absent")
    names = (
        "age sex chest_pain blood_pressure cholesterol blood_sugar ecg max_heart_rate "
        "angina oldpeak slope vessels thal"
    )
    return _dataset(make_rows(table[:, :-1], y, source="heart"), names.split())


def satimage() -> Dataset:
    """Statlog Landsat: four bands of each pixel in a 3 x 3 patch."""
    train = _rows(_cells("statlog/satimage/sat.trn"), -1, "satimage (train)")
    test = _rows(_cells("statlog/satimage/sat.tst"), -1, "satimage (test)")
    names = [f"pixel{p}_band{b}" for p in range(1, 10) for b in range(1, 5)]
    return _dataset(train, names, test)


def pendigits() -> Dataset:
    """Eight points along a pen's path. The test rows are by other writers."""
    train = _rows(_cells("pendigits/pendigits.tra"), -1, "pendigits (train)")
    test = _rows(_cells("pendigits/pendigits.tes"), -1, "pendigits (test)")
    return _dataset(train, [f"{c}{i}" for i in range(1, 9) for c in "xy"], test)


def letter() -> Dataset:
    """Letter recognition. The first 16,000 rows are for training."""
    cells = _cells("letter-recognition/letter-recognition.data")
    names = (
        "x_box y_box width height on_pixels x_bar y_bar x2_bar y2_bar xy_bar x2y_bar "
        "xy2_bar x_edge x_edge_y y_edge y_edge_x"
    )
    train = _rows(cells[:16_000], 0, "letter (train)")
    return _dataset(train, names.split(), _rows(cells[16_000:], 0, "letter (test)"))


READERS = (cancer, diabetes, housing, sonar, bupa, heart, satimage, pendigits, letter)
