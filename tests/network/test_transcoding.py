"""Destinations that refuse an object's transfer syntax."""

from pathlib import Path

import numpy as np
import psutil
import pydicom
import pytest
from pydicom import Dataset
from pydicom.data import get_charset_files, get_testdata_file

from dicomnode.network.scu import Result, send
from dicomnode.network.transcoding import transcode
from tests.support.peers import scripted_pacs, storescp
from tests.support.wire import EXPLICIT, IMPLICIT, small_object


def deliver(pacs, files):
    return list(send(pacs.destination(), "CT1", files))


def public_values(dataset):
    return [
        (element.tag, element.value)
        for element in dataset.iterall()
        if element.VR != "SQ"
        and not element.is_private
        and element.tag.element
        and element.tag.group < 0x7FE0
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_implicit_only_dcmtk_gets_every_encoding_unchanged(ct, tmp_path):
    files = sorted(ct.glob("odd/same-image-*/001.dcm"))
    files += [ct / "odd" / name / "001.dcm" for name in ("enhanced-perfusion", "dose-page", "sequence-as-un")]
    with storescp(tmp_path / "pacs", "+xi", "+B") as pacs:
        for outcome in send(pacs.destination(), "CT1", files):
            assert outcome.result is Result.STORED, outcome
            source, [held] = pydicom.dcmread(outcome.path), pacs.datasets()
            assert held.file_meta.TransferSyntaxUID == IMPLICIT
            assert public_values(held) == public_values(source), outcome.path
            assert np.array_equal(held.pixel_array, source.pixel_array)
            pacs.files()[0].unlink()


def test_explicit_only_destination_gets_implicit_and_lossy_colour_objects(ct):
    files = [
        ct / "odd/same-image-implicit/001.dcm",
        get_testdata_file("SC_rgb_jpeg_dcmtk.dcm", download=False),
    ]
    sources = [pydicom.dcmread(path) for path in files]
    with scripted_pacs(syntaxes=[EXPLICIT]) as pacs:
        deliver(pacs, map(Path, files))
    for source, held in zip(sources, pacs.stored, strict=True):
        assert held.SOPInstanceUID == source.SOPInstanceUID
        assert np.array_equal(held.pixel_array, source.pixel_array)
    assert (held.PhotometricInterpretation, held.LossyImageCompression) == ("RGB", "01")


@pytest.mark.parametrize("name", ["chrH31.dcm", "chrH32.dcm", "chrI2.dcm", "chrX2.dcm", "chrGerm.dcm"])
def test_names_keep_their_bytes(name):
    [path] = get_charset_files(name)
    assert pydicom.dcmread(path).get_item("PatientName").value in transcode(path, IMPLICIT)


def test_text_that_breaks_its_character_set_keeps_its_bytes(tmp_path, recwarn):
    nested = Dataset()
    nested.PatientID = "M?ller"
    path = small_object(tmp_path, SpecificCharacterSet="ISO_IR 192", PatientName="M?ller")
    dataset = pydicom.dcmread(path)
    dataset.OtherPatientIDsSequence = [nested]
    dataset.save_as(path)
    path.write_bytes(path.read_bytes().replace(b"M?ller", b"M\xfcller"))
    assert transcode(path, IMPLICIT).count(b"M\xfcller") == 2
    assert not recwarn


def test_damaged_objects_are_refused_and_the_rest_go_on(ct, tmp_path):
    sound = ct / "odd/same-image-jpeg-ls/001.dcm"
    short, garbled, huge = (tmp_path / name for name in ("short", "garbled", "huge"))
    short.write_bytes((ct / "odd/same-image-big-endian/001.dcm").read_bytes()[:-1000])
    garbled.write_bytes(sound.read_bytes().replace(b"\xff\xd8\xff", b"\0\0\0"))
    dataset = pydicom.dcmread(sound)
    dataset.NumberOfFrames = 100_000
    dataset.save_as(huge)
    private = small_object(tmp_path, syntax="1.2.3.4.5")
    with scripted_pacs(syntaxes=[IMPLICIT]) as pacs:
        outcomes = deliver(pacs, [short, garbled, huge, private, sound])
    assert [one.result for one in outcomes] == [Result.REFUSED] * 4 + [Result.STORED]
    assert "cut short" in outcomes[0].detail
    assert "the limit is" in outcomes[2].detail
    assert len(pacs.offered) == 1


def test_a_decoder_that_was_killed_is_replaced(ct):
    def decoders():
        return [child for child in psutil.Process().children() if "transcoding" in " ".join(child.cmdline())]

    with scripted_pacs(syntaxes=[IMPLICIT]) as pacs:
        outcomes = send(pacs.destination(), "CT1", [ct / "odd/same-image-rle/001.dcm"] * 2)
        assert next(outcomes).delivered
        [decoder] = decoders()
        decoder.kill()
        assert [one.result for one in outcomes] == [Result.STORED]
    assert not decoders()


def test_a_decoder_that_always_crashes_costs_one_object(ct, image, monkeypatch):
    monkeypatch.setattr("sys.executable", "false")
    with scripted_pacs(syntaxes=[IMPLICIT]) as pacs:
        crashed, plain = deliver(pacs, [ct / "odd/same-image-rle/001.dcm", image])
    assert (crashed.result, plain.result) == (Result.REFUSED, Result.STORED)
    assert "the decoder crashed" in crashed.detail
