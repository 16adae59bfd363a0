"""From NIfTI to NIfTI, and from a DICOM Segmentation to a series."""

import ast
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from typer.testing import CliRunner

import dicomnode
from dicomnode.cli import app
from engine.errors import DicomnodeError, NotConvertible
from engine.mdgan.api import read_label_map, synthesize
from engine.mdgan.grid import Grid, Volume
from engine.mdgan.segmentation import match_segments
from engine.reading.judging import check_convertible
from tests.support.images import dciodvfy_errors
from tests.support.labelled import VALUES, anatomy, stored_as, write_segmentation

pytestmark = pytest.mark.xdist_group("mdgan")

SEGMENTS = {
    "Spleen": [4],
    "Liver": [2],
    "kidney_left": [3],
    "Body": [1, 2, 3, 4],
}  # the body overlaps the organs
LABELS = {0: "background", 1: "body", 2: "liver", 3: "kidneys"}


def drawn(model, folder, labels, domain="ct", seed=0):
    nibabel.save(labels, folder / "labels.nii.gz")
    (file,) = synthesize(folder / "labels.nii.gz", folder / "image.nii.gz", model, domain, seed)
    return nibabel.Nifti1Image.from_bytes(nibabel.load(file).to_bytes())


def with_voxels(change):
    return nibabel.Nifti1Image(change(np.asarray(anatomy().dataobj)), anatomy().affine)


@pytest.mark.parametrize("domain", ["ct", "mr", "pet"])
def test_each_label_gets_its_domains_value(model, tmp_path, domain):
    labels = anatomy(0.97, (5.5, 7.5, 4))
    image, expected = drawn(model, tmp_path, labels, domain).get_fdata(), VALUES[domain]
    found = [np.median(image[np.asarray(labels.dataobj) == value]) for value in range(5)]
    assert found == pytest.approx(expected, abs=0.25 * np.ptp(expected))


def test_the_image_is_on_the_grid_of_the_labels_and_takes_none_of_their_text(model, tmp_path):
    labels = stored_as(anatomy(), "PIL")
    labels.set_qform(labels.affine, "scanner")
    labels.header["descrip"] = b"Real Patient"
    image = drawn(model, tmp_path, labels)
    assert (image.shape, image.get_data_dtype(), image.header["qform_code"]) == (labels.shape, np.int16, 1)
    np.testing.assert_allclose(image.affine, labels.affine)
    assert image.header["descrip"].item().startswith(b"SYNTHETIC")
    assert b"Real" not in image.to_bytes()


