"""The console as the child of a real node."""

import socket
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from dicomnode.console.logins import Logins
from tests.support.console import PASSWORD, Client, cheap_hashes
from tests.support.node import PATIENT_NAME
from tests.support.peers import HOST, is_listening

pytestmark = pytest.mark.xdist_group("console")


@pytest.fixture
def client(node):
    with Client(node.wait_for(lambda: node.status()["console"], "the console")) as client:
        yield client


def test_health_and_metrics_need_no_login_and_hold_no_patient_data(node, client, chest):
    health, metrics = client.get("/healthz"), client.get("/metrics").text
    assert (health.status_code, health.json()["status"]) == (200, "ok")
    samples = [sample for family in text_string_to_metric_families(metrics) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["dicomnode_events_total", "sent"] == node.status()["totals"]["sent"] >= 5
    assert values["dicomnode_outbox_images", "pacs", "pending"] == 0
    for private in (PATIENT_NAME[:5], "ID-CHEST", "ACC-CHEST", chest[0].StudyInstanceUID[:20]):
        assert private not in metrics + health.text


def test_pages_load_no_torch_and_leave_no_patient_in_an_address_or_the_log(node, client, chest):
    client.by_form()
    found = client.post("/exams", data={"csrf": client.csrf("/"), "text": "ID-CHEST"}, follow_redirects=True)
    assert "ACC-CHEST" in found.text
    assert "CHEST" not in str(found.url)
    assert "ID-CHEST" in client.get(f"/exams/{client.with_token().history(chest)['exam']['id']}").text
    assert "libtorch" not in Path(f"/proc/{node.status()['processes']['console']}/maps").read_text()
    assert "-CHEST" not in node.log.read_text()


def test_it_follows_edits_and_a_taken_port_does_not_stop_the_node(node, client):
    usual = node.settings["console"]
    token = client.with_token().headers["Authorization"]
    with socket.create_server((HOST, 0)) as taken:
        node.edit(console={"port": taken.getsockname()[1]})
        problems = node.wait_for(lambda: node.status()["problems"], "the problem")
        assert "the console cannot listen" in problems[0]
        assert node.status()["ready"]
        assert not is_listening(usual["port"])
    node.edit(console=usual)
    node.wait_for(lambda: not node.status()["problems"] and is_listening(usual["port"]), "the console")
    assert client.get("/api/session", headers={"Authorization": token}).status_code == 200


def test_changes_of_logins_are_audited(node):
    with cheap_hashes():
        Logins(node.home / "console-logins.json").add("leaver", PASSWORD)
    node.command("console", "remove-user", "leaver")
    detail = node.audit("users")[-1]["detail"]
    assert (detail["login"], detail["change"]) == ("leaver", "removed")
