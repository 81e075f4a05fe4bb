"""The UCI tables that the perceptron decision tree papers use."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxmargin.data.dataset import Dataset, Rows, Schema, make_rows

# Each file's folder in the UCI archive, and its checksum. Pima has left the archive.
FILES: dict[str, tuple[str | None, str]] = {
    "breast-cancer-wisconsin.data": (
        "breast-cancer-wisconsin",
        "402c585309c399237740f635ef9919dc512cca12cbeb20de5e563a4593f22b64",
    ),
    "bupa.data": (
        "liver-disorders",
        "a166a3e7a6f4dc41aaaedc59a107e57d8adcaeb8821f0873d756982f1ea74c92",
    ),
    "heart.dat": (
        "statlog/heart",
        "f5f3b4204c285bafadd85cb735f38b47689f2be7047feb172dcbeab648110bf9",
    ),
    "housing.data": (
        "housing",
        "baadf72995725d76efe787b664e1f083388c79ba21ef9a7990d87f774184735a",
    ),
    "letter-recognition.data": (
        "letter-recognition",
        "2b89f3602cf768d3c8355267d2f13f2417809e101fc2b5ceee10db19a60de6e2",
    ),
    "pendigits.tes": (
        "pendigits",
        "8bd03229c5c5291fefe43e45465dd948d2645bf23328b9d993e0b777666b2015",
    ),
    "pendigits.tra": (
        "pendigits",
        "e2b9eb9f0d0467e2b64a4816a3420edf2b8043447576f4b84337aba44a9f97d3",
    ),
    "pima-indians-diabetes.data": (
        None,
        "06f5b7c2cd7bca686fda4f92eab5f61e7ff6426a9acefa2e3dda04fc54293cf5",
    ),
    "sat.trn": (
        "statlog/satimage",
        "e896dc88a960fa2404160fc4c3cb3dc53fcf4afd80ba920bf2d261bd42d12613",
    ),
    "sat.tst": (
        "statlog/satimage",
        "4b9167b8a92baafafed7c8809aef86d0683a5e685c19d98d119fa6974f0f2479",
    ),
    "sonar.all-data": (
        "undocumented/connectionist-bench/sonar",
        "e90434cdbf00fcf93ffa911fe447ae25606979658e60f1d32e155c3b5240234d",
    ),
}

Fetch = Callable[[str], Path]


def _cells(fetch: Fetch, file: str) -> np.ndarray:
    text = fetch(file).read_text(encoding="ascii")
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


def cancer(fetch: Fetch) -> Dataset:
    """Wisconsin breast cancer, without its sample ID. 16 values are missing."""
    cells = _cells(fetch, "breast-cancer-wisconsin.data")
    y = np.where(cells[:, -1] == "4", "malignant", "benign")
    names = (
        "clump_thickness size_uniformity shape_uniformity marginal_adhesion "
        "epithelial_size bare_nuclei bland_chromatin normal_nucleoli mitoses"
    )
    rows = make_rows(cells[:, 1:-1].astype(float), y, source="cancer")
    return _dataset(rows, names.split())


def diabetes(fetch: Fetch) -> Dataset:
    """Pima Indians diabetes."""
    rows = _rows(_cells(fetch, "pima-indians-diabetes.data"), -1, "diabetes")
    names = "pregnancies glucose pressure skinfold insulin bmi pedigree age"
    note = (
        "zeros in glucose, pressure, skinfold, insulin and bmi stand for missing "
        "values; they are kept as zeros, as in the papers"
    )
    return _dataset(rows, names.split(), note=note)


def housing(fetch: Fetch, least_high_price: float = 21.0) -> Dataset:
    """Boston housing, classed by the median price in thousands of dollars."""
    table = _cells(fetch, "housing.data").astype(float)
    y = np.where(table[:, -1] >= least_high_price, "high", "low")
    names = "CRIM ZN INDUS CHAS NOX RM AGE DIS RAD TAX PTRATIO B LSTAT"
    note = (
        f"the class is a price of {least_high_price:g} or more; column B is derived "
        "from racial composition, so use this set only to compare with old papers"
    )
    rows = make_rows(table[:, :-1], y, source="housing")
    return _dataset(rows, names.split(), note=note)


def sonar(fetch: Fetch) -> Dataset:
    """Sonar returns from mines and rocks."""
    rows = _rows(_cells(fetch, "sonar.all-data"), -1, "sonar")
    return _dataset(rows, [f"band_{i}" for i in range(1, 61)])


def bupa(fetch: Fetch) -> Dataset:
    """BUPA liver disorders."""
    rows = _rows(_cells(fetch, "bupa.data"), -1, "bupa")
    names = ("mcv", "alkphos", "sgpt", "sgot", "gammagt", "drinks")
    note = "the class, as in many papers, is a train/test selector and no diagnosis"
    return _dataset(rows, names, note=note)


def heart(fetch: Fetch) -> Dataset:
    """Statlog heart disease."""
    table = _cells(fetch, "heart.dat").astype(float)
    y = np.where(table[:, -1] == 2, "present", "absent")
    names = (
        "age sex chest_pain blood_pressure cholesterol blood_sugar ecg max_heart_rate "
        "angina oldpeak slope vessels thal"
    )
    return _dataset(make_rows(table[:, :-1], y, source="heart"), names.split())


def satimage(fetch: Fetch) -> Dataset:
    """Statlog Landsat: four bands of each pixel in a 3 x 3 patch."""
    train = _rows(_cells(fetch, "sat.trn"), -1, "satimage (train)")
    test = _rows(_cells(fetch, "sat.tst"), -1, "satimage (test)")
    names = [f"pixel{p}_band{b}" for p in range(1, 10) for b in range(1, 5)]
    return _dataset(train, names, test)


def pendigits(fetch: Fetch) -> Dataset:
    """Eight points along a pen's path. The test rows are by other writers."""
    train = _rows(_cells(fetch, "pendigits.tra"), -1, "pendigits (train)")
    test = _rows(_cells(fetch, "pendigits.tes"), -1, "pendigits (test)")
    return _dataset(train, [f"{c}{i}" for i in range(1, 9) for c in "xy"], test)


def letter(fetch: Fetch) -> Dataset:
    """Letter recognition. The first 16,000 rows are for training."""
    cells = _cells(fetch, "letter-recognition.data")
    names = (
        "x_box y_box width height on_pixels x_bar y_bar x2_bar y2_bar xy_bar x2y_bar "
        "xy2_bar x_edge x_edge_y y_edge y_edge_x"
    )
    train = _rows(cells[:16_000], 0, "letter (train)")
    return _dataset(train, names.split(), _rows(cells[16_000:], 0, "letter (test)"))


READERS = (cancer, diabetes, housing, sonar, bupa, heart, satimage, pendigits, letter)
