"""The database, the audit chain, and the commands that read them."""

import csv
import io
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import psutil
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import create_engine, text
from typer.testing import CliRunner

from dicomnode.cli import app
from dicomnode.records.audit import BrokenChain, verify
from dicomnode.records.database import MIGRATIONS, Database, RecordsError, reading, writing
from dicomnode.records.events import Event
from dicomnode.records.folder import DataFolder, ForeignFolder
from dicomnode.records.schema import REVISION, metadata
from dicomnode.records.status import read_status
from tests.support.node import Node, make_series


@pytest.fixture
def stopped(tmp_path):
    """A node that is not running, with five audit rows."""
    node = Node(tmp_path, {"pacs": 104})
    node.folder.create()
    with closing(Database(node.folder, upgrade=True)) as database:
        for number in range(5):
            with database.writing() as tx:
                tx.audit(Event.REFUSED, peer=f"CT{number}", reason="unknown")
    return node


def tamper(node, statement):
    with closing(sqlite3.connect(node.folder.database)) as connection:
        connection.executescript(f"DROP TRIGGER audit_no_update; DROP TRIGGER audit_no_delete; {statement}")


def invoke(node, *arguments):
    return CliRunner().invoke(app, [*arguments, "--config", str(node.config)], catch_exceptions=False)


def test_migrations_and_models_agree(stopped):
    assert ScriptDirectory(str(MIGRATIONS)).get_heads() == [REVISION]
    # Alembic does not compare partial indexes or AUTOINCREMENT, so the statements are compared too.
    statements = text(
        "SELECT sql FROM sqlite_master WHERE type != 'trigger' AND tbl_name != 'alembic_version'"
    )

    def lines(connection):
        found = filter(None, connection.scalars(statements))
        return sorted(sorted(filter(None, re.split(r"\s*[,()\n]\s*", sql))) for sql in found)

    with reading(stopped.folder) as migrated, create_engine("sqlite://").connect() as modelled:
        assert compare_metadata(MigrationContext.configure(migrated), metadata) == []
        metadata.create_all(modelled)
        assert lines(migrated) == lines(modelled)


def test_a_database_from_a_newer_release_is_left_alone(stopped):
    tamper(stopped, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(RecordsError, match="upgrade dicomnode"):
        Database(stopped.folder, upgrade=True)


def test_status_shows_a_disk_too_full_for_the_node_to_record_it(tmp_path, monkeypatch):
    folder = DataFolder(tmp_path)
    assert read_status(folder)["problems"] == []
    monkeypatch.setattr(DataFolder, "free_bytes", lambda _: 0)
    assert "the disk is full" in read_status(folder)["problems"][0]


def test_a_damaged_database_is_a_plain_error(stopped):
    stopped.folder.database.write_bytes(b"not a database" * 100)
    with pytest.raises(RecordsError, match="not a database"):
        stopped.status()


@pytest.mark.parametrize("statement", ["UPDATE audit SET peer = 'X'", "DELETE FROM audit"])
def test_the_audit_is_append_only(stopped, statement):
    with pytest.raises(RecordsError, match="append-only"), writing(stopped.folder) as tx:
        tx.execute(text(statement))


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("UPDATE audit SET peer = 'X' WHERE id = 3", "row 3 does not match"),
        ("UPDATE audit SET time = '2001' WHERE id = 5", "row 5 does not match"),
        ("DELETE FROM audit WHERE id = 2", "row 2 is missing"),
        ("DELETE FROM audit WHERE id > 3", "its end was removed"),
    ],
)
def test_tampering_is_found_even_after_more_rows(stopped, statement, words):
    tamper(stopped, statement)
    with reading(stopped.folder) as connection, pytest.raises(BrokenChain, match=words):
        verify(connection)
    with writing(stopped.folder) as tx:
        tx.audit(Event.STARTED)
    with pytest.raises(BrokenChain):
        invoke(stopped, "audit", "verify")


def test_a_noted_hash_shows_a_chain_that_was_neatly_cut(stopped):
    noted = stopped.status()["audit_hash"]
    assert noted in invoke(stopped, "audit", "verify", "--expect", noted).stdout
    tamper(stopped, "DELETE FROM audit WHERE id > 3; UPDATE sqlite_sequence SET seq = 3 WHERE name = 'audit'")
    with pytest.raises(BrokenChain, match="no audit row has the hash"):
        invoke(stopped, "audit", "verify", "--expect", noted)


