"""Installed outside the checkout, from a built wheel and from a local git URL, the demo passes."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.needs import program

CHECKOUT = Path(__file__).parents[1]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def run(*command, cwd):
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("GIT_", "PYTHONPATH"))
    }
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def repository(tmp_path):
    """A git repository of the working tree as it would be committed, so with no ignored file."""
    git, copy = program("git"), tmp_path / "repository"
    hidden = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "tests")
    shutil.copytree(CHECKOUT, copy, ignore=hidden, symlinks=True)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for step in ("init",), ("add", "."), (*author, "commit", "--no-verify", "-m", "Snapshot"):
        run(git, *step, cwd=copy)
    return copy


def install_and_run_the_demo(requirement, folder):
    """The new environment borrows this one's libraries, but not the link to the checkout among them."""
    environment, elsewhere = folder / "venv", folder / "elsewhere"
    venv.create(environment, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    libraries = [path for path in sys.path if path.endswith("-packages")]
    (packages / "borrowed.pth").write_text("\n".join(libraries))
    python = environment / "bin" / "python"
    elsewhere.mkdir()
    run(python, *PIP[1:], "install", "--ignore-installed", *OFFLINE, requirement, cwd=elsewhere)

    where = "import dicomnode, engine, trainer; print(dicomnode, engine, trainer)"
    assert run(python, "-c", where, cwd=elsewhere).count(str(packages)) == 3

    command = environment / "bin" / "dicomnode"
    printed = run(command, "demo", cwd=elsewhere)
    for words in ("received", "chest-lung", "converted", "sent", "The PACS holds 12 converted images"):
        assert words in printed
    (picture,) = elsewhere.iterdir()
    assert picture.name == "dicomnode-demo.png"
    assert picture.read_bytes().startswith(b"\x89PNG")
    run(command, "init", "site", cwd=elsewhere)
    assert (elsewhere / "site/node.yaml").read_bytes() == (CHECKOUT / "config/node.yaml").read_bytes()


def test_from_a_built_wheel(repository, tmp_path):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, repository, cwd=tmp_path)
    (wheel,) = tmp_path.glob("dicomnode-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    assert 0 < sizes["engine/models/default.safetensors"] < 2_000_000
    for folder, prefix in ("config", "dicomnode/"), ("dicomnode/records/migrations", ""):
        files = [file for file in (repository / folder).rglob("*") if file.is_file()]
        assert files
        assert {f"{prefix}{file.relative_to(repository)}" for file in files} <= set(sizes)
    install_and_run_the_demo(wheel, tmp_path)


def test_from_a_local_git_url(repository, tmp_path):
    install_and_run_the_demo(f"git+{repository.as_uri()}", tmp_path)
