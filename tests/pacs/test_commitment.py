"""Storage commitment as a user (PS3.4 annex J)."""

from dicomnode.records import actions, cancelling
from dicomnode.records.database import writing
from dicomnode.records.search import Filters
from tests.support.node import at, make_series

QUICK = {"delay_seconds": 0, "keep_open_seconds": 30}


def commit_at(node, peer, **terms):
    section = at(peer.port, ae_title=peer.ae_title, commitment=QUICK | terms)
    node.edit(destinations={"pacs": section}, senders=[{"ae_title": "CT1", "host": "127.0.0.1"}])


def committed(node, images):
    return sum(row["detail"]["images"] for row in node.audit("committed", of=images))


def test_orthanc_confirms_on_a_new_association_though_it_is_no_sender(node, pacs):
    commit_at(node, pacs)
    images = make_series()
    node.run(images)
    assert (committed(node, images), pacs.count(), node.outbox("pacs")["unconfirmed"]) == (3, 3, 0)


def test_what_orthanc_has_lost_is_sent_again_after_a_restart(node, pacs):
    commit_at(node, pacs, delay_seconds=3600)
    node.edit(node={"retention": "0"})
    images = make_series()
    node.push(images)
    node.wait_for(lambda: node.outbox("pacs")["unconfirmed"] == 3)
    node.kill()
    pacs.request(f"/instances/{pacs.get('/instances')[0]}", method="DELETE")
    node.start()
    commit_at(node, pacs)
    node.settle()
    [failure] = node.audit("failed", of=images)
    assert (failure["detail"]["images"], "0112" in failure["detail"]["reason"]) == (1, True)
    assert (committed(node, images), pacs.count(), len(node.audit("sent", of=images))) == (3, 3, 4)
    node.wait_for(lambda: node.audit("removed", of=images), "retention, now that all is confirmed")


def test_a_report_on_the_same_association_counts_and_a_lasting_failure_is_parked(node, careless):
    commit_at(node, careless, tries=2)
    careless.lost = lambda instance: instance == careless.stored[0].SOPInstanceUID
    images = make_series()
    node.run(images)
    assert (committed(node, images), len(careless.stored)) == (2, 4)
    assert "would not commit" in node.flags(images)["parked"]
    careless.lost = lambda instance: False
    with writing(node.folder) as tx:
        actions.retry(tx, images[0].SeriesInstanceUID, None)
    node.settle()
    assert (committed(node, images), len(careless.stored), node.flags(images)) == (3, 5, {})


def test_silence_brings_a_resend_then_a_flag_which_a_late_report_clears(node, careless):
    commit_at(node, careless, tries=2, wait="0.3s", keep_open_seconds=0)
    careless.reports = False
    images = make_series(1)
    node.run(images)
    assert (len(careless.stored), len(careless.requests)) == (2, 2)
    assert "no commitment report came" in node.flags(images)["parked"]
    careless.report_later(node.port, careless.requests[-1])
    node.wait_for(lambda: committed(node, images) == 1)
    assert node.flags(images) == {}


def test_a_report_for_another_transaction_confirms_nothing_and_a_reporter_cannot_store(node, careless):
    commit_at(node, careless, keep_open_seconds=0)
    careless.reports = False
    images = make_series(1)
    node.push(images)
    [request] = node.wait_for(lambda: careless.requests)
    with careless.calling(node.port) as association:
        [context] = association.accepted_contexts
        assert (context.abstract_syntax.keyword, context.as_scp) == ("StorageCommitmentPushModel", True)
    with careless.calling(node.port, "STRANGER") as association:
        assert association.is_rejected
    transaction, request.TransactionUID = request.TransactionUID, "1.2.3"
    careless.report_later(node.port, request)
    request.TransactionUID = transaction
    careless.report_later(node.port, request)
    node.settle()
    assert [row["detail"]["transaction_uid"] for row in node.audit("committed", of=images)] == [transaction]


def test_a_new_sender_asks_again_without_sending_again(node, careless):
    commit_at(node, careless)
    careless.reports = False
    images = make_series(1)
    node.push(images)
    node.wait_for(lambda: careless.requests)
    careless.reports = True
    node.kill_child("sender")
    node.settle()
    assert (committed(node, images), len(careless.stored), len(careless.requests)) == (1, 1, 2)


def test_a_request_that_is_turned_down_is_repeated_and_then_parked(node, careless):
    commit_at(node, careless, tries=2)
    careless.action_status = 0x0213
    images = make_series(1)
    node.run(images)
    assert (len(careless.stored), len(careless.requests)) == (1, 2)
    assert "0213" in node.flags(images)["parked"]


def test_what_was_cancelled_after_it_was_stored_is_not_sent_again(node, careless):
    commit_at(node, careless, keep_open_seconds=0)
    careless.reports, careless.lost = False, lambda instance: True
    careless.answer = lambda image: 0xA900 if careless.stored else 0
    images = make_series(2)
    node.push(images)
    [request] = node.wait_for(lambda: careless.requests)
    with writing(node.folder) as tx:
        assert cancelling.cancel(tx, Filters(series_uid=images[0].SeriesInstanceUID)).deliveries == 1
    careless.report_later(node.port, request)
    node.settle()
    assert (len(careless.offered), node.flags(images)) == (2, {})


def test_a_removed_destination_is_flagged_and_turning_commitment_off_ends_the_wait(node, careless):
    commit_at(node, careless, delay_seconds=3600)
    node.push(make_series(1))
    node.wait_for(lambda: node.outbox("pacs")["unconfirmed"])
    node.edit(destinations={}, rules=[])
    assert "without `commitment`" in node.wait_for(lambda: node.status()["problems"])[0]
    node.edit(destinations={"pacs": at(careless.port, ae_title="ARCHIVE")})
    node.settle()
    assert (len(careless.stored), careless.requests) == (1, [])
