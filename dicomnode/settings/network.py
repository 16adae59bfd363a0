"""The sections that describe peers, TLS and the limits on what the node accepts."""

import ipaddress
import re
import ssl
from pathlib import Path
from typing import Annotated, Literal, NoReturn, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from dicomnode.settings.base import (
    AETitle,
    Duration,
    ExistingFile,
    Host,
    OneOrMany,
    Port,
    Seconds,
    Section,
    Size,
    one_of,
)

MIB = 1024 * 1024
_HOST = TypeAdapter[str](Host)

# What `transfer_syntax` can name. Each is lossless.
SYNTAXES = {
    "explicit": "1.2.840.10008.1.2.1",
    "implicit": "1.2.840.10008.1.2",
    "jpeg-lossless": "1.2.840.10008.1.2.4.70",
    "jpeg-ls": "1.2.840.10008.1.2.4.80",
    "jpeg-2000": "1.2.840.10008.1.2.4.90",
    "rle": "1.2.840.10008.1.2.5",
}


def _host_or_network(text: str) -> str:
    try:
        if "/" in text:
            return str(ipaddress.ip_network(text, strict=False))
        return _HOST.validate_python(text)
    except (ValueError, ValidationError):
        raise ValueError(
            "expected a host name, an IP address or a network range, such as ct1.example.org, 10.0.0.5 "
            "or 10.0.0.0/24, with no port and no wildcard"
        ) from None


def _pdu_length(size: int) -> int:
    if not 4096 <= size <= 64 * MIB:
        raise ValueError("expected a PDU length from 4KiB to 64MiB")
    return size


def _syntax_name(text: str) -> str:
    """Also takes the UID, and pydicom's keyword, such as JPEGLSLossless."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]|vr|little|endian|lossless|sv1", "", name.lower())

    for name, syntax in SYNTAXES.items():
        if text == syntax or (plain(text) == plain(name) and text.lower() != "jpeg"):
            return name
    raise ValueError(one_of(text, SYNTAXES, "a lossless transfer syntax"))


Timeout = Annotated[Seconds, Field(gt=0)]
Associations = Annotated[int, Field(ge=1, le=16)]
SyntaxName = Annotated[str, AfterValidator(_syntax_name), Field(examples=list(SYNTAXES))]


class Sender(Section):
    """A peer that may store images. Its AE title and its address must both match."""

    ae_title: AETitle
    # Host names, IP addresses or network ranges.
    host: Annotated[OneOrMany[Annotated[str, AfterValidator(_host_or_network)]], Field(min_length=1)]


class Limits(Section):
    """What the node accepts from senders. Each default lies well above real use."""

    # The longest PDU: announced to senders, who are aborted if they exceed it.
    max_pdu_size: Annotated[Size, AfterValidator(_pdu_length)] = MIB
    # The largest object, as it is encoded on the wire. A larger one is refused with status A700.
    max_object_size: Annotated[Size, Field(gt=0)] = 4096 * MIB
    # Associations open at once. One more is told to try again, unless a stalled one can make room.
    max_associations: Annotated[int, Field(ge=1)] = 64
    # The time from connecting to the end of the association request, with the TLS handshake.
    handshake_seconds: Timeout = 30
    # How long a sender may pause in the middle of an object.
    stall_seconds: Timeout = 60
    # How long an association may stay open with nothing to send.
    idle_seconds: Timeout = 300


def _no_passphrase() -> NoReturn:
    """Without this OpenSSL would wait for a passphrase on the terminal."""
    raise ValueError("expected a key with no passphrase, since the node runs unattended")


def _tls_context(
    protocol: int, certificate: Path | None, key: Path | None, ca: Path | None
) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # so that `ca` may be the peer's own certificate
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password=_no_passphrase)
    except OSError as error:
        raise ValueError(
            f"expected a readable PEM certificate in {certificate} and its private key in "
            f"{key or 'the same file'} ({error.strerror})"
        ) from None
    try:
        if ca:
            context.load_verify_locations(ca)
    except OSError as error:
        raise ValueError(f"expected readable PEM certificates in {ca} ({error.strerror})") from None
    return context


class NodeTls(Section):
    """TLS for the node's port. With this section the port takes nothing unencrypted."""

    certificate: ExistingFile  # the node's certificate, then any intermediates, in PEM
    key: ExistingFile | None = None  # its private key, unless that is in the same file
    ca: ExistingFile | None = None  # the authorities that sign senders' certificates, in PEM
    require_client_certificate: bool = True

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.require_client_certificate and not self.ca:
            raise ValueError(
                "expected `ca`, the authority that signs senders' certificates; if senders have none, "
                "set `require_client_certificate: false`"
            )
        self.context()
        return self

    def context(self) -> ssl.SSLContext:
        """Read the files afresh, so that a renewed certificate needs no restart."""
        context = _tls_context(ssl.PROTOCOL_TLS_SERVER, self.certificate, self.key, self.ca)
        context.verify_mode = ssl.CERT_REQUIRED if self.require_client_certificate else ssl.CERT_NONE
        return context


