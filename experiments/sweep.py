"""Compares settings or learners on held-out rows, then refits and tests the best.

A setting's flag takes values with commas between, LOW:HIGH:POINTS for evenly spaced
ones, or LOW:HIGH for --samples to draw from. Add :log to a range for a logarithmic one.
--learner and --data take several too.

Examples:
  jaxmargin sweep
  jaxmargin sweep --data=usps --theta=0.1:0.4:4 --n_tangents=8,15 --folds=1
  jaxmargin sweep --theta=0.05:0.5 --learning_rate=1e-3:0.1:log --samples=27 --halving=3
  jaxmargin sweep --learner=qp --data=trial.csv --group=patient --C=0.01:100:9:log
  jaxmargin sweep --learner=prototypes,sklearn.svm:SVC --data=iris,digits --folds=5
  jaxmargin sweep --learner=tree --train_rows=100,300,all --metric=log_loss
  jaxmargin sweep --learner=mylab:LINEAR --learning_rate=0.1,0.5 --outer_folds=5
"""

import dataclasses
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jaxmargin
from jaxmargin import Fitted, Learner, sweep
from jaxmargin.errors import InputError, check_count
from jaxmargin.experiments import launcher
from jaxmargin.experiments.common import cli, sweep_axes
from jaxmargin.experiments.common.cli import flag, log, showing_lanes
from jaxmargin.experiments.common.data_flags import (
    DATA_HELP,
    DataFlags,
    TrainingFlags,
    announce,
    began_earlier,
    check_label_column,
    for_source,
    read_parts,
    split_settings,
    with_full_paths,
)
from jaxmargin.experiments.common.guarantee_flags import GuaranteeFlags
from jaxmargin.experiments.common.jobs import Job, JobFlags, launch
from jaxmargin.experiments.common.learner_flags import (
    LEARNER_HELP,
    look_here,
    with_settings,
)
from jaxmargin.experiments.common.own_inputs import sources_of
from jaxmargin.experiments.common.sweep_axes import TermAxes
from jaxmargin.experiments.reports import guarantees, page, scores, sections
from jaxmargin.experiments.reports import sweep as report
from jaxmargin.experiments.reports.finished import Run
from jaxmargin.experiments.reports.provenance import Used
from jaxmargin.fitting import Split, split_for
from jaxmargin.fitting.record import needs_of
from jaxmargin.fitting.settings import fields_of
from jaxmargin.io import Dataset
from jaxmargin.io.migrations import with_earlier_test_groups
from jaxmargin.learners import LEARNERS
from jaxmargin.predictors.terms import TERMS
from jaxmargin.sweep import peers
from jaxmargin.sweep.design import AXES
from jaxmargin.sweep.metrics import NAMES, Metrics
from jaxmargin.sweep.results import words

FILES = (page.FILE, *scores.FILES, "best_flags.txt", *report.TABLES, *report.FIGURES)


@dataclasses.dataclass(frozen=True, kw_only=True)
class SweepFlags(JobFlags, TermAxes, TrainingFlags):
    """The script's flags, besides the values to try for each setting."""

    data: str = flag("digits", f"{DATA_HELP} Several may have commas between.")
    learner: str = flag(
        "tvq",
        f"{LEARNER_HELP} A scikit-learn estimator is named likewise, as in "
        "sklearn.svm:SVC. To compare several, put commas between.",
    )
    metric: Sequence[str] = flag(
        (),
        f"What ranks: {', '.join(NAMES)}; or MODULE:OBJECT for a function (predictor, "
        "x, y) for which lower is better. By default the error, mse for a quantity, "
        "or a learner's own first score. Any that follow after commas are measured "
        "too.",
    )
    train_rows: Sequence[str] = flag(
        (), "Numbers of rows to train on, for a learning curve; all is a fold's own."
    )
    samples: int | None = flag(None, "Try so many random settings, and not the grid.")
    folds: int = flag(3, "Cross-validation folds; 1 holds out --validation_fraction.")
    outer_folds: int | None = flag(
        None,
        "Also repeat the search within so many folds, for a nested estimate of it.",
    )
    validation_fraction: float = flag(0.2, "The share that --folds=1 holds out.")
    seeds: int = flag(1, "How many seeds each setting gets, from --seed on.")
    halving: int | None = flag(
        None, "A factor such as 3: the best third goes on, for three times the epochs."
    )
    lanes: int | None = flag(
        None,
        "The most lanes in a chunk; by default 8 or 16 on a CPU.",
        repeats_run=False,
    )


Options = with_settings(SweepFlags, LEARNERS, sweep_axes.as_axis)
"""The script's flags, with one for each setting of the library's learners."""


