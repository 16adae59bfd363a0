"""Fitting curves, and ``dicomnode calibrate`` from a folder to a model and its report."""

import json
import shutil

import numpy as np
import pydicom
import pytest

import engine
from engine.errors import DicomnodeError
from engine.inference import Engine
from engine.kernels.catalogue import shipped_catalogue
from engine.kernels.curves import FREQUENCIES, pair_gain, response
from engine.kernels.names import parse_kernel
from engine.models.info import SHIPPED_MODEL, read_model_info
from tests.support.images import hounsfield, load
from tests.support.synthetic import scan, true_gain, write_series
from trainer.calibration import checks, run
from trainer.calibration.fitting import fit_curves, measured_gains
from trainer.calibration.shipped import ANCHORS
from trainer.data.pairs import load_pairs
from trainer.data.store import SliceStore

NAMES = {"B30f": "MILD", "B50f": "PLAIN", "B70f": "CRISP"}


def write_exam(folder, kernels=("B30f", "B70f"), slices=4):
    """A flat export from a maker that the catalogue has never heard of."""
    for kernel in kernels:
        write_series(folder, 1, kernel, slices)
    for file in folder.iterdir():
        image = pydicom.dcmread(file)
        image.Manufacturer, image.ConvolutionKernel = "Acme", NAMES[image.ConvolutionKernel]
        image.save_as(file)
    return folder


def calibrated(dicomnode, folder, out, *options):
    lines = dicomnode("calibrate", folder, "--out", out, "--json", *options).stdout.splitlines()
    return [json.loads(line) for line in lines]


def error(model, source, target, **to):
    result = engine.convert_array(scan(99, source), 0.7, source=f"acme:{NAMES[source]}", model=model, **to)
    return np.std((result - scan(99, target))[8:-8, 8:-8])


@pytest.fixture
def brief(monkeypatch):
    """A few steps of fine-tuning, and a report without the evaluation's pictures."""
    monkeypatch.setattr("trainer.calibration.page.evaluate_pairs", lambda *_, **__: [])
    monkeypatch.setattr("trainer.calibration.page.add_evaluation", lambda *_: None)
    monkeypatch.setattr("trainer.calibration.page.MOST_PLOTS", 0)
    monkeypatch.setattr("trainer.training.adapt.STEPS_PER_SLICE", 1)


def test_curves_fitted_to_known_blurs_give_their_gain(exams):
    with SliceStore() as store:
        ((kernels, items),) = load_pairs([exams / "pairs"], store, print).items()
        gains = measured_gains(*kernels, items)
    anchor = tuple((at, float(np.exp(-2 * (np.pi * at / 10 * 0.85) ** 2))) for at in (2, 4))
    soft, sharp = map(response, fit_curves(gains, {kernels.soft: anchor}).values())
    band = FREQUENCIES <= 4
    assert pair_gain(sharp, soft, 20)[band] == pytest.approx(
        true_gain("B70f", "B30f", FREQUENCIES[band]), abs=0.02
    )


def test_the_catalogue_holds_what_the_training_pairs_give(ct):
    with SliceStore() as store:
        ((kernels, items),) = load_pairs([ct / "train/toshiba-chest-phantom"], store, print).items()
        fitted = fit_curves(measured_gains(*kernels, items), {kernels.soft: ANCHORS[kernels.soft]})
    for name, points in fitted.items():
        listed = shipped_catalogue().entry(parse_kernel(name)).points
        assert response(points) == pytest.approx(response(listed), abs=0.02)


