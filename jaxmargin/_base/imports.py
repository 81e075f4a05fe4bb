"""Finding what a user names as "module:object"."""

import pkgutil
from collections.abc import Collection
from types import ModuleType
from typing import Any

from jaxmargin.errors import InputError


def is_path(text: object) -> bool:
    """Whether a value looks like "module:object"."""
    module, _, name = text.partition(":") if isinstance(text, str) else ("", "", "")
    return all(part.isidentifier() for part in f"{module}.{name}".split("."))


def module_of(path: str) -> ModuleType:
    """Imports the module of "module:object"."""
    module, _, name = path.partition(":")
    try:
        return pkgutil.resolve_name(f"{module}:")
    except ModuleNotFoundError as error:
        # A module that the user's own code lacks keeps its traceback.
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"there is no module '{error.name}' on Python's path, for {path}"
            + f"; try {module[:-3]}:{name}" * module.endswith(".py")
        ) from None


def choice_or_function(setting: str, value: Any, choices: Collection[str]) -> Any:
    """One of the choices, or a function; "module:object" is imported."""
    if callable(value) or (isinstance(value, str) and value in choices):
        return value
    if not is_path(value):
        raise InputError(
            f"{setting} must be one of {', '.join(choices)}; or a function, such as "
            f"mylab:mine for mine in mylab.py; got {value!r}"
        )
    module, _, name = value.partition(":")
    if not callable(found := getattr(module_of(value), name, None)):
        raise InputError(f"{module} has no function called {name}, for {setting}")
    return found
