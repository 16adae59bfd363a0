"""Folders as people have them, through a real worker process."""

import json
import shutil
from contextlib import closing

import pydicom
import pytest
from pydicom.fileset import FileSet

from dicomnode.converting.local import place
from dicomnode.folders import run as running
from dicomnode.folders.pools import LocalPool
from dicomnode.folders.report import Report
from dicomnode.folders.run import convert_folder
from engine.models.files import load_generator, save_model
from engine.models.info import read_model_info
from engine.request import Request
from tests.support import images
from tests.support.images import edited, encoded, load, save, sibling

pytestmark = pytest.mark.xdist_group("folders")


@pytest.fixture(scope="module")
def worker():
    with closing(LocalPool(read_model_info().file, "cpu", 2)) as started:
        yield started


@pytest.fixture
def convert(worker, capsys, tmp_path):
    def run(source=tmp_path / "src", out=tmp_path / "out", kernel=None, model=None):
        request = Request.parse(read_model_info(model), "sharp", None, kernel, None)
        convert_folder(source, out, request, worker, worker, Report(as_json=True))
        events = {"converted": [], "skipped": [], "failed": [], "summary": []}
        for line in map(json.loads, capsys.readouterr().out.splitlines()):
            events[line["event"]].append(line)
        return events

    return run


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def sizes(events):
    return sorted(series["images"] for series in events["converted"])


def test_a_cd_converts_like_a_clean_folder(ct, tmp_path, convert):
    datasets = load(ct, count=3) + load(ct, "test/siemens-a0002/B40f", 2) + load(ct, "odd/dose-page")
    datasets = [edited(dataset, StudyID="1", StudyDate="20200101", StudyTime="1200") for dataset in datasets]
    save(tmp_path / "src", *datasets[:5])
    convert()

    disc = FileSet()
    for dataset in datasets:
        disc.add(dataset)
    disc.write(tmp_path / "cd")
    junk = (
        b"MZ" + bytes(5000),
        b"Open the viewer",
        b"",
        b"\0\5\x16\7" + bytes(200),
        b"\2\0\0\0" + b"\xff" * 200,
    )
    save(tmp_path / "cd/Viewer [1]", *junk)
    events = convert(tmp_path / "cd", tmp_path / "from-cd")
    assert (sizes(events), len(events["skipped"]), events["failed"]) == ([2, 3], 7, [])
    assert contents(tmp_path / "from-cd") == contents(tmp_path / "out")
    assert {file.suffix for file in contents(tmp_path / "out")} == {".dcm"}


def test_out_inside_src_and_running_twice(ct, tmp_path, convert):
    save(tmp_path, *load(ct, count=2))
    convert(tmp_path)
    first = contents(tmp_path)
    events = convert(tmp_path)
    assert contents(tmp_path) == first
    assert sizes(events) == [2]
    assert ["own output" in skip["reason"] for skip in events["skipped"]] == [True, True]


def test_each_image_is_judged_and_phases_are_kept(ct, tmp_path, convert):
    (source,) = load(ct)
    phases = [sibling(source, AcquisitionNumber=number) for number in (1, 2, 3)]
    save(tmp_path / "src", images.localizer(source), *phases, sibling(source, ConvolutionKernel="LUNG"))
    events = convert()
    assert len(contents(tmp_path / "out")) == 3
    assert [skip["reason"][:11] for skip in events["skipped"]] == ["a localizer", "its kernel "]


def test_a_multiframe_object_with_a_localizer_frame(ct, tmp_path, convert):
    sources = load(ct, count=2)
    save(tmp_path / "src", images.enhanced([images.localizer(sources[0]), *sources]))
    events = convert()
    assert sizes(events) == [2]
    assert events["skipped"][0]["reason"].startswith("frame 1: a localizer")


def test_one_series_uid_in_two_patients_and_two_studies(ct, tmp_path, convert):
    (source,) = load(ct)
    save(tmp_path / "src", source, edited(source, PatientID="other"), sibling(source, StudyInstanceUID="1.2"))
    assert len({series["series_uid"] for series in convert()["converted"]}) == 3


