"""Builders for awkward sources, made from a real slice, and the standard's validator."""

import copy
import subprocess
import warnings
import zlib
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.tag import Tag

from tests.support.needs import program

# SpecificCharacterSet, then PatientName and a text as the bytes that a sender writes.
CHARACTER_SETS = {
    "latin-1": ("ISO_IR 100", "Müller^Jörg".encode("latin-1"), "Köln".encode("latin-1")),
    "utf-8": ("ISO_IR 192", "Wang^XiaoDong=王^小東=".encode(), "Zürich 病院".encode()),
    "gb18030": ("GB18030", "Wang^XiaoDong=王^小东=".encode("gb18030"), "北京医院".encode("gb18030")),
    "iso-2022-japanese": (
        ["", "ISO 2022 IR 87"],
        "Yamada^Tarou=山田^太郎=やまだ^たろう".encode("iso2022_jp"),
        "病院".encode("iso2022_jp"),
    ),
    "iso-2022-korean": (
        ["", "ISO 2022 IR 149"],
        b"Hong^Gildong=\x1b$)C\xfb\xf3^\x1b$)C\xd1\xce\xd4\xd7",
        b"\x1b$)C\xba\xb4\xbf\xf8",
    ),
    "undeclared": (None, "Müller^Jörg".encode("latin-1"), "Köln".encode("latin-1")),
    "wrongly-declared": ("ISO_IR 192", "Müller^Jörg".encode("latin-1"), "Köln".encode("latin-1")),
}


def load(ct, series="test/ge-e0005/STANDARD", count=1):
    """The first ``count`` images of a series in the test data."""
    return [pydicom.dcmread(file) for file in sorted((ct / series).iterdir())[:count]]


def edited(dataset, **changes):
    """A copy with attributes set, even to invalid values. None deletes; bytes are written as they are."""
    dataset = copy.deepcopy(dataset)
    for keyword, value in changes.items():
        tag = Tag(keyword)
        vr = pydicom.datadict.dictionary_VR(tag)
        if " or " in vr:
            vr = "OW" if keyword == "PixelData" else "SS" if dataset.PixelRepresentation else "US"
        if value is None:
            dataset.pop(tag, None)
        elif isinstance(value, bytes) and keyword != "PixelData":
            value += b" " * (len(value) % 2)
            dataset[tag] = RawDataElement(tag, vr, len(value), value, 0, *dataset.original_encoding)
        else:
            dataset[tag] = pydicom.DataElement(tag, vr, value, validation_mode=pydicom.config.IGNORE)
    if changes.get("SOPInstanceUID"):
        dataset.file_meta["MediaStorageSOPInstanceUID"] = pydicom.DataElement(
            "MediaStorageSOPInstanceUID", "UI", dataset.SOPInstanceUID, validation_mode=pydicom.config.IGNORE
        )
    return dataset


def sibling(dataset, **changes):
    """Another image of the same series."""
    return edited(dataset, **{"SOPInstanceUID": uid.generate_uid(), **changes})


def encoded(dataset):
    buffer = BytesIO()
    with warnings.catch_warnings(action="ignore"):
        dataset.save_as(buffer)
    return buffer.getvalue()


