"""One Orthanc and one node serve all these tests, and each test leaves them as it found them."""

from pathlib import Path

import pytest

from tests.support.archives import archive, web_server
from tests.support.needs import missing
from tests.support.node import Node
from tests.support.peers import HOST, orthanc

DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.add_marker(pytest.mark.xdist_group("pacs"))


@pytest.fixture(scope="session")
def real_pacs(tmp_path_factory):
    if not DICOMWEB.exists():
        missing("needs Orthanc's DICOMweb plug-in (Debian: orthanc-dicomweb)")
    with orthanc(tmp_path_factory.mktemp("orthanc"), Plugins=[str(DICOMWEB)], SyncStorageArea=False) as peer:
        peer.url = f"http://{HOST}:{peer.http_port}/dicom-web"
        yield peer


@pytest.fixture
def pacs(real_pacs):
    real_pacs.request("/tools/bulk-delete", {"Resources": real_pacs.get("/patients")})
    return real_pacs


@pytest.fixture(scope="session")
def shared_node(tmp_path_factory, real_pacs):
    with Node(tmp_path_factory.mktemp("site"), {"pacs": real_pacs.port}) as node:
        yield node


@pytest.fixture
def node(shared_node, pacs):
    node = shared_node
    pacs.introduce(node.port)
    yield node
    if node.process.poll() is not None:
        node.start()
    if node.settings != node.first_settings:
        node.settings = node.first_settings
        node.edit()
    node.settle()


@pytest.fixture
def careless():
    with archive() as peer:
        yield peer


@pytest.fixture
def server():
    with web_server() as site:
        yield site
