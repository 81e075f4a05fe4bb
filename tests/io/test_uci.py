import numpy as np
import pytest

from jaxmargin import InputError
from jaxmargin.io import load_data


@pytest.mark.parametrize(
    ("name", "shape", "test_rows", "counts"),
    [
        ("iris", (150, 4), 0, [50, 50, 50]),
        ("cancer", (699, 9), 0, [458, 241]),
        ("diabetes", (768, 8), 0, [500, 268]),
        ("housing", (506, 13), 0, [260, 246]),
        ("sonar", (208, 60), 0, [111, 97]),
        ("bupa", (345, 6), 0, [145, 200]),
        ("heart", (270, 13), 0, [150, 120]),
        ("satimage", (4435, 36), 2000, 6),
        ("pendigits", (7494, 16), 3498, 10),
        ("letter", (16000, 16), 4000, 26),
    ],
)
def test_sets_have_their_published_sizes(name, shape, test_rows, counts, data_folder):
    data = load_data(name)
    found = np.unique(data.train.y, return_counts=True)[1].tolist()
    assert data.train.x.shape == shape
    assert (0 if data.test is None else len(data.test.y)) == test_rows
    assert counts in (found, len(found))
    assert np.isnan(data.train.x).sum() == 16 * (name == "cancer")


def test_pima_asks_for_a_local_file(monkeypatch, tmp_path):
    monkeypatch.setenv("JAXMARGIN_DATA", str(tmp_path))
    with pytest.raises(InputError, match="withdrawn.*pima-indians-diabetes.data"):
        load_data("diabetes")
