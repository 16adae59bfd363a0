"""The page of `dicomnode evaluate`, and the measures on it."""

import json
import re
import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

from dicomnode.cli import app
from engine.errors import DicomnodeError, ImplausibleResult
from engine.inference import Engine
from tests.support.synthetic import write_series
from trainer.evaluation.anatomy import SOFT_TISSUE, Anatomy
from trainer.evaluation.readings import Readings, missing_noise
from trainer.physics.grid import distances
from trainer.report.page import Page
from trainer.tables import Table

SPACING = (1.0, 1.0)


def words(file):
    return re.sub(r"<style>.*?</style>|<[^>]*>", " ", file.read_text(), flags=re.DOTALL)


def test_a_catalogue_pair_gets_a_page_that_names_nobody(dicomnode, exams, tmp_path):
    printed = dicomnode("evaluate", exams / "pairs", "--report", tmp_path, "--json", "--slices", 2).stdout
    assert printed == (tmp_path / "results.jsonl").read_text()
    results = [json.loads(line) for line in printed.splitlines()]
    assert [(r["source"], r["slices"]) for r in results] == [("siemens:B70f", 2), ("siemens:B30f", 2)]
    html, text = (tmp_path / "report.html").read_text(), words(tmp_path / "report.html")
    assert f"of grade {results[0]['grade']}" in text
    assert "no wire and no round edge" in text
    assert "secret" not in re.sub(r"base64,[^\"]*", "", html).lower()
    assert all(
        link.startswith(("data:image/png", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', html)
    )


def test_a_real_chest_and_a_real_phantom(dicomnode, ct, tmp_path):
    for exam, files in (("siemens-a0002", "002*"), ("philips-head-phantom", "00[56]*")):
        for file in (ct / "test" / exam).glob(f"*/{files}"):
            (folder := tmp_path / "exams" / exam / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, folder)
    dicomnode("evaluate", tmp_path / "exams", "--report", tmp_path / "new/page.html")
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["page.html"]
    _, soft_head, _, _, sharp_chest = re.split(
        r"S(?:oft|harp)ening, of grade", words(tmp_path / "new/page.html")
    )
    for row in ("RMSE", "PSNR", "SSIM", "Bias in lung", "Noise", "Missing noise", "LAA-950", "Perc15"):
        assert re.search(rf"{row}[^\d+-]*?(\s+[+-]?\d+\.?\d*){{3}}", sharp_chest), row
    assert "no wire and no round edge" in sharp_chest
    assert "no lung" in soft_head
    unconverted, _, converted, true = map(
        float, re.search(r"MTF50, lp/cm" + r"\s+(\S+)" * 4, soft_head).groups()
    )
    assert unconverted > 1.3 * true
    assert converted == pytest.approx(true, rel=0.1)


def test_a_report_with_nowhere_to_go_is_refused_before_the_work(tmp_path):
    (taken := tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(DicomnodeError, match="expected --report to be a folder"):
        CliRunner().invoke(app, ["evaluate", "nowhere", "--report", str(taken)], catch_exceptions=False)
    assert taken.read_text() == "mine"


def test_a_refused_pair_is_named_and_the_others_are_measured(tmp_path, monkeypatch):
    def convert(self, hu, padding, spacing_mm, conversion):
        if conversion.target_kernel == "siemens:B50f" or hu.shape[-1] != 128:
            raise ImplausibleResult("the result strays; advice")
        return self.filter(hu, padding, spacing_mm, conversion)

    monkeypatch.setattr(Engine, "convert", convert)
    for patient, soft in enumerate(("B30f", "B50f"), 1):
        for kernel in (soft, "B70f"):
            write_series(tmp_path / "exams" / soft / kernel, patient, kernel, slices=1)
    result = CliRunner().invoke(app, ["evaluate", str(tmp_path / "exams"), "--report", str(tmp_path)])
    text = words(tmp_path / "report.html")
    assert result.exit_code == 1
    assert "between siemens:B50f and siemens:B70f was refused: the result strays." in text
    assert "siemens:B70f → siemens:B30f" in text
    assert "refused ✗" in text  # the water disc is not 128 pixels wide


def test_text_stays_text(tmp_path):
    page, kernel = Page("<i>", "<i>"), '"><i>'
    page.section(kernel)
    page.facts({kernel: kernel})
    page.table(Table([kernel], [[kernel]], kernel))
    page.pictures([(kernel, np.zeros((2, 2), np.uint8))], kernel)
    assert "<i>" not in page.write(tmp_path).read_text()


def test_readings_of_a_made_up_chest():
    """Only the lung counts: not the air around the body, nor a pocket of gas inside it."""
    body, lung, gas = (
        distances((256, 256), SPACING, centre) < radius
        for centre, radius in (((128, 128), 120), ((128, 80), 50), ((128, 190), 25))
    )
    hu = np.select([lung, gas, body], [-900, -1000, 40], -1000).astype(np.float32)
    anatomy = Anatomy.of(hu, np.zeros(hu.shape, bool), SPACING)
    assert not anatomy.masks["lung"][~lung].any()
    quiet, noisy = Readings(), Readings()
    random = np.random.default_rng(0)
    for readings, deviation in [(quiet, 30), (noisy, 50)] * 10:
        noise = random.normal(0, deviation, hu.shape)
        readings.add((hu + noise).round().astype(np.float32), anatomy, SPACING, spectrum=False)
    assert noisy.laa_950 == pytest.approx(15.6, abs=0.5)  # below 1.01 deviations
    assert noisy.perc15 == pytest.approx(-900 - 1.036 * 50, abs=2)
    assert noisy.mean_hu(SOFT_TISSUE) == pytest.approx(40, abs=1)
    assert noisy.mean_hu("bone") is None
    assert missing_noise(quiet, noisy) == pytest.approx(40, rel=0.03)
