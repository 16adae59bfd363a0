"""Destinations that are down, slow, aborting or refusing."""

import pytest
from pydicom import uid

from tests.support.node import SHARPEN, at, made_from, make_series, source_uid
from tests.support.peers import ABORT, HANG_UP, SILENCE, free_port, make_certificates, scripted_pacs, storescp


@pytest.mark.parametrize("answer", [0xA700, ABORT, HANG_UP, SILENCE])
def test_what_is_not_stored_is_never_shown_as_sent_and_goes_later(node, pacs, answer):
    node.edit(destinations={"pacs": at(pacs.port, timeout_seconds=0.5 if answer == SILENCE else 60)})
    pacs.answer = answer
    images = make_series()
    node.push(images)
    node.wait_for(lambda: node.outbox("pacs")["failures"] >= 2)
    assert not node.audit("sent", of=images)
    assert node.outbox("pacs")["pending"] == 3
    statuses = {row["detail"].get("status") for row in node.audit("failed", of=images)}
    assert statuses == {"A700" if answer == 0xA700 else None}
    pacs.answer = 0
    node.settle()
    assert [row["detail"]["status"] for row in node.audit("sent", of=images)] == ["0000"] * 3
    assert len({image.SOPInstanceUID for image in pacs.stored}) == 3
    assert node.outbox("pacs")["failures"] == 0


def test_a_warning_is_stored_with_its_status(node, pacs):
    pacs.answer = 0xB007
    images = make_series()
    node.run(images)
    details = [row["detail"] for row in node.audit("sent", of=images)]
    assert [(detail["status"], "warning" in detail) for detail in details] == [("B007", True)] * 3
    assert len(pacs.offered) == 3


def test_a_permanent_refusal_is_parked_for_retry(node, pacs):
    images = make_series()
    pacs.answer = lambda image: 0xA900 if source_uid(image) == images[1].SOPInstanceUID else 0
    node.run(images)
    assert (len(pacs.offered), len(pacs.stored)) == (3, 2)
    assert "A900" in node.flags(images)["parked"]
    pacs.answer = 0
    assert "1 delivery" in node.command("retry", "--series", images[0].SeriesInstanceUID).stdout
    node.settle()
    assert len(pacs.stored) == 3
    assert node.flags(images) == {}


def test_a_destination_that_is_down_backs_off_while_the_others_go_on(node, pacs):
    port = free_port()
    node.edit(
        destinations={"pacs": at(pacs.port), "late": at(port)},
        rules=[SHARPEN | {"send_to": ["late", "pacs"]}],
    )
    images = make_series()
    node.push(images)
    node.wait_for(lambda: len(pacs.stored) == 3 and node.outbox("late")["failures"] >= 5)
    waits = [
        line.split("again in ")[1] for line in node.log.read_text().splitlines() if "send to late" in line
    ]
    assert waits[:5] == ["0.1 s", "0.2 s", "0.4 s", "0.4 s", "0.4 s"]
    with scripted_pacs(port=port) as late:
        node.settle()
        assert sorted(late.stored, key=source_uid) == sorted(pacs.stored, key=source_uid)


def test_an_image_that_always_aborts_does_not_block_its_outbox(node, pacs):
    bad, good = make_series(2), make_series()
    pacs.answer = lambda image: ABORT if made_from([image], bad) else 0
    node.push(bad)
    node.wait_for(lambda: pacs.offered)
    node.push(good)
    node.wait_for(lambda: len(pacs.stored) == 3)
    assert not node.audit("sent", of=bad)


def test_a_destination_that_takes_only_implicit_vr_is_served(node, tmp_path):
    with storescp(tmp_path / "pacs", "+xi") as old:
        node.edit(destinations={"pacs": at(old.port)})
        node.run(make_series())
        assert [image.file_meta.TransferSyntaxUID for image in old.datasets()] == [
            uid.ImplicitVRLittleEndian
        ] * 3


def test_tls_with_client_certificates_in_both_directions(node, tmp_path):
    certificates = make_certificates(tmp_path / "tls")
    with storescp(tmp_path / "pacs", *certificates.for_storescp()) as pacs:
        secure = at(pacs.port, tls=certificates.for_destination())
        node.edit(node={"tls": certificates.for_node()}, destinations={"pacs": secure})
        assert node.push(make_series(), check=False).returncode != 0
        node.run(make_series(), options=certificates.for_storescu())
        assert len(pacs.files()) == 3


def test_several_targets_and_associations_deliver_each_image_once(node, pacs):
    targets = ["sharp", "LUNG", {"beta": 0.5}]  # the first two are one conversion
    node.edit(destinations={"pacs": at(pacs.port, associations=3)}, rules=[SHARPEN | {"convert_to": targets}])
    node.run(make_series(60))
    assert len({image.SOPInstanceUID for image in pacs.offered}) == len(pacs.offered) == 120
    assert len({image.SeriesInstanceUID for image in pacs.offered}) == 2


def test_sigterm_gives_up_on_a_silent_destination_and_audits_the_unanswered_image(node, pacs):
    node.edit(destinations={"pacs": at(pacs.port, timeout_seconds=3600)})
    pacs.answer = SILENCE
    images = make_series()
    node.push(images)
    node.wait_for(lambda: pacs.offered)
    assert node.stop() == 0
    (unanswered,) = node.audit("failed", of=images)
    assert "the node is stopping" in unanswered["detail"]["reason"]
    pacs.answer = 0
    node.start().settle()
    assert len(pacs.stored) == 3


def test_echo_names_each_destination_and_fails_if_one_does_not_answer(node, pacs):
    node.edit(destinations={"gone": at(free_port()), "pacs": at(pacs.port)})
    both = node.command("echo", check=False)
    gone, well = both.stdout.splitlines()
    assert both.returncode == 1
    assert gone.startswith("gone: ")
    assert "cannot connect" in gone
    assert node.command("echo", "--destination", "pacs").stdout == f"{well}\n"
    assert "['gone', 'pacs']" in node.command("echo", "--destination", "typo", check=False).stderr
