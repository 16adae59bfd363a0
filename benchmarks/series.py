"""Series of any length, matrix and encoding, made by going round the slices of a real one."""

import subprocess
from io import BytesIO

import pydicom
from pydicom.uid import ExplicitVRLittleEndian, JPEG2000Lossless, generate_uid

from tests.support.images import encoded, enhanced, load, resized
from tests.support.needs import ct_folder, program

_REAL_SLICES = 6
_NUMBER = "98765"  # stands for each image's own, since pydicom would take longer than the node to write them


def real_slices(matrix=512, **attributes):
    shared = {"StudyInstanceUID": generate_uid(), "SeriesInstanceUID": generate_uid(), **attributes}
    slices = [
        resized(one, matrix, matrix) for one in load(ct_folder(), "train/ge-e0001/STANDARD", _REAL_SLICES)
    ]
    for image in slices:
        image.update(shared)
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    return [pydicom.dcmread(BytesIO(encoded(image))) for image in slices]


def write_series(folder, count, *, matrix=512, encoding=None, **attributes):
    """`encoding` is "JPEG lossless", "JPEG 2000", "multi-frame" or none. Returns the files."""
    folder.mkdir(parents=True)
    slices = real_slices(matrix, **attributes)[:count]
    if encoding == "multi-frame":
        enhanced([slices[number % len(slices)] for number in range(count)]).save_as(folder / "frames.dcm")
        return sorted(folder.iterdir())
    uid = f"{generate_uid()[:56]}.1{_NUMBER}"
    patterns = [_pattern(image, uid, encoding, folder / "pattern") for image in slices]
    for number in range(count):
        header, pixels = patterns[number % len(patterns)]
        own = f"{number + 1:05}".encode()
        for around in (uid.encode(), f" {_NUMBER}".encode(), f"-{_NUMBER}.0".encode()):
            header = header.replace(around, own.join(around.rsplit(_NUMBER.encode(), 1)))
        (folder / f"{number:05}.dcm").write_bytes(header + pixels)
    return sorted(folder.iterdir())


def _pattern(image, uid, encoding, scratch):
    image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = uid
    image.InstanceNumber = _NUMBER
    image.ImagePositionPatient = [*image.ImagePositionPatient[:2], f"-{_NUMBER}.0"]
    if encoding == "JPEG 2000":
        image.compress(JPEG2000Lossless, generate_instance_uid=False)
    image.save_as(scratch)
    if encoding == "JPEG lossless":
        subprocess.run([program("dcmcjpeg"), scratch, scratch], check=True)
    content = scratch.read_bytes()
    scratch.unlink()
    start = content.index(b"\xe0\x7f\x10\0")
    return content[:start].replace(f"IS\6\0{_NUMBER} ".encode(), f"IS\6\0 {_NUMBER}".encode()), content[
        start:
    ]
