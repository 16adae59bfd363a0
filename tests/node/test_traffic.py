"""Series as scanners and archives really send them."""

import copy

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pynetdicom import AE
from pynetdicom.sop_class import Verification

from engine.models.files import load_generator, save_model
from engine.models.info import read_model_info
from tests.support.node import PATIENT_NAME, SHARPEN, corrected, made_from, make_series, source_uid
from tests.support.peers import HOST, storescu


def series_of(datasets):
    return {dataset.SeriesInstanceUID for dataset in datasets}


def other_objects():
    classes = (
        uid.XRayRadiationDoseSRStorage,
        uid.SecondaryCaptureImageStorage,
        uid.MRImageStorage,
        "1.2.3.4.5",
    )
    objects = [make_series(1, SOPClassUID=sop_class)[0] for sop_class in classes]
    del objects[0].PixelData
    return objects


def pass_the_quiet_time(node):
    """A series that starts later and is complete shows that the quiet time has gone by."""
    marker = make_series(1)
    node.push(marker)
    node.wait_for(lambda: node.audit("sent", of=marker))


def test_own_output_is_known_by_its_marker_alone(node, pacs):
    node.run(make_series())
    strangers = copy.deepcopy(pacs.stored)
    for image in strangers:  # nothing in the database leads to these
        image.SOPInstanceUID, image.SeriesInstanceUID = uid.generate_uid(), "1.2.3.4.99"
    files = set(node.folder.images.iterdir())
    node.run(strangers)
    assert sorted(row["event"] for row in node.audit(of=strangers)) == ["decided"] + ["received"] * 3
    assert len(pacs.offered) == 3
    assert set(node.folder.images.iterdir()) <= files


def test_other_objects_are_accepted_audited_and_dropped(node, pacs):
    objects, files = other_objects(), set(node.folder.images.iterdir())
    assert all(outcome.delivered for outcome in node.send(node.save(objects)))
    node.settle()
    for one in objects:
        assert "not a CT image" in node.audit("decided", of=[one])[0]["detail"]["reason"]
    assert not pacs.offered
    assert set(node.folder.images.iterdir()) <= files


def test_forwarding_passes_everything_on_unchanged_and_never_back(node, pacs):
    node.edit(node={"forward_to": "pacs", "quiet_seconds": 3600})
    damaged = make_series(1)
    damaged[0].PixelData = damaged[0].PixelData[:100]
    objects = [*other_objects()[:3], *make_series(), *damaged]
    files = node.save(objects)
    storescu(node.port, *files, options=["--required"])
    node.wait_for(lambda: len(pacs.stored) == len(objects), "forwarding, long before the series is complete")
    assert pacs.stored == [pydicom.dcmread(file) for file in files]

    node.edit(node={"quiet_seconds": 0.2})
    storescu(node.port, *files, options=["--required"], calling="PACS")
    node.settle()
    assert len(made_from(pacs.stored, objects)) == 3 == len(pacs.stored) - len(objects)


def test_several_associations_out_of_order_make_one_series(node, pacs):
    images = make_series(6)
    for part in (images[4:], images[:2], images[3:1:-1]):
        node.push(part)
    node.settle()
    assert sorted(map(source_uid, pacs.offered)) == sorted(image.SOPInstanceUID for image in images)
    assert len(series_of(pacs.offered)) == 1
    assert node.flags(images) == {}


def test_the_quiet_time_starts_when_no_association_is_sending(node, pacs):
    node.edit(node={"aborted_quiet_seconds": 0.2})
    images = make_series()
    association = node.send(node.save(images[:1]))
    assert next(association).delivered
    node.push(images[1:])
    pass_the_quiet_time(node)
    assert not node.audit("complete", of=images)
    association.close()
    node.settle()
    assert len(made_from(pacs.stored, images)) == 3
    assert node.flags(images) == {}


def test_an_association_that_stays_open_does_not_hold_the_series_it_has_left(node, pacs):
    first = make_series()
    association = node.send(node.save(first + make_series(1)))
    assert all(next(association).delivered for _ in range(4))
    node.wait_for(lambda: len(made_from(pacs.stored, first)) == 3)
    association.close()
    assert node.flags(first) == {}


