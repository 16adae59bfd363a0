"""What good senders do, however oddly."""

import struct

import pydicom
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, build_role
from pynetdicom.pdu_primitives import AsynchronousOperationsWindowNegotiation, UserIdentityNegotiation

from tests.support import wire
from tests.support.peers import HOST, echoscu, orthanc, storescu, wait_until
from tests.support.wire import COMMAND, CT, DATA, EXPLICIT, IMPLICIT, LAST, dataset_bytes, pdu, pdv, store_rq


def by_uid(files):
    return {dataset.SOPInstanceUID: dataset.PixelData for dataset in map(pydicom.dcmread, files)}


def negotiate(node, contexts, **keywords):
    entity = AE("CT1")
    for sop_class, syntaxes in contexts:
        entity.add_requested_context(sop_class, syntaxes)
    association = entity.associate(HOST, node.port, ae_title=node.ae_title, **keywords)
    accepted = association.accepted_contexts
    association.release()
    return accepted


def test_answers_echo(node):
    assert "Received Echo Response (Success)" in echoscu(node.port, "-v").stdout


@pytest.mark.parametrize("options", [[], ["--max-send-pdu", "4096"], ["-xi"]])
def test_stores_a_series_from_dcmtk(node, series, options):
    storescu(node.port, *series, options=options)
    assert by_uid(node.files) == by_uid(series)
    assert node.endings == [True]
    assert {(one.calling_ae, one.called_ae, one.address) for one in node.started} == {
        ("CT1", "KERNELNODE", HOST)
    }
    assert {path.stat().st_mode & 0o777 for path in node.files} == {0o600}


def test_stores_a_study_from_orthanc(node, series, ct, tmp_path):
    files = [*series[:4], ct / "odd/dose-page/001.dcm", ct / "odd/same-image-jpeg-ls/001.dcm"]
    with orthanc(tmp_path / "orthanc", ae_title="CT1", nagle=True) as pacs:
        pacs.upload(*files)
        pacs.push(node.port)
    assert by_uid(node.files) == by_uid(files)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("big-endian", "-xb"),
        ("deflate", "-xd"),
        ("implicit", "-xi"),
        ("jpeg-lossless", "-xs"),
        ("jpeg-ls", "-xt"),
        ("rle", "-xr"),
    ],
)
def test_takes_each_encoding_as_it_is(node, ct, name, option):
    source = pydicom.dcmread(ct / f"odd/same-image-{name}/001.dcm")
    storescu(node.port, source.filename, options=["-R", option])
    stored = pydicom.dcmread(*node.files)
    assert stored.file_meta.TransferSyntaxUID == source.file_meta.TransferSyntaxUID
    assert stored.file_meta.MediaStorageSOPInstanceUID == source.SOPInstanceUID
    assert stored.PixelData == source.PixelData


@pytest.mark.parametrize("name", ["jpeg2000", "jpeg2000-lossy"])
def test_takes_what_dcmtk_cannot_read(node, ct, name):
    """These files give their compressed pixels the VR OW."""
    source = pydicom.dcmread(ct / f"odd/same-image-{name}/001.dcm")
    entity = AE("CT1")
    entity.add_requested_context(CT, source.file_meta.TransferSyntaxUID)
    association = entity.associate(HOST, node.port, ae_title=node.ae_title)
    association.send_c_store(source)
    association.release()
    assert by_uid(node.files) == by_uid([source.filename])


def test_accepts_every_storage_class_and_nothing_else(node):
    known = [context.abstract_syntax for context in AllStoragePresentationContexts]
    retired_private_and_future = [
        "1.2.840.10008.5.1.4.1.1.6",
        "1.3.12.2.1107.5.9.1",
        "1.2.840.10008.5.1.4.1.1.999",
    ]
    commitment_find_and_print = [
        "1.2.840.10008.1.20.1",
        "1.2.840.10008.5.1.4.1.2.2.1",
        "1.2.840.10008.5.1.1.9",
    ]
    for storage in (known[:100], known[100:] + retired_private_and_future):
        accepted = negotiate(node, [(one, IMPLICIT) for one in storage + commitment_find_and_print])
        assert [context.abstract_syntax for context in accepted] == storage


def test_never_makes_a_sender_compress_lossily(node):
    choices = [
        ([uid.JPEGBaseline8Bit, uid.JPEG2000, IMPLICIT], IMPLICIT),
        ([uid.JPEGLSNearLossless, uid.JPEGLSLossless], uid.JPEGLSLossless),
        ([uid.JPEG2000MC, uid.JPEG2000MCLossless], uid.JPEG2000MCLossless),
        (["1.2.840.113619.5.2", uid.HTJ2K, uid.HTJ2KLossless], uid.HTJ2KLossless),
        ([uid.JPEG2000Lossless, EXPLICIT], uid.JPEG2000Lossless),
        ([IMPLICIT, uid.RLELossless, EXPLICIT], EXPLICIT),
        ([uid.ExplicitVRBigEndian, IMPLICIT], IMPLICIT),
        ([uid.MPEG2MPML], uid.MPEG2MPML),
        (["1.2.840.113619.5.2"], "1.2.840.113619.5.2"),
    ]
    accepted = negotiate(node, [(CT, offered) for offered, _ in choices])
    assert [context.transfer_syntax[0] for context in accepted] == [chosen for _, chosen in choices]


