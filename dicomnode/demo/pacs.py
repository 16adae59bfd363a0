"""A PACS that is just enough to receive into a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from dicomnode.network.scp import Association, IncomingObject, Server, ServerSettings
from dicomnode.network.status import SUCCESS
from dicomnode.settings.network import Destination, Sender

LOOPBACK = "127.0.0.1"


class Pacs:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.images: dict[str, Path] = {}  # by SOP Instance UID, in the order that they came
        self.refusals: list[str] = []

    @contextmanager
    def listening(self, sender: str) -> Iterator[Destination]:
        """Take images from one AE title, on a free port of this machine."""
        self.folder.mkdir()
        allowed = Sender(ae_title=sender, host=(LOOPBACK,))
        settings = ServerSettings(ae_title="PACS", host=LOOPBACK, port=0, senders=(allowed,))
        with Server(lambda: settings, self) as server:
            yield Destination(ae_title=settings.ae_title, host=LOOPBACK, port=server.port)

    def store(self, association: Association, incoming: IncomingObject) -> int:
        file = self.folder / f"{uuid4().hex}.dcm"
        incoming.save(file)
        self.images[incoming.sop_instance_uid] = file
        return SUCCESS

    def ended(self, association: Association, released: bool) -> None:
        """Each image is kept as it comes, so nothing is left to do."""

    def refused(self, address: str, calling_ae: str, reason: str) -> None:
        self.refusals.append(f"the PACS refused {calling_ae}: {reason}")
