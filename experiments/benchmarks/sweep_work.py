"""How a sweep shares its work, and how often its verdicts are wrong."""

import collections
import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import jax
import numpy as np

from jaxmargin import io, sweep
from jaxmargin.experiments.benchmarks.measure import Figures, in_new_process, timed
from jaxmargin.fitting import batched, programs
from jaxmargin.sweep import lanes, workers
from jaxmargin.sweep.results import ranked

_DEVICES = 8
_EXPERIMENTS = 1000


@contextlib.contextmanager
def counting(n_features: int) -> Iterator[tuple[collections.Counter[int], ...]]:
    """Yields each device's epochs, padding included, and the rows that it is sent."""
    epochs, rows = collections.Counter[int](), collections.Counter[int]()
    alone, together, put = programs._train, batched._many, jax.device_put

    def place(tree: Any) -> int:
        return int(next(iter(jax.tree.leaves(tree)[0].devices())).id)

    def train(*arguments: Any) -> Any:
        epochs[place(found := alone(*arguments))] += arguments[-1]
        return found

    def many(calls: Sequence[batched.Call]) -> list[Any]:
        found = together(calls)
        if calls[0].f is programs._epochs:
            epochs[place(found)] += len(calls) * calls[0].arguments[-1]
        return found

    def device_put(tree: Any, *more: Any) -> Any:
        found = put(tree, *more)
        for given, placed in zip(*map(jax.tree.leaves, (tree, found)), strict=True):
            if isinstance(given, np.ndarray) and given.shape[1:] == (n_features,):
                rows[place(placed)] += len(given)
        return found

    with (
        mock.patch.object(programs, "_train", train),
        mock.patch.object(batched, "_many", many),
        mock.patch.object(jax, "device_put", device_put),
    ):
        yield epochs, rows


def devices(repeats: int) -> Figures:
    """Counts the work of 8 simulated devices, in sweeps of LVQ on 3 folds of digits."""
    with mock.patch.dict(os.environ, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="8"):
        found: Figures = in_new_process(_on_devices)
    return found


def _on_devices() -> Figures:
    data = io.load_data("digits")
    rates = {"learning_rate": np.geomspace(1e-3, 0.1, 8), "epochs": 27}
    many = sweep.grid(window=np.linspace(0.1, 0.45, 8), **rates)
    sizes = sweep.grid(models_per_class=range(1, 1 + _DEVICES), epochs=27)

    def count(settings: list[dict[str, Any]], **more: Any) -> tuple[float, int, float]:
        """The mean number that are busy, the most epochs, and the most copies."""
        with counting(data.schema.n_features) as (epochs, rows):
            results = sweep.run("lvq", data, settings, **more)
        longest, all_folds = max(epochs.values()), 3 * len(data.train.x)
        return results.epochs.sum() / longest, longest, max(rows.values()) / all_folds

    figures: Figures = {"8 sizes": {"busy_devices": count(sizes)[0]}}
    for title, width in (("a CPU's", None), ("an accelerator's", 64)):
        whole, halved = (count(many, lanes=width, halving=by) for by in (None, 3))
        figures[f"64 settings at {title} width"] = {
            "busy_devices": whole[0],
            "halving_cuts_the_longest_by": whole[1] / halved[1],
            "most_copies_of_the_folds": max(whole[2], halved[2]),
        }
    return figures


def cores(repeats: int) -> Figures:
    """Seconds for 30 lanes of the default tree on satimage: one core, then all."""
    run = functools.partial(
        sweep.run,
        "tree",
        io.load_data("satimage"),
        sweep.grid(rounds=[1, 2, 3]),
        n_folds=10,
    )
    with mock.patch.object(workers, "_SECONDS_ALONE", np.inf):
        alone, first = timed(run)
    here, advance = [], lanes.advance

    def noted(*arguments: Any) -> Any:
        here.append(arguments[1])
        return advance(*arguments)

    with mock.patch.object(lanes, "advance", noted):
        shared, second = timed(run)
    return {
        "one_core_seconds": alone,
        "all_cores_seconds": shared,
        "gain": alone / shared,
        "lanes_of_the_helpers": first.epochs.size - len(here),
        "same_scores": first.table() == second.table(),
    }


def verdicts(repeats: int) -> Figures:
    """How often some setting is called worse than the winner, when all are equal."""
    rng, figures = np.random.default_rng(0), {}
    for kind in (classifiers, unequal_noise):
        for n_folds in (3, 10):
            figures[f"{kind.__name__}, {n_folds} folds"] = {
                f"{n} settings": float(
                    np.mean(
                        [any_worse(*kind(n, n_folds, rng)) for _ in range(_EXPERIMENTS)]
                    )
                )
                for n in (2, 8, 64)
            }
    return figures


def classifiers(
    n: int, n_folds: int, rng: np.random.Generator
) -> tuple[str, np.ndarray]:
    """Errors of nearest means on 240 rows. Each has 5 equally good features."""
    y, fold, errors = np.arange(240) % 2, np.arange(240) // 2 % n_folds, []
    x = rng.normal(size=(n, 240, 5)) + 0.35 * (2 * y - 1)[:, None]
    for held in fold == np.arange(n_folds)[:, None]:
        low, high = (x[:, ~held & (y == c)].mean(1, keepdims=True) for c in (0, 1))
        side = np.sum((x[:, held] - (low + high) / 2) * (high - low), 2) > 0
        errors.append(np.mean(side != y[held], 1))
    return "error", np.transpose(errors)


def unequal_noise(
    n: int, n_folds: int, rng: np.random.Generator
) -> tuple[str, np.ndarray]:
    """Pure noise, whose deviation has a log-normal spread among the settings."""
    return "loss", rng.normal(size=(n, n_folds)) * rng.lognormal(size=(n, 1))


def results_of(name: str, scores: np.ndarray) -> sweep.Results:
    """Scores by setting and fold, as the results of a sweep over 240 rows."""
    (n, n_folds), validation = scores.shape, {name: scores[:, None]}
    settings, never = [{"number": i} for i in range(n)], np.zeros((n, 1, n_folds), bool)
    results = sweep.Results(
        settings=settings,
        seeds=[0],
        metric=name,
        higher_is_better=name == "auc",
        validation=validation,
        train={},
        epochs=never.astype(int),
        diverged=never,
        failed=never,
        stopped=never[:, 0, 0],
        sizes=np.tile([240 - 240 // n_folds, 240 // n_folds], (n, n_folds, 1)),
        n_rows=np.full(n, 240),
        ranking=np.arange(n),
    )
    return ranked(results, np.ones(n))


def any_worse(name: str, scores: np.ndarray) -> bool:
    """Whether the summary of these scores calls any setting worse than the best."""
    return bool((results_of(name, scores).summary()["verdict"] == "worse").any())
