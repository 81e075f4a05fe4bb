"""θ-margin re-weighting, for any learner that takes weighted examples.

Each round improves a hypothesis on Σ γᵢ μᵢ, then adds f(t) replicas of every example
whose margin is below θ:

    wᵢ += sᵢ f(t) [μᵢ < θ],    γ = w / Σ w

If f is bounded and its sum diverges, and the θ-mistakes settle, γ tends to the uniform
distribution on them (in proportion to the sample weights s). Σ γᵢ μᵢ then has the
gradient of the θ-loss. Aiolli and Sperduti, IJCAI 2001, section 2.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxmargin._arrays import as_float, divide
from jaxmargin._containers import container
from jaxmargin.margins import theta_loss
from jaxmargin.training import Batch

__all__ = [
    "Replicas",
    "Result",
    "add_replicas",
    "constant",
    "distribution",
    "end_round",
    "init",
    "reweight",
]

Schedule = Callable[[Array], ArrayLike]


def constant(t: Array) -> float:
    """The default schedule, f(t) = 1."""
    return 1.0


@container
class Replicas:
    """How often each row stands in the training set.

    Counts are floats, since sums of int32 counts overflow. The totals let a
    minibatch find its γ without a pass over every row.

    Attributes:
      counts: w, (rows,).
      first_total: Σ s.
      total: Σ w when this round began.
      next_total: Σ w over the rows visited so far in this round.
      round: t, from 0.
    """

    counts: Array
    first_total: Array
    total: Array
    next_total: Array
    round: Array


def init(weight: ArrayLike) -> Replicas:
    """Starts each row's count at its sample weight."""
    counts = as_float(weight)
    total = counts.sum()
    return Replicas(
        counts=counts,
        first_total=total,
        total=total,
        next_total=jnp.zeros_like(total),
        round=jnp.zeros((), jnp.int32),
    )


def distribution(replicas: Replicas, batch: Batch | None = None) -> Array:
    """γ for every row, or for the rows of a batch that this round has yet to visit."""
    if batch is None:
        return divide(replicas.counts, replicas.counts.sum())
    return divide(_counts_of(replicas, batch), replicas.total)


def add_replicas(
    replicas: Replicas,
    batch: Batch,
    margins: Array,
    theta: ArrayLike,
    amount: ArrayLike = 1.0,
    *,
    forget: bool = False,
) -> Replicas:
    """Visits a batch, adding `amount` replicas of each of its θ-mistakes.

    A round visits every row once, in one batch or many, and closes with `end_round`.

    Args:
      replicas: The counts so far.
      batch: The rows, with their sample weights. Padding stays at 0.
      margins: The rows' margins.
      theta: The margin that a row must reach.
      amount: f(t).
      forget: Shrink the old counts to their first total before adding. This is the
        renormalisation in the paper's second figure; old mistakes fade under it, and
        the convergence proof does not cover it.
    """
    old = _counts_of(replicas, batch)
    kept = old * divide(replicas.first_total, replicas.total) if forget else old
    added = (batch.weight * amount * (margins < theta)).astype(old.dtype)
    # Padding may repeat a real row's index, so its write is sent out of range.
    place = jnp.where(batch.weight > 0, batch.index, len(replicas.counts))
    return dataclasses.replace(
        replicas,
        counts=replicas.counts.at[place].set(kept + added, mode="drop"),
        next_total=replicas.next_total + jnp.sum(kept + added),
    )


def end_round(replicas: Replicas, when: ArrayLike = True) -> Replicas:
    """Moves on to the next round, if `when` holds."""
    return dataclasses.replace(
        replicas,
        total=jnp.where(when, replicas.next_total, replicas.total),
        next_total=jnp.where(when, 0, replicas.next_total),
        round=replicas.round + jnp.asarray(when, jnp.int32),
    )


def _counts_of(replicas: Replicas, batch: Batch) -> Array:
    return jnp.where(batch.weight > 0, replicas.counts[batch.index], 0)


@container
class Result:
    """What `reweight` returns.

    Attributes:
      hypothesis: The learner's last hypothesis.
      distribution: The last γ, (rows,).
      loss: The θ-loss after each round, (rounds,).
    """

    hypothesis: Any
    distribution: Array
    loss: Array


def reweight(
    improve: Callable[[Any, Batch], Any],
    margins: Callable[[Any, Batch], Array],
    hypothesis: Any,
    data: Batch,
    *,
    theta: ArrayLike,
    rounds: int,
    schedule: Schedule = constant,
    forget: bool = False,
) -> Result:
    """Wraps a weighted learner in θ-margin re-weighting.

    The loop is one `lax.scan`. For a learner that JAX cannot trace, call this
    inside `with jax.disable_jit():`.

    Args:
      improve: `(hypothesis, data) -> hypothesis`. It gets γ as `data.weight`, and
        may take one step or fit afresh.
      margins: `(hypothesis, data) -> margins`, in [-1, 1].
      hypothesis: The start, as any pytree.
      data: The training set, with its sample weights.
      theta: The margin that every example should reach.
      rounds: How many rounds to run.
      schedule: f(t), for t from 0. Any optax schedule will do.
      forget: See `add_replicas`.
    """
    rows = dataclasses.replace(data, index=jnp.arange(len(data.weight)))

    def one_round(carry: tuple[Any, Replicas], _: None) -> tuple[Any, Array]:
        hypothesis, replicas = carry
        weighted = dataclasses.replace(data, weight=distribution(replicas))
        hypothesis = improve(hypothesis, weighted)
        mu = margins(hypothesis, data)
        amount = schedule(replicas.round)
        replicas = add_replicas(replicas, rows, mu, theta, amount, forget=forget)
        return (hypothesis, end_round(replicas)), theta_loss(mu, theta, data.weight)

    start = (hypothesis, init(data.weight))
    (hypothesis, replicas), loss = lax.scan(one_round, start, length=rounds)
    return Result(hypothesis=hypothesis, distribution=distribution(replicas), loss=loss)
