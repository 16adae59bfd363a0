"""A data folder as release 0.1.0 left it.

``tests/released/data-folder-0.1.0.json`` is the text form of one that the real 0.1.0 made from synthetic
images, and was killed in. It has five series of two images, each named for its state.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pydicom
import pytest

from dicomnode.jobs.models import pin_model
from dicomnode.records.database import Database
from dicomnode.settings import load_settings
from engine.models.info import read_model_info
from tests.support.node import Node, made_from

RELEASED = Path(__file__).parents[1] / "released"
OLD = json.loads((RELEASED / "data-folder-0.1.0.json").read_text())
OLD_MODEL = read_model_info(RELEASED / "model-format-1.safetensors")
MODEL = OLD_MODEL.hash


@pytest.fixture
def objects():
    """Each file of the folder, by its name."""
    found = {}
    for name, stored in OLD["objects"].items():
        dataset = found[name] = pydicom.Dataset.from_json(stored["dataset"])
        dataset.file_meta = pydicom.FileMetaDataset(pydicom.Dataset.from_json(stored["meta"]))
        dataset.preamble = stored["preamble"].encode().ljust(128)
    return found


def restore(node, objects):
    node.folder.create()
    with closing(sqlite3.connect(node.folder.database)) as connection:
        connection.executescript("\n".join(OLD["sql"]))
    for name, dataset in objects.items():
        (node.folder.root / name).parent.mkdir(exist_ok=True)
        dataset.save_as(node.folder.root / name)
    node.folder.model(MODEL).write_bytes(OLD_MODEL.file.read_bytes())


def test_it_opens_whole_and_its_work_is_finished(pacs, objects, tmp_path):
    node = Node(tmp_path, {"pacs": pacs.port}, retention="100000d")
    restore(node, objects)
    with closing(sqlite3.connect(node.folder.database)) as connection:
        hashes = [row for (row,) in connection.execute("SELECT hash FROM audit ORDER BY id")]
        plans = dict(connection.execute("SELECT series_id, json_extract(plan, '$.series_uid') FROM jobs"))
    assert "start the node once" in node.command("status", check=False).stderr
    sources = {state: [] for state in ("sent", "parked", "unsent", "waiting", "unread")}
    for dataset in (dataset for name, dataset in objects.items() if not name.startswith("converted")):
        sources[dataset.SeriesDescription].append(dataset)

    with node:
        node.settle()
        assert {state: len(made_from(pacs.stored, images)) for state, images in sources.items()} == {
            "sent": 0,
            "parked": 0,
            "unsent": 2,
            "waiting": 2,
            "unread": 2,
        }
        assert {image.SeriesInstanceUID for image in made_from(pacs.stored, sources["waiting"])} == {plans[4]}
        assert "A900" in node.flags(sources["parked"])["parked"]
        assert (
            "2 images as ge:LUNG for pacs"
            in node.command("audit", "--deliveries", "--accession", "sent").stdout
        )
        assert (
            "NOT SENT"
            in node.command("cancel", "--scanner", "CT1", "--since", "2001-01-01", "--dry-run").stdout
        )

        node.command("retry")
        node.run(sources["sent"])  # still known as a resend
        ready = made_from(objects.values(), sources["parked"] + sources["unsent"])
        assert len(pacs.stored) == 8
        assert {one.SOPInstanceUID: one.PixelData for one in ready}.items() <= {
            one.SOPInstanceUID: one.PixelData for one in pacs.stored
        }.items()
        assert {row["model"] for row in node.audit("converted")} == {MODEL}  # for the unread series too
        assert node.status()["model"] == {"hash": MODEL, "newer": read_model_info().hash}
        assert [row["hash"] for row in node.audit()][: len(hashes)] == hashes
        assert "intact" in node.command("audit", "verify", "--expect", hashes[-1]).stdout
        assert "rule sharpen: ge:STANDARD to ge:LUNG" in node.command("audit", "--accession", "sent").stdout


def test_the_node_keeps_the_model_that_came_with_it_until_a_person_switches(objects, tmp_path):
    node, shipped = Node(tmp_path, {"pacs": 104}), read_model_info().hash
    restore(node, objects)
    settings = load_settings(node.config)
    assert settings.model.hash == settings.rules[0].model.hash == MODEL

    Database(node.folder, upgrade=True).close()
    pin_model(node.folder, settings.model)
    assert node.status()["model"] == {"hash": MODEL, "newer": shipped}
    assert "dicomnode model use shipped" in node.command("status").stdout
    for which, chosen in (("shipped", shipped), (MODEL[:12], MODEL)):  # going back is a choice too
        node.command("model", "use", which)
        assert node.status()["model"] == {"hash": chosen, "newer": None}
        assert load_settings(node.config).rules[0].model.hash == chosen
