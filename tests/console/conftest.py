"""One real node with its console. Most tests use a second console on its folder, in this process."""

import numpy as np
import pytest

from dicomnode.console.logins import Logins
from dicomnode.console.sessions import Sessions, Throttle
from dicomnode.settings.console import LOGINS_FILE
from tests.support.console import PASSWORD, RULES, Client, cheap_hashes, console_on
from tests.support.node import Node, make_series
from tests.support.peers import free_port, scripted_pacs


@pytest.fixture(scope="session")
def console_node(tmp_path_factory):
    home = tmp_path_factory.mktemp("console")
    with scripted_pacs() as pacs:
        node = Node(home, {"pacs": pacs.port, "away": free_port()}, rules=RULES)
        node.settings["console"] = {"host": "127.0.0.1", "port": free_port()}
        node._write()
        with cheap_hashes():
            Logins(home / LOGINS_FILE).add("alice", PASSWORD)
        with node:
            yield node, pacs


@pytest.fixture
def node(console_node):
    return console_node[0]


@pytest.fixture
def pacs(console_node):
    yield console_node[1]
    console_node[1].answer = 0


@pytest.fixture(scope="session")
def shared_site(console_node):
    with console_on(console_node[0].config) as site:
        yield site


@pytest.fixture
def site(shared_site):
    shared_site.throttle, shared_site.sessions = Throttle(), Sessions()
    with cheap_hashes():
        yield shared_site


@pytest.fixture
def stranger(site):
    with Client(site.console.url) as client:
        yield client


@pytest.fixture
def alice(site):
    with Client(site.console.url) as client:
        yield client.with_token()


@pytest.fixture(scope="session")
def chest(console_node):
    """Five slices, delivered. Each is 100 HU denser than the one before, and they came in reverse."""
    images = make_series(
        5, size=64, AccessionNumber="ACC-CHEST", PatientID="ID-CHEST", StudyDate="20190304", PatientSex="F"
    )
    for index, image in enumerate(images):
        image.PixelData = (image.pixel_array + np.int16(100 * index - 100)).tobytes()
    console_node[0].run(images[::-1])
    return images
