"""DICOMweb STOW-RS (PS3.18 section 10.5), one object to a request so that each has its own outcome."""

import secrets
from contextlib import suppress
from typing import cast
from urllib.parse import urlsplit

import requests
from dicomweb_client.web import DICOMwebClient

from dicomnode.network import http
from dicomnode.network.errors import NetworkError, Unreachable, Unsendable
from dicomnode.network.link import Stop
from dicomnode.network.outgoing import UNCOMPRESSED, Carrier, Parcel
from dicomnode.network.status import PROCESSING_FAILURE, SUCCESS, Result, classify
from dicomnode.settings.pacs import WebDestination

_JSON = "application/dicom+json"
_FAILED, _STORED, _FAILURE_REASON, _WARNING_REASON = "00081198", "00081199", "00081197", "00081196"
_SYNTAX_NOT_SUPPORTED, _COERCED = 0xC122, 0xB000
_ABOUT_THE_OBJECT = (400, 409, 413, 415, 422)


class _Client(DICOMwebClient):
    """``store_instances`` encodes each object anew, and hides the answer. This posts a file as it is."""

    def __init__(self, destination: WebDestination) -> None:
        parts = urlsplit(destination.url)
        self.session = http.open_session(destination, destination.url)
        self.session.headers["Accept"] = _JSON
        super().__init__(parts.geturl(), self.session, chunk_size=2**62, timeout=destination.timeout_seconds)
        self.host = parts.netloc  # the Host header, from which it would drop the port
        self.set_http_retry_params(retry=False)  # the outbox does that

    def store_file(self, content: bytes) -> requests.Response:
        kind = f'multipart/related; type="application/dicom"; boundary="{secrets.token_hex(16)}"'
        body = self._encode_multipart_message([content], kind)
        try:
            response: requests.Response = self._http_post(
                f"{self.base_url}/studies", body, {"Content-Type": kind}
            )
        except requests.HTTPError as error:
            return cast(requests.Response, error.response)
        return response


def check(destination: WebDestination) -> None:
    """Search for a study that cannot exist: that tries the address and the login, with no patient data."""
    client = _Client(destination)
    with client.session, http.explained(destination):
        address = f"{destination.url}/studies?StudyInstanceUID=2.25.0&limit=1"
        response = client.session.get(address, timeout=destination.timeout_seconds)
    if response.status_code in (405, 501):  # it stores, and does not search
        return
    if not response.ok:
        raise NetworkError(http.answered(response.status_code))
    _expect_dicom(response)


class WebCarrier(Carrier):
    def __init__(self, destination: WebDestination, stop: Stop | None) -> None:
        super().__init__(str(destination), destination.transfer_syntax, stop)
        self._destination = destination
        self._client: _Client | None = None
        self._refused: set[tuple[str, str]] = set()  # classes and syntaxes that it took only uncompressed

    def close(self) -> None:
        if self._client:
            self._client.session.close()
        super().close()

    def _store(self, parcel: Parcel) -> tuple[int, str]:
        """There is no negotiation, so a syntax that the server turns down is followed by the next."""
        sop_class, start = parcel.meta.sop_class_uid, parcel.stream.tell()
        left = [syntax for syntax in parcel.syntaxes if (sop_class, syntax) not in self._refused]
        tried = set()
        while True:
            parcel.stream.seek(start)
            meta, dataset = self._encoded(parcel, left)
            response = self._post(b"".join([meta.encode(), *dataset]))
            status = _status(response)
            unsupported = response.status_code == 415 or status == _SYNTAX_NOT_SUPPORTED
            if not unsupported or meta.transfer_syntax_uid == UNCOMPRESSED[0]:
                break
            tried.add((sop_class, meta.transfer_syntax_uid))
            left.remove(meta.transfer_syntax_uid)
        if status is None:
            raise Unsendable(f"{self.name}: {http.answered(response.status_code)}")
        if status == SUCCESS:
            self._refused |= tried
        return status, ""

    def _post(self, content: bytes) -> requests.Response:
        self._client = self._client or _Client(self._destination)
        with http.explained(self._destination):
            return self._client.store_file(content)


def _status(response: requests.Response) -> int | None:
    """The DICOM status of the one object, or None if it was refused with none."""
    code = response.status_code
    if code not in (200, 202, *_ABOUT_THE_OBJECT):
        raise (NetworkError if code >= 500 or code < 300 else Unreachable)(http.answered(code))
    if (failure := _reason(response, _FAILED, _FAILURE_REASON, PROCESSING_FAILURE)) is not None:
        return PROCESSING_FAILURE if failure == SUCCESS else failure
    if not response.ok:
        return None
    _expect_dicom(response)
    warning = _reason(response, _STORED, _WARNING_REASON, SUCCESS)
    if warning is None and code == 202:
        raise NetworkError(f"{http.answered(code)}, and did not list the object as stored")
    if not warning:
        return SUCCESS
    return warning if classify(warning) is Result.WARNING else _COERCED


def _reason(response: requests.Response, sequence: str, reason: str, default: int) -> int | None:
    """The reason given in the first item of a sequence of the answer. None if there is no item."""
    found = None
    with suppress(ValueError, LookupError, TypeError):
        item = response.json()[sequence]["Value"][0]
        found = default
        found = int(item[reason]["Value"][0])
    return found


def _expect_dicom(response: requests.Response) -> None:
    """A login page or a catch-all route also answers 200."""
    kind = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if response.content and kind not in (
        _JSON,
        "application/json",
        "application/dicom+xml",
        "application/xml",
    ):
        raise Unreachable("it answered with something other than DICOM, such as a login page; check `url`")
