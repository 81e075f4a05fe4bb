"""From data to a trained model, for any learner.

`jaxmargin.fit` does the whole job. These are its parts, for a loop, a plan or a split
of your own.
"""

from jaxmargin.fitting.driver import default_deliver, deliver, plan
from jaxmargin.fitting.feeds import Feed
from jaxmargin.fitting.plans import Plan, begin, default_plan, epoch
from jaxmargin.fitting.progress import Progress, Training, advance, resume, start, train
from jaxmargin.fitting.record import Teams, find
from jaxmargin.fitting.splits import Split, split_for

__all__ = [
    "Feed",
    "Plan",
    "Progress",
    "Split",
    "Teams",
    "Training",
    "advance",
    "begin",
    "default_deliver",
    "default_plan",
    "deliver",
    "epoch",
    "find",
    "plan",
    "resume",
    "split_for",
    "start",
    "train",
]
