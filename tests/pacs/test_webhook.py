"""The webhook: what it is told, what it is never told, and that it holds nothing up."""

import json
import threading
from types import SimpleNamespace

from dicomnode.alerts.messages import TEXTS, alerts_for
from dicomnode.records.database import writing
from dicomnode.records.events import Event
from tests.support.node import PATIENT_NAME, at, make_series


def told(server, event):
    return [alert for alert in server.posted() if alert["event"] == event]


def test_outages_and_failures_are_told_without_patient_data(node, careless, server, tmp_path):
    (tmp_path / "hook").write_text(f"{server.url}/s3cret\n")
    node.edit(
        webhook={"url": {"file": str(tmp_path / "hook")}, "token": "t0ken"},
        destinations={"pacs": at(careless.port, ae_title="ARCHIVE")},
    )
    images, damaged = make_series(), make_series(1)
    careless.answer = 0xA700
    node.push(images)
    node.wait_for(lambda: told(server, "destination_down"))
    careless.answer = 0
    node.wait_for(lambda: told(server, "destination_up"))
    node.settle()
    careless.answer = 0xA900
    damaged[0].PixelData = damaged[0].PixelData[:100]
    node.push(make_series() + damaged)
    with writing(node.folder) as tx:
        tx.audit(Event.DRIFT, scanner=PATIENT_NAME, reason=PATIENT_NAME)
    node.wait_for(lambda: sum(alert["count"] for alert in told(server, "delivery_refused")) == 3)
    node.wait_for(lambda: told(server, "conversion_failed") and told(server, "self_check_risen"))
    [down], [up] = told(server, "destination_down"), told(server, "destination_up")
    assert down["destination"] == up["destination"] == "pacs"
    assert down["audit_id"] == node.audit("down")[-1]["id"]
    everything = json.dumps(server.posted())
    assert not any(private in everything for private in ("Zzyzx", "P0001", "A0001", "1.2.826", "2.25."))
    assert {headers["Authorization"] for headers, _ in server.requests} == {"Bearer t0ken"}


def test_a_webhook_that_hangs_or_fails_holds_nothing_up_and_hears_later(node, pacs, server):
    released = threading.Event()
    server.answer = lambda body: 503 if released.wait(60) else 500
    node.edit(webhook={"url": f"{server.url}/s3cret", "timeout_seconds": 60})
    with writing(node.folder) as tx:
        tx.audit(Event.DOWN, peer="elsewhere")
    node.wait_for(lambda: server.requests)
    node.run(make_series(1))
    assert pacs.count() == 1
    released.set()
    node.wait_for(lambda: "HTTP 503" in str(node.status()["problems"]))
    assert "s3cret" not in node.log.read_text() + str(node.status()) + str(node.audit())
    node.kill()
    server.requests.clear()
    server.answer = 200
    node.start()
    node.wait_for(lambda: told(server, "destination_down"))
    assert len(server.requests) == 1


def test_each_kind_of_alert_has_its_audit_row():
    rows = [
        *((event, {}) for event in (Event.DOWN, Event.UP, Event.HELD, Event.GAPS, Event.ALERT, Event.DRIFT)),
        *((Event.FAILED, {"stage": stage}) for stage in ("converting", "reading", "fetching")),
        *((Event.FAILED, {"stage": stage, "parked": True}) for stage in ("sending", "committing")),
        *((event, {"disk": True}) for event in (Event.REFUSED, Event.CANCELLED)),
    ]
    quiet = [(Event.FAILED, {"stage": "sending"}), (Event.REFUSED, {"reason": "a stranger"})]
    quiet += [(Event.CANCELLED, {"user": "someone"})]

    def kinds(entries):
        made = [
            SimpleNamespace(id=event, time="", event=event, peer="p", rule=None, detail=json.dumps(detail))
            for event, detail in entries
        ]
        return {alert["event"] for alert in alerts_for(made, "NODE")}

    assert (kinds(rows), kinds(quiet)) == (set(TEXTS), set())
