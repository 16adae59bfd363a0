"""Ports, disk, codecs, device and models. No check disturbs a running node or leaves anything behind."""

import errno
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

from dicomnode.doctor.finding import Finding, attempt
from dicomnode.settings.node import NodeSection
from engine.errors import DicomnodeError
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire

AMPLE = 3  # times node.min_free_space
CODECS = {  # the syntax, pydicom's plugin for it, and the package that brings that
    "JPEG lossless": (uid.JPEGLosslessSV1, "gdcm", "python-gdcm"),
    "JPEG-LS": (uid.JPEGLSLossless, "pyjpegls", "pyjpegls"),
    "JPEG 2000": (uid.JPEG2000Lossless, "pylibjpeg", "pylibjpeg-openjpeg"),
    "RLE": (uid.RLELossless, "pydicom", "pydicom"),
}
_BIND_CAUSES = {
    errno.EACCES: "a port below 1024 needs a privilege; choose a higher one",
    errno.EADDRNOTAVAIL: "expected one of this machine's own addresses, or 0.0.0.0",
}


def port(section: str, host: str, number: int, *, running: bool) -> str:
    """A stopped node's port must be free, and a running node's taken."""
    address = f"{host} port {number}"
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, number))
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            cause = _BIND_CAUSES.get(error.errno or 0, f"check {section}.host")
            raise DicomnodeError(f"cannot listen on {address} ({error.strerror}); {cause}") from None
        if running:
            return f"{address} is in use, and the node is running"
        raise DicomnodeError(f"another program has {address}; stop it, or change {section}.port") from None
    if running:
        raise DicomnodeError(
            f"the node is running, but nothing listens on {address}; it may still be starting, or need a "
            "restart for a changed address"
        )
    return f"{address} is free"


def disk(node: NodeSection) -> Finding:
    try:
        nearest = next(path for path in (node.data_dir, *node.data_dir.parents) if path.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        return Finding(
            "disk",
            "failed",
            f"cannot write in {node.data_dir} ({error.strerror}); run this as the node's user, or change "
            "node.data_dir",
        )
    free = shutil.disk_usage(nearest).free
    found = f"{node.data_dir} can be written, and has {free / 1e9:.1f} GB free"
    limit = f"node.min_free_space ({node.min_free_space / 1e9:.1f} GB)"
    if free < node.min_free_space:
        return Finding("disk", "failed", f"{found}; below {limit} the node refuses images")
    if free < AMPLE * node.min_free_space:
        return Finding("disk", "warning", f"{found}, which is near {limit}")
    return Finding("disk", "ok", found)


def codecs() -> str:
    missing = [
        f"{name} (reinstall {package})"
        for name, (syntax, plugin, package) in CODECS.items()
        if plugin not in get_decoder(syntax).available_plugins
    ]
    if missing:
        raise DicomnodeError(
            f"found no decoder for {', '.join(missing)}; such images would be held as failed"
        )
    return f"decoders for {', '.join(CODECS)} load"


def device_and_models(device: str, repertoires: list[Repertoire]) -> Iterator[Finding]:
    found = _device(device)
    yield found
    for repertoire in repertoires:
        yield _model(repertoire, "cpu" if found.state == "failed" else device)


def _device(name: str) -> Finding:
    import torch  # slow to import

    from engine.devices import choose_device, describe_device

    found = attempt("device", lambda: f"converts on {describe_device(choose_device(name))}")
    if name != "auto" or torch.cuda.is_available():
        return found
    if any(Path("/dev").glob("nvidia[0-9]*")):
        cause = "check the NVIDIA driver" if torch.version.cuda else "install a CUDA build of PyTorch"
        unused = f"there is a GPU that PyTorch {torch.__version__} cannot use; {cause}"
        return Finding("device", "warning", f"{found.detail}, though {unused}")
    return Finding("device", "ok", f"{found.detail}; found no GPU")


def _model(repertoire: Repertoire, device: str) -> Finding:
    from engine.inference import Engine  # slow to import

    model, path = repertoire.model, repertoire.model.paths[0]

    def convert_water() -> str:
        conversion = repertoire.between(parse_kernel(path.soft), parse_kernel(path.sharp))
        water = np.random.default_rng(0).normal(0, 2, (1, 64, 64)).astype(np.float32)
        Engine(model, device).convert(water, None, (0.7, 0.7), conversion)
        return f"{model.hash[:12]} in {model.file} converts a test image"

    return attempt("model", convert_water)
