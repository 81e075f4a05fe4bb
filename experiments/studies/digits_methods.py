"""The methods that `digits_study` compares, and the settings tried for each."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import jaxmargin
from jaxmargin import Learner, tangent
from jaxmargin.errors import InputError
from jaxmargin.fitting import Progress, Training, advance, start
from jaxmargin.io import Prepared
from jaxmargin.learners import LEARNERS
from jaxmargin.tangent.images import Preprocessing

GROUPS = {
    "methods": "Every method",
    "architectures": "The paper's TVQ over θ and architectures",
    "starts": "The paper's TVQ from each start",
    "losses": "What re-weighting buys",
}

_ITERATIONS_A_SNAPSHOT = 10
_MOST_SVM_ROWS = 20_000
# Without its recipe, TVQ is not calibrated, and a poor run is still reported.
_BARE_TVQ = dataclasses.replace(LEARNERS["tvq"], recipe=None)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Trained:
    """A model, any preprocessing of its own, and any earlier selves by iteration."""

    model: Any
    preprocessing: Preprocessing | None = None
    snapshots: dict[int, tangent.TangentModel] = dataclasses.field(default_factory=dict)

    def predict(self, x: Any) -> Any:
        """The class number of each row."""
        return self.model.predict(self._input(x))

    def gap(self, x: Any) -> Any:
        """The winner's lead over the next class, by which the paper rejects rows."""
        if isinstance(self.model, tangent.TangentModel):
            return tangent.classify(self.model, self._input(x)).gap
        if not hasattr(self.model, "outputs"):
            return None
        second, first = np.sort(self.model.outputs(x))[:, -2:].T
        return first - second

    def _input(self, x: Any) -> Any:
        return x if self.preprocessing is None else self.preprocessing.apply(x)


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
    """

    name: str
    title: str
    groups: tuple[str, ...] = ("methods",)
    fit: Callable[..., Trained]
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    raw: bool = False

    def settings(self) -> list[dict[str, Any]]:
        """Every combination in the grid."""
        combinations = itertools.product(*self.grid.values())
        return [dict(zip(self.grid, values, strict=True)) for values in combinations]


class SupportVectors:
    """scikit-learn's SVMs, one class against all, with the interface of a model.

    The machines share one kernel matrix, and so their support vectors. That is several
    times faster than fitting and asking each alone, and holds rows² numbers.
    """

    def __init__(self, data: jaxmargin.Batch, C: float, **kernel: Any) -> None:
        from sklearn.metrics.pairwise import pairwise_kernels
        from sklearn.svm import SVC

        used = np.asarray(data.weight) > 0
        x, y, weight = (np.asarray(a)[used] for a in (data.x, data.y, data.weight))
        self.classes, self.centre = np.unique(y), x.mean(0)
        x = x - self.centre  # Polynomial kernels do better on centred rows.
        weight = weight / weight.mean()
        self.kernel = functools.partial(pairwise_kernels, **kernel)
        gram = self.kernel(x).astype(float)
        machines = [
            SVC(C=C, kernel="precomputed").fit(gram, y == label, weight)
            for label in self.classes
        ]
        coefficients = np.zeros((len(x), len(machines)))
        for i, machine in enumerate(machines):
            coefficients[machine.support_, i] = machine.dual_coef_[0]
        support = coefficients.any(1)
        self.vectors, self.coefficients = x[support], coefficients[support]
        self.intercepts = np.array([machine.intercept_[0] for machine in machines])
        self.n_vectors = len(self.vectors)

    def outputs(self, x: Any) -> np.ndarray:
        """Each machine's decision value, (rows, classes)."""
        gram = self.kernel(np.asarray(x) - self.centre, self.vectors)
        return gram @ self.coefficients + self.intercepts

    def predict(self, x: Any) -> np.ndarray:
        """The class of the largest decision value."""
        return self.classes[self.outputs(x).argmax(1)]


