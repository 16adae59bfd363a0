"""From DCMTK's storescu to Orthanc, with real CT."""

import numpy as np
import pydicom

from tests.support.images import dciodvfy_errors, hounsfield
from tests.support.node import at, source_uid
from tests.support.peers import orthanc, storescu


def floored(dataset):
    return np.maximum(hounsfield(dataset), -1024)


def test_a_standard_series_reaches_orthanc_as_lung_and_is_not_converted_again(node, ct, tmp_path):
    exam = ct / "test/ge-e0005"
    sources = {image.SOPInstanceUID: image for image in map(pydicom.dcmread, (exam / "STANDARD").iterdir())}
    real = {
        float(image.ImagePositionPatient[2]): image
        for image in map(pydicom.dcmread, (exam / "LUNG").iterdir())
    }
    rule = {
        "name": "chest-lung",
        "when": {"body_part": "chest", "kernel": "soft"},
        "convert_to": ["sharp"],
        "send_to": ["pacs"],
    }
    with orthanc(tmp_path / "orthanc") as pacs:
        node.edit(destinations={"pacs": at(pacs.port)}, rules=[rule])
        storescu(node.port, exam / "STANDARD")
        node.settle()
        derived = pacs.datasets()

        assert sorted(map(source_uid, derived)) == sorted(sources)
        assert len({image.SeriesInstanceUID for image in derived}) == 1
        for image in derived:
            source = sources[source_uid(image)]
            assert image.StudyInstanceUID == source.StudyInstanceUID
            assert "LUNG" in image.ConvolutionKernel
            lung = floored(real[float(source.ImagePositionPatient[2])])
            assert np.std(floored(image) - lung) < 0.4 * np.std(floored(source) - lung)
            image.save_as(tmp_path / "derived.dcm")
            assert dciodvfy_errors(tmp_path / "derived.dcm") <= dciodvfy_errors(source.filename)

        rows = node.audit(of=list(sources.values()))
        events = [row["event"] for row in rows]
        assert [events.count(event) for event in ("received", "decided", "converted", "sent")] == [
            18,
            1,
            18,
            18,
        ]
        converted = [row for row in rows if row["event"] == "converted"]
        assert {(row["sop_uid"], row["derived_uid"]) for row in converted} == {
            (source_uid(image), image.SOPInstanceUID) for image in derived
        }
        assert {
            (row["rule"], row["model"], row["detail"]["target"], row["detail"]["device"]) for row in converted
        } == {("chest-lung", node.status()["models"][0], "ge:LUNG", "cpu")}
        assert node.flags(list(sources.values())) == {}

        last_row = node.status()["audit_rows"]
        node.edit(senders=[{"ae_title": "PACS", "host": "127.0.0.1"}])
        pacs.push(node.port)
        node.settle()
        since = [row for row in node.audit() if row["id"] > last_row + 1]
        assert sorted(row["event"] for row in since) == ["decided"] + ["received"] * 18
        assert all("own output" in row["detail"]["reason"] for row in since)
        assert pacs.count() == 18
