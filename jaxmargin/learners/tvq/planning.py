"""The work before a TVQ run: preprocessing, and choosing settings on held-out rows."""

import dataclasses
import logging
import math

import numpy as np

from jaxmargin.errors import InputError, check_choice, check_count, check_number
from jaxmargin.fitting.plans import Plan, begin
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.preprocess import has_images
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.together import once
from jaxmargin.learners.tvq import candidates
from jaxmargin.learners.tvq.settings import TVQSettings
from jaxmargin.learners.tvq.space import preprocessed, space_for
from jaxmargin.learners.tvq.trials import Trials, brief, describe
from jaxmargin.tangent import presets

_log = logging.getLogger(__name__)

# How long a trial is: a share of the final run's epochs, and at least so many steps.
_TO_RANK_SIZES = 0.25, 800
_TO_RANK_OTHERS = 0.25, 250


def plan(learner: Learner, data: Prepared, settings: TVQSettings, seed: int) -> Plan:
    """Preprocesses as the preset asks, and lets trials choose what the user left open.

    The plan's `notes` are its `Trials`, by which `deliver` calibrates.
    """
    if settings.invariance == "none":
        settings = dataclasses.replace(settings, invariance=None)
    _check(data, settings)
    # The lanes of a sweep share a space if they agree on what shapes it. Of the warps
    # and the room, it matters only whether there are any.
    warps, has_room = settings.warps and 1.0, settings.max_models is not None
    shaping = settings.preset, settings.invariance, warps, has_room
    trials = once(_trials, learner, data, seed, *shaping)

    if settings.invariance is not None:
        usual = trials.plan(settings)
        rivals, length = candidates.of_each_strength(usual), _TO_RANK_OTHERS
    elif settings.preset == "accurate" and not has_images(data):
        # The sigmoid lets go of rows that lie in another class.
        loss = settings.loss or "sigmoid"
        usual = trials.plan(dataclasses.replace(settings, loss=loss))
        rivals, length = candidates.of_each_size(usual), _TO_RANK_SIZES
    elif _leaves_the_loss_open(settings):
        # Plain re-weighting, unless its first models show that the classes overlap.
        sized = candidates.in_its_own_room(trials.plan(settings))
        plain = trials.plan(
            dataclasses.replace(sized, max_replicas=math.inf, focus=0.0)
        )
        usual = plain.starting_from(begin(learner.init, plain))
        mixed = candidates.overlap(usual.start, usual.data.train)
        rivals = candidates.for_overlap(usual, settings) if mixed else []
        length = _TO_RANK_OTHERS
    else:
        return trials.plan(settings)
    if len(rivals) < 2:
        return usual

    epochs = brief(usual, *length)
    winner, held = trials.race(
        [dataclasses.replace(rival, trial_epochs=epochs) for rival in rivals]
    )
    chosen = dataclasses.replace(trials, held=held).plan(winner)
    _log.info(f"Chose {describe(chosen)}.")
    return chosen


def _trials(
    learner: Learner,
    data: Prepared,
    seed: int,
    preset: str,
    invariance: str | None,
    warps: float | None,
    has_room: bool,
) -> Trials:
    settings = TVQSettings(
        preset=preset, invariance=invariance, warps=warps, max_models=has_room or None
    )
    rng = np.random.default_rng(seed)
    space = space_for(preprocessed(data, settings, rng), settings, rng)
    return Trials.of(learner, space, seed, rng)


def _leaves_the_loss_open(settings: TVQSettings) -> bool:
    names = "loss", "reweighting", "replicas", "max_replicas", "focus"
    is_open = all(getattr(settings, name) is None for name in names)
    return is_open and settings.preset == "default" and settings.epochs != 0


def _check(data: Prepared, settings: TVQSettings) -> None:
    check_choice("preset", settings.preset, presets.PRESETS)
    if settings.radius is not None:
        check_number("radius", settings.radius)
    if settings.trial_epochs is not None:
        check_count("trial_epochs", settings.trial_epochs, 0)
    warps = settings.warps
    can_warp = has_images(data) or settings.invariance is not None
    if warps is not None and check_number("warps", warps) and not can_warp:
        raise InputError(
            "warps need images (give image_shape) with one shared scale, or an "
            "invariance"
        )
    if settings.target_error is not None:
        check_number("target_error", settings.target_error, 0, 1)
        if not settings.calibrate:
            raise InputError("target_error needs calibration, which is turned off")
