"""θ-margin re-weighting, for any learner that takes weighted examples.

Re-weighting makes a learner attend to the examples whose margin μ is below a target θ,
which are called θ-mistakes. Each example has a count w of its replicas, or copies,
which starts at its sample weight s. Round t improves a hypothesis on Σ γᵢ μᵢ, then adds
f(t) replicas of every θ-mistake:

    wᵢ += sᵢ f(t) [μᵢ < θ],    γ = w / Σ w

If f is bounded and its sum diverges, and the θ-mistakes settle, γ tends to the uniform
distribution on them (in proportion to the sample weights s). Σ γᵢ μᵢ then has the
gradient of the θ-loss. Aiolli and Sperduti, IJCAI 2001, section 2.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxmargin._base.arrays import as_float, divide
from jaxmargin._base.containers import container
from jaxmargin.margins import theta_loss
from jaxmargin.training import Batch, scan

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

_NO_CAP = 1e20  # An infinite one would give the weights a derivative of NaN.


def constant(t: Array) -> float:
    """The default schedule, which adds one replica of a θ-mistake in every round.

    Args:
      t: The round, from 0. It is ignored.

    Returns:
      f(t), which is always 1.
    """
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
      weight: s, as `init` was given it: (rows,). If a batch brings a row at another
        weight, its count is taken to grow in proportion.
    """

    counts: Array
    first_total: Array
    total: Array
    next_total: Array
    round: Array
    weight: Array | None = None


def init(weight: ArrayLike) -> Replicas:
    """Starts each row's count of replicas at its sample weight.

    Args:
      weight: The sample weights of the whole training set, (rows,).

    Returns:
      The counts for round 0.
    """
    counts = as_float(weight)
    counts = jnp.where(counts > 0, counts, 0)  # Padding has no derivative.
    total = counts.sum()
    return Replicas(
        counts=counts,
        first_total=total,
        total=total,
        next_total=jnp.zeros_like(total),
        round=jnp.zeros((), jnp.int32),
        weight=counts,
    )


def distribution(replicas: Replicas, batch: Batch | None = None) -> Array:
    """Turns the counts into γ, the weights that the learner should train on.

    Args:
      replicas: The counts so far.
      batch: Rows that this round has yet to visit, or None for the whole set.

    Returns:
      γ for each row asked for, (rows,). It sums to 1 over the whole set, and not over a
      batch. Padding gets 0.
    """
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
    max_replicas: ArrayLike | None = None,
) -> Replicas:
    """Visits a batch, adding `amount` replicas of each row whose margin is below θ.

    A round visits every row once, in one batch or many, and closes with `end_round`.

    Args:
      replicas: The counts so far.
      batch: The rows, with their sample weights. `batch.index` says which count belongs
        to each. Padding stays at 0.
      margins: The margins of those rows, (rows,).
      theta: The margin that a row must reach.
      amount: f(t), which is multiplied by each row's sample weight.
      forget: Shrink the old counts to their first total before adding. This is the
        renormalisation in the paper's second figure; old mistakes fade under it, and
        the convergence proof does not cover it.
      max_replicas: A cap on each count, as a multiple of the row's sample weight. It
        keeps rows that can never be right from gathering all the weight. With 1, the
        counts never change; None is no cap.

    Returns:
      The new counts, still in the same round.
    """
    old = _counts_of(replicas, batch)
    kept = old * divide(replicas.first_total, replicas.total) if forget else old
    added = (batch.weight * amount * (margins < theta)).astype(old.dtype)
    counts = kept + added
    if max_replicas is not None:
        cap = batch.weight * jnp.minimum(max_replicas, _NO_CAP)
        counts = jnp.minimum(counts, cap).astype(old.dtype)
    # Padding may repeat a real row's index, so its write is sent out of range.
    place = jnp.where(batch.weight > 0, batch.index, len(replicas.counts))
    kept = counts / _growth(replicas, batch)
    return dataclasses.replace(
        replicas,
        counts=replicas.counts.at[place].set(kept, mode="drop"),
        next_total=replicas.next_total + jnp.sum(counts),
    )


