"""Exams that reach the node in two kernels."""

import copy
import json
from contextlib import closing
from datetime import datetime, timedelta
from itertools import count
from types import SimpleNamespace

import numpy as np
import pydicom
import pytest
from pydicom import uid

from dicomnode.records.database import Database, writing
from dicomnode.records.schema import FetchState, fetches
from dicomnode.selfcheck import history
from tests.support.node import SHARPEN, Node, made_from
from trainer.data.pairs import load_pairs
from trainer.data.store import SliceStore

pytestmark = [pytest.mark.xdist_group("self-check"), pytest.mark.filterwarnings("ignore::UserWarning")]
scanners = (f"CT-{number}" for number in count())


@pytest.fixture(scope="module")
def exam(ct):
    """Gives a new study on a new scanner: the middle of three slices, as STANDARD and LUNG."""
    sides = []
    for kernel in ("STANDARD", "LUNG"):
        images = map(pydicom.dcmread, (ct / "test/ge-e0005" / kernel).iterdir())
        sides.append(sorted(images, key=lambda image: float(image.ImagePositionPatient[2]))[7:10])
        for image in sides[-1]:
            pixels = image.pixel_array[160:352, 64:256].copy()
            image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            image.set_pixel_data(pixels, "MONOCHROME2", 16)

    def new(scanner=None):
        study = {"StudyInstanceUID": uid.generate_uid(), "StationName": scanner or next(scanners)}
        study["PatientID"] = study["StudyInstanceUID"][-12:]
        both = copy.deepcopy(sides)
        for side in both:
            series_uid = uid.generate_uid()
            for image in side:
                image.update(study | {"SeriesInstanceUID": series_uid, "SOPInstanceUID": uid.generate_uid()})
        return both

    return new


def checks(node, images):
    return {
        one["source"]: one for one in node.status()["self_check"] if one["scanner"] == images[0].StationName
    }


@pytest.mark.parametrize("order", ["real first", "together", "real while paused"])
def test_a_target_that_the_scanner_sent_is_skipped_and_measured(node, pacs, exam, order):
    soft, sharp = exam()
    if order == "real first":
        node.run(sharp)
        node.run(soft)
    elif order == "together":
        node.run(soft + sharp)
    else:
        node.command("pause", "--destination", "pacs")
        node.push(soft)
        node.wait_for(lambda: node.outbox("pacs")["pending"] == 3)
        node.push(sharp)
        node.wait_for(lambda: node.audit("skipped", of=soft))
        node.command("resume", "--destination", "pacs")
        node.settle()
    assert not pacs.offered
    assert sharp[0].SeriesInstanceUID in node.audit("skipped", of=soft)[0]["detail"]["reason"]
    found = checks(node, soft)
    assert {(one["source"], one["target"], one["checks"]) for one in found.values()} == {
        ("ge:STANDARD", "ge:LUNG", 1),
        ("ge:LUNG", "ge:STANDARD", 1),
    }
    difference = np.maximum([image.pixel_array for image in soft], 0) - np.maximum(
        [image.pixel_array for image in sharp], 0
    )
    for one in found.values():
        assert one["unconverted_rmse"] == pytest.approx(
            np.sqrt(np.mean(difference.astype(float) ** 2)), rel=0.01
        )
        assert 0 < one["ratio"] < 0.4


def test_the_conversion_waits_for_a_real_series_that_is_still_arriving(node, pacs, exam):
    soft, sharp = exam()
    association = node.send(node.save(sharp))
    assert next(association).delivered
    node.push(soft)
    node.wait_for(lambda: node.audit("complete", of=soft) and len(node.audit("converted", of=soft)) == 3)
    assert all(outcome.delivered for outcome in association)
    node.settle()
    assert not pacs.offered


def test_a_fetched_series_waits_for_the_rest_of_its_study(node, pacs, exam):
    soft, sharp = exam()
    later = f"{datetime.now() + timedelta(hours=3):%H:%M}-{datetime.now() + timedelta(hours=4):%H:%M}"
    asked = {"request": "1", "time": "", "user": "a", "source": "pacs", "hours": later}
    asked["study_uid"] = soft[0].StudyInstanceUID
    with writing(node.folder) as tx:
        for images, state in ((soft, FetchState.DONE), (sharp, FetchState.WAITING)):
            tx.execute(
                fetches.insert().values(asked | {"series_uid": images[0].SeriesInstanceUID, "state": state})
            )
    node.push(soft)
    node.wait_for(lambda: node.audit("complete", of=soft) and len(node.audit("converted", of=soft)) == 3)
    node.run(sharp)
    with writing(node.folder) as tx:
        tx.execute(fetches.delete().where(fetches.c.study_uid == asked["study_uid"]))
    assert not pacs.offered
    assert node.audit("skipped", of=soft)


