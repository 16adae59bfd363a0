"""Stalled, silent and broken peers, the stated limits, and stopping."""

import socket
import struct
import threading
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dicomnode.network import incoming, slots
from dicomnode.network.errors import NetworkError
from dicomnode.network.scu import send
from tests.support import wire
from tests.support.peers import HOST, echoscu, is_listening, storescu, wait_until
from tests.support.wire import A_ABORT, COMMAND, DATA, LAST, associate_rq, pdu, pdv, store_rq

STORE = pdu(DATA, pdv(COMMAND | LAST, store_rq()))


def test_health_probes_take_no_slot_and_make_no_noise(node, connect, image, caplog):
    node.limit(max_associations=1)
    for _ in range(20):
        connect().socket.close()
        connect().send(b"GET /health HTTP/1.1\r\n\r\n")
        reset = connect().socket
        reset.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        reset.close()
    storescu(node.port, image)
    assert (len(node.files), node.refusals, caplog.text) == (1, [], "")


def test_silent_connections_crowd_out_only_each_other(node, connect, monkeypatch):
    monkeypatch.setattr(slots, "MAX_UNANNOUNCED", 8)
    node.limit(max_associations=1)
    slow_but_good = connect()
    silent = [connect("127.0.0.2") for _ in range(30)]
    assert [peer.read()[0] for peer in silent[:23]] == [A_ABORT] * 23
    assert slow_but_good.associate().store().Status == 0


def test_a_stalled_sender_gives_its_slot_to_a_good_one(node, connect, image):
    node.limit(max_associations=2)
    idle, stalled = connect().associate(), connect().associate().stall()
    wait_until(lambda: node.started)
    storescu(node.port, image)
    assert stalled.read()[0] == A_ABORT
    assert idle.store().Status == 0
    assert sorted(node.folder.iterdir()) == sorted(node.files)


def test_one_association_too_many_is_told_to_try_again(node, connect):
    node.limit(max_associations=1)
    holder = connect().associate()
    output = echoscu(node.port, check=False).stdout
    assert "Rejected Transient" in output
    assert "Local Limit Exceeded" in output
    assert "limits.max_associations" in node.refusals[0]
    holder.send(pdu(wire.RELEASE_RQ))
    assert holder.read()[0] == wire.RELEASE_RP
    echoscu(node.port)


def test_each_kind_of_silence_runs_out(node, connect):
    node.limit(handshake_seconds=0.2)
    half = connect()
    half.send(associate_rq()[:80])
    assert (connect().read()[0], half.read()[0]) == (A_ABORT, A_ABORT)
    node.limit(idle_seconds=0.2)
    assert connect().associate().read()[0] == A_ABORT
    node.limit(stall_seconds=0.2)
    assert connect().associate().stall().read()[0] == A_ABORT
    assert (node.endings, list(node.folder.iterdir())) == ([False, False], [])


def test_a_trickle_counts_as_a_stall(node, connect):
    node.limit(stall_seconds=0.3)
    peer = connect().associate()
    peer.send(STORE + pdu(DATA, pdv(LAST, bytes(900_000)))[:100])
    assert wait_until(lambda: peer.send(b"\0") or node.endings) == [False]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (struct.pack(">BxI", DATA, 2**32 - 1), "the limit is 1048576"),
        (pdu(DATA, pdv(COMMAND, bytes(10_000))) * 2, "a command of more than"),
        (pdu(DATA, pdv(COMMAND | LAST, store_rq()[:-1])), "cut short"),
        (pdu(DATA, pdv(COMMAND | LAST, store_rq(), context=3)), "context 3"),
        (pdu(DATA, pdv(COMMAND | LAST, store_rq())[:20]), "does not fit its PDU"),
        (pdu(DATA, pdv(LAST, bytes(8))), "does not belong"),
        (STORE + pdu(DATA, pdv(LAST, bytes(8), context=3)), "does not belong"),
        (STORE + STORE, "does not belong"),
        (wire.store_rsp(Status=0), "command 0x8001"),
        (associate_rq(), "type 0x01"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_message_is_aborted_at_once(node, connect, message, reason):
    peer = connect().associate()
    peer.send(message)
    assert peer.read()[0] == A_ABORT
    assert reason in node.refusals[0]
    assert (node.endings, list(node.folder.iterdir())) == ([False], [])


def test_a_huge_request_is_aborted_on_its_header(connect):
    peer = connect()
    peer.send(struct.pack(">BxI", wire.ASSOCIATE_RQ, 2**32 - 1))
    assert peer.read()[0] == A_ABORT


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(damage=st.dictionaries(st.integers(0, 270), st.integers(0, 255), min_size=1, max_size=4))
def test_damage_anywhere_is_never_an_internal_error(node, connect, caplog, damage):
    stream = bytearray(associate_rq() + STORE + pdu(DATA, pdv(LAST, bytes(40))))
    for at, value in damage.items():
        stream[at] = value
    peer = connect()
    peer.send(stream)
    peer.socket.shutdown(socket.SHUT_WR)
    while peer.read()[0]:
        pass
    peer.socket.close()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    assert sorted(node.folder.iterdir()) == sorted(node.files)


def test_an_object_over_the_limit_is_refused_alone(node, tmp_path, image):
    node.limit(max_object_size="1MiB")
    large = wire.small_object(tmp_path, EncapsulatedDocument=bytes(3_000_000))
    output = storescu(node.port, large, image, options=["-v", "--no-halt"]).stdout
    assert "Refused: OutOfResources" in output
    assert "limits.max_object_size" in node.refusals[0]
    assert [wire.dataset_bytes(path) for path in node.folder.iterdir()] == [wire.dataset_bytes(image)]


def test_an_endless_object_is_cut_off(node, connect, monkeypatch):
    monkeypatch.setattr(incoming, "_OVERRUN", 2_000_000)
    node.limit(max_object_size="1MiB")
    peer = connect().associate()
    peer.send(STORE)
    with suppress(ConnectionError):
        while not node.refusals:
            peer.send(pdu(DATA, pdv(0, bytes(500_000))))
    assert peer.read()[0] == A_ABORT
    assert (len(node.refusals), list(node.folder.iterdir())) == (1, [])


def test_memory_does_not_grow_with_the_object_at_either_end(node, tmp_path):
    large = wire.small_object(tmp_path, EncapsulatedDocument=bytes(60_000_000))
    tracemalloc.start()
    try:
        [outcome] = send(node.destination(), "CT1", [large])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert outcome.delivered
    assert peak < 10_000_000


def test_stopping_answers_what_has_arrived_and_aborts_the_rest(node, connect):
    others = [connect(), connect().associate(), connect().associate().stall()]
    wait_until(lambda: node.started)
    store, proceed = node.store, threading.Event()
    node.store = lambda *arguments: (store(*arguments), proceed.wait(30))[0]
    busy = connect().associate()
    busy.send(STORE + pdu(DATA, pdv(LAST, bytes(8))))
    wait_until(lambda: node.files)

    stopper = threading.Thread(target=node.server.stop)
    stopper.start()
    assert [peer.read()[0] for peer in others] == [A_ABORT] * 3
    assert not is_listening(node.port)
    proceed.set()
    stopper.join()
    assert (busy.response().Status, busy.read()[0]) == (0, A_ABORT)
    assert (node.endings, list(node.folder.iterdir())) == ([False] * 3, node.files)


def test_a_port_in_use_is_explained(node, tmp_path):
    expected = f"Cannot listen on {HOST} port {node.port}.*Another program"
    with pytest.raises(NetworkError, match=expected), wire.receiving(tmp_path / "second", port=node.port):
        pass
