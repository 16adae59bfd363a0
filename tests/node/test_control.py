"""Going live, and what follows an incident: trials, pauses, cancelling, grades, and the node's model."""

import csv
import io
import json
from datetime import datetime, timedelta

import pytest
from sqlalchemy import select

from dicomnode.jobs.requests import beta_conversion, send_beta
from dicomnode.records.database import NotPossible, reading, writing
from dicomnode.records.schema import FetchState, fetches, jobs, series
from dicomnode.settings import SettingsError, load_settings
from engine.models.files import load_generator, save_model
from engine.models.info import read_model_info
from tests.support.node import SHARPEN, Node, at, corrected, made_from, make_series

ESTIMATED = {"Manufacturer": "SIEMENS", "ConvolutionKernel": "Br38f"}
TRIAL = {"name": "trial", "convert_to": "sharp"}


def deliveries(node, *options):
    return [
        json.loads(line)
        for line in node.command("audit", "--deliveries", "--json", *options).stdout.splitlines()
    ]


def send(node, images, beta, destination="pacs", *, of_job=False):
    with writing(node.folder, user="radiologist") as tx:
        first = select(series.c.id).where(series.c.uid == images[0].SeriesInstanceUID).order_by(series.c.id)
        series_id = tx.execute(first).scalar()
        job_id = (
            tx.execute(select(jobs.c.id).where(jobs.c.series_id == series_id)).scalar() if of_job else None
        )
        return send_beta(tx, load_settings(node.config), node.folder, series_id, beta, destination, job_id)


def test_an_estimated_conversion_is_held_until_its_rule_allows_it(node, pacs):
    node.edit(node={"retention": "0s"})
    *images, late = make_series(4, **ESTIMATED)
    measured = make_series(1)
    node.run(images + measured)
    node.wait_for(lambda: node.audit("removed", of=measured))
    node.command("retry")
    node.run([late])
    assert not made_from(pacs.offered, images)
    assert (
        "allow_estimated"
        in node.flags(images)["estimated"]
        == node.audit("held", of=images)[0]["detail"]["reason"]
    )
    assert f"ESTIMATED  series {late.SeriesInstanceUID}" in node.command("status").stdout
    with pytest.raises(NotPossible, match="estimated"):
        send(node, images, 0.5)

    node.edit(rules=[TRIAL])  # a rule that sends nothing does not lose what is held
    assert "estimated" in node.flags(images)
    node.edit(rules=[SHARPEN | {"allow_estimated": True}])
    node.settle()
    assert len(made_from(pacs.stored, [*images, late])) == 4
    assert node.flags(images) == {}
    for some, grade in ((images, "estimated"), (measured, "measured")):
        assert {row["detail"]["grade"] for row in node.audit("converted", "sent", of=some)} == {grade}


def test_what_is_held_gives_way_last_to_a_full_disk_and_a_resend_brings_it_back(node, pacs):
    held, finished = make_series(2, **ESTIMATED), make_series(1)
    node.run(held + finished)
    node.edit(node={"min_free_space": "1000TB"})
    node.wait_for(lambda: node.audit("cancelled", of=held))
    (first,), (last,) = (node.audit("removed", of=some) for some in (finished, held))
    assert (first["id"] < last["id"], node.flags(held)) == (True, {})
    node.edit(node={"min_free_space": "1MB"}, rules=[SHARPEN | {"allow_estimated": True}])
    node.run(held)
    assert len(made_from(pacs.stored, held)) == 2


def test_a_destination_that_was_cancelled_stays_so_when_a_hold_ends(node, pacs):
    rule = SHARPEN | {"send_to": ["pacs", "copy"]}
    node.edit(destinations={"pacs": at(pacs.port), "copy": at(pacs.port)}, rules=[rule])
    images = make_series(1, **ESTIMATED)
    node.run(images)
    node.command("cancel", "--destination", "copy")
    node.edit(rules=[rule | {"allow_estimated": True}])
    node.settle()
    assert [row["peer"] for row in node.audit("sent", of=images)] == ["pacs"]


