"""C-FIND, C-GET and C-MOVE in the Study Root model (PS3.4 annex C)."""

import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

from pydicom import uid
from pynetdicom import status as tables

from dicomnode.network import attributes, commands, status
from dicomnode.network.channel import CHUNK_SIZE
from dicomnode.network.client import Client, Serve
from dicomnode.network.commands import Command
from dicomnode.network.errors import Declined, ProtocolError
from dicomnode.network.incoming import IncomingObject
from dicomnode.network.link import Stop
from dicomnode.network.negotiation import LOSSLESS, Context
from dicomnode.network.part10 import FileMeta, is_uid
from dicomnode.settings.network import Destination

FIND = ("1.2.840.10008.5.1.4.1.2.2.1", attributes.SYNTAX)
GET = ("1.2.840.10008.5.1.4.1.2.2.3", attributes.SYNTAX)
MOVE = ("1.2.840.10008.5.1.4.1.2.2.2", attributes.SYNTAX)

# C-GET brings only what was proposed. These are the classes that scanners put in a CT series.
GET_CLASSES = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
    uid.XRayRadiationDoseSRStorage,
    uid.RawDataStorage,
)
GET_SYNTAXES = (*LOSSLESS, uid.JPEG2000, uid.JPEGLSNearLossless, uid.JPEGExtended12Bit, uid.JPEGBaseline8Bit)

_RETRIEVE_SECONDS = 900  # an archive may read from tape, and may say nothing until a move is over

Match = dict[str, Any]


class Finder:
    """One association for any number of queries."""

    def __init__(self, source: Destination, calling_ae: str, stop: Stop | None = None) -> None:
        self._client = Client(source, calling_ae, [FIND], stop)

    def close(self) -> None:
        self._client.close()

    def find(
        self, level: str, keys: dict[str, str], wanted: Callable[[Match], bool], most: int | None = None
    ) -> list[Match]:
        """The matches that are ``wanted``, since an archive may ignore a key. It stops at ``most``."""
        if FIND not in self._client.accepted:
            raise Declined("it does not offer Study Root C-FIND; allow this node to query it")
        identifier = {"QueryRetrieveLevel": level, **keys}
        if not all(map(str.isascii, keys.values())):
            identifier["SpecificCharacterSet"] = "ISO_IR 192"
        request = Command(commands.FIND, 0, FIND[0], has_dataset=True)
        found: list[Match] = []
        for code, _, encoded in self._client.responses(FIND, request, attributes.encode(identifier)):
            if len(found) == most:
                continue
            if code in status.PENDING and wanted(match := attributes.decode(encoded)):
                found.append(match)
                if len(found) == most:
                    self._client.cancel(FIND)
            elif code not in (*status.PENDING, status.SUCCESS):
                meaning = status.describe(code, tables.QR_FIND_SERVICE_CLASS_STATUS)
                raise Declined(f"it answered C-FIND with status {meaning}")
        return found


def get(
    source: Destination,
    calling_ae: str,
    study_uid: str,
    series_uid: str,
    store: Callable[[IncomingObject], int],
    max_size: int,
    stop: Stop | None = None,
) -> None:
    """Take a series over this association. ``store`` reads each object, and returns its status."""
    buffer = memoryview(bytearray(CHUNK_SIZE))

    def serve(request: Command, context: Context) -> Command:
        uids = (request.sop_class_uid or context[0], request.sop_instance_uid)
        if request.field != commands.STORE or not request.has_dataset or max(map(len, uids)) > 64:
            raise ProtocolError(f"found command {request.field:#06x}, expected a valid C-STORE")
        incoming = IncomingObject(FileMeta(*uids, context[1]), client.channel, buffer, max_size)
        code = store(incoming)
        incoming.discard()
        return request.response(code)

    wanted = [GET, *((sop_class, syntax) for sop_class in GET_CLASSES for syntax in GET_SYNTAXES)]
    with closing(Client(source, calling_ae, wanted, stop, GET_CLASSES)) as client:
        _retrieve(
            client, GET, Command(commands.GET, 0, GET[0], has_dataset=True), study_uid, series_uid, serve
        )


def move(
    source: Destination, own_ae: str, study_uid: str, series_uid: str, most: float, stop: Stop | None = None
) -> int:
    """Have a series sent to the node's own port. Return how many objects the archive says that it sent.

    An archive that ignores the keys could send all that it has, so more than ``most`` aborts the move.
    """
    request = Command(commands.MOVE, commands.OWN_MOVE_ID, MOVE[0], has_dataset=True, move_destination=own_ae)
    with closing(Client(source, own_ae, [MOVE], stop)) as client:
        return _retrieve(client, MOVE, request, study_uid, series_uid, None, most)


def _retrieve(
    client: Client,
    context: Context,
    request: Command,
    study_uid: str,
    series_uid: str,
    serve: Serve | None,
    most: float = math.inf,
) -> int:
    if not (is_uid(study_uid) and is_uid(series_uid)):  # an empty key or a wildcard could match the archive
        raise ProtocolError("found a study or series with no valid UID, which is not safe to ask for")
    if context not in client.accepted:
        raise Declined("it does not offer this in the Study Root model")
    keys = {"QueryRetrieveLevel": "SERIES", "StudyInstanceUID": study_uid, "SeriesInstanceUID": series_uid}
    completed = failed = 0
    for code, response, _ in client.responses(
        context, request, attributes.encode(keys), serve, _RETRIEVE_SECONDS
    ):
        completed, failed = max(completed, response.completed), max(failed, response.failed)
        if completed + failed + response.remaining > most:
            raise ProtocolError("it began to send far more than the series holds, and was stopped")
        only_warned = code == 0xB000 and completed
        if code not in status.PENDING and (failed or not (code == status.SUCCESS or only_warned)):
            table = tables.QR_GET_SERVICE_CLASS_STATUS if serve else tables.QR_MOVE_SERVICE_CLASS_STATUS
            counts = f", with {completed} sent and {failed} failed" if completed or failed else ""
            raise Declined(f"it answered with status {status.describe(code, table)}{counts}")
    return completed
