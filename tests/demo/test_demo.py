"""``dicomnode demo`` with the user's own files, and its phantom. test_install.py runs the plain demo."""

import os
import shutil
import subprocess
import sys

import numpy as np
import psutil
import pytest
from matplotlib.image import imread

from dicomnode.demo.phantom import NOISE, SLICES, write_phantom
from dicomnode.demo.picture import draw
from engine import convert_datasets
from engine.reading import read_dataset, read_slices
from tests.support import images
from tests.support.configs import dicomnode
from tests.support.needs import program
from tests.support.peers import wait_until


@pytest.fixture
def place(tmp_path):
    """Options that run the demo in ``here``, with ``scratch`` for its temporary files."""
    for name in ("here", "scratch", "cd"):
        (tmp_path / name).mkdir()
    return {"cwd": tmp_path / "here", "env": os.environ | {"TMPDIR": str(tmp_path / "scratch")}}


def leftovers(tmp_path):
    return list((tmp_path / "scratch").glob("dicomnode-demo-*"))


def test_the_phantom_is_valid_ct_of_a_noisy_chest(tmp_path):
    files = write_phantom(tmp_path / "phantom")
    assert len(files) == SLICES
    (image,) = read_slices(read_dataset(files[0]))
    assert image.hu[:40].mean() == pytest.approx(-1000, abs=2)
    assert image.hu[:40].std() == pytest.approx(NOISE, rel=0.15)
    assert 0.1 < np.mean((image.hu > -920) & (image.hu < -750)) < 0.3  # lungs
    assert image.hu.max() > 600  # bone
    report = subprocess.run([program("dciodvfy"), files[0]], capture_output=True, text=True, check=False)
    assert "CTImage" in report.stderr
    assert "Error" not in report.stderr


def test_the_picture_sets_a_derived_image_beside_the_very_frame_that_it_came_from(ct):
    frames = images.load(ct, count=3)
    for frame in frames:
        frame.ImagePositionPatient = frames[0].ImagePositionPatient  # as in a scan of several phases
    source = images.enhanced(frames)
    derived = list(convert_datasets([source], to="sharp"))[1]
    before, after = (axes.images[0].get_array() for axes in draw(source, derived).axes[:2])
    assert 0 < np.abs(before - after).mean() < 0.03


def test_own_files_come_back_and_only_a_new_picture_stays(tmp_path, place, ct):
    first, second, *_ = sorted((ct / "test/philips-head-phantom/YA").iterdir())
    shutil.copy(first, tmp_path / "cd" / "IM1")
    (tmp_path / "cd" / "IM2").write_bytes(second.read_bytes()[132:])  # no preamble
    shutil.copy(ct / "odd/localizer/001.dcm", tmp_path / "cd" / "IM3")
    (tmp_path / "cd" / "README.TXT").write_text("Open the viewer")
    (place["cwd"] / "dicomnode-demo.png").write_text("an earlier picture")

    result = dicomnode("demo", tmp_path / "cd", **place)
    assert result.returncode == 0, result.stderr
    for words in ("3 acknowledged", "not a DICOM file", "a localizer", "philips:UB", "2 converted images"):
        assert words in result.stdout
    assert (place["cwd"] / "dicomnode-demo.png").read_text() == "an earlier picture"
    assert imread(place["cwd"] / "dicomnode-demo-2.png")[..., :3].std() > 0.05
    assert not leftovers(tmp_path)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("odd/coronal-reformat", "a coronal reformat"),
        (None, "empty"),
    ],
)
def test_it_fails_with_the_reason_when_nothing_comes_back(tmp_path, place, ct, content, reason):
    result = dicomnode("demo", ct / content if content else tmp_path / "cd", **place)
    assert result.returncode == 1
    assert reason in result.stderr
    assert "Traceback" not in result.stderr
    assert not any(place["cwd"].iterdir())
    assert not leftovers(tmp_path)


def test_a_demo_that_is_stopped_leaves_no_node_and_no_images(tmp_path, place):
    with psutil.Popen(
        [sys.executable, "-m", "dicomnode", "demo"], stdout=subprocess.DEVNULL, **place
    ) as demo:
        wait_until(lambda: len(demo.children(recursive=True)) > 1)
        started = demo.children(recursive=True)
        demo.terminate()
        assert demo.wait(60) != 0
    assert not psutil.wait_procs(started, timeout=30)[1]
    assert not leftovers(tmp_path)
