"""A real node in a process of its own, and small CT series to send to it."""

import copy
import io
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout, suppress
from unittest.mock import patch

import numpy as np
import psutil
import pydicom
import yaml
from pydicom import Dataset, FileMetaDataset, uid

from dicomnode.cli import main
from dicomnode.network.scu import send
from dicomnode.records.database import reading
from dicomnode.records.folder import DataFolder
from dicomnode.records.search import Filters, search
from dicomnode.records.status import read_status
from dicomnode.settings.network import Destination
from tests.support.peers import HOST, free_port, storescu, wait_until

PATIENT_NAME = "Zzyzx^Quillon"
SHARPEN = {"name": "sharpen", "convert_to": ["sharp"], "send_to": ["pacs"]}


def make_series(count=3, *, size=32, seed=0, **attributes):
    """Axial chest slices from a GE scanner with the STANDARD kernel, 1 mm apart."""
    shared = {
        "SOPClassUID": uid.CTImageStorage,
        "StudyInstanceUID": uid.generate_uid(),
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "PatientName": PATIENT_NAME,
        "PatientID": "P0001",
        "AccessionNumber": "A0001",
        "Modality": "CT",
        "Manufacturer": "GE MEDICAL SYSTEMS",
        "ConvolutionKernel": "STANDARD",
        "BodyPartExamined": "CHEST",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "SeriesNumber": 2,
        "SliceThickness": 1,
        "PixelSpacing": [0.7, 0.7],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "RescaleIntercept": -1024,
        "RescaleSlope": 1,
    }
    random = np.random.default_rng(seed)
    series = []
    for index in range(count):
        image = Dataset()
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        image.update(
            shared | {"InstanceNumber": index + 1, "ImagePositionPatient": [0, 0, index]} | attributes
        )
        image.set_pixel_data(random.integers(900, 1100, (size, size), dtype=np.int16), "MONOCHROME2", 16)
        series.append(image)
    return series


def corrected(images):
    images = copy.deepcopy(images)
    for image in images:
        image.PatientID, image.PatientName = "RIGHT", "Right^Person"
    return images


def save(images, folder):
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        pydicom.dcmwrite(folder / f"{index:05}.dcm", image, enforce_file_format=True)
    return sorted(folder.iterdir())


def source_uid(derived):
    return derived.SourceImageSequence[0].ReferencedSOPInstanceUID


def made_from(datasets, sources):
    """Those of the datasets that were derived from the sources."""
    wanted = {source.SOPInstanceUID for source in sources}
    return [one for one in list(datasets) if "SourceImageSequence" in one and source_uid(one) in wanted]


def at(port, **keys):
    """A destination's section."""
    return {"ae_title": "PACS", "host": HOST, "port": port, **keys}


