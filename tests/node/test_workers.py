"""Several workers, as a machine with several GPUs has them."""

import os
import signal

from engine import convert_datasets
from tests.support.node import SHARPEN, Node, make_series
from tests.support.peers import scripted_pacs


def test_two_workers_share_a_series_with_two_targets_and_one_may_die(tmp_path):
    images, rules = (
        make_series(8 * min(4 * os.cpu_count(), 32) + 20),
        [SHARPEN | {"convert_to": ["sharp", {"beta": 0.5}]}],
    )
    with scripted_pacs() as pacs, Node(tmp_path, {"pacs": pacs.port}, rules=rules, workers=2) as node:
        node.wait_for(lambda: node.status()["processes"].get("worker 2"))
        first = node.status()["processes"]["worker"]
        os.kill(first, signal.SIGSTOP)  # it keeps the chunks that it is given, and the other does the rest
        node.push(images)
        node.wait_for(lambda: node.audit("converted") and node.audit("complete"))
        assert not pacs.offered
        node.kill_child("worker")
        node.settle()
    here = [
        *convert_datasets(images, to="sharp", device="cpu"),
        *convert_datasets(images, beta=0.5, device="cpu"),
    ]
    assert sorted((one.SOPInstanceUID, one.PixelData) for one in pacs.offered) == sorted(
        (one.SOPInstanceUID, one.PixelData) for one in here
    )
