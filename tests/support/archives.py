"""Archives and web servers on loopback that answer queries, commitment requests and posts as told."""

import json
import ssl
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydicom import Dataset, uid
from pynetdicom import AE, build_context, build_role, evt, sop_class

from tests.support.peers import HOST, ScriptedPacs

COMMITMENT = sop_class.StorageCommitmentPushModel
COMMITMENT_INSTANCE = sop_class.StorageCommitmentPushModelInstance


def report_for(request, lost=()):
    """The event type and the dataset of a report, in which the ``lost`` instances have failed."""
    report = Dataset()
    report.update({"TransactionUID": request.TransactionUID, "ReferencedSOPSequence": []})
    for item in request.ReferencedSOPSequence:
        if item.ReferencedSOPInstanceUID in lost:
            item.FailureReason = 0x0112
            report.setdefault("FailedSOPSequence", []).value.append(item)
        else:
            report.ReferencedSOPSequence.append(item)
    return report, 2 if "FailedSOPSequence" in report else 1


@dataclass
class Archive(ScriptedPacs):
    """It ignores every matching key: each query or retrieval gives all its `holdings`."""

    holdings: list = field(default_factory=list)
    queries: list = field(default_factory=list)
    requests: list = field(default_factory=list)  # for commitment
    node_port: int = 0
    action_status: int = 0
    reports: bool = True  # on the association that asked
    lost: object = lambda instance: False
    _to_report: dict = field(default_factory=dict)

    def on_find(self, event):
        self.queries.append(event.identifier)
        for image in self.holdings:
            match = Dataset()
            for element in event.identifier:
                match.add(image.get(element.tag, element))
            yield 0xFF00, match

    def on_get(self, event):
        yield len(self.holdings)
        for image in self.holdings:
            yield 0xFF00, image

    def on_move(self, event):
        yield HOST, self.node_port, {"contexts": [build_context(uid.CTImageStorage)]}
        yield from self.on_get(event)

    def on_action(self, event):
        self.requests.append(event.action_information)
        if self.reports and not self.action_status:
            self._to_report[event.assoc] = event.action_information
        return self.action_status, None

    def on_sent(self, event):
        if (request := self._to_report.pop(event.assoc, None)) is not None:
            threading.Thread(target=self._report, args=(event.assoc, request), daemon=True).start()

    def _report(self, association, request):
        named = [item.ReferencedSOPInstanceUID for item in request.ReferencedSOPSequence]
        report = report_for(request, list(filter(self.lost, named)))
        return association.send_n_event_report(*report, COMMITMENT, COMMITMENT_INSTANCE)[0]

    @contextmanager
    def calling(self, port, ae_title=None):
        """A new association to the node, for a report, which also proposes storage."""
        entity = AE(ae_title or self.ae_title)
        entity.add_requested_context(COMMITMENT)
        entity.add_requested_context(uid.CTImageStorage)
        roles = [build_role(COMMITMENT, scp_role=True)]
        association = entity.associate(HOST, port, ae_title="KERNELNODE", ext_neg=roles)
        yield association
        association.release()

    def report_later(self, port, request):
        with self.calling(port) as association:
            assert self._report(association, request).Status == 0


@contextmanager
def archive(ae_title="ARCHIVE", associations=100):
    peer = Archive(0, ae_title)
    entity = AE(ae_title)
    entity.maximum_associations = associations
    find = sop_class.StudyRootQueryRetrieveInformationModelFind
    for service in (
        sop_class.Verification,
        COMMITMENT,
        find,
        sop_class.StudyRootQueryRetrieveInformationModelGet,
    ):
        entity.add_supported_context(service)
    entity.add_supported_context(sop_class.StudyRootQueryRetrieveInformationModelMove)
    entity.add_supported_context(uid.CTImageStorage, scu_role=True, scp_role=True)
    handlers = [
        (evt.EVT_C_STORE, peer.on_store),
        (evt.EVT_C_FIND, peer.on_find),
        (evt.EVT_C_GET, peer.on_get),
        (evt.EVT_C_MOVE, peer.on_move),
        (evt.EVT_N_ACTION, peer.on_action),
        (evt.EVT_PDU_SENT, peer.on_sent),
    ]
    peer.port = entity.start_server((HOST, 0), block=False, evt_handlers=handlers).server_address[1]
    try:
        yield peer
    finally:
        peer.closing.set()
        entity.shutdown()


@dataclass
class WebServer:
    """`answer` is a status, or a status, headers and a body, or a function of the body that gives one."""

    url: str = ""
    answer: object = 200
    requests: list = field(default_factory=list)  # the headers and the body of each

    def posted(self):
        return [json.loads(body) for _, body in self.requests]


@contextmanager
def web_server(certificates=None):
    site = WebServer()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            site.requests.append((self.headers, content))
            answer = site.answer(content) if callable(site.answer) else site.answer
            status, headers, body = (answer, {}, b"") if isinstance(answer, int) else answer
            self.send_response(status)
            for header in (headers | {"Content-Length": len(body)}).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates.ca)
            context.load_cert_chain(certificates.server_certificate, certificates.server_key)
            context.verify_mode = ssl.CERT_REQUIRED
            server.socket = context.wrap_socket(server.socket, server_side=True)
        site.url = f"{'https' if certificates else 'http'}://{HOST}:{server.server_port}/service"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield site
        finally:
            server.shutdown()
