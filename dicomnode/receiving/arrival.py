"""What the header of one received object says about it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset, uid
from pydicom.filereader import read_file_meta_info

from dicomnode.receiving import inbox
from dicomnode.records.schema import ImageState
from dicomnode.records.words import counted
from dicomnode.text import printable
from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.kernels.names import kernel_of
from engine.reading import check_convertible, is_own_output, patient_identity, read_dataset, skipped_frames
from engine.reading.attributes import integer, numbers, short, text
from engine.reading.frames import frame_count
from engine.reading.limits import MAX_DECODED_BYTES

_CT_CLASSES = (uid.CTImageStorage, uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage)
_LONGEST_TEXT = 400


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


def read_arrival(path: Path) -> Arrival:
    """Never raises: an object that cannot be understood is still recorded, as damaged."""
    arrival = Arrival(path, Dataset())
    try:
        arrival.sender, arrival.address, arrival.fetched = inbox.origin(path)
        _read_header(arrival)
        _judge(arrival)
    except NotConvertible as error:
        arrival.state, arrival.reason = ImageState.SKIPPED, explain(error)
    except Exception as error:  # noqa: BLE001 - a peer chose these bytes, and they must not stop the node
        arrival.state, arrival.reason = ImageState.DAMAGED, explain(error)
    if arrival.is_own or not arrival.is_ct:
        arrival.state = ImageState.FOREIGN
    return arrival


def explain(error: Exception) -> str:
    """A reason fit for the audit. A library's own message is left out, as it may quote a patient's name."""
    if isinstance(error, DicomnodeError):
        return printable(error)
    return f"it could not be read ({type(error).__name__}); it is probably damaged"


def _read_header(arrival: Arrival) -> None:
    try:
        header = arrival.header = read_dataset(arrival.path, pixels=False)
    finally:  # the C-STORE request names the object even if its data set is garbage
        meta = getattr(arrival.header, "file_meta", None) or read_file_meta_info(arrival.path)
        arrival.sop_class = _text(meta, "MediaStorageSOPClassUID")
        arrival.sop_uid = _text(meta, "MediaStorageSOPInstanceUID")
        arrival.is_ct = arrival.sop_class in _CT_CLASSES
    arrival.sop_uid = _text(header, "SOPInstanceUID") or arrival.sop_uid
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
    if frame_count(header) > 1:
        if left_out := skipped_frames(header):
            arrival.reason = (
                f"{counted(len(left_out), 'frame')} left out: {printable(left_out[min(left_out)])}"
            )
        return
    # These two only serve to find gaps.
    arrival.instance_number = integer(header, "InstanceNumber", 0) % 2**32
    with suppress(ValueError):
        a, b, c, d, e, f = numbers(header, "ImageOrientationPatient")
        x, y, z = numbers(header, "ImagePositionPatient")
        arrival.position = x * (b * f - c * e) + y * (c * d - a * f) + z * (a * e - b * d)


def _text(dataset: Dataset, keyword: str) -> str:
    return text(dataset, keyword)[:_LONGEST_TEXT]
