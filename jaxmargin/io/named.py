"""The data sets that `--data` knows by name."""

from collections.abc import Callable
from importlib import metadata

import numpy as np

from jaxmargin.data.dataset import Dataset, Rows, Schema, make_rows
from jaxmargin.io.downloads import fetch
from jaxmargin.io.files import read_bytes
from jaxmargin.io.readers import uci
from jaxmargin.io.readers.idx import parse_idx


def _iris() -> Dataset:
    from sklearn.datasets import load_iris

    iris = load_iris()
    rows = make_rows(iris.data, iris.target_names[iris.target], source="iris")
    names = ("sepal_length", "sepal_width", "petal_length", "petal_width")
    return Dataset(train=rows, schema=Schema(n_features=4, names=names))


def _digits() -> Dataset:
    """Reads scikit-learn's file of digits, without the slow import of that package."""
    package = metadata.distribution("scikit-learn")
    table = np.loadtxt(
        str(package.locate_file("sklearn/datasets/data/digits.csv.gz")), delimiter=","
    )
    rows = make_rows(table[:, :-1], table[:, -1].astype(int), source="digits")
    return Dataset(train=rows, schema=Schema(n_features=64, image_shape=(8, 8)))


def _usps() -> Dataset:
    def part(name: str) -> Rows:
        table = np.loadtxt(fetch("usps", f"zip.{name}.gz"))
        return make_rows(table[:, 1:], table[:, 0].astype(int), source=f"usps ({name})")

    schema = Schema(n_features=256, image_shape=(16, 16))
    return Dataset(train=part("train"), test=part("test"), schema=schema)


def _mnist() -> Dataset:
    def part(name: str) -> Rows:
        paths = [
            fetch("mnist", f"{name}-{kind}-ubyte.gz")
            for kind in ("images-idx3", "labels-idx1")
        ]
        x, y = (parse_idx(read_bytes(path), path) for path in paths)
        return make_rows(x, y, source=f"mnist ({name})")

    schema = Schema(n_features=784, image_shape=(28, 28))
    return Dataset(train=part("train"), test=part("t10k"), schema=schema)


def _nist3() -> Dataset:
    """MNIST's digits from NIST Special Database 3, which QMNIST calls series 0."""
    mnist = _mnist()

    def part(rows: Rows | None, name: str) -> Rows:
        assert rows is not None and rows.y is not None
        path = fetch("qmnist", f"qmnist-{name}-labels-idx2-int.gz")
        # QMNIST has further test rows, after those that are MNIST's.
        own = parse_idx(read_bytes(path), path)[: len(rows.y), 1] == 0
        return make_rows(rows.x[own], rows.y[own], source=f"nist3 ({name})")

    train, test = part(mnist.train, "train"), part(mnist.test, "test")
    return Dataset(train=train, test=test, schema=mnist.schema)


NAMED: dict[str, Callable[[], Dataset]] = {
    "digits": _digits,
    "usps": _usps,
    "mnist": _mnist,
    "nist3": _nist3,
    "iris": _iris,
    **{read.__name__: read for read in uci.READERS},
}
