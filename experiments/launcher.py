"""The `jaxmargin` command, which hands its arguments to a script."""

import importlib
import sys
from collections.abc import Sequence

import jaxmargin
from jaxmargin.experiments.common.interrupts import interruptible

SCRIPTS = {
    "tvq": "Train Tangent Vector Quantization",
    "tree": "Grow a perceptron decision tree",
    "gha": "Find principal components by Hebbian learning",
    "train": "Train any learner, the library's or your own",
    "predict": "Classify rows with a saved model",
    "export": "Write a saved classifier as an ONNX model",
    "sweep": "Try many settings of a learner, and refit the best",
    "digits_study": "Compare TVQ with the baselines of its paper",
    "tree_study": "Compare OC1 trees with their max-margin versions",
    "visual_search": "Run the experiments of the visual-search model",
    "asymmetry_study": "Test that model on asymmetries of people's search",
    "bench": "Measure accuracy, speed and memory, beside other libraries",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the script that the first argument names, or lists the scripts."""
    name, *flags = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in SCRIPTS:
        try:
            with interruptible():
                script = importlib.import_module(f"jaxmargin.experiments.{name}")
        except KeyboardInterrupt:
            print("error: interrupted", file=sys.stderr)
            return 130
        return script.main(flags)
    if name == "--version":
        print(f"jaxmargin {jaxmargin.__version__}")
    elif name in ("--help", "-h", "help"):
        print("Usage: jaxmargin SCRIPT [--flags]\n")
        for each, purpose in SCRIPTS.items():
            print(f"  {each:<17}{purpose}")
        print("\n`jaxmargin SCRIPT --help` lists a script's flags.")
    else:
        print(
            f"error: there is no script '{name}'; choose from {', '.join(SCRIPTS)}",
            file=sys.stderr,
        )
        return 2
    return 0
