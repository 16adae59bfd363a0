"""`dicomnode fetch`, from a real Orthanc and from an archive that ignores every key."""

import os
import signal
from contextlib import closing
from datetime import date, datetime, timedelta
from io import BytesIO

import pydicom
import pytest
from pydicom import uid
from sqlalchemy import select
from typer.testing import CliRunner

from dicomnode.cli import app
from dicomnode.fetching import pacing, search
from dicomnode.fetching.fetcher import run_name
from dicomnode.fetching.marks import BACKGROUND
from dicomnode.network.archive import Finder, get, move
from dicomnode.network.errors import ProtocolError
from dicomnode.network.scu import send
from dicomnode.records import pauses
from dicomnode.records.database import reading, writing
from dicomnode.records.schema import fetches, jobs
from dicomnode.settings import load_settings
from dicomnode.settings.pacs import ScheduledFetch
from tests.support.needs import program
from tests.support.node import SHARPEN, Node, at, made_from, make_series
from tests.support.peers import HOST, Peer, dcmtk, free_port, is_listening, orthanc, running


def exam(count=3, **attributes):
    own = uid.generate_uid()[-12:]
    return make_series(
        count, **{"PatientID": own, "AccessionNumber": own, "StudyDate": "20200102"} | attributes
    )


def fetch(node, *arguments, source="pacs", code=0):
    command = ["fetch", "--config", str(node.config), "--source", source, *arguments]
    result = CliRunner().invoke(app, command)
    said = result.output + (str(result.exception) if result.exception else "")
    assert result.exit_code == code, said
    return said


def fetch_study(node, images, *arguments, **keywords):
    return fetch(node, "--study", images[0].StudyInstanceUID, *arguments, **keywords)


def queued(node, images):
    with reading(node.folder) as connection:
        return connection.execute(
            select(fetches).where(fetches.c.study_uid == images[0].StudyInstanceUID)
        ).all()


def hours_from_now(start, end):
    return "-".join(f"{datetime.now() + timedelta(hours=offset):%H:%M}" for offset in (start, end))


@pytest.mark.parametrize("method", ["get", "move"])
def test_an_old_study_is_converted_once_and_no_other(node, pacs, tmp_path, method):
    node.edit(
        node={"forward_to": "copy"},
        destinations={"pacs": at(pacs.port, retrieve=method), "copy": {"folder": str(tmp_path / "copy")}},
        rules=[SHARPEN | {"max_age": "1d"}],
    )
    images = exam()
    number = images[0].AccessionNumber
    same_study = {
        keyword: images[0].get(keyword) for keyword in ("PatientID", "AccessionNumber", "StudyInstanceUID")
    }
    report = exam(1, Modality="SR", **same_study)
    neighbour = exam(1, AccessionNumber=f"{number}0")
    pacs.upload(*node.save(images + report + neighbour))
    assert "Fetched 1 series and skipped 1." in fetch(node, "--accession", number)
    node.settle()
    assert (len(made_from(pacs.datasets(), images)), pacs.count()) == (3, 8)
    assert [row["detail"]["service"] for row in node.audit("fetched", of=images)] == [f"C-{method.upper()}"]
    assert not node.audit("received", of=neighbour)
    assert not (tmp_path / "copy").exists()
    with reading(node.folder) as connection:
        assert connection.scalar(select(jobs.c.priority).order_by(jobs.c.id.desc())) == -BACKGROUND

    again = fetch_study(node, images)
    assert all(words in again for words in ("converted already", "made by dicomnode", "not CT", "Fetched 0"))
    assert len(node.audit("received", of=images)) == 3


