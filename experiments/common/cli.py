"""What every script's `main` does: absl flags in, one-line errors out.

A script declares its options once, as a dataclass. `main` turns the fields into flags
of a private `FlagValues`, so scripts never clash and notebooks need no flags at all. A
training script's options inherit its learner's settings.
"""

import atexit
import contextlib
import dataclasses
import functools
import gc
import io
import logging
import os
import re
import sys
import traceback
import types
import typing
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax
from absl import flags
from tqdm import tqdm

from jaxmargin._base.progress import LOGGER as PROGRESS
from jaxmargin.errors import InputError, TrainingWarning, check_count
from jaxmargin.experiments.common import compile_cache, flag_files
from jaxmargin.experiments.common.interrupts import interruptible
from jaxmargin.io.migrations import DROPPED_INPUTS

T = TypeVar("T")

_DEFINERS: dict[Any, Callable[..., Any]] = {
    bool: flags.DEFINE_bool,
    float: flags.DEFINE_float,
    int: flags.DEFINE_integer,
    str: flags.DEFINE_string,
    Sequence[str]: flags.DEFINE_list,
}


def flag(default: T, help: str, *, repeats_run: bool = True) -> T:
    """Declares a field of a script's options, and whether its flag file has it."""
    metadata = {"help": help, "repeats_run": repeats_run}
    field: Any = dataclasses.field(default=default, metadata=metadata)
    return field


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutputFlags:
    """Where a run's results go."""

    out: str | None = flag(
        None,
        "The folder for results; by default a new one in runs/.",
        repeats_run=False,
    )
    overwrite: bool = flag(
        False, "Replace the results that --out already holds.", repeats_run=False
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class PageFlags:
    """What a run's page may show. A learner's setting of this name takes it over."""

    examples: int = flag(
        0,
        "Above 0, report.html may show single rows and rare values. A prototype model "
        "also keeps so many training rows for each prototype, in its file.",
        repeats_run=False,
    )

    def asks_for_rows(self) -> bool:
        """Checks the flag, and says whether it is above 0."""
        return check_count("examples", self.examples, 0) > 0


def progress_bar(
    total: int, unit: str, done: int = 0, shown: bool = True, **more: Any
) -> tqdm:
    """Without a terminal, it redraws seldom, so that a log file stays short."""
    pause = 0.1 if sys.stderr.isatty() else 10
    return tqdm(
        total=total,
        unit=unit,
        initial=done,
        mininterval=pause,
        disable=not shown,
        **more,
    )


@contextlib.contextmanager
def showing_lanes(shown: bool = True) -> Iterator[Callable[[int, int], None]]:
    """Yields a `progress` for `sweep.run`, which draws a bar from its first call."""
    bars: list[tqdm] = []

    def advance(done: int, total: int) -> None:
        if not bars:
            bars.append(stack.enter_context(progress_bar(total, "lane", done, shown)))
        bars[0].total = total
        bars[0].update(done - bars[0].n)

    with contextlib.ExitStack() as stack:
        yield advance


def log(message: str) -> None:
    """Tells the user something that is not a result."""
    tqdm.write(with_flags(message), sys.stderr)  # It steps around a progress bar.


def with_flags(message: str) -> str:
    """The library names an argument in backticks, and a script names its flag."""

    def flag_for(found: re.Match[str]) -> str:
        name, value = found.groups()
        if value in (None, "True", "False"):
            return f"--{'no' * (value == 'False')}{name}"
        return f"--{name}=" + value.strip("'")

    return re.sub(r"`([a-z_]+)(?:=([^`\s]+))?`", flag_for, message)


@contextlib.contextmanager
def _listening(
    logger: logging.Logger, handler: logging.Handler, level: int
) -> Iterator[None]:
    before, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)
        logger.propagate = propagate


def showing_logs() -> contextlib.AbstractContextManager[None]:
    """Passes on what the library says that it is doing."""
    logger = logging.getLogger("jaxmargin")
    return _listening(logger, logging.StreamHandler(), logging.INFO)


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """Draws a bar for a learner that has no epochs, from what it reports."""

    class Drawing(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.args:
                bar.desc, bar.n, bar.total = record.args
            else:
                bar.set_postfix_str(record.getMessage(), refresh=False)
            bar.last_print_n = bar.n  # Each task counts from 0 again.
            bar.update(0)

    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}{postfix}]"
    with (
        progress_bar(1, "step", desc="Training", bar_format=layout, miniters=0) as bar,
        _listening(PROGRESS, Drawing(), logging.DEBUG),
    ):
        yield
        bar.n = bar.total


def main_for(*script: Any, **more: Any) -> Callable[..., int]:
    """A script's `main(argv)`: `main`, with its other arguments filled in."""
    return functools.partial(main, *script, **more)