def test_roles_windows_and_user_identity_fall_back_on_the_defaults(node):
    window, identity = AsynchronousOperationsWindowNegotiation(), UserIdentityNegotiation()
    window.maximum_number_operations_invoked = 16
    identity.user_identity_type, identity.primary_field, identity.secondary_field = 2, b"user", b"word"
    [context] = negotiate(node, [(CT, EXPLICIT)], ext_neg=[window, identity, build_role(CT, True, True)])
    assert (context.as_scu, context.as_scp) == (True, False)


def test_tolerates_what_old_devices_put_in_a_request(connect):
    peer = connect().associate(
        contexts=[(CT + "\0", [IMPLICIT + "\0"]), ("not a UID", [IMPLICIT]), (CT, [])],
        calling="CT1\0\xcd\xcd",
        called="  KERNELNODE",
        extra=wire.item(0x55, "a version name that is too long \xe9") + wire.item(0x7F, "unknown"),
    )
    assert peer.store().Status == 0


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.binary(max_size=200), step=st.integers(1, 90), per_pdu=st.integers(1, 300))
def test_any_fragmentation_gives_the_same_bytes(node, connect, data, step, per_pdu):
    """PS3.8 annex E: several fragments in a PDU, a command in pieces, and an empty last fragment."""
    payload = b"\x08\x00\x01\x00\0\0\0\0" + data
    fragments = []
    for flags, whole in ((COMMAND, store_rq()), (0, payload)):
        fragments += [pdv(flags, whole[at : at + step]) for at in range(0, len(whole), step)]
        fragments.append(pdv(flags | LAST, b""))
    peer = connect().associate()
    for at in range(0, len(fragments), per_pdu):
        peer.send(pdu(DATA, b"".join(fragments[at : at + per_pdu])))
    response = peer.response()
    peer.socket.close()
    assert (response.Status, response.MessageIDBeingRespondedTo) == (0, 7)
    assert (response.AffectedSOPClassUID, response.AffectedSOPInstanceUID) == (CT, "1.2.3")
    assert node.files[-1].read_bytes().endswith(payload)


def test_answers_messages_that_were_sent_without_waiting(node, connect):
    peer = connect().associate()
    messages = (pdv(COMMAND | LAST, store_rq(message_id=n)) + pdv(LAST, bytes(8)) for n in range(3))
    peer.send(pdu(DATA, b"".join(messages)) + pdu(wire.RELEASE_RQ))
    assert [peer.response().MessageIDBeingRespondedTo for _ in range(3)] == [0, 1, 2]
    assert peer.read()[0] == wire.RELEASE_RP
    assert node.endings == [True]


@pytest.mark.parametrize("max_pdu", [0, 17, 2**32 - 1])
def test_keeps_to_the_senders_pdu_length(connect, max_pdu):
    peer = connect().associate(max_pdu=max_pdu)
    peer.send(pdu(DATA, pdv(COMMAND | LAST, store_rq()) + pdv(LAST, bytes(8))))
    fragments = peer.fragments()
    assert all(len(body) <= (max_pdu or 2**32) and len(body) % 2 == 0 for body in fragments)
    assert struct.pack("<HHIH", 0, 0x0900, 2, 0) in b"".join(body[6:] for body in fragments)


def test_an_object_larger_than_the_buffer_arrives_whole(node, tmp_path):
    document = bytes(range(251)) * 30_000
    storescu(node.port, path := wire.small_object(tmp_path, EncapsulatedDocument=document))
    assert dataset_bytes(*node.files) == dataset_bytes(path)


def test_a_listener_may_answer_without_reading(node, connect):
    node.store = lambda association, incoming: 0xA700
    peer = connect().associate()
    assert [peer.store(bytes(500_000)).Status for _ in range(2)] == [0xA700, 0xA700]


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(28, "No space"), 0xA700), (KeyError("Doe^Jane"), 0x0110)]
)
def test_a_failing_listener_costs_one_object_and_logs_no_name(node, connect, caplog, error, status):
    def fail(association, incoming):
        next(incoming.chunks())
        del node.store
        raise error

    node.store = fail
    peer = connect().associate()
    assert [peer.store().Status for _ in range(2)] == [status, 0]
    assert "CT1" in caplog.text
    assert "Jane" not in caplog.text


@pytest.mark.parametrize("ending", [pdu(wire.A_ABORT), pdu(wire.RELEASE_RQ), b""])
def test_half_an_object_leaves_nothing_behind(node, connect, ending):
    peer = connect().associate()
    peer.send(pdu(DATA, pdv(COMMAND | LAST, store_rq())) + pdu(DATA, pdv(0, bytes(900_000))) * 2)
    wait_until(lambda: any(path.stat().st_size for path in node.folder.iterdir()))
    peer.send(ending)
    peer.socket.close()
    assert wait_until(lambda: node.endings) == [False]
    assert not list(node.folder.iterdir())


@pytest.mark.filterwarnings("ignore:Invalid value for VR UI")
def test_a_uid_is_only_ever_data(node, connect, tmp_path):
    assert connect().associate().store(instance="../../escaped1").Status == 0
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == node.files


@pytest.mark.filterwarnings("ignore:The value length")
@pytest.mark.parametrize("instance", ["", "1" * 66])
def test_an_object_without_a_usable_uid_is_refused_alone(node, connect, instance):
    peer = connect().associate()
    assert [peer.store(instance=instance).Status, peer.store().Status] == [0xC000, 0]
    assert "SOP Instance UID" in node.refusals[0]
