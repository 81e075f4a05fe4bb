"""Finding an optax optimiser, and taking a step that can be differentiated."""

import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from jaxmargin._base.derivatives import differentiated_as, refuse
from jaxmargin.errors import InputError

Optimizer = Callable[[Any], optax.GradientTransformation]

_TINY = 1e-15  # A gradient whose square float32 can still hold.
_NO_LINE_SEARCH = (
    "an optimiser with a line search, such as lbfgs, cannot be differentiated; "
    "use sgd or adam"
)


def optimizer_for(given: object) -> Optimizer:
    """The optax function of that name, if a learning rate is all that it needs.

    A function is returned as it is.
    """
    if isinstance(given, optax.GradientTransformation):
        raise InputError(
            "optimizer got a ready-made optax optimiser, whose rate is fixed. The rate "
            "is traced, and may decay, so give a function of it, as in `lambda rate: "
            "optax.chain(optax.clip(1.0), optax.adam(rate))`; or a name, such as adam"
        )
    if callable(given):
        return given
    factory = getattr(optax, str(given), None)
    if inspect.isfunction(factory) and not str(given).startswith("scale_by"):
        first, *rest = [*inspect.signature(factory).parameters.values(), None]
        needs_more = any(p is not None and p.default is p.empty for p in rest)
        if first and first.name.endswith("learning_rate") and not needs_more:
            return factory
    raise InputError(
        f"optimizer '{given}' is not an optax optimiser that takes just a learning "
        "rate; try adam, adamw, rmsprop or sgd"
    )


def update(
    optimizer: Optimizer,
    rate: Array | None,
    gradient: optax.Updates,
    state: optax.OptState,
    params: optax.Params | None = None,
    objective: jax.tree_util.Partial | None = None,
    value: Array | None = None,
) -> tuple[Any, optax.OptState]:
    """`optimizer(rate).update`, with derivatives also where a gradient stays at 0.

    Adam and its kin divide by the root of the past gradients' squares. That has no
    slope while they are all 0, as a constant column's are, so such an entry is held
    still. A line search needs the `objective` and its `value`, and has no derivative.
    """

    def step(gradient: Any, rest: tuple[Any, ...], objective: Any) -> Any:
        rate, state, params, value = rest
        own = optax.with_extra_args_support(optimizer(rate))
        more = {"value": value, "grad": gradient, "value_fn": objective}
        return own.update(gradient, state, params, **more)

    def plain(gradient: Any, rest: tuple[Any, ...], _: Any) -> Any:
        no_search = refuse(_NO_LINE_SEARCH)
        exact, (slopes, _) = jax.jvp(
            lambda own: step(own, lax.stop_gradient(rest), no_search),
            (lax.stop_gradient(gradient),),
            (jax.tree.map(jnp.ones_like, gradient),),
        )
        found = step(jax.tree.map(_held, gradient, slopes), rest, no_search)
        return jax.tree.map(_with_slope_of, exact, found)

    rest = rate, state, params, value
    return differentiated_as(plain, step)(gradient, rest, objective)


def _held(gradient: Array, slope: Array) -> Array:
    """A constant in place of each entry at which the optimiser has no slope."""
    singular = ~jnp.isfinite(slope) & (jnp.abs(gradient) < _TINY)
    return jnp.where(singular, _TINY, gradient)


def _with_slope_of(value: Array, other: Array) -> Array:
    if not jnp.issubdtype(value.dtype, jnp.inexact):
        return value
    return value + (other - lax.stop_gradient(other))
