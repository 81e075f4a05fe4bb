"""What the sweep script reports: the ranking, with how sure it is, and its figures."""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxmargin import Classifier, Projector
from jaxmargin.experiments.common.cli import log
from jaxmargin.experiments.reports.page import Section, Table, Words, pictures
from jaxmargin.experiments.reports.scores import as_json
from jaxmargin.experiments.reports.summaries import as_text
from jaxmargin.fitting import Split
from jaxmargin.io import Rows
from jaxmargin.sweep import Results
from jaxmargin.sweep.design import TASKS
from jaxmargin.sweep.metrics import SHARES_OF_ROWS, Metrics
from jaxmargin.sweep.results import text_of, varied, words

TABLES = ("summary.csv", "sweep.csv", "nested.csv")
FIGURES = ("curves.png", "heatmap.png")

Row = Mapping[Hashable, Any]

_MOST_PRINTED = 10


def measure(results: Results) -> dict[str, Any]:
    """One data set's entries in `metrics.json`."""
    found = _scores_of_the_winner(results, "validation")
    if results.nested is not None:
        found |= _scores_of_the_winner(results.nested, "nested")
    return as_json(found) | {
        "metric": results.metric,
        "best": results.best,
        "settings": len(results.settings),
        "lanes": results.epochs.size,
        "diverged_lanes": int(results.diverged.sum()),
        "failed_lanes": int(results.failed.sum()),
        "stopped_settings": int(results.stopped.sum()),
    }


def _scores_of_the_winner(results: Results, title: str) -> dict[str, Any]:
    firsts = [row for row in results.summary().to_dict("records") if row["rank"] == 1]
    row = max(firsts, key=lambda row: row.get("train_rows") or math.inf)
    found = {
        f"{title}_{name}": row[f"validation_{name}"] for name in results.validation
    }
    return found | {f"{title}_interval": [row["low"], row["high"]]}


def score_on_test_rows(
    asked: Metrics,
    predictor: Classifier | Projector,
    data: Split,
    had: Mapping[str, Any],
) -> dict[str, Any]:
    """Prints and returns test scores that were asked for, and that no run prints."""
    if "test" not in data.parts:
        return {}
    rows = Rows.take(*data.parts["test"])
    names = tuple(n for n in asked.names if n in asked.functions or n == "brier")
    found = dataclasses.replace(asked, names=names).asked_for(
        predictor,
        dataclasses.replace(rows, y=data.labels(np.asarray(rows.y))),
        {} if had.get("test_brier") is None else {"brier": had["test_brier"]},
    )
    if found:
        print("\nTest " + "   ".join(f"{name} {v:.4g}" for name, v in found.items()))
    return as_json({f"test_{name}": value for name, value in found.items()})


def held_out(results: Results, place: int) -> dict[str, np.ndarray]:
    """The rows that each fold of a data set held out."""
    about = results.provenance["data"][place]
    return {
        f"{kind[:-1]}_{i}": rows
        for kind in ("folds", "outer_folds")
        for i, rows in enumerate(about[kind])
    }


def write_tables(folder: Path, results: Results) -> None:
    """Writes the `TABLES`."""
    tables = {
        "summary.csv": results.summary().to_dict("records"),
        "sweep.csv": results.table(),
    }
    if results.nested is not None:
        tables["nested.csv"] = results.nested.table()
    for name, rows in tables.items():
        table = pd.DataFrame(rows, dtype=object)
        if "train_rows" in table:
            table["train_rows"] = [n or "all" for n in table["train_rows"]]
        for column in table:
            cells = ["none" if cell is None else cell for cell in table[column]]
            cells = [as_text(c) if isinstance(c, str) else c for c in cells]
            table[column] = pd.Series(cells, dtype=object)
        table.to_csv(folder / name, index=False)


def draw(folder: Path, by_data: Sequence[Results]) -> None:
    """Writes the `FIGURES`, if settings vary. Each data set gets its own panels."""
    from jaxmargin import plots
    from jaxmargin.plots.axes import saved_panels

    names = varied(by_data[0].settings)
    if names:
        count, columns = len(by_data) * len(names), 3 if len(names) == 3 else 2
        with saved_panels(folder / "curves.png", count, columns) as panels:
            for results in by_data:
                for name in names:
                    plots.plot_sweep(results, name, panels.pop(0))
    everywhere = [n for n in names if all(n in s for s in by_data[0].settings)]
    if len(everywhere) > 1:
        with saved_panels(folder / "heatmap.png", len(by_data), 2, (6.5, 5)) as panels:
            for results, ax in zip(by_data, panels, strict=True):
                plots.plot_sweep_map(results, everywhere[0], everywhere[1], ax)


def figures(folder: Path) -> Section:
    """What `draw` wrote, for the page."""
    found = pictures(
        folder,
        curves="The score against each setting, on rows held out of the training rows.",
        heatmap="The same score against two settings.",
    )
    return Section("How the settings matter", found)


