"""Errors whose message is written for the user: what was found, what was expected, what to do."""


class DicomnodeError(Exception):
    """The base of every error that the command line shows without a traceback."""


class NotConvertible(DicomnodeError):
    """A sound object that is skipped on purpose, such as a localizer or an unknown kernel."""


class UnreadableImage(DicomnodeError):
    """An image that should convert but is damaged. Its series fails rather than lose a slice."""


class ModelFileError(DicomnodeError):
    """A model file that is missing, damaged or of a newer format."""


class ImplausibleResult(DicomnodeError):
    """A converted image that failed the check of the output. It is never written or sent."""
