import base64
import os
import tracemalloc

import numpy as np
import pytest
from pydicom import uid

from engine.errors import NotConvertible, UnreadableImage
from engine.kernels.names import kernel_of
from engine.reading import (
    check_convertible,
    convertible_frames,
    find_files,
    patient_identity,
    pixel_digest,
    read_dataset,
    read_slices,
    skipped_frames,
)
from tests.support import images
from tests.support.images import edited, load, save

LOSSLESS = ["big-endian", "deflate", "implicit", "jpeg-lossless", "jpeg-ls", "jpeg2000", "rle"]
# The 16 x 16 ramp of test_htj2k, compressed by OpenJPH.
HTJ2K_RAMP = base64.b64decode(
    "/0//UQApQAAAAAAQAAAAEAAAAAAAAAAAAAAAEAAAABAAAAAAAAAAAAABjwEB/1AACAACAAAACv9SAAwAAgABAAUEBEAB/1wAEyCI"
    "kJCQkJCQkJCQkJCQiIiI/2QAFwABT3BlbkpQSCBWZXIgMC4yNi4zLv+QAAoAAAAAAHsAAf+TwAAm+/4CB3QAAMAAEsAAEwD+AId0"
    "ALT6Awd0AMAAEsAAE4DeAAJ0AFjF6gCjVADAABPAABVg7u6gp8J1AKKKEiXqwEIB7LYAwAAq4AAWmCRJkufAp6enQngAKlVUVFRU"
    "VFT+/Yxge/Yxgey6AP/Z"
)


@pytest.fixture
def source(ct):
    return load(ct)[0]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("coronal-reformat", "coronal reformat"),
        ("dose-page", "not a CT image but Secondary Capture"),
        ("enhanced-perfusion", "perfusion map"),
        ("localizer", "localizer"),
        ("no-preamble", "no SOPClassUID"),
        ("private-compression", "private compression.*uncompressed"),
        ("same-image-jpeg2000-lossy", "lossy"),
        ("secondary-capture", "not a CT image"),
        ("two-valued-kernel", "no StudyInstanceUID"),
    ],
)
@pytest.mark.parametrize("pixels", [False, True])
def test_odd_objects_are_skipped_with_a_reason(ct, name, reason, pixels):
    with pytest.raises(NotConvertible, match=reason):
        check_convertible(read_dataset(ct / "odd" / name / "001.dcm", pixels))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}, "sagittal"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "coronal"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.766, -0.643]}, "oblique"),
        ({"ImageOrientationPatient": None}, "orientation"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "CT_SOM5 MIP"]}, "projection"),
        ({"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "MIN IP"]}, "projection"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MPR"], "SeriesDescription": "Ax MinIP 10"}, "projection"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MPR"], "SeriesDescription": "Lung MIPs"}, "projection"),
        ({"ImageType": ["DERIVED", "SECONDARY", "MPR"], "SeriesDescription": "Min-IP 5"}, "projection"),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "SUBTRACTION"]}, "subtraction"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]}, "material"),
        ({"ImageType": ["DERIVED", "SECONDARY", "OTHER", "REF_IMAGE"]}, "reference"),
        ({"RescaleType": "MGML"}, "Hounsfield"),
        ({"LossyImageCompression": "01"}, "lossy"),
        ({"PixelSpacing": None}, "pixel spacing"),
        ({"PixelSpacing": [0, 0]}, "pixel spacing"),
        ({"PixelSpacing": b"0,7\\0,7"}, "pixel spacing"),
        ({"SOPClassUID": uid.MRImageStorage}, "MR Image"),
    ],
)
def test_each_image_is_judged(source, changes, reason):
    with pytest.raises(NotConvertible, match=reason):
        check_convertible(edited(source, **changes))


