"""Finding a table's columns: by name, by position, or as a model had them."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Sequence

from jaxmargin.data import identifiers, kinds
from jaxmargin.data.dataset import Schema
from jaxmargin.data.groups import NO_GROUPS
from jaxmargin.data.readings import Remarks
from jaxmargin.data.tables import CATEGORIES, Cells, Table, TableOptions
from jaxmargin.data.values import MISSING, is_number, is_word, whole_number
from jaxmargin.errors import InputError

UNNAMED = "", "Unnamed: 0"  # What pandas and R leave above their row numbers.

LABEL_NAMES = ("label", "class", "target")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Roles:
    """What a table's columns are for, by their positions.

    `identifiers` would have been features. `owner` is the one, ignored or not, that
    says whose each row is.
    """

    features: list[int]
    label: int | None
    weight: int | None
    categorical: set[int]
    declares_classes: bool
    numeric: set[int]
    kept: list[int]
    group: int | None
    time: int | None
    identifiers: list[int]
    owner: int | None


def is_stored_index(name: str) -> bool:
    """Whether this is the name under which pandas or Dask stores an unnamed index."""
    return name.startswith(("__index_level_", "__null_dask_index__"))


def as_position(name: str) -> int | None:
    """The position that an option's value gives, if it is one."""
    if re.fullmatch(r"-?[0-9]+", name):
        return int(name)
    return {"first": 0, "last": -1}.get(name)


class Finder:
    """Finds columns by their names, or else by their positions."""

    def __init__(self, names: Sequence[str] | None, width: int, source: str) -> None:
        self.names, self.width, self.source = names or (), width, source
        self.exact = collections.defaultdict(list)
        self.folded = collections.defaultdict(list)
        for j, name in enumerate(self.names):
            self.exact[name].append(j)
            self.folded[name.casefold()].append(j)

    def places(self, name: str) -> list[int]:
        """The columns of that name, or else of that name in other capitals."""
        name = unicodedata.normalize("NFC", name)
        return self.exact.get(name) or self.folded.get(name.strip().casefold(), [])

    def find(self, name: str, option: str) -> int:
        """The one column that an option's value stands for."""
        if len(found := self.places(name)) == 1:
            return found[0]
        if found:
            raise InputError(
                f"`{option}`: {self.source} has {len(found)} columns named '{name}'; "
                "give a position"
            )
        position = as_position(name)
        if position is not None and -self.width <= position < self.width:
            return position % self.width
        shown = ", ".join(f"'{own}'" for own in self.names[:12])
        more = f" and {len(self.names) - 12} more" * (len(self.names) > 12)
        listed = f"it has columns {shown}{more}" if self.names else "no header"
        raise InputError(
            f"`{option}`: {self.source} has no column '{name}' ({listed}; positions "
            f"run from 0 to {self.width - 1})"
        )


def choose_columns(
    table: Table, options: TableOptions, like: Schema | None, remarks: Remarks
) -> Roles:
    """Gives each column its role. An option outranks what the table declares, and
    that outranks a guess."""
    finder = Finder(table.names, table.width, table.source)

    def find(option: str, name: str | None, otherwise: int | None = None) -> int | None:
        try:
            return otherwise if name is None else finder.find(name, option)
        except InputError:
            if like is None or option not in ("ignore", "group"):
                raise
            return None  # New rows need not have what training set aside.

    def every(option: str, names: Sequence[str]) -> set[int]:
        found = {find(option, name) for name in names if name not in table.parts}
        found |= {j for name in names for j in table.parts.get(name, ())}
        return {j for j in found if j is not None}

    label = find("label", options.label, table.label)
    weight = find("weight", options.weight, table.weight)
    kept = [finder.find(name, "keep") for name in options.keep]
    group = find("group", None if options.group == NO_GROUPS else options.group)
    time, numeric = find("time", options.time), set()
    for option, j in (("group", group), ("time", time)):
        if j is not None and j == label:
            raise InputError(f"`{option}` names {table.describe([j])}, the label")
    ignored = every("ignore", options.ignore) | {*table.aside}
    aside = ignored | {weight, group}
    named: dict[int, Cells] = {}
    free = [j for j in range(table.width) if j not in aside and j != label]
    unnamed = 0 in free and any(name in UNNAMED for name in finder.names[:1])
    if like is not None:
        # Without a header, a column that is only kept may be one more than the model's.
        spare = {*kept, *[0] * unnamed}
        features, label = _match(table, finder, like.columns(), free, label, spare)
        categorical = {features[j] for j in like.categories()}
    else:
        categorical = every("categorical", options.categorical)
        categorical |= {j for j, kind in table.declared.items() if kind == CATEGORIES}
        numeric = every("numeric", options.numeric)
        categorical -= numeric
        if (
            unnamed
            and 0 not in categorical | numeric
            and kinds.are_row_names(table.head(0))
        ):
            note = "left out the first column, which has no name, as row numbers"
            remarks.notes.append(note)
            free, unnamed = free[1:], False
        spread = {j for own in table.parts.values() for j in own}
        indices = [j for j in free if table.names and is_stored_index(table.names[j])]
        if options.earlier_rules:
            free = [j for j in free if j not in spread]
        elif indices := [j for j in indices if j not in categorical | numeric]:
            remarks.tell(f"left out {table.describe(indices)}, as pandas' row numbers")
            free = [j for j in free if j not in indices]
        if label is None and free and table.is_file:
            unused = [j for j in free if j not in (*kept, time) and j not in spread]
            unused = unused or free
            label = _guess_label(table, unused, options.labelled, unnamed)
        features = [j for j in free if j != label and j not in kept]
        if not options.literal:
            unread = ignored - {label}
            named = _identifiers(table, ({*features} - categorical - numeric) | unread)
        features = [j for j in features if j not in named]
    if not features:
        others = f" and the identifier {table.describe([*named])}" * bool(named)
        raise InputError(
            f"{table.source} has no feature columns besides the label{others}"
        )
    return Roles(
        features=features,
        label=label,
        weight=weight,
        categorical=categorical & {*features},
        declares_classes=label in categorical,
        numeric=numeric,
        kept=kept,
        group=group,
        time=time,
        identifiers=[j for j in named if j not in aside],
        owner=identifiers.owner(named),
    )


