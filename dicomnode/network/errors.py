"""How an exchange with a peer fails. None is an OSError, so a full disk is never taken for a lost peer."""

from engine.errors import DicomnodeError


class NetworkError(DicomnodeError):
    """The connection was refused, lost, aborted, silent for too long, or interrupted for a stop."""


class ProtocolError(NetworkError):
    """The peer broke the rules of DICOM, or went beyond a stated limit."""


class TlsError(NetworkError):
    """The two ends disagree on whether to use TLS, or on a certificate."""


class Silence(NetworkError):
    """The peer let a deadline pass."""


class Unreachable(NetworkError):
    """No association could be opened, so the failure says nothing of what was to be asked."""


class Declined(NetworkError):
    """The peer does not offer a service, or answered a request with a failure."""


class ObjectTooLarge(NetworkError):
    """An incoming object passed the size limit. The association can go on."""


class Unsendable(DicomnodeError):
    """A file that cannot be read, or cannot be put into a form that the destination takes."""