def test_a_series_whose_patient_was_corrected_cannot_be_run_again_until_that_is_undone(node, pacs):
    node.edit(rules=[])
    wrong = make_series(1)
    right = corrected(wrong)
    right[0].SeriesInstanceUID = "2.25.1234567"
    rerun = ("retry", "--rerun", "--series", wrong[0].SeriesInstanceUID)
    node.run(wrong + right)
    assert "another patient" in node.command(*rerun, check=False).stderr
    node.run(wrong)
    node.edit(rules=[SHARPEN])
    node.command(*rerun)
    node.settle()
    assert [image.PatientID for image in pacs.stored] == ["P0001"]


def test_undoing_a_correction_does_not_let_an_estimated_conversion_go(node, pacs):
    images = make_series(1, **ESTIMATED)
    node.run(images)
    node.run(corrected(images))
    node.command("retry", "--held", "--series", images[0].SeriesInstanceUID)
    node.settle()
    assert not pacs.offered
    node.command("dismiss", "--series", images[0].SeriesInstanceUID)
    assert node.flags(images) == {}


def test_a_switch_of_model_frees_what_was_held_and_is_audited(node, pacs, tmp_path):
    shipped, generator = read_model_info(), load_generator(read_model_info())
    own = {"soft": "siemens:Br38f", "sharp": "siemens:Br59f", "calibrated": True}
    generator.paths = (generator.paths[0].model_copy(update=own), *generator.paths[1:])
    site = save_model(generator, tmp_path / "site.safetensors", {}, catalogue=True)
    images = make_series(1, **ESTIMATED)
    node.run(images)
    try:
        node.command("model", "use", site.file)
        site.file.unlink()
        node.wait_for(lambda: pacs.stored)
        node.settle()
        (converted,) = node.audit("converted", of=images)
        assert (converted["model"], converted["detail"]["grade"]) == (site.hash, "measured")
        assert node.status()["model"] == {"hash": site.hash, "newer": None}
        assert f"{site.hash[:12]}  in use; calibrated for siemens:Br38f" in node.command("model").stdout
    finally:
        node.command("model", "use", shipped.hash[:8])
    node.wait_for(lambda: node.status()["models"] == [shipped.hash])
    assert [(row["model"], "user" in row["detail"]) for row in node.audit("model")[-2:]] == [
        (site.hash, True),
        (shipped.hash, True),
    ]


def test_a_model_that_is_unusable_or_does_not_fit_the_rules_is_not_taken(tmp_path):
    node = Node(tmp_path, {"pacs": 104}, rules=[SHARPEN | {"convert_to": "siemens:Br59f"}])
    generator = load_generator(read_model_info())
    narrow = save_model(generator, tmp_path / "narrow.safetensors", {})
    next(generator.parameters()).data.fill_(float("nan"))
    broken = save_model(generator, tmp_path / "broken.safetensors", {}, catalogue=True)
    mistakes = {
        narrow.file: "convert_to",
        broken.file: "not finite",
        node.config: "safetensors",
        "0000": "0 models",
    }
    for which, words in mistakes.items():
        assert words in node.command("model", "use", which, check=False).stderr
    assert node.folder.chosen_hash() is None

    node.command("model", "use", "shipped")
    node.folder.model(node.folder.chosen_hash()).write_bytes(narrow.file.read_bytes())
    with pytest.raises(SettingsError, match="model use"):
        load_settings(node.config)
    node.command("model", "use", "shipped")
    assert load_settings(node.config).model.hash == read_model_info().hash


def test_an_implausible_result_holds_its_series_and_none_of_it_is_sent(node, pacs, tmp_path):
    generator = load_generator(read_model_info())
    for parameter in generator.unet.parameters():
        parameter.data.fill_(3.0)
    node.edit(rules=[SHARPEN | {"model": str(save_model(generator, tmp_path / "wild.safetensors", {}).file)}])
    images = make_series()
    node.run(images)
    assert set(node.flags(images)) == {"failed"}
    assert not pacs.offered
    node.command("cancel", "--series", images[0].SeriesInstanceUID)
    assert node.flags(images) == {}


