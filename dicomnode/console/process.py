"""The console's process. It follows the node's settings, and nothing here can stop the node."""

import asyncio
import logging
import socket
import threading
from queue import Empty, SimpleQueue

import uvicorn

from dicomnode.console.app import create_app
from dicomnode.console.messages import CannotServe, Orders, Serving
from dicomnode.console.site import Site
from dicomnode.service.child import Link

_RETRY_SECONDS = 5
_STOP_SECONDS = 1


class Server(uvicorn.Server):
    """Serves on a thread of its own from the moment it is made. Raises if it cannot listen."""

    def __init__(self, site: Site) -> None:
        console = site.console
        tls = console.tls.context() if console.tls else None
        family, *_, address = socket.getaddrinfo(console.host, console.port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # each connection inherits it
        config = uvicorn.Config(
            create_app(site),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level=logging.ERROR,  # below this, anyone who reaches the port could fill the log
            access_log=False,
            server_header=False,
            date_header=False,
            proxy_headers=bool(console.proxies),
            forwarded_allow_ips=list(map(str, console.proxies)),
            timeout_graceful_shutdown=_STOP_SECONDS,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self.run, args=([listener],), daemon=True)
        self._thread.start()

    async def main_loop(self) -> None:
        """Sleep until stopped, where uvicorn would wake ten times a second."""
        await asyncio.to_thread(self._stop.wait)

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(3 * _STOP_SECONDS)


def run(link: Link) -> None:
    news: SimpleQueue[Orders | None] = SimpleQueue()
    threading.Thread(target=_relay, args=(link, news), daemon=True).start()
    if (orders := news.get()) is None:
        return
    site, server = Site(orders), None
    while orders is not None and orders.settings.console is not None:
        before, site.orders = site.console, orders
        if server is not None and site.console != before:
            server.stop()
            server = None
        server = server or _start(site, link)
        try:
            orders = news.get(timeout=None if server else _RETRY_SECONDS)
        except Empty:
            continue


def _relay(link: Link, news: "SimpleQueue[Orders | None]") -> None:
    for orders in link:
        news.put(orders)
    news.put(None)


def _start(site: Site, link: Link) -> Server | None:
    try:
        server = Server(site)
    except (OSError, ValueError) as error:
        link.send(
            CannotServe(
                f"the console cannot listen on {site.console.url} ({error}); "
                "expected a free console.port and an address of this machine in console.host"
            )
        )
        return None
    link.send(Serving(site.console.url))
    return server
