"""Stored pixel values, one frame at a time, in any lossless transfer syntax."""

import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.decoders.base import Decoder, get_decoder

from engine.errors import UnreadableImage
from engine.reading.attributes import DAMAGE, element, short, text
from engine.reading.frames import frame_count
from engine.reading.limits import decoded_size

Stored = NDArray[np.integer[Any]]

_RESEND = "the image is damaged or was cut short; send or export it again"
_LAYOUT = {
    "rows": "Rows",
    "columns": "Columns",
    "bits_allocated": "BitsAllocated",
    "bits_stored": "BitsStored",
    "pixel_representation": "PixelRepresentation",
}
_ONE_GREY_FRAME: dict[str, Any] = {
    "number_of_frames": 1,
    "samples_per_pixel": 1,
    "photometric_interpretation": "MONOCHROME2",
    "pixel_keyword": "PixelData",
    "pixel_vr": "OW",
}
# pydicom would try GDCM first, which is slower on these and ends the process on some damaged input.
_PLUGINS: dict[str, str] = {
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "pyjpegls"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "pylibjpeg"),
}
_START_OF_FRAME = {0xC0, 0xC1, 0xC2, 0xC3, 0xF7}  # ITU-T T.81 table B.1, and T.87 for JPEG-LS


def stored_frames(dataset: Dataset, wanted: Callable[[int], bool]) -> Iterator[tuple[int, Stored]]:
    """Each wanted frame's number, from 1, and its little-endian values. Raises ``UnreadableImage``."""
    size, count = decoded_size(dataset), frame_count(dataset)
    pixel_data = element(dataset, "PixelData")
    if pixel_data is None or not pixel_data.value:
        raise UnreadableImage(f"it has no pixel data; {_RESEND}")
    layout: dict[str, Any] = {name: short(dataset, keyword) for name, keyword in _LAYOUT.items()}
    if None in layout.values() or not size or (short(dataset, "SamplesPerPixel") or 1) != 1:
        raise UnreadableImage(f"its header describes no greyscale matrix ({layout}); {_RESEND}")
    meta = getattr(dataset, "file_meta", None) or Dataset()
    syntax = text(meta, "TransferSyntaxUID") or uid.ExplicitVRLittleEndian
    if syntax not in uid.AllTransferSyntaxes or syntax in uid.MPEGTransferSyntaxes:
        raise UnreadableImage(f"its transfer syntax {syntax!r} has no decoder; send it uncompressed")

    try:
        decoder, plugin = get_decoder(syntax), _PLUGINS.get(syntax, "")
        if decoder.is_native:
            frames = _native_frames(pixel_data.value, size, count, size // count // layout["rows"])
        else:
            frames = _compressed_frames(pixel_data.value, syntax, count, layout["rows"], layout["columns"])
        for number, frame in enumerate(frames, 1):
            if not wanted(number):
                continue
            if syntax in uid.JPEGTransferSyntaxes:
                stored = _decode_jpeg(decoder, bytes(frame), layout)
            else:
                encoded = frame if decoder.is_native else encapsulate([bytes(frame)])
                stored, _ = decoder.as_array(encoded, decoding_plugin=plugin, **layout, **_ONE_GREY_FRAME)
            yield number, np.ascontiguousarray(stored, stored.dtype.newbyteorder("<"))
    except DAMAGE as error:
        detail = " ".join(str(error).split())[:200]
        raise UnreadableImage(f"its pixels cannot be decoded ({detail}); {_RESEND}") from error


def _native_frames(data: bytes, size: int, count: int, row_size: int) -> Iterator[memoryview | bytes]:
    # A row or more of surplus means that the header's matrix is wrong, and the picture would be sheared.
    if not size <= len(data) < size + max(row_size, 2):
        raise UnreadableImage(f"it has {len(data):,} bytes of pixel data, expected {size:,}; {_RESEND}")
    step = size // count
    return (memoryview(data)[start : start + step] for start in range(0, size, step))


def _compressed_frames(
    data: bytes, syntax: str, count: int, rows: int, columns: int
) -> Iterator[memoryview | bytes]:
    found = 0
    for found, frame in enumerate(generate_frames(data, number_of_frames=count), 1):
        if found > count:
            break
        if syntax != uid.RLELossless:
            _check_codestream(frame, rows, columns)
        elif len(frame) > 8 * rows * columns + 1024:
            raise UnreadableImage(f"an RLE frame is far larger than its {rows} x {columns} matrix; {_RESEND}")
        yield frame
    if found != count:
        raise UnreadableImage(f"it has {found} compressed frames, expected {count}; {_RESEND}")


def _check_codestream(frame: bytes, rows: int, columns: int) -> None:
    """Codecs allocate by the codestream's own size, and some fill in a missing end without complaint."""
    if b"\xff\xd9" not in frame.rstrip(b"\0")[-16:]:
        raise UnreadableImage(f"its compressed pixels have no end marker; {_RESEND}")
    found = _jpeg_shape(frame) if frame.startswith(b"\xff\xd8") else _jpeg_2000_shape(frame)
    if found != (rows, columns, 1):
        raise UnreadableImage(
            "its compressed pixels are {} x {} x {}".format(*found)
            + f", expected {rows} x {columns}; {_RESEND}"
        )


def _decode_jpeg(decoder: Decoder, frame: bytes, layout: dict[str, Any]) -> Stored:
    """When lossless JPEG data ends early, libjpeg sets the rest to mid-range and reports success."""
    bits = max(frame[_start_of_frame(frame) + 4], layout["bits_stored"])  # or mid-range would be masked off
    options: dict[str, Any] = {**layout, **_ONE_GREY_FRAME, "bits_stored": bits}
    stored, _ = decoder.as_array(encapsulate([frame]), **options)
    middle = stored == 2 ** (bits - 1) * (-1 if stored.dtype.kind == "i" else 1)
    real_rows = np.flatnonzero(~middle.all(axis=1))
    # Padding of that value would narrow towards the bottom of its circle instead of starting at once.
    if middle[-1].all() and len(real_rows) > 1 and middle[real_rows[-2]].mean() < 0.5:
        raise UnreadableImage(f"its compressed pixels end at row {real_rows[-1] + 1}; {_RESEND}")
    unused = stored.itemsize * 8 - layout["bits_stored"]
    masked: Stored = stored << unused >> unused
    return masked


def _start_of_frame(frame: bytes) -> int:
    at = 2
    while frame[at + 1] not in _START_OF_FRAME:
        at += 1 if frame[at + 1] == 0xFF else 2 + int.from_bytes(frame[at + 2 : at + 4])
    return at


def _jpeg_shape(frame: bytes) -> tuple[int, int, int]:
    return struct.unpack_from(">HHB", frame, _start_of_frame(frame) + 5)


def _jpeg_2000_shape(frame: bytes) -> tuple[int, int, int]:
    """Read the SIZ segment (ITU-T T.800 A.5.1), which may follow a JP2 wrapper."""
    right, bottom, left, top, samples = struct.unpack_from(">4I16xH", frame, frame.index(b"\xffO\xffQ") + 8)
    return bottom - top, right - left, samples