def test_an_association_that_is_kept_alive_does_not_hold_its_last_series_for_ever(node, pacs):
    node.edit(node={"limits": {"idle_seconds": 1, "stall_seconds": 1}})
    images = make_series()
    scanner = AE("CT1")
    scanner.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
    scanner.add_requested_context(Verification)
    association = scanner.associate(HOST, node.port, ae_title="KERNELNODE")
    try:
        assert [association.send_c_store(image).Status for image in images] == [0] * 3
        node.wait_for(lambda: association.send_c_echo().Status == 0 and len(pacs.stored) == 3)
    finally:
        association.release()
    assert "last slices may be missing" in node.flags(images)["gaps"]


def test_late_slices_and_resends_keep_the_plan_and_model_until_a_rerun(node, pacs, tmp_path):
    shipped, site_model = read_model_info(), tmp_path / "site.safetensors"
    save_model(load_generator(shipped), site_model, {"site": "test"})
    site_hash = read_model_info(site_model).hash
    node.edit(rules=[SHARPEN | {"model": str(site_model)}])
    images = make_series(4)
    node.run(images[:3])
    node.edit(rules=[SHARPEN | {"name": "changed", "convert_to": [{"beta": 0.5}]}])
    site_model.unlink()
    node.kill_child("worker")  # so that the first model can only come from the data folder

    node.run(images)
    assert [source_uid(image) for image in pacs.offered] == [image.SOPInstanceUID for image in images]
    assert len(series_of(pacs.offered)) == 1
    assert {(row["rule"], row["model"]) for row in node.audit("converted", of=images)} == {
        ("sharpen", site_hash)
    }

    node.edit(rules=[SHARPEN])
    node.command("retry", "--rerun", "--series", images[0].SeriesInstanceUID)
    node.settle()
    first, again = pacs.offered[:4], pacs.offered[4:]
    assert len(again) == 4
    assert series_of(again).isdisjoint(series_of(first))
    assert again[0].SeriesNumber != first[0].SeriesNumber
    assert node.audit("converted", of=images)[-1]["model"] == shipped.hash


def test_a_resend_in_another_lossless_encoding_makes_no_second_job(node, pacs):
    images = make_series(size=64)
    node.run(images)
    for syntax, option in ((uid.RLELossless, "-xr"), (uid.JPEG2000Lossless, "-xv")):
        encoded = copy.deepcopy(images)
        for image in encoded:
            image.compress(syntax, generate_instance_uid=False)
        node.run(encoded, options=[option])
    node.run(images, options=["-xi", "--abort"])
    assert node.flags(images) == {}
    assert len(pacs.offered) == 3
    assert [row["detail"].get("resend", False) for row in node.audit("received", of=images)] == [
        False
    ] * 3 + [True] * 9
    assert not node.audit("conflict", of=images)


def test_a_series_that_no_rule_wanted_converts_when_it_is_sent_again(node, pacs):
    node.edit(rules=[SHARPEN | {"when": {"body_part": "head"}}])
    images = make_series()
    node.run(images)
    assert not pacs.offered
    assert len(node.audit("decided", of=images)) == 1
    node.edit(rules=[SHARPEN])
    node.run(images)
    assert sorted(map(source_uid, pacs.offered)) == sorted(image.SOPInstanceUID for image in images)


def test_a_rule_picks_a_whole_series_whichever_slice_matches(node, pacs):
    node.edit(rules=[SHARPEN | {"when": {"description": "*thin*"}}])
    images = make_series(3, SeriesDescription="thick")
    images[1].SeriesDescription = "thin"
    node.run(images)
    assert len(pacs.stored) == 3


def test_an_abort_gets_a_longer_wait_and_the_resend_ends_it(node, pacs):
    node.edit(node={"aborted_quiet_seconds": 3600})
    images = make_series(6)
    node.push(images[:3], options=["--abort"])
    pass_the_quiet_time(node)
    assert node.audit("interrupted", of=images)
    assert not made_from(pacs.offered, images)
    node.run(images)
    assert len(made_from(pacs.offered, images)) == 6
    assert node.flags(images) == {}


