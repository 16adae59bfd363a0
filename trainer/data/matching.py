"""Whether two slices are one acquisition, reconstructed twice. Importing this loads no scipy."""

import re
from dataclasses import dataclass

from pydicom.dataset import Dataset

from engine.reading import Slice
from engine.reading.attributes import numbers, short, text
from engine.reading.judging import is_own_output

# The attributes that place a slice, and the decimals that count.
GEOMETRY = {"ImagePositionPatient": 1, "ImageOrientationPatient": 2, "PixelSpacing": 3, "SliceThickness": 1}
SAME_MOMENT_SECONDS = 2.0  # scanners round the time, or give that of the series' first slice
SAME_CURRENT = 0.15  # a modulated current is averaged over the rays of each reconstruction


def geometry(header: Dataset) -> tuple[float, ...]:
    """What must be equal for two slices, by their flat headers, to lie at one place pixel for pixel."""
    place = (
        round(value, places) for keyword, places in GEOMETRY.items() for value in numbers(header, keyword)
    )
    return (short(header, "Rows") or 0, short(header, "Columns") or 0, *place)


@dataclass(frozen=True)
class Acquisition:
    """What a header says of the scan itself. Whatever either of two headers lacks is no evidence."""

    date: str
    second: float | None  # of the day
    current: float | None
    settings: tuple[tuple[float, ...], ...]  # one for each of ``SETTINGS``

    SETTINGS = ("AcquisitionNumber", "KVP", "SpiralPitchFactor")

    @classmethod
    def of(cls, header: Dataset) -> "Acquisition":
        moment = text(header, "FrameAcquisitionDateTime") or text(header, "AcquisitionDateTime")
        time = re.match(r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)", text(header, "AcquisitionTime") or moment[8:])
        return cls(
            text(header, "AcquisitionDate") or moment[:8],
            time and int(time[1]) * 3600 + int(time[2]) * 60 + float(time[3]),
            next(iter(numbers(header, "XRayTubeCurrent")), None),
            tuple(tuple(round(value, 2) for value in numbers(header, keyword)) for keyword in cls.SETTINGS),
        )

    def difference(self, other: "Acquisition") -> str | None:
        """The keyword of an attribute which shows that these are two scans."""
        if self.date and other.date and self.date != other.date:
            return "AcquisitionDate"
        if self.second and other.second and abs(self.second - other.second) > SAME_MOMENT_SECONDS:
            return "AcquisitionTime"
        if self.current and other.current and abs(self.current / other.current - 1) > SAME_CURRENT:
            return "XRayTubeCurrent"
        both = zip(self.SETTINGS, self.settings, other.settings, strict=True)
        return next((keyword for keyword, own, theirs in both if own and theirs and own != theirs), None)


def objection(one: Slice, other: Slice) -> str | None:
    """Why two slices are no pair, by their headers and then by their pixels; None if they are one."""
    from trainer.data.likeness import pixel_objection

    if is_own_output(one.header) or is_own_output(other.header):
        return "one is dicomnode's own output"
    if geometry(one.header) != geometry(other.header):
        return "they lie at different places"
    if keyword := Acquisition.of(one.header).difference(Acquisition.of(other.header)):
        return differs(keyword)
    return pixel_objection(one, other)


def differs(keyword: str) -> str:
    return f"{keyword} differs, so they are two scans"


def confirm(one: Slice, other: Slice) -> bool:
    return objection(one, other) is None
