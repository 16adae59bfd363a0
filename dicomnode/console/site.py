"""What every request shares: the settings in use, the records, and what is kept between requests."""

import threading
from contextlib import AbstractContextManager
from typing import Annotated

from fastapi import Depends, Request
from sqlalchemy import Connection

from dicomnode.console.logins import Logins
from dicomnode.console.messages import Orders
from dicomnode.console.sessions import Sessions, Throttle
from dicomnode.console.slices import Renderer
from dicomnode.console.throughput import Throughput
from dicomnode.records import database
from dicomnode.records.folder import DataFolder
from dicomnode.settings.console import Console
from dicomnode.settings.model import Settings


class Site:
    def __init__(self, orders: Orders) -> None:
        self.orders = orders  # replaced when the node takes up an edit
        self.folder = DataFolder(orders.settings.node.data_dir)
        self.sessions = Sessions()
        self.throttle = Throttle()
        self.throughput = Throughput()
        self.renderer = Renderer()
        self.login_turn = threading.Lock()  # a hash takes 64 MiB, and parallel tries must each be counted
        self.dry_run_turn = threading.Lock()

    @property
    def settings(self) -> Settings:
        return self.orders.settings

    @property
    def console(self) -> Console:
        assert self.settings.console is not None
        return self.settings.console

    @property
    def logins(self) -> Logins:
        return Logins(self.console.logins)

    def reading(self) -> AbstractContextManager[Connection]:
        return database.reading(self.folder)


async def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


TheSite = Annotated[Site, Depends(site_of)]
