"""The command and the node on a real Ray cluster, whose machines come and go."""

import json
import os
import subprocess
import sys

import pytest

from dicomnode.cluster import address
from engine import convert_datasets
from engine.errors import DicomnodeError
from tests.support.cluster import Cluster
from tests.support.images import encoded, load, save, sibling
from tests.support.node import SHARPEN, Node, made_from, make_series
from tests.support.peers import scripted_pacs, wait_until


@pytest.mark.timeout(600)
def test_convert_loses_nothing_when_one_of_two_workers_is_killed(ct, tmp_path):
    sources = [sibling(one) for one in load(ct, count=2)] + make_series(70)
    damaged = make_series(2)
    files = save(tmp_path / "src", *sources[:2])
    for number, image in enumerate([*sources[2:], *damaged]):
        image.PixelData = image.PixelData[:500] if image is damaged[1] else image.PixelData
        image.save_as(files[0].with_name(f"small{number:03}"), enforce_file_format=True)
    command = [sys.executable, "-m", "dicomnode", "convert", tmp_path / "src", tmp_path / "out", "--to=sharp"]
    with Cluster() as cluster:
        cluster.start_head()
        cluster.hold("doomed")
        for name in ("doomed", "other"):
            cluster.start_worker(name)
        command += ["--json", "--cluster", cluster.address]
        with subprocess.Popen(command, env=os.environ | cluster.environment, stdout=subprocess.PIPE) as run:
            try:
                wait_until(lambda: run.poll() is not None or len(cluster.have_converted()) == 2, "both", 300)
                wait_until(lambda: list(tmp_path.glob("out/*/*")), "the first images", 300)
                assert (run.poll(), cluster.outside()) == (None, [])
                cluster.kill("doomed")
                events = [json.loads(line) for line in run.communicate(timeout=300)[0].splitlines()]
            finally:
                run.kill()
        assert cluster.outside() == []

    assert events[-1] == {"event": "summary", "series": 2, "images": 72, "skipped": 0, "failed": 1}
    assert events[-2]["file"].endswith("small071")
    assert "500 bytes of pixel data" in events[-2]["reason"]
    here = {encoded(image) for image in convert_datasets(sources, to="sharp", device="cpu")}
    assert {file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file()} == here


@pytest.mark.timeout(600)
def test_the_node_holds_work_while_the_cluster_is_away_and_uses_its_gpus(tmp_path):
    rules = [SHARPEN | {"convert_to": ["sharp", {"beta": 0.5}]}]
    images, later = make_series(20), make_series(3)
    with (
        Cluster() as cluster,
        scripted_pacs() as pacs,
        Node(
            tmp_path, {"pacs": pacs.port}, cluster.environment, rules, cluster=cluster.address, device="auto"
        ) as node,
    ):

        def waits(why):
            return node.wait_for(lambda: any(why in problem for problem in node.status()["problems"]), why)

        node.push(images)
        waits("does not answer")
        cluster.start_head()
        waits("has no worker")
        cluster.start_worker("gpu", gpus=1)  # declared only: what is tested is that the tasks ask for it
        node.settle(300)
        assert node.status()["problems"] == []
        assert (cluster.have_converted(), cluster.outside()) == ({"gpu": "1"}, [])

        cluster.kill("gpu")  # or it would go on converting for a moment without its head
        cluster.kill("head")
        node.push(later)
        waits("the Ray cluster at")
        node.wait_for(lambda: node.status()["work"]["images_to_convert"] == 6)
        assert not node.audit("failed", "interrupted")

    here = [
        *convert_datasets(images, to="sharp", device="cpu"),
        *convert_datasets(images, beta=0.5, device="cpu"),
    ]
    delivered = made_from(pacs.offered, images)
    assert len(delivered) == 40
    assert {(one.SOPInstanceUID, one.PixelData) for one in delivered} == {
        (one.SOPInstanceUID, one.PixelData) for one in here
    }


def test_without_the_extra_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(DicomnodeError, match=r'pip install "\.\[ray\]"'):
        address.require_ray("head:6379")


@pytest.mark.parametrize("written", ["local", "", "head", "http://head:8265", "head:70000"])
def test_an_address_that_would_start_a_cluster_or_name_none_is_refused(written):
    with pytest.raises(ValueError, match="HOST:6379"):
        address.checked_address(written)


def test_a_gpu_is_named_by_its_place_among_the_visible_ones():
    gpu_name = pytest.importorskip("dicomnode.cluster.task").gpu_name
    assert (gpu_name("3", "2,3"), gpu_name("3", None)) == ("cuda:1", "cuda:3")
