"""The node's side of the console's process, which runs while the configuration has a ``console`` section."""

import logging
from functools import partial
from pathlib import Path

from dicomnode.console.messages import CannotServe, Orders, Serving
from dicomnode.service.children import Child, Exited, Post
from dicomnode.settings import Settings

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 2


class ConsoleProcess:
    def __init__(self, config: Path, claim: int, post: Post) -> None:
        self.child = Child("dicomnode.console.process", claim, lambda news: post(partial(self._hear, news)))
        self.url: str | None = None
        self.problem: str | None = None
        self._config = config
        self._told: Settings | None = None
        self._dismissed = False  # it has been asked to end

    def follow(self, settings: Settings) -> None:
        if settings.console is None:
            self._dismissed, self.url, self.problem = True, None, None
            self.child.send(None)
            return
        if self.child.due:
            self.child.start()
            self._told, self._dismissed = None, False
        if settings is not self._told:
            self._told = settings
            self.child.send(Orders(self._config, settings))

    def stop(self) -> None:
        self._dismissed = True
        self.child.stop(_PATIENCE_SECONDS)

    def _hear(self, message: object) -> None:
        match message:
            case Serving(url):
                self.url, self.problem = url, None
                self.child.trust()
                log.info("the console is at %s", url)
            case CannotServe(reason):
                if reason != self.problem:
                    log.error("%s", reason)
                self.url, self.problem = None, reason
            case Exited():
                self.url = None
                self.child.forget()
                if not self._dismissed:
                    self.problem = f"the console died ({message}); the log may say why"
                    log.warning("the console died (%s); starting another", message)
