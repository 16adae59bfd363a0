"""One incoming connection, from its first byte to its last."""

import logging
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dicomnode.network import commands, commitment, negotiation, pdu, slots, status
from dicomnode.network.access import check_access
from dicomnode.network.channel import CHUNK_SIZE, Channel
from dicomnode.network.errors import NetworkError, ObjectTooLarge, ProtocolError, TlsError
from dicomnode.network.incoming import Association, IncomingObject, Listener
from dicomnode.network.link import Link
from dicomnode.network.negotiation import FIXED_FIELDS, Agreement, Rejected, Rejection, Rights
from dicomnode.network.part10 import FileMeta
from dicomnode.settings.network import Destination, Limits, NodeTls, Sender
from dicomnode.text import printable

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    """The host and port are read at the start; the rest for each new connection."""

    ae_title: str
    host: str
    port: int  # 0 for any free one
    senders: Sequence[Sender]
    reporters: Sequence[Destination] = ()  # the destinations that are asked for storage commitment
    tls: NodeTls | None = None
    limits: Limits = field(default_factory=Limits)


class Session:
    def __init__(
        self,
        link: Link,
        address: str,
        settings: ServerSettings,
        listener: Listener,
        table: slots.Slots,
        reported: Callable[[commitment.Report], None],
    ) -> None:
        self._link = link
        self._address = address
        self._settings = settings
        self._limits = settings.limits
        self._listener = listener
        self._slots = table
        self._reported = reported
        self._calling_ae = ""

    def run(self) -> bytes:
        """Serve the peer, and return the PDU with which to close the connection."""
        try:
            self._serve(*self._open())
        except Rejected as rejected:
            self._report(str(rejected))
            return rejected.rejection.encode()
        except NetworkError as error:
            # A health probe, silent or in HTTP, is no news. A peer at odds with us over TLS is.
            if isinstance(error, TlsError) or (isinstance(error, ProtocolError) and self._calling_ae):
                self._report(str(error))
            else:
                level = logging.WARNING if self._calling_ae else logging.DEBUG
                log.log(level, "Lost '%s' at %s: %s", self._calling_ae, self._address, error)
            return pdu.ABORT
        return pdu.RELEASE_RP

    def _report(self, reason: str) -> None:
        self._listener.refused(self._address, self._calling_ae, reason)

    def _open(self) -> tuple[Association, Agreement, Channel, Rights]:
        link, settings, limits = self._link, self._settings, self._limits
        link.allow(limits.handshake_seconds, "the association request")
        if settings.tls:
            link.start_tls(settings.tls.context)
        _, length = pdu.read_header(link, pdu.MAX_ASSOCIATE_LENGTH, pdu.Kind.ASSOCIATE_RQ)
        if length < FIXED_FIELDS.size:
            raise ProtocolError(f"found an association request of only {length} bytes")

        # A stranger is turned away on the titles alone: nothing more of its request is held or decoded.
        fixed_fields = link.read(FIXED_FIELDS.size)
        called_ae, calling_ae = negotiation.read_titles(fixed_fields)
        self._calling_ae = printable(calling_ae)
        rights = check_access(
            settings.senders, settings.reporters, settings.ae_title, called_ae, calling_ae, self._address
        )

        items = link.read(length - FIXED_FIELDS.size)
        agreement, answer = negotiation.accept(fixed_fields, items, limits.max_pdu_size, rights)
        channel = Channel(link, limits.max_pdu_size, agreement.peer_max_pdu)
        if not self._slots.claim(link, limits.max_associations):
            reason = f"all {limits.max_associations} associations of `limits.max_associations` are in use"
            raise Rejected(Rejection.TOO_MANY, reason)
        link.write(answer)
        return Association(uuid.uuid4().hex, calling_ae, called_ae, self._address), agreement, channel, rights

    def _serve(
        self, association: Association, agreement: Agreement, channel: Channel, rights: Rights
    ) -> None:
        buffer = memoryview(bytearray(CHUNK_SIZE))
        released = False
        try:
            while command := self._next_command(channel):
                if channel.context_id not in agreement.contexts:
                    raise ProtocolError(
                        f"found a message in context {channel.context_id}, which was not agreed"
                    )
                sop_class, syntax = agreement.contexts[channel.context_id]
                if command.field == commands.ECHO and not command.has_dataset:
                    response = command.response(status.SUCCESS)
                elif command.field == commands.EVENT_REPORT and sop_class == negotiation.COMMITMENT:
                    response = commitment.take_report(command, channel, syntax, self._reported)
                elif command.field == commands.STORE and command.has_dataset and rights.store:
                    meta = FileMeta(command.sop_class_uid or sop_class, command.sop_instance_uid, syntax)
                    incoming = IncomingObject(
                        meta, channel, buffer, self._limits.max_object_size, command.own_move
                    )
                    response = command.response(*self._store(association, incoming))
                    incoming.discard()
                else:
                    raise ProtocolError(
                        f"found command {command.field:#06x}, expected C-ECHO, or C-STORE with a dataset"
                    )
                self._link.allow(self._limits.stall_seconds, "the sender to read its answer")
                channel.write_message(channel.context_id, response)
            released = True
        finally:
            self._listener.ended(association, released)

    def _next_command(self, channel: Channel) -> commands.Command | None:
        self._slots.set_patience(self._link, slots.IDLE_SECONDS)
        self._link.allow(self._limits.idle_seconds, "the next message")
        self._link.await_data()
        self._link.allow(self._limits.stall_seconds, "the rest of a message", sustained=True)
        self._slots.set_patience(self._link, slots.STALLED_SECONDS)
        return channel.read_command()

    def _store(self, association: Association, incoming: IncomingObject) -> tuple[int, str]:
        """Return the status, and a comment for the sender's own log."""
        if not all(0 < len(uid) <= 64 for uid in (incoming.sop_class_uid, incoming.sop_instance_uid)):
            self._report("an object's SOP Class or SOP Instance UID is empty or longer than 64 characters")
            return status.CANNOT_UNDERSTAND, "Invalid SOP Class or SOP Instance UID"
        try:
            return self._listener.store(association, incoming), ""
        except ObjectTooLarge as error:
            incoming.discard()
            self._report(str(error))
            return status.OUT_OF_RESOURCES, f"Larger than the limit of {self._limits.max_object_size} bytes"
        except NetworkError:
            raise
        except OSError as error:
            log.error("Could not store an object from '%s': %s", self._calling_ae, printable(error))
            return status.OUT_OF_RESOURCES, "Could not write to disk"
        except Exception as error:  # noqa: BLE001
            # The boundary of the listener: one object fails, and its sender hears so and keeps it.
            log_fault(f"storing an object from '{self._calling_ae}'", error)
            return status.PROCESSING_FAILURE, "Internal error"


def log_fault(activity: str, error: Exception) -> None:
    """Log the kind of error and where it arose. Its message is left out, as it may quote a patient's name."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s while %s\n%s", type(error).__name__, activity, frames.rstrip())