def test_duplicates_convert_once_and_a_conflict_gets_its_own_series(ct, tmp_path, convert):
    first, second = load(ct, count=2)
    recoded = edited(first)
    recoded.compress(pydicom.uid.JPEGLSLossless, generate_instance_uid=False)
    conflict = images.with_pixels(second, first.pixel_array)
    save(tmp_path / "src", images.truncated(first), first, first, recoded, second, conflict)
    events = convert()
    assert [(s["images"], s["series_number"]) for s in events["converted"]] == [(2, 2000), (1, 100_002_000)]
    assert [skip["reason"].split()[1] for skip in events["skipped"]] == ["damaged", "duplicate", "duplicate"]


@pytest.mark.parametrize("length", [400, 900, 1500, 3300, 300_000, "SOPClassUID", "RescaleType"])
def test_a_cut_file_fails_its_series_and_no_other(ct, tmp_path, convert, length):
    *sound, last = load(ct, count=10)
    if isinstance(length, str):  # one byte into that value
        length = last.get_item(length).value_tell + 1
    files = save(tmp_path / "src/a", *sound, encoded(last)[:length])
    save(tmp_path / "src/b", *load(ct, "test/siemens-a0002/B40f"))
    events = convert()
    assert [failure["file"] for failure in events["failed"]] == [str(files[-1])]
    assert sizes(events) == [1]
    assert len(list((tmp_path / "out").rglob("*"))) == 2  # the other series' folder and its image


def test_a_codec_that_crashes_fails_one_series(ct, tmp_path, convert):
    (source,) = load(ct, "odd/same-image-jpeg-lossless")
    # GDCM aborts the process on this JFIF version.
    fatal = images.with_codestream(sibling(source), lambda frame: frame[:11] + b"\0" + frame[12:])
    files = save(tmp_path / "src", source, fatal, *load(ct, "test/siemens-a0002/B40f"))
    events = convert()
    (failure,) = events["failed"]
    assert (failure["file"], failure["images_held"]) == (str(files[1]), 2)
    assert "crashed" in failure["reason"]
    assert sizes(events) == [len(contents(tmp_path / "out"))] == [1]


def test_text_in_a_file_never_becomes_a_path(ct, tmp_path, convert):
    keywords = ("PatientID", "SeriesDescription", "StudyInstanceUID", "SeriesInstanceUID", "SeriesNumber")
    hostile = dict.fromkeys((*keywords, "InstanceNumber"), b"../../escaped")
    save(tmp_path / "src", edited(*load(ct), SOPInstanceUID="../../escaped", **hostile))
    assert sizes(convert(out=tmp_path / "deep/er/out")) == [1]
    assert not [path for path in tmp_path.rglob("*") if "escaped" in path.name]
    assert len(contents(tmp_path / "deep/er/out")) == 1


def test_from_supplies_or_overrides_the_kernel(ct, convert):
    assert sizes(convert(ct / "odd/no-kernel")) == []
    assert sizes(convert(ct / "odd/no-kernel", kernel="ub")) == [1]
    (series,) = convert(ct / "odd/sequence-as-un", kernel="B40f")["converted"]
    assert (series["source_kernel"], series["grade"], series["caution"]) == ("siemens:B40f", "measured", None)


def test_from_never_sharpens_the_sharp_series_beside_a_soft_one(ct, tmp_path, convert):
    (soft,), (sharp,) = load(ct, "test/siemens-a0002/B40f"), load(ct, "test/siemens-a0002/B70f")
    files = save(tmp_path / "src", edited(soft, ConvolutionKernel="B41f"), sharp)
    events = convert(kernel="B40f")
    assert [series["source_series_uid"] for series in events["converted"]] == [soft.SeriesInstanceUID]
    (skip,) = events["skipped"]
    assert skip["file"] == str(files[1])
    assert "siemens:B70f is sharp" in skip["reason"]


def test_the_rest_of_a_series_joins_its_folder_and_leftovers_go(ct, tmp_path, convert):
    first, second = save(tmp_path / "src", *load(ct, count=2))
    convert(first)
    (folder,) = (tmp_path / "out").iterdir()
    shutil.copytree(folder, folder.with_name(f".{folder.name}.partial"))
    convert(second)
    assert [file.parent.name for file in contents(tmp_path / "out")] == [folder.name] * 2


