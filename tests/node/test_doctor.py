"""`dicomnode doctor`, JSON logs, and the files that deploy a node."""

import json
import re
import shlex
import socket
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from dicomnode.cli import app
from dicomnode.doctor import machine
from dicomnode.settings import load_settings
from engine.errors import DicomnodeError
from tests.support.configs import write
from tests.support.node import Node, at, make_series
from tests.support.peers import HOST, free_port, scripted_pacs

CHECKOUT = Path(__file__).parents[2]


def doctor(config):
    result = CliRunner().invoke(app, ["doctor", "--config", str(config), "--json"], catch_exceptions=False)
    findings = [json.loads(line) for line in result.stdout.splitlines()]
    failed = {found["check"]: found["detail"] for found in findings if found["state"] == "failed"}
    assert result.exit_code == bool(failed)
    return {found["check"]: found["detail"] for found in findings if found["state"] == "ok"}, failed


def test_a_running_node_passes_and_logs_json(tmp_path):
    with scripted_pacs() as pacs:
        node = Node(tmp_path, {"pacs": pacs.port}, log_format="json")
        passed, failed = doctor(node.config)
        assert not failed
        assert passed["DICOM port"].endswith("is free")
        assert not node.folder.root.exists()
        assert node.command("doctor", "--alive", check=False).returncode == 1
        with node:
            node.push(make_series(1))
            passed, failed = doctor(node.config)
            assert not failed
            assert {"disk", "codecs", "device", "model", "destination pacs", "sender CT1"} <= set(passed)
            assert passed["node"] == f"running as process {node.process.pid}"
            node.command("doctor", "--alive")
            node.wait_for(lambda: node.audit("sent"), "the delivery")
            assert node.stop() == 0
    entries = [json.loads(line) for line in node.log.read_text().splitlines()]
    assert all({"time", "level", "logger", "process", "message"} <= set(entry) for entry in entries)
    assert any("listening on" in entry["message"] for entry in entries)


def test_every_fault_is_named_at_once(tmp_path):
    with socket.create_server((HOST, 0)) as other:
        port = other.getsockname()[1]
        settings = {
            "node": {"port": port, "min_free_space": "9000TB", "device": "cuda:99"},
            "console": {"port": port},
            "destinations": {
                "pacs": at(free_port()),
                "web": {"url": f"http://{HOST}:{free_port()}/dicom-web"},
                "lost": {"folder": "no/such/folder"},
                "share": {"folder": str(tmp_path / "share")},
            },
        }
        passed, failed = doctor(write(tmp_path, yaml.safe_dump(settings)))
    faults = {"disk", "DICOM port", "console port", "device"}
    assert set(failed) == faults | {f"destination {name}" for name in ("pacs", "web", "lost")}
    assert "another program" in failed["DICOM port"]
    assert {"destination share", "model"} <= set(passed)


def test_a_mistake_in_the_file_is_given_with_its_line(tmp_path):
    _, failed = doctor(write(tmp_path, "node:\n  prot: 104\n"))
    assert ':2: node: found the unknown key "prot"' in failed["configuration"]


def test_a_running_node_must_have_its_port():
    with pytest.raises(DicomnodeError, match="nothing listens"):
        machine.port("node", HOST, free_port(), running=True)


def test_the_deployment_files_use_real_commands_and_agree():
    dockerfile, unit = ((CHECKOUT / name).read_text() for name in ("Dockerfile", "deploy/dicomnode.service"))
    node = yaml.safe_load((CHECKOUT / "deploy/compose.yaml").read_text())["services"]["node"]
    check, serve = map(json.loads, re.findall(r"CMD (\[.*\])", dockerfile))
    started = shlex.split(re.search(r"ExecStart=\S+ (.*)", unit)[1])
    for arguments in (check[1:], serve, node["command"], node["healthcheck"]["test"][2:], started):
        assert CliRunner().invoke(app, [*arguments, "--help"]).exit_code == 0
    copied = {name for line in re.findall(r"(?m)^COPY (\w.*) \S+$", dockerfile) for name in line.split()}
    assert copied == set(re.findall(r"(?m)^!(.*)", (CHECKOUT / ".dockerignore").read_text()))
    assert all((CHECKOUT / name).exists() for name in copied)
    settings = load_settings(CHECKOUT / "deploy/site/node.yaml")
    orthanc = json.loads((CHECKOUT / "deploy/orthanc/orthanc.json").read_text())
    ours, pacs = orthanc["DicomModalities"]["dicomnode"], settings.destinations["pacs"]
    assert (ours["AET"], ours["Port"]) == (settings.node.ae_title, settings.node.port)
    assert (pacs.ae_title, pacs.port) == (orthanc["DicomAet"], orthanc["DicomPort"])
