"""How an estimator takes `X`: by scikit-learn's checks, or by the column rules."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from jaxmargin._base.containers import is_ours
from jaxmargin.data import domains, identifiers, series
from jaxmargin.data.columns import UNNAMED, is_stored_index
from jaxmargin.data.dataset import Dataset, Rows, Schema, array_schema, densely
from jaxmargin.data.features import read_table
from jaxmargin.data.frames import (
    FrameTable,
    as_frame,
    frame_table,
    has_words,
    is_frame,
    warned,
)
from jaxmargin.data.groups import NO_GROUPS, with_groups
from jaxmargin.data.tables import NUMBERS, TableOptions
from jaxmargin.data.values import as_text
from jaxmargin.errors import InputError

Column = ArrayLike | None  # A value for each row, or the name of a frame's column.


def _is_stack(X: Any) -> bool:
    try:
        return np.ndim(X) > 2
    except ValueError:
        raise InputError(
            "the rows of X must all have one shape, unless they are signals"
        ) from None


def _as_named(X: Any) -> Any:
    """What scikit-learn takes names and a width from. A stored index is no column."""
    if not is_frame(X):
        return X
    from jaxmargin.data.fields import opened

    frame, names = opened(X)
    index = [name for name in frame.columns if is_stored_index(str(name))]
    if names != frame.columns:  # They repeat.
        return X
    return (frame.drop(index) if index else frame).to_native()


def _plain_frame(table: FrameTable, keeps_empty: bool) -> Dataset | None:
    """Reads a frame as plain numbers; None if the column rules may leave one out."""
    own = table.names or ()
    marked = (identifiers.names_an_identifier(n) or is_stored_index(n) for n in own)
    are_numbers = [*table.declared.values()].count(NUMBERS) == table.width
    if not are_numbers or table.parts or own[0] in UNNAMED or any(marked):
        return None
    x = table.as_array(range(table.width))
    names = tuple(as_text(field.name, "a column's name") for field in table.fields)
    for name, values in zip(names, x.T, strict=True):
        is_empty = np.isnan(values[0]) and np.isnan(values).all()
        if (is_empty and not keeps_empty) or identifiers.counts_rows(values, name):
            return None
    kinds = [*map(domains.kind_of_type, table.stored.values())]
    schema = domains.described(Schema(n_features=len(names), names=names), x, kinds)
    return Dataset(train=Rows(x=x, source="X"), schema=schema)


class Estimator(BaseEstimator):
    """An estimator whose parameters are a learner's settings.

    Each is a dataclass, so a parameter that an old pickle lacks has its default.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_rows(
        self,
        X: Any,
        groups: Column = None,
        time: Column = None,
        *,
        is_part: bool = False,
    ) -> Dataset:
        """`X` as rows without labels, and what its features are.

        If it `is_part` of the rows, later ones may have values in an empty column.
        """
        alone = isinstance(groups, str) and groups == NO_GROUPS
        group_name, time_name = (
            c if isinstance(c, str) else None for c in (groups, time)
        )
        by_name = time_name is not None or (group_name is not None and not alone)
        if by_name and (series.is_nested(X) or not is_frame(X)):
            raise InputError("groups and time can name a column only of a data frame")
        if (is_frame(X) or has_words(X)) and not series.is_nested(X):
            table = frame_table(X, "X")
            validate_data(self, _as_named(X), skip_check_array=True)
            # Groups that are given outrank any identifier.
            other = None if groups is None else NO_GROUPS
            options = TableOptions(group=group_name or other, time=time_name)
            read = None if by_name else _plain_frame(table, is_part)
            read = read or warned(read_table(table, options))
        else:
            read = self._array_rows(X)
        groups = None if group_name is not None and not alone else groups
        rows = with_groups(read.train, groups, time if time_name is None else None)
        return dataclasses.replace(read, train=rows)

    def _array_rows(self, X: Any) -> Dataset:
        """Reads an array of numbers, or a list of series."""
        invariance = self.get_params().get("invariance")
        if invariance != "image" and series.is_ragged(X, invariance == "signal"):
            read = series.read_series(X, "X")
            validate_data(self, read.train.x, skip_check_array=True)
            return read
        shape = None
        if self._takes_stacks() and _is_stack(X):
            shape, X = (
                array_schema(np.shape(X)).image_shape,
                np.reshape(X, (len(X), -1)),
            )
        x = validate_data(self, densely(X, "X"), ensure_all_finite=False)
        schema = Schema(n_features=x.shape[1], image_shape=shape)
        return Dataset(train=Rows(x=x, source="X"), schema=schema)

    def _takes_stacks(self) -> bool:
        """Whether a row of `X` may have several axes."""
        return False

    def _new_rows(self, X: Any, schema: Schema) -> Any:
        """Checks `X` as scikit-learn asks. A frame is left for `rows_like` to match."""
        if schema.signal_shape and series.is_nested(X):
            return X
        is_table = is_frame(X) or has_words(X)
        if is_table or schema.levels or schema.formats:
            # A frame need not have the columns that training left out.
            named, trained = _as_named(X), getattr(self, "feature_names_in_", ())
            given = getattr(named, "column_names", getattr(named, "columns", trained))
            if not (schema.positions and {*given} < {*trained}):
                validate_data(self, named, reset=False, skip_check_array=True)
            return X if is_table else as_frame(densely(X, "X"))
        X = series.fitted_to(X, schema)
        if (self._takes_stacks() or schema.resamples) and _is_stack(X):
            own = schema.signal_shape or schema.image_shape or (schema.n_features,)
            if array_schema(np.shape(X)) != array_schema((0, *own)):
                raise InputError(f"X has rows of {np.shape(X)[1:]}, and not of {own}")
            X = np.reshape(X, (len(X), -1))
        X = validate_data(self, densely(X, "X"), reset=False, ensure_all_finite=False)
        return X if schema.positions is None else X[:, schema.positions]

    def _parameters(self) -> dict[str, Any]:
        """Returns the library's own parameters, without any that a subclass added."""
        own: Any = next(kind for kind in type(self).__mro__ if is_ours(kind))
        return {name: getattr(self, name) for name in own._get_param_names()}
