"""The methods that `digits_study` compares, and the settings tried for each."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np

import jaxmargin
from jaxmargin import Learner, tangent
from jaxmargin.experiments.studies.support_vectors import SVM, SVM_ON_BEST_IMAGES
from jaxmargin.fitting import Progress, Training, advance, start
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Method:
    """One row of the study's tables.

    Attributes:
      name: What `--only` and the files call it.
      title: What the tables call it.
      groups: The tables that it is in.
      learner: Its record.
      fixed: The settings that are not tuned.
      usual_rate: The learning rate of which a "rate" in `grid` is a multiple.
      grid: The values to try for each setting, on validation rows.
      raw: Whether it does its own preprocessing, and so takes the images as read.
      against: The name of the method that its error is compared with, row by row.
    """

    name: str
    title: str
    groups: tuple[str, ...] = ("methods",)
    learner: Learner
    fixed: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    usual_rate: float = 1.0
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)
    raw: bool = False
    against: str | None = None

    def given(self, setting: Mapping[str, Any]) -> dict[str, Any]:
        """The learner's settings, at a point of the grid."""
        found = {**self.fixed, **setting}
        if "rate" in found:
            found["learning_rate"] = found.pop("rate") * self.usual_rate
        return found

    def fit(self, data: Prepared, seed: int, setting: Mapping[str, Any]) -> Trained:
        """Trains once. A run of the paper's TVQ keeps snapshots of its models."""
        snapshots: dict[int, tangent.TangentModel] = {}
        watched = self.fixed.get("preset") == "paper"
        loop = functools.partial(_watching, snapshots) if watched else None
        settings = self.given(setting)
        fitted = jaxmargin.fit(self.learner, data, seed=seed, loop=loop, **settings)
        return Trained(
            model=jax.block_until_ready(fitted.predictor.model),
            state=fitted.state,
            preprocessing=None if data.preprocessing else fitted.data.preprocessing,
            snapshots=snapshots,
        )


def _watching(snapshots: dict[int, tangent.TangentModel], run: Training) -> Progress:
    progress = start(run)
    while (i := progress.epoch) < run.epochs:
        gap = _ITERATIONS_A_SNAPSHOT * (1 if i < _EARLY else 10)
        if i % gap == 0:
            snapshots[i] = progress.state.model
        progress = advance(run, progress, gap - i % gap)
    snapshots[i] = progress.state.model
    return progress


