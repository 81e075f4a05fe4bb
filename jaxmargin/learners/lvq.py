"""The record of LVQ 2.1."""

import dataclasses
from typing import Any

from jaxmargin.errors import check_number
from jaxmargin.fitting.record import DIVERGED, Learner, error
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.learners._shared import by_fields
from jaxmargin.tangent import lvq
from jaxmargin.tangent.outcome import has_diverged
from jaxmargin.training import Batch, class_sizes

_USUAL: Any = lvq.Hyper()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """LVQ's settings."""

    learning_rate: float = setting(
        _USUAL.learning_rate,
        "The first rate, which falls to 0.",
        hyper=True,
        grid=(0.003, 0.01, 0.03, 0.1),
    )
    epochs: int = setting(lvq.Config.epochs, "Passes over the rows.")
    batch_size: int | None = setting(lvq.Config.batch_size, "Rows a step.")
    models_per_class: int = setting(
        lvq.Config.models_per_class, "Codebook vectors for each class."
    )
    window: float = setting(
        _USUAL.window,
        "The relative width of the window in which rows move the codebook.",
        hyper=True,
        grid=(0.1, 0.2, 0.3),
    )


def configure(train: Batch, **settings: Any) -> tuple[lvq.Config, lvq.Hyper]:
    """Adds the data's sizes."""
    given, n_classes = vars(resolve(Settings, settings)), len(class_sizes(train))
    config, hyper = by_fields(lvq, given, n_rows=train.n_rows, n_classes=n_classes)
    check_number("window", hyper.window, 0, 1)
    return config, hyper


def score(state: lvq.State, rows: Batch, *_: Any) -> dict[str, Any]:
    """The error, and whether the codebook has flown off."""
    model = state.model
    return {"error": error(model, rows), DIVERGED: has_diverged(model, rows)}


LEARNER = Learner(
    name="lvq",
    settings=Settings,
    configure=configure,
    init=lvq.init,
    step=lvq.step,
    score=score,
    padded=True,
)
