"""C-STORE statuses (PS3.4 table B.2-1 and PS3.7 annex C), and what each means for the object."""

from enum import StrEnum

from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, StatusDictType

SUCCESS = 0x0000
PROCESSING_FAILURE = 0x0110
RESOURCE_LIMITATION = 0x0213
OUT_OF_RESOURCES = 0xA700
CANNOT_UNDERSTAND = 0xC000
PENDING = (0xFF00, 0xFF01)

_GENERAL_WARNINGS = (0x0001, 0x0107, 0x0116)
_FIRST_UNFINISHED = 0xFE00  # cancel and pending, which say nothing of the object


class Result(StrEnum):
    STORED = "stored"
    WARNING = "warning"  # stored, with a warning
    TRY_AGAIN = "try_again"
    REFUSED = "refused"  # sending the same object again will not help


def classify(status: int) -> Result:
    if status == SUCCESS:
        return Result.STORED
    if status in _GENERAL_WARNINGS or status & 0xF000 == 0xB000:
        return Result.WARNING
    # Archives answer "processing failure" while their database or storage is away.
    passing = status in (PROCESSING_FAILURE, RESOURCE_LIMITATION) or status >= _FIRST_UNFINISHED
    return Result.TRY_AGAIN if passing or status & 0xFF00 == OUT_OF_RESOURCES else Result.REFUSED


def describe(status: int, service: StatusDictType = STORAGE_SERVICE_CLASS_STATUS) -> str:
    category, meaning = service.get(status, ("unknown status", ""))
    return f"{status:04X} ({meaning or category})"