class DestinationTls(Section):
    """TLS towards a destination. Its certificate and its name are always verified."""

    ca: ExistingFile | None = None  # the authority that signs its certificate; by default the system's
    certificate: ExistingFile | None = None  # the client certificate that the node shows, in PEM
    key: ExistingFile | None = None  # its private key, unless that is in the same file
    server_name: Host | None = None  # the name in the destination's certificate, if it is not `host`

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.key and not self.certificate:
            raise ValueError("expected `certificate` beside `key`")
        self.context()
        return self

    def context(self) -> ssl.SSLContext:
        """Read the files afresh, so that a renewed certificate needs no restart."""
        context = _tls_context(ssl.PROTOCOL_TLS_CLIENT, self.certificate, self.key, self.ca)
        if not self.ca:
            context.load_default_certs()
        return context


def _method(value: object) -> object:
    return value.lower().removeprefix("c-") if isinstance(value, str) else value


class Commitment(Section):
    """Storage commitment: the node keeps each file until the destination confirms that it has it safe."""

    delay_seconds: Seconds = 5  # from storing to asking, for an archive that files images a little later
    keep_open_seconds: Seconds = 5  # how long the asking association stays open for the report
    wait: Annotated[Duration, Field(gt=0)] = 1800  # for the report, before the images are sent again
    tries: Annotated[int, Field(ge=1)] = 3  # then they are parked


class Destination(Section):
    """A DICOM peer that the node sends to, and can fetch from."""

    ae_title: AETitle
    host: Host
    port: Port
    # The node's own AE title towards this destination, if it is not `node.ae_title`.
    calling_ae_title: AETitle | None = None
    # A section, or `true` for the system's authorities and no client certificate.
    tls: DestinationTls | None = None
    # How many associations the node may open to it at once.
    associations: Associations = 3
    # How converted images are encoded for it, if it accepts that. Forwarded objects stay as they came.
    transfer_syntax: SyntaxName | None = None
    # A section, or `true` for the defaults.
    commitment: Commitment | None = None
    # How `fetch` takes images from it. `auto` tries C-GET, which needs nothing set up, and then C-MOVE.
    retrieve: Annotated[Literal["auto", "get", "move"], BeforeValidator(_method)] = "auto"
    # The time to connect, and then again to agree on an association.
    connect_seconds: Timeout = 20
    # How long it may pause while taking an object, and then take to answer.
    timeout_seconds: Timeout = 60

    @field_validator("tls", "commitment", mode="before")
    @classmethod
    def _switch(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str | bool):
            try:
                return {} if TypeAdapter(bool).validate_python(value) else None
            except ValidationError:
                keys = "ca, certificate and key" if info.field_name == "tls" else "wait and tries"
                raise ValueError(f"expected true, false, or a section with {keys}") from None
        return value

    def __str__(self) -> str:
        return f"{self.ae_title} at {self.host} port {self.port}"
