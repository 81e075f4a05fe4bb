"""A learner's settings: declared once, and read by flags, estimators and sweeps."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from jaxmargin._base.containers import container
from jaxmargin.errors import InputError, check_choice, check_count
from jaxmargin.training import Batch

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class NoSettings:
    """The settings of a learner that has none."""


def setting(
    default: T,
    help: str,
    hyper: bool = False,
    *,
    grid: Sequence[Any] = (),
    shared: bool = False,
) -> T:
    """Declares one field of a learner's settings.

    The field becomes a keyword of `fit`, a parameter of `LearnerClassifier`, a flag of
    the `train` script and an axis of a sweep. Its annotation gives the flag's type.

    Args:
      default: Its value when none is given.
      help: A sentence for `--help`.
      hyper: Whether it is a number that can be traced, such as a learning rate. All its
        values then share one compiled program. Sizes and names cannot be.
      grid: The values that the sweep script tries if it is given no settings.
      shared: For a setting called `norm`, `bounds`, `scale`, `radius` or
        `target_error`: whether it means what that name means to `fit` and the scripts.
        Both then get the value. Otherwise the setting takes the name over.

    Returns:
      A dataclass field.
    """
    metadata = {"help": help, "hyper": hyper, "grid": tuple(grid), "shared": shared}
    field: Any = dataclasses.field(default=default, metadata=metadata)
    return field


def fields_of(kind: type) -> dict[str, dataclasses.Field[Any]]:
    """The fields of a class of settings, by name."""
    return {f.name: f for f in dataclasses.fields(kind)}


def taken_over(kind: type) -> set[str]:
    """The names that mean only what these settings say, and nothing to `fit`."""
    return {
        n for n, field in fields_of(kind).items() if not field.metadata.get("shared")
    }


def resolve(kind: type[T], given: Mapping[str, Any]) -> T:
    """The given settings, with the defaults of the rest."""
    fields = fields_of(kind)
    for name in given:
        if not fields:
            raise InputError(f"this learner declares no settings; got {name!r}")
        check_choice("each setting", name, fields)
    for name, field in fields.items():
        if name not in given and field.default is field.default_factory:  # MISSING.
            raise InputError(f"the setting {name} has no default, so it must be given")
    return kind(**given)


def as_dict(settings: Any) -> dict[str, Any]:
    """What `resolve` returned, by name."""
    return {name: getattr(settings, name) for name in fields_of(type(settings))}


def sort_settings(kind: type, train: Batch, /, **settings: Any) -> tuple[Any, Any]:
    """The default `configure`: traced settings go in `hyper`, and the rest in `config`.

    `config` also gets `n_rows`, `n_features` and `n_classes`, and a `batch_size` of
    None unless that is a setting.
    """
    fields, (n_rows, n_features) = fields_of(kind), train.x.shape
    traced = [name for name, field in fields.items() if field.metadata.get("hyper")]
    hyper = {name: _number(name, settings.pop(name), fields[name]) for name in traced}
    config: dict[str, Any] = {
        "n_rows": n_rows,
        "n_features": n_features,
        "n_classes": 0
        if train.y.dtype.kind == "f"
        else int(np.max(np.asarray(train.y))) + 1,
        "batch_size": None,
    }
    for name, value in settings.items():
        if name in ("epochs", "batch_size") and value is not None:
            value = check_count(name, value, int(name == "batch_size"))
        config[name] = tuple(value) if isinstance(value, list) else value
    return _config_class(*config)(**config), _hyper_class(*hyper)(**hyper)


def _number(name: str, value: Any, field: dataclasses.Field[Any]) -> Any:
    if isinstance(value, list | tuple) and isinstance(field.default, numbers.Real):
        raise InputError(f"{name} takes one number; to try several, see sweep.grid")
    if isinstance(value, str) or callable(value):
        raise InputError(f"{name} is traced, so it must be a number; got {value!r}")
    # 1 and 1.0 would be two programs.
    is_float = isinstance(field.default, float) and isinstance(value, numbers.Real)
    return float(value) if is_float else value


def _absent(config: Any, name: str) -> Any:
    raise AttributeError(
        f"config has no '{name}'; a setting that is marked hyper=True is in hyper"
    )


@functools.cache
def _config_class(*names: str) -> Any:
    kind = dataclasses.make_dataclass(
        "Config", names, namespace={"__getattr__": _absent}, frozen=True, kw_only=True
    )
    return jax.tree_util.register_static(kind)


@functools.cache
def _hyper_class(*names: str) -> Any:
    return container(type("Hyper", (), {"__annotations__": dict.fromkeys(names, Any)}))
