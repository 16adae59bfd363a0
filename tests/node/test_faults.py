"""Crashes, damaged images, a full disk, a changed clock, and restarts."""

import copy
import resource
from datetime import datetime, timedelta
from pathlib import Path

import psutil
import pytest
from pydicom.uid import generate_uid

from benchmarks.faults import run_kills
from dicomnode.records.folder import DataFolder
from tests.support.images import load, sibling, with_codestream
from tests.support.needs import missing
from tests.support.node import SHARPEN, Node, made_from, make_series
from tests.support.peers import echoscu, scripted_pacs


def files_of(node):
    return {path for folder in (node.folder.images, node.folder.converted) for path in folder.rglob("*.dcm")}


def test_seeded_kills_lose_nothing(tmp_path):
    tally = run_kills(tmp_path, kills=5, seed=1)
    assert tally.acknowledged > 0
    assert (tally.lost, tally.ambiguous, tally.stray_files) == (0, 0, 0)


def test_a_series_with_a_truncated_image_is_held_until_a_resend_repairs_it(node, pacs):
    images, other = make_series(40), make_series()
    damaged = copy.deepcopy(images)
    damaged[37].PixelData = damaged[37].PixelData[:500]
    node.run(damaged + other)
    assert pacs.offered == made_from(pacs.offered, other) != []
    assert "500 bytes of pixel data" in node.flags(images)["failed"]
    assert node.audit("failed", of=images)[0]["sop_uid"] == images[37].SOPInstanceUID

    node.run([images[37]])
    derived = made_from(pacs.offered, images)
    assert (len(derived), len({image.SeriesInstanceUID for image in derived})) == (40, 1)
    assert node.flags(images) == {}


def test_a_dismissed_series_is_judged_anew_when_it_comes_again(node, pacs):
    images = make_series()
    damaged = copy.deepcopy(images)
    damaged[0].PixelData = b"\0\0"
    node.run(damaged)
    node.command("dismiss", "--series", images[0].SeriesInstanceUID)
    assert node.flags(images) == {}
    node.run(images)
    assert len(pacs.offered) == 3


def test_a_series_that_always_crashes_the_worker_is_held_while_the_rest_go_on(node, pacs, ct):
    (source,) = load(ct, "odd/same-image-jpeg-lossless")
    sound = sibling(source, SeriesInstanceUID=generate_uid(), Manufacturer="GE", ConvolutionKernel="STANDARD")
    fatal = with_codestream(sound, lambda frame: frame[:11] + b"\0" + frame[12:])  # GDCM aborts on this
    node.push([fatal], options=["-xs"])
    other = make_series()
    node.run(other)
    assert "3 times in a row" in node.flags([fatal])["failed"]
    assert pacs.stored == made_from(pacs.stored, other) != []
    node.run([sound], options=["-xs"])
    assert len(made_from(pacs.stored, [sound])) == 1
    assert node.flags([sound]) == {}


def test_retry_converts_a_failed_series_once_the_cause_is_gone(node, pacs):
    images = make_series(1, SeriesDescription="TRAP-FAIL")
    node.run(images)
    assert "failed" in node.flags(images)
    (node.home / "gate").touch()
    assert "1 conversion" in node.command("retry", "--series", images[0].SeriesInstanceUID).stdout
    node.settle()
    assert len(pacs.stored) == 1


def test_a_worker_that_runs_out_of_memory_tries_again(node, pacs):
    images = make_series(SeriesDescription="TRAP-MEMORY")
    node.run(images)
    assert "MemoryError" in node.audit("interrupted", of=images)[0]["detail"]["reason"]
    assert len(pacs.stored) == 3


def test_a_worker_that_hangs_while_starting_is_replaced(node, pacs):
    node.run(make_series(1))
    (node.home / "gate-start").touch()
    node.kill_child("worker")
    node.run(make_series())
    assert "the worker died (it stopped making progress)" in node.log.read_text()
    assert len(pacs.stored) == 4


def test_a_large_series_yields_to_an_urgent_one_and_to_a_small_one(node, pacs):
    node.edit(rules=[SHARPEN | {"name": "urgent", "when": {"description": "stroke"}, "priority": 5}, SHARPEN])
    size = 20 * psutil.cpu_count() + 100  # more than the worker is given at once
    large, small = make_series(size * 2, SeriesDescription="TRAP-WAIT"), make_series(2)
    urgent = make_series(4, SeriesDescription="stroke")
    first_row = node.status()["audit_rows"]
    node.push(large)
    node.push(small + urgent)
    node.wait_for(lambda: node.audit("complete", of=urgent))
    (node.home / "gate").touch()
    node.settle()
    order = [row["series_uid"] for row in node.audit("converted") if row["id"] > first_row]
    assert order.index(urgent[0].SeriesInstanceUID) < order.index(small[0].SeriesInstanceUID) < 2 * size


