"""Who gets in."""

import socket

import pytest
from pydantic import ValidationError

from dicomnode.network.errors import NetworkError
from dicomnode.network.scu import echo
from dicomnode.settings.network import Sender
from tests.support.peers import HOST, echoscu
from tests.support.wire import ASSOCIATE_AC, ASSOCIATE_RJ, associate_rq, receiving


@pytest.mark.parametrize(
    ("titles", "told", "recorded"),
    [
        ({"calling": "CT2"}, "Calling AE Title Not Recognized", "'CT2' is not under `senders`"),
        ({"calling": "ct1"}, "Calling AE Title Not Recognized", "letter case counts"),
        ({"called": "OTHER"}, "Called AE Title Not Recognized", "'OTHER', and this node is 'KERNELNODE'"),
    ],
)
def test_both_titles_are_checked(node, titles, told, recorded):
    assert told in echoscu(node.port, check=False, **titles).stdout
    assert recorded in node.refusals[0]
    assert not node.endings


@pytest.mark.parametrize(
    ("host", "source", "answer"),
    [
        ("127.0.0.2", "127.0.0.2", ASSOCIATE_AC),
        ("127.0.0.2", "127.0.0.1", ASSOCIATE_RJ),
        ("127.0.0.4/30", "127.0.0.6", ASSOCIATE_AC),
        ("127.0.0.4/30", "127.0.0.8", ASSOCIATE_RJ),
        ("localhost", "127.0.0.1", ASSOCIATE_AC),
        ("localhost", "127.0.0.2", ASSOCIATE_RJ),
        (["::1", "127.0.0.3"], "127.0.0.3", ASSOCIATE_AC),
        ("::/0", "127.0.0.1", ASSOCIATE_RJ),
    ],
)
def test_the_address_must_be_that_of_the_same_sender(node, connect, host, source, answer):
    node.change(senders=[Sender(ae_title="CT1", host=host), Sender(ae_title="CT2", host=source)])
    peer = connect(source)
    peer.send(associate_rq())
    assert peer.read()[0] == answer


def test_no_senders_means_nobody(node):
    node.change(senders=[])
    assert echoscu(node.port, check=False).returncode


def test_a_name_that_does_not_resolve_is_a_passing_rejection(node, connect, monkeypatch):
    def no_answer(*arguments, **keywords):
        raise socket.gaierror

    node.change(senders=[Sender(ae_title="CT1", host="ct1.invalid")])
    peer = connect()
    monkeypatch.setattr(socket, "getaddrinfo", no_answer)
    peer.send(associate_rq())
    assert peer.read() == (ASSOCIATE_RJ, bytes([0, 2, 1, 1]))
    assert "no address was found for ct1.invalid" in node.refusals[0]


@pytest.mark.parametrize(("listen", "call"), [("::1", "::1"), ("::ffff:127.0.0.1", HOST)])
def test_ipv6(tmp_path, listen, call):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6")
    with receiving(tmp_path / "in", host=listen, senders=[Sender(ae_title="CT1", host=call)]) as node:
        echo(node.destination(host=call), "CT1")
        node.change(senders=[Sender(ae_title="CT1", host="2001:db8::/32")])
        with pytest.raises(NetworkError, match="Calling AE title not recognised"):
            echo(node.destination(host=call), "CT1")
    assert f"called from {call}," in node.refusals[0]


def test_a_strangers_title_stays_text(node, connect):
    peer = connect()
    peer.send(associate_rq(calling="A\n\x1b[2J\x9b"))
    assert peer.read()[0] == ASSOCIATE_RJ
    assert node.refusals[0].isprintable()


@pytest.mark.parametrize("host", ["*", "10.0.0.*", "10.0.0.0/33", "10.0.0.5:104", "10.0.0", "", []])
def test_a_host_that_is_no_host_is_an_error(host):
    with pytest.raises(ValidationError, match="host"):
        Sender(ae_title="CT1", host=host)
