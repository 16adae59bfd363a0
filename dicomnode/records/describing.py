"""What the records keep of a study and a series so that people can find and recognise them."""

import re

from pydicom import Dataset

from dicomnode.records.clock import timestamp
from engine.reading.attributes import numbers, text

_LONGEST_TEXT = 100


def subject_columns(header: Dataset) -> dict[str, object]:
    date = text(header, "StudyDate").replace(".", "")  # before DICOM 3, dates had dots
    return {
        "study_date": date if re.fullmatch(r"[0-9]{8}", date) else None,
        "description": text(header, "StudyDescription")[:_LONGEST_TEXT],
    }


def series_columns(header: Dataset, sender: str) -> dict[str, object]:
    number = next((int(value) for value in numbers(header, "SeriesNumber") if abs(value) < 2**31), None)
    return {
        "received": timestamp(),
        "scanner": _scanner(header, sender)[:_LONGEST_TEXT],
        "number": number,
        "description": text(header, "SeriesDescription")[:_LONGEST_TEXT],
    }


def _scanner(header: Dataset, sender: str) -> str:
    """The sender comes last, since a PACS passes on the images of every scanner under one AE title."""
    device = f"{text(header, 'ManufacturerModelName')} {text(header, 'DeviceSerialNumber')}".strip()
    return text(header, "StationName") or device or sender
