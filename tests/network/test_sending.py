"""Every file gets a true outcome, whatever the destination does."""

import socket
import struct
import threading
from itertools import count

import pydicom
import pytest
from pydicom import uid

from dicomnode.network.errors import NetworkError
from dicomnode.network.link import Link
from dicomnode.network.scu import Result, echo, send
from tests.support import peers, wire
from tests.support.peers import Peer, free_port, orthanc, scripted_pacs, storescp, wait_until
from tests.support.wire import COMMAND, DATA, associate_ac, dataset_bytes, pdu, pdv, raw_pacs, store_rsp

STORED, WARNING, TRY_AGAIN, REFUSED = Result


def results(destination, files, **keywords):
    return [(one.result, one.status, one.attempted) for one in send(destination, "CT1", files, **keywords)]


def taking_one(then, max_pdu=16384):
    def script(peer):
        peer.read()
        peer.send(associate_ac(max_pdu=max_pdu))
        peer.fragments()
        peer.fragments()
        then(peer)

    return script


@pytest.mark.parametrize("options", [[], ["--max-pdu", "4096"]])
def test_a_series_reaches_dcmtk_byte_for_byte(series, tmp_path, options):
    with storescp(tmp_path / "pacs", "+B", *options, nagle=True) as pacs:
        echo(pacs.destination(), "CT1")
        assert results(pacs.destination(), series) == [(STORED, 0, True)] * len(series)
    assert sorted(map(dataset_bytes, pacs.files())) == sorted(map(dataset_bytes, series))


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_mixed_study_reaches_orthanc(series, ct, tmp_path):
    odd = ("dose-page", "same-image-deflate", "sequence-as-un", "enhanced-perfusion", "private-compression")
    files = [*series[:2], *(ct / "odd" / name / "001.dcm" for name in odd), series[2]]
    with orthanc(tmp_path / "orthanc", nagle=True) as pacs:
        assert results(pacs.destination(), files) == [(STORED, 0, True)] * len(files)
        held = {dataset.SOPInstanceUID: dataset.get("PixelData") for dataset in pacs.datasets()}
    assert held == {one.SOPInstanceUID: one.get("PixelData") for one in map(pydicom.dcmread, files)}


def test_each_status_is_classified(image):
    meanings = {
        STORED: [0x0000],
        WARNING: [0xB000, 0xB006, 0xB007, 0xB123, 0x0001, 0x0107, 0x0116],
        TRY_AGAIN: [0xA700, 0xA7FF, 0x0110, 0x0213, 0xFE00, 0xFF00],
        REFUSED: [0xA900, 0xC000, 0xCFFF, 0x0122, 0x0124, 0x0111, 0xA800, 0x1234],
    }
    expected = [(result, status, True) for result, statuses in meanings.items() for status in statuses]
    answers = (status for _, status, _ in expected)
    with scripted_pacs(lambda dataset: next(answers)) as pacs:
        assert results(pacs.destination(), [image] * len(expected)) == expected


def test_the_destinations_comment_is_kept_as_text(image):
    answer = store_rsp(Status=0xA700, ErrorComment="disk\x1b[2J full")
    with raw_pacs(taking_one(lambda peer: peer.send(answer + pdu(wire.RELEASE_RP)))) as pacs:
        [outcome] = send(pacs.destination(), "CT1", [image])
    assert outcome.detail == "status A700 (Refused: Out of Resources) disk\\x1b[2J full"


@pytest.mark.parametrize("fault", [peers.ABORT, peers.HANG_UP])
def test_a_break_costs_only_what_was_not_answered(image, fault):
    answers = iter([0, fault])
    with scripted_pacs(lambda dataset: next(answers)) as pacs:
        found = results(pacs.destination(), [image] * 3)
    assert found == [(STORED, 0, True), (TRY_AGAIN, None, True), (TRY_AGAIN, None, False)]


def chatter(peer):
    while True:
        peer.send(pdu(DATA, pdv(COMMAND, b"")) * 100)


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(b"", id="silence"),
        pytest.param(store_rsp(Status=0)[:-3], id="half a PDU"),
        pytest.param(store_rsp(), id="no status"),
        pytest.param(store_rsp(Status=0, MessageIDBeingRespondedTo=2), id="another message"),
        pytest.param(store_rsp(Status=0, AffectedSOPInstanceUID="1.2"), id="another object"),
        pytest.param(store_rsp(Status=0, CommandField=0x8030), id="another command"),
        pytest.param(pdu(wire.RELEASE_RQ), id="release"),
        pytest.param(struct.pack(">BxI", DATA, 2**32 - 1), id="huge PDU"),
        pytest.param(chatter, id="endless empty fragments"),
    ],
)
def test_no_proper_answer_never_counts_as_stored(image, answer):
    with raw_pacs(taking_one(answer if callable(answer) else lambda peer: peer.send(answer))) as pacs:
        assert results(pacs.destination(timeout_seconds=0.3), [image]) == [(TRY_AGAIN, None, True)]


