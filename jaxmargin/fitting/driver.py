"""From data to a trained model, whatever the learner: `plan`, train, and `deliver`."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.cores import one_blas_thread
from jaxmargin._base.derivatives import untraced
from jaxmargin._base.printing import brief
from jaxmargin.errors import InputError
from jaxmargin.fitting import record
from jaxmargin.fitting.given import Data
from jaxmargin.fitting.guarantees import Promise, with_rows_aside
from jaxmargin.fitting.plans import Plan, begin, default_plan, streamed
from jaxmargin.fitting.prepare import Prepared, load_parts
from jaxmargin.fitting.progress import (
    Progress,
    Store,
    Training,
    diverged,
    train,
    training_of,
)
from jaxmargin.fitting.record import DIVERGED, Learner
from jaxmargin.fitting.remembering import terms_and_settings, terms_for
from jaxmargin.fitting.settings import as_dict, fields_of, resolve
from jaxmargin.fitting.splits import Split, split_for, suited
from jaxmargin.predictors.costs import read_costs

if TYPE_CHECKING:
    import pandas as pd

Loop = Callable[[Training], Progress]

_OF_A_SPLIT = {"test_fraction", "validation_fraction", "calibration_fraction"}
_OF_A_SPLIT |= {"class_weight", "scaling"}


@brief
@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitted:
    """What `fit` returns.

    Attributes:
      predictor: A `Classifier`; a `Regressor`, for a quantity; or a `Projector`, if
        there are no labels. It takes rows in the user's units, and `jaxmargin.save`
        takes it.
      state: The learner's state that the model came from.
      config: The settings that fixed the compiled program, as they were picked.
      hyper: The settings that were traced.
      details: What the learner's `deliver` found out, by name.
      data: The rows as the predictor's model sees them.
      plan: All that was decided before the run.
      progress: The end of the run, with its history.
    """

    predictor: Any
    state: Any
    config: Any
    hyper: Any
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    data: Prepared
    plan: Plan
    progress: Progress

    def _shown(self) -> dict[str, object]:
        run, at = self.progress, self.progress.kept_epoch
        means = {name: own[at] for name, own in run.history.items() if own.ndim == 1}
        return dict.fromkeys(["state", "data", "plan", "progress"]) | {
            "rows": self.data.sizes | {"train": self.plan.feed.shape[0]},
            "kept_epoch": at if run.epochs else None,
            "scores": {name: own for name, own in means.items() if np.isfinite(own)},
        }

    def to_frame(self) -> "pd.DataFrame":
        """The run's history as a pandas data frame, as from `Progress.to_frame`."""
        return self.progress.to_frame()

    @classmethod
    def of(cls, progress: Progress, plan: Plan, predictor: Any, **changes: Any) -> Self:
        """Makes the result of a run, for a `deliver` of your own.

        Args:
          progress: The end of the run.
          plan: Its plan.
          predictor: What it delivers, as from `plan.data.classifier(model)`.
          **changes: Any fields that are not simply the run's, such as `details`.

        Returns:
          What `deliver` should return.
        """
        own = {"config": plan.config, "hyper": plan.hyper, "data": plan.data}
        changes = own | {"state": progress.kept} | changes
        return cls(predictor=predictor, plan=plan, progress=progress, **changes)