@pytest.mark.parametrize("retention", ["7d", "0s"])
def test_a_series_that_was_only_tried_is_sent_when_a_person_fetches_it(node, pacs, retention):
    node.edit(node={"retention": retention}, rules=[{"name": "trial", "convert_to": "sharp"}])
    images = exam(2)
    pacs.upload(*node.save(images))
    node.run(images)
    node.wait_for(lambda: retention != "0s" or node.audit("removed", of=images))
    node.edit(node={"retention": "7d"}, rules=[SHARPEN])
    assert "Fetched 1 series" in fetch_study(node, images)
    node.settle()
    assert "Fetched 0 series" in fetch_study(node, images)
    assert len(made_from(pacs.datasets(), images)) == 2


def test_a_compressed_series_comes_as_it_is_and_a_partial_one_is_completed(node, pacs):
    images = exam(4)
    node.run(images[:2])
    for image in images:
        image.compress(uid.JPEGLSLossless, generate_instance_uid=False)
    pacs.upload(*node.save(images))
    assert "fetched 4 images" in fetch_study(node, images, "--rate", "50")
    node.settle()
    derived = made_from(pacs.datasets(), images)
    assert (len(derived), len({one.SeriesInstanceUID for one in derived})) == (4, 1)
    assert uid.JPEGLSLossless.encode() in max(node.folder.images.iterdir()).read_bytes()


def test_c_move_follows_where_c_get_is_not_allowed_and_a_failure_names_both(node, pacs):
    images = exam(1)
    pacs.upload(*node.save(images))
    pacs.introduce(free_port(), AllowGet=False)
    failure = fetch_study(node, images, code=1)
    assert all(words in failure for words in ("C-GET: ", "C-MOVE: ", f"port {node.port}", "1 failed"))
    assert "C-MOVE" in node.flags(images)["fetch"]
    pacs.introduce(node.port, AllowGet=False)
    node.command("retry")
    node.settle()
    assert [row["detail"]["service"] for row in node.audit("fetched", of=images)] == ["C-MOVE"]


def test_a_move_that_goes_to_another_machine_is_no_success(node, pacs, careless):
    node.edit(destinations={"pacs": at(pacs.port, retrieve="move")})
    images = exam(1)
    pacs.upload(*node.save(images))
    pacs.introduce(careless.port)
    assert "nothing came" in fetch_study(node, images, code=1)
    assert "Gave up 1" in fetch(node, "--cancel")
    assert node.flags(images) == {}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--accession", "A*"], "would match other patients"),
        (["--accession", "A?"], "would match other patients"),
        (["--accession", "A\\B"], "would match other patients"),
        (["--accession", " "], "would match other patients"),
        (["--study", ""], "expected one Study Instance UID"),
        (["--study", "1.2\\1.3"], "expected one Study Instance UID"),
        (["--accession", "ABSENT"], "no such study"),
        (["--since", "01/02/2020"], "expected a date"),
        (["--since", "2999-01-01"], "not after"),
        (["--since", "7d", "--rate", "0"], "above 0"),
        (["--since", "7d", "--study", "1.2"], "exactly one"),
        ([], "exactly one"),
    ],
)
def test_a_search_that_is_unsafe_or_unclear_is_refused(shared_node, pacs, arguments, words):
    pacs.introduce(shared_node.port)
    result = CliRunner().invoke(
        app, ["fetch", "-c", str(shared_node.config), "--source", "pacs", *arguments], env={"COLUMNS": "300"}
    )
    assert result.exit_code
    assert words in result.output + str(result.exception)


def test_an_accession_number_that_two_patients_share_fetches_neither(node, pacs):
    first, second = (exam(1, AccessionNumber="TWICE") for _ in range(2))
    pacs.upload(*node.save(first + second))
    assert second[0].StudyInstanceUID in fetch(node, "--accession", "TWICE", code=1)
    assert not queued(node, first)
    assert 'Did you mean "pacs"' in fetch(node, "--accession", "TWICE", source="pcas", code=1)