@pytest.mark.parametrize(
    ("reply", "detail"),
    [
        (b"", "gave up"),
        (associate_ac()[:50], "gave up"),
        (b"HTTP/1.1 400 Bad Request\r\n", "may not speak DICOM"),
        (pdu(wire.ASSOCIATE_RJ, bytes([0, 1, 1, 7])), "Called AE title not recognised"),
        (pdu(wire.ASSOCIATE_RJ, bytes([0, 9])), "no known reason"),
        (pdu(wire.A_ABORT), "aborted"),
        (associate_ac(max_pdu=6), "hold no data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_association_says_nothing_of_the_files(image, reply, detail):
    with raw_pacs(lambda peer: (peer.read(), peer.send(reply))) as pacs:
        destination = pacs.destination(connect_seconds=0.5 if detail == "gave up" else 30)
        outcomes = list(send(destination, "CT1", [image] * 2))
    assert [(one.result, one.attempted) for one in outcomes] == [(TRY_AGAIN, False)] * 2
    assert all(detail in one.detail for one in outcomes)


@pytest.mark.parametrize("option", ["--refuse", "--abort-during", "--abort-after"])
def test_dcmtk_refusing_or_aborting_is_tried_again(series, tmp_path, option):
    with storescp(tmp_path / "pacs", option) as pacs:
        assert [found[:2] for found in results(pacs.destination(), series[:2])] == [(TRY_AGAIN, None)] * 2


def test_a_destination_that_is_down(image):
    destination = Peer(free_port(), "PACS").destination()
    assert results(destination, [image]) == [(TRY_AGAIN, None, False)]
    with pytest.raises(NetworkError, match=f"PACS at 127.0.0.1 port {destination.port}: cannot connect"):
        echo(destination, "CT1")


def test_a_destination_that_stops_reading(tmp_path):
    large = wire.small_object(tmp_path, EncapsulatedDocument=bytes(30_000_000))
    with raw_pacs(lambda peer: (peer.read(), peer.send(associate_ac()))) as pacs:
        [outcome] = send(pacs.destination(timeout_seconds=0.3), "CT1", [large])
    assert outcome.result is TRY_AGAIN
    assert "to take the object" in outcome.detail


def test_an_abort_is_never_written_into_half_a_pdu():
    ours, theirs = socket.socketpair()
    link = Link(ours)
    link.allow(0.05, "room")
    with pytest.raises(NetworkError):
        link.write(bytes(5_000_000))
    with theirs, theirs.makefile("rb") as stream:
        stream.read1(1_000_000)
        link.close(pdu(wire.A_ABORT))
        assert not any(stream.read())


def test_an_answer_stands_though_the_release_fails(image):
    with raw_pacs(taking_one(lambda peer: (peer.send(store_rsp(Status=0)), peer.read()), max_pdu=11)) as pacs:
        assert results(pacs.destination(timeout_seconds=1), [image]) == [(STORED, 0, True)]


@pytest.mark.parametrize("stage", ["association", "answer"])
def test_a_stop_interrupts_the_wait(image, stage):
    stop = threading.Event()
    script = taking_one(lambda peer: stop.set()) if stage == "answer" else lambda peer: stop.set()
    with raw_pacs(script) as pacs:
        destination = pacs.destination(connect_seconds=3600, timeout_seconds=3600)
        outcomes = list(send(destination, "CT1", [image] * 2, stop))
    assert [(one.result, "stopping" in one.detail) for one in outcomes] == [(TRY_AGAIN, True)] * 2


def test_a_stop_interrupts_a_name_look_up(image, monkeypatch):
    stop, over = threading.Event(), threading.Event()
    monkeypatch.setattr("socket.getaddrinfo", lambda *arguments: (stop.set(), over.wait(), [])[-1])
    destination = Peer(104, "PACS").destination(host="pacs.invalid", connect_seconds=3600)
    assert results(destination, [image], stop=stop) == [(TRY_AGAIN, None, False)]
    over.set()


def test_files_are_taken_one_by_one_and_closing_releases(node, image):
    taken = count()
    outcomes = send(node.destination(calling_ae_title="CT1"), "UNLISTED", (image for _ in taken))
    assert all(next(outcomes).delivered for _ in range(300))
    outcomes.close()
    assert (next(taken), wait_until(lambda: node.endings)) == (300, [True])


def test_what_cannot_be_sent_holds_up_nothing_else(image, tmp_path):
    text, hollow = tmp_path / "text", tmp_path / "hollow"
    text.write_text("no image")
    hollow.write_bytes(image.read_bytes().removesuffix(dataset_bytes(image)))
    files = [wire.small_object(tmp_path, uid.MRImageStorage), text, hollow, tmp_path / "gone", image]
    with scripted_pacs(classes=[wire.CT]) as pacs:
        outcomes = list(send(pacs.destination(), "CT1", files))
    assert [one.result for one in outcomes] == [REFUSED] * 4 + [STORED]
    assert "does not take MR Image Storage" in outcomes[0].detail


def test_more_kinds_of_object_than_one_association_holds(node, tmp_path):
    files = [wire.small_object(tmp_path, f"1.2.3.{number}", "1.2.3.4.5") for number in range(45)]
    assert results(node.destination(), files) == [(STORED, 0, True)] * len(files)
    assert list(map(dataset_bytes, node.files)) == list(map(dataset_bytes, files))
