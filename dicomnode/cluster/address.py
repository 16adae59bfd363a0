"""What can be known about a Ray cluster without importing Ray."""

import re
from importlib.util import find_spec

from engine.errors import DicomnodeError

_ADDRESS = re.compile(r"auto|(ray://)?([\w.-]+|\[[0-9A-Fa-f:]+\]):(?P<port>\d{1,5})")


class Crashed(DicomnodeError):
    """A parcel ended each process of the cluster that took it."""


def checked_address(written: str) -> str:
    found = _ADDRESS.fullmatch(written.strip())
    if found is None or not 0 < int(found["port"] or 1) < 2**16:
        raise ValueError(
            "expected the address of a Ray cluster: HOST:6379 or auto on one of its machines, "
            "or ray://HOST:10001 from outside it"
        )
    return found[0]


def require_ray(address: str) -> None:
    needed = ("ray", "grpc") if address.startswith("ray://") else ("ray",)
    if not all(map(find_spec, needed)):
        raise DicomnodeError(
            f"converting on the cluster at {address} needs Ray, which is not installed in full; "
            'run pip install ".[ray]" in dicomnode\'s folder, here and on every machine of the cluster'
        )
