"""The ``console:`` section."""

import ipaddress
import ssl
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, IPvAnyNetwork, model_validator

from dicomnode.settings.base import Duration, ExistingFile, Host, OneOrMany, Port, RelativePath, Section
from dicomnode.settings.document import Document
from dicomnode.settings.network import NodeTls
from dicomnode.settings.secrets import MissingSecret, Secret
from dicomnode.settings.validation import TopLevel, validate

LOGINS_FILE = "console-logins.json"


class ConsoleTls(Section):
    """HTTPS. With this section the console's port takes nothing unencrypted."""

    certificate: ExistingFile  # the console's certificate, then any intermediates, in PEM
    key: ExistingFile | None = None  # its private key, unless that is in the same file

    @model_validator(mode="after")
    def _usable(self) -> Self:
        self.context()
        return self

    def context(self) -> ssl.SSLContext:
        anonymous = NodeTls.model_construct(
            certificate=self.certificate, key=self.key, require_client_certificate=False
        )
        return anonymous.context()


class Console(Section):
    """The web console. Without this section the node opens no HTTP port."""

    host: Host = "127.0.0.1"  # the address to listen on; 0.0.0.0 for every network
    port: Port = 8080
    tls: ConsoleTls | None = None
    proxies: OneOrMany[IPvAnyNetwork] = ()  # reverse proxies whose X-Forwarded-For and -Proto are believed
    logins: RelativePath = Path(LOGINS_FILE)  # password hashes and the secret
    secret: Secret | None = None  # signs the CSRF tokens, in place of the secret in that file
    idle_timeout: Annotated[Duration, Field(gt=0)] = 1800  # a session ends after this long unused
    session_limit: Annotated[Duration, Field(gt=0)] = 12 * 3600  # and after this long in any case

    @property
    def url(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'https' if self.tls else 'http'}://{host}:{self.port}"

    def notes(self) -> list[str]:
        notes = []
        if not self.logins.exists():
            notes.append(
                f"the console has no logins in {self.logins}, so nobody gets in; "
                "make one with `dicomnode console add-user NAME --config FILE`"
            )
        if self.secret:
            try:
                self.secret.reveal()
            except MissingSecret as error:
                notes.append(f"nobody can log in to the console without its `secret`: {error}")
        if not (self.tls or self.proxies or is_loopback(self.host)):
            notes.append(
                f"the console listens on {self.host} without `tls`, "
                "so passwords and patient data cross the network unencrypted"
            )
        return notes


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class _OnlyConsole(TopLevel, extra="ignore"):
    console: Console | None = None


def console_of(file: Path) -> Console | None:
    """Read this section alone, so that a login can be made while another setting is wrong."""
    return validate(_OnlyConsole, Document(file)).console
