"""Writes a saved predictor as an ONNX model, and prints its inputs and outputs.

The model takes rows in their own units, since scaling and imputation are inside it. It
runs in onnxruntime, without JAX. Exporting needs: pip install 'jaxmargin[onnx]'

Examples:
  jaxmargin export --model=runs/flowers --out=flowers.onnx
  jaxmargin export --model=runs/flowers/model.npz --out=flowers.onnx --dtype=float64
"""

import dataclasses
import sys
from pathlib import Path

import jaxmargin
from jaxmargin.errors import InputError
from jaxmargin.experiments.common import cli
from jaxmargin.experiments.common.cli import flag, log


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The script's flags."""

    model: str | None = flag(None, "A model.npz, or the folder of a run.")
    out: str | None = flag(None, "The ONNX file to write.")
    dtype: str = flag(
        "auto",
        "The type of the numeric inputs: float32, float64, or auto. That is float32 "
        "unless it would blur a column, such as one of dates or of large IDs.",
    )
    overwrite: bool = flag(False, "Replace --out if it exists.")


def run(options: Options) -> Path:
    """Does the whole job, and returns the file that it wrote."""
    if not options.model or not options.out:
        raise InputError("export needs --model and --out")
    path, out = Path(options.model).expanduser(), Path(options.out).expanduser()
    path = path / "model.npz" if path.is_dir() else path
    classifier = jaxmargin.load(path)
    if out.is_dir():
        raise InputError(f"--out must be a file, and {out} is a folder")
    if out.exists() and out.samefile(path):
        raise InputError(f"{out} is the model itself; choose another --out")
    if out.exists() and not options.overwrite:
        raise InputError(f"{out} exists; choose another --out, or pass --overwrite")
    signature = jaxmargin.io.export_onnx(out, classifier, dtype=options.dtype)
    for side, values in signature.items():
        print(f"{side.capitalize()}:")
        for name, kind in values.items():
            print(f"  {name}: {kind}")
    if [*signature["outputs"]] == ["label"]:
        log("This model gives no probabilities, so the file has only labels.")
    log(f"Exported {path} to {out}.")
    return out


main = cli.main_for(run, Options, __doc__)

if __name__ == "__main__":
    sys.exit(main())
