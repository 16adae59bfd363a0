"""The framing that every PDU shares, and the PDUs of fixed content (PS3.8 section 9.3)."""

import struct
from enum import IntEnum

from dicomnode.network.errors import NetworkError, ProtocolError, TlsError
from dicomnode.network.link import Link


class Kind(IntEnum):
    ASSOCIATE_RQ = 1
    ASSOCIATE_AC = 2
    ASSOCIATE_RJ = 3
    DATA = 4
    RELEASE_RQ = 5
    RELEASE_RP = 6
    ABORT = 7


HEADER = struct.Struct(">BxI")  # type, length of the rest
MAX_ASSOCIATE_LENGTH = 512 * 1024  # 128 contexts that each offer every known syntax come to 250 KB

RELEASE_RQ = HEADER.pack(Kind.RELEASE_RQ, 4) + bytes(4)
RELEASE_RP = HEADER.pack(Kind.RELEASE_RP, 4) + bytes(4)
ABORT = HEADER.pack(Kind.ABORT, 4) + bytes(4)

_TLS_RECORDS = (0x15, 0x16)  # alert and handshake


def read_header(link: Link, longest: int, *expected: Kind) -> tuple[Kind, int]:
    """Read the type and length of the next PDU, and judge both before any more of it is read."""
    kind, length = HEADER.unpack(link.read(HEADER.size))
    if kind == Kind.ABORT:
        raise NetworkError("the peer aborted the association")
    if kind in _TLS_RECORDS:
        raise TlsError("the peer speaks TLS, and no `tls` section is set for this connection")
    if kind not in expected:
        names = " or ".join(one.name for one in expected)
        raise ProtocolError(
            f"found a PDU of type {kind:#04x}, expected {names}; the peer may not speak DICOM"
        )
    if length > longest:
        raise ProtocolError(f"found a PDU of {length} bytes, and the limit is {longest}")
    return Kind(kind), length
