"""Finding an exam, reading what happened to it, and acting on it."""

from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import pytest

from dicomnode.console import exams
from dicomnode.console.throughput import Throughput
from dicomnode.console.timeline import read_timeline
from dicomnode.records.clock import timestamp
from dicomnode.records.database import Database, writing
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder
from dicomnode.records.schema import FetchState, checks, fetches, subjects
from tests.support.node import made_from, make_series

pytestmark = pytest.mark.xdist_group("console")


def steps(history):
    return [(step["event"], step["count"]) for step in history["timeline"] if step["event"] != "viewed"]


@pytest.fixture
def database(tmp_path):
    with closing(Database(DataFolder(tmp_path), upgrade=True)) as database:
        yield database


@pytest.mark.parametrize(
    ("search", "found"),
    [
        ({"text": " acc-chest "}, True),
        ({"text": "ID-CHEST"}, True),
        ({"day": "2019-03-04"}, True),
        ({"text": "ID-CHEST", "day": "today"}, True),
        ({"text": "ID-CHEST", "day": "2019-03-05"}, False),
        ({"text": "%"}, False),
        ({"attention": True}, False),
    ],
)
def test_search(alice, node, chest, search, found):
    if search.get("day") == "today":
        search = search | {"day": date.today().isoformat()}
    assert ("ACC-CHEST" in [exam["accession"] for exam in alice.search(**search)["exams"]]) == found
    detail = node.audit("searched")[-1]["detail"]
    assert detail["user"] == "alice"
    assert "chest" not in str(detail).lower()


def test_the_timeline_runs_from_arrival_to_delivery_and_the_view_is_audited(alice, node, chest):
    before = len(node.audit("viewed", of=chest))
    alice.history(chest)
    history = alice.history(chest)
    assert sorted(steps(history)) == [
        ("complete", 1),
        ("converted", 5),
        ("decided", 1),
        ("received", 5),
        ("sent", 5),
    ]
    assert (steps(history)[0][0], steps(history)[-1][0]) == ("received", "sent")
    assert "rule chest-lung" in history["timeline"][1]["text"]
    [view] = node.audit("viewed", of=chest)[before:]
    assert (view["detail"]["user"], view["patient_id"]) == ("alice", "ID-CHEST")


def test_an_exam_that_no_rule_took_says_why_and_can_run_again_under_new_rules(alice, node, pacs):
    images = make_series(2, BodyPartExamined="PELVIS")
    node.run(images)
    exam = alice.history(images)["exam"]
    assert exam["state"] == "skipped"
    assert "no rule matches: kernel ge:STANDARD, body part pelvis" in alice.get(f"/exams/{exam['id']}").text
    rules = node.settings["rules"]
    node.edit(rules=[{"name": "all", "convert_to": {"beta": 0}, "send_to": "pacs"}])
    alice.act(f"series/{exam['series'][0]['id']}/rerun")
    node.settle()
    node.edit(rules=rules)
    assert len(made_from(pacs.stored, images)) == 2
    assert node.audit("rerun", of=images)[0]["detail"]["user"] == "alice"


@pytest.mark.parametrize(
    ("action", "event", "stored"), [("retry", "retried", 2), ("dismiss", "dismissed", 0)]
)
def test_a_refused_series_needs_attention_until_it_is_dealt_with(alice, node, pacs, action, event, stored):
    images, pacs.answer = make_series(2), 0xA900
    node.run(images)
    [exam] = alice.search(attention=True)["exams"]
    assert (exam["study_uid"], exam["state"]) == (images[0].StudyInstanceUID, "refused")
    assert "2 images refused by pacs" in alice.get(f"/exams/{exam['id']}").text
    pacs.answer = 0
    alice.act(f"series/{exam['series'][0]['id']}/{action}")
    node.settle()
    assert len(made_from(pacs.stored, images)) == stored
    assert not alice.search(attention=True)["exams"]
    assert [step["user"] for step in alice.history(images)["timeline"] if step["event"] == event] == ["alice"]


def test_a_paused_destination_keeps_its_work_which_can_be_cancelled(alice, node, pacs):
    kept, dropped = make_series(1), make_series(1)
    alice.act("pause", kind="destination", name="pacs")
    node.push(kept + dropped)
    node.wait_for(lambda: node.outbox("pacs")["pending"] == 2, "both to wait")
    assert "was paused by alice" in alice.get("/").text
    assert 'dicomnode_paused{kind="destination",name="pacs"} 1' in alice.get("/metrics").text
    alice.act(f"series/{alice.series(dropped)['id']}/cancel")
    alice.act("resume", kind="destination", name="pacs")
    node.settle()
    assert [len(made_from(pacs.stored, images)) for images in (kept, dropped)] == [1, 0]
    assert alice.series(dropped)["state"] == "cancelled"
    assert {row["detail"]["user"] for row in node.audit("paused", "cancelled", "resumed")} == {"alice"}


