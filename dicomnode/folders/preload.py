"""Imported by the process that the local workers are forked from, so that torch is loaded only once."""

import atexit
import gc
import os
import signal
from importlib import import_module

signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command ends us
gc.disable()  # looking for garbage among torch's modules would be a fifth of the time that they take to load
for module in ("dicomnode.converting.local", "dicomnode.folders.tasks", "dicomnode.cli"):
    import_module(module)
gc.freeze()
gc.enable()
atexit.register(os._exit, 0)  # it holds nothing worth the time that torch takes to unload