def methods(data: Prepared, thetas: Sequence[float], iterations: int) -> list[Method]:
    """All the methods, at the paper's sizes or the largest that the data allows."""
    sizes = np.bincount(np.asarray(data.train.y)[np.asarray(data.train.weight) > 0])
    rows = max(1, int(sizes[sizes > 0].min()) // 2)  # Tuning holds some out.
    most = min(data.train.x.shape[1] // 2, rows - 1)
    largest = _name(min(3, rows), min(15, most), thetas[0])
    found = [dataclasses.replace(m, against=largest) for m in _baselines(most, rows)]
    found += _tvqs(data, most, rows, thetas, iterations)
    return list({method.name: method for method in found}.values())


def _baselines(most: int, rows: int) -> Iterator[Method]:
    yield Method(
        name="nn",
        title="Euclidean 1-NN",
        groups=_ALSO_REJECTS,
        learner=LEARNERS["neighbours"],
    )
    yield Method(
        name="nn_two_sided",
        title="Two-sided 1-NN",
        learner=LEARNERS["neighbours"],
        fixed={"two_sided": True},
        grid={"blur": (0.5, 0.75, 1.0)},
    )
    for q in (1, 3):
        yield Method(
            name=f"hss_{q}",
            title=f"1-sided HSS, {q} a class",
            groups=_ALSO_REJECTS[: 1 + (q == 1)],
            learner=LEARNERS["hss"],
            fixed={"models_per_class": q, "epochs": 8 * (q > 1)},
            grid={"n_tangents": sorted({min(k, most) for k in (10, 15, 20, 30, 45)})},
        )
    for q, k in ((1, min(9, most)), (1, min(12, most)), (3, min(12, most))):
        yield Method(
            name=f"hss_two_sided_{q}x{k}",
            title=f"2-sided HSS, {q} x {k}",
            groups=_ALSO_REJECTS[: 1 + (q == 1 and k <= 9)],
            learner=LEARNERS["hss"],
            fixed={"two_sided": True, "models_per_class": q, "n_tangents": k},
            grid={"blur": (0.5, 0.75)},
        )
    yield Method(
        name="lvq",
        title=f"LVQ 2.1, {min(16, rows)} a class",
        learner=LEARNERS["lvq"],
        fixed={"models_per_class": min(16, rows)},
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
            learner=LEARNERS["td_neuron"],
            fixed={"n_tangents": k, "epochs": 4 * (1 + k), "output": output},
            grid={"learning_rate": rates},
        )
    yield Method(
        name="svm_linear",
        title="SVM, linear",
        learner=SVM,
        fixed={"metric": "poly", "degree": 1, "coef0": 0},
        grid={"C": (0.3, 1, 3, 10, 30)},
    )
    for degree in (2, 3, 4):
        yield Method(
            name=f"svm_degree_{degree}",
            title=f"SVM, degree {degree}",
            groups=_ALSO_REJECTS[: 1 + (degree == 2)],
            learner=SVM,
            fixed={"metric": "poly", "degree": degree, "coef0": 1},
            grid={"C": (0.03, 0.3, 3, 30), "gamma": (1, 4, 16)},
        )
    yield Method(
        name="svm_rbf",
        title="SVM, RBF",
        learner=SVM,
        fixed={"metric": "rbf"},
        grid=_RBF_GRID,
    )


def _name(q: int, k: int, theta: float) -> str:
    return f"tvq_{q}x{k}_theta_{theta:.3g}"


def _tvqs(
    data: Prepared, most: int, rows: int, thetas: Sequence[float], iterations: int
) -> Iterator[Method]:
    paper: dict[str, Any] = {"preset": "paper", "epochs": iterations}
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
                learner=_BARE_TVQ,
                fixed=paper | {"models_per_class": q, "n_tangents": k, "theta": theta},
            )
    paper |= main | {"theta": thetas[0]}
    for first in ("hss", "mean", "random"):
        yield Method(
            name=f"tvq_start_{first}",
            title=f"TVQ {size}, paper, {first} start",
            groups=("starts",),
            learner=_BARE_TVQ,
            fixed=paper | {"start": first, "epochs": LONG * iterations},
            against="tvq_start_hss",
        )
    yield from _losses(data, paper, {"preset": "default"} | main, size)
    yield Method(name="tvq_default", title="TVQ, default preset", learner=_BARE_TVQ)
    yield Method(
        name="tvq_accurate",
        title="TVQ, accurate preset",
        learner=LEARNERS["tvq"],
        fixed={"preset": "accurate", "calibrate": False},
        raw=True,
    )
    yield Method(
        name="svm_accurate",
        title="SVM, RBF, on the accurate preset's preprocessing",
        learner=SVM_ON_BEST_IMAGES,
        fixed={"metric": "rbf"},
        grid=_RBF_GRID,
        raw=True,
        against="tvq_accurate",
    )


def _losses(
    data: Prepared, paper: dict[str, Any], adam: dict[str, Any], size: str
) -> Iterator[Method]:
    """Yields the methods that compare re-weighting with other ways to train.

    Each is tuned over six settings. Without re-weighting, θ plays no part.
    """
    usual = {"theta": (0.1, 0.2, 0.3), "rate": (0.3, 1)}
    narrow = usual | {"theta": (0.05, 0.1, 0.2)}
    off = {"reweighting": "off"}
    for prefix, way, fixed in (("tvq_paper", "paper", paper), ("adam", "Adam", adam)):
        rates = (0.001, 0.003, 0.01, 0.03, 0.1, 1) if fixed is adam else _PAPERS_RATES
        rate: Any = tangent.configure(data.train, preset=fixed["preset"])[
            1
        ].learning_rate
        arms: list[Any] = [
            ("on", "re-weighting on", {}, usual),
            ("off", "re-weighting off", off, {"rate": rates}),
            ("theta_loss", "θ-loss minimised directly", {"loss": "theta"}, usual),
            ("gtlvq", "sigmoid loss (GTLVQ)", {"loss": "sigmoid"}, narrow),
        ]
        for name, title, settings, grid in arms if fixed is adam else arms[:2]:
            yield Method(
                name=f"{prefix}_{name}",
                title=f"TVQ {size}, {way}, {title}",
                groups=("losses",),
                learner=_BARE_TVQ,
                fixed=fixed | settings,
                usual_rate=rate,
                grid=grid,
                against=f"{prefix}_on",
            )
    yield Method(
        name="tvq_untrained",
        title=f"TVQ {size}, the HSS start, untrained",
        groups=("losses",),
        learner=_BARE_TVQ,
        fixed=paper | {"epochs": 0},
        against="tvq_paper_on",
    )
