"""Awkward images through `serve`, which must treat each as `convert` does."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pydicom
import pytest
from pydicom import uid

from tests.support import images as build
from tests.support.node import SHARPEN, made_from, make_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def series_from(datasets, **changes):
    """The images as a series of their own."""
    fresh = uid.generate_uid()
    return [build.sibling(dataset, SeriesInstanceUID=fresh, **changes) for dataset in datasets]


def deliver(node, files):
    assert all(outcome.delivered for outcome in node.send(files))
    node.settle()


def cases(ct):
    """For each case: its images, and how many derived images they give or a word of the reason for none."""
    three = [build.resized(image, 64, 64) for image in build.load(ct, count=3)]
    one = three[:1]
    stored = one[0].pixel_array.astype(np.int16)
    stored[:10], stored[10:12] = -2000, -1990
    padded = [build.with_pixels(one[0], stored)]
    mixed = series_from(three)
    converting = {
        "localizer first": ([build.localizer(mixed[0]), *mixed], 3),
        "phases": (series_from(three * 2), 6),
        "tilted": (series_from(one, ImageOrientationPatient=[1, 0, 0, 0, 0.9397, -0.342]), 1),
        "axial derived": (series_from(one, ImageType=["DERIVED", "SECONDARY", "AXIAL"]), 1),
        "declared padding": (series_from(padded, PixelPaddingValue=-2000), 1),
        "undeclared padding": (series_from(padded, PixelPaddingValue=None), 1),
        "padding range": (series_from(padded, PixelPaddingValue=-2000, PixelPaddingRangeLimit=-1990), 1),
        "enhanced": (series_from([build.enhanced(three)]), 3),
        "legacy converted": (series_from([build.legacy_converted(three)]), 3),
        "Houndsfield": (series_from(one, RescaleType="Houndsfield Unit"), 1),
        "filter and kernel": (series_from(one, ConvolutionKernel=b"BODY FILTER/STANDARD"), 1),
        "Toshiba": (series_from(one, Manufacturer="TOSHIBA", ConvolutionKernel="fc13-h "), 1),
        "no maker": (series_from(one, Manufacturer="", ConvolutionKernel=["B40f", "3"]), 1),
        "against the standard": (series_from(one, PatientSex="U", InstanceNumber=0, StationName="S" * 40), 1),
        **{
            f"{r} x {c}": (series_from([build.resized(one[0], r, c)]), 1)
            for r, c in ((63, 101), (768, 768), (1024, 1024))
        },
        **{name: (series_from([build.in_character_set(one[0], name)]), 1) for name in build.CHARACTER_SETS},
    }
    return converting | {
        "coronal": (series_from(one, ImageOrientationPatient=[1, 0, 0, 0, 0, -1]), "coronal"),
        "MIP": (series_from(one, ImageType=["DERIVED", "SECONDARY", "AXIAL", "MIP"]), "MIP"),
        "subtraction": (series_from(one, ImageType=["DERIVED", "SECONDARY", "SUBTRACTION"]), "subtraction"),
        "material map": (series_from(one, RescaleType="MGML"), "Hounsfield"),
        "lossy": (series_from(one, LossyImageCompression="01"), "lossy"),
        "no spacing": (series_from(one, PixelSpacing=None), "spacing"),
        "no kernel": (series_from(one, ConvolutionKernel=None), "from"),
        "unknown kernel": (series_from(one, ConvolutionKernel="MYSTERY"), "MYSTERY"),
    }


def test_awkward_images_come_out_of_serve_as_out_of_convert(node, pacs, ct, tmp_path):
    every = cases(ct)
    files = build.save(tmp_path / "in", *(image for images, _ in every.values() for image in images))
    deliver(node, files)
    for name, (images, expected) in every.items():
        derived = made_from(pacs.stored, images)
        if isinstance(expected, int):
            assert (len(derived), len({image.SeriesInstanceUID for image in derived})) == (expected, 1), name
            assert node.flags(images) == {}, name
        else:
            assert not derived, name
            assert expected in node.audit("decided", of=images)[0]["detail"]["reason"], name
    for name, (_, person, _) in build.CHARACTER_SETS.items():
        (derived,) = made_from(pacs.stored, every[name][0])
        assert build.raw_value(derived, "PatientName").rstrip(b" =") == person.rstrip(b"="), name
    assert node.audit(of=every["latin-1"][0])[0]["patient_name"] == "Müller^Jörg"

    command = [
        sys.executable,
        "-m",
        "dicomnode",
        "convert",
        tmp_path / "in",
        tmp_path / "out",
        "--to",
        "sharp",
    ]
    subprocess.run(command, check=True, capture_output=True)
    converted = {
        image.SOPInstanceUID: image for image in map(pydicom.dcmread, (tmp_path / "out").rglob("*.dcm"))
    }
    assert {image.SOPInstanceUID: image for image in pacs.stored} == converted


def test_each_odd_object_is_converted_or_skipped_with_a_reason(node, pacs, ct):
    node.edit(rules=[SHARPEN | {"convert_to": [{"beta": 0.5}], "from": "ge:STANDARD"}])
    first_row = node.status()["audit_rows"]
    outcomes = list(node.send(sorted(path for path in (ct / "odd").rglob("*") if path.is_file())))
    node.settle()
    # With no UIDs there is nothing to put in a C-STORE request.
    assert {one.path.parent.name for one in outcomes if not one.delivered} <= {
        "no-preamble",
        "two-valued-kernel",
    }
    rows = [row for row in node.audit() if row["id"] > first_row]
    converted = Counter(row["sop_uid"] for row in rows if row["event"] == "converted")
    explained = {
        row["series_uid"] for row in rows if row["event"] == "decided" and row["detail"].get("reason")
    }
    received = [row for row in rows if row["event"] == "received"]
    assert len(received) == sum(outcome.delivered for outcome in outcomes)
    assert all(row["sop_uid"] in converted or row["series_uid"] in explained for row in received)
    assert not {"failed", "conflict"} & {row["event"] for row in rows}

    same = pydicom.dcmread(next((ct / "odd/same-image-implicit").iterdir()))
    assert sum(row["sop_uid"] == same.SOPInstanceUID for row in received) == 7
    assert converted[same.SOPInstanceUID] == 1
    assert len(pacs.stored) == converted.total()


def test_a_frame_that_is_left_out_is_audited(node, pacs, ct, tmp_path):
    three = [build.resized(image, 64, 64) for image in build.load(ct, count=3)]
    three[0].ImageType = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    images = series_from([build.enhanced(three)])
    deliver(node, build.save(tmp_path, *images))
    assert len(pacs.stored) == 2
    assert "1 frame left out: a localizer" in node.audit("received", of=images)[0]["detail"]["reason"]


def test_the_audit_says_which_attribute_gave_the_body_part(node, pacs):
    node.edit(rules=[SHARPEN | {"when": {"body_part": "chest"}}], body_part_words={"chest": ["brustkorb"]})
    tagged = make_series(1, BodyPartExamined="THORAX")
    described = make_series(1, BodyPartExamined="", StudyDescription="TH CT CHEST WO C")
    local = make_series(1, BodyPartExamined="", ProtocolName="Brustkorb nativ")
    node.run(tagged + described + local + make_series(1, BodyPartExamined="KOPF"))
    evidence = [
        node.audit("decided", of=one)[0]["detail"]["body_part_evidence"] for one in (tagged, described, local)
    ]
    assert evidence == ["BodyPartExamined", "StudyDescription", "ProtocolName"]
    assert len(pacs.stored) == 3


@pytest.mark.parametrize(
    "damage", ["codestream", "cut in its pixels", "cut in its header", "nameless", "bomb"]
)
def test_a_damaged_image_holds_its_series_until_it_is_resent(node, pacs, ct, tmp_path, damage):
    images = series_from([build.resized(image, 64, 64) for image in build.load(ct, count=3)])
    compressed, whole = build.edited(images[1]), build.encoded(images[1])
    compressed.compress(uid.JPEG2000Lossless, generate_instance_uid=False)
    damaged = {
        "codestream": lambda: build.with_codestream(compressed, lambda stream: stream[:300]),
        "cut in its pixels": lambda: whole[:-1000],
        "cut in its header": lambda: whole[: whole.index(b"\x28\x00\x02\x00")],
        "nameless": lambda: whole[: whole.index(b"\x10\x00\x10\x00")],
        "bomb": lambda: build.deflate_bomb(images[1], 64),
    }[damage]()
    deliver(node, build.save(tmp_path, images[0], damaged, images[2]))
    assert not pacs.offered
    assert "failed" in node.flags(images)
    deliver(node, build.save(tmp_path, images[1]))
    assert (len(pacs.stored), len({image.SeriesInstanceUID for image in pacs.stored})) == (3, 1)
    assert node.flags(images) == {}


def test_an_image_that_names_no_series_is_kept_and_flagged_until_it_is_resent(node, pacs, tmp_path):
    def nameless():
        return [flag["kind"] for flag in node.status()["flagged"] if not flag["series_uid"]]

    images = make_series(1)
    whole = node.save(images)[0].read_bytes()
    deliver(node, build.save(tmp_path, whole[: whole.index(b"\x10\x00\x10\x00")]))
    assert nameless() == ["alert"]
    node.run(images)
    assert (nameless(), len(pacs.stored)) == ([], 1)

    deliver(node, sorted(tmp_path.iterdir()))  # a damaged copy casts no doubt on a sound one
    assert node.flags(images) == {}
    node.command("dismiss", "--series", "")
    assert nameless() == []
