"""How an estimator takes `X`: by scikit-learn's checks, or by the column rules."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from jaxmargin._base.containers import is_ours
from jaxmargin.data import domains
from jaxmargin.data.dataset import Dataset, Rows, Schema, array_schema, densely
from jaxmargin.data.frames import is_frame, is_plain, may_have_identifiers, read_frame
from jaxmargin.data.groups import NO_GROUPS, with_groups
from jaxmargin.data.tables import TableOptions
from jaxmargin.data.values import as_text
from jaxmargin.errors import InputError

Column = ArrayLike | None  # A value for each row, or the name of a frame's column.


def _is_stack(X: Any) -> bool:
    try:
        return np.ndim(X) > 2
    except ValueError:
        raise InputError(
            "the rows of X must all have one shape; cut or resample them"
        ) from None


def _flat(X: Any) -> Any:
    return np.reshape(X, (len(X), -1))


class Estimator(BaseEstimator):
    """An estimator whose parameters are a learner's settings.

    Each is a dataclass, so a parameter that an old pickle lacks has its default.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _training_rows(
        self, X: Any, groups: Column = None, time: Column = None
    ) -> Dataset:
        """`X` as rows without labels, and what its features are."""
        alone = isinstance(groups, str) and groups == NO_GROUPS
        group_name, time_name = (
            c if isinstance(c, str) else None for c in (groups, time)
        )
        by_name = time_name is not None or (group_name is not None and not alone)
        if by_name and not is_frame(X):
            raise InputError("groups and time can name a column only of a data frame")
        read = None if by_name else self._plain_rows(X)
        if read is None:
            validate_data(self, X, skip_check_array=True)
            # Groups that are given outrank any identifier.
            other = None if groups is None else NO_GROUPS
            options = TableOptions(group=group_name or other, time=time_name)
            read = read_frame(X, "X", options)
        groups = None if group_name is not None and not alone else groups
        rows = with_groups(read.train, groups, time if time_name is None else None)
        return dataclasses.replace(read, train=rows)

    def _plain_rows(self, X: Any) -> Dataset | None:
        """Reads `X` as plain numbers; None if it is a frame that needs the rules."""
        if is_frame(X) and not is_plain(X):
            return None
        names, shape = None, None
        if hasattr(X, "columns"):  # scikit-learn notes only names that are text.
            names = tuple(as_text(name, "a column's name") for name in X.columns)
        if self._takes_stacks() and _is_stack(X):
            shape, X = array_schema(np.shape(X)).image_shape, _flat(X)
        x = validate_data(self, densely(X, "X"), ensure_all_finite=False)
        schema = Schema(n_features=x.shape[1], names=names, image_shape=shape)
        if names and is_frame(X):
            if may_have_identifiers(names, x):
                return None
            kinds = [domains.kind_of_type(dtype.kind) for dtype in X.dtypes]
            schema = domains.described(schema, x, kinds)
        return Dataset(train=Rows(x=x, source="X"), schema=schema)

    def _takes_stacks(self) -> bool:
        """Whether a row of `X` may have several axes."""
        return False

    def _new_rows(self, X: Any, schema: Schema) -> Any:
        """Checks `X` as scikit-learn asks. A frame is left for `rows_like` to match."""
        if is_frame(X):
            # It need not have the columns that training left out.
            trained = getattr(self, "feature_names_in_", ())
            if not (schema.positions and {*X.columns} < {*trained}):
                validate_data(self, X, reset=False, skip_check_array=True)
            return X
        if schema.levels or schema.formats:
            raise InputError(
                "it was fitted on categories, units or dates, so X must be a data frame"
            )
        if self._takes_stacks() and _is_stack(X):
            own = schema.signal_shape or schema.image_shape or (schema.n_features,)
            if array_schema(np.shape(X)) != array_schema((0, *own)):
                raise InputError(f"X has rows of {np.shape(X)[1:]}, and not of {own}")
            X = _flat(X)
        X = validate_data(self, densely(X, "X"), reset=False, ensure_all_finite=False)
        return X if schema.positions is None else X[:, schema.positions]

    def _parameters(self) -> dict[str, Any]:
        """Returns the library's own parameters, without any that a subclass added."""
        own: Any = next(kind for kind in type(self).__mro__ if is_ours(kind))
        return {name: getattr(self, name) for name in own._get_param_names()}
