"""The data sets that `--data` knows by name."""

import functools
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

from jaxmargin.data.dataset import Dataset, Rows, Schema, make_rows
from jaxmargin.io.downloads import RemoteFile, fetch
from jaxmargin.io.files import read_bytes
from jaxmargin.io.readers import uci
from jaxmargin.io.readers.idx import parse_idx

HOMES = {
    "usps": "https://hastie.su.domains/ElemStatLearn/datasets/",
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "qmnist": "https://raw.githubusercontent.com/facebookresearch/qmnist/master/",
    "uci": "https://archive.ics.uci.edu/ml/machine-learning-databases/",
}

CHECKSUMS = {
    "mnist/t10k-images-idx3-ubyte.gz": (
        "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"
    ),
    "mnist/t10k-labels-idx1-ubyte.gz": (
        "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"
    ),
    "mnist/train-images-idx3-ubyte.gz": (
        "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"
    ),
    "mnist/train-labels-idx1-ubyte.gz": (
        "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"
    ),
    "qmnist/qmnist-test-labels-idx2-int.gz": (
        "9fbcbe594c3766fdf4f0b15c5165dc0d1e57ac604e01422608bb72c906030d06"
    ),
    "qmnist/qmnist-train-labels-idx2-int.gz": (
        "2c05dc77f6b916b38e455e97ab129a42a444f3dbef09b278a366f82904e0dd9f"
    ),
    "usps/zip.test.gz": (
        "8dacc3c6e136af6c3488de9e5113a7daf140c8c2f1f0b61c54ee02f03f1a962f"
    ),
    "usps/zip.train.gz": (
        "66ebf231ab51f2cf6ac1a892d0f98ccffee1079d7a5db638c1f11f366046ca16"
    ),
}


def _fetch(folder: str, name: str) -> Path:
    path = f"{folder}/{name}"
    return fetch(
        RemoteFile(path=path, url=HOMES[folder] + name, sha256=CHECKSUMS[path])
    )


def fetch_uci(name: str) -> Path:
    """The path of a checked copy of a UCI file."""
    folder, sha256 = uci.FILES[name]
    url = folder and f"{HOMES['uci']}{folder}/{name}"
    return fetch(RemoteFile(path=f"uci/{name}", url=url, sha256=sha256))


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
        table = np.loadtxt(_fetch("usps", f"zip.{name}.gz"))
        return make_rows(table[:, 1:], table[:, 0].astype(int), source=f"usps ({name})")

    schema = Schema(n_features=256, image_shape=(16, 16))
    return Dataset(train=part("train"), test=part("test"), schema=schema)


def _mnist() -> Dataset:
    def part(name: str) -> Rows:
        paths = [
            _fetch("mnist", f"{name}-{kind}-ubyte.gz")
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
        path = _fetch("qmnist", f"qmnist-{name}-labels-idx2-int.gz")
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
    **{read.__name__: functools.partial(read, fetch_uci) for read in uci.READERS},
}
