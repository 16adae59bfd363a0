"""The inbox: where an object is made safe before it is acknowledged.

Each file is DICOM Part 10, with the data set as it came. Its 128-byte preamble holds, as JSON, the sender's
AE title and address, and a 1 if it was fetched. So an acknowledgement waits for one file and no database.
"""

import json
import os
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from dicomnode.records.folder import sync

PREAMBLE = 128
_LONGEST_ADDRESS = 64


def store(
    inbox: Path, chunks: Iterable[bytes | memoryview], sender: str, address: str, *, fetched: bool = False
) -> str:
    """Write a Part 10 file and return its name once it would outlast a power cut."""
    stem = f"{time.time_ns():020d}-{secrets.token_hex(4)}"
    final, partial = inbox / f"{stem}.dcm", inbox / f"{stem}.part"
    note = [sender, address[:_LONGEST_ADDRESS], *([1] if fetched else [])]
    try:
        with partial.open("xb") as stream:
            stream.writelines(chunks)
            stream.flush()
            os.pwrite(stream.fileno(), json.dumps(note).encode().ljust(PREAMBLE), 0)
            os.fsync(stream.fileno())
        partial.rename(final)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    sync(inbox)
    return final.name


def origin(path: Path) -> tuple[str, str, bool]:
    """The AE title and the address that sent a file, and whether it was fetched."""
    with path.open("rb") as stream:
        sender, address, *fetched = json.loads(stream.read(PREAMBLE))
    return sender, address, bool(fetched)


def waiting(inbox: Path) -> list[str]:
    """The names of the whole files, oldest first."""
    return sorted(path.name for path in inbox.glob("*.dcm"))


def clear_partial(inbox: Path) -> None:
    for path in inbox.glob("*.part"):
        path.unlink()
