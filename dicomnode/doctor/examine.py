"""All the checks of one configuration file, in the order in which a node needs them."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dicomnode.cluster.address import require_ray
from dicomnode.console.logins import Logins
from dicomnode.doctor import machine
from dicomnode.doctor.finding import Finding, attempt
from dicomnode.records.folder import DataFolder
from dicomnode.records.status import read_status
from dicomnode.sending.checks import check_destination
from dicomnode.settings import Settings, SettingsError, load_settings
from engine.errors import DicomnodeError
from engine.kernels.repertoire import Repertoire

_PEERS_AT_ONCE = 16


def examine(config: Path) -> Iterator[Finding]:
    try:
        settings = load_settings(config)
    except SettingsError as error:
        yield from (Finding("configuration", "failed", line) for line in str(error).splitlines())
        yield attempt("codecs", machine.codecs)
        return
    yield Finding("configuration", "ok", f"{config} is valid")
    yield from (Finding("configuration", "warning", note) for note in settings.notes())
    with ThreadPoolExecutor(_PEERS_AT_ONCE) as pool:  # a peer that is down takes its whole timeout
        peers = [
            pool.submit(
                attempt, f"destination {name}", partial(check_destination, to, settings.node.ae_title)
            )
            for name, to in settings.destinations.items()
        ]
        peers += [
            pool.submit(attempt, f"sender {sender.ae_title}", partial(_resolve, sender.host))
            for sender in settings.senders
        ]
        yield from _this_machine(settings)
        yield from (peer.result() for peer in peers)


def _this_machine(settings: Settings) -> Iterator[Finding]:
    node, console, folder = settings.node, settings.console, DataFolder(settings.node.data_dir)
    yield (disk := machine.disk(node))
    try:
        process = folder.claimant()
        problems = read_status(folder)["problems"] if process else []
    except (DicomnodeError, OSError) as error:
        yield Finding("node", "warning" if disk.state == "failed" else "failed", str(error))
    else:
        running = process is not None
        yield Finding("node", "ok", f"running as process {process}" if running else "not running")
        yield from (Finding("node", "warning", problem) for problem in problems)
        yield attempt("DICOM port", partial(machine.port, "node", node.host, node.port, running=running))
        if console:
            yield attempt("console port", partial(_console_port, settings, running))
    if console and console.logins.exists():
        yield attempt("console logins", partial(_logins, console.logins))
    yield attempt("codecs", machine.codecs)
    if node.cluster:
        yield attempt("cluster", partial(_cluster, node.cluster))
    used = [Repertoire(settings.model, settings.catalogue), *(rule.repertoire for rule in settings.rules)]
    yield from machine.device_and_models(node.device, list({one.model.hash: one for one in used}.values()))


def _console_port(settings: Settings, running: bool) -> str:
    node, console = settings.node, settings.console
    assert console is not None
    if console.port == node.port and (console.host == node.host or "0.0.0.0" in (console.host, node.host)):
        raise DicomnodeError(f"console.port and node.port are both {node.port}; expected two ports")
    return machine.port("console", console.host, console.port, running=running)


def _logins(file: Path) -> str:
    if not (names := Logins(file).names()):
        raise DicomnodeError(f"{file} has no users; make one with `dicomnode console add-user`")
    return ", ".join(names)


def _cluster(address: str) -> str:
    require_ray(address)
    return f"Ray is installed; {address} itself is not contacted"


def _resolve(hosts: tuple[str, ...]) -> str:
    for host in hosts:
        try:
            socket.getaddrinfo(host.partition("/")[0], None)
        except OSError as error:
            raise DicomnodeError(
                f"the name {host} has no address ({error.strerror}), so this sender would be refused"
            ) from None
    return f"may send from {', '.join(hosts)}"
