"""Every command and interface, on small and large inputs: python -m benchmarks.commands [PART ...]

Conversions are set against the engine alone on the same matrix, in the same run; the rest against Python
starting and doing nothing. Needs DICOMNODE_TEST_DATA and DCMTK, and 1.1 GB of disk for each 1,000 images.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import pydicom

from benchmarks.convert import command_seconds, convert_seconds, engine_rate
from benchmarks.network import timed
from benchmarks.node import delivery_seconds
from benchmarks.series import write_series
from dicomnode.console.logins import Logins
from dicomnode.settings.console import LOGINS_FILE
from engine import convert_array, convert_datasets
from engine.inference import Engine
from engine.models.info import read_model_info
from tests.support.console import PASSWORD, Client
from tests.support.needs import ct_folder
from tests.support.node import SHARPEN, Node
from tests.support.peers import HOST, free_port, storescp

INPUTS = (  # images, matrix, encoding
    (1, 512, None),
    (100, 768, None),
    (60, 1024, None),
    (200, 512, "JPEG lossless"),
    (120, 512, "JPEG 2000"),
    (200, 512, "multi-frame"),
)
PROPOSALS = {"JPEG lossless": ["-xs"], "JPEG 2000": ["-xv"], "multi-frame": ["--required"]}
RULES, IDLE_SECONDS, TRAINING_STEPS = 200, 5, (2, 12)


@cache
def alone(matrix):
    return engine_rate(Engine(read_model_info()), matrix)


@cache
def python_seconds():
    return min(timed(subprocess.run, [sys.executable, "-c", ""]) for _ in range(3))


def show(what, seconds):
    print(f"{what:<52}{seconds:8.3f}{seconds / python_seconds():8.1f} x Python's start", flush=True)


def show_rate(what, seconds, count, matrix=512, encoding=None):
    label = f"{what}, {count} of {matrix}{f', {encoding}' if encoding else ''}"
    print(f"{label:<52}{seconds:8.3f}{count / seconds / alone(matrix):8.2f} of the engine's rate", flush=True)


def folders(home, large):
    for count, matrix, encoding in (*INPUTS, (large, 512, None)):
        shutil.rmtree(home / "folder", ignore_errors=True)
        write_series(home / "folder/source", count, matrix=matrix, encoding=encoding)
        show_rate("convert", convert_seconds(home / "folder", count), count, matrix, encoding)
    show_rate("convert again, all kept", convert_seconds(home / "folder", large), large)
    shutil.rmtree(home / "folder")


def python(home):
    datasets = [pydicom.dcmread(file) for file in write_series(home / "api", 100)]
    hu = np.stack([one.pixel_array + int(one.RescaleIntercept) for one in datasets])
    arrays = partial(convert_array, spacing_mm=datasets[0].PixelSpacing, source="ge:STANDARD", to="LUNG")
    show_rate("convert_array, first call", timed(arrays, hu[:1]), 1)
    for count in (1, len(datasets)):
        show_rate("convert_array", timed(arrays, hu[:count]), count)
        show_rate("convert_datasets", timed(list, convert_datasets(datasets[:count], to="sharp")), count)


def node(home):
    """With a console, and rules of which only the last matches."""
    others = [SHARPEN | {"name": f"r{n}", "when": {"description": f"protocol{n}x"}} for n in range(RULES - 1)]
    with storescp(home / "pacs") as pacs:
        served = Node(
            home / "node", {"pacs": pacs.port}, rules=[*others, SHARPEN], quiet_seconds=0.1, device="auto"
        )
        served.settings["console"] = {"host": HOST, "port": free_port()}
        served._write()
        Logins(served.home / LOGINS_FILE).add("alice", PASSWORD)
        start = time.perf_counter()
        with served:
            show(f"serve with {RULES} rules, until it listens", time.perf_counter() - start)
            served.wait_for(lambda: served.status()["device"])
            show("serve, until it can convert", time.perf_counter() - start)
            for number, (count, matrix, encoding) in enumerate(INPUTS):
                files = write_series(home / f"push{number}", count, matrix=matrix, encoding=encoding)
                seconds = delivery_seconds(
                    served.port, "KERNELNODE", files, pacs, count, PROPOSALS.get(encoding, ())
                )
                show_rate("node", seconds, count, matrix, encoding)
                served.settle()
            idle(served)
            config = ("--config", served.config)
            for line in (
                "status",
                "audit",
                "audit verify",
                "rules check",
                "echo",
                "retry",
                "model",
                "self-check",
            ):
                show(line, command_seconds(*line.split(), *config))
            show("rules explain, 200 files", command_seconds("rules", "explain", home / "push3", *config))
            console(served, pydicom.dcmread(files[0], stop_before_pixels=True))


def idle(served):
    main = psutil.Process(served.process.pid)
    processes = [main, *main.children(recursive=True)]
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(IDLE_SECONDS)
    spent = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    print(f"{f'idle node, {len(processes)} processes':<60}{100 * spent / IDLE_SECONDS:8.1f} % of a core")


def console(served, image):
    with Client(f"http://{HOST}:{served.settings['console']['port']}") as client:
        client.with_token()
        for page in ("/metrics", "/api/overview", "/api/rules"):
            show(f"console, {page}", timed(lambda page=page: client.get(page).raise_for_status()))
        show("console, search and timeline", timed(client.history, [image]))
        stack = client.get(f"/api/series/{client.series([image])['id']}").json()
        show("console, first slice at a new beta", timed(client.pixels, stack, 0, 0.3))
        show("console, next slice", timed(client.pixels, stack, 1, 0.3))


def tools(home):
    pairs = ct_folder() / "train/siemens-a0002"
    for line in (["--help"], ["kernels"], ["init", home / "site"]):
        show(line[0], command_seconds(*line))
    show("evaluate, 10 pairs", command_seconds("evaluate", pairs))
    few, more = (
        command_seconds("train", "--pairs", pairs, "--steps", steps, "--out", home / f"{steps}.safetensors")
        for steps in TRAINING_STEPS
    )
    show(f"train, {TRAINING_STEPS[0]} steps", few)
    show("train, each further step", (more - few) / (TRAINING_STEPS[1] - TRAINING_STEPS[0]))


def main():
    parts = {part.__name__: part for part in (tools, python, node, folders)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--images", type=int, default=5000, help="in the largest folder")
    options = parser.parse_args()
    parts["folders"] = partial(folders, large=options.images)
    command_seconds("--help")  # compiles the modules, as installing does
    print(f"{'seconds':>60}")
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
