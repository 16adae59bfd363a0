import socket
from contextlib import ExitStack

import pytest

from tests.support.peers import HOST, make_certificates
from tests.support.wire import RawPeer, receiving, small_object


@pytest.fixture
def node(tmp_path):
    with receiving(tmp_path / "received") as receiver:
        yield receiver


@pytest.fixture
def connect(node):
    """Open raw connections to the node, which are closed after the test."""
    with ExitStack() as stack:

        def open_one(source=HOST):
            connection = socket.create_connection((HOST, node.port), source_address=(source, 0))
            return RawPeer(stack.enter_context(connection))

        yield open_one


@pytest.fixture
def image(tmp_path):
    return small_object(tmp_path)


@pytest.fixture
def series(ct):
    return sorted((ct / "train/ge-e0001/STANDARD").iterdir())


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("trusted"))


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("strangers"))
