"""The flags that ask a script for certificates, attacks and safe rejection."""

import dataclasses
from typing import Any

from jaxmargin import InputError, Learner
from jaxmargin.errors import check_number
from jaxmargin.experiments.common.cli import flag
from jaxmargin.fitting import find
from jaxmargin.fitting.settings import fields_of, taken_over
from jaxmargin.io import Schema
from jaxmargin.predictors.costs import COSTS_HELP, read_costs
from jaxmargin.predictors.terms import (
    BOUNDS_HELP,
    NORM_HELP,
    SCALE_HELP,
    TERMS,
    Terms,
)
from jaxmargin.predictors.threats import Threat, threat_for

_KEPT = " A model keeps what it was trained with; to predict without that, give none."


@dataclasses.dataclass(frozen=True, kw_only=True)
class ThreatFlags:
    """Which changes to a row its certificate covers."""

    radius: float | None = flag(
        None, "Report the certified and the attacked accuracy at this radius."
    )
    norm: float | None = flag(None, f"{NORM_HELP} By default, the model's own.")
    bounds: str | None = flag(None, BOUNDS_HELP + _KEPT)
    scale: str | None = flag(None, SCALE_HELP + _KEPT)
    fixed: str | None = flag(
        None, "Columns that cannot change, with commas between." + _KEPT
    )

    @property
    def terms(self) -> dict[str, Any]:
        """Those of --norm, --bounds, --scale and --fixed that were given, for `fit`."""
        fields = fields_of(type(self))
        given = {name: getattr(self, name) for name in TERMS}
        return {n: value for n, value in given.items() if value != fields[n].default}

    def names_a_threat(self) -> bool:
        """Whether any of these flags was given."""
        return self.radius is not None or bool(self.terms)

    def threat(self, schema: Schema, usual: Terms | None = None) -> Threat:
        """Reads and checks the flags. A model's `usual` terms stand for the others."""
        if self.radius is not None:
            check_number("radius", self.radius)
        return threat_for(schema, **self.terms, usual=usual)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GuaranteeFlags(ThreatFlags):
    """Adds the flags that change training: those of rejection and guarantees."""

    norm: float = flag(2.0, NORM_HELP)
    costs: str | None = flag(None, COSTS_HELP)
    target_error: float | None = flag(
        None, "Reject doubtful rows, so that the error of the rest is about this."
    )
    guarantee: float | None = flag(
        None,
        "The probability, such as 0.9, with which --target_error must be met. It sets "
        "rows aside, which also gives predict its sets of labels and typicality.",
    )
    calibration_fraction: float = flag(
        0.0,
        "The share of the training rows to set aside. By default --guarantee takes a "
        "quarter, or about 5,000 of many. For a quantity, they give its intervals.",
    )

    def sets_rows_aside(self) -> bool:
        """Whether any of the flags asks for rejection or for rows to be set aside."""
        asked = self.target_error is not None or self.guarantee is not None
        return asked or self.calibration_fraction != 0

    @property
    def promise(self) -> dict[str, Any]:
        """--target_error, --guarantee and any --costs, as keywords of `fit`."""
        found = {"target_error": self.target_error, "guarantee": self.guarantee}
        return found | ({} if self.costs is None else {"costs": self.costs})


def guarantee_flags(options: Any, learner: str | Learner) -> GuaranteeFlags:
    """The script's guarantee flags, but for any that a setting has taken over."""
    theirs = taken_over(find(learner).settings)
    names = fields_of(GuaranteeFlags).keys() & vars(options).keys() - theirs
    return GuaranteeFlags(**{name: getattr(options, name) for name in names})


def check_for(flags: GuaranteeFlags, data: Any) -> None:
    """Refuses flags that do not suit a `Split`, before any time goes on training."""
    allowed = flags.calibration_fraction if data.target else 0.0
    if flags != GuaranteeFlags(calibration_fraction=allowed) and not len(data.classes):
        raise InputError(
            "certificates and guarantees need a learner that classifies"
            + "; for intervals, give `calibration_fraction`" * bool(data.target)
        )
    read_costs(flags.costs, data.classes)
    threat = flags.threat(data.schema)
    if flags.bounds is not None:
        for rows in (data.dataset.train, data.dataset.test):
            if rows is not None:
                threat.check(rows, data.schema)
