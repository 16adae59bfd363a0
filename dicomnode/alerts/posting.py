"""Posting an alert to the webhook."""

from dicomnode.alerts.messages import Alert
from dicomnode.network import http
from dicomnode.network.errors import Declined, NetworkError
from dicomnode.settings.pacs import Webhook, web_address
from dicomnode.settings.secrets import MissingSecret

_ABOUT_THE_ALERT = (400, 413, 415, 422)


def post(webhook: Webhook, alert: Alert) -> None:
    """Raise Declined if the server will never take this alert, and NetworkError if it may later."""
    try:
        url = web_address(webhook.url.reveal())
    except (MissingSecret, ValueError) as error:
        raise NetworkError(f"its `url` cannot be used: {error}") from None
    with http.open_session(webhook, url) as session, http.explained(webhook):
        response = session.post(url, json=alert, timeout=webhook.timeout_seconds, stream=True)
        response.close()  # its body is of no use, and could be endless
    if not response.ok:
        code = response.status_code
        raise (Declined if code in _ABOUT_THE_ALERT else NetworkError)(http.answered(code))
