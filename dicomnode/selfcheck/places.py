"""Where an image lies, as a short text that two reconstructions of one slice share."""

from pydicom import Dataset

from engine.errors import DicomnodeError
from engine.reading import frame_headers
from engine.reading.attributes import DAMAGE
from engine.reading.identity import fingerprint
from trainer.data.matching import geometry


def place_of(header: Dataset) -> str | None:
    """A multi-frame image shares it only with one that has all the same frames. None if it cannot be read."""
    try:
        frames = sorted(geometry(frame) for frame in frame_headers(header))
    except (DicomnodeError, *DAMAGE):
        return None
    return fingerprint([[value + 0.0 for value in frame] for frame in frames])[:16]  # + 0.0 makes -0.0 zero
