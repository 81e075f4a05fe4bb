"""The SVMs of `digits_study`."""

import dataclasses
import functools
from typing import Any

import numpy as np

import jaxmargin
from jaxmargin import InputError, fitting
from jaxmargin.fitting.preprocess import preprocess_best
from jaxmargin.fitting.together import once
from jaxmargin.io import Prepared

_MOST_ROWS = 20_000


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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The price and the kernel. `gamma` is a multiple of scikit-learn's own choice."""

    C: float = 1.0
    metric: str = "rbf"
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0


def _configure(train: jaxmargin.Batch, **settings: Any) -> tuple[dict[str, Any], None]:
    x = np.asarray(train.x)
    if len(x) > _MOST_ROWS:
        raise InputError(
            f"the SVMs' kernel matrix would not fit for {len(x)} rows; pass "
            f"--train_rows={_MOST_ROWS} or fewer, or leave them out with --only"
        )
    settings["gamma"] /= x.shape[1] * float(x.var())
    return settings | {"filter_params": True}, None


def _best_images(data: Prepared, seed: int) -> Prepared:
    return preprocess_best(data, np.random.default_rng(seed))


def _plan_on_best_images(
    learner: jaxmargin.Learner, data: Prepared, settings: Settings, seed: int
) -> fitting.Plan:
    return fitting.default_plan(learner, once(_best_images, data, seed), settings, seed)


SVM = jaxmargin.Learner(
    name="svm",
    settings=Settings,
    configure=_configure,
    fit=lambda key, train, config, hyper: SupportVectors(train, **config),
    traced=False,
)
SVM_ON_BEST_IMAGES = dataclasses.replace(SVM, plan=_plan_on_best_images)
