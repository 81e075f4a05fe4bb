"""The record of the Generalized Hebbian Algorithm."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmargin import gha
from jaxmargin._base.arrays import divide, map_blocks, weighted_mean
from jaxmargin._base.containers import container
from jaxmargin._base.programs import program, unjitted
from jaxmargin.errors import check_choice
from jaxmargin.fitting import programs
from jaxmargin.fitting.driver import Fitted, Trainer
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.record import DIVERGED, Learner, Needs
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.parallel import collect
from jaxmargin.predictors.projector import Projector
from jaxmargin.training import Batch


@dataclasses.dataclass(frozen=True, kw_only=True)
class GHASettings:
    """GHA's settings. Those left as None are fitted to the data."""

    learning_rate: float | None = setting(
        None,
        "It has no unit; by default 0.25.",
        hyper=True,
        grid=(0.03, 0.1, 0.25, 0.5),
    )
    epochs: int | None = setting(None, "By default enough for 3,000 steps.")
    batch_size: int | None = setting(None, "By default 32 to 256.")
    preset: str = setting("default", "default, or paper, whose rule is sanger.")
    n_components: int | None = setting(None, "By default 8, or all if there are fewer.")
    rule: str | None = setting(
        None,
        "adaptive (a rate for each axis, kept orthonormal) or sanger (one rate); by "
        "default the preset's.",
    )
    standardize: bool = setting(False, "Give each feature a variance of 1 first.")


@container
class Measured(gha.Components):
    """Axes, with the last pass's verdict on them, as in `gha.Result`."""

    residual: Array
    status: Array


def needs(settings: GHASettings) -> Needs:
    """Its state has nothing for each row, so a file needs no change to it."""
    return Needs(
        labelled=False,
        dtype=None,
        scaling="per_feature" if settings.standardize else "shared",
        stream=lambda state, feed, config: (state, config),
    )


def configure(train: Batch, **settings: Any) -> tuple[gha.Config, gha.Hyper]:
    """`gha.configure` for these rows."""
    return configure_for(train.x.shape, resolve(GHASettings, settings))


def configure_for(
    shape: tuple[int | None, ...], settings: GHASettings
) -> tuple[gha.Config, gha.Hyper]:
    """`gha.configure` for (rows, features), where rows may be None."""
    given = dict(vars(settings))
    check_choice("preset", given.pop("preset"), gha.PRESETS)
    if settings.rule is None:
        given["rule"] = gha.PRESETS[settings.preset]
    del given["standardize"]
    return gha.configure(shape, **given)


def score(state: gha.State, rows: Batch, config: Any, hyper: Any) -> dict[str, Any]:
    """The share of the rows' variance that is lost in reconstructing them."""
    model = state.model

    def squares(x: Array) -> Array:
        both = x - model.reconstruct(model.project(x)), x - model.mean
        return jnp.stack([(part * part).sum(1) for part in both], 1)

    lost, total = weighted_mean(map_blocks(squares, rows.x), rows.weight)
    # Without its jit, it takes a config whose counts are traced.
    status = unjitted(gha.finish)(state, gha.measure(state, rows), config, hyper).status
    return {"unexplained": divide(lost, total), DIVERGED: status == gha.Status.DIVERGED}


_measure = program(gha.measure)


@program
def _finish(state: gha.State, sums: Any, config: programs.Config, hyper: Any) -> Any:
    return unjitted(gha.finish)(state, sums, config.whole(), hyper)


def finish(state: gha.State, feed: Feed, config: Any, hyper: Any) -> Measured:
    """Measures the axes in a last pass. Raises or warns as `gha.check` does."""
    sums: Any = (0, 0, 0)
    for chunk in feed.chunks(config.batch_size):
        sums = jax.tree.map(np.add, sums, collect(_measure(state, chunk)))
    result = _finish(state, sums, programs.Config.of(LEARNER, config), hyper)
    gha.check(result)
    return Measured(
        **vars(result.model), residual=result.residual, status=result.status
    )


def recipe(train_once: Trainer, data: Prepared, settings: GHASettings) -> Fitted:
    """Sizes the run for the whole file, and gives the axes the user's units.

    The details are the `residual` and the `status` of `gha.Result`.
    """
    shape = Feed(rows=data.train, file=data.file).shape
    fitted = train_once(data, configured=configure_for(shape, settings))
    fields = dict(vars(fitted.predictor.model))
    details = {
        "residual": float(fields.pop("residual")),
        "status": gha.Status(int(fields.pop("status"))).name.lower(),
    }
    axes = gha.Components(**fields)
    return dataclasses.replace(
        fitted,
        predictor=in_user_units(axes, data),
        state=dataclasses.replace(fitted.state, model=axes),
        details=details,
    )


def in_user_units(axes: gha.Components, data: Any) -> Projector:
    """Moves the axes' mean into the scaling, and takes `Prepared.unit` back out."""
    wide = jax.tree.map(lambda a: np.asarray(a, float), axes)
    mean = data.scaling.undo(wide.mean * data.unit)
    return Projector(
        model=dataclasses.replace(
            wide,
            mean=np.zeros_like(mean),
            eigenvalues=wide.eigenvalues * data.unit**2,
            total_variance=np.asarray(wide.total_variance * data.unit**2),
        ),
        scaling=dataclasses.replace(data.scaling, offset=mean),
        schema=data.schema,
    )


LEARNER = Learner(
    name="gha",
    settings=GHASettings,
    needs=needs,
    configure=configure,
    init=gha.init,
    step=gha.step,
    score=score,
    finish=finish,
    recipe=recipe,
)