def methods(data: Prepared, thetas: Sequence[float], iterations: int) -> list[Method]:
    """All the methods, at the paper's sizes or the largest that the data allows."""
    sizes = np.bincount(np.asarray(data.train.y)[np.asarray(data.train.weight) > 0])
    rows = max(1, int(sizes[sizes > 0].min()) // 2)  # Tuning holds some out.
    most = min(data.train.x.shape[1] // 2, rows - 1)
    found = [*_baselines(most, rows), *_tvqs(most, rows, thetas, iterations)]
    return list({method.name: method for method in found}.values())


def _baselines(most: int, rows: int) -> Iterator[Method]:
    yield Method(
        name="nn", title="Euclidean 1-NN", fit=functools.partial(_fit, "neighbours")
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
            fit=functools.partial(_fit, "hss", models_per_class=q, epochs=8 * (q > 1)),
            grid={"n_tangents": sorted({min(k, most) for k in (10, 15, 20, 30)})},
        )
    for q, k in ((1, min(9, most)), (1, min(12, most)), (3, min(12, most))):
        yield Method(
            name=f"hss_two_sided_{q}x{k}",
            title=f"2-sided HSS, {q} x {k}",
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
    yield Method(
        name="td_neuron",
        title=f"TD-Neuron, {min(15, most)} tangents",
        fit=functools.partial(
            _fit, "td_neuron", n_tangents=min(15, most), epochs=4 * (1 + min(15, most))
        ),
        grid={"learning_rate": (0.0001, 0.0003, 0.001, 0.003, 0.01)},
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
            fit=functools.partial(_svm, metric="poly", degree=degree, coef0=1),
            grid={"C": (0.3, 3, 30), "gamma": (1, 4)},
        )
    yield Method(
        name="svm_rbf",
        title="SVM, RBF",
        fit=functools.partial(_svm, metric="rbf"),
        grid={"C": (3, 30), "gamma": (0.5, 1, 2, 4)},
    )


def _tvqs(
    most: int, rows: int, thetas: Sequence[float], iterations: int
) -> Iterator[Method]:
    paper = functools.partial(_paper, epochs=iterations)
    main: dict[str, Any] = {"models_per_class": 1, "n_tangents": min(15, most)}
    size = f"1 x {main['n_tangents']}"
    for q, k in ((1, 0), (1, 5), (1, 10), (1, 15), (3, 10)):
        q, k = min(q, rows), min(k, most)
        # Plain prototypes cannot reach the margins that tangents can.
        for theta in thetas if k else (min(thetas) / 3,):
            chief = (q, k, theta) == (*main.values(), thetas[0])
            yield Method(
                name=f"tvq_{q}x{k}_theta_{theta:.3g}",
                title=f"TVQ {q} x {k}, paper, θ = {theta:.3g}",
                groups=tuple(GROUPS) if chief else ("architectures",),
                fit=functools.partial(
                    paper, models_per_class=q, n_tangents=k, theta=theta
                ),
            )
    paper = functools.partial(paper, theta=thetas[0], **main)
    for first in ("mean", "random"):
        yield Method(
            name=f"tvq_start_{first}",
            title=f"TVQ {size}, paper, {first} start",
            groups=("starts",),
            fit=functools.partial(paper, start=first),
        )
    yield Method(
        name="tvq_paper_off",
        title=f"TVQ {size}, paper, re-weighting off",
        groups=("losses",),
        fit=functools.partial(paper, reweighting="off"),
    )
    rates, levels = (0.3, 1), (0.1, 0.2, 0.3)
    settings: dict[str, Any]
    for name, title, settings, grid in (
        ("on", "re-weighting on", {}, {"theta": levels, "rate": rates}),
        (
            "off",
            "re-weighting off",
            {"reweighting": "off"},
            {"rate": (0.003, 0.03, *rates)},
        ),
        (
            "theta_loss",
            "θ-loss minimised directly",
            {"loss": "theta"},
            {"theta": levels, "rate": rates},
        ),
        (
            "gtlvq",
            "sigmoid loss (GTLVQ)",
            {"loss": "sigmoid"},
            {"theta": (0.05, 0.1, 0.2), "rate": rates},
        ),
    ):
        yield Method(
            name=f"adam_{name}",
            title=f"{size}, Adam, {title}",
            groups=("losses",),
            fit=functools.partial(_adam, **main, **dict[str, Any](settings)),
            grid=grid,
        )
    yield Method(name="tvq_default", title="TVQ, default preset", fit=_adam)
    yield Method(
        name="tvq_accurate",
        title="TVQ, accurate preset",
        fit=functools.partial(_fit, "tvq", preset="accurate", calibrate=False),
        raw=True,
    )


def _fit(learner: str | Learner, data: Prepared, seed: int, **settings: Any) -> Trained:
    fitted = jaxmargin.fit(learner, data, seed=seed, **settings)
    own = fitted.data.preprocessing if data.preprocessing is None else None
    return Trained(model=fitted.predictor.model, preprocessing=own)


def _svm(data: Prepared, seed: int, gamma: float = 1, **settings: Any) -> Trained:
    """`gamma` is a multiple of scikit-learn's own choice."""
    x = np.asarray(data.train.x)
    if len(x) > _MOST_SVM_ROWS:
        raise InputError(
            f"the SVMs' kernel matrix would not fit for {len(x)} rows; pass "
            f"--train_rows={_MOST_SVM_ROWS} or fewer, or leave them out with --only"
        )
    gamma /= x.shape[1] * float(x.var())
    return Trained(model=SupportVectors(data.train, gamma=gamma, **settings))


def _paper(data: Prepared, seed: int, **settings: Any) -> Trained:
    snapshots = {}

    def loop(training: Training) -> Progress:
        progress = start(training)
        while progress.epoch < training.epochs:
            if progress.epoch % _ITERATIONS_A_SNAPSHOT == 0:
                snapshots[progress.epoch] = progress.state.model
            progress = advance(training, progress)
        snapshots[progress.epoch] = progress.state.model
        return progress

    trained = _fit(_BARE_TVQ, data, seed, loop=loop, preset="paper", **settings)
    return dataclasses.replace(trained, snapshots=snapshots)


def _adam(data: Prepared, seed: int, rate: float = 1, **settings: Any) -> Trained:
    """`rate` is a multiple of the default learning rate."""
    usual: Any = tangent.configure(data.train)[1].learning_rate
    return _fit(_BARE_TVQ, data, seed, learning_rate=rate * usual, **settings)
