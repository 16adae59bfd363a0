"""How large an image may be once decoded. Each limit is checked before any memory is spent."""

from pydicom.dataset import Dataset

from engine.errors import UnreadableImage
from engine.reading.attributes import short
from engine.reading.frames import frame_count

MAX_FRAME_PIXELS = 2048 * 2048  # the largest clinical CT matrix
MAX_DECODED_BYTES = 4 * 2**30  # one multi-frame object: 8,192 frames of 512 x 512
MAX_HEADER_BYTES = 32 * 2**20
MAX_HEADER_ITEMS = 250_000  # an empty sequence item is 8 bytes in a file and about 1 kB in memory


def decoded_size(dataset: Dataset) -> int:
    """The bytes that the pixels will take, by the header's word. Raises if that is over the limit."""
    rows, columns = short(dataset, "Rows") or 0, short(dataset, "Columns") or 0
    if rows * columns > MAX_FRAME_PIXELS:
        raise UnreadableImage(
            f"the matrix is {rows} x {columns}, over the limit of {MAX_FRAME_PIXELS:,} pixels (2048 x 2048); "
            "the header is damaged, or this is not clinical CT"
        )
    bits = (short(dataset, "BitsAllocated") or 0) * (short(dataset, "SamplesPerPixel") or 1)
    size = rows * columns * frame_count(dataset) * bits // 8
    if size > MAX_DECODED_BYTES:
        raise UnreadableImage(
            f"the pixels would decode to {size:,} bytes, over the limit of {MAX_DECODED_BYTES:,}; "
            "the header is damaged, or the series should be exported as single-frame images"
        )
    return size
