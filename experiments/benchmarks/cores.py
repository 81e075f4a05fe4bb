"""What a second core gives one warm call."""

import functools
import os
import zlib

import numpy as np

from jaxmargin.errors import InputError
from jaxmargin.experiments.benchmarks.measure import Figures, in_new_process, race


def second_core(repeats: int) -> Figures:
    """Default fits on 3,500 rows, and radii, on one core and on two."""
    if (
        not hasattr(os, "sched_getaffinity")
        or len(cores := os.sched_getaffinity(0)) < 2
    ):
        raise InputError("this needs Linux, and two cores")
    found = []
    try:
        for n in (1, 2):
            os.sched_setaffinity(0, sorted(cores)[:n])  # The new process inherits it.
            found.append(in_new_process(_calls, repeats))
    finally:
        os.sched_setaffinity(0, cores)
    one, two = found
    return {
        name: {
            "seconds": [seconds, two[name][0]],
            "gain": seconds / two[name][0],
            "same_answers": digest == two[name][1],
        }
        for name, (seconds, digest) in one.items()
    }


def _calls(repeats: int) -> dict[str, tuple[float, int]]:
    """Each call's warm seconds, and a digest of its answers."""
    from sklearn.datasets import make_classification

    from jaxmargin import estimators as ours

    table = functools.partial(
        make_classification, 3500, 20, n_informative=8, random_state=0
    )
    (x, y), ten = table(), table(n_classes=10)
    prototypes = ours.PrototypeClassifier(random_state=0)
    fits = {
        "prototypes": functools.partial(prototypes.fit, x, y),
        "tvq": functools.partial(ours.TVQClassifier(random_state=0).fit, x, y),
        "planes": functools.partial(ours.MaxMarginClassifier().fit, *ten),
    }

    def radii() -> np.ndarray:
        return prototypes.certified_radius(x[:1000])

    warm = race(fits | {"radii": radii}, 2 * repeats)[1]
    answers = {name: fit().predict_proba(x) for name, fit in fits.items()}
    answers["radii"] = radii()
    return {name: (warm[name], zlib.crc32(a.tobytes())) for name, a in answers.items()}
