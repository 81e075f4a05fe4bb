"""Frozen, keyword-only dataclasses that are pytrees."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax

from jaxmargin._base.printing import brief
from jaxmargin.errors import InputError

T = TypeVar("T")

STORED: dict[str, type] = {}
FUNCTIONS: dict[str, Any] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def container(cls: type[T]) -> type[T]:
    """Makes a class a frozen, keyword-only dataclass that is also a JAX pytree.

    Use it for a model, a state or a learner's settings. Unless it has a `__repr__` of
    its own, it prints a few lines, with the shapes of its larger arrays.

    Args:
      cls: A class with annotated fields. Each is a leaf, which `jit` traces, unless it
        is a `dataclasses.field` with `metadata={"static": True}`.

    Returns:
      The same class.
    """
    frozen = dataclasses.dataclass(frozen=True, kw_only=True, repr=False)(cls)
    printed = frozen if "__repr__" in vars(cls) else brief(frozen)
    return jax.tree_util.register_dataclass(printed)


def static(default: T, *, derived: bool = False) -> T:
    """Marks a field as part of the tree's structure, so jit does not trace it.

    A `derived` field follows from the others, so files leave it out.
    """
    metadata = {"static": True, "derived": derived}
    field: Any = dataclasses.field(default=default, metadata=metadata)
    return field


def own_fields(value: Any) -> list[dataclasses.Field[Any]]:
    """The fields that a dataclass is made from: those that files hold."""
    fields = dataclasses.fields(value)
    return [f for f in fields if f.init and not f.metadata.get("derived")]


def stored(name: str) -> Callable[[T], T]:
    """Lets model files hold a dataclass, such as a model of your own.

    Its fields may hold arrays, numbers, text, None, other stored classes, and tuples,
    lists and dicts of those. If it has a `validate` method, saving and loading call it.
    Loading never imports code, so import the class's module before you load a file.

    It also marks a function that a model calls, such as a two-sided model's transform.
    A file then holds only its name.

    Args:
      name: What files call the class, such as "mylab.Linear". Keep it the same for as
        long as old files should open.

    Returns:
      A decorator. On a class, put it above `container`.
    """
    if not isinstance(name, str):
        raise InputError('stored needs a name, as in @stored("mylab.Linear")')

    def register(cls: Any) -> Any:
        if callable(cls) and not isinstance(cls, type):
            FUNCTIONS[name] = cls
            return cls
        if "__dataclass_fields__" not in vars(cls):
            raise InputError(f"put @container below @stored on {cls.__name__}")
        # A notebook may define its own class again; the library's names are taken.
        taken = STORED.get(name, cls)
        if is_ours(taken) and not is_ours(cls):
            raise InputError(f"'{name}' names a type of the library's; add a prefix")
        STORED[name], cls._stored_as = cls, name
        return cls

    return register


def stored_name(value: Any) -> str | None:
    """What `stored` called this value's own class, if anything."""
    return vars(type(value)).get("_stored_as")


def is_ours(code: Any) -> bool:
    """Whether a class or a function was defined in this library."""
    return str(getattr(code, "__module__", "")).startswith("jaxmargin.")
