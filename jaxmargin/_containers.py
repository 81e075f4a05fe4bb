"""Frozen, keyword-only dataclasses that are pytrees."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar, dataclass_transform

import jax

T = TypeVar("T")

STORED: dict[str, type] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
def container(cls: type[T]) -> type[T]:
    """Makes a class a pytree whose fields are leaves, unless marked `static`."""
    frozen = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
    return jax.tree_util.register_dataclass(frozen)


def static(default: T) -> T:
    """Marks a field as part of the tree's structure, so jit does not trace it."""
    field: Any = dataclasses.field(default=default, metadata={"static": True})
    return field


def stored(name: str) -> Callable[[type[T]], type[T]]:
    """Lets model files hold a dataclass, under a name that is part of their format.

    If the class has a `validate` method, saving and loading call it.
    """

    def register(cls: type[T]) -> type[T]:
        STORED[name] = cls
        return cls

    return register
