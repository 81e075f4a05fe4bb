"""The training scripts' loop. Copy it to write your own, and give that to `fit`."""

import jax

from jaxmargin.experiments.common.cli import progress_bar
from jaxmargin.experiments.common.learner_flags import check_can_be_saved
from jaxmargin.fitting import Progress, Training, advance, start


def step_through(training: Training) -> Progress:
    """Trains an epoch at a time, showing the scores and saving the state."""
    check_can_be_saved(training)
    # The learner's `init`; or the checkpoint's state, if the run is resumed.
    progress = start(training, watch=("train", "test"))
    shown = training.epochs > 0 and jax.process_index() == 0
    with progress_bar(training.epochs, "epoch", progress.epoch, shown) as bar:
        while progress.epoch < training.epochs:
            # The learner's `step` on each batch, from `progress.state` on.
            progress = advance(training, progress)
            training.save(progress)
            bar.set_postfix(_errors(progress), refresh=False)
            bar.update()
    return progress


def _errors(progress: Progress) -> dict[str, str]:
    return {
        name.removesuffix(".error"): f"{curve[progress.epoch]:.2%}"
        for name, curve in progress.history.items()
        if name.endswith(".error") and not name.startswith("info")
    }
