"""The tvq script's training loop: `init`, then `step` an epoch at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxmargin import reweighting
from jaxmargin.errors import InputError
from jaxmargin.experiments.common.cli import progress_bar
from jaxmargin.experiments.common.jobs import Job
from jaxmargin.fitting.feeds import BatchFeed, Feed
from jaxmargin.fitting.mapped import Mapped
from jaxmargin.io import Checkpoint, Prepared
from jaxmargin.tangent import objectives, tvq


@dataclasses.dataclass(kw_only=True)
class Training:
    """The loop, with what it notes down for the figures.

    Attributes:
      job: The devices to train on.
      checkpoint: Is given the state after each epoch.
      mapped: The file to train on, if `data` is only a sample of it.
      errors: Each part's error at the start, and after each epoch.
      margins: The rows' margins, before and after.
    """

    job: Job
    checkpoint: Checkpoint
    mapped: Mapped | None = None
    errors: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    margins: dict[str, Array] = dataclasses.field(default_factory=dict)

    def __call__(
        self,
        key: Array,
        data: Prepared,
        config: tvq.Config,
        hyper: tvq.Hyper,
        transform: Callable[[Any], Any],
    ) -> tvq.Result:
        """Trains on `data`, which `transform` made from scaled rows."""
        parts = {"train": data.train, "validation": data.validation, "test": data.test}
        parts = {name: rows for name, rows in parts.items() if rows is not None}
        state = first = tvq.init(key, data.train, config, hyper)
        feed: Feed = BatchFeed(rows=data.train, mesh=self.job.mesh)
        if self.mapped is not None:
            if config.batch_size is None:
                raise InputError("streaming needs a --batch_size; or pass --nostream")
            feed = self.mapped.feed(data.train, transform, self.job.mesh)
            config = dataclasses.replace(
                config, n_rows=feed.padded_rows(config.batch_size)
            )
            replicas = reweighting.init(np.asarray(feed.rows.weight))
            state = dataclasses.replace(state, replicas=replicas)

        def errors_of(result: tvq.Result) -> list[float]:
            others = [tvq.evaluate(result.state, r) for r in [*parts.values()][1:]]
            return [float(score.error) for score in (result.last, *others)]

        result = tvq.begin(state, data.train, data.validation)
        errors = np.full((1 + config.epochs, len(parts)), np.nan)
        errors[0] = errors_of(result)
        saved = self.checkpoint.restore({"result": result, "errors": errors})
        result, errors = saved["result"], saved["errors"]
        done = int(result.state.replicas.round)
        with progress_bar(config.epochs, "epoch", done, self.job.leads) as progress:
            while done < config.epochs and np.isfinite(result.last.loss):
                state, _ = feed.epoch(tvq.step, result.state, config, hyper)
                result = tvq.record(result, state, data.train, data.validation)
                done += 1
                errors[done] = errors_of(result)
                self.checkpoint.save({"result": result, "errors": errors})
                shown = zip(parts, errors[done], strict=True)
                progress.set_postfix({n: f"{e:.2%}" for n, e in shown}, refresh=False)
                progress.update()
        self.checkpoint.flush()

        self.errors = dict(zip(parts, errors[: done + 1].T.tolist(), strict=True))
        for name in [name for name in parts if name != "validation"]:
            for when, model in (("start", first.model), ("trained", result.model)):
                found = objectives.measure(
                    model, parts[name], config.margin, first.radius
                )
                self.margins[f"{name}, {when}"] = found[0]
        return jax.block_until_ready(result)
