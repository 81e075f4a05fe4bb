import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.utils.estimator_checks import check_estimator

import jaxmargin
from jaxmargin.estimators import HebbianPCA
from jaxmargin.fitting import feeds

X = load_iris().data
EXACT = PCA(2).fit(X)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-8, 0), (1e100, 0), (1, 1e8)])
def test_it_agrees_with_scikit_learn_in_any_units(scale, offset, tmp_path):
    x = X * scale + offset
    pca = HebbianPCA(np.int64(2)).fit(x)
    np.testing.assert_allclose(pca.components_, EXACT.components_, atol=1e-3)
    np.testing.assert_allclose(pca.mean_, x.mean(0))
    np.testing.assert_allclose(
        pca.explained_variance_ / scale**2, EXACT.explained_variance_, rtol=1e-5
    )
    np.testing.assert_allclose(
        pca.explained_variance_ratio_, EXACT.explained_variance_ratio_, rtol=1e-5
    )
    y = pca.transform(x)
    np.testing.assert_allclose(y / scale, EXACT.transform(X), atol=1e-3)
    restored = (pca.inverse_transform(y) - offset) / scale
    np.testing.assert_allclose(restored, EXACT.inverse_transform(y / scale), atol=1e-3)
    jaxmargin.save(tmp_path / "model.npz", pca.projector_)
    np.testing.assert_array_equal(
        jaxmargin.load(tmp_path / "model.npz").transform(x), y
    )


def test_partial_fit_takes_chunks_of_any_size_and_survives_pickling(rng):
    x = X[rng.integers(len(X), size=6000)]
    pca, whole = HebbianPCA(2), PCA(2).fit(x)
    for chunk in np.split(x, [1, 4, *range(30, 5990, 30)]):
        pca = pickle.loads(pickle.dumps(pca.partial_fit(chunk)))
    assert pca.n_samples_seen_ == len(x)
    np.testing.assert_allclose(pca.mean_, x.mean(0))
    np.testing.assert_allclose(pca.components_, whole.components_, atol=0.05)
    np.testing.assert_allclose(pca.explained_variance_, whole.explained_variance_, 0.1)


def test_partial_fit_after_fit_counts_the_first_rows_once():
    pca = HebbianPCA(2).fit(X).partial_fit(X[:30])
    np.testing.assert_allclose(pca.mean_, np.vstack([X, X[:30]]).mean(0))
    assert pca.n_samples_seen_ == 180


def uneven_chunks(kind, rng):
    spread = 5 * 0.8 ** np.arange(40)
    turn = np.linalg.qr(rng.normal(size=(40, 40)))[0]
    chunks = rng.normal(size=(8, 200, 40)) * spread
    if kind == "large first":
        chunks[:3] *= 10
    elif kind == "large last":
        chunks[-1] *= 10
    elif kind == "turning":
        chunks[:3] = 3 * chunks[:3, :, ::-1]
    else:
        chunks[:, :, -1] += 10 * np.arange(8)[:, None]
    return chunks @ turn


@pytest.mark.parametrize("kind", ["large first", "large last", "turning", "drifting"])
@pytest.mark.parametrize("n_chunks", [8, 100])
def test_partial_fit_has_the_variances_of_all_the_rows(kind, n_chunks, rng):
    x, pca = np.vstack(uneven_chunks(kind, rng)), HebbianPCA(3)
    for chunk in np.split(x, n_chunks):
        pca.partial_fit(chunk)
    exact = PCA(3).fit(x)
    for name in ("explained_variance_", "explained_variance_ratio_"):
        np.testing.assert_allclose(getattr(pca, name), getattr(exact, name), 0.01)
    along = pca.transform(x).var(0, ddof=1)
    np.testing.assert_allclose(along, exact.explained_variance_, 0.01)


def test_sangers_rule_reports_the_variances_along_its_own_axes(rng):
    chunks, pca = uneven_chunks("large first", rng), HebbianPCA(3, preset="paper")
    for chunk in chunks:
        pca.partial_fit(chunk)
    along = pca.transform(np.vstack(chunks)).var(0, ddof=1)
    np.testing.assert_allclose(pca.explained_variance_, along, 0.02)


def test_a_half_life_weights_the_earlier_chunks_less(rng):
    chunks, pca = uneven_chunks("large first", rng), HebbianPCA(3)
    for chunk in chunks:
        pca.partial_fit(chunk, half_life=100)
    x, weight = np.vstack(chunks), np.repeat(4.0 ** np.arange(8), 200)
    exact = np.linalg.eigvalsh(np.cov(x.T, aweights=weight, bias=True))[:-4:-1]
    np.testing.assert_allclose(pca.explained_variance_, exact, 0.01)
    np.testing.assert_allclose(pca.mean_, np.average(x, 0, weight), atol=1e-9)
    with pytest.raises(jaxmargin.InputError, match="half_life"):
        pca.partial_fit(x, half_life=0)


def test_a_bad_chunk_is_refused_and_harms_nothing():
    pca, twin = (HebbianPCA(2).partial_fit(X[::5]) for _ in range(2))
    bad = X[:30].copy()
    bad[7, 2] = np.nan
    with pytest.raises(jaxmargin.InputError, match=r"row 7, column 2: .* missing"):
        pca.partial_fit(bad)
    with pytest.raises(jaxmargin.InputError, match=r"row 7, column 2: .* missing"):
        pca.transform(bad)
    with pytest.raises(ValueError, match="3 features"):
        pca.partial_fit(X[:30, :3])
    with pytest.raises(jaxmargin.InputError, match="n_components has changed"):
        pca.set_params(n_components=3).partial_fit(X[:30])
    pca.set_params(n_components=2)
    np.testing.assert_array_equal(
        pca.partial_fit(X[1::5]).components_, twin.partial_fit(X[1::5]).components_
    )


def test_a_mapped_file_is_never_handed_over_whole(tmp_path, monkeypatch):
    np.save(tmp_path / "x.npy", X)
    sizes, train = [], feeds.programs.train

    def spy(learner, state, chunk, *rest, **counts):
        sizes.append(len(chunk.x))
        return train(learner, state, chunk, *rest, **counts)

    monkeypatch.setattr(feeds, "CHUNK_ROWS", 64)
    monkeypatch.setattr(feeds.programs, "train", spy)
    pca = HebbianPCA(2, epochs=50).fit(np.load(tmp_path / "x.npy", mmap_mode="r"))
    assert set(sizes) == {64}
    np.testing.assert_allclose(pca.explained_variance_, EXACT.explained_variance_, 1e-3)


def test_the_projector_finds_a_frames_columns_by_name():
    frame = pd.DataFrame(X, columns=list("abcd"))
    pca = HebbianPCA(2).set_output(transform="pandas").fit(frame)
    y = pca.transform(frame)
    assert y.columns.tolist() == ["hebbianpca0", "hebbianpca1"]
    np.testing.assert_array_equal(pca.projector_.transform(frame[list("dcba")]), y)
    with pytest.raises(jaxmargin.InputError, match="lacks the columns d"):
        pca.projector_.transform(frame[list("abc")])
    with pytest.raises(jaxmargin.InputError, match=r"\(rows, 2\)"):
        pca.inverse_transform(X)


@pytest.mark.filterwarnings("ignore::jaxmargin.TrainingWarning")
def test_scikit_learns_estimator_checks():
    results = check_estimator(HebbianPCA(epochs=3), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40
