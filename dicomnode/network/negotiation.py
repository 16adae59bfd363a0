"""Agreeing on an association, from either end (PS3.8 sections 9.3.2 to 9.3.4)."""

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

from pydicom import uid
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationVersionNameNotification,
    SCP_SCU_RoleSelectionNegotiation,
)
from pynetdicom.presentation import PresentationContext, build_context

from dicomnode.network import pdu
from dicomnode.network.commands import decode_text
from dicomnode.network.errors import NetworkError, ProtocolError
from dicomnode.network.link import Link
from dicomnode.network.part10 import IMPLEMENTATION_NAME, IMPLEMENTATION_UID, is_uid

Context = tuple[str, str]  # a SOP class and a transfer syntax

VERIFICATION = "1.2.840.10008.1.1"
COMMITMENT = "1.2.840.10008.1.20.1"
MAX_CONTEXTS = 128
FIXED_FIELDS = struct.Struct(">H2x16s16s32x")  # protocol version, called and calling AE titles

_APPLICATION_CONTEXT = uid.UID("1.2.840.10008.3.1.1.1")
_ITEM = struct.Struct(">BxH")  # type, length of the rest
_PROPOSED, _ANSWERED, _USER_INFORMATION, _MAX_LENGTH = 0x20, 0x21, 0x50, 0x51
_ABSTRACT_SYNTAX, _TRANSFER_SYNTAX, _ROLE = 0x30, 0x40, 0x54
_ACCEPTED, _CLASS_NOT_SUPPORTED, _SYNTAX_NOT_SUPPORTED = 0, 3, 4
_UNCOMPRESSED = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
)  # best first
LOSSLESS = (
    *_UNCOMPRESSED,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
)


class Rejection(Enum):
    """Result, source and reason (PS3.8 table 9-21)."""

    CALLING_AE = (1, 1, 3)
    CALLED_AE = (1, 1, 7)
    TRY_LATER = (2, 1, 1)
    TOO_MANY = (2, 3, 2)

    def encode(self) -> bytes:
        return pdu.HEADER.pack(pdu.Kind.ASSOCIATE_RJ, 4) + bytes((0, *self.value))


class Rejected(Exception):
    """A request that the node turns down. The message is for the administrator, not for the peer."""

    def __init__(self, rejection: Rejection, reason: str) -> None:
        super().__init__(reason)
        self.rejection = rejection


@dataclass(frozen=True)
class Rights:
    """What a peer that has been let in may do, beside C-ECHO."""

    store: bool
    report: bool  # on storage commitment

    def allow(self, sop_class: str) -> bool:
        if sop_class == COMMITMENT:
            return self.report
        return sop_class == VERIFICATION or (self.store and is_storage(sop_class))


@dataclass(frozen=True)
class Agreement:
    contexts: Mapping[int, Context]  # the accepted ones, by ID
    peer_max_pdu: int


def is_storage(sop_class: str) -> bool:
    """Private and unknown classes count as storage, so that a new kind of object jams no sender's queue."""
    keyword = uid.UID(sop_class).keyword
    if not keyword:
        return bool(sop_class)
    return "Storage" in keyword and not keyword.startswith("StorageCommitment")


def choose_syntax(offered: Sequence[str]) -> str:
    """Take the first lossless syntax, which is how the sender holds the object as a rule.

    Among uncompressed ones a change costs the sender nothing, and explicit VRs keep private tags readable.
    """
    lossless = [syntax for syntax in offered if syntax in LOSSLESS]
    if lossless and lossless[0] in _UNCOMPRESSED:
        return next(syntax for syntax in _UNCOMPRESSED if syntax in lossless)
    return (lossless or [syntax for syntax in offered if syntax == uid.JPEG2000MCLossless] or offered)[0]


def read_titles(fixed_fields: bytes) -> tuple[str, str]:
    """Return the called and the calling AE title. Some devices pad them with zeros instead of spaces."""
    _, called, calling = FIXED_FIELDS.unpack(fixed_fields)
    return decode_text(called.partition(b"\0")[0]), decode_text(calling.partition(b"\0")[0])


def accept(fixed_fields: bytes, items: bytes, max_pdu: int, rights: Rights) -> tuple[Agreement, bytes]:
    """Answer a request with an A-ASSOCIATE-AC PDU.

    Asynchronous windows, user identity, extended negotiation and any role but that of reporting on storage
    commitment go unanswered, which means the default for each (PS3.7 section D.3.3).
    """
    proposals, peer_max_pdu, roles = _split(items, _PROPOSED)
    if len(proposals) > MAX_CONTEXTS:
        raise ProtocolError(f"found {len(proposals)} presentation contexts, and DICOM allows {MAX_CONTEXTS}")
    contexts, answer = _answer(proposals, max_pdu, rights, rights.report and COMMITMENT in roles)
    body = b"\x00\x01" + fixed_fields[2:] + answer
    return Agreement(contexts, peer_max_pdu), pdu.HEADER.pack(pdu.Kind.ASSOCIATE_AC, len(body)) + body