def test_an_archive_that_ignores_keys_cannot_bring_another_patient(node, careless):
    node.edit(destinations={"pacs": at(careless.port, ae_title="ARCHIVE", retrieve="get")})
    wanted, other = exam(1, StudyDate="20210304"), exam(1)
    careless.holdings = other + wanted
    assert "1 matching study" in fetch(node, "--since", "2021-01-01", "--dry-run")
    assert "another study or series" in fetch(node, "--accession", wanted[0].AccessionNumber, code=1)
    assert [row.series_uid for row in queued(node, wanted)] == [None, wanted[0].SeriesInstanceUID]
    assert not queued(node, other)
    assert not node.audit("received", of=other)
    fetch(node, "--cancel")


def test_a_move_that_brings_more_than_was_asked_converts_only_that(node, careless):
    source = at(careless.port, ae_title="ARCHIVE", retrieve="move")
    node.edit(destinations={"pacs": source}, senders=[{"ae_title": "ARCHIVE", "host": HOST}])
    wanted, other = exam(1), exam(1)
    careless.holdings, careless.node_port = other + wanted, node.port
    fetch_study(node, wanted)
    node.settle()
    assert made_from(careless.stored, wanted) == careless.stored != []
    assert "in place of what was fetched" in node.audit("decided", of=other)[0]["detail"]["reason"]
    with pytest.raises(ProtocolError, match="far more"):
        move(careless.destination(), "KERNELNODE", "1.2", "1.2.3", most=1)


def test_a_move_by_hand_under_the_nodes_title_is_ordinary_traffic(node, pacs):
    images = exam(1)
    pacs.upload(*node.save(images))
    keys = ["-k", "QueryRetrieveLevel=STUDY", "-k", f"StudyInstanceUID={images[0].StudyInstanceUID}"]
    dcmtk("movescu", pacs.port, "--study", *keys, called="PACS", calling="KERNELNODE")
    node.settle()
    assert len(made_from(pacs.datasets(), images)) == 1


