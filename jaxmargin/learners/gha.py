"""The record of the Generalized Hebbian Algorithm."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmargin import gha
from jaxmargin._base.arrays import divide, map_blocks, weighted_mean
from jaxmargin._base.programs import program, unjitted
from jaxmargin.errors import check_choice
from jaxmargin.fitting.driver import Fitted
from jaxmargin.fitting.plans import Plan, default_plan
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.programs import with_counts
from jaxmargin.fitting.progress import Progress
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
    preset: str = setting(
        "default",
        "default (a rate for each axis, kept orthonormal) or paper (Sanger's rule, "
        "with one rate).",
    )
    n_components: int | None = setting(None, "By default 8, or all if there are fewer.")
    standardize: bool = setting(False, "Give each feature a variance of 1 first.")


def needs(settings: GHASettings) -> Needs:
    """Its state has nothing for each row, so a file needs no change to it."""
    return Needs(
        labelled=False,
        dtype=None,
        scaling="per_feature" if settings.standardize else "shared",
        stream=lambda state, feed, config: (state, config),
    )


def configure(
    train: Batch, *, n_rows: int | None = None, **settings: Any
) -> tuple[gha.Config, gha.Hyper]:
    """Calls `gha.configure` for these rows, or for the `n_rows` that they stand for."""
    shape = n_rows or train.n_rows, train.x.shape[1]
    return configure_for(shape, resolve(GHASettings, settings))


def configure_for(
    shape: tuple[int | None, ...], settings: GHASettings
) -> tuple[gha.Config, gha.Hyper]:
    """Calls `gha.configure` for (rows, features), where rows may be None."""
    given = dict(vars(settings))
    check_choice("preset", given.pop("preset"), gha.PRESETS)
    del given["standardize"]
    return gha.configure(shape, rule=gha.PRESETS[settings.preset], **given)


def plan(learner: Learner, data: Prepared, settings: GHASettings, seed: int) -> Plan:
    """Sizes the run for the whole file, of which `data` holds only a few rows."""
    n_rows = data.file and len(data.file.rows.x)
    return default_plan(learner, data, settings, seed, n_rows=n_rows)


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
_finish = program(gha.finish)


def deliver(progress: Progress, plan: Plan) -> Fitted:
    """Measures the axes in a last pass, and gives them the user's units.

    It raises or warns as `gha.check` does. The details are the `residual` and the
    `status` of `gha.Result`.
    """
    sums: Any = (0, 0, 0)
    for chunk in plan.feed.chunks(plan.config.batch_size):
        sums = jax.tree.map(np.add, sums, collect(_measure(progress.kept, chunk)))
    result = _finish(progress.kept, sums, with_counts(plan.config), plan.hyper)
    gha.check(result)
    status = gha.Status(int(result.status)).name.lower()
    return Fitted.of(
        progress,
        plan,
        in_user_units(result.model, plan.data),
        state=dataclasses.replace(progress.kept, model=result.model),
        details={"residual": float(result.residual), "status": status},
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
    plan=plan,
    deliver=deliver,
    padded=True,
)