def request(
    link: Link,
    called: str,
    calling: str,
    wanted: Collection[Context],
    max_pdu: int,
    received: Collection[str] = (),
) -> Agreement:
    """Propose each class and syntax as a context of its own, so that the peer answers for each.

    ``received`` are the classes that the peer is to send us, as it does for C-GET.
    """
    proposed = {2 * index + 1: context for index, context in enumerate(wanted)}
    primitive = _primitive(max_pdu, received)
    primitive.called_ae_title, primitive.calling_ae_title = called, calling
    primitive.presentation_context_definition_list = [_context(key, *one) for key, one in proposed.items()]
    link.write(A_ASSOCIATE_RQ(primitive).encode())

    kind, length = pdu.read_header(
        link, pdu.MAX_ASSOCIATE_LENGTH, pdu.Kind.ASSOCIATE_AC, pdu.Kind.ASSOCIATE_RJ
    )
    body = link.read(length)
    if kind is pdu.Kind.ASSOCIATE_RJ:
        raise NetworkError(
            f"it rejected the association from {calling} ({_rejection_reason(body)}); check both AE titles, "
            "and that it lists this node as a sender"
        )
    answers, peer_max_pdu, _ = _split(body[FIXED_FIELDS.size :], _ANSWERED)
    accepted = {}
    for encoded in answers:
        key, result, _, syntaxes = _read_context(encoded)
        if key in proposed and result == _ACCEPTED and syntaxes[:1] == [proposed[key][1]]:
            accepted[key] = proposed[key]
    return Agreement(accepted, peer_max_pdu)


@lru_cache(maxsize=16)
def _answer(
    proposals: tuple[bytes, ...], max_pdu: int, rights: Rights, grant_role: bool
) -> tuple[Mapping[int, Context], bytes]:
    """A sender proposes the same every time, and some open an association for each image: hence the cache."""
    primitive, accepted = _primitive(max_pdu, [COMMITMENT] if grant_role else []), {}
    for encoded in proposals:
        key, _, sop_class, offered = _read_context(encoded)
        if key % 2 == 0:
            raise ProtocolError(f"found presentation context ID {key}, expected an odd number")
        if sop_class == COMMITMENT:  # a report is read, not kept
            offered = [syntax for syntax in offered if syntax in _UNCOMPRESSED]
        syntax = choose_syntax(offered or [uid.ImplicitVRLittleEndian])
        context = _context(key, sop_class or VERIFICATION, syntax)
        if not rights.allow(sop_class):
            context.result = _CLASS_NOT_SUPPORTED
        elif not offered:
            context.result = _SYNTAX_NOT_SUPPORTED
        else:
            context.result = _ACCEPTED
            accepted[key] = (sop_class, str(syntax))
        primitive.presentation_context_definition_results_list.append(context)
    return accepted, A_ASSOCIATE_AC(primitive).encode()[pdu.HEADER.size + FIXED_FIELDS.size :]


def _primitive(max_pdu: int, provided: Collection[str]) -> A_ASSOCIATE:
    """``provided`` are the classes for which the caller is the SCP."""
    primitive = A_ASSOCIATE()
    primitive.application_context_name = _APPLICATION_CONTEXT
    primitive.maximum_length_received = max_pdu
    primitive.implementation_class_uid = uid.UID(IMPLEMENTATION_UID)
    name = ImplementationVersionNameNotification()
    name.implementation_version_name = IMPLEMENTATION_NAME
    primitive.user_information.append(name)
    for sop_class in provided:
        role = SCP_SCU_RoleSelectionNegotiation()
        role.sop_class_uid, role.scu_role, role.scp_role = uid.UID(sop_class), False, True
        primitive.user_information.append(role)
    return primitive


def _context(context_id: int, sop_class: str, syntax: str) -> PresentationContext:
    context = build_context(sop_class, syntax)
    context.context_id = context_id
    return context


def _items(encoded: bytes) -> Iterator[bytes]:
    offset = 0
    while offset + _ITEM.size <= len(encoded):
        start, offset = offset, offset + _ITEM.size + _ITEM.unpack_from(encoded, offset)[1]
        if offset > len(encoded):
            raise ProtocolError("found an item that runs past the end of the association PDU")
        yield encoded[start:offset]


def _split(encoded: bytes, context_type: int) -> tuple[tuple[bytes, ...], int, list[str]]:
    """Return the encoded contexts, the peer's maximum PDU length, and the classes that it would provide.

    pynetdicom's decoder is not used: one unknown item or odd version name makes it fail the whole request,
    and it logs the peer's text as it comes.
    """
    contexts, max_pdu, roles = [], 0, []
    for item in _items(encoded):
        if item[0] == context_type:
            contexts.append(item)
        elif item[0] == _USER_INFORMATION:
            subs = list(_items(item[_ITEM.size :]))
            max_pdu = int.from_bytes(
                next((sub[_ITEM.size :] for sub in subs if sub[0] == _MAX_LENGTH), b""), "big"
            )
            roles = [decode_text(sub[_ITEM.size + 2 : -2]) for sub in subs if sub[0] == _ROLE and sub[-1]]
    return tuple(contexts), max_pdu, roles


def _read_context(item: bytes) -> tuple[int, int, str, list[str]]:
    """Return the ID, the result, the SOP class and the transfer syntaxes. What is no UID is left out."""
    if len(item) < 8:
        raise ProtocolError("found a presentation context that is cut short")
    texts = ((sub[0], decode_text(sub[_ITEM.size :])) for sub in _items(item[8:]))
    uids = [(kind, text) for kind, text in texts if is_uid(text)]
    sop_class = next((text for kind, text in uids if kind == _ABSTRACT_SYNTAX), "")
    return item[4], item[6], sop_class, [text for kind, text in uids if kind == _TRANSFER_SYNTAX]


def _rejection_reason(body: bytes) -> str:
    rejection = A_ASSOCIATE_RJ()
    try:
        rejection.decode(bytes(pdu.HEADER.size) + body)
        return rejection.reason_str
    except (ValueError, struct.error):
        return "no known reason"