def test_a_button_that_changes_nothing_says_so_and_a_retry_is_audited_all_the_same(alice, node, chest):
    series = alice.series(chest)["id"]
    assert alice.post(f"/api/series/{series}/cancel").status_code == 409
    assert alice.act(f"series/{series}/dismiss") == "Dismissed."
    images = make_series(1)
    alice.act("pause", kind="destination", name="pacs")
    node.push(images)
    node.wait_for(lambda: node.outbox("pacs")["pending"], "it to wait")
    assert "tried again now" in alice.act(f"series/{alice.series(images)['id']}/retry")
    alice.act("resume", kind="destination", name="pacs")
    node.settle()
    assert [row["detail"]["user"] for row in node.audit("retried", of=images)] == ["alice"]


def test_a_failed_fetch_is_shown_though_it_has_no_exam(alice, node):
    lost = {"request": "1", "time": timestamp(), "source": "away", "study_uid": "1.2.99", "reason": "DOE"}
    with writing(node.folder) as tx:
        tx.execute(fetches.insert().values(**lost, state=FetchState.FAILED))
    page, api, metrics = (alice.get(address).text for address in ("/", "/api/overview", "/metrics"))
    with writing(node.folder) as tx:
        tx.execute(fetches.delete())
    assert "Failed fetches from <b>away</b>: 1." in page
    assert "Needs attention</h2><b>0</b>" in page
    assert 'dicomnode_flagged_series{kind="fetch"} 1' in metrics
    assert not any(private in page + api for private in ("DOE", "1.2.99"))


def test_checking_a_destination(alice, node):
    assert "answers" in alice.act("destinations/check", name="pacs")
    refused = alice.post("/api/destinations/check", json={"name": "away"})
    assert refused.status_code == 409
    assert "refused" in refused.json()["detail"]
    alice.act("destinations/retry", name="away")
    rows = node.audit("echoed", "retried")[-3:]
    assert [(row["peer"], row["detail"]["user"]) for row in rows] == [
        ("pacs", "alice"),
        *[("away", "alice")] * 2,
    ]


def test_the_overview_shows_the_self_check_by_scanner(alice, node):
    check = {
        "time": timestamp(),
        "scanner": "<CT 7>",
        "source": "ge:STANDARD",
        "target": "ge:LUNG",
        "model": "0",
    }
    with writing(node.folder) as tx:
        tx.execute(
            checks.insert().values(**check, rmse=14.14, unconverted_rmse=70, baseline=0.2, risen=False)
        )
    assert all(text in alice.get("/").text for text in ("&lt;CT 7&gt;", "14.1 HU", "As usual"))
    assert "CT 7" not in alice.get("/metrics").text


def test_a_long_series_is_a_few_steps_and_a_retry_keeps_its_place(database):
    row = SimpleNamespace(subject_id=1, study_uid="1", uid="1.2")
    with database.writing() as tx:
        for number in range(5000):
            tx.audit(Event.SENT, row, sop_uid=str(number), peer="pacs")
            if number == 2999:
                tx.audit(Event.RETRIED, row, user="alice")
    timeline = read_timeline(database.connection, 1)
    assert [(step.event, step.count) for step in timeline] == [("sent", 3000), ("retried", 1), ("sent", 2000)]


def test_throughput_counts_each_row_of_the_last_day_once(database):
    def add(*ages):
        with database.writing() as tx:
            for hours in ages:
                tx.audit(Event.SENT)
                tx.entries[-1]["time"] = timestamp(datetime.now(UTC) - timedelta(hours=hours))
        with database.connection.begin():
            return sum(hour.sent for hour in throughput.hours(database.connection))

    throughput = Throughput()
    assert [add(), add(90, 25, 5, 5, 0), add(), add(0)] == [0, 3, 3, 4]


def test_pages_of_exams_leave_none_out(database):
    names = ("study_uid", "patient_id", "patient_name", "accession", "identity", "last_seen")
    database.connection.execute(subjects.insert(), [dict.fromkeys(names, "x")] * 51)
    first = exams.find_exams(database.connection, exams.Search())
    second = exams.find_exams(database.connection, exams.Search(before=first.older))
    assert [exam.id for exam in first.exams + second.exams] == list(range(51, 0, -1))
    assert second.older is None