def test_gaps_are_flagged_until_they_are_filled(node, pacs):
    holed, cut = make_series(8), make_series(8)
    node.push(holed[:3] + holed[5:], options=["--abort"])
    node.run(cut[:5], options=["--abort"])
    assert (
        "from 2 to 5 mm" in node.flags(holed)["gaps"] == node.audit("gaps", of=holed)[0]["detail"]["reason"]
    )
    assert "broke off" in node.flags(cut)["gaps"]
    assert f"series {holed[0].SeriesInstanceUID}" in node.command("status").stdout
    node.run(holed[3:5] + cut[5:])
    assert node.flags(holed) == node.flags(cut) == {}
    assert len(pacs.stored) == 16
    assert len(series_of(pacs.stored)) == 2


def test_other_pixels_under_one_uid_get_their_own_series(node, pacs):
    images = make_series()
    changed = copy.deepcopy(images)
    for image in changed:
        image.PixelData = (image.pixel_array + np.int16(7)).tobytes()
    for version in (images, changed, images, changed):
        node.run(version)
    assert len({image.SOPInstanceUID for image in pacs.offered}) == len(pacs.offered) == 6
    assert len(series_of(pacs.offered)) == len({image.SeriesNumber for image in pacs.offered}) == 2
    assert [row["detail"]["differs"] for row in node.audit("conflict", of=images)] == ["pixels"] * 3


@pytest.mark.parametrize(
    ("keyword", "differs"), [("SeriesInstanceUID", "series"), ("StudyInstanceUID", "study")]
)
def test_one_uid_in_another_series_or_study_is_a_conflict(node, pacs, keyword, differs):
    images, new_uid = make_series(), uid.generate_uid()
    moved = copy.deepcopy(images)
    for image in moved:
        setattr(image, keyword, new_uid)
    node.run(images + moved)
    assert len({image.SOPInstanceUID for image in pacs.stored}) == 6
    assert len(series_of(pacs.stored)) == 2
    assert {row["detail"]["differs"] for row in node.audit("conflict", of=moved)} == {differs}


def test_two_patients_in_one_series_never_share_a_derived_series(node, pacs):
    images = make_series(4)
    for image in images[::2]:
        image.PatientID = "OTHER"
    node.run(images)
    patients = {image.SOPInstanceUID: image.PatientID for image in images}
    assert [image.PatientID for image in pacs.stored] == [
        patients[source_uid(image)] for image in pacs.stored
    ]
    assert len({(image.PatientID, image.SeriesInstanceUID) for image in pacs.stored}) == 2
    assert len(series_of(pacs.stored)) == 2


def test_a_corrected_patient_holds_what_is_unsent(node, pacs):
    pacs.answer = 0xA700
    images = make_series()
    node.push(images)
    node.wait_for(lambda: node.audit("failed", of=images))
    node.push(corrected(images))
    node.wait_for(lambda: "held" in node.flags(images))
    node.wait_for(lambda: pacs.offered[-1].PatientID == "RIGHT")
    pacs.answer = 0
    node.command("retry")
    node.settle()
    assert [image.PatientID for image in pacs.stored] == ["RIGHT"] * 3
    assert set(node.flags(images)) == {"held"}

    node.command("retry", "--held", "--series", images[0].SeriesInstanceUID)
    node.settle()
    assert [image.PatientID for image in pacs.stored[3:]] == ["P0001"] * 3


def test_a_corrected_patient_raises_an_alert_for_what_was_sent(node, pacs):
    images = make_series()
    node.run(images)
    node.run(corrected(images))
    assert [image.PatientID for image in pacs.stored] == ["P0001"] * 3 + ["RIGHT"] * 3
    assert "check pacs for a series under the wrong patient" in node.flags(images)["alert"]
    assert [row["patient_id"] for row in node.audit("alert", of=images)] == ["P0001"]
    node.run(images)  # the correction is undone
    assert [row["patient_id"] for row in node.audit("alert", of=images)] == ["P0001", "RIGHT"]
    assert len(pacs.offered) == 6
    node.command("retry", "--rerun", "--series", images[0].SeriesInstanceUID)
    node.settle()
    assert [image.PatientID for image in pacs.stored[6:]] == ["P0001"] * 3
    node.command("dismiss", "--series", images[0].SeriesInstanceUID)
    assert node.flags(images) == {}


