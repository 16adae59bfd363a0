"""C-ECHO and C-STORE towards a DICOM destination."""

from collections.abc import Generator, Iterable
from contextlib import closing
from pathlib import Path

from pydicom import uid

from dicomnode.network import commitment
from dicomnode.network.client import Client
from dicomnode.network.errors import NetworkError
from dicomnode.network.link import Stop
from dicomnode.network.negotiation import MAX_CONTEXTS, VERIFICATION, Context
from dicomnode.network.outgoing import Carrier, Outcome, Parcel
from dicomnode.network.status import SUCCESS, Result, describe
from dicomnode.settings.network import Destination

__all__ = ["DicomCarrier", "Outcome", "Result", "echo", "send"]


def echo(destination: Destination, calling_ae: str, stop: Stop | None = None) -> None:
    """Send a C-ECHO, and raise NetworkError with the cause unless it succeeds."""
    context = (VERIFICATION, uid.ImplicitVRLittleEndian)
    wanted = [context, commitment.CONTEXT] if destination.commitment else [context]
    try:
        with closing(Client(destination, calling_ae, wanted, stop)) as client:
            if context not in client.accepted:
                raise NetworkError("it accepts an association but not C-ECHO")
            status, _ = client.echo(context)
        if status != SUCCESS:
            raise NetworkError(f"it answered C-ECHO with status {describe(status)}")
        if wanted[-1] not in client.accepted:
            raise NetworkError(commitment.NOT_OFFERED)
    except NetworkError as error:
        raise NetworkError(f"{destination}: {error}") from None


def send(
    destination: Destination, calling_ae: str, files: Iterable[Path], stop: Stop | None = None
) -> Generator[Outcome, None, None]:
    """Send Part 10 files, and yield one outcome for each, as ``Carrier.send`` does."""
    return DicomCarrier(destination, calling_ae, stop).send(files)


class DicomCarrier(Carrier):
    """Keeps one association open, and opens another when a file needs a context that it did not propose."""

    def __init__(self, destination: Destination, calling_ae: str, stop: Stop | None) -> None:
        super().__init__(str(destination), destination.transfer_syntax, stop)
        self._destination = destination
        self._calling_ae = calling_ae
        self._client: Client | None = None

    def close(self) -> None:
        self._release()
        super().close()

    def _store(self, parcel: Parcel) -> tuple[int, str]:
        sop_class = parcel.meta.sop_class_uid
        choices = [(sop_class, syntax) for syntax in parcel.syntaxes]
        client = self._client_for(choices)
        meta, dataset = self._encoded(parcel, [choice[1] for choice in choices if choice in client.accepted])
        return client.store((sop_class, meta.transfer_syntax_uid), meta.sop_instance_uid, dataset)

    def _release(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def _client_for(self, choices: list[Context]) -> Client:
        earlier = self._client.proposed if self._client else ()
        if not self._client or any(choice not in earlier for choice in choices):
            self._release()
            wanted = list(dict.fromkeys([*choices, *earlier]))
            wanted = wanted if len(wanted) <= MAX_CONTEXTS else choices
            self._client = Client(self._destination, self._calling_ae, wanted, self._stop)
        return self._client
