"""A real ``dicomnode serve``, in its own process and a folder of its own."""

import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import yaml

from dicomnode.demo.pacs import LOOPBACK
from dicomnode.records.database import reading
from dicomnode.records.folder import DataFolder
from dicomnode.records.search import Filters, search
from dicomnode.records.status import read_status
from dicomnode.settings.network import Destination
from engine.errors import DicomnodeError

AE_TITLE, SCANNER = "KERNELNODE", "CT1"
_RULES = (
    {"name": "chest-lung", "when": {"body_part": "chest", "kernel": "soft"}, "convert_to": "sharp"},
    # Anything else goes to the other end of its kernel's path, whatever is usual for its body part.
    {"name": "sharpen", "when": {"kernel": "soft"}, "convert_to": {"beta": 0}},
    {"name": "soften", "convert_to": {"beta": 1}},
)
# The demo's PACS is thrown away, and there would be nothing to show of a series that is held or skipped.
_ALWAYS_SEND = {"send_to": "pacs", "allow_estimated": True, "skip_existing": False}
_POLL_SECONDS = 0.1
_PATIENCE_SECONDS = 180  # with no progress at all; the first import of torch from a slow disk takes long


class DemoNode:
    def __init__(self, folder: Path, pacs: Destination) -> None:
        with socket.create_server((LOOPBACK, 0)) as probe:
            self.address = Destination(ae_title=AE_TITLE, host=LOOPBACK, port=probe.getsockname()[1])
        self._data = DataFolder(folder / "data")
        self._config, self._log = folder / "node.yaml", folder / "node.log"
        node = {"data_dir": "data", "quiet_seconds": 0.3, "min_free_space": "50MB"}
        settings = {
            "node": _peer(self.address) | node,
            "senders": [{"ae_title": SCANNER, "host": LOOPBACK}],
            "destinations": {"pacs": _peer(pacs)},
            "rules": [rule | _ALWAYS_SEND for rule in _RULES],
            "self_check": {"enabled": False},
        }
        self._config.write_text(yaml.safe_dump(settings))

    def __enter__(self) -> Self:
        # -P keeps a folder named engine or dicomnode in the current one from hiding the installed package.
        command = [sys.executable, "-P", "-m", "dicomnode", "serve", "--config", str(self._config)]
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        return self

    def __exit__(self, *error: object) -> None:
        self._process.terminate()
        try:
            self._process.wait(30)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def wait_until_listening(self) -> None:
        for _ in self._polls():
            if b"listening on" in self._log.read_bytes():
                return

    def statuses_until_idle(self) -> Iterator[dict[str, Any]]:
        """Yield what ``status`` would show, until the node has nothing left to do or is stuck."""
        totals = None
        for _ in self._polls():
            status = read_status(self._data)
            yield status
            if status["idle"] or status["problems"]:
                return
            if status["totals"] != totals:
                totals, self._progressed = status["totals"], time.monotonic()

    def audit_rows(self) -> list[dict[str, Any]]:
        with reading(self._data) as connection:
            return list(search(connection, Filters(), None).rows)

    def _polls(self) -> Iterator[None]:
        self._progressed = time.monotonic()
        while self._process.poll() is None:
            if time.monotonic() - self._progressed > _PATIENCE_SECONDS:
                raise self._failure(f"the node did nothing for {_PATIENCE_SECONDS} s")
            yield
            time.sleep(_POLL_SECONDS)
        raise self._failure(f"the node stopped with exit code {self._process.returncode}")

    def _failure(self, what: str) -> DicomnodeError:
        ending = self._log.read_text(errors="replace").splitlines()[-15:]
        return DicomnodeError("\n  ".join([f"{what}. Its log ends:", *ending]))


def _peer(destination: Destination) -> dict[str, Any]:
    return destination.model_dump(include={"ae_title", "host", "port"})