def test_the_seed_decides_the_image(model, tmp_path):
    first, again, other = (drawn(model, tmp_path, anatomy(), seed=seed).get_fdata() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert np.abs(first - other).mean() > 1


def test_a_volume_has_one_style(model, tmp_path):
    labels = with_voxels(lambda x: x[..., :1].repeat(150, 2))  # more than are drawn at once
    body = np.asarray(labels.dataobj)[..., 0] > 0
    means = np.array(
        [drawn(model, tmp_path, labels, "mr", seed).get_fdata()[body].mean(0) for seed in range(4)]
    )
    assert means.std(1).max() < means.mean(1).std() / 3


def test_how_the_labels_are_stored_changes_nothing(model, tmp_path):
    expected = drawn(model, tmp_path, anatomy()).get_fdata()
    in_metres = nibabel.Nifti2Image(
        anatomy().get_fdata(), np.diag([0.001, 0.001, 0.001, 1]) @ anatomy().affine
    )
    in_metres.header.set_xyzt_units("meter")
    for labels in (
        stored_as(anatomy(), "LPS"),
        stored_as(anatomy(), "IAL"),
        with_voxels(lambda x: x[..., None]),
        in_metres,
    ):
        nibabel.save(labels, tmp_path / "other.nii")
        (file,) = synthesize(tmp_path / "other.nii", tmp_path / "out.nii", model, "CT")
        image = stored_as(nibabel.squeeze_image(nibabel.load(file)), "RAS")
        assert np.array_equal(image.get_fdata(), expected)


@pytest.mark.parametrize(
    ("plane", "shape"), [("axial", (4, 21, 25)), ("coronal", (30, 6, 25)), ("sagittal", (42, 6, 21))]
)
def test_slices_are_cut_in_the_models_plane(plane, shape):
    labels = stored_as(anatomy(), "IAL")
    voxels = np.asarray(labels.dataobj)
    grid = Grid(Volume(voxels, labels.affine), plane, 10)
    assert grid.maps(voxels, [0, 1])[:, 0].shape == shape
    assert np.array_equal(grid.stored(grid.upright(voxels)), voxels)


@pytest.mark.parametrize(
    ("change", "out", "domain", "message"),
    [
        (lambda x: x * 2, "out.nii", "ct", "values 6, 8; expected only"),
        (lambda x: x * 0, "out.nii", "ct", "all background"),
        (lambda x: x * (x > 1), "out.nii", "ct", "no body"),
        (lambda x: x, "out.nii", "us", "ct, mr, pet"),
        (lambda x: x, "out", "ct", "end in .nii"),
        (lambda x: x, "labels.nii", "ct", "is kept"),
    ],
)
def test_a_bad_request_writes_nothing(model, tmp_path, change, out, domain, message):
    nibabel.save(with_voxels(change), tmp_path / "labels.nii")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(DicomnodeError, match=message):
        synthesize(tmp_path / "labels.nii", tmp_path / out, model, domain)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("domain", ["ct", "mr"])
def test_a_segmentation_gives_a_valid_marked_series_of_a_new_patient(model, tmp_path, domain):
    turn = nibabel.affines.from_matvec(nibabel.eulerangles.euler2mat(0.1, 0.2, 0))
    labels = nibabel.Nifti1Image(anatomy().dataobj, turn @ anatomy().affine)
    source = write_segmentation(tmp_path / "seg", labels, SEGMENTS)
    command = (
        f"mdgan synthesize {tmp_path}/seg {tmp_path}/out --model {model.file} --domain {domain} --seed 3"
    )
    assert "kidney_left as kidneys" in CliRunner().invoke(app, command, catch_exceptions=False).output
    files = sorted((tmp_path / "out").iterdir())
    images = [pydicom.dcmread(file) for file in files]

    volume, expected = highdicom.get_volume_from_series(images), drawn(model, tmp_path, labels, domain, 3)
    found = stored_as(nibabel.Nifti1Image(volume.array, volume.get_affine("RAH")), "RAS")
    np.testing.assert_allclose(found.affine, expected.affine, atol=1e-3)
    np.testing.assert_allclose(found.get_fdata(), expected.get_fdata(), atol=0.51)

    assert dciodvfy_errors(files[0]) == set()
    assert len({image.SOPInstanceUID for image in images}) == 4
    assert images[0].Modality == domain.upper()
    for keyword in ("PatientName", "PatientID", "StudyDescription", "SeriesDescription", "ImageType"):
        assert "SYNTHETIC" in str(images[0][keyword].value)
    for keyword in ("PatientName", "PatientID", "AccessionNumber", "StudyInstanceUID", "FrameOfReferenceUID"):
        assert str(source[keyword].value).encode() not in files[0].read_bytes()
    with pytest.raises(
        NotConvertible, match="own output"
    ):  # for the node, convert, train and calibrate alike
        check_convertible(images[0])


def test_uids_follow_the_labels_and_the_seed(model, tmp_path):
    write_segmentation(tmp_path / "a", anatomy(), SEGMENTS)
    write_segmentation(tmp_path / "b", anatomy(0.9), SEGMENTS)
    first, again, reseeded, other = (
        pydicom.dcmread(synthesize(tmp_path / name, tmp_path / "out", model, "ct", seed)[0])
        for name, seed in (("a", 0), ("a", 0), ("a", 1), ("b", 0))
    )
    assert first == again
    assert (first.PatientID, first.StudyInstanceUID) == (reseeded.PatientID, reseeded.StudyInstanceUID)
    assert first.SeriesInstanceUID != reseeded.SeriesInstanceUID
    assert first.PatientID != other.PatientID
    assert first.StudyInstanceUID != other.StudyInstanceUID
    assert len(list((tmp_path / "out").iterdir())) == 12
    with pytest.raises(DicomnodeError, match="neither CT nor MR"):
        synthesize(tmp_path / "a", tmp_path / "out", model, "pet")


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_every_kind_of_segmentation_is_read(model, tmp_path, kind):
    labels = anatomy()
    write_segmentation(tmp_path / "seg", labels, SEGMENTS | {"Body": [1]}, kind)
    volume = read_label_map(tmp_path / "seg", model)
    found = stored_as(nibabel.Nifti1Image(volume.voxels, volume.affine), "RAS")
    assert np.array_equal(found.dataobj, labels.dataobj)


def test_what_is_no_whole_segmentation_is_named(model, tmp_path):
    write_segmentation(tmp_path / "seg", anatomy(), SEGMENTS)
    (tmp_path / "cut").write_bytes((tmp_path / "seg").read_bytes()[:-500])
    (tmp_path / "text").write_text("labels")
    write_segmentation(tmp_path / "gap", with_voxels(lambda x: x * np.uint8([1, 1, 0, 1])), SEGMENTS)
    image = synthesize(tmp_path / "seg", tmp_path / "out", model, "ct")[0]
    cases = {
        "cut": "whole Segmentation",
        "text": "not a DICOM",
        "out": "is a folder",
        image: "CT Image Storage",
    }
    for name, message in (cases | {"gap": "drawn as air"}).items():
        with pytest.raises(DicomnodeError, match=message):
            read_label_map(tmp_path / name, model)


@pytest.mark.parametrize(
    ("segments", "chosen", "expected"),
    [
        ({1: ["Right kidney"], 2: ["Kidney_L"], 3: ["Leber", "Liver"]}, {}, {1: 3, 2: 3, 3: 2}),
        ({1: ["Segment_1"], 2: ["Segment 2"]}, {}, {1: 1, 2: 2}),
        ({1: ["Skin"], 2: ["Table"]}, {"skin": "Body", "2": "0"}, {1: 1, 2: 0}),
    ],
)
def test_segments_find_their_labels(segments, chosen, expected):
    assert match_segments(segments, LABELS, chosen) == expected


@pytest.mark.parametrize(("chosen", "message"), [({}, "--segment 2=LABEL"), ({"2": "lung"}, "found 2=lung")])
def test_a_segment_is_not_drawn_as_another_organ_for_its_number(chosen, message):
    with pytest.raises(DicomnodeError, match=message):
        match_segments({1: ["body"], 2: ["liver tumour"]}, LABELS, chosen)


@pytest.mark.parametrize("names", [("Segment 2", "Pancreas"), ("Segment_4", "Tissue")])
def test_a_number_does_not_overrule_a_type_or_another_number(names):
    with pytest.raises(DicomnodeError, match="--segment 2=LABEL"):
        match_segments({2: names}, LABELS, {})


def test_a_broken_nifti_header_is_named(model, tmp_path):
    labels = anatomy()
    labels.header["xyzt_units"] = 7
    nibabel.save(labels, tmp_path / "labels.nii")
    with pytest.raises(DicomnodeError, match="cannot read"):
        read_label_map(tmp_path / "labels.nii", model)


def test_nothing_but_its_command_imports_mdgan():
    root = Path(dicomnode.__file__).parent.parent
    files = [
        file for package in ("dicomnode", "engine", "trainer") for file in (root / package).rglob("*.py")
    ]
    users = {
        file.relative_to(root).as_posix()
        for file in files
        if "mdgan" in (source := file.read_text()) and "mdgan" not in file.relative_to(root).as_posix()
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Import | ast.ImportFrom) and "mdgan" in ast.unparse(node)
    }
    assert users == {"dicomnode/cli/__init__.py"}