def options_for(learner: str) -> Any:
    """The class of options that has a flag for each setting of these learners."""
    return with_settings(SweepFlags, _learners(learner), sweep_axes.as_axis)


def _learners(names: str) -> dict[str, Learner]:
    listed = [name.strip() for name in names.split(",")]
    look_here(*listed)
    return {name: peers.find(name) for name in listed}


def run(options: SweepFlags) -> dict[str, Any]:
    """Does the whole job, and returns what it wrote to `metrics.json`.

    Of several processes, only the first writes or returns anything.
    """
    learners, sources = _learners(options.learner), _sources(options)
    tags = {name: f"-{name}" * (len(sources) > 1) for name in sources}
    files = [*FILES]
    for tag in filter(None, tags.values()):
        files += [f"model{tag}.npz", f"best_flags{tag}.txt"]
    with launch(options, "sweep", files) as job:
        order = job.checkpoint.order_of_settings()
        settings = sweep_axes.for_each(options, SweepFlags, learners, order)
        look_here(*(value for each in settings for value in each.values()))
        learner, setting = _as_for_fit(learners, settings[0])
        splits = {n: _read(own, learner, setting) for n, own in sources.items()}
        if len(splits) == 1:
            job.checkpoint.expect(**next(iter(splits.values())).identity)
        began = time.perf_counter()
        results = _sweep(options, job, learners, splits, settings)
        seconds = time.perf_counter() - began
        job.disband()
        if not job.leads:
            return {}

        own = {n: results.select(data=n) if tags[n] else results for n in sources}
        if len(own) == 1:
            _ = results.best  # It raises before anything is printed.
        used = [
            Used.of(sources[name].data, split, **report.held_out(results, i))
            for i, (name, split) in enumerate(splits.items())
        ]
        report.print_counts(results, seconds)
        found, faults, told = {}, [], []
        for (name, flags), data in zip(sources.items(), used, strict=True):
            report.print_ranking(own[name])
            ranking = report.section(own[name], options.validation_fraction)
            try:
                given = flags, learners, own[name], data, job.scratch, tags[name]
                fitted, split, found[name] = _refit(*given)
            except InputError as error:  # The lanes' results are still worth keeping.
                found[name] = {"best_script": None, "error": str(error)}
                faults.append(f"{name} has no refitted model: {error}")
                fault = page.Words("The best could not be trained again.", "warning")
                parts = [page.Section("", [fault]), ranking]
            else:
                with (
                    tempfile.TemporaryDirectory() as drawn
                ):  # Only the page keeps these.
                    done = Run(flags, fitted, split, found[name], Path(drawn))
                    parts = sections.of_run(done, picking=[ranking])
            told += [part.about(name) for part in parts] if tags[name] else parts
        metrics = {"data": found} if len(found) > 1 else next(iter(found.values()))
        metrics |= {"learner": options.learner, "sweep_seconds": seconds}
        whole = with_full_paths(options)
        scores.write_results(job.scratch, whole, metrics, used=used, mesh=job.mesh)
        report.write_tables(job.scratch, results)
        if options.figures:
            report.draw(job.scratch, [*own.values()])
        told.append(report.figures(job.scratch))
        told.append(sections.repeating("sweep", options, [u.digest for u in used]))
        names = ", ".join(Path(flags.data).name for flags in sources.values())
        page.write(job.scratch, f"The best of several models of {names}", told)

    scores.print_files(job.out, files)
    for name, tag in tags.items():
        if script := found[name]["best_script"]:
            print(
                f"Repeat:  jaxmargin {script} --flagfile={job.out}/best_flags{tag}.txt"
            )
    if faults:
        raise InputError("; ".join(faults))
    return metrics


def _sources(options: SweepFlags) -> dict[str, SweepFlags]:
    """The flags for each data set, by a short name that can be part of a file's."""
    sources = sources_of(options.data)
    if len(sources) > 1 and options.test_data is not None:
        raise InputError("`test_data` suits one data set, and `data` names several")
    names = [Path(source).name.partition(".")[0] or "data" for source in sources]
    if len({name.casefold() for name in names}) < len(names):
        names = [f"{name}-{i}" for i, name in enumerate(names, 1)]
    return {
        name: dataclasses.replace(for_source(options, source, sources), data=source)
        for name, source in zip(names, sources, strict=True)
    }


def _as_for_fit(
    learners: dict[str, Learner], shown: dict[str, Any]
) -> tuple[Learner, dict[str, Any]]:
    """A setting's learner, and those of its values that are the learner's own."""
    learner = learners[shown.get("learner", next(iter(learners)))]
    return learner, {n: v for n, v in shown.items() if n in fields_of(learner.settings)}


