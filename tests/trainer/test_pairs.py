"""What is, and what is never, taken for one acquisition in two kernels."""

import subprocess
import sys

import numpy as np
import pydicom
import pytest

import engine
from engine.reading import read_slices
from tests.support import images
from tests.support.synthetic import write_series
from trainer.data.folders import scan
from trainer.data.matching import confirm, objection
from trainer.data.pairs import find_pairs, load_pairs
from trainer.data.store import SliceStore
from trainer.errors import DataError


@pytest.fixture
def store():
    with SliceStore() as opened:
        yield opened


@pytest.fixture
def pair(ct):
    return [images.load(ct, f"train/siemens-a0002/{kernel}", 5)[-1] for kernel in ("B40f", "B70f")]


def why(one, other):
    return objection(*read_slices(one), *read_slices(other))


def counts(pairs):
    return {tuple(name.partition(":")[2] for name in kernels): len(found) for kernels, found in pairs.items()}


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("AcquisitionTime", "173611"),
        ("AcquisitionDate", "20070426"),
        ("AcquisitionNumber", 3),
        ("KVP", 80),
        ("XRayTubeCurrent", 100),
    ],
)
def test_another_scan_by_its_header_is_no_pair_whatever_its_pixels(pair, keyword, value):
    soft, sharp = pair
    assert confirm(*read_slices(soft), *read_slices(sharp))
    setattr(sharp, keyword, value)
    assert keyword in why(soft, sharp)
    delattr(sharp, keyword)
    assert why(soft, sharp) is None


def test_an_enhanced_vessel_is_no_pair_even_with_the_same_noise(pair):
    soft, sharp = pair
    pixels, hu = sharp.pixel_array.copy(), images.hounsfield(soft)
    vessel = (np.hypot(*(np.indices(hu.shape) - 256)) < 40) & (hu > -50)
    pixels[vessel] += 50
    sharp.PixelData = pixels.tobytes()
    assert "contrast phase" in why(soft, sharp)


def test_a_copy_whose_kernel_was_renamed_is_no_pair(pair):
    soft, _ = pair
    assert "a copy" in why(soft, images.edited(soft, ConvolutionKernel="B70f"))


def test_a_second_scan_of_a_still_phantom_is_no_pair(ct, tmp_path, store):
    """Slices of a water cylinder show the same object with other noise."""
    first, _, again = images.load(ct, "phantoms/siemens-water/Br38f", 3)
    rescan = images.edited(
        first, ConvolutionKernel="Br40f", PixelData=again.PixelData, SOPInstanceUID="1.2.3"
    )
    images.save(tmp_path, first, rescan)
    with pytest.raises(DataError, match=r"Refused 1 x .* scanned twice"):
        load_pairs([tmp_path], store, print)


def test_our_own_output_is_never_a_real_image(pair, tmp_path, store):
    soft, sharp = pair
    (ours,) = engine.convert_datasets(soft, to="sharp")
    rewritten = images.edited(ours, ConvolutionKernel="B70f", Manufacturer="SIEMENS", SOPInstanceUID="1.2.3")
    retyped = images.edited(ours, ImageType=sharp.ImageType, SOPInstanceUID="1.2.4")
    images.save(tmp_path, soft, ours, rewritten, retyped)
    assert [entry.kernel for entry in scan([tmp_path], print)] == ["siemens:B40f"]
    with pytest.raises(DataError, match="no pairs among the 1 slices"):
        load_pairs([tmp_path], store, print)
    assert "own output" in why(soft, rewritten)


def test_three_kernels_in_a_flat_folder_give_three_pairs_and_a_repeat_counts_once(tmp_path, store):
    for patient in (1, 2):
        for kernel in ("B30f", "B50f", "B70f"):
            write_series(tmp_path, patient, kernel, slices=2)
    repeat = pydicom.dcmread(tmp_path / "1-B70f-0.dcm")
    images.edited(repeat, SeriesInstanceUID="1.2.9", SOPInstanceUID="1.2.9.1").save_as(tmp_path / "repeat")
    found = counts(load_pairs([tmp_path], store, print))
    assert found == {("B30f", "B50f"): 4, ("B30f", "B70f"): 4, ("B50f", "B70f"): 4}


def test_a_sample_is_spread_over_the_exams_and_a_search_out_of_time_says_so(tmp_path, store):
    for patient in (1, 2, 3):
        for kernel in ("B30f", "B70f"):
            write_series(tmp_path / str(patient), patient, kernel)
    (found,) = find_pairs([tmp_path], store, print, most=3).pairs.values()
    assert len({paired.soft.patient for paired in found}) == len(found) == 3
    said = []
    assert len(scan([tmp_path], said.append, seconds=0)) == 1
    assert "a random 1 of the 24 files" in said[0]


def test_matching_headers_loads_neither_torch_nor_scipy():
    code = "import sys, trainer.data.matching; sys.exit(bool({'torch', 'scipy'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
