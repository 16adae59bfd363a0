import copy
import dataclasses

import numpy as np
import pydicom
import pytest
from scipy.ndimage import binary_dilation

from engine import convert_datasets
from engine.errors import DicomnodeError, NotConvertible, UnreadableImage
from engine.inference import Engine
from engine.kernels.names import parse_kernel
from engine.models.info import read_model_info
from engine.pipeline import Plan, convert_images, plan_series
from engine.reading import check_convertible, is_own_output, pixel_digest, read_dataset, read_slices
from engine.request import Request
from tests.support import images
from tests.support.images import dciodvfy_errors, edited, hounsfield, item, load, raw_value, save


@pytest.fixture(scope="module")
def engine():
    return Engine(read_model_info(), "cpu")


@pytest.fixture
def source(ct):
    return load(ct)[0]


def plan_for(engine, dataset, to="sharp", kernel=None, run=0):
    return Request.parse(engine.model, to, None, kernel, None).plan(dataset, run)


def derive(engine, dataset, **options):
    return list(convert_images(engine, [dataset], plan_for(engine, dataset, **options)))


def assert_no_new_errors(folder, source, derived):
    before, *after = map(dciodvfy_errors, save(folder, source, *(image.data for image in derived)))
    assert set().union(*after) <= before


def test_no_source_in_the_data_gains_an_error(engine, ct, tmp_path):
    checked = 0
    for folder in sorted({file.parent for file in ct.rglob("*.dcm")}):
        file = max(folder.iterdir())
        sharp = parse_kernel(folder.name).kind == "sharp"
        kernel, to = ("ge:LUNG", "STANDARD") if sharp else ("ge:STANDARD", "LUNG")
        try:
            derived = derive(engine, read_dataset(file), to=to, kernel=kernel)
        except NotConvertible:
            assert folder.parent.name == "odd"
            continue
        assert_no_new_errors(tmp_path, file.read_bytes(), derived)
        checked += 1
    assert checked >= 50


def test_what_a_derived_image_says(engine, source):
    icon = item(Rows=1, Columns=1)
    request = item(RequestedProcedureID="R1")
    request.add_new(0x00090010, "LO", "PRIVATE")
    source = edited(
        source, IconImageSequence=[icon], LargestImagePixelValue=9, RequestAttributesSequence=[request]
    )
    source.ContrastBolusAgent, source.LossyImageCompression = "Iohexol", "00"
    (image,) = derive(engine, source)
    derived = image.dataset()

    assert derived.file_meta.TransferSyntaxUID == pydicom.uid.ExplicitVRLittleEndian
    assert derived.SOPInstanceUID == derived.file_meta.MediaStorageSOPInstanceUID == image.sop_instance_uid
    assert image.source_uid == source.SOPInstanceUID
    assert derived.ImageType == ["DERIVED", "SECONDARY", "AXIAL", "DICOMNODE"]
    assert derived.SeriesDescription == "SYNTHETIC LUNG from A phase 5mm Stnd SS50"
    assert (derived.ConvolutionKernel, derived.SeriesNumber) == ("SYNTH-LUNG", 2000)
    assert (derived.WindowCenter[0], derived.WindowWidth[0]) == (-600, 1500)
    kept = """PatientName PatientID StudyInstanceUID FrameOfReferenceUID ImagePositionPatient PixelSpacing
        ImageOrientationPatient InstanceNumber KVP AcquisitionTime ContrastBolusAgent LossyImageCompression"""
    assert all(derived[keyword].value == source[keyword].value for keyword in kept.split())
    assert derived.RequestAttributesSequence[0].RequestedProcedureID == "R1"
    assert not any(found.tag.is_private for found in derived.iterall())
    assert not {"IconImageSequence", "LargestImagePixelValue"} & set(derived.dir())

    (reference,) = derived.SourceImageSequence
    assert reference.ReferencedSOPInstanceUID == source.SOPInstanceUID
    for words in ("ge:STANDARD", "ge:LUNG", engine.model.hash, "paired"):
        assert words in derived.DerivationDescription
    scanner, model = derived.ContributingEquipmentSequence
    assert (derived.Manufacturer, scanner.Manufacturer) == ("dicomnode", source.Manufacturer)
    assert model.SoftwareVersions == engine.model.hash


def test_codes_are_the_standards(engine, ct):
    from pydicom.sr.codedict import codes

    (sharper,) = (image.dataset() for image in derive(engine, *load(ct)))
    (softer,) = (image.dataset() for image in derive(engine, *load(ct, "test/ge-e0005/LUNG"), to="soft"))
    expected = [
        (sharper.DerivationCodeSequence, codes.DCM.EdgeEnhancement),
        (softer.DerivationCodeSequence, codes.DCM.Smoothing),
    ]
    holders = [*sharper.SourceImageSequence, *sharper.ContributingEquipmentSequence]
    purposes = ("SourceImageForImageProcessingOperation", "AcquisitionEquipment", "ProcessingEquipment")
    for holder, purpose in zip(holders, purposes, strict=True):
        expected.append((holder.PurposeOfReferenceCodeSequence, getattr(codes.DCM, purpose)))
    for (found,), code in expected:
        assert (found.CodeValue, found.CodingSchemeDesignator, found.CodeMeaning) == code[:3]
    assert (softer.WindowCenter[0], softer.WindowWidth[0]) == (40, 400)


