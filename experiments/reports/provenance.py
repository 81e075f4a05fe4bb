"""The files that say what a run was made with, and which rows it held out."""

import csv
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jax.sharding import Mesh

from jaxmargin.experiments.reports.summaries import as_text
from jaxmargin.fitting import Split
from jaxmargin.io import Dataset, provenance

FILES = ("run.json", "held_out.csv")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Used:
    """A data set as a run used it.

    Attributes:
      name: What `--data` called it.
      dataset: As it was read.
      digest: Of that.
      held_out: For each part that was held out, its positions among the training rows.
    """

    name: str
    dataset: Dataset
    digest: str
    held_out: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, name: str, split: Split, **more: np.ndarray) -> Self:
        """Lists what a split held out. The data's own test rows need no list."""
        masks = {
            part: mask for part, (_, mask) in split.parts.items() if part != "train"
        }
        if split.dataset.test is not None:
            masks.pop("test", None)
        if split.aside is not None:
            masks["set_aside"] = split.aside
        held = {part: np.flatnonzero(mask) for part, mask in masks.items()}
        digest = provenance.digest(split.dataset)
        return cls(
            name=name, dataset=split.dataset, digest=digest, held_out=held | more
        )


def write(folder: Path, used: Sequence[Used], mesh: Mesh | None) -> None:
    """Writes the `FILES`. A run that held out no rows has no `held_out.csv`."""
    about = provenance.environment(mesh)
    about["data"] = [
        {
            "name": each.name,
            "digest": each.digest,
            "rows": len(each.dataset.train.x),
            "own_test_rows": len(each.dataset.test.x) if each.dataset.test else 0,
            "held_out": {part: len(rows) for part, rows in each.held_out.items()},
        }
        for each in used
    ]
    text = json.dumps(about, indent=1, ensure_ascii=False)
    (folder / "run.json").write_text(text + "\n", encoding="utf-8")
    if not any(each.held_out for each in used):
        return
    with (folder / "held_out.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(["data", "part", "row"])
        for each in used:
            name, numbers = as_text(Path(each.name).name), each.dataset.train.numbers
            for part, rows in each.held_out.items():
                own = rows if numbers is None else numbers[rows]
                table.writerows((name, part, row) for row in own)
