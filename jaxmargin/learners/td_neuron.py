"""The record of the TD-Neuron."""

import dataclasses
from typing import Any

import jax.numpy as jnp

from jaxmargin.errors import check_choice
from jaxmargin.fitting.record import DIVERGED, Learner, error
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.learners._shared import by_fields
from jaxmargin.tangent import td_neuron
from jaxmargin.tangent.outcome import check_sizes, has_diverged
from jaxmargin.training import Batch, class_sizes

_USUAL: Any = td_neuron.Hyper()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The TD-Neuron's settings."""

    learning_rate: float = setting(
        _USUAL.learning_rate, "Adam's rate.", hyper=True, grid=(1e-4, 1e-3, 0.01, 0.03)
    )
    epochs: int = setting(
        td_neuron.Config.epochs, "Passes over the rows, shared among the vectors."
    )
    batch_size: int | None = setting(td_neuron.Config.batch_size, "Rows a step.")
    n_tangents: int | None = setting(
        None, "Tangents a neuron; by default 15, or a quarter of the features."
    )
    output: str = setting(
        td_neuron.Config.output,
        "rational, 1 / (1 + a z); or sigmoid, sigmoid(b - a z), which is stable.",
    )


def configure(train: Batch, **settings: Any) -> tuple[Any, Any]:
    """Adds the data's sizes, and fits the tangents to them."""
    given, (n, d) = dict(vars(resolve(Settings, settings))), train.x.shape
    if given["n_tangents"] is None:
        given["n_tangents"] = min(td_neuron.Config.n_tangents, d // 4)
    n_classes = len(class_sizes(train))
    fixed = {"n_rows": n, "n_classes": n_classes, "output": given["output"]}
    config, hyper = by_fields(td_neuron, given, **fixed)
    check_sizes(config, d)
    check_choice("output", config.output, td_neuron.OUTPUTS)
    td_neuron.check_length(config)
    return config, hyper


def score(state: td_neuron.State, rows: Batch, *_: Any) -> dict[str, Any]:
    """The error, and whether a neuron has flown off or lost its steepness."""
    model = state.model
    diverged = has_diverged(model.subspaces, rows)
    diverged |= ~jnp.isfinite(jnp.log(model.steepness)).all()
    return {"error": error(model, rows), DIVERGED: diverged}


LEARNER = Learner(
    name="td_neuron",
    settings=Settings,
    configure=configure,
    init=td_neuron.init,
    step=td_neuron.step,
    score=score,
    padded=True,
)
