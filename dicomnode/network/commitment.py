"""Storage commitment as a user (PS3.4 annex J): the request, and the report on either association."""

import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from pynetdicom.status import STORAGE_COMMITMENT_SERVICE_CLASS_STATUS

from dicomnode.network import attributes, commands, status
from dicomnode.network.channel import Channel
from dicomnode.network.client import Client
from dicomnode.network.commands import Command
from dicomnode.network.errors import Declined, NetworkError, ProtocolError
from dicomnode.network.link import Stop
from dicomnode.network.negotiation import COMMITMENT, Context
from dicomnode.settings.network import Destination

CONTEXT = (COMMITMENT, attributes.SYNTAX)
NOT_OFFERED = "it does not offer storage commitment; turn that on there, or `commitment` off here"

_INSTANCE = "1.2.840.10008.1.20.1.1"
_REQUEST = 1
_LISTEN_SECONDS = 0.1
_FAILURES = {
    0x0110: "processing failure",
    0x0112: "it has no such object",
    0x0119: "it has the object under another class",
    0x0122: "it does not commit to this class",
    0x0131: "the transaction UID is in use",
    0x0213: "it is short of resources",
}


@dataclass(frozen=True)
class Report:
    """What a destination says of the objects of one request, by their SOP Instance UIDs."""

    transaction_uid: str
    committed: frozenset[str]
    failed: Mapping[str, str]  # with the reason, which is safe to print


def ask(
    destination: Destination,
    calling_ae: str,
    transaction_uid: str,
    objects: Iterable[tuple[str, str]],
    reported: Callable[[Report], None],
    answered: Stop,
    stop: Stop | None = None,
) -> None:
    """Ask for commitment to objects, each a class and an instance, and listen a while for the report.

    ``answered`` is set when the report has come on another association. Raises Declined if the destination
    turns the request down, and another NetworkError if it may never have got it.
    """
    references = [{"ReferencedSOPClassUID": one, "ReferencedSOPInstanceUID": other} for one, other in objects]
    dataset = attributes.encode({"TransactionUID": transaction_uid, "ReferencedSOPSequence": references})
    heard: list[str] = []

    def note(report: Report) -> None:
        heard.append(report.transaction_uid)
        reported(report)

    def serve(request: Command, context: Context) -> Command:
        if request.field != commands.EVENT_REPORT:
            raise ProtocolError(f"found command {request.field:#06x}, expected a commitment report")
        return take_report(request, client.channel, context[1], note)

    with closing(Client(destination, calling_ae, [CONTEXT], stop)) as client:
        if CONTEXT not in client.accepted:
            raise Declined(NOT_OFFERED)
        request = Command(commands.ACTION, 0, COMMITMENT, _INSTANCE, has_dataset=True, type_id=_REQUEST)
        code, _ = client.exchange(CONTEXT, request, dataset, serve)
        if code != status.SUCCESS:
            meaning = status.describe(code, STORAGE_COMMITMENT_SERVICE_CLASS_STATUS)
            raise Declined(f"it answered the request for commitment with status {meaning}")
        end = time.monotonic() + (destination.commitment.keep_open_seconds if destination.commitment else 0)
        with suppress(NetworkError):  # it has the request, and can still report on a new association
            while transaction_uid not in heard and not answered.is_set() and time.monotonic() < end:
                if not client.listen(_LISTEN_SECONDS, serve):
                    break


def take_report(
    request: Command, channel: Channel, syntax: str, reported: Callable[[Report], None]
) -> Command:
    """Read the dataset of an N-EVENT-REPORT, hand it on, and return the answer."""
    found = attributes.decode(channel.read_attributes(), syntax)
    failed = {name: _reason(item) for name, item in _by_instance(found.get("FailedSOPSequence")).items()}
    committed = frozenset(_by_instance(found.get("ReferencedSOPSequence"))) - failed.keys()
    reported(Report(str(found.get("TransactionUID", "")), frozenset(committed), failed))
    return request.response(status.SUCCESS)


def _by_instance(sequence: object) -> dict[str, dict[str, Any]]:
    items = sequence if isinstance(sequence, list) else []
    return {str(item.get("ReferencedSOPInstanceUID")): item for item in items}


def _reason(item: Mapping[str, Any]) -> str:
    text = str(item.get("FailureReason"))
    if not text.isdecimal():
        return "it gave no reason"
    return f"{int(text):04X}, {_FAILURES.get(int(text), 'an unknown reason')}"
