from engine.errors import DicomnodeError


class DataError(DicomnodeError):
    """Images that cannot be trained or evaluated on, found before any time is spent."""


class Diverged(DicomnodeError):
    """A training run that went astray. It writes no model."""
