"""Real DICOM peers on loopback, a scriptable PACS, and certificates."""

import datetime
import ipaddress
import json
import os
import socket
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import pydicom
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, AllStoragePresentationContexts, evt
from pynetdicom.sop_class import Verification

from dicomnode.settings.network import Destination
from tests.support.needs import program

HOST = "127.0.0.1"


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


def wait_until(condition, what="the condition", timeout=60):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while True:
        before = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(min(0.15, max(0.02, 5 * (time.thread_time() - before))))  # leave the cores to the work


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def dcmtk_environment(nagle):
    """DCMTK, and Orthanc through it, leave Nagle's algorithm on unless this variable says otherwise."""
    return {**os.environ, "TCP_NODELAY": "0" if nagle else "1"}


def dcmtk(name, port, *arguments, called="KERNELNODE", calling="CT1", host=HOST, nagle=False, check=True):
    """Run a DCMTK client. Its output is in `.stdout`."""
    command = [program(name), "-aec", called, "-aet", calling, host, str(port), *map(str, arguments)]
    result = subprocess.run(
        command,
        env=dcmtk_environment(nagle),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=280,
    )
    assert not check or result.returncode == 0, result.stdout
    return result


def storescu(port, *paths, options=(), **keywords):
    """Push files or whole folders. Keywords: called, calling, host, nagle, check."""
    return dcmtk("storescu", port, "--scan-directories", "--recurse", *options, *paths, **keywords)


def echoscu(port, *options, **keywords):
    return dcmtk("echoscu", port, *options, **keywords)


@contextmanager
def running(command, log, ready, nagle):
    with log.open("wb") as stream:
        process = subprocess.Popen(command, env=dcmtk_environment(nagle), stdout=stream, stderr=stream)
    try:
        wait_until(lambda: process.poll() is not None or ready(), f"{command[0]} to start")
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.kill()
        process.wait()


@dataclass
class Peer:
    port: int
    ae_title: str

    def destination(self, **keywords):
        return Destination(**{"ae_title": self.ae_title, "host": HOST, "port": self.port, **keywords})


@dataclass
class Storescp(Peer):
    folder: Path

    def files(self):
        return sorted(self.folder.iterdir())

    def datasets(self):
        return [pydicom.dcmread(path) for path in self.files()]


@contextmanager
def storescp(folder, *options, port=None, ae_title="PACS", nagle=False):
    """DCMTK's receiver, writing into `folder`. Add `+xa` for compressed syntaxes, `+xi` for implicit only."""
    folder.mkdir(parents=True, exist_ok=True)
    port = port or free_port()
    command = [program("storescp"), "-aet", ae_title, "-od", str(folder), *map(str, options), str(port)]
    with running(command, folder.with_name(f"{folder.name}.log"), lambda: is_listening(port), nagle):
        yield Storescp(port, ae_title, folder)


@dataclass
class Orthanc(Peer):
    http_port: int

    def request(self, path, body=None, method=None, accept="*/*"):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(
            f"http://{HOST}:{self.http_port}{path}", data, {"Accept": accept}, method=method
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=280) as reply:
            return reply.read()

    def get(self, path):
        return json.loads(self.request(path))

    def count(self):
        return self.get("/statistics")["CountInstances"]

    def datasets(self):
        files = (self.request(f"/instances/{key}/file") for key in self.get("/instances"))
        return [pydicom.dcmread(BytesIO(file)) for file in files]

    def upload(self, *paths):
        for path in paths:
            self.request("/instances", Path(path).read_bytes())

    def introduce(self, port, **rights):
        """Make the node known, so that it may query, retrieve and ask for commitment."""
        self.request("/modalities/node", {"AET": "KERNELNODE", "Host": HOST, "Port": port, **rights}, "PUT")

    def push(self, port, called="KERNELNODE", resources=None):
        """Have Orthanc send the resources, by default all that it holds, and wait until it has."""
        self.request("/modalities/target", {"AET": called, "Host": HOST, "Port": port}, "PUT")
        self.request("/modalities/target/store", {"Resources": resources or self.get("/studies")})