def test_a_job_waits_for_its_hours(node, pacs):
    now = datetime.now()
    later = f"{now + timedelta(hours=3):%H:%M}-{now + timedelta(hours=4):%H:%M}"
    present = f"{now - timedelta(hours=2):%H:%M}-{now + timedelta(hours=2):%H:%M}"
    night = SHARPEN | {"name": "night", "when": {"description": "night"}, "hours": later}
    node.edit(rules=[night, SHARPEN | {"hours": present}])
    waiting, other = make_series(1, SeriesDescription="night"), make_series()
    node.push(waiting + other)
    node.wait_for(lambda: len(pacs.stored) == 3)
    assert not node.audit("converted", of=waiting)
    assert node.status()["work"]["jobs_with_hours"] == 1
    node.edit(rules=[SHARPEN])
    node.command("retry", "--rerun", "--series", waiting[0].SeriesInstanceUID)
    node.settle()
    assert len(made_from(pacs.stored, waiting)) == 1


def test_retention_removes_what_is_finished_and_keeps_the_audit_and_undelivered_work(node, pacs):
    delivered, skipped, parked = make_series(), make_series(ConvolutionKernel="ODD"), make_series()
    node.run(delivered + skipped)
    finished = files_of(node)
    pacs.answer = 0xA900
    node.run(parked)
    undelivered = files_of(node) - finished
    node.edit(node={"retention": "0s"})
    node.wait_for(lambda: node.audit("removed", of=delivered) and node.audit("removed", of=skipped))
    assert len(undelivered) == 6
    assert undelivered <= files_of(node)
    assert len(node.audit("received", "converted", "sent", of=delivered)) == 9
    series_uid = delivered[0].SeriesInstanceUID
    assert "send the series" in node.command("retry", "--rerun", "--series", series_uid, check=False).stderr

    node.edit(node={"retention": "1d"})
    pacs.answer = 0
    node.run(delivered)  # still known as a resend
    assert len(made_from(pacs.offered, delivered)) == 3
    node.command("retry", "--rerun", "--series", series_uid)
    node.command("retry", "--series", parked[0].SeriesInstanceUID)
    node.settle()
    assert (len(made_from(pacs.stored, delivered)), len(made_from(pacs.stored, parked))) == (6, 3)


def test_a_disk_that_is_nearly_full_gets_a700_and_keeps_undelivered_work(node, pacs):
    delivered, waiting, refused = make_series(), make_series(), make_series()
    node.run(delivered)
    pacs.answer = 0xA700
    node.push(waiting)
    node.wait_for(lambda: node.audit("failed", of=waiting))
    node.edit(node={"min_free_space": "1000TB"})
    assert "OutOfResources" in node.push(refused, options=["-v"], check=False).stdout
    node.wait_for(lambda: node.audit("removed", of=delivered))
    assert "A700" in node.status()["problems"][0]
    assert "must stay free" in node.audit("refused")[-1]["detail"]["reason"]
    pacs.answer = 0
    node.settle()
    assert len(made_from(pacs.stored, waiting)) == 3
    node.edit(node={"min_free_space": "1MB"})
    node.run(refused)
    assert len(made_from(pacs.stored, refused)) == 3


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
@pytest.mark.parametrize("role", ["receiver", "worker", "node"])
def test_writes_that_fail_lose_nothing_and_go_on_when_there_is_room(node, pacs, role):
    """A limit on file size fails each write as a full disk does."""
    node.run(make_series(1))
    images, processes, seen = make_series(), node.status()["processes"], len(node.log.read_text())
    noticed = {
        "receiver": lambda: "(status A700)" in node.log.read_text()[seen:],
        "worker": lambda: "waits for disk space" in node.log.read_text()[seen:],
        "node": lambda: not psutil.pid_exists(processes["worker"]),  # it cannot write its log either
    }
    usual = resource.prlimit(processes[role], resource.RLIMIT_FSIZE)
    resource.prlimit(processes[role], resource.RLIMIT_FSIZE, (1000, usual[1]))
    try:
        acknowledged = node.push(images, check=False).returncode == 0
        node.wait_for(noticed[role])
    finally:
        resource.prlimit(processes[role], resource.RLIMIT_FSIZE, usual)
    assert acknowledged == (role != "receiver")
    if not acknowledged:
        node.push(images)
    node.settle()
    assert len(made_from(pacs.offered, images)) == 3
    assert not list(node.folder.inbox.iterdir())


