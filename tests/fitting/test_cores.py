"""Work that is spread over cores, and the teams of an ensemble."""

import concurrent.futures
import dataclasses
import os
import subprocess
import sys
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.datasets import make_classification

import jaxmargin as jm
from jaxmargin._base import cores
from jaxmargin._base.hashes import draws
from jaxmargin._base.programs import program
from jaxmargin.estimators import PrototypeClassifier, TVQClassifier
from jaxmargin.experiments.benchmarks.measure import compilations

X, Y = make_classification(300, 19, n_informative=5, random_state=0)


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def test_jobs_run_at_once_in_their_callers_precision(two_cores):
    both = threading.Barrier(2, timeout=20)

    def job(i):
        both.wait()
        return i, jnp.zeros(1).dtype, cores.count()

    with jax.enable_x64(True):
        assert [*cores.spread(job, range(4))] == [(i, np.float64, 1) for i in range(4)]


def test_joblibs_limit_holds(two_cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads = cores.spread(lambda _: threading.current_thread(), range(3))
    assert {*threads} == {threading.current_thread()}


def test_a_failure_ends_the_other_jobs(two_cores):
    began, ended, step = threading.Event(), [], program(lambda x: x + 1)

    def job(i):
        if not i:
            began.wait(20)
            raise KeyError("first")
        began.set()
        with pytest.raises(concurrent.futures.CancelledError):
            for _ in range(2000):
                step(1.0), time.sleep(0.01)
        ended.append(i)

    with pytest.raises(KeyError, match="first"):
        [*cores.spread(job, range(2))]
    assert ended == [1]


def run(code, **env):
    command, env = [sys.executable, "-c", code], os.environ | env
    return subprocess.run(
        command, env=env, capture_output=True, check=True, timeout=200
    )


def test_blas_gets_its_threads_back_when_its_last_user_leaves():
    code = """
from concurrent.futures import ThreadPoolExecutor
import numpy, threadpoolctl
from jaxmargin._base import cores
def show():
    found = threadpoolctl.threadpool_info()
    print(max([1] + [a["num_threads"] for a in found if a["user_api"] == "blas"]))
first, second = cores.one_blas_thread(), cores.one_blas_thread()
other = ThreadPoolExecutor(1)
show()
other.submit(first.__enter__).result(), second.__enter__()
other.submit(first.__exit__, None, None, None).result()
show()
second.__exit__(None, None, None)
show()
"""
    before, held, after = run(code, OMP_NUM_THREADS="2").stdout.split()
    assert (held, after) == (b"1", before)


def test_neighbouring_seeds_share_no_noise():
    keys = [
        jm.fit("prototypes", X[:60], Y[:60], epochs=0, seed=s).state.key for s in (0, 1)
    ]
    firsts = [{float(draws(key, t, (1,), np)[0]) for t in range(50)} for key in keys]
    assert len(firsts[0] | firsts[1]) == 100


def test_stacked_lapack_calls_do_not_deadlock():
    code = """
import jax, numpy as np
from jaxmargin._base import cores, programs
def factors(a):
    def again(_, a):
        lower = jax.numpy.linalg.cholesky(a)
        return lower @ lower.mT
    return jax.lax.fori_loop(0, 200, again, a)
f, a = programs.program(factors), np.tile(np.eye(16, dtype="f4"), (600, 1, 1))
print(sum(cores.spread(lambda _: np.asarray(f(a)).sum(), range(8))))
"""
    assert float(run(code).stdout) == 8 * 600 * 16


def test_a_seed_gives_the_same_models_on_any_number_of_cores():
    code = """
import zlib
from sklearn.datasets import make_classification
from jaxmargin import estimators as e
x, y = make_classification(700, 40, n_informative=6, n_classes=3, random_state=0)
models = e.PrototypeClassifier(epochs=3, batch_size=512), e.TVQClassifier(epochs=3)
for model in models:
    model.set_params(random_state=0).fit(x, y)
    print(zlib.crc32(model.predict_proba(x).tobytes()))
"""
    # NPROC sets how many threads XLA has.
    one, many = (run(code, NPROC=n, OMP_NUM_THREADS=n).stdout for n in ("1", "8"))
    assert one == many and len(one.split()) == 2


@pytest.mark.parametrize("name", ["prototypes", "regression"])
@pytest.mark.parametrize("members", [3, 12])
def test_teams_and_the_numpy_start_give_what_the_pure_functions_do(name, members):
    y = Y if name == "prototypes" else X[:, 0] * X[:, 1]
    fitted = jm.fit(name, X, y, members=members, epochs=4, learning_rate=0.01, seed=3)
    learner, plan = fitted.plan.learner, fitted.plan
    given = plan.data.train, plan.config, plan.hyper
    state, history = jm.run(
        learner.step, learner.init(jax.random.key(3), *given), *given, 4
    )
    found, pure = (dataclasses.replace(s, key=None) for s in (fitted.state, state))
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(pure), strict=True):
        np.testing.assert_allclose(a, b, 1e-2, 1e-3, strict=True)
    np.testing.assert_allclose(
        fitted.progress.history["info.loss"][1:], history.loss, 1e-4
    )


def test_tables_of_about_one_size_share_every_program():
    PrototypeClassifier(epochs=1, ramps=2).fit(X, Y).predict(X)
    with compilations() as compiled:
        PrototypeClassifier(epochs=2, ramps=2).fit(X[:280, 1:], Y[:280]).predict(
            X[:9, 1:]
        )
    assert not compiled


def test_partial_fit_compiles_nothing_until_its_rows_pass_a_power_of_two(rng):
    y = np.arange(12).repeat(40)
    x, model = 4 * np.eye(12)[y] + rng.normal(size=(480, 12)), TVQClassifier(epochs=3)
    model.fit(x[:240], y[:240]).partial_fit(x[y == 6], y[y == 6])
    with compilations() as compiled:
        for label in range(7, 12):
            model.partial_fit(x[y == label], y[y == label])
    assert not compiled and model.score(x, y) > 0.95


def test_a_fit_leaves_joblibs_workers_as_they_were():
    code = """
import joblib, numpy as np
from jaxmargin._base import cores
cores.count()
print(*joblib.Parallel(2)(joblib.delayed(len)(a) for a in [np.ones(10**6)] * 3))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["1000000"] * 3 and "Traceback" not in done.stderr