def test_an_archive_that_cuts_its_answers_short_is_asked_in_smaller_spans(tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_FULL_ANSWER", 3)
    days = [date(2020, 1, 1) + timedelta(days=7 * week) for week in range(8)]
    with orthanc(tmp_path / "orthanc", LimitFindResults=4, DicomAlwaysAllowFind=True) as capped:
        capped.upload(*Node(tmp_path, {}).save([exam(1, StudyDate=f"{day:%Y%m%d}")[0] for day in days]))
        with closing(Finder(capped.destination(), "KERNELNODE")) as finder:
            found = search.by_date(finder, days[1], date(2026, 1, 1))
    assert [study.date for study in found] == [f"{day:%Y%m%d}" for day in days[:0:-1]]


def test_dcmtks_archive_is_searched_and_gives_real_slices_whole(ct, tmp_path):
    port, config, files = (
        free_port(),
        tmp_path / "archive.cfg",
        sorted((ct / "train/ge-e0001/STANDARD").iterdir())[:2],
    )
    config.write_text(f"AETable BEGIN\nPACS {tmp_path} RW (10, 100mb) ANY\nAETable END\n")
    command = [program("dcmqrscp"), "--config", str(config), str(port)]
    originals, got = [pydicom.dcmread(path) for path in files], []

    def store(incoming):
        got.append(pydicom.dcmread(BytesIO(b"".join(map(bytes, incoming.chunks())))))
        return 0

    with running(command, tmp_path / "log", lambda: is_listening(port), nagle=False):
        source = Peer(port, "PACS").destination()
        assert all(outcome.delivered for outcome in send(source, "CT1", files))
        with closing(Finder(source, "KERNELNODE")) as finder:
            [study] = search.choose(None, originals[0].StudyInstanceUID, None, None)(finder)
            [series] = search.series_of(finder, study.uid)
        get(source, "KERNELNODE", study.uid, series.uid, store, 10**7)
    assert sorted(one.pixel_array.tobytes() for one in got) == sorted(
        one.pixel_array.tobytes() for one in originals
    )


def test_a_request_made_before_the_first_start_is_kept_for_the_node(pacs, tmp_path):
    unstarted = Node(tmp_path, {"pacs": pacs.port})
    pacs.introduce(unstarted.port)
    images = exam(1)
    pacs.upload(*unstarted.save(images))
    assert "The node is not running" in fetch(unstarted, "--since", "2020-01-02", "--until", "2020-01-02")
    assert unstarted.status()["work"]["fetches_waiting"] == 1


def test_a_fetch_outlasts_an_archive_that_is_away_and_the_death_of_the_fetcher(node, pacs):
    images = exam(4)
    pacs.upload(*node.save(images))
    fetch_study(node, images, "--no-wait", "--rate", "0.01")
    node.wait_for(lambda: node.audit("received", of=images))
    node.edit(destinations={"pacs": at(free_port())})
    with writing(node.folder) as tx:
        tx.execute(fetches.update().values(rate=None))
    os.kill(node.status()["processes"]["fetcher"], signal.SIGKILL)
    node.wait_for(
        lambda: (
            node.audit("failed", peer="pacs")[-1:]
            and "cannot connect" in str(queued(node, images)[-1].reason)
        )
    )
    node.edit(destinations={"pacs": at(pacs.port)})
    node.settle()
    assert len(made_from(pacs.datasets(), images)) == 4
    assert node.flags(images) == {}


def test_fetching_waits_while_the_node_has_enough_in_hand_or_too_little_room(node, pacs, monkeypatch):
    images = exam(2)
    pacs.upload(*node.save(images))
    with writing(node.folder) as tx:
        pauses.pause(tx, load_settings(node.config), "destination", "pacs")
    fetch_study(node, images)
    node.push(make_series(3))
    node.wait_for(lambda: node.outbox("pacs")["pending"] == 5)
    with writing(node.folder) as tx:
        monkeypatch.setattr(pacing, "MOST_IN_HAND", 3)
        assert pacing.reason_to_wait(tx, node.folder, 0) is None
        assert "disk" in pacing.reason_to_wait(tx, node.folder, round(node.folder.free_bytes() / 1.1))
        monkeypatch.setattr(pacing, "MOST_IN_HAND", 2)
        assert "fetched before" in pacing.reason_to_wait(tx, node.folder, 0)
        pauses.resume(tx, "destination", "pacs")
    node.settle()
    last = node.audit("sent", peer="pacs")[-2:]
    assert {row["series_uid"] for row in last} == {images[0].SeriesInstanceUID}


def test_a_schedule_runs_in_its_hours_and_passes_over_what_it_has_seen(node, pacs):
    today = f"{date.today():%Y%m%d}"
    recent, unmatched, old = (
        exam(1, StudyDate=today),
        exam(1, StudyDate=today, ConvolutionKernel="?"),
        exam(1),
    )
    pacs.upload(*node.save(recent + unmatched + old))
    fetch_study(node, old, "--hours", hours_from_now(2, 3))
    runs = len(node.audit("fetch"))
    later = {"source": "pacs", "since": "2019-01-01", "hours": hours_from_now(2, 3)}
    for run, since in enumerate(("2d", "3d"), 1):
        node.edit(
            fetch={"schedule": [later, {"source": "pacs", "since": since, "hours": hours_from_now(-1, 1)}]}
        )
        node.wait_for(lambda run=run: len(node.audit("fetch")) == runs + run)
        node.wait_for(lambda: node.status()["work"]["fetches_waiting"] == 1)
        node.settle()
    assert [len(node.audit("received", of=images)) for images in (recent, unmatched, old)] == [1, 1, 0]
    assert len(made_from(pacs.datasets(), recent)) == 1
    assert "Gave up 1" in fetch(node, "--cancel")


def test_hours_that_cross_midnight_are_one_run():
    entry = ScheduledFetch(source="pacs", since="7d", hours="22:00-06:00")
    evening, morning, next_evening = (
        run_name(entry, datetime(2026, 3, *at)) for at in ((1, 23), (2, 5), (2, 22))
    )
    assert evening == morning != next_evening