def test_three_unknown_kernels_are_learned_and_nothing_else_changes(dicomnode, tmp_path, brief):
    out = tmp_path / "models/site.safetensors"
    rows = calibrated(dicomnode, write_exam(tmp_path / "exam", NAMES), out)
    assert (len(rows), rows[0]["soft"], rows[0]["sharp"]) == (3, "acme:MILD", "acme:CRISP")
    assert all(row["left_out"] == 1 and "fine-tuned" in row["rmse"] for row in rows)
    unconverted = np.std(scan(99, "B30f") - scan(99, "B70f"))
    assert error(out, "B30f", "B70f", to="sharp") < unconverted / 4
    assert error(out, "B70f", "B50f", to="plain") < unconverted / 8
    assert engine.conversion_grade(source="mild", beta=0.3, model=out) == "measured"

    hu = scan(5, "B30f")
    for source, to in (("STANDARD", "LUNG"), ("B30f", "B70f"), ("L", "siemens:B40f")):
        before, after = (engine.convert_array(hu, 0.7, source=source, to=to, model=m) for m in (None, out))
        assert np.array_equal(before, after)
    assert sorted(file.name for file in out.parent.iterdir()) == ["site.html", "site.safetensors"]


def test_one_slice_is_enough_and_a_harmful_fine_tuning_is_dropped(dicomnode, tmp_path, monkeypatch):
    adapt = run.adapt

    def harmful(parent, pairs, seconds, *others):
        generator = adapt(parent, pairs, 0, *others)
        generator.spectral.log_gain.data[-1] *= 0.9 if seconds else 1
        return generator

    monkeypatch.setattr(run, "adapt", harmful)
    out = tmp_path / "site.safetensors"
    exam = write_exam(tmp_path / "SECRET1", slices=1)
    (exam / "SECRET1.txt").write_text("a viewer's notes")
    (row,) = calibrated(dicomnode, exam, out)
    assert (row["kept"], row["checked_on"]) == ("filter", "the other half of the only slice")
    assert row["rmse"]["filter"]["to_soft"] < row["rmse"]["fine-tuned"]["to_soft"]
    assert error(out, "B70f", "B30f", to="soft") < 2
    page = out.with_suffix(".html").read_text()
    assert all(words in page for words in ("acme:CRISP", "Passed over 1 files", "lesion contrast"))
    assert "SECRET" not in page + read_model_info(out).header.model_dump_json()


def test_a_pair_that_the_parent_knows_better_stays_as_it_was(dicomnode, ct, tmp_path, brief):
    for kernel in ("STANDARD", "LUNG"):
        shutil.copy(sorted((ct / "train/ge-e0001" / kernel).iterdir())[8], tmp_path / kernel)
    out = tmp_path / "site.safetensors"
    (row,) = calibrated(dicomnode, tmp_path, out, "--no-fine-tune")
    assert row["kept"] == "parent"
    (source,) = load(ct, "train/ge-e0003/STANDARD")
    before, after = (next(engine.convert_datasets(source, to="sharp", model=m)) for m in (None, out))
    assert np.array_equal(hounsfield(before), hounsfield(after))
    assert before.SeriesNumber == after.SeriesNumber


def test_a_model_that_erases_a_lesion_is_caught():
    class Erasing(Engine):
        def convert(self, hu, *others):
            return super().convert(np.minimum(hu, 70), *others)

    model = read_model_info()
    hu = np.random.default_rng(0).normal(40, 5, (128, 128)).astype(np.float32)
    with SliceStore() as store:
        item = store.add([hu, hu], hu > 9999, (0.7, 0.7), "")
        kept = [checks.keeps_lesions(kind(model), model.paths[0], [item]) for kind in (Engine, Erasing)]
    assert kept == [True, False]


def test_wrong_input_is_named_and_leaves_nothing_behind(dicomnode, exams, tmp_path):
    for folder, out, complaint in (
        (exams / "soft", tmp_path / "site.safetensors", "no pairs among the 12 slices"),
        (tmp_path / "nowhere", tmp_path / "site.safetensors", "does not exist"),
        (exams / "pairs", tmp_path, "the name of a model file"),
        (exams / "pairs", SHIPPED_MODEL, "the model to start from"),
    ):
        with pytest.raises(DicomnodeError, match=complaint):
            dicomnode("calibrate", folder, "--out", out)
    assert not list(tmp_path.iterdir())
