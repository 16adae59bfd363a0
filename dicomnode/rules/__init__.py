"""Which series are converted, to what, and where they go."""

from dicomnode.rules.decision import Decision, Outcome, Trial, decide
from dicomnode.rules.hours import Hours

__all__ = ["Decision", "Hours", "Outcome", "Trial", "decide"]
