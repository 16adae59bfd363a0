"""One outgoing association."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import cycle

from dicomnode.network import commands, negotiation, pdu
from dicomnode.network.channel import CHUNK_SIZE, Channel
from dicomnode.network.errors import NetworkError, ProtocolError
from dicomnode.network.link import Stop, connect
from dicomnode.network.negotiation import Context
from dicomnode.settings.network import Destination

_MAX_PDU = CHUNK_SIZE
_RELEASE_SECONDS = 2.0


class Client:
    """Connects when it is made. Every step has a deadline, and raises NetworkError when it fails."""

    def __init__(
        self, destination: Destination, calling_ae: str, wanted: Collection[Context], stop: Stop | None
    ) -> None:
        self.proposed = tuple(wanted)
        self._timeout = destination.timeout_seconds
        self._message_ids = cycle(range(1, 0x10000))
        self._in_order = True  # no exchange is half done
        link = connect(destination.host, destination.port, destination.connect_seconds, stop)
        try:
            link.allow(destination.connect_seconds, "the association to be accepted")
            if destination.tls:
                link.start_tls(destination.tls.context, destination.tls.server_name or destination.host)
            calling_ae = destination.calling_ae_title or calling_ae
            agreement = negotiation.request(link, destination.ae_title, calling_ae, wanted, _MAX_PDU)
            self._channel = Channel(link, _MAX_PDU, agreement.peer_max_pdu)
        except BaseException:
            link.close()
            raise
        self.accepted = {context: context_id for context_id, context in agreement.contexts.items()}

    def echo(self, context: Context) -> tuple[int, str]:
        return self._exchange(
            context, commands.Command(commands.ECHO, next(self._message_ids), context[0]), ()
        )

    def store(self, context: Context, sop_instance_uid: str, dataset: Iterable[bytes]) -> tuple[int, str]:
        """Return the status, and the destination's comment on it."""
        request = commands.Command(
            commands.STORE, next(self._message_ids), context[0], sop_instance_uid, has_dataset=True
        )
        return self._exchange(context, request, dataset)

    def close(self) -> None:
        """Release the association, or abort it. What the destination has answered stands either way."""
        link, farewell = self._channel.link, pdu.ABORT
        if self._in_order:
            with suppress(NetworkError):
                link.allow(min(self._timeout, _RELEASE_SECONDS), "the release")
                link.write(pdu.RELEASE_RQ)
                link.read(pdu.read_header(link, 4, pdu.Kind.RELEASE_RP)[1])
                farewell = b""
        link.close(farewell)

    def _exchange(
        self, context: Context, request: commands.Command, dataset: Iterable[bytes]
    ) -> tuple[int, str]:
        self._in_order = False
        self._channel.link.allow(self._timeout, "it to take the object", sustained=True)
        self._channel.write_message(self.accepted[context], request, dataset)
        self._channel.link.allow(self._timeout, "its answer")
        response = self._channel.read_command()
        if response is None:
            raise NetworkError("it ended the association without answering")
        if (
            response.status is None
            or response.has_dataset
            or (response.field, response.message_id)
            != (request.field | commands.RESPONSE, request.message_id)
            or response.sop_instance_uid not in ("", request.sop_instance_uid)
        ):
            raise ProtocolError("its answer has no status, or belongs to another message")
        self._in_order = True
        return response.status, response.comment