@untraced
def fit(
    learner: str | Learner,
    data: Data | Split | Prepared,
    y: ArrayLike | None = None,
    *,
    seed: int = 0,
    mesh: Mesh | None = None,
    loop: Loop | None = None,
    checkpoint: Store | None = None,
    target_error: float | None = None,
    guarantee: float | None = None,
    **settings: Any,
) -> Fitted:
    """Trains any learner, the library's or your own.

    Args:
      learner: A record; a name in `learners.LEARNERS`; or "module:OBJECT".
      data: `(x, y)` or `(x, y, weight)`, where `x` is an array or a data frame; just
        `x` for a learner without labels; a `Batch`; or a `Dataset`. All the training
        rows are used, scaled as the learner needs. To hold out rows or to weight
        classes, pass the result of `fitting.split_for`. A `Prepared` is taken as it is.
      y: The labels, if `data` is just `x`.
      seed: Seeds the start, the shuffles, and any rows that trials hold out.
      mesh: From `parallel.make_mesh`: devices that share the work of each batch.
      loop: `(training) -> progress`, to run the epochs in your own way by
        `fitting.start` and `fitting.advance`.
      checkpoint: An `io.Checkpoint`. The run is saved to it, and goes on from it if the
        same call was interrupted. A learner that has no steps starts again.
      target_error: Makes the classifier's `rejected` mark enough rows to bring the
        error of the rest down to this.
      guarantee: The probability with which that must hold; without it, it is an
        estimate. It sets a quarter of the rows aside, or about 5,000 of many, which
        also gives the classifier `predict_set` and `typicality`.
      **settings: The learner's settings. Those left out keep their defaults. Any
        classifier also takes `norm`, `bounds`, `scale` and `fixed`, and keeps them as
        the defaults of its `certified_radius` and `counterfactual`. With `costs`, such
        as {"bad": 5} for what it costs to miss that class, its labels are those of
        least expected cost.

    Returns:
      The predictor, with the state and the settings that it came from.

    Raises:
      InputError: The data or a setting cannot be used.
      DivergedError: Training blew up.

    >>> from jaxmargin import io
    >>> iris = io.load_data("iris")
    >>> fitted = fit("hss", iris, n_tangents=1, epochs=0)
    >>> fitted.predictor.predict(iris.train.x[:1]).tolist()
    ['setosa']
    """
    promise = {"target_error": target_error, "guarantee": guarantee}
    data = data if y is None else (data, y)
    planned = plan(
        learner, data, seed=seed, mesh=mesh, checkpoint=checkpoint, **promise | settings
    )
    training = training_of(planned, checkpoint)
    try:
        with precision_of(planned.data.train.x.dtype):
            progress = (loop or train)(training)
    except KeyboardInterrupt:
        if checkpoint is not None:
            checkpoint.flush()
        raise
    if checkpoint is not None:
        checkpoint.flush()
    return deliver(progress, training)


@untraced
def plan(
    learner: str | Learner,
    data: Data | Split | Prepared,
    *,
    seed: int = 0,
    mesh: Mesh | None = None,
    checkpoint: Store | None = None,
    target_error: float | None = None,
    guarantee: float | None = None,
    **settings: Any,
) -> Plan:
    """Does the work before a run: it prepares the rows, and settles the settings.

    Args:
      learner: As for `jaxmargin.fit`, which begins with this call.
      data: Likewise.
      seed: Likewise.
      mesh: Likewise.
      checkpoint: Likewise. If it holds this run, what its trials chose still stands,
        and they are not trained again.
      target_error: Likewise.
      guarantee: Likewise.
      **settings: Likewise.

    Returns:
      The plan, for `begin`, `epoch` and `deliver`.

    Raises:
      InputError: The data or a setting cannot be used.

    >>> from jaxmargin import io
    >>> plan("lvq", io.load_data("iris"), epochs=7).config.epochs
    7
    """
    learner = record.find(learner)
    if isinstance(checkpoint, str | os.PathLike):
        raise InputError(f"checkpoint must be io.Checkpoint({str(checkpoint)!r})")
    told, settings = terms_and_settings(learner, settings)
    data, costs = _split(learner, data, settings, seed), told.pop("costs", None)
    if checkpoint is not None and isinstance(data, Split):
        data = checkpoint.own_split(data, learner, settings)
    data = with_rows_aside(data, learner, settings, target_error, guarantee, costs)
    split = data if isinstance(data, Split) and data.aside is not None else None
    if split is None and target_error is not None:  # The learner estimates it.
        settings["target_error"] = target_error
    given: Any = resolve(learner.settings, settings)
    if checkpoint is not None:
        checkpoint.expect(**data.identity, learner=learner, seed=seed, settings=given)
        settings |= checkpoint.choices()
    data = load_parts(data, seed) if isinstance(data, Split) else data
    promise = Promise(
        terms=terms_for(data, told),
        costs=None if read_costs(costs, data.classes) is None else costs,
        data=data,
        split=split,
        target_error=target_error,
        guarantee=guarantee,
    )

    with precision_of(data.train.x.dtype), _quiet_blas(learner):
        settled: Any = resolve(learner.settings, settings)
        found = (learner.plan or default_plan)(learner, data, settled, seed)
        if not isinstance(found, Plan):
            raise InputError(f"the plan of {learner} must return a fitting.Plan")
        if found.data.file is not None:
            found = _for_the_whole_file(found)
    choices = _changed(given, found.settings)
    if checkpoint is not None:
        checkpoint.settle(choices)
    whole = dataclasses.replace(found, choices=choices, mesh=mesh, promise=promise)
    return whole.starting_from(found.start)


