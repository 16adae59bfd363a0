"""Whether a destination of any kind can be reached, without sending it an image."""

from dicomnode.network import scu
from dicomnode.network.errors import NetworkError
from dicomnode.sending import folder
from dicomnode.settings.network import Destination
from dicomnode.settings.pacs import AnyDestination, FolderDestination


def check_destination(destination: AnyDestination, calling_ae: str) -> str:
    """Return a line that says it is well, or raise NetworkError with the cause. Both are safe to show."""
    if isinstance(destination, Destination):
        scu.echo(destination, calling_ae)
        return f"{destination} answers"
    try:
        if isinstance(destination, FolderDestination):
            folder.check(destination)
            return f"{destination} can be written"
        from dicomnode.network import stow  # slow to import

        stow.check(destination)
        return f"{destination} answers"
    except NetworkError as error:
        raise NetworkError(f"{destination}: {error}") from None