def _identifiers(table: Table, columns: set[int]) -> dict[int, Cells]:
    """Returns those of the columns that are identifiers, with their text."""
    names = table.names or ()
    named = [
        j
        for j, name in enumerate(names)
        if j in columns and identifiers.names_an_identifier(name)
    ]
    texts = sorted(table.texts(named).items())
    return {
        j: cells for j, cells in texts if identifiers.is_identifier(names[j], cells)
    }


def _guess_label(
    table: Table, free: list[int], labelled: bool, first_is_unnamed: bool
) -> int | None:
    """The column named as a label, or else the last; see `load_data` for the rest."""
    named = [j for j in free if table.names and table.names[j].lower() in LABEL_NAMES]
    if len(named) == 1:
        return named[0]
    if not labelled:
        text = [j for j in free if kinds.are_words(table.head(j))]
        return text[0] if len(text) == 1 else None
    filled = (
        j for j in free[::-1] if any(table.head(j)) or any(table.texts([j])[j].words)
    )
    last = next(filled, free[-1])
    given = [cell for cell in table.head(last) if cell.lower() not in MISSING]
    measured = any(is_number(c) and whole_number(c) is None for c in given)
    # Some published files give no name to their classes, which come first.
    if first_is_unnamed and measured and all(map(is_word, table.head(0))):
        return 0
    # Series of different lengths are padded with gaps, and have their classes first.
    gaps = len(table.head(last)) - len(given)
    varies = 2 * len({*given}) > len(given) or not given
    is_padding = not table.names and gaps > len(given) and (measured or varies)
    is_quantity = gaps and measured and varies and len(given) > 2
    if (is_padding or is_quantity) and all(map(is_number, given)):
        raise InputError(
            f"{table.source}: {table.describe([last])}, the last, has numbers and "
            "gaps, and does not look like classes; name the label with `label`, as "
            "`label=0` does the first column"
        )
    return last


def _match(
    table: Table,
    finder: Finder,
    like: Schema,
    free: list[int],
    label: int | None,
    spare: set[int],
) -> tuple[list[int], int | None]:
    """The columns that hold `like`'s features, and its label if that is there too."""
    if table.names and like.names:
        return _match_names(table, finder, like, label)
    if len(free) == like.n_features:
        return free, label
    positions, place = like.positions, like.label_position
    if positions and table.width == like.n_columns and label in (None, place):
        return list(positions), place
    if len(rest := [j for j in free if j not in spare]) == like.n_features:
        return rest, label
    lacks_label = table.width + 1 == like.n_columns and label is None
    if positions and lacks_label and place is not None:
        return [j - (j > place) for j in positions], None
    if not table.is_file:
        raise InputError(
            f"{table.source} has {len(free)} features, but the model takes "
            f"{like.n_features}"
        )
    raise InputError(
        f"{table.source} has {len(free)} columns for {like.n_features} features; "
        "set others aside with `label` or `ignore`"
    )


def _match_names(
    table: Table, finder: Finder, like: Schema, label: int | None
) -> tuple[list[int], int | None]:
    names = like.names or ()
    theirs = {*names, like.label_name}

    def places(name: str) -> list[int]:  # It may have been typed in other capitals.
        found = finder.places(name)
        return [
            j for j in found if finder.names[j] == name or finder.names[j] not in theirs
        ]

    found = {name: places(name) for name in names}
    if absent := [name for name in found if not found[name]]:
        if not table.is_file:
            raise InputError(
                f"{table.source} lacks the columns {', '.join(absent[:12])}"
            )
        listed = ", ".join(f"'{name}'" for name in absent[:12])
        raise InputError(
            f"{table.source} lacks {len(absent)} of the training columns: {listed}"
        )
    if label is None and like.label_name is not None and like.label_name not in found:
        label = next(iter(places(like.label_name)), None)
    if all(len(found[name]) == n for name, n in collections.Counter(names).items()):
        # Repeated names are matched in the order that they come.
        queues = {name: iter(own) for name, own in found.items()}
        return [next(queues[name]) for name in names], label
    positions = (like.positions or ()) if table.width == like.n_columns else ()
    if tuple(finder.names[j] for j in positions) == names:
        return list(positions), like.label_position if label is None else label
    raise InputError(f"{table.source} repeats the name of a training column")