def stamps(folder):
    return {file.stem: file.stat().st_mtime_ns for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("multiframe", [False, True])
def test_a_second_run_keeps_only_what_is_whole_and_current(ct, tmp_path, convert, multiframe):
    sources = [images.resized(source, 64, 64) for source in load(ct, count=5)]
    save(tmp_path / "src", *([images.enhanced(sources)] if multiframe else sources))
    convert()
    whole, (folder,) = contents(tmp_path / "out"), (tmp_path / "out").iterdir()

    hidden = folder.rename(folder.with_name(f".{folder.name}.partial"))
    *sound, cut, draft, absent = (file.rename(file.with_suffix("")) for file in sorted(hidden.iterdir()))
    cut.write_bytes(cut.read_bytes()[:-2])
    draft.rename(draft.with_suffix(".draft1")).write_bytes(cut.read_bytes()[:700])
    absent.unlink()
    before = stamps(hidden)
    events = convert(tmp_path)  # with OUT inside SRC
    assert (events["converted"][0]["images_kept"], events["failed"]) == (2, [])
    assert contents(tmp_path / "out") == whole
    assert {name for name, stamp in stamps(folder).items() if before.get(name) == stamp} == {
        file.name for file in sound
    }
    assert convert()["converted"][0]["images_kept"] == 5


def test_a_corrected_header_is_converted_again(ct, tmp_path, convert):
    first, second = (images.resized(source, 64, 64) for source in load(ct, count=2))
    files = save(tmp_path / "src", first, second)
    convert()
    files[1].write_bytes(encoded(edited(second, AccessionNumber="corrected")))
    assert convert()["converted"][0]["images_kept"] == 1
    numbers = [pydicom.dcmread(file).AccessionNumber for file in (tmp_path / "out").rglob("*.dcm")]
    assert (len(numbers), numbers.count("corrected")) == (2, 1)


def test_changed_pixels_replace_their_image_and_no_other_of_that_number(ct, tmp_path, convert):
    first, phase, other = (
        edited(images.resized(source, 64, 64), InstanceNumber=1) for source in load(ct, count=3)
    )
    file, _ = save(tmp_path / "src", first, phase)
    convert()
    before = contents(tmp_path / "out")
    file.write_bytes(encoded(edited(first, PixelData=other.PixelData)))
    convert(file)
    after = contents(tmp_path / "out")
    (kept,) = before.keys() & after.keys()
    reference = pydicom.dcmread(tmp_path / "out" / kept).SourceImageSequence[0]
    assert (len(after), reference.ReferencedSOPInstanceUID) == (2, phase.SOPInstanceUID)


def test_an_implausible_result_fails_its_series_and_leaves_nothing(ct, tmp_path, convert):
    generator = load_generator(read_model_info()).requires_grad_(False)
    generator.unet.head.bias.add_(1)
    save_model(generator, tmp_path / "unsound.safetensors", {})
    save(tmp_path / "src", *load(ct, count=4))
    events = convert(model=tmp_path / "unsound.safetensors")
    assert ([failure["images_held"] for failure in events["failed"]], events["converted"]) == ([4], [])
    assert not list((tmp_path / "out").iterdir())


def test_a_conversion_that_is_not_measured_says_so(ct, tmp_path, worker, capsys):
    save(tmp_path / "src", edited(images.resized(*load(ct), 64, 64), ConvolutionKernel="DETAIL"))
    request = Request.parse(read_model_info(), "EDGE", None, None, None)
    convert_folder(tmp_path / "src", tmp_path / "out", request, worker, worker, Report(as_json=False))
    said = capsys.readouterr().out
    assert "to ge:EDGE (estimated)" in said
    assert "grade estimated: a kernel's curve is an estimate" in said


def test_workers_read_the_headers_of_a_large_folder(ct, tmp_path, convert, monkeypatch):
    sources = [images.resized(source, 64, 64) for source in load(ct, count=7)]
    save(tmp_path / "src", *sources, images.localizer(sources[0]), b"junk")
    expected = convert()
    monkeypatch.setattr(running, "HEADERS_READ_HERE", 2)
    monkeypatch.setattr(running, "HEADERS_A_TASK", 2)
    events = convert(out=tmp_path / "other")
    assert (events["skipped"], sizes(events)) == (expected["skipped"], [7])
    assert contents(tmp_path / "other") == contents(tmp_path / "out")


@pytest.mark.parametrize(
    ("gpus", "cores", "asked", "each"), [(2, 2, None, 1), (2, 16, None, 2), (1, 64, None, 4), (2, 64, 2, 1)]
)
def test_every_gpu_gets_its_workers(gpus, cores, asked, each):
    devices = [f"cuda:{number}" for number in range(gpus)]
    workers = place(devices, cores, 0, asked, 1).workers
    assert [place(devices, cores, index, asked, 1).device for index in range(workers)] == devices * each
