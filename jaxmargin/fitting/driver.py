"""`fit`: the one way from data to a trained model, whatever the learner."""

import contextlib
import dataclasses
import os
from collections.abc import Callable
from typing import Any

from jax.sharding import Mesh

from jaxmargin._base.arrays import precision_of
from jaxmargin._base.programs import random_key
from jaxmargin.data.dataset import Dataset
from jaxmargin.errors import InputError
from jaxmargin.fitting import guarantees, programs, record
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.prepare import Prepared, load_parts
from jaxmargin.fitting.progress import (
    Progress,
    Training,
    advance,
    diverged,
    roughly,
    start,
)
from jaxmargin.fitting.record import DIVERGED, Learner, Needs
from jaxmargin.fitting.remembering import remembering, terms_and_settings, terms_for
from jaxmargin.fitting.settings import as_dict, fields_of, resolve
from jaxmargin.fitting.splits import Split, split_for, suited

Loop = Callable[[Training], Progress]

_OF_A_SPLIT = {"test_fraction", "validation_fraction", "calibration_fraction"}
_OF_A_SPLIT |= {"class_weight", "scaling"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fitted:
    """What `fit` returns.

    Attributes:
      predictor: A `Classifier`, or a `Projector` if there are no labels. It takes rows
        in the user's units, and `jaxmargin.save` takes it.
      state: The learner's state that the model came from.
      config: The settings that fixed the compiled program, as they were picked.
      hyper: The settings that were traced.
      details: What the learner's recipe found out on the way, by name.
      data: The rows as the predictor's model sees them.
      training: The run, with its first state.
      progress: The end of that run, with its history.
    """

    predictor: Any
    state: Any
    config: Any
    hyper: Any
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    data: Prepared
    training: Training
    progress: Progress


def fit(
    learner: str | Learner,
    data: Dataset | Split | Prepared,
    *,
    seed: int = 0,
    mesh: Mesh | None = None,
    loop: Loop | None = None,
    checkpoint: Any = None,
    target_error: float | None = None,
    guarantee: float | None = None,
    **settings: Any,
) -> Fitted:
    """Trains any learner, the library's or your own.

    Args:
      learner: A record; a name in `learners.LEARNERS`; or "module:OBJECT".
      data: A `Dataset`, whose training rows are all used, scaled as the learner needs.
        To hold out rows or to weight classes, pass the result of `fitting.split_for`.
        A `Prepared` is taken as it is.
      seed: Seeds the start, the shuffles, and any rows that the recipe holds out.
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
        the defaults of its `certified_radius` and `counterfactual`.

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
    learner = record.find(learner)
    told, settings = terms_and_settings(learner, settings)
    for name in settings.keys() & _OF_A_SPLIT - fields_of(learner.settings).keys():
        raise InputError(
            f"{name} is an argument of fitting.split_for; call that, and give its "
            "result to fit as the data"
        )
    resolved = resolve(learner.settings, settings)
    if isinstance(data, Dataset):
        data = split_for(learner, data, settings, seed=seed)
    elif isinstance(data, Split):
        data = suited(data, learner, settings)
    elif not isinstance(data, Prepared):
        raise InputError(
            f"fit takes a Dataset, as from io.load_data, not a {type(data).__name__}; "
            "for arrays and data frames, use estimators.LearnerClassifier"
        )
    if isinstance(checkpoint, str | os.PathLike):
        raise InputError(f"checkpoint must be io.Checkpoint({str(checkpoint)!r})")
    if checkpoint is not None and isinstance(data, Split):
        data = checkpoint.own_split(data, learner, settings)
    data = guarantees.with_rows_aside(data, learner, settings, target_error, guarantee)
    split = data if isinstance(data, Split) and data.aside is not None else None
    if split is None and target_error is not None:  # The recipe estimates it.
        settings["target_error"] = target_error
        resolved = resolve(learner.settings, settings)
    if checkpoint is not None:
        checkpoint.expect(
            **data.identity, learner=learner, seed=seed, settings=resolved
        )
        settings |= checkpoint.earlier_settings(learner)
        resolved = resolve(learner.settings, settings)
    if isinstance(data, Split):
        data = load_parts(data, seed)
    terms = terms_for(data, told)
    train_once = Trainer(
        learner=learner,
        needs=record.needs_of(learner, settings),
        settings=resolved,
        seed=seed,
        mesh=mesh,
        loop=loop or _quietly,
        checkpoint=checkpoint,
        padded=programs.shares_programs(learner)
        and not (checkpoint is not None and checkpoint.is_of_version_1),
    )
    with checkpoint or contextlib.nullcontext(), precision_of(data.train.x.dtype):
        recipe = learner.recipe
        fitted = recipe(train_once, data, resolved) if recipe else train_once(data)
    if not isinstance(fitted, Fitted):
        raise InputError(
            f"the recipe of {learner} must return a Fitted, as train_once does; got "
            f"{type(fitted).__name__}"
        )
    predictor = remembering(fitted.predictor, terms, data)
    if split is not None:
        predictor = guarantees.scored(predictor, split, target_error, guarantee)
    return dataclasses.replace(fitted, predictor=predictor)


@dataclasses.dataclass(kw_only=True)
class Trainer:
    """The `train_once` that a recipe is given. Each call trains one model.

    The first call that is not a trial goes by `fit`'s `loop` and `checkpoint`.

    Attributes:
      learner: The record.
      needs: What it needs with these settings.
      settings: An instance of its `settings` class.
      seed: `fit`'s seed, for a recipe that draws rows.
      mesh: `fit`'s devices.
      loop: `fit`'s loop.
      checkpoint: `fit`'s checkpoint.
      padded: Whether the learner gets rows that are padded to a bucket.
    """

    learner: Learner
    needs: Needs
    settings: Any
    seed: int
    mesh: Mesh | None
    loop: Loop
    checkpoint: Any
    padded: bool = False

    def __call__(
        self,
        data: Prepared,
        settings: Any = None,
        *,
        trial: bool = False,
        configured: tuple[Any, Any] | None = None,
        state: Any = None,
        **more: Any,
    ) -> Fitted:
        """Calls `configure`, `start`, `advance` for each epoch, and `finish`.

        Args:
          data: The rows to train on.
          settings: By default those that `fit` was given.
          trial: Marks a run that only serves the recipe, as to compare sizes. It is
            neither shown nor saved, and of a streamed file it uses only the sample.
          configured: A `(config, hyper)` to use in place of calling `configure`, so
            that runs on different rows can have the same sizes.
          state: What `begin` gave for these rows and `configured`, if it is at hand.
          **more: Arguments for `configure`, which overrule the settings.

        Returns:
          The model of this run.
        """
        if configured is None:
            given = as_dict(self.settings if settings is None else settings) | more
            own = self.learner.configure
            if own is not None and "class_names" in record.named_arguments(own)[0]:
                given["class_names"] = data.classes.tolist()
            configured = record.configure(self.learner, data.train, given)
        training = self._training(data, *configured, trial, state)
        loop: Loop = _quietly
        if not trial:
            training = dataclasses.replace(training, checkpoint=self.checkpoint)
            loop, self.loop, self.checkpoint = self.loop, _quietly, None
        progress = loop(training)
        if not isinstance(progress, Progress):
            raise InputError("a loop must return the Progress that it ended with")
        if training.checkpoint is not None:
            training.checkpoint.flush()
        wrap = data.classifier if self.needs.labelled else data.projector
        return Fitted(
            predictor=wrap(_finish(training, progress)),
            state=progress.kept,
            config=training.config,
            hyper=training.hyper,
            data=data,
            training=training,
            progress=progress,
        )

    def begin(self, data: Prepared, configured: tuple[Any, Any]) -> Any:
        """Calls `init`, for a recipe that looks at a run's start before it trains.

        Args:
          data: The rows to train on.
          configured: A `(config, hyper)`.

        Returns:
          The first state, which a call may then be given as its `state`.
        """
        return self._training(data, *configured, True, None).first_state

    def resumes(self, configured: tuple[Any, Any]) -> bool:
        """Tells a recipe what it chose before it was interrupted.

        Its trials may end otherwise on another machine, or in a later release.

        Args:
          configured: A `(config, hyper)`.

        Returns:
          Whether `fit`'s checkpoint holds a run with that `hyper`.
        """
        hyper = roughly(configured[1])
        return self.checkpoint is not None and self.checkpoint.holds(hyper=hyper)

    def _training(
        self, data: Prepared, config: Any, hyper: Any, trial: bool, state: Any
    ) -> Training:
        learner, mesh = self.learner, None if trial else self.mesh
        feed = Feed(rows=data.train, mesh=mesh, padded=self.padded)
        if data.file is not None and not trial:
            if self.needs.stream is None:
                raise InputError(f"these rows are streamed, and {learner} cannot be")
            file = data.file.less_the_weightless(data.train)
            feed = dataclasses.replace(feed, file=file)
            if state is None:
                state = self.begin(data, (config, hyper))
            state, config = self.needs.stream(state, feed, config)
        return Training(
            learner=learner,
            key=random_key(self.seed),
            feed=feed,
            config=config,
            hyper=hyper,
            # The few rows that stand for a file without labels are too few to score.
            parts=data.parts if self.needs.labelled or data.file is None else {},
            given_state=state,
        )


def _quietly(training: Training) -> Progress:
    progress = start(training)
    while progress.epoch < training.epochs:
        most = training.epochs if training.checkpoint is None else 1
        progress = advance(training, progress, most)
        training.save(progress)
    return progress


def _finish(training: Training, progress: Progress) -> Any:
    learner, last = training.learner, progress.state
    if learner.step is not None and not record.is_finite(record.model_of(last)):
        raise diverged(progress.epoch)
    if learner.finish is not None:
        return learner.finish(
            progress.kept, training.feed, training.config, training.hyper
        )
    judged = learner.step and learner.score and "train" in training.parts
    if judged and training.score(last, "train").get(DIVERGED):
        raise diverged(progress.epoch)
    return record.model_of(progress.kept)
