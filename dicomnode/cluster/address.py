"""The address of a Ray cluster. Checking one needs no Ray."""

import re

_ADDRESS = re.compile(r"auto|(ray://)?([\w.-]+|\[[0-9A-Fa-f:]+\]):(?P<port>\d{1,5})")


def checked_address(written: str) -> str:
    found = _ADDRESS.fullmatch(written.strip())
    if found is None or not 0 < int(found["port"] or 1) < 2**16:
        raise ValueError(
            "expected the address of a Ray cluster: HOST:6379 or auto on one of its machines, "
            "or ray://HOST:10001 from outside it"
        )
    return found[0]
