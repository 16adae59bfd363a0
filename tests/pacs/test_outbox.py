"""Forwarding without loops, several associations, and what an administrator stops."""

import threading

import pydicom
from pydicom import uid

from dicomnode.network.scu import send
from dicomnode.records import pauses
from dicomnode.records.database import writing
from dicomnode.records.schema import deliveries
from dicomnode.settings import load_settings
from dicomnode.settings.network import Destination
from tests.support.archives import archive
from tests.support.node import at, made_from, make_series
from tests.support.peers import HOST
from tests.support.wire import EXPLICIT, dataset_bytes, small_object


def forward_to(node, section):
    node.edit(node={"forward_to": "next"}, destinations={"next": section}, rules=[])


def route_back(node, files, calling):
    port = Destination(ae_title="KERNELNODE", host=HOST, port=node.port)
    assert all(outcome.delivered for outcome in send(port, calling, files))
    node.settle()


def test_orthanc_gets_all_unchanged_and_what_it_routes_back_stops(node, pacs, tmp_path):
    senders = [{"ae_title": title, "host": HOST} for title in ("CT1", "PACS")]
    node.edit(
        node={"forward_to": "pacs"},
        senders=senders,
        destinations={"pacs": at(pacs.port, transfer_syntax="rle")},
    )
    images = make_series() + make_series(1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    files = [*node.save(images), small_object(tmp_path, uid.XRayRadiationDoseSRStorage, PatientID="P1")]
    route_back(node, files, "CT1")
    held = {one.SOPInstanceUID: one for one in pacs.datasets()}
    assert {one.file_meta.TransferSyntaxUID for one in made_from(held.values(), images)} == {uid.RLELossless}
    for original in map(pydicom.dcmread, files):
        assert held[original.SOPInstanceUID] == original
        assert held[original.SOPInstanceUID].file_meta.TransferSyntaxUID == EXPLICIT
    sent = node.outbox("pacs")["sent"]
    pacs.push(node.port)
    node.settle()
    assert (len(held), node.outbox("pacs")["sent"]) == (8, sent)


def test_a_loop_under_another_title_ends_and_resends_and_corrections_pass(node, careless, tmp_path):
    forward_to(node, at(careless.port, ae_title="ARCHIVE"))
    images = make_series(1)
    files = node.save(images)
    counts = []
    for calling in ("CT1", "PACS", *["CT1"] * 5):  # the last five could be a router with the scanner's title
        route_back(node, files, calling)
        counts.append(len(careless.stored))
    assert counts == [1, 1, 2, 3, 4, 5, 5]
    assert len(node.audit("unforwarded", of=images)) == 2
    images[0].AccessionNumber = "CORRECTED"
    route_back(node, node.save(images), "PACS")
    assert careless.stored[-1].AccessionNumber == "CORRECTED"


def test_damaged_images_and_another_nodes_output_reach_a_folder_byte_for_byte(node, tmp_path):
    forward_to(node, {"folder": str(tmp_path / "out"), "transfer_syntax": "jpeg-ls"})
    files = node.save(
        make_series(1)
        + make_series(
            1, ConvolutionKernel="SYNTH-LUNG", ImageType=["DERIVED", "SECONDARY", "AXIAL", "DICOMNODE"]
        )
    )
    files[0].write_bytes(files[0].read_bytes()[:-100])
    route_back(node, files, "CT1")
    written = list((tmp_path / "out").rglob("*.dcm"))
    assert sorted(map(dataset_bytes, written)) == sorted(map(dataset_bytes, files))
    assert all(path.read_bytes()[:128] == bytes(128) for path in written)


def queue_while_paused(node, count, tmp_path):
    with writing(node.folder) as tx:
        pauses.pause(tx, load_settings(node.config), "destination", "next")
    assert all(one.delivered for one in node.send([small_object(tmp_path) for _ in range(count)]))
    node.wait_for(lambda: node.outbox("next")["pending"] == count)
    with writing(node.folder) as tx:
        pauses.resume(tx, "destination", "next")


def test_a_long_queue_goes_over_several_associations_at_once(node, careless, tmp_path):
    forward_to(node, at(careless.port, ae_title="ARCHIVE"))
    together, seen = threading.Barrier(3), threading.local()

    def meet(dataset):
        if not hasattr(seen, "met"):
            seen.met = together.wait(60)
        return 0

    careless.answer = meet
    queue_while_paused(node, 150, tmp_path)
    node.settle()
    assert len({one.SOPInstanceUID for one in careless.stored}) == len(careless.offered) == 150


def test_an_archive_that_allows_one_association_is_not_taken_for_down(node, tmp_path):
    with archive(associations=1) as narrow:
        forward_to(node, at(narrow.port, ae_title="ARCHIVE"))
        before = len(node.audit("down"))
        queue_while_paused(node, 150, tmp_path)
        node.settle()
        assert (len(narrow.stored), len(node.audit("down"))) == (150, before)


def test_a_pause_or_a_cancel_ends_the_batch_that_is_under_way(node, careless, tmp_path):
    forward_to(node, at(careless.port, ae_title="ARCHIVE"))
    turns = threading.Semaphore(0)
    careless.answer = lambda dataset: 0 if turns.acquire(timeout=60) else 0xA700

    def finish_one(count):
        """An edit is taken up in a step, so by then the node has seen what was done before it."""
        for _ in range(2):
            node.edit(node={"retention": f"{len(node.audit('settings')) + 100}d"})
        turns.release()
        node.wait_for(lambda: node.log.read_text().count("sent 1 image to next") == count)

    batches = node.log.read_text().count("sent 1 image to next")
    queue_while_paused(node, 10, tmp_path)
    node.wait_for(lambda: careless.offered)
    with writing(node.folder) as tx:
        pauses.pause(tx, load_settings(node.config), "destination", "next")
    finish_one(batches + 1)
    assert (len(careless.offered), node.outbox("next")["pending"]) == (1, 9)
    with writing(node.folder) as tx:
        pauses.resume(tx, "destination", "next")
    node.wait_for(lambda: len(careless.offered) == 2)
    with writing(node.folder) as tx:
        tx.execute(deliveries.delete().where(deliveries.c.destination == "next"))
    finish_one(batches + 2)
    assert len(careless.offered) == 2
