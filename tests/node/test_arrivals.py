"""A file that is read after others of its association gives what it gives when it is read alone."""

import io
from dataclasses import replace

import pydicom
import pytest
from pydicom import Dataset, uid

from dicomnode.receiving import inbox
from dicomnode.receiving.arrival import Arrivals, read_arrival
from dicomnode.receiving.headers import Headers
from engine.errors import DicomnodeError
from engine.reading import read_dataset
from tests.support.needs import ct_folder
from tests.support.node import make_series


def encoded(image, syntax=None):
    image.file_meta.TransferSyntaxUID = syntax or image.file_meta.TransferSyntaxUID
    pydicom.dcmwrite(stream := io.BytesIO(), image, enforce_file_format=True)
    return stream.getvalue()


def read_in_turn(folder, contents, senders=None):
    reader, headers, arrivals = Arrivals(), Headers(), []
    for index, content in enumerate(contents):
        path = folder / inbox.store(folder, [content], (senders or {}).get(index, "CT1"), "127.0.0.1")
        arrivals.append(reader.read(path))
        assert replace(arrivals[-1], header=None) == replace(read_arrival(path), header=None)
        assert outcome(lambda path: headers.read(path)[0], path) == outcome(without_pixels, path)
    return arrivals


def without_pixels(path):
    return read_dataset(path, pixels=False)


def outcome(read, path):
    try:
        header = read(path)
    except DicomnodeError as error:
        return str(error)
    return [(found.tag, found.value) for part in (header.file_meta, header) for found in part.values()]


def test_real_series_are_judged_once_and_read_as_pydicom_reads_them(tmp_path):
    folders = sorted({path.parent for path in (ct_folder() / "train").rglob("*.dcm")})
    files = [path for folder in folders for path in sorted(folder.iterdir())[:2]]
    arrivals = read_in_turn(tmp_path, [path.read_bytes() for path in files])
    assert len(folders) <= len({one.likeness for one in arrivals}) < 0.7 * len(files)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_one_odd_slice_is_judged_for_itself(tmp_path, syntax):
    oddities = [
        {"PatientID": "P0002"},
        {"IssuerOfPatientID": "ELSEWHERE"},
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "DICOMNODE"]},
        {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]},
        {"ConvolutionKernel": "LUNG"},
        {"ImagePositionPatient": None},
        {"NumberOfFrames": 2},
    ]
    images = make_series(2 * len(oddities) + 2, size=2)
    for image, oddity in zip(images[2::2], oddities, strict=True):
        image.update(oddity)
    arrivals = read_in_turn(tmp_path, [encoded(image, syntax) for image in images])
    assert arrivals[0].likeness is arrivals[1].likeness is not arrivals[2].likeness


@pytest.mark.filterwarnings("ignore:Expected implicit VR")
def test_another_sender_encoding_or_character_set_is_noticed(tmp_path):
    images = make_series(7, size=2, SpecificCharacterSet="ISO_IR 100")
    for image, character_set, text in zip(images[:2], ("ISO_IR 100", "ISO_IR 144"), "ÏЯ", strict=True):
        image.SpecificCharacterSet, image.AnatomicRegionSequence = character_set, [Dataset()]
        image.AnatomicRegionSequence[0].CodeMeaning = text  # the same byte in both
        image["AnatomicRegionSequence"].is_undefined_length = True
    contents = [encoded(image) for image in images[:4]]
    contents += [encoded(images[4], uid.DeflatedExplicitVRLittleEndian), encoded(images[5])]
    contents += [encoded(images[6]).replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.10008.1.2\0\0\0")]
    arrivals = read_in_turn(tmp_path, contents, senders={3: "CT2"})
    assert [one.header.AnatomicRegionSequence[0].CodeMeaning for one in arrivals[:2]] == ["Ï", "Я"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_damaged_file_after_a_sound_one(tmp_path):
    sound, other = map(encoded, make_series(2, size=2))
    places = range(200, len(other), 37)
    damaged = [other[:at] for at in places] + [other[:at] + bytes(9) + other[at + 9 :] for at in places]
    read_in_turn(tmp_path, [content for one in damaged for content in (sound, one)])