@pytest.mark.parametrize(
    "changes",
    [
        {"RescaleType": "Houndsfield Unit"},
        {"ImageType": ["DERIVED", "SECONDARY", "AXIAL"], "SeriesDescription": "Submillimetre, low dose"},
        {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "VMI"]},
        {"ImageOrientationPatient": [1, 0, 0, 0, 0.866, -0.5]},
        {"ImageOrientationPatient": [0, -1, 0, -1, 0, 0]},
    ],
)
def test_ordinary_slices_pass(source, changes):
    assert list(convertible_frames(edited(source, **changes))) == [1]


def test_lossless_encodings_have_one_digest(ct):
    datasets = [read_dataset(ct / f"odd/same-image-{name}/001.dcm") for name in LOSSLESS]
    (digest,) = {pixel_digest(dataset) for dataset in datasets}
    assert read_slices(datasets[0])[0].digest == digest
    assert pixel_digest(images.with_pixels(datasets[2], datasets[2].pixel_array[::-1])) != digest
    assert pixel_digest(edited(datasets[2], RescaleIntercept=-1000)) != digest


@pytest.mark.parametrize("syntax", [uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K])
def test_htj2k(ct, tmp_path, syntax):
    (dataset,) = load(ct, "odd/same-image-jpeg2000")
    dataset = edited(dataset, Rows=16, Columns=16, LossyImageCompression="00")
    dataset = images.with_codestream(dataset, lambda _: HTJ2K_RAMP)
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset = read_dataset(*save(tmp_path, dataset))
    check_convertible(dataset)
    assert (read_slices(dataset)[0].stored == np.arange(16)[:, None] * 150 + np.arange(16) * 7 - 1100).all()


@pytest.mark.parametrize("name", ["implicit", "big-endian"])
def test_a_file_with_no_preamble_or_meta(ct, tmp_path, name):
    file = ct / f"odd/same-image-{name}/001.dcm"
    data = file.read_bytes()
    bare, without_preamble = save(tmp_path, data[144 + int.from_bytes(data[140:144], "little") :], data[132:])
    assert len({pixel_digest(read_dataset(each)) for each in (file, bare, without_preamble)}) == 1


@pytest.mark.parametrize(
    ("series", "count"),
    [
        ("test/ge-e0005/STANDARD", 55772),  # declared
        ("test/toshiba-a042359/FC17", 56252),  # undeclared
        ("unpaired/ge-head-tilted/STD+", 62180),  # declared, at -1500 HU exactly
        ("odd/same-image-implicit", 55772),  # declared wrongly
        ("test/philips-a0001/B", 0),
    ],
)
def test_padding(ct, series, count):
    assert read_slices(read_dataset(ct / series / "001.dcm"))[0].padding.sum() == count


@pytest.mark.parametrize("build", [images.enhanced, images.legacy_converted])
def test_multiframe_ct_reads_like_its_slices(ct, tmp_path, build):
    singles = load(ct, count=3)
    dataset = read_dataset(*save(tmp_path, build(singles)))
    check_convertible(dataset)
    assert str(kernel_of(dataset)) == "ge:STANDARD"
    frames = {frame.position: frame for frame in read_slices(dataset)}
    for (single,) in map(read_slices, singles):
        frame = frames.pop(single.position)
        assert (frame.hu == single.hu).all()
        assert frame.spacing == single.spacing
    assert not frames


def test_each_frame_is_judged(source):
    dataset = images.enhanced([images.localizer(source), source])
    assert list(convertible_frames(dataset)) == [2]
    assert "localizer" in skipped_frames(dataset)[1]


def test_frames_without_functional_groups_fail(source):
    dataset = images.enhanced([source, source])
    del dataset.PerFrameFunctionalGroupsSequence[1]
    with pytest.raises(UnreadableImage, match="2 frames and describes 1"):
        read_slices(dataset)