def main(
    run: Callable[[T], object],
    options_type: type[T],
    doc: str | None,
    argv: Sequence[str] | None = None,
    *,
    cache_compilations: bool = True,
    options_for: Callable[[Any], type[T]] | None = None,
) -> int:
    """Parses the flags, calls `run` with them, and returns the exit status.

    With `options_for`, the other flags depend on the value of --learner.
    """
    argv = list(sys.argv[1:] if argv is None else argv)
    gc.set_threshold(100_000, 50, 100)  # Tracing makes many objects, and few cycles.
    atexit.register(gc.freeze)  # Nor is it worth looking for cycles on the way out.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Not every console can show θ. A pipe gets each result as soon as it is known.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        with interruptible():
            argv = flag_files.expand(argv)
            if options_for is not None:
                options_type = options_for(_learner_flag(options_type, argv))
            values = _define_flags(options_type)
            if {"--help", "-h", "--helpfull", "--helpshort"} & set(argv):
                print(_help(doc, values))
                return 0
            argv = [each for each in argv if not _has_gone(each, values)]
            if extra := values(["jaxmargin", *argv])[1:]:
                raise flags.Error(
                    f"'{extra[0]}' is not a flag; flags look like --name=value"
                )
            if cache_compilations:
                compile_cache.turn_on()
            with warnings.catch_warnings():
                warnings.simplefilter("always", TrainingWarning)
                warnings.showwarning = functools.partial(_show_warning, set())
                run(options_type(**values.flag_values_dict()))
            sys.stdout.flush()
    except flags.Error as error:
        return _fail(f"{error} (see --help)", 2)
    except BrokenPipeError:  # The reader, such as `head`, has what it wanted.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except MemoryError as error:
        return _fail(f"out of memory: {error}".removesuffix(": "), 1)
    except Exception as error:
        in_xla = isinstance(error, jax.errors.JaxRuntimeError)
        if in_xla and getattr(error, "error_code_string", "") == "RESOURCE_EXHAUSTED":
            return _fail(f"out of memory: {error}", 1)
        if not jax.distributed.is_initialized():
            raise
        if not in_xla:  # A broken connection is XLA's to report, and is no bug.
            traceback.print_exc()
        return _fail(f"this process cannot go on with the others: {error}", 1)
    return 0


def _has_gone(argument: str, values: flags.FlagValues) -> bool:
    """Whether to pass over a flag of an old flags.txt. Only its default can be."""
    for name in DROPPED_INPUTS.keys() - {*values}:
        if argument == f"--{name}={DROPPED_INPUTS[name]}":
            return True
        if argument.partition("=")[0] in (f"--{name}", f"--no{name}"):
            raise InputError(f"--{name} has gone; the changelog says what replaces it")
    return False


def _show_warning(
    said: set[str], message: object, _: object, filename: str, *__: object
) -> None:
    if not compile_cache.raised_in(filename):
        log(f"warning: {message}")
    elif (outcome := compile_cache.mend()) not in said:
        said.add(outcome)
        log(f"warning: {outcome} ({message})")


def repeated_flags(options: Any) -> dict[str, Any]:
    """The values of the flags that shape a run's result, by name. --out is not one."""
    return {
        field.name: getattr(options, field.name)
        for field in dataclasses.fields(options)
        if field.metadata.get("repeats_run", True) and field.name in flag_types(options)
    }


def flag_lines(values: Mapping[str, Any]) -> str:
    """The text of a flag file."""
    pairs = values.items()
    return "".join(flag_files.line(n, v) for n, v in pairs if v is not None)


def flag_types(options: Any) -> dict[str, Any]:
    """The type of each field that can be a flag. The others are for Python only."""
    return _flag_types(options if isinstance(options, type) else type(options))


@functools.cache
def _flag_types(kind: type) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    found = {f.name: flag_type(hints[f.name]) for f in dataclasses.fields(kind)}
    return {name: each for name, each in found.items() if each is not None}


def flag_type(hint: Any) -> Any:
    """The type of the flag for an annotation; None if it cannot be one."""
    union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    choices = [*typing.get_args(hint)] if union else [hint]
    for choice in [*choices]:
        if typing.get_origin(choice) is typing.Literal:
            choices += map(type, typing.get_args(choice))
    return next((each for each in (float, *_DEFINERS) if each in choices), None)


def _define_flags(options_type: Any) -> flags.FlagValues:
    values, kinds = flags.FlagValues(), flag_types(options_type)
    for field in dataclasses.fields(options_type):
        if field.name in kinds:
            required = field.default is field.default_factory  # Both are MISSING.
            default: Any = None if required else field.default
            if field.default_factory is not dataclasses.MISSING:
                default = field.default_factory()
            _DEFINERS[kinds[field.name]](
                field.name,
                default,
                field.metadata.get("help", "A setting of the learner."),
                flag_values=values,
                required=required,
            )
    return values


def _learner_flag(options_type: Any, argv: Sequence[str]) -> str | None:
    """The value of --learner."""
    values = flags.FlagValues()
    flags.DEFINE_string("learner", options_type.learner, "", flag_values=values)
    values(["jaxmargin", *argv], known_only=True)
    return values.learner


def _help(doc: str | None, values: flags.FlagValues) -> str:
    lines = [doc or "", "Flags:"]
    for name in values:
        option = values[name]
        usage = f"--[no]{name}" if option.boolean else f"--{name}"
        default = "" if option.default in (None, []) else f" Default: {option.default}."
        text = flags.text_wrap(option.help + default, 88, " " * 6)
        lines += [f"  {usage}", text]
    lines += [
        "  --flagfile",
        "      A file of flags, one a line, such as a run's flags.txt.",
    ]
    return "\n".join(lines)


def _fail(message: str, status: int) -> int:
    log(f"error: {' '.join(message.splitlines())}")
    if jax.distributed.is_initialized():
        # A tidy exit would wait for processes that are waiting for this one.
        sys.stderr.flush()
        os._exit(status)
    return status
