"""Compares TVQ with the baselines of its paper on images, in tables and figures.

Settings are tuned on validation rows. Each finished trial is kept in --out, so the same
command goes on from where an interrupted run stopped.

Examples:
  jaxmargin digits_study --data=usps --out=runs/usps-study
  jaxmargin digits_study --data=nist3 --train_rows=5000 --out=runs/nist3-study
  jaxmargin digits_study --only=losses,svm_rbf --seeds=1
"""

import dataclasses
import functools
import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxmargin
from jaxmargin import Learner, fitting, sweep
from jaxmargin.errors import (
    DivergedError,
    InputError,
    check_choice,
    check_count,
    check_number,
)
from jaxmargin.experiments.benchmarks.measure import timed
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import flag, log
from jaxmargin.experiments.common.data_flags import (
    TrainingFlags,
    read_split,
    with_full_paths,
)
from jaxmargin.experiments.common.runs import run_folder
from jaxmargin.experiments.reports import digits as digits_report
from jaxmargin.experiments.reports import scores as report
from jaxmargin.experiments.reports.provenance import Used
from jaxmargin.experiments.studies.digits_measures import measure
from jaxmargin.experiments.studies.digits_methods import GROUPS, LONG, Method, methods
from jaxmargin.experiments.studies.support_vectors import SupportVectors
from jaxmargin.fitting.folds import Fold
from jaxmargin.fitting.prepare import load_parts
from jaxmargin.fitting.preprocess import fit_size, has_images, preprocess
from jaxmargin.fitting.together import once
from jaxmargin.io import Prepared
from jaxmargin.io.files import write_atomically

FILES = (*report.RESULTS, "tables.md", *digits_report.FIGURES)

_JOURNAL_VERSION = 3  # Earlier ones were tuned on other rows.
_IDENTITY_VERSION = "0.1.0"  # Every journal's identity has it, whatever the release.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options(TrainingFlags):
    """The script's flags."""

    validation_fraction: float = flag(
        0.2, "The share of the training rows on which settings are tuned."
    )
    train_rows: int | None = flag(
        None, "Train on so many rows, drawn afresh for each seed; by default on all."
    )
    size: int = flag(
        16, "Larger images are cropped, and their ink counted down to this side."
    )
    seeds: int = flag(3, "How many seeds to run, from --seed on.")
    thetas: str = flag("0.3,0.4", "The θ values for the paper's TVQ.")
    epochs: int = flag(
        300, f"Iterations of the paper's TVQ. Its starts get {LONG} times as many."
    )
    only: Sequence[str] = flag(
        (), f"Some tables ({', '.join(GROUPS)}), or methods by name; by default all."
    )


class Journal:
    """The finished trials, by method. It is rewritten after each, so none is lost."""

    def __init__(self, path: Path, identity: str, *, afresh: bool) -> None:
        self.path, self.identity = path, identity
        self.methods: dict[str, Any] = {}
        if afresh or not path.exists():
            return
        try:
            found = json.loads(path.read_bytes())
            same, self.methods = found["identity"] == identity, dict(found["methods"])
        except (KeyError, TypeError, ValueError):
            same = False
        if not same:
            raise InputError(
                f"{path} is from a study of other data or flags; choose another --out, "
                "or pass --overwrite"
            )
        if found.get("version") != _JOURNAL_VERSION:
            log(f"{path} has an earlier release's trials, which are run again.")
            self.methods = {}
        elif done := sum(len(entry["seeds"]) for entry in self.methods.values()):
            log(f"Going on from the {done} finished trial(s) in {path}.")

    def write(self) -> None:
        """Replaces the file."""
        content: dict[str, Any] = {"identity": self.identity, "methods": self.methods}
        content["version"] = _JOURNAL_VERSION
        with write_atomically(self.path) as file:
            file.write(json.dumps(content).encode())


