"""Checkpoints: the state of a run by field name, with what the run was made from.

A checkpoint is an .npz. Its `header` is JSON, with `format`, `version`, `inputs` and
the plan's `choices`. Every other array is a leaf of the state, named by its path:
`state.model.vectors`.
"""

import collections
import hashlib
import json
import os
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxmargin._base.arrays import is_key
from jaxmargin.errors import InputError, TrainingWarning, check_number
from jaxmargin.fitting.record import Learner
from jaxmargin.fitting.splits import Split, split_for
from jaxmargin.io.files import write_atomically
from jaxmargin.io.fingerprints import describe, differences, kind_of, to_host
from jaxmargin.io.migrations import BEGAN, Saved, as_todays, completed, taken_literally
from jaxmargin.io.readers.arrays import read_versioned

T = TypeVar("T")

FORMAT = "jaxmargin checkpoint"
FORMAT_VERSION = 3

_MOST_DIFFERENCES = 3
_IF_EARLIER = (
    ". An earlier release began it, so if the call is the same, add literal=True to "
    "load_data, Dataset and make_folds"
)


class Checkpoint:
    """A file that holds the last state of a run, so that the run can be resumed.

    Give one to `jaxmargin.fit` or `sweep.run`; or call `restore` and `save` in a loop
    of your own. The file is always whole or absent. In a `with` block, Ctrl-C writes
    the latest state. Of several processes, all read it and the first writes it.

    Args:
      path: The file.
      seconds: The least time between two writes.
      inputs: What the run is made from, besides the inputs that `restore` is given.
      resume: If False, a file that is already there is not read.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        seconds: float = 10.0,
        inputs: Mapping[str, Any] | None = None,
        resume: bool = True,
    ) -> None:
        self.path = Path(path).expanduser()
        self._seconds = check_number("the seconds between checkpoints", seconds)
        self._defaults: set[str] = set()
        self._inputs = describe(inputs or {}, self._defaults)
        self._choices: dict[str, Any] = {}
        self._resume = resume
        self._written = time.monotonic()
        self._unwritten: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self.flush()

    def expect(self, **inputs: Any) -> None:
        """Adds to the run's inputs, and refuses a file at once if it has others.

        Args:
          **inputs: Some of the data and settings. More may follow in `restore`.

        Raises:
          InputError: The file is damaged, or is of a run with other inputs.
        """
        self._read(inputs, complete=False)

    def choices(self) -> dict[str, Any]:
        """What the saved run's plan chose, so that its trials need not run again.

        They might also end otherwise, on another machine or in a later release.

        Returns:
          The settings by name; none if there is no saved run. Call `expect` first.
        """
        return self._open().choices

    def settle(self, choices: Mapping[str, Any]) -> None:
        """Notes what this run's plan chose, to be written with each state.

        Args:
          choices: Settings by name, as in `Plan.choices`.
        """
        self._choices = dict(choices)

    @property
    def began_earlier(self) -> bool:
        """Whether the file is of a run that a release before 0.2 began.

        Such a run goes on with its own split and scaling, as `literal` rows get them.
        """
        return BEGAN in self._inputs or BEGAN in self._open().inputs

    def own_split(
        self, split: Split, learner: Learner, settings: Mapping[str, Any]
    ) -> Split:
        """The split and the scaling that the saved run began with.

        Args:
          split: From `fitting.split_for`.
          learner: The record that it was made for.
          settings: The settings that it was made for.

        Returns:
          The same; made again from literal rows if the run `began_earlier`.
        """
        if split.dataset.literal or not (split.request and self.began_earlier):
            return split
        return split_for(
            learner, taken_literally(split.dataset), settings, **split.request
        )

    def order_of_settings(self) -> list[str]:
        """The order of a saved sweep's axes, by which its lanes are numbered.

        Returns:
          The names of its settings; none if there is no saved sweep.
        """
        saved, prefix = self._open().inputs, "settings.0."
        return [name.removeprefix(prefix) for name in saved if name.startswith(prefix)]

    def restore(self, state: T, /, **inputs: Any) -> T:
        """Takes up the saved run, if there is one.

        Args:
          state: Any pytree, such as `init` returns. It gives the names and shapes.
          **inputs: Data and settings, which must equal those of the saved run.

        Returns:
          The saved state, or `state` itself if there is none.

        Raises:
          InputError: The file is damaged, or is of a run with other inputs.
        """
        if (arrays := self._read(inputs)) is None:
            return state
        leaves = [self._leaf(arrays, *named) for named in name_leaves(state).items()]
        return jax.tree.unflatten(jax.tree.structure(state), leaves)

    def restore_arrays(self, field: str) -> dict[str, np.ndarray]:
        """Reads a dict of arrays whose keys are not known beforehand.

        Args:
          field: The field of the saved state that held the dict.

        Returns:
          The arrays by key; none if there is no saved run.
        """
        prefix, arrays = f"state.{field}.", self._read({}) or {}
        return {
            name.removeprefix(prefix): array
            for name, array in arrays.items()
            if name.startswith(prefix)
        }

    @property
    def is_due(self) -> bool:
        """Whether `save` would write now. A costly state need not be made sooner."""
        return time.monotonic() - self._written >= self._seconds

    def save(self, state: Any) -> None:
        """Writes a state, unless the last write was less than `seconds` ago.

        Args:
          state: Any pytree of arrays and numbers.
        """
        if jax.process_index() == 0:
            self._unwritten = jax.tree.map(lambda leaf: leaf, state)
            if self.is_due:
                self._write(self._unwritten)

    def flush(self) -> None:
        """Writes the latest state that `save` was given, if it has not done so."""
        if self._unwritten is not None:
            self._write(self._unwritten)

    def _write(self, state: Any) -> None:
        header = {"format": FORMAT, "version": FORMAT_VERSION, "inputs": self._inputs}
        header["choices"] = self._choices
        arrays: dict[str, Any] = jax.tree.map(to_host, name_leaves(state))
        try:
            with write_atomically(self.path) as file:
                np.savez(file, allow_pickle=False, header=json.dumps(header), **arrays)
        except OSError as error:
            kept = "; the one before it is whole" * self.path.exists()
            raise OSError(
                f"cannot write the checkpoint {self.path}: {error.strerror}{kept}"
            ) from error
        self._written, self._unwritten = time.monotonic(), None

    def _read(
        self, inputs: Mapping[str, Any], complete: bool = True
    ) -> dict[str, np.ndarray] | None:
        """The file's arrays, once its inputs are seen to be this run's."""
        self._inputs |= describe(inputs, self._defaults)
        found = self._resume and self.path.exists()
        _check_processes_agree(self._inputs, found)
        if not found:
            return None
        file = self._open()
        saved = file.inputs
        if BEGAN in saved:
            self._inputs[BEGAN] = saved[BEGAN]
        if not complete:
            saved = {name: saved[name] for name in saved.keys() & self._inputs}
        if changes := differences(saved, self._inputs, self._defaults):
            raise InputError(
                f"{self.path} is from another run: "
                + "; ".join(changes[:_MOST_DIFFERENCES])
                + _IF_EARLIER * (BEGAN in saved and "--seed" not in saved)
            )
        if file.outdated and complete:
            self._resume = False
            warnings.warn(
                f"{self.path} has lanes that an earlier release trained in another "
                "way, so they are all trained again",
                TrainingWarning,
                stacklevel=3,
            )
            return None
        return file.arrays

    def _open(self) -> Saved:
        if not (self._resume and self.path.exists()):
            return Saved(inputs={}, choices={}, arrays={})
        header, arrays = read_versioned(
            self.path, "a checkpoint", FORMAT, FORMAT_VERSION
        )
        inputs, choices = header.get("inputs"), header.get("choices", {})
        if not (isinstance(inputs, dict) and isinstance(choices, dict)):
            raise InputError(f"{self.path} is damaged: its header has no inputs")
        saved = Saved(inputs=inputs, choices=choices, arrays=arrays)
        if (version := int(header["version"])) == FORMAT_VERSION:
            return saved
        return as_todays(saved, version, self._inputs)

    def _leaf(self, arrays: dict[str, np.ndarray], name: str, like: Any) -> Any:
        saved, wanted = arrays.get(name), to_host(like)
        if BEGAN in self._inputs:
            saved = completed(name, saved, wanted)
        if saved is None:
            raise InputError(f"{self.path} is from another run: it has no {name}")
        text = saved.dtype.kind == wanted.dtype.kind == "U"
        if saved.shape != wanted.shape or not (text or saved.dtype == wanted.dtype):
            raise InputError(
                f"{self.path} is from another run: {name} was {kind_of(saved)} and is "
                f"now {kind_of(wanted)}"
            )
        return filled(like, saved)


def filled(like: Any, saved: np.ndarray) -> Any:
    """A saved array, as a leaf of the same kind as `like`."""
    if is_key(like):
        impl = jax.random.key_impl(like)
        return jax.random.wrap_key_data(jax.device_put(saved), impl=impl)
    if isinstance(like, jax.Array):
        return jax.device_put(saved)
    return saved if isinstance(like, np.ndarray) else type(like)(saved.item())


def name_leaves(tree: Any) -> dict[str, Any]:
    """A pytree's leaves in order, each under a name made of the fields above it.

    How optax nests and orders its states is left out. Adam's first moment is
    `opt_state.mu` in any chain or wrapper, and a second `count` is `opt_state.count#2`.
    """
    named = {}
    seen: collections.Counter[str] = collections.Counter()

    def visit(node: Any, name: str, outside: str | None) -> None:
        children, structure = jax.tree.flatten_with_path(node, lambda n: n is not node)
        if jax.tree_util.treedef_is_leaf(structure) and children:
            seen[name] += 1
            named[name if seen[name] == 1 else f"{name}#{seen[name]}"] = node
            return
        if _is_optax(node):
            outside = name if outside is None else outside
            name = outside
        for path, child in children:
            if isinstance(node, tuple | list) and _is_chain(node):
                visit(child, name, outside)
            else:
                field = jax.tree_util.keystr(path, simple=True)
                visit(child, f"{name}.{field}", outside)

    visit(tree, "state", None)
    return named


def _check_processes_agree(inputs: dict[str, Any], found: bool) -> None:
    if jax.process_count() == 1:
        return
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).digest()
    everyone = multihost_utils.process_allgather(np.array([found, *digest], np.uint8))
    if np.ptp(everyone[:, 1:], axis=0).any():
        raise InputError("the processes were given different data or settings")
    if np.ptp(everyone[:, 0]):
        raise InputError("only some of the processes can see the checkpoint")


def _is_optax(node: Any) -> bool:
    return type(node).__module__.partition(".")[0] == "optax"


def _is_chain(node: tuple[Any, ...] | list[Any]) -> bool:
    """Whether this is a plain tuple of optax states, as `optax.chain` makes."""
    return type(node) in (tuple, list) and all(
        _is_optax(item) or _is_chain(item) for item in node
    )