@pytest.mark.parametrize("name", LOSSLESS)
def test_a_file_cut_anywhere_fails_and_is_never_skipped(ct, tmp_path, name):
    data = (ct / f"odd/same-image-{name}/001.dcm").read_bytes()

    def read(file):
        check_convertible(read_dataset(file, pixels=False))
        read_slices(read_dataset(file))

    for length in [*range(600, 7000, 61), len(data) // 2, len(data) - 100]:
        (tmp_path / "cut").write_bytes(data[:length])
        with pytest.raises(UnreadableImage):
            read(tmp_path / "cut")


@pytest.mark.parametrize(
    "name", ["same-image-jpeg-lossless", "sequence-as-un", *(f"same-image-{n}" for n in LOSSLESS[4:])]
)
@pytest.mark.parametrize("end", [b"", b"\xff\xd9"])
def test_half_a_codestream_fails(ct, name, end):
    (dataset,) = load(ct, f"odd/{name}")
    with pytest.raises(UnreadableImage):
        read_slices(images.with_codestream(dataset, lambda frame: frame[: len(frame) // 2] + end))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"Rows": 60000, "Columns": 60000}, "over the limit"),
        ({"NumberOfFrames": 10**6}, "over the limit"),
        ({"Rows": 256, "Columns": 256}, "512 x 512 x 1, expected 256 x 256"),
    ],
)
@pytest.mark.parametrize("name", ["jpeg-lossless", "jpeg-ls", "jpeg2000"])
def test_sizes_are_checked_before_decoding(ct, name, changes, reason):
    with pytest.raises(UnreadableImage, match=reason):
        pixel_digest(edited(*load(ct, f"odd/same-image-{name}"), **changes))


def test_a_wrong_matrix_is_not_sheared(source):
    with pytest.raises(UnreadableImage, match="bytes of pixel data"):
        read_slices(edited(source, Columns=500))


def test_a_deflate_bomb_is_refused_in_bounded_memory(source, tmp_path):
    (file,) = save(tmp_path, images.deflate_bomb(source, megabytes=2048))
    tracemalloc.start()
    try:
        check_convertible(read_dataset(file, pixels=False))
        with pytest.raises(UnreadableImage, match="size limit"):
            read_dataset(file)
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()


def test_a_flood_of_sequence_items_is_refused(source, tmp_path):
    flood = b"\x40\0\x75\x02SQ\0\0\xff\xff\xff\xff" + b"\xfe\xff\0\xe0\0\0\0\0" * 10**6
    with pytest.raises(UnreadableImage, match="sequence items"):
        read_dataset(*save(tmp_path, images.encoded(edited(source, PixelData=None)) + flood), pixels=False)


def test_a_huge_document_gives_its_header_alone(source, tmp_path):
    document = edited(source, SOPClassUID=uid.EncapsulatedPDFStorage, PixelData=None)
    document.EncapsulatedDocument = bytes(40 * 2**20)
    header = read_dataset(*save(tmp_path, document), pixels=False)
    assert (header.PatientID, "EncapsulatedDocument" in header) == (source.PatientID, False)


def test_twelve_bit_values_in_a_sixteen_bit_jpeg(ct):
    (dataset,) = load(ct, "odd/sequence-as-un")
    assert (read_slices(dataset)[0].stored == dataset.pixel_array).all()


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian])
def test_a_large_honest_object_is_read(source, tmp_path, syntax):
    dataset = images.enhanced([images.with_pixels(source, np.zeros((2048, 2048), np.int16))] * 5)
    dataset.file_meta.TransferSyntaxUID = syntax
    assert len(read_dataset(*save(tmp_path, dataset)).PixelData) == 5 * 2048 * 2048 * 2


def test_identity_is_the_same_in_any_character_set(source, tmp_path):
    latin = edited(source, PatientName="Müller^Jörg")
    unicode = edited(source, SpecificCharacterSet="ISO_IR 192", PatientName="Müller^Jörg^^")
    assert len({patient_identity(read_dataset(file)) for file in save(tmp_path, latin, unicode)}) == 1
    assert patient_identity(edited(latin, IssuerOfPatientID="B")) != patient_identity(latin)


def test_finding_files_ends_despite_loops_and_pipes(tmp_path):
    files = save(tmp_path / "a", b"1", b"2")
    (tmp_path / "a/loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert list(find_files([tmp_path])) == files
