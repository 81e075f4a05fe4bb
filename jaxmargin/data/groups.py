"""The groups and the times by which rows are held out, as a user gives them."""

import dataclasses
import warnings

import numpy as np
from numpy.typing import ArrayLike

from jaxmargin.data.dataset import Rows, decoded, one_for_each, unlabelled
from jaxmargin.errors import InputError

NO_GROUPS = "none"


def with_groups(rows: Rows, groups: ArrayLike | None, time: ArrayLike | None) -> Rows:
    """The rows with any of these that are given, each checked to have every value.

    With the groups "none", each row stands alone.
    """
    if isinstance(groups, str) and groups == NO_GROUPS:
        rows = dataclasses.replace(rows, groups=np.full(len(rows.x), np.nan))
    elif (names := one_for_each(groups, "groups", rows.x, rows.source)) is not None:
        if names.dtype.kind in "SO":
            names = np.array([*map(str, decoded(names, f"{rows.source}, groups"))])
        names = names if names.dtype.kind in "biuf" else names.astype(str)
        rows = dataclasses.replace(rows, groups=names)
        refuse_gaps(rows, names, "group")
    if (when := one_for_each(time, "times", rows.x, rows.source)) is not None:
        rows = dataclasses.replace(rows, time=_as_times(when, rows.source))
        refuse_gaps(rows, rows.time, "time")
    return rows


def _as_times(values: np.ndarray, source: str) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return values
    try:
        with warnings.catch_warnings(action="ignore"):  # Zones are converted to UTC.
            dates = values if values.dtype.kind in "mM" else values.astype("M8[us]")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{source}: times must be numbers, dates, or text like 2024-01-31; {error}"
        ) from None
    return np.where(np.isnat(dates), np.nan, dates.astype(np.int64))


def refuse_gaps(rows: Rows, values: np.ndarray | None, name: str) -> None:
    """Names the first row whose value, such as its group, is missing."""
    if values is not None and (missing := unlabelled(values)).any():
        raise InputError(f"{rows.place(int(missing.argmax()))}: the {name} is missing")