def _read(options: SweepFlags, learner: Learner, setting: dict[str, Any]) -> Split:
    labelled = needs_of(learner, setting).labelled
    dataset = read_parts(options, labelled=labelled)
    check_label_column(dataset, needs_of(learner, setting))
    if labelled and began_earlier(options):
        dataset = with_earlier_test_groups(dataset, options.test_fraction, options.seed)
    announce(options, split := _split(options, dataset, learner, setting))
    return split


def _split(
    options: SweepFlags, dataset: Dataset, learner: Learner, setting: dict[str, Any]
) -> Split:
    """The test rows, and all the others to train on. Rows with labels are in memory."""
    stream = False if needs_of(learner, setting).labelled else None
    choices = split_settings(options)
    choices.update(validation_fraction=0.0, stream=stream)
    return split_for(learner, dataset, setting, **choices)


def _metric(options: SweepFlags, learners: dict[str, Learner]) -> Sequence[str]:
    """A setting of a user's learner may have taken the flag's name."""
    taken = "metric" in sweep_axes.setting_names(learners, SweepFlags)
    metric = [options.metric] if isinstance(options.metric, str) else options.metric
    look_here(*metric)
    return () if taken else metric


def _sweep(
    options: SweepFlags,
    job: Job,
    learners: dict[str, Learner],
    splits: dict[str, Split],
    settings: list[dict[str, Any]],
) -> sweep.Results:
    seeds = range(options.seed, options.seed + check_count("seeds", options.seeds))
    single = check_count("folds", options.folds) == 1
    shape = len(settings) * len(splits), len(seeds), options.folds
    log("Sweeping {} setting(s) x {} seed(s) x {} fold(s).".format(*shape))
    with job.checkpoint, showing_lanes(job.leads) as advance:
        results = sweep.run(
            learners if len(learners) > 1 else next(iter(learners.values())),
            splits if len(splits) > 1 else next(iter(splits.values())),
            settings,
            seeds=seeds,
            metric=_metric(options, learners),
            n_folds=options.folds,
            fraction=options.validation_fraction if single else None,
            outer_folds=options.outer_folds,
            halving=options.halving,
            lanes=options.lanes,
            mesh=job.mesh,
            checkpoint=job.checkpoint,
            progress=advance,
        )
        job.checkpoint.flush()
    return results


def _refit(
    options: SweepFlags,
    learners: dict[str, Learner],
    results: sweep.Results,
    used: Used,
    folder: Path,
    tag: str,
) -> tuple[Fitted, Split, dict[str, Any]]:
    """Trains the winner on all the training rows, then tests, saves and prints it."""
    best = {name: value for name, value in results.best.items() if name not in AXES}
    name = results.best.get("learner", next(iter(learners)))
    learner, setting = _as_for_fit(learners, results.best)
    terms = {n: best[n] for n in TERMS if n in best}
    log(f"Refitting {name} on all the training rows: {words(best) or 'its defaults'}.")
    data = _split(options, used.dataset, learner, setting)
    fitted = jaxmargin.fit(learner, data, seed=options.seed, **terms | setting)

    chosen = Metrics.of(_metric(options, learners), {best.get("radius")}, False)
    asked = GuaranteeFlags(target_error=best.get("target_error"), radius=chosen.radius)
    metrics = scores.measure(fitted, data) | report.measure(results)
    metrics |= guarantees.measure(fitted.predictor, data, asked).metrics
    print("\nThe best was refitted on all the training rows.")
    scores.print_scores(metrics)
    guarantees.print_report(metrics)
    metrics |= report.score_on_test_rows(chosen, fitted.predictor, data, metrics)
    if peers.is_peer(learner):
        print(f"\nA model file cannot hold a {learner}, so none was written.")
        return fitted, data, metrics | {"best_script": None}
    jaxmargin.save(folder / f"model{tag}.npz", fitted.predictor)
    script, flags = _repeat(with_full_paths(options), name, data)
    flags |= best | dict(fitted.plan.choices) | {"data_digest": used.digest}
    (folder / f"best_flags{tag}.txt").write_text(
        cli.flag_lines(flags), encoding="utf-8"
    )
    return fitted, data, metrics | {"best_script": script}


def _repeat(
    options: SweepFlags, learner: str, data: Split
) -> tuple[str, dict[str, Any]]:
    """The script that trains this learner, and its flags for these rows."""
    flags = cli.repeated_flags(options) | {"literal": data.dataset.literal}
    shared = vars(TrainingFlags() if data.labelled else DataFlags())
    flags = {
        n: v for n, v in flags.items() if n in shared and n != "validation_fraction"
    }
    if learner in launcher.SCRIPTS:
        return learner, flags
    return "train", flags | {"learner": learner}


main = cli.main_for(run, Options, __doc__, options_for=options_for)

if __name__ == "__main__":
    sys.exit(main())
