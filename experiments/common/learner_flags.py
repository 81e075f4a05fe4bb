"""The flag that names a learner, and the flags that its settings become."""

import collections
import copy
import dataclasses
import importlib
import sys
import typing
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxmargin import InputError, Learner
from jaxmargin._base.imports import is_path
from jaxmargin.data.quantities import judge
from jaxmargin.errors import check_choice
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.fitting import find
from jaxmargin.fitting.record import model_of, needs_of
from jaxmargin.fitting.settings import fields_of
from jaxmargin.io import Dataset, Schema
from jaxmargin.io.model_files import check_storable
from jaxmargin.learners import DEFAULTS, LEARNERS
from jaxmargin.sweep.peers import is_peer

LEARNER_HELP = (
    f"One of {', '.join(LEARNERS)}; or MODULE:OBJECT, such as mylab:LINEAR for the "
    "jaxmargin.Learner called LINEAR in mylab.py."
)

_ABSLS_OWN = {"flagfile", "undefok", "help"}
_LEAST_RATINGS = 5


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


def with_settings(
    options: type,
    learners: Mapping[str, Learner],
    retype: Callable[[Any], tuple[Any, Any] | None] | None = None,
) -> type:
    """Builds a script's class of options that also has some learners' settings.

    Args:
      options: The script's own flags.
      learners: Records, by what --learner calls them. If there is one, it becomes the
        default of --learner. If there are several, a flag's help is that of each.
      retype: Takes a setting's annotation, and gives its flag's annotation and default,
        or None for no flag. Without it, a flag is just like its setting.

    Returns:
      A subclass of `options`.
    """
    own, fields = fields_of(options).keys(), dict[str, Any]()
    if len(learners) == 1:
        [name], own_flag = learners, fields_of(options).get("learner")
        told = own_flag.metadata["help"] if own_flag and retype else LEARNER_HELP
        fields["learner"] = "learner", str, flag(name, told)
    helps = collections.defaultdict[str, list[str]](list)
    for learner in learners.values():
        hints = typing.get_type_hints(learner.settings)
        for name, setting in flag_settings(learner, options).items():
            # It is copied, since a class that is not frozen could not be a base.
            field, hint = copy.copy(setting), hints[name]
            if retype is not None:
                if name in own or (found := retype(hint)) is None:
                    continue
                helps[name].append(f"{learner}: {setting.metadata.get('help', '')}")
                hint, field = found[0], flag(found[1], " ".join(helps[name]))
            fields[name] = name, hint, field
    return dataclasses.make_dataclass(
        "Options", fields.values(), bases=(options,), frozen=True, kw_only=True
    )


def flag_settings(learner: Learner, options: type) -> dict[str, dataclasses.Field[Any]]:
    """The settings of a learner that get a flag beside a script's own `options`.

    A name that the script needs is refused, unless the user cannot rename it.
    """
    taken = _ABSLS_OWN | fields_of(options).keys() - fields_of(GuaranteeFlags).keys()
    fields = fields_of(learner.settings)
    if is_peer(learner):
        return {name: field for name, field in fields.items() if name not in taken}
    for name in sorted(fields.keys() & taken - {"metric", "examples"}):
        raise InputError(
            f"--{name} is one of this script's own flags, so rename that setting of "
            f"{learner}"
        )
    return fields


def with_default_settings(options: type) -> type:
    """The options while the data has yet to pick one of `DEFAULTS`: all are None."""
    learners = {name: LEARNERS[name] for name in DEFAULTS.values()}
    return with_settings(options, learners, lambda hint: (hint | None, None))


def is_quantity(dataset: Dataset, task: str | None) -> bool:
    """Whether to predict the labels as a quantity: by --task, or else by their look."""
    if task is not None or (y := dataset.train.y) is None:
        return task == "regression"
    classes, sizes = np.unique(y, return_counts=True)
    if (verdict := judge(dataset, classes, sizes)) and verdict.is_likely:
        log(
            f"T{verdict.found[1:]}, so they are taken as a quantity. If they "
            "are classes, add --task=classification."
        )
        return True
    is_doubtful = classes.dtype.kind in "iuf" and len(classes) >= _LEAST_RATINGS
    if is_doubtful and dataset.schema.n_columns and not dataset.declares_classes:
        log(
            f"The labels are {len(classes)} different numbers, which are taken as "
            "classes. If they are a quantity, add --task=regression."
        )
    return False


def check_task(task: str | None, learner: Learner, settings: Mapping[str, Any]) -> None:
    """Refuses a --task that the learner cannot do."""
    if task is not None:
        check_choice("task", task, ("classification", "regression"))
        wants_a_quantity = task == "regression"
        if wants_a_quantity != needs_of(learner, settings).quantity:
            raise InputError(f"{learner} is no learner for --task={task}")


def for_default_learner(
    options: Any, base: type, schema: Schema, quantity: bool
) -> Any:
    """Options without a learner, as those of the one that suits the data."""
    kind = "tables" if schema.image_shape is None else "images"
    kind = "quantities" if quantity else kind
    learner = DEFAULTS[kind]
    chosen = with_settings(base, {learner: LEARNERS[learner]})
    given = {name: value for name, value in vars(options).items() if value is not None}
    for name in sorted(given.keys() - fields_of(chosen).keys()):
        owner = next(
            n for n in DEFAULTS.values() if name in fields_of(LEARNERS[n].settings)
        )
        raise InputError(
            f"{kind} get the learner {learner}, which has no --{name}; "
            + (
                f"`--learner={learner} --help` lists its settings"
                if quantity
                else f"to use that setting, add --learner={owner}"
            )
        )
    log(f"Using {learner}, the default learner for {kind}; --learner picks another.")
    return chosen(**given)


def settings_of(options: Any, learner: str | Learner) -> dict[str, Any]:
    """Those of the options that are the learner's settings."""
    names = fields_of(find(learner).settings)
    settings = {name: value for name, value in vars(options).items() if name in names}
    look_here(*settings.values())
    return settings


def check_can_be_saved(learner: Learner, state: Any) -> None:
    """Refuses a model that no file can hold before it is trained, and not after."""
    if learner.step and not (learner.finish or learner.deliver):
        check_storable(model_of(state))
