"""One outgoing association."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import cycle

from dicomnode.network import commands, negotiation, pdu
from dicomnode.network.channel import CHUNK_SIZE, Channel
from dicomnode.network.commands import Command
from dicomnode.network.errors import NetworkError, ProtocolError, Unreachable
from dicomnode.network.link import Stop, connect
from dicomnode.network.negotiation import Context
from dicomnode.network.status import PENDING
from dicomnode.settings.network import Destination

Serve = Callable[[Command, Context], Command]  # reads a request of the peer's own, and returns the answer

_MAX_PDU = CHUNK_SIZE
_RELEASE_SECONDS = 2.0


class Client:
    """Connects when it is made. Every step has a deadline, and raises NetworkError when it fails."""

    def __init__(
        self,
        destination: Destination,
        calling_ae: str,
        wanted: Collection[Context],
        stop: Stop | None,
        received: Collection[str] = (),
    ) -> None:
        self.proposed = tuple(wanted)
        self._timeout = destination.timeout_seconds
        self._message_ids = cycle(range(1, 0x10000))
        self._message_id = 0
        self._farewell: bytes | None = None  # None while the association is fit to be released
        try:
            self._open(destination, destination.calling_ae_title or calling_ae, stop, received)
        except NetworkError as error:
            raise Unreachable(str(error)) from None
        self.accepted = {context: context_id for context_id, context in self._contexts.items()}

    def _open(
        self, destination: Destination, calling_ae: str, stop: Stop | None, received: Collection[str]
    ) -> None:
        link = connect(destination.host, destination.port, destination.connect_seconds, stop)
        try:
            link.allow(destination.connect_seconds, "the association to be accepted")
            if destination.tls:
                link.start_tls(destination.tls.context, destination.tls.server_name or destination.host)
            titles = (destination.ae_title, calling_ae)
            agreement = negotiation.request(link, *titles, self.proposed, _MAX_PDU, received)
            self.channel = Channel(link, _MAX_PDU, agreement.peer_max_pdu)
        except BaseException:
            link.close()
            raise
        self._contexts = agreement.contexts

    def echo(self, context: Context) -> tuple[int, str]:
        return self.exchange(context, Command(commands.ECHO, 0, context[0]))

    def store(self, context: Context, sop_instance_uid: str, dataset: Iterable[bytes]) -> tuple[int, str]:
        request = Command(commands.STORE, 0, context[0], sop_instance_uid, has_dataset=True)
        return self.exchange(context, request, dataset)

    def exchange(
        self, context: Context, request: Command, dataset: Iterable[bytes] = (), serve: Serve | None = None
    ) -> tuple[int, str]:
        """Make a request that has one answer. Return the status, and the destination's comment on it."""
        status, response, _ = next(self.responses(context, request, dataset, serve))
        return status, response.comment

    def responses(
        self,
        context: Context,
        request: Command,
        dataset: Iterable[bytes],
        serve: Serve | None = None,
        patience: float = 0,
    ) -> Iterator[tuple[int, Command, bytes]]:
        """Make a request, and yield each answer with its status and dataset, up to the final one."""
        self._farewell, self._message_id = pdu.ABORT, request.message_id or next(self._message_ids)
        request = replace(request, message_id=self._message_id)
        self.channel.link.allow(self._timeout, "it to take the object", sustained=True)
        self.channel.write_message(self.accepted[context], request, dataset)
        while self._farewell is not None:
            self.channel.link.allow(max(self._timeout, patience), "its answer")
            response = self.channel.read_command()
            if response is None:
                raise NetworkError("it ended the association without answering")
            if serve and not response.field & commands.RESPONSE:
                self._answer(response, serve)
                continue
            if (
                response.status is None
                or (response.has_dataset and request.field in (commands.STORE, commands.ECHO))
                or (response.field, response.message_id)
                != (request.field | commands.RESPONSE, self._message_id)
                or (
                    request.sop_instance_uid
                    and response.sop_instance_uid not in ("", request.sop_instance_uid)
                )
            ):
                raise ProtocolError("its answer has no status, or belongs to another message")
            attributes = self.channel.read_attributes() if response.has_dataset else b""
            if response.status not in PENDING or request.field == commands.STORE:
                self._farewell = None
            yield response.status, response, attributes

    def cancel(self, context: Context) -> None:
        """Ask for an end to the answers that are coming. The final one must still be read."""
        self.channel.write_message(self.accepted[context], Command(commands.CANCEL, self._message_id, ""))

    def listen(self, seconds: float, serve: Serve) -> bool:
        """Serve one request of the peer's, if it begins in time. False once the peer has released."""
        if not self.channel.has_data(seconds):
            return True
        self._farewell = pdu.ABORT
        self.channel.link.allow(self._timeout, "its message", sustained=True)
        if (request := self.channel.read_command()) is None:
            self._farewell = pdu.RELEASE_RP
            return False
        self._answer(request, serve)
        self._farewell = None
        return True

    def close(self) -> None:
        """Release the association, or abort it. What the destination has answered stands either way."""
        link, farewell = self.channel.link, self._farewell or pdu.ABORT
        if self._farewell is None:
            with suppress(NetworkError):
                link.allow(min(self._timeout, _RELEASE_SECONDS), "the release")
                link.write(pdu.RELEASE_RQ)
                link.read(pdu.read_header(link, 4, pdu.Kind.RELEASE_RP)[1])
                farewell = b""
        link.close(farewell)

    def _answer(self, request: Command, serve: Serve) -> None:
        context_id = self.channel.context_id
        if context_id not in self._contexts:
            raise ProtocolError(f"found a message in context {context_id}, which was not agreed")
        self.channel.link.allow(self._timeout, "the rest of its message", sustained=True)
        response = serve(request, self._contexts[context_id])
        self.channel.link.allow(self._timeout, "it to read our answer")
        self.channel.write_message(context_id, response)
