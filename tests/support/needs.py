"""Outside programs and data: a test without them skips on a user's machine and fails in CI."""

import os
import shutil
from pathlib import Path

import pytest


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    """Find a real program, passing over the Python scripts that pynetdicom installs under DCMTK's names."""
    for folder in [*os.get_exec_path(), "/usr/sbin"]:
        found = shutil.which(name, path=folder)
        if found:
            with Path(found).open("rb") as stream:
                if stream.read(2) != b"#!":
                    return found
    return missing(f"needs the program {name} (Debian: dcmtk, dicom3tools, orthanc)")


def ct_folder():
    root = os.environ.get("DICOMNODE_TEST_DATA")
    if not root or not (Path(root) / "ct").is_dir():
        missing("needs real CT: set DICOMNODE_TEST_DATA to the folder that holds ct/")
    return Path(root) / "ct"