@contextmanager
def orthanc(folder, *, port=None, ae_title="PACS", nagle=False, **configuration):
    """Orthanc with its storage in `folder`. Other keywords are keys of its configuration file."""
    folder.mkdir(parents=True, exist_ok=True)
    peer = Orthanc(port or free_port(), ae_title, free_port())
    file = folder / "orthanc.json"
    settings = {
        "StorageDirectory": str(folder / "storage"),
        "IndexDirectory": str(folder / "storage"),
        "DicomAet": ae_title,
        "DicomPort": peer.port,
        "HttpPort": peer.http_port,
        "RemoteAccessAllowed": False,
        "Plugins": [],
    }
    file.write_text(json.dumps(settings | configuration))

    def ready():
        return is_listening(peer.http_port) and is_listening(peer.port)

    with running([program("Orthanc"), str(file)], folder / "orthanc.log", ready, nagle):
        yield peer


ABORT, SILENCE, HANG_UP = "abort", "silence", "hang up"


@dataclass
class ScriptedPacs(Peer):
    """Set `answer` at any time: a status, ABORT, SILENCE, HANG_UP, or such a function of the dataset."""

    answer: object = 0x0000
    offered: list = field(default_factory=list)  # every dataset that arrived
    stored: list = field(default_factory=list)  # those answered with success or a warning
    closing: threading.Event = field(default_factory=threading.Event)

    def on_store(self, event):
        dataset = pydicom.dcmread(BytesIO(event.encoded_dataset()))
        self.offered.append(dataset)
        answer = self.answer(dataset) if callable(self.answer) else self.answer
        if answer == ABORT:
            event.assoc.abort()
        elif answer == HANG_UP:
            event.assoc.dul.socket.socket.shutdown(socket.SHUT_RDWR)
        elif answer == SILENCE:
            self.closing.wait()
        else:
            if answer == 0 or answer >> 12 == 0xB:
                self.stored.append(dataset)
            return answer
        return 0xA700


@contextmanager
def scripted_pacs(answer=0x0000, *, port=None, ae_title="PACS", syntaxes=ALL_TRANSFER_SYNTAXES, classes=None):
    """A PACS in this process, built on pynetdicom, that misbehaves as told."""
    pacs = ScriptedPacs(port or 0, ae_title, answer)
    entity = AE(ae_title)
    entity.require_called_aet = True
    entity.maximum_pdu_size = 0
    entity.maximum_associations = 100
    entity.add_supported_context(Verification)
    for sop_class in classes or [context.abstract_syntax for context in AllStoragePresentationContexts]:
        entity.add_supported_context(sop_class, syntaxes)
    handlers = [(evt.EVT_C_STORE, pacs.on_store)]
    pacs.port = entity.start_server((HOST, pacs.port), block=False, evt_handlers=handlers).server_address[1]
    try:
        yield pacs
    finally:
        pacs.closing.set()
        entity.shutdown()


@dataclass
class Certificates:
    """PEM files of one authority. The server's certificate names localhost and 127.0.0.1."""

    ca: Path
    server_certificate: Path
    server_key: Path
    client_certificate: Path
    client_key: Path

    def for_node(self):
        return {"certificate": str(self.server_certificate), "key": str(self.server_key), "ca": str(self.ca)}

    def for_destination(self):
        return {"certificate": str(self.client_certificate), "key": str(self.client_key), "ca": str(self.ca)}

    def for_storescu(self):
        return ["+tls", self.client_key, self.client_certificate, "+cf", self.ca]

    def for_storescp(self):
        return ["+tls", self.server_key, self.server_certificate, "+cf", self.ca]


def make_certificates(folder, *, expired=False):
    folder.mkdir(parents=True, exist_ok=True)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "server", "client")}
    names = {name: x509.Name.from_rfc4514_string(f"CN={folder.name[:40]} {name}") for name in keys}
    hosts = [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address(HOST))]
    for name, key in keys.items():
        certificate = (
            x509.CertificateBuilder(names["ca"], names[name], key.public_key(), x509.random_serial_number())
            .not_valid_before(now - 2 * day)
            .not_valid_after(now - day if expired and name != "ca" else now + day)
            .add_extension(x509.BasicConstraints(ca=name == "ca", path_length=None), critical=True)
            .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
            .sign(keys["ca"], hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (folder / f"{name}.key").write_bytes(private)
    files = ("ca.pem", "server.pem", "server.key", "client.pem", "client.key")
    return Certificates(*(folder / name for name in files))
