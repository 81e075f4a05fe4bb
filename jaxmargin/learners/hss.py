"""The record of the subspace models of Hastie, Simard and Säckinger."""

import dataclasses
from typing import Any

from jaxmargin.errors import check_number
from jaxmargin.fitting.invariances import invariance_setting
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.invariances.invariance import Invariance
from jaxmargin.learners._shared import (
    by_fields,
    invariant_needs,
    two_sided_plan,
    two_sided_setting,
)
from jaxmargin.tangent import hss
from jaxmargin.tangent.outcome import check_sizes
from jaxmargin.tangent.two_sided import STIFFNESS
from jaxmargin.training import Batch, class_sizes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """HSS's settings."""

    epochs: int = setting(hss.Config.epochs, "Rounds of refitting.")
    models_per_class: int = setting(
        hss.Config.models_per_class, "Subspaces for each class.", grid=(1, 2, 4)
    )
    n_tangents: int | None = setting(
        None, "Principal axes a model; by default 12, or a quarter of the features."
    )
    two_sided: bool = two_sided_setting()
    blur: float = setting(hss.Config.blur, "If two-sided: the smoothing, in pixels.")
    stiffness: float = setting(
        STIFFNESS, "If two-sided: the price of sliding a row.", hyper=True
    )
    invariance: str | None = invariance_setting()


def configure(
    train: Batch,
    *,
    image_shape: tuple[int, ...] | None = None,
    in_model_space: Invariance | None = None,
    **settings: Any,
) -> tuple[hss.Config, hss.Hyper]:
    """`image_shape` asks for the two-sided form, on images whose background is 0.

    The plan turns the setting `invariance` into `in_model_space`.
    """
    given, d = dict(vars(resolve(Settings, settings))), train.x.shape[1]
    slides = given.pop("two_sided") and in_model_space is not None
    del given["invariance"]
    if given["n_tangents"] is None:
        given["n_tangents"] = min(hss.Config.n_tangents, d // 4)
    config, hyper = by_fields(
        hss,
        given,
        n_classes=len(class_sizes(train)),
        image_shape=image_shape,
        two_sided=bool(slides),
        blur=check_number("blur", given["blur"]),
    )
    check_sizes(config, d)
    return config, dataclasses.replace(hyper, invariance=in_model_space)


LEARNER = Learner(
    name="hss",
    settings=Settings,
    needs=invariant_needs,
    configure=configure,
    init=hss.init,
    step=hss.step,
    plan=two_sided_plan,
    padded=True,
)