def test_a_late_slice_does_not_revive_what_was_dismissed_under_the_wrong_patient(node, pacs):
    pacs.answer = 0xA900
    *images, late = make_series(4)
    node.run(images)
    pacs.answer = 0
    node.run(corrected(images))
    node.command("dismiss", "--series", late.SeriesInstanceUID)
    node.run([late])
    assert [image.PatientID for image in made_from(pacs.stored, images)] == ["RIGHT"] * 3


def test_dismissing_a_damaged_late_slice_drops_no_delivery_and_hides_no_later_alert(node, pacs):
    pacs.answer = 0xA700
    *images, late = make_series(4)
    late.PixelData = b"\0\0"
    node.push(images)
    node.wait_for(lambda: pacs.offered)
    node.push([late])
    node.wait_for(lambda: "failed" in node.flags(images))
    refused = node.command("dismiss", "--series", late.SeriesInstanceUID, check=False)
    assert "still waits for pacs" in refused.stderr
    pacs.answer = 0
    node.settle()
    assert len(pacs.stored) == 3

    node.command("dismiss", "--series", late.SeriesInstanceUID)
    node.run(corrected(images))
    assert set(node.flags(images)) == {"alert"}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_text_from_a_peer_makes_no_path_and_stays_text(node, pacs):
    odd = "../../../escaped"
    images = make_series(PatientID=f"={odd}\x1b[2J", SeriesInstanceUID=odd, StudyInstanceUID=f"{odd}\nforged")
    for index, image in enumerate(images):
        image.SOPInstanceUID = f"{odd}{index}"
    assert [outcome.status for outcome in node.send(node.save(images))] == [0] * 3
    node.settle()
    assert len(node.audit("converted", of=images)) == 3
    assert not list(node.home.parent.parent.glob("escaped*")) + list(node.home.parent.rglob("*escaped*"))
    shown, table = (node.command("audit", "--series", odd, *form).stdout for form in ([], ["--csv"]))
    assert "\x1b" not in shown + table
    assert "\nforged" not in shown + table + node.log.read_text()
    assert f",'={odd}" in table


def test_a_stranger_is_refused_and_audited_until_an_edit_lets_it_in(node):
    images = make_series(1)
    assert node.push(images, calling="NEWCT", check=False).returncode != 0
    assert node.wait_for(lambda: node.audit("refused", peer="NEWCT"))[0]["detail"]["address"] == HOST
    node.edit(senders=[{"ae_title": "NEWCT", "host": "127.0.0.0/8"}])
    node.run(images, calling="NEWCT")
    assert node.audit("received", of=images)[0]["peer"] == "NEWCT"


def test_a_broken_edit_keeps_the_last_good_rules(node, pacs):
    node.config.write_text(node.config.read_text().replace("convert_to", "convert_too"))
    node.wait_for(lambda: node.status()["problems"])
    assert "convert_too" in node.command("status").stdout
    node.kill_child("receiver")
    node.wait_for(lambda: node.status()["ready"])
    node.run(make_series())
    assert len(pacs.stored) == 3
    node.edit()
    assert node.status()["problems"] == []


def test_the_data_folder_is_private_and_the_log_names_no_patient(node):
    with pytest.warns(UserWarning, match="exceeds the maximum"):
        node.run(make_series(PatientName=PATIENT_NAME + "x" * 70))
    paths = [node.folder.root, *node.folder.root.rglob("*")]
    assert [path for path in paths if path.stat().st_mode & 0o077] == []
    assert "Zzyzx" not in node.log.read_text()
    assert all("Zzyzx" not in str(row["detail"]) for row in node.audit())