def test_a_trial_keeps_its_result_and_a_person_can_send_any_beta(node, pacs):
    node.edit(rules=[TRIAL])
    images, estimated = make_series(), make_series(1, **ESTIMATED)
    node.run(images + estimated)
    made = {row["derived_uid"] for row in node.audit("converted", of=images)}
    assert (len(made), len(node.audit("converted", of=estimated)), pacs.offered) == (3, 1, [])

    assert "as series 2030" in send(node, images, 0.3, of_job=True)
    assert "as series 2000" in send(node, images, 0)  # the trial's own result, which is not made again
    node.settle()
    assert sorted(image.SeriesNumber for image in pacs.stored) == [2000] * 3 + [2030] * 3
    assert made < {image.SOPInstanceUID for image in pacs.stored}
    assert [row["detail"]["beta"] for row in node.audit("requested", of=images, user="radiologist")] == [
        0.3,
        0,
    ]
    for arguments, words in {(0.3,): "already", (1,): "own kernel", (0.4, "typo"): "expected one of"}.items():
        with pytest.raises(NotPossible, match=words):
            send(node, images, *arguments)
    with pytest.raises(NotPossible, match="estimated"):
        send(node, estimated, 0.5, of_job=True)


def test_a_series_that_no_rule_took_can_be_shown_and_sent_unless_its_patient_was_corrected(node, pacs):
    node.edit(rules=[])
    images, wrong = make_series(), make_series(1)
    node.run(images + wrong)
    node.run(corrected(wrong))
    with reading(node.folder) as connection:
        series_id = connection.scalar(select(series.c.id).where(series.c.uid == images[0].SeriesInstanceUID))
        _, itself = beta_conversion(connection, load_settings(node.config), node.folder, series_id, 1)
    assert (itself.path.sharp, itself.alpha, itself.beta) == ("ge:LUNG", 1, 1)
    with pytest.raises(NotPossible, match="another patient"):
        send(node, wrong, 0.5)
    send(node, images, 0.5)
    node.settle()
    assert len(pacs.stored) == len(made_from(pacs.stored, images)) == 3


def test_a_paused_rule_and_destination_wait_while_the_rest_goes_on(node, pacs):
    stopped = SHARPEN | {"name": "stopped", "when": {"description": "stopped"}}
    node.edit(
        destinations={"pacs": at(pacs.port), "copy": at(pacs.port)},
        rules=[stopped, SHARPEN | {"send_to": ["pacs", "copy"]}],
    )
    node.command("pause", "--rule", "stopped")
    node.command("pause", "--destination", "copy")
    waiting, other = make_series(SeriesDescription="stopped"), make_series()
    node.push(waiting + other)
    node.wait_for(lambda: len(node.audit("sent", of=other)) == 3 and node.audit("complete", of=waiting))
    assert not node.audit("converted", of=waiting)
    assert node.outbox("copy")["pending"] == 3
    assert "PAUSED     rule stopped, by " in node.command("status").stdout
    assert "paused already" in node.command("pause", "--rule", "stopped").stdout
    for command in ("pause", "resume"):
        assert "['sharpen', 'stopped']" in node.command(command, "--rule", "typo", check=False).stderr
        assert node.command(command, check=False).returncode == 2

    node.command("pause", "--rule", "sharpen")  # what a rule has ready waits too
    node.command("resume", "--destination", "copy")
    node.command("resume", "--rule", "stopped")
    node.wait_for(lambda: len(node.audit("sent", of=waiting)) == 3)
    assert node.outbox("copy")["pending"] == 3
    node.command("resume", "--rule", "sharpen")
    node.settle()
    assert len(pacs.stored) == 9
    assert all(row["detail"]["user"] for row in node.audit("paused", "resumed"))