def test_a_late_slice_with_no_real_twin_brings_the_whole_series(node, pacs, exam):
    soft, sharp = exam()
    node.run(sharp[:2] + soft[:2])
    assert not pacs.offered
    node.run(soft[2:])
    assert len(made_from(pacs.stored, soft)) == 3
    assert checks(node, soft)["ge:STANDARD"]["checks"] == 1


def test_a_skipped_series_is_not_sent_in_part_once_retention_has_removed_it(node, pacs, exam):
    soft, sharp = exam()
    node.run(sharp[:2] + soft[:2])
    node.edit(node={"retention": "0s"})
    node.wait_for(lambda: node.audit("removed", of=soft))
    node.run(soft)
    assert not pacs.offered


def test_another_phase_and_our_own_output_are_never_taken_for_the_real_one(node, pacs, exam):
    soft, later = exam()
    for image in later:  # the same headers, but the patient has breathed
        image.PixelData = np.roll(image.pixel_array, 3, axis=0).tobytes()
    node.run(later + soft)
    assert len(pacs.stored) == 3
    node.run(list(pacs.stored))
    assert checks(node, soft) == {}


def test_a_rule_can_send_anyway_and_a_rise_is_reported_until_it_is_accepted(node, pacs, exam):
    node.edit(rules=[SHARPEN | {"skip_existing": False}])
    soft, sharp = exam()
    node.run(sharp + soft)
    assert len(pacs.stored) == 3
    node.edit(rules=[])
    scanner, model = soft[0].StationName, node.status()["model"]
    soft, sharp = exam(scanner)
    for smooth, image in zip(soft, sharp, strict=True):  # a service visit has softened LUNG
        image.PixelData = ((smooth.pixel_array + image.pixel_array) // 2).tobytes()
    node.run(soft + sharp)
    assert checks(node, soft)["ge:STANDARD"]["risen"]
    assert f"ge:STANDARD to ge:LUNG on {scanner}" in node.command("status").stdout
    assert scanner in node.status()["problems"][0]
    assert node.audit("drift")[-1]["detail"]["scanner"] == scanner
    assert node.status()["model"] == model
    node.command("self-check", "--accept", "--scanner", scanner)
    assert node.status()["problems"] == []


def test_a_bounded_set_is_kept_for_calibrate_even_of_unknown_kernels_and_goes_with_a_purge(node, exam):
    node.edit(self_check={"keep_exams": 2})
    exams = [exam() for _ in range(3)]
    for soft, sharp in exams:
        for image in sharp:
            image.ConvolutionKernel = "HOUSE"
        node.run(soft + sharp)

    def patients():
        return {pydicom.dcmread(file).PatientID for file in node.folder.pairs.rglob("*.dcm")}

    _, second, third = (soft[0].PatientID for soft, _ in exams)
    assert patients() == {second, third}
    with SliceStore() as store:
        found = load_pairs([node.folder.pairs], store, print)
    assert {tuple(kernels): len(items) for kernels, items in found.items()} == {
        ("ge:STANDARD", "ge:HOUSE"): 6
    }
    node.command("audit", "purge", "--patient", third)
    assert patients() == {second}
    node.edit(self_check={"keep_exams": 0})
    assert patients() == set()


@pytest.mark.parametrize(
    ("ratios", "risen"),
    [
        ("0.2 0.25 0.18 0.28 0.22", "....."),
        ("0.2 0.35 0.2 0.31 0.35 0.2", "...!!."),  # a young baseline is given more room
        ("1.1 0.5", "!."),  # worse than no conversion needs no baseline
        ("0.2 " * 10 + "0.24 0.26 0.28 0.29 " * 5 + "0.31", "." * 30 + "!"),  # a slow drift
        ("0.4 0.4 0.4 switch 0.1 0.1 0.1 0.25", "......!"),
        ("0.073 0.079 0.073 0.117", "...."),  # as two patients on one scanner differ
        ("0.2 0.2 0.2 switch 0.4", "...!"),
        ("0.2 0.5 accept 0.55 0.5 0.9", ".!..!"),
    ],
)
def test_what_counts_as_a_rise(tmp_path, ratios, risen):
    node = Node(tmp_path, {"pacs": 104})
    node.folder.create()
    row = SimpleNamespace(scanner="CT", subject_id=1, study_uid="1", uid="1.2")
    model, found = "first", ""
    with closing(Database(node.folder, upgrade=True)), writing(node.folder) as tx:
        for word in ratios.split():
            if word == "switch":
                model = "second"
            elif word == "accept":
                assert history.accept(tx, None) == 1
            else:
                history.record(tx, row, "ge:STANDARD", "ge:LUNG", model, 100 * float(word), 100)
                found += "!" if history.summary(tx.connection)[0]["risen"] else "."
    assert found == risen
    assert len(node.audit("drift")) == f".{risen}".count(".!")
    assert json.loads(node.command("self-check", "--json").stdout)["checks"] == len(risen)