def test_a_second_node_on_the_same_folder_refuses_to_start(node):
    second = node.command("serve", check=False)
    assert second.returncode == 1
    assert f"another node (process {node.process.pid})" in second.stderr
    echoscu(node.port)


def test_an_engine_that_cannot_start_is_a_problem_and_images_are_still_kept(pacs, tmp_path):
    with Node(tmp_path, {"pacs": pacs.port}, device="cuda:99") as node:
        node.push(make_series())
        assert "cuda:99" in node.wait_for(lambda: node.status()["problems"])[0]
        node.wait_for(lambda: node.status()["work"]["images_to_convert"] == 3)


def test_a_port_that_is_taken_is_a_plain_error(pacs, tmp_path):
    result = Node(tmp_path, {"pacs": pacs.port}, port=pacs.port).command("serve", check=False)
    assert result.returncode == 1
    assert f"port {pacs.port}" in result.stderr
    assert "Traceback" not in result.stderr


def test_sigterm_stops_cleanly_and_deadlines_outlast_the_restart(node, pacs):
    node.edit(node={"quiet_seconds": 3600})
    patient = make_series()
    node.push(patient)
    node.wait_for(lambda: len(node.audit("converted", of=patient)) == 3)
    node.edit(node={"quiet_seconds": 4})
    hasty = make_series()
    node.push(hasty)
    node.command("pause", "--destination", "pacs")
    children = psutil.Process(node.process.pid).children()
    assert node.stop() == 0
    assert not any(child.is_running() for child in children)
    assert node.audit()[-1]["event"] == "stopped"
    assert "not running" in node.command("status").stdout
    assert "not running" in node.command("retry").stdout

    node.start()
    node.wait_for(lambda: node.outbox("pacs")["pending"] == 3)
    assert not pacs.offered  # a pause outlasts it too
    node.command("resume", "--destination", "pacs")
    node.wait_for(lambda: len(made_from(pacs.stored, hasty)) == 3)
    assert not made_from(pacs.offered, patient)
    node.edit(node={"quiet_seconds": 0.2})
    node.run(patient[:1])
    assert len(made_from(pacs.offered, patient)) == 3


def test_a_lost_database_is_rebuilt_from_the_images_as_the_manual_says(pacs, tmp_path):
    delivered, parked = make_series(), make_series()
    with Node(tmp_path, {"pacs": pacs.port}) as node:
        node.run(delivered)
        pacs.answer = 0xA900
        node.run(parked)
        node.stop()
        first = {image.SOPInstanceUID: image for image in pacs.offered}
        pacs.stored.clear()
        pacs.answer = 0
        for path in node.folder.root.glob("node.db*"):
            path.unlink()
        assert "there is no node.db" in node.command("serve", check=False).stderr

        old = node.folder.root.rename(tmp_path / "old")
        node.command("model", "use", DataFolder(old).model(DataFolder(old).chosen_hash()))
        for path in (*old.glob("inbox/*"), *old.glob("images/*")):
            path.rename(node.folder.inbox / path.name)
        node.start().settle()
        assert len(first) == 6
        assert {image.SOPInstanceUID: image for image in pacs.stored} == first
        assert set(node.flags(delivered)) == set(node.flags(parked)) == {"gaps"}
        assert {row["peer"] for row in node.audit("received")} == {"CT1"}


def test_a_clock_change_moves_no_deadline_and_stops_nothing(tmp_path):
    library = next(Path("/usr/lib").glob("**/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        missing("needs libfaketime (Debian: faketime)")
    offset = tmp_path / "offset"
    offset.write_text("+0")
    environment = {
        "LD_PRELOAD": str(library),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
    }
    with (
        scripted_pacs() as pacs,
        Node(tmp_path, {"pacs": pacs.port}, environment, aborted_quiet_seconds=3600) as node,
    ):
        waiting = make_series()
        node.push(waiting, options=["--abort"])
        node.push(make_series())
        for count, jump in enumerate(("+400d", "-400d"), 1):
            node.wait_for(lambda count=count: len(pacs.stored) == 3 * count)
            offset.write_text(jump)
            node.wait_for(lambda count=count: len(node.audit("clock")) == count)
            node.push(make_series())
        node.wait_for(lambda: len(pacs.stored) == 9)
        assert not made_from(pacs.offered, waiting)
        assert not node.audit("removed")
        node.command("audit", "verify")
