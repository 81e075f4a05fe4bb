"""The flag that names a learner, and the flags that its settings become."""

import copy
import dataclasses
import importlib
import sys
import typing
from pathlib import Path
from typing import Any

from jaxmargin import InputError, Learner
from jaxmargin._base.imports import is_path
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.fitting import Training, find
from jaxmargin.fitting.record import model_of
from jaxmargin.fitting.settings import fields_of
from jaxmargin.io import Schema
from jaxmargin.io.model_files import check_storable
from jaxmargin.learners import DEFAULTS, LEARNERS, kind_of_data

LEARNER_HELP = (
    f"One of {', '.join(LEARNERS)}; or MODULE:OBJECT, such as mylab:LINEAR for the "
    "jaxmargin.Learner called LINEAR in mylab.py."
)

_ABSLS_OWN = {"flagfile", "undefok", "help"}


def look_here(*names: object) -> None:
    """Lets a MODULE:OBJECT be found in the current folder, as `python -m` would."""
    if any(map(is_path, names)):
        if (here := str(Path.cwd())) not in sys.path:
            sys.path.insert(0, here)
        importlib.invalidate_caches()


def find_here(learner: str | Learner) -> Learner:
    """`find`, which also looks in the current folder."""
    look_here(learner)
    return find(learner)


def with_settings(options: type, settings: type | None, learner: str) -> type:
    """A script's class of options for one learner, with the fields of `settings`."""
    taken = fields_of(options).keys() - fields_of(GuaranteeFlags).keys() | _ABSLS_OWN
    for name in fields_of(settings).keys() & taken:
        raise InputError(
            f"--{name} is one of this script's own flags, so rename that setting of "
            f"{learner}"
        )
    # The fields are copied, since a class that is not frozen could not be a base.
    hints = typing.get_type_hints(settings) if settings else {}
    fields: list[Any] = [("learner", str, flag(learner, LEARNER_HELP))]
    fields += [(n, hints[n], copy.copy(f)) for n, f in fields_of(settings).items()]
    return dataclasses.make_dataclass(
        "Options", fields, bases=(options,), frozen=True, kw_only=True
    )


def with_default_settings(options: type) -> type:
    """A script's class of options while the data has yet to pick one of `DEFAULTS`.

    It has the settings of all of them, which are None unless they are given.
    """
    helps: dict[str, list[str]] = {}
    hints: dict[str, Any] = {}
    for learner in DEFAULTS.values():
        kind = LEARNERS[learner].settings
        hints |= typing.get_type_hints(kind)
        for name, field in fields_of(kind).items():
            if name in fields_of(options):
                continue
            helps.setdefault(name, []).append(f"{learner}: {field.metadata['help']}")
    fields: list[Any] = [
        (name, hints[name] | None, flag(None, " ".join(texts)))
        for name, texts in helps.items()
    ]
    return dataclasses.make_dataclass(
        "Options", fields, bases=(options,), frozen=True, kw_only=True
    )


def for_default_learner(options: Any, base: type, schema: Schema) -> Any:
    """Options without a learner, as those of the one that suits the data."""
    kind = kind_of_data(schema)
    learner = DEFAULTS[kind]
    chosen = with_settings(base, LEARNERS[learner].settings, learner)
    given = {name: value for name, value in vars(options).items() if value is not None}
    for name in sorted(given.keys() - fields_of(chosen).keys()):
        owner = next(
            n for n in DEFAULTS.values() if name in fields_of(LEARNERS[n].settings)
        )
        raise InputError(
            f"{kind} get the learner {learner}, which has no --{name}; to use that "
            f"setting, add --learner={owner}"
        )
    log(f"Using {learner}, the default learner for {kind}; --learner picks another.")
    return chosen(**given)


def settings_of(options: Any, learner: str | Learner) -> dict[str, Any]:
    """Those of the options that are the learner's settings."""
    names = fields_of(find(learner).settings)
    settings = {name: value for name, value in vars(options).items() if name in names}
    look_here(*settings.values())
    return settings


def check_can_be_saved(training: Training) -> None:
    """Refuses a model that no file can hold before it is trained, and not after."""
    learner = training.learner
    if learner.step and not (learner.finish or learner.recipe):
        check_storable(model_of(training.first_state))
