"""The viewer's pixels, and sending a beta."""

import json

import numpy as np
import pytest

from tests.support.images import enhanced, hounsfield, load
from tests.support.node import corrected, made_from, make_series, source_uid

pytestmark = pytest.mark.xdist_group("console")


def stack_of(client, images):
    return client.get(f"/api/series/{client.series(images)['id']}").raise_for_status().json()


def test_slices_come_in_order_with_the_pixels_that_were_received_and_sent(alice, node, pacs, chest):
    stack = stack_of(alice, chest)
    assert stack["slider"]["kernels"] == {"ge:LUNG": 0, "ge:STANDARD": 1}
    assert stack["slider"]["grade"] == "measured"
    sent = {source_uid(image): image for image in made_from(pacs.stored, chest)}
    for index, image in enumerate(chest):
        source, headers = alice.pixels(stack, index)
        assert np.array_equal(source, hounsfield(image).ravel())
        assert json.loads(headers["X-Geometry"])["sides"] == "RLAP"
        converted, headers = alice.pixels(stack, index, beta=0)
        assert headers["X-Made"] == "stored"
        assert np.array_equal(converted, hounsfield(sent[image.SOPInstanceUID]).ravel())
    assert node.audit("viewed", of=chest)[-1]["detail"] == {"user": "alice", "what": "images"}


@pytest.mark.parametrize("body_part", ["NECK", "PELVIS"], ids=["a trial", "no rule"])
def test_what_is_sent_is_what_the_slider_showed(alice, node, pacs, ct, body_part):
    [real] = load(ct, "train/ge-e0001/STANDARD")
    [image] = images = make_series(
        1, BodyPartExamined=body_part, ImageOrientationPatient=[-1, 0, 0, 0, -1, 0]
    )
    image.set_pixel_data(real.pixel_array[200:296, :96].copy(), "MONOCHROME2", 16)  # with padding at its edge
    node.run(images)
    assert not made_from(pacs.stored, images)
    stack = stack_of(alice, images)
    source, headers = alice.pixels(stack, 0)
    assert json.loads(headers["X-Geometry"])["sides"] == "LRPA"
    shown, headers = alice.pixels(stack, 0, beta=0.25)
    assert headers["X-Made"] == "live"
    assert np.std(shown - source) > 5
    asked = {"beta": 0.25, "destination": "pacs", "conversion": stack["conversion_id"]}
    alice.act(f"series/{stack['series_id']}/send", **asked)
    node.settle()
    [sent] = made_from(pacs.stored, images)
    assert "SYNTHETIC beta 0.25" in sent.SeriesDescription
    inside = source > -1500
    assert np.abs(hounsfield(sent).ravel() - shown)[inside].max() <= 1
    assert node.audit("requested", of=images)[0]["detail"]["user"] == "alice"
    assert alice.post(f"/api/series/{stack['series_id']}/send", json=asked).status_code == 409


def test_each_frame_of_a_multi_frame_image_is_a_slice(alice, node, ct):
    frames = load(ct, "train/ge-e0001/STANDARD", count=2)
    image = enhanced(frames)
    node.run([image])
    stack = stack_of(alice, [image])
    assert [frame for _, frame in stack["slices"]] == [1, 2]
    shown = [alice.pixels(stack, index)[0] for index in range(2)]
    assert sorted(one.sum() for one in shown) == sorted(hounsfield(one).astype(int).sum() for one in frames)


def test_one_patients_images_are_never_shown_or_sent_as_anothers(alice, node, chest):
    wrong = make_series(1, BodyPartExamined="NECK", PatientID="WRONG")
    node.run(wrong)
    old = stack_of(alice, wrong)
    node.run(corrected(wrong))
    new = stack_of(alice, wrong)
    assert "RIGHT" in alice.get(f"/viewer/{new['series_id']}").text
    refused = alice.post(f"/api/series/{old['series_id']}/send", json={"beta": 0.2, "destination": "pacs"})
    assert refused.status_code == 409
    other = stack_of(alice, chest)
    mine = f"/api/series/{new['series_id']}/images"
    assert alice.get(f"{mine}/{other['slices'][0][0]}/1/source").status_code == 404
    asked = {"beta": 0, "conversion": other["conversion_id"]}
    assert alice.get(f"{mine}/{new['slices'][0][0]}/1/converted", params=asked).status_code == 404
    alice.act(f"series/{old['series_id']}/dismiss")
    assert alice.get(f"/viewer/{old['series_id']}").status_code == 404


def test_a_corrected_series_that_no_rule_took_is_marked_though_nothing_is_held(alice, node):
    wrong = make_series(1, BodyPartExamined="PELVIS", PatientID="MISTAKEN")
    node.run(wrong)
    old = alice.history(wrong)["exam"]
    node.run(corrected(wrong))
    addresses = [f"/viewer/{series['id']}" for series in (alice.series(wrong), *old["series"])]
    pages = [alice.get(address).text for address in (*addresses, f"/exams/{old['id']}")]
    assert ["Probably not this patient" in page for page in pages] == [False, True, True]
    assert ["Send this beta" in page or "/rerun" in page for page in pages] == [True, False, False]


def test_a_kernel_that_cannot_be_converted_is_shown_with_the_reason(alice, node):
    images = make_series(1, ConvolutionKernel="MYSTERY")
    node.run(images)
    stack = stack_of(alice, images)
    assert stack["slider"] is None
    assert "MYSTERY" in stack["reason"]
    assert "cannot be converted" in alice.get(f"/viewer/{stack['series_id']}").text
    assert len(alice.pixels(stack, 0)[0]) == 32 * 32


def test_an_estimated_conversion_is_shown_with_its_grade_but_not_sent(alice, node):
    images = make_series(1, Manufacturer="TOSHIBA", ConvolutionKernel="FC04", BodyPartExamined="PELVIS")
    node.run(images)
    stack = stack_of(alice, images)
    assert stack["slider"]["grade"] == "estimated"
    assert alice.pixels(stack, 0, beta=0.2)[1]["X-Made"] == "live"
    refused = alice.post(f"/api/series/{stack['series_id']}/send", json={"beta": 0.2, "destination": "pacs"})
    assert (refused.status_code, "estimated" in refused.text) == (409, True)
