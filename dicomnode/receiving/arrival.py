"""What the header of one received object says about it."""

from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.filereader import read_file_meta_info
from pydicom.tag import BaseTag

from dicomnode.receiving import inbox
from dicomnode.receiving.headers import Headers
from dicomnode.records.schema import ImageState
from dicomnode.records.words import counted
from dicomnode.text import printable
from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.kernels.names import kernel_of
from engine.reading import check_convertible, is_own_output, patient_identity, skipped_frames
from engine.reading.attributes import integer, numbers, short, tag_of, text
from engine.reading.frames import frame_count, is_multiframe
from engine.reading.limits import MAX_DECODED_BYTES

_CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_LONGEST_TEXT = 400
# What changes along a series, and has no say in whose an image is, whether it converts, or what it shows.
_OF_THE_SLICE = {
    tag_of(keyword)
    for keywords in (
        "FileMetaInformationGroupLength MediaStorageSOPInstanceUID SOPInstanceUID",
        "InstanceNumber AcquisitionNumber ImagePositionPatient SliceLocation TableHeight TablePosition",
        "DataCollectionCenterPatient ReconstructionTargetCenterPatient InStackPositionNumber",
        "InstanceCreationTime AcquisitionTime AcquisitionDateTime ContentTime",
        "XRayTubeCurrent Exposure ExposureTime GeneratorPower CTDIvol EstimatedDoseSaving",
        "SmallestImagePixelValue LargestImagePixelValue WindowCenter WindowWidth",
        "ReferencedImageSequence SourceImageSequence",
    )
    for keyword in keywords.split()
}


@dataclass
class Arrival:
    path: Path
    header: Dataset
    state: ImageState = ImageState.UNMATCHED
    reason: str | None = None
    sender: str = ""
    address: str = ""
    fetched: bool = False  # the node asked for it
    sop_class: str = ""
    sop_uid: str = ""
    series_uid: str = ""
    study_uid: str = ""
    identity: str = ""
    patient_id: str = ""
    patient_name: str = ""
    accession: str = ""
    kernel: str = ""
    size: int = 0
    instance_number: int | None = None
    position: float | None = None
    is_ct: bool = True
    is_own: bool = False
    likeness: object = field(
        default_factory=object, compare=False
    )  # shared by images that were judged as one


class Arrivals:
    """Reads the objects of one association, and judges anew only those that are not like the one before."""

    def __init__(self) -> None:
        self._headers = Headers()
        self._last: Arrival | None = None  # if it was a single frame that converts

    def read(self, path: Path) -> Arrival:
        """Never raises: an object that cannot be understood is still recorded, as damaged."""
        arrival, last, self._last = Arrival(path, Dataset()), self._last, None
        try:
            arrival.sender, arrival.address, arrival.fetched = inbox.origin(path)
            changed = self._read_header(arrival)
            if last is not None and _is_like(arrival, last, changed):
                arrival = replace(last, path=path, header=arrival.header, sop_uid=arrival.sop_uid)
            else:
                _identify(arrival)
                _judge(arrival)
            if frame_count(arrival.header) == 1:
                _locate(arrival)
                self._last = None if is_multiframe(arrival.header) else copy(arrival)
        except NotConvertible as error:
            arrival.state, arrival.reason = ImageState.SKIPPED, explain(error)
        except Exception as error:  # noqa: BLE001 - a peer chose these bytes, and they must not stop the node
            arrival.state, arrival.reason = ImageState.DAMAGED, explain(error)
        if arrival.is_own or not arrival.is_ct:
            arrival.state, self._last = ImageState.FOREIGN, None
        return arrival

    def _read_header(self, arrival: Arrival) -> set[BaseTag] | None:
        try:
            arrival.header, changed = self._headers.read(arrival.path)
        finally:  # the C-STORE request names the object even if its data set is garbage
            meta = getattr(arrival.header, "file_meta", None) or read_file_meta_info(arrival.path)
            arrival.sop_class = _text(meta, "MediaStorageSOPClassUID")
            arrival.sop_uid = _text(meta, "MediaStorageSOPInstanceUID")
            arrival.is_ct = arrival.sop_class in _CT_CLASSES
        arrival.sop_uid = _text(arrival.header, "SOPInstanceUID") or arrival.sop_uid
        return changed


def read_arrival(path: Path) -> Arrival:
    return Arrivals().read(path)


def explain(error: Exception) -> str:
    """A reason fit for the audit. A library's own message is left out, as it may quote a patient's name."""
    if isinstance(error, DicomnodeError):
        return printable(error)
    return f"it could not be read ({type(error).__name__}); it is probably damaged"


def _is_like(arrival: Arrival, last: Arrival, changed: set[BaseTag] | None) -> bool:
    return (
        changed is not None
        and all(tag.is_private for tag in changed - _OF_THE_SLICE)
        and bool(text(arrival.header, "SOPInstanceUID"))
        and (arrival.sender, arrival.address, arrival.fetched) == (last.sender, last.address, last.fetched)
    )


def _identify(arrival: Arrival) -> None:
    header = arrival.header
    arrival.series_uid = _text(header, "SeriesInstanceUID")
    arrival.study_uid = _text(header, "StudyInstanceUID")
    arrival.identity = patient_identity(header)
    arrival.patient_id = _text(header, "PatientID")
    arrival.patient_name = _text(header, "PatientName")
    arrival.accession = _text(header, "AccessionNumber")


def _judge(arrival: Arrival) -> None:
    header = arrival.header
    arrival.is_own = is_own_output(header)
    check_convertible(header)
    if not arrival.series_uid:
        raise UnreadableImage("it ends before its Series Instance UID; it was cut short, so send it again")
    with suppress(NotConvertible):  # a rule can name the kernel instead
        arrival.kernel = str(kernel_of(header))
    pixels = (short(header, "Rows") or 0) * (short(header, "Columns") or 0) * frame_count(header)
    arrival.size = min(2 * pixels, MAX_DECODED_BYTES)
    if frame_count(header) > 1 and (left_out := skipped_frames(header)):
        arrival.reason = f"{counted(len(left_out), 'frame')} left out: {printable(left_out[min(left_out)])}"


def _locate(arrival: Arrival) -> None:
    """These two only serve to find gaps."""
    header, arrival.position = arrival.header, None
    arrival.instance_number = integer(header, "InstanceNumber", 0) % 2**32
    with suppress(ValueError):
        a, b, c, d, e, f = numbers(header, "ImageOrientationPatient")
        x, y, z = numbers(header, "ImagePositionPatient")
        arrival.position = x * (b * f - c * e) + y * (c * d - a * f) + z * (a * e - b * d)


def _text(dataset: Dataset, keyword: str) -> str:
    return text(dataset, keyword)[:_LONGEST_TEXT]
