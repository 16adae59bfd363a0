"""The tables of the conformance statement, and of the page on connecting, say what the code does."""

import re
from http import HTTPStatus
from pathlib import Path

import pytest
import yaml
from pydicom.uid import UID, UID_dictionary

from dicomnode.alerts.messages import TEXTS
from dicomnode.fetching import search
from dicomnode.network import archive, negotiation, part10, pdu, slots, status
from dicomnode.network.stow import WebCarrier
from dicomnode.settings import load_settings
from dicomnode.settings.network import SYNTAXES, Destination, Limits
from dicomnode.settings.pacs import WebDestination
from tests.support.wire import small_object

DOCS = Path(__file__).parents[2] / "docs"
OUTCOMES = {
    "stored": "stored",
    "warning": "stored, with a warning",
    "try_again": "tried again",
    "refused": "refused",
}


def table(heading, page="conformance.md"):
    """The rows under the header row that starts with this cell."""
    [rows] = re.findall(rf"^\| {re.escape(heading)} \|.*\n.*\n((?:\|.*\n)+)", (DOCS / page).read_text(), re.M)
    return [[cell.strip().replace("`", "") for cell in row.split("|")[1:-1]] for row in rows.splitlines()]


def test_services():
    rows = table("SOP class")
    assert all(UID(uid).name == name for name, uid, *_ in rows)
    used = {
        negotiation.VERIFICATION,
        negotiation.COMMITMENT,
        archive.FIND[0],
        archive.MOVE[0],
        archive.GET[0],
    }
    assert {uid for _, uid, scu, _ in rows if scu == "yes" and not negotiation.is_storage(uid)} == used
    rights = negotiation.Rights(store=True, report=False)
    assert all(rights.allow(uid) == (scp == "yes") for _, uid, _, scp in rows)
    classes = [uid for uid, (name, kind, *_) in UID_dictionary.items() if name and kind == "SOP Class"]
    assert [uid for uid in classes if rights.allow(uid) and "Storage" not in UID(uid).name] == [
        negotiation.VERIFICATION
    ]
    text = (DOCS / "conformance.md").read_text()
    assert f"`{part10.IMPLEMENTATION_UID}` and the version name is `{part10.IMPLEMENTATION_NAME}`" in text


def test_rejections_and_statuses_of_receiving():
    stated = [tuple(map(int, row[2].split(","))) for row in table("Case")]
    assert stated == [rejection.value for rejection in negotiation.Rejection]
    answers = {status.SUCCESS, status.OUT_OF_RESOURCES, status.CANNOT_UNDERSTAND, status.PROCESSING_FAILURE}
    assert {int(code, 16) for code, _ in table("Status")} == answers


def test_limits_and_defaults():
    stated = {key: value for key, value, _ in table("Key")}
    keys = {key: value for key, value in stated.items() if not key.startswith("fixed")}
    assert (Limits(**keys), keys.keys()) == (Limits(), Limits.model_fields.keys())
    request = f"{pdu.MAX_ASSOCIATE_LENGTH // 1024} KiB, {negotiation.MAX_CONTEXTS} contexts"
    assert stated["fixed: association request"] == request
    assert stated["fixed: connections without an association"] == str(slots.MAX_UNANNOUNCED)
    assert all(
        Destination.model_fields[key].default == int(value) for key, value, _ in table("Destination key")
    )


def test_syntaxes_classes_and_keys():
    assert dict(table("`transfer_syntax`")) == SYNTAXES
    assert table("Class for C-GET") == [[uid.name, uid] for uid in archive.GET_CLASSES]
    assert table("Syntax for C-GET") == [[uid.name, uid] for uid in archive.GET_SYNTAXES]
    keys = {level: names.split(", ") for level, names in table("Level")}
    assert keys == {"STUDY": list(search.STUDY_KEYS), "SERIES": list(search.SERIES_KEYS)}


def test_every_status_of_sending():
    *listed, (_, otherwise) = table("C-STORE status")
    patterns = [
        (re.compile(codes.replace(", ", "|").replace("x", ".")), outcome) for codes, outcome in listed
    ]
    for code in range(0x10000):
        stated = next(
            (outcome for pattern, outcome in patterns if pattern.fullmatch(f"{code:04X}")), otherwise
        )
        assert stated.partition(":")[0] == OUTCOMES[status.classify(code)], f"{code:04X}"


def test_every_http_status(server, tmp_path):
    *listed, (_, otherwise) = table("HTTP status, with no reason")
    path = small_object(tmp_path)
    for code in (int(code) for code in HTTPStatus if code >= 200):
        server.answer = code
        [outcome] = WebCarrier(WebDestination(url=server.url), None).send([path])
        stated = next((words for codes, words in listed if str(code) in codes), otherwise)
        assert OUTCOMES[outcome.result] in stated, code


def test_alerts():
    assert [event for event, _ in table("`event`", "connecting.md")] == list(TEXTS)


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", (DOCS / "connecting.md").read_text(), re.S), ids=len
)
def test_each_example_loads(example, tmp_path):
    known = {"destinations": {"pacs": {"ae_title": "PACS", "host": "localhost", "port": 104}}}
    (tmp_path / "node.yaml").write_text(yaml.safe_dump(known | yaml.safe_load(example)))
    assert "pacs" in load_settings(tmp_path / "node.yaml").destinations
