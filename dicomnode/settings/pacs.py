"""The sections for the other kinds of destination, for fetching from an archive, and for the webhook."""

from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from dicomnode.rules.hours import Hours
from dicomnode.settings.base import Duration, Mistake, OneOrMany, RelativePath, Section, one_of
from dicomnode.settings.network import Associations, Destination, DestinationTls, SyntaxName, Timeout
from dicomnode.settings.secrets import MissingSecret, Secret

_DURATION = TypeAdapter[float](Duration)
_FIRST_CT = date(1971, 1, 1)


def web_address(url: str) -> str:
    """No message quotes the address, which may hold a secret."""
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in url
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("found no web address; expected one such as https://pacs.example.org/dicom-web")
    if parts.username is not None:
        raise ValueError("found a user or password inside the address; expected them under their own keys")
    return url


def _service_address(url: str) -> str:
    if set(web_address(url)) & set("?#"):
        raise ValueError("found ? or # in the address; expected the root of the service, and a `token` apart")
    return url.rstrip("/").removesuffix("/studies")


class WebPeer(Section):
    """How the node proves itself to a web server, and checks the server."""

    user: str | None = None
    password: Secret | None = None
    token: Secret | None = None  # sent as `Authorization: Bearer`
    tls: DestinationTls | None = None  # by default an https address is checked with the usual authorities
    timeout_seconds: Timeout = 60

    @model_validator(mode="after")
    def _one_login(self) -> Self:
        if (self.user is None) != (self.password is None) or (self.user and self.token):
            raise ValueError("found half a login, or two; expected `user` with `password`, or `token`")
        if self.tls and self.tls.server_name:
            raise ValueError("found `tls.server_name`; expected the name in the certificate in `url` instead")
        return self


class WebDestination(WebPeer):
    """A DICOMweb server that takes STOW-RS."""

    url: Annotated[str, AfterValidator(_service_address)]  # the root of the service, without /studies
    transfer_syntax: SyntaxName | None = None
    associations: Associations = 3  # requests at once

    @model_validator(mode="after")
    def _encrypted(self) -> Self:
        if self.tls and not self.url.lower().startswith("https"):
            raise ValueError("found `tls` with an http address, which is not encrypted; expected https")
        return self

    def __str__(self) -> str:
        return self.url


class FolderDestination(Section):
    """A folder that gets DICOM files."""

    folder: RelativePath
    transfer_syntax: SyntaxName | None = None

    @property
    def associations(self) -> int:
        return 1

    def __str__(self) -> str:
        return f"the folder {self.folder}"


def _kind(value: object) -> str:
    keys = value.__dict__ if isinstance(value, Section) else value if isinstance(value, dict) else {}
    if "ae_title" in keys:
        return "(dicom)"
    return "(web)" if "url" in keys else "(folder)" if "folder" in keys else "(dicom)"


AnyDestination = Annotated[
    Annotated[Destination, Tag("(dicom)")]
    | Annotated[WebDestination, Tag("(web)")]
    | Annotated[FolderDestination, Tag("(folder)")],
    Discriminator(_kind),
]


def first_day(since: str, today: date) -> date:
    """Read a date, or a time back from today such as 7d."""
    try:
        day = date.fromisoformat(since.strip())
    except ValueError:
        try:
            day = (datetime.combine(today, datetime.min.time()) - timedelta(0, _seconds(since))).date()
        except (ValidationError, OverflowError):
            raise ValueError("expected a date such as 2026-03-01, or a time back such as 7d") from None
    if day < _FIRST_CT:
        raise ValueError(f"expected a date from {_FIRST_CT.year} on")
    return day


def _seconds(text: str) -> float:
    return _DURATION.validate_python(text)


def _since(text: str) -> str:
    first_day(text, date.today())
    return text


def _hours(value: object) -> Hours:
    return value if isinstance(value, Hours) else Hours.parse(str(value))


class ScheduledFetch(Section):
    """A search that runs once each day, and whose studies are fetched only within its hours."""

    source: str  # a DICOM destination
    since: Annotated[str, AfterValidator(_since)]  # a date, or a time back from each run such as 7d
    hours: Annotated[Hours, PlainValidator(_hours, json_schema_input_type=str)]


class Fetch(Section):
    """Taking earlier studies from an archive."""

    images_per_second: Annotated[float, Field(gt=0)] | None = None  # by default, as fast as they convert
    schedule: OneOrMany[ScheduledFetch] = ()


class Webhook(WebPeer):
    """A web address that is told of failures, and of destinations that go down or come back."""

    url: Secret  # chat services put their secret in the address
    timeout_seconds: Timeout = 10

    @model_validator(mode="before")
    @classmethod
    def _section(cls, value: object) -> object:
        if isinstance(value, str):
            raise ValueError("found text alone; expected the address under `url`, as in {url: ...}")
        return value

    @model_validator(mode="after")
    def _address(self) -> Self:
        if self.url.text is not None:
            web_address(self.url.reveal())
        return self


def not_a_source(name: str, destinations: Mapping[str, AnyDestination]) -> str | None:
    """What was expected instead, if studies cannot be fetched from the destination of this name."""
    sources = [key for key, destination in destinations.items() if isinstance(destination, Destination)]
    return None if name in sources else one_of(name, sources, "a destination that has an ae_title")


def check_sources(fetch: Fetch, destinations: Mapping[str, AnyDestination]) -> None:
    for index, entry in enumerate(fetch.schedule):
        if expected := not_a_source(entry.source, destinations):
            raise Mistake(expected, "fetch", "schedule", index, "source")


def notes(destinations: Mapping[str, AnyDestination], webhook: Webhook | None) -> list[str]:
    """The secrets that this process cannot read."""
    sections = {f"destination {name}": one for name, one in destinations.items()} | {"the webhook": webhook}
    found = []
    for name, section in sections.items():
        for key, value in section or ():
            try:
                if isinstance(value, Secret):
                    value.reveal()
            except MissingSecret as error:
                found.append(f"{name} has no {key} here: {error}")
    return found