def print_counts(results: Results, seconds: float) -> None:
    """Says how many lanes there were, and what went wrong in any."""
    nested = ", and those of the nested estimate," * (results.nested is not None)
    failed = f", and {results.failed.sum()} failed" * bool(results.failed.any())
    print(
        f"{results.epochs.size} lane(s){nested} in {seconds:.1f} s; "
        f"{results.diverged.sum()} diverged{failed}."
    )
    noted = [at for at in results.notes if not results.diverged[at]]
    if noted:
        first = max(noted, key=lambda at: results.failed[at])
        log(
            f"warning: {len(noted)} lane(s) have notes in sweep.csv, such as: "
            f"{results.notes[first].splitlines()[0]}"
        )


def print_ranking(results: Results) -> None:
    """Prints one data set's best settings, and any nested estimate."""
    for block in _ranking(results):
        if isinstance(block, Words):
            print(block.text)
            continue
        print(f"\n{block.caption}:" if block.caption else "")
        table = [block.header, *block.lines]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for cells in table:
            print("  ".join(map(str.ljust, cells, widths)).rstrip())


def section(results: Results, held_out: float) -> Section:
    """One data set's ranking, for the page. `held_out` is a single fold's share."""
    folds = results.epochs.shape[2]
    how = f"in {folds} folds" if folds > 1 else f"on {held_out:.0%} that were held out"
    said = (
        f"{len(results.settings)} setting(s) were compared within the training rows, "
        f"{how}; no test row had a say. The best was then trained on all the training "
        "rows. Its validation score is a little too good, since that score picked it."
    )
    return Section("What was compared", [Words(said), *_ranking(results)])


def _ranking(results: Results) -> Iterator[Table | Words]:
    name, rows = results.metric, results.summary().to_dict("records")
    form = ".2%" if name in (*SHARES_OF_ROWS, "unexplained") else ".4g"
    shown = [n for n in varied(results.settings) if n not in TASKS]
    for n_rows in dict.fromkeys(row.get("train_rows") for row in rows):
        own = [row for row in rows if row.get("train_rows") == n_rows]
        title = [own[0]["data"]] if "data" in own[0] else []
        title += [f"{n_rows or 'all'} training rows"] * ("train_rows" in own[0])
        header, *lines = _table(results, own, shown, form)
        yield Table(", ".join(title), header, lines)
        if len(own) > _MOST_PRINTED:
            yield Words(f"summary.csv has all {len(own)}.")
        if any(row["verdict"] == "stopped" for row in own[:_MOST_PRINTED]):
            yield Words(
                "A stopped setting's score is of a shorter run, and cannot be compared."
            )
        if (verdict := _verdict(own, results.epochs.shape[2])) is not None:
            yield Words(verdict)
        if results.nested is not None:
            [row] = (
                row
                for row in results.nested.summary().to_dict("records")
                if row.get("train_rows") == n_rows
            )
            outer, score = results.nested.epochs.shape[2], _score(row, name, form)
            score = score if row["verdict"] == "best" else row["verdict"]
            yield Words(
                f"Nested estimate of this search, on {outer} outer folds: {score}."
            )
            best = results.settings[own[0]["setting"]]
            alike = sum(
                results.nested.choices[row["setting"], 0, k] == best
                for k in range(outer)
            )
            yield Words(f"The best setting above also won in {alike} of them.")


def _table(
    results: Results, rows: Sequence[Row], shown: list[str], form: str
) -> list[list[str]]:
    name, several = results.metric, results.epochs.shape[2] > 1
    heading = f"Validation {name}" + ", higher is better" * results.higher_is_better
    table = [
        ["Rank", heading + " (95% interval)" * several, "Less the best", "", "Setting"]
    ]
    for row in rows[:_MOST_PRINTED]:
        setting, verdict, more = results.settings[row["setting"]], row["verdict"], ""
        if verdict in ("worse", "unclear"):
            ends = row["difference_low"], row["difference_high"]
            more = _with_interval(row["difference"], *ends, f"+{form}")
        if verdict == "stopped":
            verdict = f"stopped at epoch {results.epochs[row['setting']].max()}"
        listed = {n: setting[n] for n in shown if n in setting and n != "learner"}
        label = " ".join(
            filter(None, [text_of(setting.get("learner", "")), words(listed)])
        )
        label = label or words({n: v for n, v in setting.items() if n not in TASKS})
        table.append(
            [
                str(row["rank"]),
                _score(row, name, form),
                more,
                verdict,
                label or "the defaults",
            ]
        )
    return table


def _score(row: Row, name: str, form: str) -> str:
    return _with_interval(row[f"validation_{name}"], row["low"], row["high"], form)


def _with_interval(value: float, low: float, high: float, form: str) -> str:
    if math.isnan(value):
        return "-"
    return f"{value:{form}}" + f" ({low:{form}} to {high:{form}})" * (
        not math.isnan(low)
    )


def _verdict(rows: Sequence[Row], n_folds: int) -> str | None:
    verdicts = [row["verdict"] for row in rows]
    unclear, worse = verdicts.count("unclear"), verdicts.count("worse")
    if not unclear + worse:
        return None
    if n_folds == 1:
        return "One fold gives no interval, so no setting can be told from the best."
    tried = unclear + worse + 1 + verdicts.count("stopped")
    found = f"Allowing for the best's having been picked among {tried}: {worse} worse"
    found += f", and {unclear} that cannot be told from it" * bool(unclear)
    return f"{found}." + " More --folds would narrow the intervals." * (
        unclear > 0 and n_folds < 10
    )
