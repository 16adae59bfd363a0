"""A server that keeps what it is sent, and hand-made PDUs for peers that no library would imitate."""

import socket
import struct
import threading
import uuid
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO

import pydicom
from pydicom import Dataset, uid
from pynetdicom.dsutils import decode, encode, split_dataset

from dicomnode.network.scp import Server, ServerSettings
from dicomnode.settings.network import Limits, Sender
from tests.support.peers import HOST, Peer

CT = uid.CTImageStorage
IMPLICIT = uid.ImplicitVRLittleEndian
EXPLICIT = uid.ExplicitVRLittleEndian
ASSOCIATE_RQ, ASSOCIATE_AC, ASSOCIATE_RJ, DATA, RELEASE_RQ, RELEASE_RP, A_ABORT = range(1, 8)
COMMAND, LAST = 1, 2


class Receiver(Peer):
    """The server's listener, and its settings, which a test may change."""

    def __init__(self, folder):
        super().__init__(0, "KERNELNODE")
        self.folder = folder
        self.files, self.started, self.endings, self.refusals = [], [], [], []
        senders = [Sender(ae_title="CT1", host=HOST)]
        self.settings = ServerSettings(ae_title=self.ae_title, host=HOST, port=0, senders=senders)

    def change(self, **keywords):
        self.settings = replace(self.settings, **keywords)

    def limit(self, **keywords):
        self.change(limits=Limits(**keywords))

    def store(self, association, incoming):
        self.started.append(association)
        path = self.folder / f"{uuid.uuid4().hex}.dcm"
        incoming.save(path)
        self.files.append(path)
        return 0

    def ended(self, association, released):
        self.endings.append(released)

    def refused(self, address, calling_ae, reason):
        self.refusals.append(reason)


@contextmanager
def receiving(folder, **settings):
    folder.mkdir(parents=True)
    receiver = Receiver(folder)
    receiver.change(**settings)
    with Server(lambda: receiver.settings, receiver) as receiver.server:
        receiver.port = receiver.server.port
        yield receiver


def dataset_bytes(path):
    return path.read_bytes()[split_dataset(path)[1] :]


def small_object(folder, sop_class=CT, syntax=EXPLICIT, **attributes):
    dataset = Dataset()
    dataset.update(
        {"SOPClassUID": sop_class, "SOPInstanceUID": uid.generate_uid(), "PatientName": "Doe^Jane"}
    )
    dataset.update({"StudyInstanceUID": "1.2.3", "SeriesInstanceUID": "1.2.3.4", **attributes})
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    path = folder / f"{uuid.uuid4().hex}.dcm"
    dataset.save_as(path, enforce_file_format=True, implicit_vr=syntax == IMPLICIT, little_endian=True)
    return path


def pdu(kind, body=bytes(4)):
    return struct.pack(">BxI", kind, len(body)) + body


def item(kind, body):
    body = body.encode("latin-1") if isinstance(body, str) else body
    return struct.pack(">BxH", kind, len(body)) + body


def pdv(flags, data, context=1):
    return struct.pack(">IBB", len(data) + 2, context, flags) + data


def association_pdu(kind, contexts, calling, called, max_pdu, extra):
    titles = b"".join(title.encode("latin-1").ljust(16) for title in (called, calling))
    user = item(0x50, item(0x51, struct.pack(">I", max_pdu)) + item(0x52, "1.2.3") + extra)
    return pdu(kind, b"\0\1\0\0" + titles + bytes(32) + item(0x10, "1.2.840.10008.3.1.1.1") + contexts + user)


def associate_rq(contexts=((CT, [IMPLICIT]),), calling="CT1", called="KERNELNODE", max_pdu=16384, extra=b""):
    items = b"".join(
        item(
            0x20, bytes([2 * index + 1, 0, 0, 0]) + item(0x30, name) + b"".join(item(0x40, s) for s in offer)
        )
        for index, (name, offer) in enumerate(contexts)
    )
    return association_pdu(ASSOCIATE_RQ, items, calling, called, max_pdu, extra)


def associate_ac(syntax=EXPLICIT, max_pdu=16384):
    context = item(0x21, bytes([1, 0, 0, 0]) + item(0x40, syntax))
    return association_pdu(ASSOCIATE_AC, context, "KERNELNODE", "PACS", max_pdu, b"")


def command(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return encode(dataset, True, True)


def store_rq(instance="1.2.3", message_id=7):
    fields = command(AffectedSOPClassUID=CT, CommandField=1, MessageID=message_id, CommandDataSetType=0)
    return fields + struct.pack("<HHI", 0, 0x1000, len(instance)) + instance.encode("latin-1")


def store_rsp(**attributes):
    fields = {"CommandField": 0x8001, "MessageIDBeingRespondedTo": 1, "CommandDataSetType": 0x0101}
    return pdu(DATA, pdv(COMMAND | LAST, command(**fields | attributes)))


class RawPeer:
    """Either end of a connection, at the level of PDUs."""

    def __init__(self, connection):
        connection.settimeout(30)
        self.socket = connection
        self.send = connection.sendall

    def exactly(self, size):
        data = b""
        while len(data) < size and (more := self.socket.recv(size - len(data))):
            data += more
        return data

    def read(self):
        """Return the next PDU's type and body, or (None, b"") once the connection is closed."""
        header = self.exactly(6)
        return (header[0], self.exactly(int.from_bytes(header[2:]))) if header else (None, b"")

    def associate(self, **keywords):
        self.send(associate_rq(**keywords))
        assert self.read()[0] == ASSOCIATE_AC
        return self

    def fragments(self):
        """The bodies of one command or dataset, from a peer that puts one fragment in each PDU."""
        found = []
        while not found or not found[-1][5] & LAST:
            kind, body = self.read()
            assert kind == DATA
            found.append(body)
        return found

    def response(self):
        return decode(BytesIO(b"".join(body[6:] for body in self.fragments())), True, True)

    def store(self, data=bytes(8), **keywords):
        self.send(pdu(DATA, pdv(COMMAND | LAST, store_rq(**keywords))) + pdu(DATA, pdv(LAST, data)))
        return self.response()

    def stall(self):
        """Stop in the middle of a PDU in the middle of an object."""
        self.send(pdu(DATA, pdv(COMMAND | LAST, store_rq())) + pdu(DATA, pdv(LAST, bytes(1000)))[:500])
        return self


@contextmanager
def raw_pacs(script):
    """Run `script(peer)` on the first connection, then hold it open until the block ends."""
    over = threading.Event()

    def serve():
        with listener.accept()[0] as connection:
            try:
                script(RawPeer(connection))
            except ConnectionError:
                return
            over.wait()

    with socket.create_server((HOST, 0)) as listener:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        try:
            yield Peer(listener.getsockname()[1], "PACS")
        finally:
            over.set()
            thread.join(30)
