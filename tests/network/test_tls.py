"""TLS in both directions, against DCMTK and Orthanc."""

import shutil

import pytest
from cryptography.hazmat.primitives import serialization
from pydantic import ValidationError

from dicomnode.network.errors import NetworkError
from dicomnode.network.scu import Result, echo, send
from dicomnode.settings.network import Destination, DestinationTls, NodeTls
from tests.support.peers import HOST, echoscu, make_certificates, orthanc, storescp, storescu, wait_until
from tests.support.wire import dataset_bytes, raw_pacs


@pytest.fixture
def secure(node, certificates):
    node.change(tls=NodeTls(**certificates.for_node()))
    return node


def test_silent_clients_and_probes_do_not_block_a_sender(secure, connect, certificates, series):
    secure.limit(max_associations=1)
    for _ in range(5):
        connect()
        connect().send(b"\x16\x03\x01\x02")
        connect().send(b"GET / HTTP/1.1\r\n\r\n")
        connect().socket.close()
    storescu(secure.port, *series, options=certificates.for_storescu())
    assert (len(secure.files), secure.endings, secure.refusals) == (len(series), [True], [])


def test_a_sender_needs_a_trusted_certificate(secure, certificates, strangers, image):
    attempts = {
        "wrong version number": [],
        "did not return a certificate": ["+tla", "+cf", certificates.ca],
        "not accepted": ["+tls", strangers.client_key, strangers.client_certificate, "+cf", certificates.ca],
    }
    for reason, options in attempts.items():
        assert storescu(secure.port, image, options=options, check=False).returncode
        assert reason in wait_until(lambda: secure.refusals).pop()
    assert not secure.started


def test_a_certificate_does_not_replace_the_list_of_senders(secure, certificates):
    output = echoscu(secure.port, *certificates.for_storescu(), calling="CT2", check=False).stdout
    assert "Calling AE Title Not Recognized" in output


def test_client_certificates_can_be_waived(node, certificates):
    node.change(tls=NodeTls(**certificates.for_node(), require_client_certificate=False))
    echoscu(node.port, "+tla", "+cf", certificates.ca)
    assert node.endings == [True]


def test_tls_to_a_plain_port_is_explained(node, certificates):
    assert echoscu(node.port, *certificates.for_storescu(), check=False).returncode
    assert "the peer speaks TLS" in node.refusals[0]


def test_sends_to_dcmtk(certificates, series, tmp_path):
    with storescp(tmp_path / "pacs", "+B", *certificates.for_storescp()) as pacs:
        outcomes = list(send(pacs.destination(tls=certificates.for_destination()), "NODE", series))
        [anonymous] = send(pacs.destination(tls={"ca": certificates.ca}), "NODE", series[:1])
        [plain] = send(pacs.destination(), "NODE", series[:1])
    assert all(outcome.delivered for outcome in outcomes)
    assert sorted(map(dataset_bytes, pacs.files())) == sorted(map(dataset_bytes, series))
    assert (anonymous.result, plain.result) == (Result.TRY_AGAIN, Result.TRY_AGAIN)


def test_sends_to_orthanc(certificates, series, tmp_path):
    configuration = {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": str(certificates.server_certificate),
        "DicomTlsPrivateKey": str(certificates.server_key),
        "DicomTlsTrustedCertificates": str(certificates.ca),
    }
    with orthanc(tmp_path / "orthanc", **configuration) as pacs:
        outcomes = list(send(pacs.destination(tls=certificates.for_destination()), "NODE", series[:3]))
        assert ([outcome.result for outcome in outcomes], pacs.count()) == ([Result.STORED] * 3, 3)


def test_the_destination_is_verified(secure, certificates, strangers, tmp_path):
    def call(**changes):
        echo(secure.destination(tls=certificates.for_destination() | changes), "CT1")

    call(server_name="localhost")
    call(ca=certificates.server_certificate)
    for changes in ({"ca": strangers.ca}, {"ca": None}, {"server_name": "other.example.org"}):
        with pytest.raises(NetworkError, match="certificate was not accepted"):
            call(**changes)
    with pytest.raises(NetworkError, match="certificate required"):
        call(certificate=None, key=None)


def test_a_renewed_certificate_needs_no_restart(node, certificates, tmp_path):
    old = make_certificates(tmp_path / "old", expired=True)
    node.change(tls=NodeTls(**old.for_node()))
    destination = node.destination(tls=old.for_destination())
    with pytest.raises(NetworkError, match="expired"):
        echo(destination, "CT1")
    shutil.copytree(certificates.ca.parent, old.ca.parent, dirs_exist_ok=True)
    echo(destination, "CT1")


def test_a_destination_that_never_shakes_hands_runs_out(certificates):
    with raw_pacs(lambda peer: None) as pacs, pytest.raises(NetworkError, match="gave up"):
        echo(pacs.destination(tls=certificates.for_destination(), connect_seconds=0.3), "NODE")


def test_unusable_files_are_found_with_the_settings(certificates, tmp_path):
    key = serialization.load_pem_private_key(certificates.server_key.read_bytes(), None)
    locked, lock = tmp_path / "locked.key", serialization.BestAvailableEncryption(b"word")
    locked.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))
    mistakes = {
        "and its private key": {"key": certificates.client_key},
        "no passphrase": {"key": locked},
        "readable PEM certificates": {"ca": certificates.server_key},
        "require_client_certificate: false": {"ca": None},
    }
    for message, changes in mistakes.items():
        with pytest.raises(ValidationError, match=message):
            NodeTls(**certificates.for_node() | changes)


@pytest.mark.parametrize(("typed", "meant"), [("true", True), ("Yes", True), ("off", False)])
def test_tls_can_be_a_switch(typed, meant):
    destination = Destination(ae_title="PACS", host=HOST, port=104, tls=typed)
    assert isinstance(destination.tls, DestinationTls) is meant
