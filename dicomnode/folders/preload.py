"""Imported by the process that the local workers are forked from, so that torch is loaded only once."""

import atexit
import gc
import os
import signal
from importlib import import_module

_MODULES = ("dicomnode.converting.local", "dicomnode.folders.tasks", "dicomnode.cli")
_CHECK_SECONDS = 0.05


def _load() -> None:
    command = os.getppid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command ends us
    # It may turn out to have nothing to convert, and whoever reads its output would wait for this process.
    signal.signal(signal.SIGALRM, lambda *_: os.getppid() == command or os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, _CHECK_SECONDS, _CHECK_SECONDS)
    gc.disable()  # there is no garbage among torch's modules, and looking for it takes long
    for module in _MODULES:
        import_module(module)
    gc.freeze()
    gc.enable()
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    atexit.register(os._exit, 0)  # it holds nothing worth the time that torch takes to unload


_load()
