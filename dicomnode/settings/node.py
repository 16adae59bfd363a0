"""The ``node:`` section: who the node is, where it keeps its data, and how long it waits."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from dicomnode.cluster.address import checked_address
from dicomnode.settings.base import (
    AETitle,
    Duration,
    Host,
    OneOrMany,
    Port,
    RelativePath,
    Seconds,
    Section,
    Size,
)
from dicomnode.settings.network import Limits, NodeTls

RESTART_KEYS = ("host", "port", "data_dir", "device", "workers", "cluster", "log_format")


def _device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name.lower()):
        raise ValueError("expected auto, cpu, cuda, or cuda and the number of a GPU, such as cuda:1")
    return name.lower()


class NodeSection(Section):
    ae_title: AETitle = "KERNELNODE"  # what senders must call, and what the node calls itself when sending
    host: Host = "127.0.0.1"  # the address to listen on; 0.0.0.0 for every network
    port: Port = 11112
    data_dir: RelativePath = Path("data")  # images, database and models; private, and on a local disk
    device: Annotated[str, AfterValidator(_device)] = "auto"  # auto takes a GPU when there is one
    workers: Annotated[int, Field(ge=1, le=256)] | None = None  # by default, as the GPUs or cores suggest
    cluster: Annotated[str, AfterValidator(checked_address)] | None = None  # convert on this Ray cluster
    log_format: Annotated[Literal["text", "json"], BeforeValidator(lambda word: str(word).lower())] = "text"

    # A series is complete this long after the last association that sent it was released.
    quiet_seconds: Seconds = 10
    # The wait for a resend when an association broke off instead. Six times quiet_seconds if left out.
    aborted_quiet_seconds: Seconds | None = None

    # After a failure, a destination is left alone this long. The wait doubles up to max_retry_seconds.
    retry_seconds: Annotated[Seconds, Field(gt=0)] = 1
    max_retry_seconds: Annotated[Seconds, Field(gt=0)] = 60

    # Destinations that get every received object unchanged, for a node between a scanner and the PACS.
    forward_to: OneOrMany[str] = ()

    retention: Duration = 7 * 86400  # how long delivered and skipped images stay; the audit stays for good
    min_free_space: Size = 10**9  # with less than this free on the disk, images are refused with A700

    tls: NodeTls | None = None  # TLS for incoming associations
    limits: Limits = Limits()

    @property
    def resend_wait(self) -> float:
        if self.aborted_quiet_seconds is None:
            return 6 * self.quiet_seconds
        return max(self.aborted_quiet_seconds, self.quiet_seconds)
