"""Configuration files and image headers for the tests of settings and rules."""

import json
import subprocess
import sys

import numpy as np
import yaml
from pydicom import Dataset
from pydicom.uid import CTImageStorage
from safetensors.numpy import save_file

from dicomnode.settings import load_settings
from engine.models.info import FORMAT_VERSION

SAMPLE = """\
node:
  ae_title: KERNELNODE
  host: 127.0.0.1
  port: 11112
  data_dir: data            # relative to this file
  quiet_seconds: 10
senders:                    # nobody else gets in
  - {ae_title: CT1, host: 127.0.0.1}
destinations:
  pacs: {ae_title: PACS, host: 127.0.0.1, port: 4242}
console: {host: 127.0.0.1, port: 8080}    # leave out for no HTTP at all
rules:                      # the first rule that matches wins
  - name: chest-lung
    when: {body_part: chest, kernel: soft}
    convert_to: [sharp]
    send_to: [pacs]
  - name: neck-cartilage
    when: {body_part: neck, kernel: soft}
    convert_to: [{beta: 0.3}, {beta: 0.6}]
    send_to: [pacs]
"""


def write(folder, content):
    file = folder / "node.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def edited(old, new):
    assert old in SAMPLE
    return SAMPLE.replace(old, new, 1)


def with_rules(folder, *rules, **sections):
    """The sample's settings with other rules, named r0, r1 and so on, that by default go to beta 0.5."""
    usual = {"convert_to": {"beta": 0.5}, "send_to": "pacs"}
    rules = [{"name": f"r{index}"} | usual | rule for index, rule in enumerate(rules)]
    content = yaml.safe_load(SAMPLE) | {"console": None, "rules": rules} | sections
    return load_settings(write(folder, yaml.safe_dump(content)))


def header(**attributes):
    """A convertible GE STANDARD chest slice. None leaves an attribute out."""
    usual = {
        "SOPClassUID": CTImageStorage,
        "SOPInstanceUID": "1.2.3.1",
        "SeriesInstanceUID": "1.2.3",
        "StudyInstanceUID": "1.2",
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "Manufacturer": "GE MEDICAL SYSTEMS",
        "ConvolutionKernel": "STANDARD",
        "BodyPartExamined": "CHEST",
        "SliceThickness": 2.5,
        "PixelSpacing": [0.7, 0.7],
        "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
        "PhotometricInterpretation": "MONOCHROME2",
        "PixelRepresentation": 0,
    }
    dataset = Dataset()
    for keyword, value in (usual | attributes).items():
        if value is not None:
            setattr(dataset, keyword, value)
    return dataset


def write_model_header(file, soft, sharp):
    """A model file that rules can be checked against. It has no weights to convert with."""
    described = {"paths": [{"soft": soft, "sharp": sharp}], "architecture": {}, "provenance": {}}
    metadata = {"dicomnode_format": str(FORMAT_VERSION), "header": json.dumps(described)}
    save_file({"nothing": np.zeros(1)}, file, metadata)


def dicomnode(*arguments, **options):
    command = [sys.executable, "-m", "dicomnode", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)
