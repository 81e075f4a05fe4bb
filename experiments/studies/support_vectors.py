"""The SVMs of `digits_study`."""

import functools
from typing import Any

import numpy as np

import jaxmargin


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