def test_own_output_is_known_by_either_mark(engine, source):
    derived = derive(engine, source)[0].dataset()
    assert not is_own_output(source)
    assert is_own_output(edited(derived, ImageType=source.ImageType))
    with pytest.raises(NotConvertible, match="own output"):
        check_convertible(edited(derived, ConvolutionKernel="STANDARD"))
    with pytest.raises(NotConvertible, match="own output"):
        check_convertible(images.legacy_converted([derived]))


def test_every_lossless_encoding_gives_the_same_bytes(engine, ct):
    files = [file for file in ct.glob("odd/same-image-*/001.dcm") if "lossy" not in str(file.parent.name)]
    assert len(files) == 7
    assert len({derive(engine, read_dataset(file))[0].data for file in files}) == 1


def test_uids_follow_the_source_target_model_and_run(engine, source):
    (first,) = derive(engine, source)
    assert derive(engine, copy.deepcopy(source), to="LUNG") == [first]
    assert pydicom.uid.UID(first.sop_instance_uid).is_valid
    other_pixels = images.with_pixels(source, source.pixel_array[::-1])
    assert derive(engine, other_pixels)[0].sop_instance_uid != first.sop_instance_uid

    others = [
        *derive(engine, edited(source, PatientID="another")),
        *derive(engine, edited(source, IssuerOfPatientID="another")),
        *derive(engine, edited(source, StudyInstanceUID="1.2.3")),
        *derive(engine, source, to="beta=0.3"),
        *derive(engine, source, run=1),
    ]
    assert len({image.series_uid for image in [first, *others]}) == 6
    assert len({image.sop_instance_uid for image in [first, *others]}) == 6
    assert [image.dataset().SeriesNumber for image in others[3:]] == [2030, 100_002_000]
    plan = plan_for(engine, source)
    retrained = dataclasses.replace(engine.model, hash="0" * 64)
    assert plan_series(source, retrained, plan.conversion).series_uid != plan.series_uid


def test_two_paths_from_one_kernel_have_their_own_series_numbers(engine, ct):
    (source,) = load(ct, "test/philips-a0126/B")
    assert [plan_for(engine, source, to).series_number for to in ("L", "YB")] == [201000, 201200]


def test_a_late_slice_joins_under_a_stored_plan(engine, ct):
    sources = load(ct, count=3)
    plan = plan_for(engine, sources[0])
    assert sources[0].PatientID not in plan.to_json()
    late = list(convert_images(engine, sources[2:], Plan.from_json(plan.to_json())))
    assert late == list(convert_images(engine, sources, plan))[2:]


def test_a_plan_takes_no_other_patient_and_names_a_damaged_source(engine, source):
    plan = plan_for(engine, source)
    with pytest.raises(DicomnodeError, match="another patient"):
        list(convert_images(engine, [source, edited(source, PatientID="another")], plan))
    damaged = images.truncated(images.sibling(source))
    with pytest.raises(UnreadableImage, match="cut short"):
        list(convert_images(engine, [source, damaged, source], plan))


@pytest.mark.filterwarnings("ignore:Failed to decode")
@pytest.mark.parametrize("name", images.CHARACTER_SETS)
@pytest.mark.parametrize("series", ["test/ge-e0005/STANDARD", "odd/same-image-implicit"])
def test_identity_is_byte_exact(engine, ct, tmp_path, name, series):
    source = images.in_character_set(*load(ct, series), name)
    (file,) = save(tmp_path, source)
    derived = derive(engine, read_dataset(file))
    _, person, words = images.CHARACTER_SETS[name]
    result = derived[0].dataset()
    assert raw_value(result, "PatientName").rstrip(b" ") == person
    assert raw_value(result, "IssuerOfPatientID").rstrip(b" ") == words
    assert result.get("SpecificCharacterSet") == source.get("SpecificCharacterSet")
    if "declared" not in name:
        assert result.SeriesDescription == f"SYNTHETIC LUNG from {pydicom.dcmread(file).SeriesDescription}"
    assert_no_new_errors(tmp_path, source, derived)


def test_invalid_values_pass_through_and_ours_stay_valid(engine, source, tmp_path):
    source = edited(
        source,
        SpecificCharacterSet="ISO_IR 192",
        PatientID="X" * 90,
        PatientSex="U",
        InstanceNumber=0,
        SeriesNumber=2**31 - 1,
        SeriesDescription="肺" * 64,
        Manufacturer="",
        SliceThickness=b"5,0",
        PatientBirthDate=None,
    )
    derived = derive(engine, read_dataset(*save(tmp_path, source)), to="beta=0.123456", run=20)
    result = derived[0].dataset()
    assert (raw_value(result, "PatientID"), result.PatientSex, result.InstanceNumber) == (b"X" * 90, "U", 0)
    assert len(raw_value(result, "SeriesDescription")) <= 64
    assert result.SeriesDescription.endswith("肺")
    assert_no_new_errors(tmp_path, source, derived)