def end_round(replicas: Replicas, when: ArrayLike = True) -> Replicas:
    """Closes a round, so that γ is next computed from the new total of the counts.

    Args:
      replicas: The counts, after `add_replicas` has visited every row once.
      when: A boolean, which may be traced. If it is false, nothing changes. A `step`
        can thus call this on every batch, and pass true on the last of an epoch.

    Returns:
      The counts for the next round.
    """
    return dataclasses.replace(
        replicas,
        total=jnp.where(when, replicas.next_total, replicas.total),
        next_total=jnp.where(when, 0, replicas.next_total),
        round=replicas.round + jnp.asarray(when, jnp.int32),
    )


def _counts_of(replicas: Replicas, batch: Batch) -> Array:
    counts = jnp.where(batch.weight > 0, replicas.counts[batch.index], 0)
    return counts * _growth(replicas, batch)


def _growth(replicas: Replicas, batch: Batch) -> Array:
    """Each row's weight over its first one, which is 1 unless a caller changed it."""
    first = batch.weight if replicas.weight is None else replicas.weight[batch.index]
    both = (batch.weight > 0) & (first > 0)
    growth = jnp.where(both, batch.weight, 1) / jnp.where(both, first, 1)
    return growth.astype(replicas.counts.dtype)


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
    margins: Callable[[Any, Batch], ArrayLike],
    hypothesis: Any,
    data: Batch,
    *,
    theta: ArrayLike,
    rounds: int,
    schedule: Schedule = constant,
    forget: bool = False,
    max_replicas: ArrayLike | None = None,
    traced: bool = True,
) -> Result:
    """Trains a weighted learner so that its margins reach θ, by re-weighting its rows.

    The loop is compiled, and works under `jit`, `vmap` and `grad`. For a learner that
    JAX cannot trace, pass `traced=False`; for one from scikit-learn, there is
    `estimators.ReweightedClassifier`.

    Args:
      improve: `(hypothesis, data) -> hypothesis`. It gets γ as `data.weight`, and may
        take one step or fit afresh.
      margins: `(hypothesis, data) -> margins`, which are (rows,) and in [-1, 1].
      hypothesis: The model to start from, as any pytree.
      data: The training set, with its sample weights.
      theta: The margin that every example should reach.
      rounds: How many rounds to run.
      schedule: f(t), for t from 0. Any optax schedule will do.
      forget: See `add_replicas`.
      max_replicas: See `add_replicas`.
      traced: If False, the loop is Python's. The two functions may then run any code,
        and the hypothesis may be any object.

    Returns:
      The last hypothesis and γ, and the θ-loss after each round.
    """
    rows = dataclasses.replace(data, index=jnp.arange(len(data.weight)))

    def one_round(carry: tuple[Any, Replicas], _: object) -> tuple[Any, Array]:
        hypothesis, replicas = carry
        weighted = dataclasses.replace(data, weight=distribution(replicas))
        hypothesis = improve(hypothesis, weighted)
        mu = as_float(margins(hypothesis, data))
        amount = schedule(replicas.round)
        replicas = add_replicas(
            replicas, rows, mu, theta, amount, forget=forget, max_replicas=max_replicas
        )
        return (hypothesis, end_round(replicas)), theta_loss(mu, theta, data.weight)

    start = (hypothesis, init(data.weight))
    if traced:
        (hypothesis, replicas), loss = scan(one_round, start, rounds)
    else:
        losses = []
        for _ in range(rounds):
            start, latest = one_round(start, None)
            losses.append(latest)
        (hypothesis, replicas), loss = start, jnp.array(losses)
    return Result(hypothesis=hypothesis, distribution=distribution(replicas), loss=loss)
