"""The datasets of queries and reports, to and from plain text and numbers."""

from collections.abc import Mapping
from io import BytesIO
from typing import Any

from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pynetdicom import dsutils

from dicomnode.network.errors import ProtocolError

SYNTAX = uid.ImplicitVRLittleEndian  # the one that every peer must take


def encode(attributes: Mapping[str, Any]) -> list[bytes]:
    """By keyword. A sequence is a list of such mappings."""
    return [dsutils.encode(_dataset(attributes), True, True) or b""]


def decode(encoded: bytes, syntax: str = SYNTAX) -> dict[str, Any]:
    """By keyword. Each value is text, with several joined by a backslash, or a list for a sequence."""
    try:
        implicit, little = syntax == uid.ImplicitVRLittleEndian, syntax != uid.ExplicitVRBigEndian
        return _plain(dsutils.decode(BytesIO(encoded), implicit, little))
    except Exception as error:  # noqa: BLE001
        # The boundary of pydicom, which raises anything on a damaged dataset, and may quote it.
        raise ProtocolError(f"found a dataset that cannot be read ({type(error).__name__})") from None


def _dataset(attributes: Mapping[str, Any]) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, list(map(_dataset, value)) if isinstance(value, list) else value)
    return dataset


def _plain(dataset: Dataset) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for element in dataset:
        if element.VR == "SQ":
            found[element.keyword] = list(map(_plain, element.value))
        elif not element.is_empty:
            values = element.value if isinstance(element.value, MultiValue) else [element.value]
            found[element.keyword] = "\\".join(str(value).strip("\0 ") for value in values)
    return found