def run(options: Options) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`."""
    seeds = range(options.seed, options.seed + check_count("seeds", options.seeds))
    check_count("epochs", options.epochs)
    check_number("validation_fraction", options.validation_fraction, 0.01, 0.5)
    kept = ["trials.json"]
    with run_folder(options, "digits_study", FILES, kept) as (scratch, out):
        split = read_split(options, "tvq", {}, validation_fraction=0, stream=False)
        raw = load_parts(split)
        if raw.test is None:
            raise InputError("digits_study needs test rows; raise --test_fraction")
        draws = {seed: _drawn(split, options.train_rows, seed) for seed in seeds}

        @functools.cache
        def images(seed: int, as_read: bool) -> Prepared:
            if not as_read:
                return _the_papers_images(images(seed, True), options.size)
            if options.train_rows is None:
                return raw
            parts = split.parts | {
                "train": (split.parts["train"][0], draws[seed].train)
            }
            return load_parts(dataclasses.replace(split, parts=parts, warnings=()))

        small = images(options.seed, False)
        chosen = _choose(small, options)
        [tuning] = draws[options.seed].parted(
            1, options.validation_fraction, options.seed
        )
        kept += [f"models/{method.name}.npz" for method in chosen]
        identity = _identity(raw, options)
        journal = Journal(out / "trials.json", identity, afresh=options.overwrite)

        for method in chosen:
            if method.name not in journal.methods:
                journal.methods[method.name] = _tune(method, tuning, options)
                journal.write()
            for seed in seeds:
                entry = journal.methods[method.name]
                if str(seed) not in entry["seeds"]:
                    first, data = seed == options.seed, images(seed, method.raw)
                    _trial(method, data, seed, entry, out / "models" if first else None)
                    journal.write()

        assert small.test is not None
        metrics = {
            "images": str(small.preprocessing),
            "train_rows": draws[options.seed].sizes[0],
            "test_rows": len(small.test.y),
            "seeds": list(seeds),
            "methods": {
                method.name: digits_report.summarize(
                    method, journal.methods, seeds, len(small.test.y)
                )
                for method in chosen
            },
        }
        tables = digits_report.tables(metrics)
        whole = with_full_paths(options)
        used = [Used.of(whole.data, split, validation=np.flatnonzero(tuning.held))]
        report.write_results(scratch, whole, metrics, tables, used=used)
        if options.figures:
            digits_report.draw(scratch, metrics, journal.methods, out / "models")
    print(tables)
    report.print_files(out, FILES)
    return metrics


def _the_papers_images(raw: Prepared, side: int) -> Prepared:
    shape = raw.schema.image_shape
    if shape is None or not has_images(raw):
        raise InputError(
            "digits_study needs images whose pixels share one scale; for a table of "
            "pixels, pass --image_shape"
        )
    size = fit_size(shape, check_count("size", side, 2))
    return preprocess(raw, size, align="none" if size == shape[:2] else "crop")


def _drawn(split: fitting.Split, n_rows: int | None, seed: int) -> Fold:
    whole = Fold.whole(split)
    return whole if n_rows is None else whole.fewer(n_rows, seed)


def _choose(data: Prepared, options: Options) -> list[Method]:
    try:
        thetas = [check_number("θ", float(t), 0, 1) for t in options.thetas.split(",")]
    except ValueError:
        raise InputError(
            f"thetas are numbers from 0 to 1, as in 0.3,0.4; got '{options.thetas}'"
        ) from None
    every = methods(data, thetas, options.epochs)
    for name in options.only:
        check_choice("only", name, [*GROUPS, *(method.name for method in every)])
    only = set(options.only or GROUPS)
    return [method for method in every if only & {method.name, *method.groups}]


def _identity(data: Prepared, options: Options) -> str:
    """A digest of all that a trial depends on, besides its method and seed."""
    digest = hashlib.sha256()
    for array in jax.tree.leaves((data.train, data.test)):
        digest.update(np.ascontiguousarray(array).data)
    names = "seed", "validation_fraction", "train_rows", "size", "epochs", "thetas"
    flags = [getattr(options, name) for name in names]
    digest.update(repr((_IDENTITY_VERSION, data.image_shape, flags)).encode())
    return digest.hexdigest()


def _tune(method: Method, fold: Fold, options: Options) -> dict[str, Any]:
    """A new journal entry, with the setting that has the least validation error."""
    settings = sweep.grid(**method.grid)
    entry: dict[str, Any] = {"setting": settings[0], "tuning": [], "seeds": {}}
    if len(settings) == 1:
        return entry
    learner = method.learner
    if not method.raw:
        plan = functools.partial(_plan_on_small_images, learner.plan, options.size)
        learner = dataclasses.replace(learner, plan=plan)
    results = sweep.run(
        learner,
        [fold],
        map(method.given, settings),
        seeds=[options.seed],
        metric="error",
    )
    errors = results.validation["error"].ravel().tolist()
    for setting, error in zip(settings, errors, strict=True):
        if np.isnan(error):
            log(f"{method.title}, {setting}: diverged")
            continue
        entry["tuning"].append({"setting": setting, "validation_error": error})
        log(f"{method.title}, {setting}: validation error {error:.2%}")
    return entry | {"setting": settings[results.ranking[0]]}


def _plan_on_small_images(
    own: Any, side: int, learner: Learner, data: Prepared, settings: Any, seed: int
) -> fitting.Plan:
    small = once(_the_papers_images, data, side)
    plan: fitting.Plan = (own or fitting.default_plan)(learner, small, settings, seed)
    return plan


def _trial(
    method: Method,
    data: Prepared,
    seed: int,
    entry: dict[str, Any],
    models: Path | None,
) -> None:
    """Trains and tests once. Given a folder, it keeps the model and its curves."""
    assert data.test is not None
    try:
        fit_seconds, trained = timed(lambda: method.fit(data, seed, entry["setting"]))
    except DivergedError:
        log(f"warning: {method.title}, seed {seed}: diverged, and is left out")
        entry["seeds"][str(seed)] = None
        return
    model = trained.model
    predict_seconds, labels = timed(functools.partial(trained.predict, data.test.x))
    trial, curves = measure(trained, data, np.asarray(labels != data.test.y))
    trial |= {"fit_seconds": fit_seconds, "predict_seconds": predict_seconds}
    if {*method.groups} - {"methods", "rejection"}:
        wrong = np.asarray(trained.predict(data.train.x)) != np.asarray(data.train.y)
        trial["train_error"] = float(wrong.mean())
    if models is not None:
        entry["curves"] = curves
        if not isinstance(model, SupportVectors):
            if trained.preprocessing is not None:
                data = dataclasses.replace(data, preprocessing=trained.preprocessing)
            jaxmargin.save(models / f"{method.name}.npz", data.classifier(model))
    entry.setdefault("cold_fit_seconds", fit_seconds)
    entry.setdefault("cold_predict_seconds", predict_seconds)
    entry["seeds"][str(seed)] = trial
    log(
        f"{method.title}, seed {seed}: {trial['test_error']:.2%} in {fit_seconds:.1f} s"
    )


# Cold times must include compilation, so nothing is read from the cache.
main = cli.main_for(run, Options, __doc__, cache_compilations=False)

if __name__ == "__main__":
    sys.exit(main())
