"""HTTP towards a web server. No message here quotes an address or a header, which may hold a secret."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import MaxRetryError

from dicomnode.network.errors import NetworkError, Unreachable
from dicomnode.settings.network import DestinationTls
from dicomnode.settings.pacs import WebPeer
from dicomnode.settings.secrets import MissingSecret

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CAUSES = {
    401: "check `user` and `password`, or `token`",
    403: "check `user` and `password`, or `token`, and what they are allowed to do",
    404: "check `url`",
    405: "check `url`",
}


def open_session(peer: WebPeer, url: str) -> requests.Session:
    """A session with the peer's login and certificates, and nothing from the environment but a proxy."""
    session = requests.Session()
    session.trust_env = False  # or ~/.netrc and REQUESTS_CA_BUNDLE would overrule the configuration
    if urlsplit(url).hostname not in _LOOPBACK:
        session.proxies = requests.utils.get_environ_proxies(url)
    session.max_redirects = 0  # a redirect turns POST into GET, whose success would pass for delivery
    tls = peer.tls or DestinationTls()
    session.verify = str(tls.ca or ssl.get_default_verify_paths().cafile or "") or True
    if tls.certificate:
        session.cert = (str(tls.certificate), str(tls.key or tls.certificate))
    try:
        if peer.user and peer.password:
            session.auth = (peer.user.encode(), peer.password.reveal().encode())  # type: ignore[assignment]
        if peer.token:
            session.headers["Authorization"] = f"Bearer {peer.token.reveal()}"
    except MissingSecret as error:
        raise Unreachable(str(error)) from None
    return session


@contextmanager
def explained(peer: WebPeer) -> Iterator[None]:
    """Turn the failures of a request into NetworkError, which is Unreachable if nothing can have arrived."""
    try:
        yield
    except requests.TooManyRedirects:
        raise Unreachable("it redirects to another address; put that one in `url`") from None
    except requests.exceptions.SSLError:
        raise Unreachable(
            "TLS failed; its certificate must be current, name its host and be signed by the authority in "
            "`tls.ca`, and it may want a client certificate"
        ) from None
    except requests.ReadTimeout:
        raise NetworkError(f"gave up after waiting {peer.timeout_seconds:g} s for its answer") from None
    except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError) as error:
        if error.args and isinstance(error.args[0], MaxRetryError):
            raise Unreachable("cannot connect; check that it is running, and its `url`") from None
        raise NetworkError("the connection was lost while waiting for its answer") from None
    except (OSError, ValueError) as error:
        raise Unreachable(
            f"the request could not be made ({type(error).__name__}); check `url` and `tls`"
        ) from None


def answered(code: int) -> str:
    """Without the server's own words, which may name a patient."""
    phrase = next((f" ({known.phrase})" for known in HTTPStatus if known == code), "")
    return f"it answered HTTP {code}{phrase}" + (f"; {_CAUSES[code]}" if code in _CAUSES else "")