class Node:
    """Keywords are keys of the `node:` section."""

    def __init__(self, home, destinations, environment=None, rules=(SHARPEN,), **node):
        home.mkdir(parents=True, exist_ok=True)
        self.home, self.config, self.log = home, home / "node.yaml", home / "node.log"
        self.folder = DataFolder(home / "data")
        self.port = free_port()
        self.process = None
        self.environment = environment or {}
        self._pushes = 0
        quick = {
            "quiet_seconds": 0.2,
            "retry_seconds": 0.1,
            "max_retry_seconds": 0.4,
            "min_free_space": "50MB",
        }
        self.settings = {
            "node": {"port": self.port, "device": "cpu", **quick, **node},
            "senders": [{"ae_title": title, "host": HOST} for title in ("CT1", "PACS")],
            "destinations": {name: at(port) for name, port in destinations.items()},
            "rules": list(rules),
        }
        self.first_settings = self.settings
        self._write()

    def _write(self):
        draft = self.config.with_suffix(".new")
        draft.write_text(yaml.safe_dump(json.loads(json.dumps(self.settings))))
        draft.rename(self.config)

    def edit(self, **sections):
        """Change the file of a running node, and wait until it is in use. `node` is merged."""
        before = len(self.audit("settings"))
        self.settings = self.settings | sections | {"node": self.settings["node"] | sections.get("node", {})}
        self._write()
        self.wait_for(lambda: len(self.audit("settings")) > before, "the edit")
        assert self.audit("settings")[-1]["detail"]["taken"], self.log.read_text()[-1000:]

    def start(self):
        with self.log.open("ab") as log:
            logged = log.tell()
            self.process = subprocess.Popen(
                [sys.executable, "-m", "dicomnode", "serve", "--config", str(self.config)],
                stdout=log,
                stderr=log,
                env=os.environ | self.environment,
                start_new_session=True,
            )
        self.wait_for(lambda: b"listening on" in self.log.read_bytes()[logged:], "the node to listen")
        self.wait_for(lambda: self.status()["ready"], "the node to say so")
        return self

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self, *, alone=False):
        """SIGKILL every process of the node, or only the main one, and wait until all are gone."""
        if self.process is None or self.process.returncode is not None:
            return
        children = psutil.Process(self.process.pid).children(recursive=True)
        (os.kill if alone else os.killpg)(self.process.pid, signal.SIGKILL)
        self.process.wait()
        wait_until(lambda: not any(map(_alive, children)), "the children to die with the node")

    def kill_child(self, role):
        pid = self.wait_for(lambda: self.status()["processes"].get(role), f"a {role}")
        if pid in [child.pid for child in psutil.Process(self.process.pid).children()]:
            os.kill(pid, signal.SIGKILL)
        self.wait_for(lambda: self.status()["processes"][role] not in (None, pid), f"a new {role}")

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *error):
        self.kill()

    def save(self, images):
        self._pushes += 1
        return save(images, self.home / f"push{self._pushes}")

    def push(self, images, **keywords):
        return storescu(self.port, *self.save(images), **keywords)

    def command(self, *arguments, check=True):
        """Run a command as the `dicomnode` script does, but for `serve` in this process, which is quicker."""
        line = ["dicomnode", *map(str, arguments), "--config", str(self.config)]
        if arguments[0] == "serve":
            result = subprocess.run(
                [sys.executable, "-m", *line], capture_output=True, text=True, timeout=120
            )
        else:
            with (
                patch.object(sys, "argv", line),
                redirect_stdout(io.StringIO()) as out,
                redirect_stderr(io.StringIO()) as errors,
            ):
                try:
                    main()
                except SystemExit as end:
                    result = subprocess.CompletedProcess(line, end.code, out.getvalue(), errors.getvalue())
        assert not check or result.returncode == 0, result.stderr
        return result

    def status(self):
        return read_status(self.folder)

    def audit(self, *events, of=None, **filters):
        """Audit rows; `of` is a list of images whose series to look at."""
        if of is not None:
            filters["series_uid"] = of[0].SeriesInstanceUID
        with reading(self.folder) as connection:
            return list(search(connection, Filters(events=events, **filters), None).rows)

    def flags(self, of):
        flagged = self.status()["flagged"]
        return {
            flag["kind"]: flag["reason"] for flag in flagged if flag["series_uid"] == of[0].SeriesInstanceUID
        }

    def outbox(self, name):
        return next(box for box in self.status()["destinations"] if box["name"] == name)

    def wait_for(self, condition, what="the node", timeout=120):
        def alive_and_met():
            assert self.process.poll() is None, "the node has stopped"
            began = time.thread_time()
            if not (met := condition()):  # asking may use a tenth of a core, and no more
                time.sleep(min(0.2, 9 * (time.thread_time() - began)))
            return met

        try:
            return wait_until(alive_and_met, what, timeout)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.log.read_text()[-2000:]}") from None

    def send(self, files):
        """Push files that storescu would not take, or one at a time: each as its outcome is asked for."""
        return send(Destination(ae_title="KERNELNODE", host=HOST, port=self.port), "CT1", files)

    def run(self, images, **keywords):
        self.push(images, **keywords)
        self.settle()

    def settle(self, timeout=120):
        """Wait until nothing is left to receive, convert or send."""
        self.wait_for(lambda: self.status()["idle"], "the node to be idle", timeout)


def _alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
