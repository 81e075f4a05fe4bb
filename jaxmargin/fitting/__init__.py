"""From data to a trained model, for any learner.

`jaxmargin.fit` does the whole job. These are its parts, for a loop, a recipe or a split
of your own.
"""

from jaxmargin.fitting.driver import Trainer
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.progress import Progress, Training, advance, start
from jaxmargin.fitting.record import find
from jaxmargin.fitting.splits import Split, split_for

__all__ = [
    "Feed",
    "Progress",
    "Split",
    "Trainer",
    "Training",
    "advance",
    "find",
    "split_for",
    "start",
]
