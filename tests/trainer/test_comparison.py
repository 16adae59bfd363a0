import json

import numpy as np
import pytest

from dicomnode.resources import config_folder
from dicomnode.settings.document import Document
from dicomnode.settings.validation import validate
from trainer.comparison.plan import HALF_VANILLA, SWITCHABLE, VANILLA, Plan, contenders
from trainer.comparison.report import paired_test
from trainer.comparison.trial import run_trial


def test_one_command_writes_every_table_and_figure(dicomnode, exams, tmp_path):
    ends = f"soft: {exams}/soft, sharp: {exams}/sharp, pairs: {exams}/pairs/10, test: {exams}/pairs/11"
    (tmp_path / "plan.yaml").write_text(
        f"patch: 48\nbatch: 1\nstudies:\n- {{name: two, {ends}}}\n"
        f"- {{name: three, middle: {exams}/middle, {ends}}}\n"
    )
    dicomnode(
        "compare", tmp_path / "plan.yaml", "--out", tmp_path / "out", "--steps", 1, "--width", 2, "--jobs", 2
    )
    report = (tmp_path / "out/report.md").read_text()
    for study in validate(Plan, Document(tmp_path / "plan.yaml")).studies:
        rows = [json.loads(line) for line in (tmp_path / f"out/{study.name}.jsonl").read_text().splitlines()]
        error = {row["method"]: sum(row["squared_error"]) for row in rows if row["beta"] == 1}
        assert list(error) == [contender.name for contender in contenders(study)]
        assert error["fitted linear filter (pairs)"] < error["classical"] < error["unconverted"]
        assert all(f"| {name}" in report for name in error)
    assert "switchable CycleGAN †" in report
    assert "secret" not in report
    pictures = [file.name for file in (tmp_path / "out").glob("*.png")]
    assert len(pictures) == 9
    assert all(f"({name})" in report for name in pictures)


def test_two_half_size_generators_weigh_as_much_as_one_switchable(exams):
    study = {"name": "a", "soft": exams / "soft", "sharp": exams / "sharp", "test": exams / "pairs/10"}
    plan = Plan(studies=[study], steps=1, width=7, patch=48, batch=1)
    one, two, halves = (
        run_trial(plan, plan.studies[0], contender, "cpu").parameters
        for contender in (SWITCHABLE, VANILLA, HALF_VANILLA)
    )
    assert two == 2 * one
    assert halves == pytest.approx(one, rel=0.05)


def test_paired_t_test():
    # Differences 1, 2, 3: t = 2 / (1 / sqrt 3) with 2 degrees of freedom, where p = 1 - t / sqrt(2 + t^2).
    p = 1 - np.sqrt(12 / 14)
    assert paired_test([11, 22, 33], [10, 20, 30], good=1, decimals=1) == (f"+2.0 (p {p:.3f})", 0)
    assert paired_test([12, 22.1, 31.9], [10, 20, 30], good=-1, decimals=1)[1] == -1


def test_shipped_plan_is_valid():
    plan = validate(Plan, Document(config_folder() / "recipes/comparison.yaml"))
    assert [bool(study.middle) for study in plan.studies] == [False, True]
