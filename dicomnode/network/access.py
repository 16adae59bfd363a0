"""Who may open an association."""

import ipaddress
import socket
from collections.abc import Sequence
from contextlib import suppress

from dicomnode.network.negotiation import Rejected, Rejection, Rights
from dicomnode.settings.network import Destination, Sender
from dicomnode.text import printable


def plain_address(address: str) -> str:
    """Drop an IPv6 zone, and the IPv6 form in which a socket on ``::`` shows its IPv4 peers."""
    parsed = ipaddress.ip_address(address.partition("%")[0])
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def check_access(
    senders: Sequence[Sender],
    reporters: Sequence[Destination],
    own_ae: str,
    called_ae: str,
    calling_ae: str,
    address: str,
) -> Rights:
    """Raise Rejected for a stranger. A destination that is no sender may only report on commitment."""
    try:
        _check_sender(senders, own_ae, called_ae, calling_ae, address)
    except Rejected:
        for one in reporters:
            with suppress(Rejected):
                listed = [Sender(ae_title=one.ae_title, host=(one.host,))]
                _check_sender(listed, one.calling_ae_title or own_ae, called_ae, calling_ae, address)
                return Rights(store=False, report=True)
        raise
    return Rights(store=True, report=bool(reporters))  # an archive may report from another address or title


def _check_sender(
    senders: Sequence[Sender], own_ae: str, called_ae: str, calling_ae: str, address: str
) -> None:
    """Raise Rejected unless a listed sender is calling this node from its listed address."""
    hosts = [host for sender in senders if sender.ae_title == calling_ae for host in sender.host]
    if not hosts:
        raise Rejected(
            Rejection.CALLING_AE,
            f"the calling AE title '{printable(calling_ae)}' is not under `senders` (letter case counts)",
        )
    _check_address(hosts, calling_ae, address)
    if called_ae != own_ae:
        raise Rejected(
            Rejection.CALLED_AE,
            f"it called the AE title '{printable(called_ae)}', and this node is '{own_ae}'",
        )


def _check_address(hosts: list[str], calling_ae: str, address: str) -> None:
    names, unresolved = [], []
    for host in hosts:
        try:
            if ipaddress.ip_address(address) in ipaddress.ip_network(host):
                return
        except ValueError:
            names.append(host)
    # Names are looked up forwards, each time: a reverse look-up is in the hands of whoever holds the address.
    for name in names:
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            unresolved.append(name)
            continue
        if any(plain_address(str(entry[4][0])) == address for entry in found):
            return
    reason = f"'{calling_ae}' called from {address}, and `senders` lists it at {', '.join(hosts)}"
    if unresolved:
        raise Rejected(Rejection.TRY_LATER, f"{reason}; no address was found for {', '.join(unresolved)}")
    raise Rejected(Rejection.CALLING_AE, reason)