def test_a_limit_keeps_the_newest_rows_and_says_so(stopped):
    result = invoke(stopped, "audit", "--json", "--limit", "2")
    assert [json.loads(line)["peer"] for line in result.stdout.splitlines()] == ["CT3", "CT4"]
    assert "--all" in result.stderr
    assert len(invoke(stopped, "audit", "--json", "--limit", "2", "--all").stdout.splitlines()) == 5


def test_commands_work_before_any_node_has_run(tmp_path):
    node = Node(tmp_path, {"pacs": 104})
    assert json.loads(invoke(node, "status", "--json").stdout)["running"] is False
    assert invoke(node, "audit", "--json").stdout == ""
    with pytest.raises(RecordsError, match="no node has run"):
        invoke(node, "retry")
    assert not node.folder.root.exists()


def test_a_data_folder_with_other_files_is_neither_emptied_nor_locked_away(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox/mine.dcm").touch()
    with pytest.raises(ForeignFolder, match="inbox holds files"):
        DataFolder(tmp_path).create()
    (tmp_path / "inbox").rename(tmp_path / "other")
    DataFolder(tmp_path).create()
    assert [path.stat().st_mode & 0o777 for path in (tmp_path, tmp_path / "images")] == [0o755, 0o700]


def test_status_audit_and_retry_import_nothing_heavy(stopped):
    for command in ("status", "audit", "retry"):
        arguments = [
            sys.executable,
            "-X",
            "importtime",
            "-m",
            "dicomnode",
            command,
            "--config",
            stopped.config,
        ]
        imported = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr.split()
        assert not {"torch", "numpy", "pydicom", "alembic"} & set(imported)


def test_only_the_worker_has_torch(node):
    node.run(make_series(1))
    maps = {role: psutil.Process(pid).memory_maps() for role, pid in node.status()["processes"].items()}
    assert [role for role, found in maps.items() if any("libtorch" in one.path for one in found)] == [
        "worker"
    ]


def test_filters_and_formats(node, pacs):
    images = make_series(2, PatientID="FILTERED", AccessionNumber="ACC77")
    node.run(images + make_series(1))
    mine = node.audit(of=images)
    assert len(mine) == 8

    def rows(*options):
        return [json.loads(line) for line in invoke(node, "audit", "--json", *options).stdout.splitlines()]

    patient = ("--patient", "FILTERED")
    assert (
        rows(*patient) == rows("--accession", "ACC77") == rows("--study", images[0].StudyInstanceUID) == mine
    )
    assert [row["event"] for row in rows("--image", pacs.stored[-1].SOPInstanceUID)] == ["converted", "sent"]
    assert len(rows(*patient, "--event", "sent", "--event", "CONVERTED")) == 4
    assert len(rows(*patient, "--peer", "pacs")) == 2
    assert len(rows(*patient, "--rule", "sharpen", "--model", node.status()["models"][0][:8])) == 5
    assert rows(*patient, "--since", mine[-1]["time"])[-1] == mine[-1]
    assert rows(*patient, "--until", mine[0]["time"]) == rows(*patient, "--since", "2999-01-01") == []
    assert invoke(node, "audit", "--since", "last week").exit_code == 2

    table = list(csv.DictReader(io.StringIO(invoke(node, "audit", "--csv", *patient).stdout)))
    assert [(row["hash"], json.loads(row["detail"])) for row in table] == [
        (row["hash"], row["detail"]) for row in mine
    ]
    shown = invoke(node, "audit", *patient).stdout
    assert "rule sharpen: ge:STANDARD to ge:LUNG, for pacs" in shown
    assert "2 x to pacs; status 0000" in shown


def test_a_purge_leaves_no_trace_of_the_patient_and_the_chain_intact(node, pacs):
    def traces():
        files = (path for path in node.folder.root.rglob("*") if path.is_file())
        return [
            path for path in files if any(word in path.read_bytes() for word in (b"Forgotten", b"GONE-1"))
        ]

    images = make_series(PatientID="GONE-1", PatientName="Forgotten^Soon")
    pacs.answer = 0xA900
    node.run(images)
    assert node.command("audit", "purge", "--patient", "GONE-1", check=False).returncode == 1
    assert traces()

    pacs.answer = 0
    node.command("retry", "--series", images[0].SeriesInstanceUID)
    node.settle()
    before = node.audit(of=images)
    assert "Purged 1 study" in node.command("audit", "purge", "--patient", "GONE-1").stdout
    assert traces() == []
    blank = dict.fromkeys(("patient_id", "patient_name", "accession"))
    assert node.audit(of=images)[: len(before)] == [row | blank for row in before]
    assert "intact" in node.command("audit", "verify").stdout