def _quiet_blas(learner: Learner) -> contextlib.AbstractContextManager[None]:
    """Around compiled steps, BLAS's threads would take more time than they save."""
    return contextlib.nullcontext() if learner.step is None else one_blas_thread()


def _split(
    learner: Learner,
    data: Data | Split | Prepared,
    settings: Mapping[str, Any],
    seed: int,
) -> Split | Prepared:
    for name in settings.keys() & _OF_A_SPLIT - fields_of(learner.settings).keys():
        raise InputError(
            f"{name} is an argument of fitting.split_for; call that, and give its "
            "result to fit as the data"
        )
    if isinstance(data, Split):
        return suited(data, learner, settings)
    if isinstance(data, Prepared):
        return data
    return split_for(learner, data, settings, seed=seed)


def _for_the_whole_file(sampled: Plan) -> Plan:
    """A plan that was made from a file's sample, as one that streams the file."""
    whole = dataclasses.replace(sampled, streams=True)
    start, config = streamed(begin(sampled.learner.init, sampled), whole)
    return dataclasses.replace(whole, config=config).starting_from(start)


def _changed(given: Any, settled: Any) -> dict[str, Any]:
    """The settings that planning changed to a number or a name, as a flag could."""
    before, found = as_dict(given), {}
    for name, value in as_dict(settled).items():
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, int | float | str) and value != before.get(name):
            found[name] = value
    return found


def deliver(progress: Progress, plan: Plan) -> Fitted:
    """Does the work after a run: it checks the model, and makes a predictor of it.

    Args:
      progress: The end of the run.
      plan: Its plan.

    Returns:
      What `jaxmargin.fit` returns, which ends with this call.

    Raises:
      DivergedError: Training blew up.
    """
    if not isinstance(progress, Progress):
        raise InputError(
            "deliver takes a Progress, such as a loop must return, and a Plan"
        )
    progress.check()
    with precision_of(plan.data.train.x.dtype), _quiet_blas(plan.learner):
        fitted = (plan.learner.deliver or default_deliver)(progress, plan)
    if not isinstance(fitted, Fitted):
        raise InputError(f"the deliver of {plan.learner} must return a Fitted")
    if plan.promise is None or plan.wanted != "everything":
        return fitted
    return dataclasses.replace(fitted, predictor=plan.promise.kept_by(fitted.predictor))


def default_deliver(progress: Progress, plan: Plan) -> Fitted:
    """Wraps the model of the kept state as a predictor, unless the run has diverged.

    Args:
      progress: The end of the run.
      plan: Its plan.

    Returns:
      A result that a `deliver` of your own may change by `dataclasses.replace`.

    Raises:
      DivergedError: The learner's `score` says that the last state has diverged.
    """
    learner, data = plan.learner, plan.data
    judged = learner.step and learner.score and not learner.finish and plan.parts
    if judged and plan.score(progress.state, "train").get(DIVERGED):
        raise diverged(progress.epoch)
    wrap: Callable[[Any], object] = (
        data.classifier if len(data.classes) else data.projector
    )
    wrap = data.regressor if data.target else wrap
    return Fitted.of(progress, plan, wrap(finished(progress, plan)))


def finished(progress: Progress, plan: Plan) -> Any:
    """The model of the kept state, by the learner's `finish` if it has one."""
    if (finish := plan.learner.finish) is None:
        return record.model_of(progress.kept)
    return finish(progress.kept, plan.feed, plan.config, plan.hyper)