@pytest.mark.parametrize("build", [images.enhanced, images.legacy_converted])
def test_multiframe_ct_becomes_the_same_single_frames(engine, ct, tmp_path, build):
    singles = load(ct, count=3)
    source = read_dataset(*save(tmp_path, build(singles)))
    derived = derive(engine, source)
    frames = [image.dataset() for image in derived]
    expected = [derive(engine, single)[0].dataset() for single in singles]
    assert {tuple(f.ImagePositionPatient): f.PixelData for f in frames} == {
        tuple(f.ImagePositionPatient): f.PixelData for f in expected
    }
    assert [frame.SourceImageSequence[0].ReferencedFrameNumber for frame in frames] == [1, 2, 3]
    assert (
        len({frame.SOPInstanceUID for frame in frames})
        == len({frame.InstanceNumber for frame in frames})
        == 3
    )
    known = {one.frame: one.stored_digest for one in read_slices(source)[1:]}
    assert pixel_digest(source, known) == pixel_digest(source)
    assert {(frame.KVP, frame.SliceThickness) for frame in frames} == {(singles[0].KVP, 5)}
    assert_no_new_errors(tmp_path, singles[0], derived)


def test_a_real_enhanced_header_gives_valid_images(engine, ct, tmp_path):
    (source,) = load(ct, "odd/enhanced-perfusion")  # relabelled as ordinary slices
    shared = source.SharedFunctionalGroupsSequence[0]
    source.ImageType = shared.CTImageFrameTypeSequence[0].FrameType = ["DERIVED", "PRIMARY", "VOLUME", "NONE"]
    shared.PixelValueTransformationSequence[0].RescaleType = "HU"
    derived = derive(engine, read_dataset(*save(tmp_path, source)), kernel="philips:UB")
    assert [dciodvfy_errors(file) for file in save(tmp_path, *(image.data for image in derived))] == [
        set()
    ] * 2
    first = derived[0].dataset()
    assert first.ContrastBolusAgent == source.ContrastBolusAgentSequence[0].CodeMeaning
    assert first.AnatomicRegionSequence[0].CodeMeaning == "Brain"


@pytest.mark.parametrize("series", ["philips-a0001/B", "siemens-a0002/B40f", "toshiba-a042359/FC17"])
def test_legacy_converted_ct_of_other_makers(engine, ct, tmp_path, series):
    singles = load(ct, f"test/{series}", 2)
    derived = derive(engine, read_dataset(*save(tmp_path, images.legacy_converted(singles))))
    assert len(derived) == 2
    assert_no_new_errors(tmp_path, singles[0], derived)


def test_any_matrix_converts_even_within_one_series(engine, source):
    shapes = [(512, 512), (511, 333), (768, 768), (1024, 1024), (7, 5)]
    sources = [images.sibling(images.resized(source, *shape)) for shape in shapes]
    for before, image in zip(sources, convert_images(engine, sources, plan_for(engine, source)), strict=True):
        after = image.dataset()
        assert (after.pixel_array.shape, after.PixelSpacing) == (
            before.pixel_array.shape,
            before.PixelSpacing,
        )
        assert abs(np.mean(hounsfield(after) - hounsfield(before))) < 10


@pytest.mark.parametrize("declared", ["value", "range", "not"])
def test_padding_stays_and_leaves_no_ring(engine, source, declared):
    outside = source.pixel_array == -2000
    stored = np.full(outside.shape, 1024, np.int16)  # water to the very edge of the field of view
    stored[outside] = -200 + np.arange(outside.sum()) % 50 if declared == "range" else -2000
    tags = {"value": (-2000, None), "range": (-151, -200), "not": (None, None)}[declared]
    source = images.with_pixels(source, stored, PixelPaddingValue=tags[0], PixelPaddingRangeLimit=tags[1])
    (result,) = read_slices(derive(engine, source)[0].dataset())
    assert (result.padding == outside).all()
    assert (result.stored[outside] == stored[outside]).all()
    rim = binary_dilation(outside, iterations=4) & ~outside
    assert np.abs(result.hu[rim] - result.hu[256, 256]).max() <= 15


def test_clipped_noise_in_the_lung_is_not_taken_for_padding(engine, ct):
    (source,) = load(ct, "test/philips-a0001/L")
    chest = np.s_[128:384, 128:384]
    assert (source.pixel_array[chest] == 0).sum() > 1000
    plain, declared = (
        read_slices(next(convert_datasets(dataset, to="soft")))[0]
        for dataset in (source, edited(source, PixelPaddingValue=0))
    )
    assert np.abs(declared.hu - plain.hu)[chest].max() <= 2
    assert declared.padding[:20, :20].all()
    assert not declared.padding[chest].any()


def test_overshoot_widens_a_twelve_bit_range(engine, ct):
    (source,) = load(ct, "test/siemens-a0002/B40f")
    stored = np.full((64, 64), 1024, np.uint16)
    stored[24:40, 24:40] = 4095
    derived = derive(engine, images.with_pixels(source, stored, BitsStored=12, HighBit=11))[0].dataset()
    assert hounsfield(derived).max() > 3071 + 100
