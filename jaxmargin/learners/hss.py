"""The record of the subspace models of Hastie, Simard and Säckinger."""

import dataclasses
from typing import Any

from jaxmargin.errors import check_number
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.settings import resolve, setting
from jaxmargin.learners._shared import by_fields, two_sided_recipe, two_sided_setting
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
        STIFFNESS, "If two-sided: the price of sliding an image.", hyper=True
    )


def configure(
    train: Batch, *, image_shape: tuple[int, ...] | None = None, **settings: Any
) -> tuple[hss.Config, hss.Hyper]:
    """`image_shape` asks for the two-sided form, on images whose background is 0."""
    given, d = dict(vars(resolve(Settings, settings))), train.x.shape[1]
    del given["two_sided"]
    if given["n_tangents"] is None:
        given["n_tangents"] = min(hss.Config.n_tangents, d // 4)
    config, hyper = by_fields(
        hss,
        given,
        n_classes=len(class_sizes(train)),
        image_shape=image_shape,
        blur=check_number("blur", given["blur"]),
    )
    check_sizes(config, d)
    return config, hyper


LEARNER = Learner(
    name="hss",
    settings=Settings,
    configure=configure,
    init=hss.init,
    step=hss.step,
    recipe=two_sided_recipe,
)
