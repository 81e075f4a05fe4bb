"""The record of Tangent Vector Quantization."""

import dataclasses
from typing import Any

from jaxmargin import reweighting
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.invariances import scaling_for
from jaxmargin.fitting.record import DIVERGED, TIE_BREAK, Learner, Needs
from jaxmargin.learners.tvq.delivery import deliver
from jaxmargin.learners.tvq.planning import plan
from jaxmargin.learners.tvq.settings import TVQSettings, configure
from jaxmargin.tangent import tvq
from jaxmargin.training import Batch


def needs(settings: TVQSettings) -> Needs:
    """A radius is in the user's units, so `robust` keeps their proportions."""
    minibatches = settings.preset != "paper" or settings.batch_size is not None
    in_own_units = settings.preset == "robust" and settings.scale is None
    scaling = scaling_for(settings.invariance)
    return Needs(
        scaling="shared" if in_own_units and scaling == "auto" else scaling,
        limit_wild=settings.preset != "paper",
        stream=stream if minibatches else None,
    )


def stream(
    state: tvq.State, feed: Feed, config: tvq.Config
) -> tuple[tvq.State, tvq.Config]:
    """Every row of the file gets a replica count."""
    assert feed.file is not None and feed.file.rows.weight is not None
    return (
        dataclasses.replace(state, replicas=reweighting.init(feed.file.rows.weight)),
        dataclasses.replace(config, n_rows=feed.padded_rows(config.batch_size)),
    )


def score(state: tvq.State, rows: Batch, *_: Any) -> dict[str, Any]:
    """The error. The θ-loss breaks ties only between epochs: each θ has its own."""
    result = tvq.result_of(state, rows)
    return {
        "error": result.last.error,
        TIE_BREAK: result.last.loss,
        DIVERGED: result.status == tvq.Status.DIVERGED,
    }


LEARNER = Learner(
    name="tvq",
    settings=TVQSettings,
    needs=needs,
    configure=configure,
    plan=plan,
    init=tvq.init,
    step=tvq.step,
    score=score,
    deliver=deliver,
    padded=True,
)
