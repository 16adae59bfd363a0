"""``dicomnode convert`` as a user runs it, and the cost of an image outside the engine.

Needs DICOMNODE_TEST_DATA. Run as ``python -m benchmarks.convert``.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pydicom

from engine.models.info import read_model_info
from engine.pipeline import convert_images
from engine.reading import read_dataset
from engine.request import Request

ENCODINGS = ("implicit", "big-endian", "deflate", "rle", "jpeg-lossless", "jpeg-ls", "jpeg2000")
RUNS = (("implicit", 1), ("implicit", 300), ("implicit", 1500), ("jpeg-lossless", 300), ("jpeg2000", 300))


def handling_ms(file, repeats=50):
    """CPU time to read, judge, decode, build and encode one image, with the network left out."""
    model = read_model_info()
    passthrough = SimpleNamespace(model=model, batch_size=8, convert=lambda hu, *_: hu)
    plan = Request.parse(model, "sharp", None, None, None).plan(read_dataset(file))
    start = time.process_time()
    for _ in convert_images(passthrough, (read_dataset(file) for _ in range(repeats)), plan):
        pass
    return (time.process_time() - start) / repeats * 1000


def command(file, count):
    """Seconds and the peak of resident MiB, over all its processes, for a series of copies of one image."""
    with tempfile.TemporaryDirectory() as scratch:
        source, out = Path(scratch, "source"), Path(scratch, "out")
        source.mkdir()
        dataset = pydicom.dcmread(file)
        for number in range(count):
            dataset.SOPInstanceUID, dataset.InstanceNumber = pydicom.uid.generate_uid(), number
            dataset.save_as(source / str(number))
        arguments = [sys.executable, "-m", "dicomnode", "convert", source, out, "--to", "sharp"]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(arguments, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children())))
                process.wait(0.25)
        seconds = time.perf_counter() - start
        if len(list(out.rglob("*.dcm"))) != count:
            sys.exit("the command did not convert every image")
    return seconds, peak / 2**20


def main():
    if "DICOMNODE_TEST_DATA" not in os.environ:
        sys.exit("set DICOMNODE_TEST_DATA to the folder that holds ct/")
    odd = Path(os.environ["DICOMNODE_TEST_DATA"], "ct", "odd")
    files = {name: odd / f"same-image-{name}" / "001.dcm" for name in ENCODINGS}
    print(f"{'512 x 512 source':18}CPU ms an image outside the engine")
    for name, file in files.items():
        print(f"{name:18}{handling_ms(file):6.1f}")
    print(f"\n{'dicomnode convert':18}{'images':>7}{'seconds':>9}{'images/s':>10}{'peak MiB':>10}")
    for name, count in RUNS:
        seconds, peak = command(files[name], count)
        print(f"{name:18}{count:7}{seconds:9.1f}{count / seconds:10.1f}{peak:10.0f}")


if __name__ == "__main__":
    main()
