"""The inbox: where an object is made safe before it is acknowledged.

Each file is DICOM Part 10, with the data set as it came. Its 128-byte preamble holds, as JSON, the sender's
AE title and address, so one file and no database is all that an acknowledgement waits for.
"""

import json
import os
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from dicomnode.records.folder import sync

PREAMBLE = 128


def store(inbox: Path, chunks: Iterable[bytes | memoryview], sender: str, address: str) -> str:
    """Write a Part 10 file and return its name once it would outlast a power cut."""
    final = inbox / f"{time.time_ns():020d}-{secrets.token_hex(4)}.dcm"
    partial = final.with_suffix(".part")
    try:
        with partial.open("xb") as stream:
            stream.writelines(chunks)
            stream.flush()
            os.pwrite(stream.fileno(), json.dumps([sender, address]).encode().ljust(PREAMBLE), 0)
            os.fsync(stream.fileno())
        partial.rename(final)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    sync(inbox)
    return final.name


def origin(path: Path) -> tuple[str, str]:
    """The AE title and the address that sent a file."""
    with path.open("rb") as stream:
        sender, address = json.loads(stream.read(PREAMBLE))
    return sender, address


def waiting(inbox: Path) -> list[str]:
    """The names of the whole files, oldest first."""
    return sorted(path.name for path in inbox.glob("*.dcm"))


def clear_partial(inbox: Path) -> None:
    for path in inbox.glob("*.part"):
        path.unlink()
