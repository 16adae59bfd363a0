"""Writing many files so that a later fsync of each has little left to wait for."""

import os
import sys
from pathlib import Path


def write_ahead(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        if sys.platform == "linux":
            # This starts the disk's work at once. Pages that are still being written stay in the cache.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
