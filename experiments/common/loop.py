"""What the training scripts show between epochs, and the train script's loop."""

import contextlib
from collections.abc import Callable, Iterator

import jax

from jaxmargin.experiments.common.cli import progress_bar
from jaxmargin.experiments.common.learner_flags import check_can_be_saved
from jaxmargin.fitting import Progress, Training, advance, start


@contextlib.contextmanager
def showing_epochs(first: Progress) -> Iterator[Callable[[Progress], None]]:
    """Draws a bar, and yields what moves it on by an epoch and shows the errors."""

    def show(progress: Progress) -> None:
        errors = {
            name.removesuffix(".error"): f"{curve[progress.epoch]:.2%}"
            for name, curve in progress.history.items()
            if name.endswith(".error") and not name.startswith("info")
        }
        bar.set_postfix(errors, refresh=False)
        bar.update()

    shown = first.epochs > 0 and jax.process_index() == 0
    with progress_bar(first.epochs, "epoch", first.epoch, shown) as bar:
        yield show


def step_through(training: Training) -> Progress:
    """Trains any learner an epoch at a time, showing its scores and saving it."""
    progress = start(training, watch=("train", "test"))
    check_can_be_saved(training.learner, progress.state)
    with showing_epochs(progress) as show:
        while progress.epoch < training.epochs:
            progress = advance(training, progress)
            training.save(progress)
            show(progress)
    return progress
