"""The methods that `digits_study` compares, and the settings tried for each."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import jaxmargin
from jaxmargin import Learner, tangent
from jaxmargin.errors import InputError
from jaxmargin.experiments.studies.support_vectors import SupportVectors
from jaxmargin.fitting import Progress, Training, advance, start
from jaxmargin.fitting.preprocess import preprocess_best
from jaxmargin.io import Prepared
from jaxmargin.learners import LEARNERS

GROUPS = {
    "methods": "Every method",
    "architectures": "The paper's TVQ over θ and architectures",
    "starts": "The paper's TVQ from each start",
    "losses": "What re-weighting buys",
    "rejection": "Test error once the least sure rows are rejected",
}

LONG = 10  # The starts are compared over so many times the usual iterations.

_ITERATIONS_A_SNAPSHOT = 10
_EARLY = 300  # After this iteration, snapshots are ten times as far apart.
_ALSO_REJECTS = "methods", "rejection"
_MOST_SVM_ROWS = 20_000
_PAPERS_RATES = 0.01, 0.03, 0.1, 0.3, 1, 3
_RBF_GRID: dict[str, Any] = {"C": (3, 30), "gamma": (0.5, 1, 2, 4)}
# This TVQ compares nothing, is not calibrated, and reports even a poor run.
_BARE_TVQ = dataclasses.replace(
    LEARNERS["tvq"], plan=None, deliver=None, finish=lambda state, *_: state.model
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trained:
    """A trained model, with any preprocessing of its own and its earlier snapshots."""

    model: Any
    state: Any = None
    preprocessing: tangent.Preprocessing | tangent.SignalFeatures | None = None
    snapshots: dict[int, tangent.TangentModel] = dataclasses.field(default_factory=dict)

    def predict(self, x: Any) -> Any:
        """The class number of each row."""
        return self.model.predict(self._input(x))

    def gap(self, x: Any) -> Any:
        """Returns each row's lead of the best class over the next, if that is known.

        The paper rejects the rows whose lead is least.
        """
        model, x = self.model, self._input(x)
        if isinstance(model, tangent.neighbours.Neighbours):
            if model.shape is not None:  # It measures only a few candidates.
                return None
            model = tangent.TangentModel(vectors=model.x[:, None], labels=model.labels)
        if isinstance(model, tangent.TangentModel):
            return tangent.classify(model, x).gap
        if isinstance(model, tangent.TwoSidedModel):
            z = np.asarray(model.distances(x))
            labels = np.asarray(model.subspaces.labels)
            others = labels != labels[z.argmin(1), None]
            return np.where(others, z, np.inf).min(1) - z.min(1)
        second, first = np.sort(model.outputs(x))[:, -2:].T
        return first - second

    def _input(self, x: Any) -> Any:
        return x if self.preprocessing is None else self.preprocessing.apply(x)


Fit = Callable[..., Trained]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """One row of the study's tables.

    Attributes:
      name: What `--only` and the files call it.
      title: What the tables call it.
      groups: The tables that it is in.
      fit: `(data, seed, **setting) -> Trained`.
      grid: The values to try for each setting, on validation rows.
      raw: Whether it does its own preprocessing, and so takes the images as read.
      against: The name of the method that its error is compared with, row by row.
    """

    name: str
    title: str
    groups: tuple[str, ...] = ("methods",)
    fit: Fit
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    raw: bool = False
    against: str | None = None


def methods(data: Prepared, thetas: Sequence[float], iterations: int) -> list[Method]:
    """All the methods, at the paper's sizes or the largest that the data allows."""
    sizes = np.bincount(np.asarray(data.train.y)[np.asarray(data.train.weight) > 0])
    rows = max(1, int(sizes[sizes > 0].min()) // 2)  # Tuning holds some out.
    most = min(data.train.x.shape[1] // 2, rows - 1)
    largest = _name(min(3, rows), min(15, most), thetas[0])
    found = [dataclasses.replace(m, against=largest) for m in _baselines(most, rows)]
    found += _tvqs(most, rows, thetas, iterations)
    return list({method.name: method for method in found}.values())


def _baselines(most: int, rows: int) -> Iterator[Method]:
    yield Method(
        name="nn",
        title="Euclidean 1-NN",
        groups=_ALSO_REJECTS,
        fit=functools.partial(_fit, "neighbours"),
    )
    yield Method(
        name="nn_two_sided",
        title="Two-sided 1-NN",
        fit=functools.partial(_fit, "neighbours", two_sided=True),
        grid={"blur": (0.5, 0.75, 1.0)},
    )
    for q in (1, 3):
        yield Method(
            name=f"hss_{q}",
            title=f"1-sided HSS, {q} a class",
            groups=_ALSO_REJECTS[: 1 + (q == 1)],
            fit=functools.partial(_fit, "hss", models_per_class=q, epochs=8 * (q > 1)),
            grid={"n_tangents": sorted({min(k, most) for k in (10, 15, 20, 30, 45)})},
        )
    for q, k in ((1, min(9, most)), (1, min(12, most)), (3, min(12, most))):
        yield Method(
            name=f"hss_two_sided_{q}x{k}",
            title=f"2-sided HSS, {q} x {k}",
            groups=_ALSO_REJECTS[: 1 + (q == 1 and k <= 9)],
            fit=functools.partial(
                _fit, "hss", two_sided=True, models_per_class=q, n_tangents=k
            ),
            grid={"blur": (0.5, 0.75)},
        )
    yield Method(
        name="lvq",
        title=f"LVQ 2.1, {min(16, rows)} a class",
        fit=functools.partial(_fit, "lvq", models_per_class=min(16, rows)),
        grid={"learning_rate": (0.01, 0.03, 0.1, 0.3), "window": (0.1, 0.2, 0.3, 0.45)},
    )
    k = min(15, most)
    for name, output, rates in (
        ("td_neuron", "rational", (0.0001, 0.0003, 0.001, 0.003, 0.01)),
        ("td_neuron_sigmoid", "sigmoid", (0.0003, 0.001, 0.003, 0.01, 0.03)),
    ):
        yield Method(
            name=name,
            title=f"TD-Neuron, {k} tangents, {output}",
            groups=_ALSO_REJECTS[: 1 + (output == "sigmoid")],
            fit=functools.partial(
                _fit, "td_neuron", n_tangents=k, epochs=4 * (1 + k), output=output
            ),
            grid={"learning_rate": rates},
        )
    yield Method(
        name="svm_linear",
        title="SVM, linear",
        fit=functools.partial(_svm, metric="poly", degree=1, coef0=0),
        grid={"C": (0.3, 1, 3, 10, 30)},
    )
    for degree in (2, 3, 4):
        yield Method(
            name=f"svm_degree_{degree}",
            title=f"SVM, degree {degree}",
            groups=_ALSO_REJECTS[: 1 + (degree == 2)],
            fit=functools.partial(_svm, metric="poly", degree=degree, coef0=1),
            grid={"C": (0.03, 0.3, 3, 30), "gamma": (1, 4, 16)},
        )
    yield Method(
        name="svm_rbf",
        title="SVM, RBF",
        fit=functools.partial(_svm, metric="rbf"),
        grid=_RBF_GRID,
    )


def _name(q: int, k: int, theta: float) -> str:
    return f"tvq_{q}x{k}_theta_{theta:.3g}"


def _tvqs(
    most: int, rows: int, thetas: Sequence[float], iterations: int
) -> Iterator[Method]:
    paper = functools.partial(_paper, epochs=iterations)
    main: dict[str, Any] = {"models_per_class": 1, "n_tangents": min(15, most)}
    size = f"1 x {main['n_tangents']}"
    for q, k in ((1, 0), (1, 5), (1, 10), (1, 15), (3, 10), (3, 15)):
        q, k = min(q, rows), min(k, most)
        # Plain prototypes cannot reach the margins that tangents can.
        for theta in thetas if k else (min(thetas) / 3,):
            groups: tuple[str, ...] = ("architectures",)
            if (k, theta) == (main["n_tangents"], thetas[0]):
                groups += _ALSO_REJECTS[: 1 + (q == min(3, rows))]
            yield Method(
                name=_name(q, k, theta),
                title=f"TVQ {q} x {k}, paper, θ = {theta:.3g}",
                groups=groups,
                fit=functools.partial(
                    paper, models_per_class=q, n_tangents=k, theta=theta
                ),
            )
    paper = functools.partial(paper, theta=thetas[0], **main)
    for first in ("hss", "mean", "random"):
        yield Method(
            name=f"tvq_start_{first}",
            title=f"TVQ {size}, paper, {first} start",
            groups=("starts",),
            fit=functools.partial(paper, start=first, epochs=LONG * iterations),
            against="tvq_start_hss",
        )
    yield from _losses(paper, functools.partial(_adam, **main), size)
    yield Method(name="tvq_default", title="TVQ, default preset", fit=_adam)
    yield Method(
        name="tvq_accurate",
        title="TVQ, accurate preset",
        fit=functools.partial(_fit, "tvq", preset="accurate", calibrate=False),
        raw=True,
    )
    yield Method(
        name="svm_accurate",
        title="SVM, RBF, on the accurate preset's preprocessing",
        fit=_preprocessed_svm,
        grid=_RBF_GRID,
        raw=True,
        against="tvq_accurate",
    )


def _losses(paper: Fit, adam: Fit, size: str) -> Iterator[Method]:
    """Yields the methods that compare re-weighting with other ways to train.

    Each is tuned over six settings. Without re-weighting, θ plays no part.
    """
    usual = {"theta": (0.1, 0.2, 0.3), "rate": (0.3, 1)}
    narrow = usual | {"theta": (0.05, 0.1, 0.2)}
    off = {"reweighting": "off"}
    for prefix, way, fit in (("tvq_paper", "paper", paper), ("adam", "Adam", adam)):
        rates = (0.001, 0.003, 0.01, 0.03, 0.1, 1) if fit is adam else _PAPERS_RATES
        arms: list[Any] = [
            ("on", "re-weighting on", {}, usual),
            ("off", "re-weighting off", off, {"rate": rates}),
            ("theta_loss", "θ-loss minimised directly", {"loss": "theta"}, usual),
            ("gtlvq", "sigmoid loss (GTLVQ)", {"loss": "sigmoid"}, narrow),
        ]
        for name, title, settings, grid in arms if fit is adam else arms[:2]:
            yield Method(
                name=f"{prefix}_{name}",
                title=f"TVQ {size}, {way}, {title}",
                groups=("losses",),
                fit=functools.partial(fit, **settings),
                grid=grid,
                against=f"{prefix}_on",
            )
    yield Method(
        name="tvq_untrained",
        title=f"TVQ {size}, the HSS start, untrained",
        groups=("losses",),
        fit=functools.partial(paper, epochs=0),
        against="tvq_paper_on",
    )


def _fit(learner: str | Learner, data: Prepared, seed: int, **settings: Any) -> Trained:
    fitted = jaxmargin.fit(learner, data, seed=seed, **settings)
    own = fitted.data.preprocessing if data.preprocessing is None else None
    return Trained(model=fitted.predictor.model, state=fitted.state, preprocessing=own)


def _svm(data: Prepared, seed: int, gamma: float = 1, **settings: Any) -> Trained:
    """Trains the SVMs. `gamma` is a multiple of scikit-learn's own choice."""
    x = np.asarray(data.train.x)
    if len(x) > _MOST_SVM_ROWS:
        raise InputError(
            f"the SVMs' kernel matrix would not fit for {len(x)} rows; pass "
            f"--train_rows={_MOST_SVM_ROWS} or fewer, or leave them out with --only"
        )
    gamma /= x.shape[1] * float(x.var())
    return Trained(model=SupportVectors(data.train, gamma=gamma, **settings))


def _preprocessed_svm(data: Prepared, seed: int, **settings: Any) -> Trained:
    data = preprocess_best(data, np.random.default_rng(seed))
    trained = _svm(data, seed, metric="rbf", **settings)
    return dataclasses.replace(trained, preprocessing=data.preprocessing)


def _paper(data: Prepared, seed: int, **settings: Any) -> Trained:
    snapshots = {}

    def loop(training: Training) -> Progress:
        progress = start(training)
        while (i := progress.epoch) < training.epochs:
            gap = _ITERATIONS_A_SNAPSHOT * (1 if i < _EARLY else 10)
            if i % gap == 0:
                snapshots[i] = progress.state.model
            progress = advance(training, progress, gap - i % gap)
        snapshots[i] = progress.state.model
        return progress

    trained = _at_rate(data, seed, "paper", loop=loop, **settings)
    return dataclasses.replace(trained, snapshots=snapshots)


def _at_rate(
    data: Prepared, seed: int, preset: str, rate: float = 1, **settings: Any
) -> Trained:
    """`rate` is a multiple of the preset's learning rate."""
    usual: Any = tangent.configure(data.train, preset=preset)[1].learning_rate
    settings |= {"preset": preset, "learning_rate": rate * usual}
    return _fit(_BARE_TVQ, data, seed, **settings)


_adam = functools.partial(_at_rate, preset="default")