def test_after_an_incident_deliveries_are_listed_and_the_unsent_ones_cancelled(node, pacs):
    rule = SHARPEN | {"name": "incident", "send_to": ["pacs", "copy"]}
    node.edit(destinations={"pacs": at(pacs.port), "copy": at(pacs.port)}, rules=[rule])
    sent, other = make_series(2, StationName="BAD"), make_series(2, StationName="GOOD")
    *unsent, late = make_series(3, StationName="BAD")
    node.run(sent)
    for name in ("pacs", "copy"):
        node.command("pause", "--destination", name)
    node.push(unsent + other)
    node.wait_for(lambda: node.outbox("pacs")["pending"] == 4)

    chosen = (
        "--rule",
        "incident",
        "--scanner",
        "BAD",
        "--model",
        node.status()["models"][0][:8],
        "--since",
        "2001-01-01",
    )
    listed = deliveries(node, *chosen, "--destination", "pacs")
    assert [(one["sent"], one["series_uid"], one["images"]) for one in listed] == [
        (True, sent[0].SeriesInstanceUID, 2),
        (False, late.SeriesInstanceUID, 2),
    ]
    assert listed[0]["derived_series_uid"] == pacs.stored[0].SeriesInstanceUID
    assert (
        len(list(csv.DictReader(io.StringIO(node.command("audit", "--deliveries", "--csv", *chosen).stdout))))
        == 4
    )
    assert len(deliveries(node, "--rule", "incident", "--scanner", "CT1")) == 6
    for narrower in (
        ("--until", "2001-01-02"),
        ("--model", "zz"),
        ("--scanner", ""),
        ("--patient", "nobody"),
    ):
        assert "0 conversions" in node.command("cancel", *chosen, *narrower).stdout
    assert (
        node.command("cancel", check=False).returncode
        == node.command("cancel", "--model", "", check=False).returncode
        == 2
    )
    assert "NOT SENT" in node.command("cancel", *chosen, "--dry-run").stdout

    assert "1 conversion and 4 deliveries" in node.command("cancel", *chosen).stdout
    assert "1 conversion and 2 deliveries" in node.command("cancel", "--destination", "copy").stdout
    for name in ("pacs", "copy"):
        node.command("resume", "--destination", name)
    node.run([*unsent, late])  # neither a resend nor a late slice revives it
    assert (made_from(pacs.offered, [*unsent, late]), len(made_from(pacs.offered, other))) == ([], 2)
    node.command("retry", "--rerun", "--series", late.SeriesInstanceUID)
    node.settle()
    assert len(made_from(pacs.stored, [*unsent, late])) == 6
    assert "intact" in node.command("audit", "verify").stdout


def test_a_rule_that_wants_only_a_later_slice_still_takes_its_series(node, pacs):
    node.edit(rules=[SHARPEN | {"when": {"attributes": {"InstanceNumber": 5}}}])
    images = make_series(6)
    node.run(images)
    assert len(made_from(pacs.stored, images)) == 6


def test_an_age_limit_keeps_priors_out_unless_they_are_fetched_or_rerun(node, pacs):
    node.edit(rules=[SHARPEN | {"max_age": "2d"}, SHARPEN | {"name": "later"}])
    today, old, fetched = (
        make_series(1, StudyDate=f"{datetime.now() - timedelta(days):%Y%m%d}") for days in (0, 3, 400)
    )
    with writing(node.folder) as tx:
        asked = {"request": "1", "time": "", "source": "pacs", "study_uid": "", "state": FetchState.DONE}
        tx.execute(fetches.insert().values(asked | {"series_uid": fetched[0].SeriesInstanceUID}))
    node.run(today + old + fetched)
    assert pacs.stored == made_from(pacs.stored, today + fetched)
    assert len(pacs.stored) == 2
    assert "max_age of 2d" in node.audit("decided", of=old)[0]["detail"]["reason"]
    node.command("retry", "--rerun", "--series", old[0].SeriesInstanceUID)
    node.settle()
    assert len(pacs.stored) == 3
