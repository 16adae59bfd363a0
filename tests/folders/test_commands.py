import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from tests.support import images
from tests.support.images import load, save
from tests.support.peers import wait_until

COMMAND = [sys.executable, "-m", "dicomnode"]


def run(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True)


def test_every_odd_file_is_converted_or_listed(ct, tmp_path):
    result = run("convert", ct / "odd", tmp_path, "--to", "sharp")
    assert (result.returncode, result.stderr) == (0, "")
    assert all(folder.name in result.stdout for folder in (ct / "odd").iterdir())
    assert result.stdout.endswith("5 images converted in 3 series; 18 skipped, 0 failed.\n")
    assert len(list(tmp_path.rglob("*.dcm"))) == 5


def test_a_failure_exits_with_1_and_json_stays_clean_beside_the_progress_bar(ct, tmp_path):
    save(tmp_path / "src", images.truncated(*load(ct)), *load(ct, "test/siemens-a0002/B40f"))
    screen, terminal = pty.openpty()
    arguments = [*COMMAND, "convert", tmp_path / "src", tmp_path / "out", "--beta", "0.3", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=terminal, env=environment) as process:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how a terminal says that it has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
        events = [json.loads(line)["event"] for line in process.stdout]
    os.close(screen)
    assert (process.returncode, events) == (1, ["failed", "converted", "summary"])
    assert b"Converting" in shown


def test_nothing_converted_exits_with_1(ct, tmp_path):
    result = run("convert", ct / "test/ge-e0005/STANDARD", tmp_path / "out", "--to=soft", "--body-part=Spine")
    assert result.returncode == 1
    assert "and 17 more in its folder: its kernel" in result.stdout
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("odd", [], "--to"),
        ("odd", ["--beta", "1.5"], "from 0 (sharp) to 1 (soft)"),
        ("nowhere", ["--to", "sharp"], "does not exist"),
        ("odd", ["--to", "sharp", "--model", "absent"], "cannot read the model file"),
        ("odd", ["--to", "sharp", "--device", "tpu"], "expected auto, cpu"),
        ("odd", ["--to", "sharp", "--cluster", "local"], "expected the address of a Ray cluster"),
    ],
)
def test_mistakes_get_a_message(ct, tmp_path, source, options, message):
    result = run("convert", ct / source, tmp_path, *options)
    assert result.returncode != 0
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_an_interrupted_run_leaves_no_series_or_process_and_resumes(ct, tmp_path):
    source = images.resized(*load(ct), 384, 384)
    save(tmp_path / "src", *(images.sibling(source, InstanceNumber=number) for number in range(160)))
    arguments = ["convert", tmp_path / "src", tmp_path / "out", "--to=sharp", "--workers=2", "--json"]

    def finished():
        return [file for file in tmp_path.glob("out/*/*") if not file.suffix]

    def ended(child):
        with suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    for stop, code in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 128 + signal.SIGTERM)):
        earlier = len(finished())
        with subprocess.Popen([*COMMAND, *arguments]) as process:
            wait_until(lambda earlier=earlier: len(finished()) > earlier, timeout=120)
            children = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(stop)
        wait_until(lambda children=children: all(map(ended, children)))
        assert (process.returncode, list(tmp_path.rglob("*.dcm"))) == (code, [])

    kept = {file.name: file.stat().st_mtime_ns for file in finished()}
    series = json.loads(run(*arguments).stdout.splitlines()[0])
    assert (series["images"], series["images_kept"]) == (160, len(kept))
    written = {file.stem: file.stat().st_mtime_ns for file in tmp_path.glob("out/*/*.dcm")}
    assert len(written) == len(list(tmp_path.glob("out/*/*"))) == 160
    assert kept.items() <= written.items()
