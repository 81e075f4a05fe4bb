"""What several records do alike."""

import dataclasses
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from jaxmargin.errors import InputError, check_count, check_number
from jaxmargin.fitting.invariances import scaling_for, with_invariance
from jaxmargin.fitting.plans import Plan, default_plan
from jaxmargin.fitting.prepare import Prepared
from jaxmargin.fitting.preprocess import has_images, preprocess
from jaxmargin.fitting.record import Learner, Needs
from jaxmargin.fitting.settings import setting
from jaxmargin.fitting.together import once

_MAY_BE_ZERO = "n_tangents", "n_hidden", "epochs"


def by_fields(
    module: ModuleType, settings: Mapping[str, Any], **fixed: Any
) -> tuple[Any, Any]:
    """Checks numbers, and puts each in the module's `Config` or `Hyper`, by its name.

    One that is None keeps the default there. `fixed` goes in `Config` unchecked.
    """
    traced = {field.name for field in dataclasses.fields(module.Hyper)}
    config, hyper = {}, {}
    for name, value in settings.items():
        if value is None or name in fixed:
            continue
        if name in traced:
            hyper[name] = check_number(name, value)
        else:
            config[name] = check_count(name, value, int(name not in _MAY_BE_ZERO))
    return module.Config(**config, **fixed), module.Hyper(**hyper)


def two_sided_setting() -> bool:
    """The setting that `two_sided_plan` reads."""
    return setting(False, "Let each row slide along its own tangents, too.")


def invariant_needs(settings: Any) -> Needs:
    """The needs of a learner whose only demand is that of its invariance."""
    return Needs(scaling=scaling_for(settings.invariance))


def two_sided_plan(learner: Learner, data: Prepared, settings: Any, seed: int) -> Plan:
    """Gives a run its invariance. Two-sided images also get a background of 0."""
    data, invariance = with_invariance(data, settings.invariance)
    more: dict[str, Any] = {"in_model_space": invariance}
    if settings.two_sided and (invariance is None or settings.invariance == "image"):
        if not has_images(data):
            raise InputError(
                "two_sided needs images (give image_shape) with one shared scale, or "
                "an invariance"
            )
        data = once(preprocess, data) if data.preprocessing is None else data
        more["image_shape"] = data.image_shape
    return default_plan(learner, data, settings, seed, **more)
