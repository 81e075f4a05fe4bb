"""The record of the visual-search model's detector, for any data of two classes."""

import dataclasses
from typing import Any

from jaxmargin._base.optimisers import optimizer_for
from jaxmargin.errors import InputError
from jaxmargin.fitting.record import DIVERGED, Learner
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.learners._shared import by_fields
from jaxmargin.training import Batch, class_sizes
from jaxmargin.visual_search import detector

_USUAL: Any = detector.Hyper()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The detector's settings."""

    learning_rate: float = setting(
        _USUAL.learning_rate,
        "The optimiser's rate.",
        hyper=True,
        grid=(0.001, 0.003, 0.01, 0.03),
    )
    epochs: int = setting(detector.Config.epochs, "Passes over the rows.")
    batch_size: int | None = setting(None, "Rows a step; by default all.")
    optimizer: str | None = setting(None, "An optax optimiser; by default adam.")
    n_hidden: int = setting(
        detector.Config.n_hidden, "Hidden units; 0 is the perceptron.", grid=(0, 12)
    )


def configure(train: Batch, **settings: Any) -> tuple[Any, Any]:
    """Refuses data that has more than two classes."""
    given = vars(resolve(Settings, settings))
    if (n_classes := len(class_sizes(train))) != 2:
        raise InputError(
            f"the detector takes two classes, and the data has {n_classes}"
        )
    optimizer = optimizer_for(given["optimizer"] or "adam")
    return by_fields(detector, given, optimizer=optimizer)


def score(state: detector.State, rows: Batch, *_: Any) -> dict[str, Any]:
    """The error, with the cross-entropy to break ties."""
    info = detector.evaluate(state.model, rows)
    diverged = detector.has_diverged(state.model, rows)
    return {"error": info.error, "loss": info.loss, DIVERGED: diverged}


LEARNER = Learner(
    name="detector",
    settings=Settings,
    configure=configure,
    init=detector.init,
    step=detector.step,
    score=score,
    padded=True,
)