def save(folder, *datasets):
    """Write datasets, or ready bytes, as numbered files; return their paths."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    first = len(list(folder.iterdir())) + 1
    paths = [folder / f"IM{number:05d}" for number in range(first, first + len(datasets))]
    for path, dataset in zip(paths, datasets, strict=True):
        path.write_bytes(dataset if isinstance(dataset, bytes) else encoded(dataset))
    return paths


def hounsfield(dataset):
    return dataset.pixel_array * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept)


def with_pixels(dataset, stored, **changes):
    """A copy with other stored values, of any shape, as int16 or uint16."""
    rows, columns = stored.shape
    layout = {"BitsStored": 16, "HighBit": 15, "PixelRepresentation": int(stored.dtype.kind == "i")}
    return edited(dataset, Rows=rows, Columns=columns, PixelData=stored.tobytes(), **layout | changes)


def resized(dataset, rows, columns):
    """The same field of view in another matrix; the pixels are not square unless the matrix is."""
    down = np.arange(rows) * dataset.Rows // rows
    across = np.arange(columns) * dataset.Columns // columns
    height, width = dataset.PixelSpacing[0] * dataset.Rows, dataset.PixelSpacing[1] * dataset.Columns
    spacing = [f"{height / rows:.6f}", f"{width / columns:.6f}"]
    return with_pixels(dataset, dataset.pixel_array[np.ix_(down, across)], PixelSpacing=spacing)


def in_character_set(dataset, name):
    """A copy whose PatientName, IssuerOfPatientID and descriptions are one of CHARACTER_SETS."""
    charset, person, words = CHARACTER_SETS[name]
    declared = pydicom.dcmread(BytesIO(encoded(edited(dataset, SpecificCharacterSet=charset))))
    texts = dict.fromkeys(("IssuerOfPatientID", "StudyDescription", "SeriesDescription"), words)
    return edited(declared, PatientName=person, **texts)


def raw_value(dataset, keyword):
    """The bytes of a value in a dataset fresh from ``dcmread``."""
    return dataset.get_item(keyword).value


def localizer(dataset):
    """A localizer that claims to be of the same series."""
    return sibling(
        dataset, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], ImageOrientationPatient=[1, 0, 0, 0, 0, -1]
    )


def truncated(dataset):
    """A well-formed object with half of its pixel data, which can still be sent."""
    return edited(dataset, PixelData=dataset.PixelData[: len(dataset.PixelData) // 4 * 2])


def with_codestream(dataset, change):
    """A compressed image whose codestream has been through ``change``."""
    frame = next(generate_frames(dataset.PixelData, number_of_frames=1))
    dataset = copy.deepcopy(dataset)
    dataset.PixelData = encapsulate([change(frame)])
    return dataset


def deflate_bomb(dataset, megabytes=512):
    """The bytes of a small deflated file whose pixel data inflates to ``megabytes``."""
    dataset = edited(dataset, PixelData=None)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    data = encoded(dataset)
    start = 144 + int.from_bytes(data[140:144], "little")
    header = zlib.decompress(data[start:], -zlib.MAX_WBITS)
    header += b"\xe0\x7f\x10\0OW\0\0" + (megabytes * 2**20).to_bytes(4, "little")
    deflater = zlib.compressobj(wbits=-zlib.MAX_WBITS)
    opening = deflater.compress(header) + deflater.flush(zlib.Z_FULL_FLUSH)
    zeros = deflater.compress(bytes(2**20)) + deflater.flush(zlib.Z_FULL_FLUSH)
    bomb = data[:start] + opening + zeros * megabytes + deflater.flush()
    return bomb + b"\0" * (len(bomb) % 2)


def legacy_converted(datasets):
    """One Legacy Converted Enhanced CT object, made by highdicom."""
    from highdicom.legacy import LegacyConvertedEnhancedCTImage

    with warnings.catch_warnings(action="ignore"):
        converted = LegacyConvertedEnhancedCTImage(
            copy.deepcopy(datasets), uid.generate_uid(), 7, uid.generate_uid(), 1
        )
    return pydicom.dcmread(BytesIO(encoded(converted)))


def enhanced(datasets):
    """One Enhanced CT object, with geometry, rescaling and kernel in functional groups alone."""
    first = datasets[0]
    shared = {
        "PixelMeasuresSequence": ("PixelSpacing", "SliceThickness"),
        "CTReconstructionSequence": ("ConvolutionKernel", "ReconstructionDiameter"),
        "CTXRayDetailsSequence": ("KVP",),
    }
    per_frame = {
        "PlaneOrientationSequence": ("ImageOrientationPatient",),
        "PlanePositionSequence": ("ImagePositionPatient",),
        "PixelValueTransformationSequence": ("RescaleIntercept", "RescaleSlope", "RescaleType"),
    }

    def groups(source, layout):
        return item(
            **{name: [item(**{k: source.get(k) for k in keywords})] for name, keywords in layout.items()}
        )

    frames = [groups(source, per_frame) for source in datasets]
    for frame, source in zip(frames, datasets, strict=True):
        frame.CTImageFrameTypeSequence = [item(FrameType=[*source.ImageType[:3], "NONE"])]
    moved = [keyword for keywords in (shared | per_frame).values() for keyword in keywords]
    result = sibling(
        first,
        **dict.fromkeys([*moved, "SliceLocation", "WindowCenter", "WindowWidth"]),
        SOPClassUID=uid.EnhancedCTImageStorage,
        ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "NONE"],
        InstanceNumber=1,
        NumberOfFrames=len(datasets),
        SharedFunctionalGroupsSequence=[groups(first, shared)],
        PerFrameFunctionalGroupsSequence=frames,
        PixelData=b"".join(source.PixelData for source in datasets),
    )
    result.file_meta.MediaStorageSOPClassUID = uid.EnhancedCTImageStorage
    return result


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def dciodvfy_errors(file):
    report = subprocess.run([program("dciodvfy"), file], capture_output=True, text=True, errors="replace")
    return {line for line in report.stderr.splitlines() if line.startswith("Error")}
