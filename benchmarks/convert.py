"""`dicomnode convert` on a folder, start-up and all, beside the engine alone in the same run.

The engine gets the same real 512 x 512 slices as arrays, already loaded and warm. Needs DICOMNODE_TEST_DATA.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.engine import median_seconds
from benchmarks.series import real_slices, write_series
from engine.inference import Engine
from engine.models.info import read_model_info
from engine.reading import read_slices
from engine.request import Request


def engine_rate(engine, matrix=512):
    """Slices a second."""
    sources = real_slices(matrix)
    conversion = Request.parse(engine.model, "sharp", None, None, None).plan(sources[0]).conversion
    count = max(8 * engine.batch_size * 512**2 // matrix**2, 2)
    slices = [read_slices(source)[0] for source in sources]
    chosen = [slices[number % len(slices)] for number in range(count)]
    hu, padding = (
        np.stack([one.hu for one in chosen]).astype(np.int16),
        np.stack([one.padding for one in chosen]),
    )
    return count / median_seconds(partial(engine.convert, hu, padding, slices[0].spacing, conversion), 3)


def command_seconds(*arguments, **options):
    """As an installed copy runs it: from compiled modules."""
    command = [sys.executable, "-m", "dicomnode", *map(str, arguments)]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    start = time.perf_counter()
    result = subprocess.run(command, env=environment, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return time.perf_counter() - start


def convert_seconds(home, count, *options):
    """Convert `home/source` into `home/out`."""
    os.sync()
    seconds = command_seconds("convert", home / "source", home / "out", "--to", "sharp", *options)
    assert len(list((home / "out").rglob("*.dcm"))) == count
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[1, 600, 2000])
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    engine = Engine(read_model_info(), options.device)
    print(f"on {engine.device}\n{'images':>7}{'seconds':>9}{'images/s':>10}{'engine alone':>14}{'ratio':>7}")
    for count in options.images:
        with tempfile.TemporaryDirectory() as folder:
            write_series(Path(folder, "source"), count)
            seconds = convert_seconds(Path(folder), count, "--device", options.device)
            alone = engine_rate(engine)
        print(
            f"{count:7}{seconds:9.1f}{count / seconds:10.1f}{alone:14.1f}{count / seconds / alone:7.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
