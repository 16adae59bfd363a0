"""Starting a node costs seconds, so most tests share one, and each leaves it as it found it."""

import pytest

from tests.support.node import Node
from tests.support.peers import scripted_pacs

# Faults for the worker, set off by a word in the file that it opens.
TRAPS = """
import os, signal, sys, time

def trap(event, arguments):
    if event == "open" and str(arguments[0]).endswith(".safetensors") and os.path.exists(GATE + "-start"):
        os.unlink(GATE + "-start")
        if signal.alarm(0):  # whatever time the worker allows itself is cut short
            signal.alarm(1)
        time.sleep(3600)
    if event == "open" and "/images/" in str(arguments[0]) and arguments[1] is not None:
        descriptor = os.open(arguments[0], os.O_RDONLY)
        start = os.read(descriptor, 4096)
        os.close(descriptor)
        if b"TRAP-FAIL" in start and not os.path.exists(GATE):
            raise sys.modules["engine.errors"].DicomnodeError("a trap")
        if b"TRAP-MEMORY" in start and not os.path.exists(GATE):
            os.close(os.open(GATE, os.O_CREAT))
            raise MemoryError
        while b"TRAP-WAIT" in start and not os.path.exists(GATE):
            time.sleep(0.01)

if "dicomnode.jobs.worker" in sys.orig_argv:
    GATE = os.path.join(os.path.dirname(__file__), "gate")
    sys.addaudithook(trap)
"""


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    home = tmp_path_factory.mktemp("site")
    (home / "sitecustomize.py").write_text(TRAPS)
    with scripted_pacs() as pacs, Node(home, {"pacs": pacs.port}, {"PYTHONPATH": str(home)}) as node:
        yield node, pacs


@pytest.fixture
def pacs(site):
    pacs = site[1]
    pacs.offered.clear()
    pacs.stored.clear()
    return pacs


@pytest.fixture
def node(site, pacs):
    node = site[0]
    if node.process.poll() is not None:
        node.start()
    yield node
    pacs.answer = 0
    if node.process.poll() is not None:
        node.start()
    if node.settings != node.first_settings:
        node.settings = node.first_settings
        node.edit()
    node.settle()
    (node.home / "gate").unlink(missing_ok=True)
