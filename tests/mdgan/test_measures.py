"""Evaluating and exploring."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from matplotlib import cbook
from PIL import Image
from scipy import linalg
from typer.testing import CliRunner

from dicomnode.cli import app
from engine.errors import DicomnodeError
from engine.mdgan.grid import Volume
from engine.mdgan.nifti import read_labels
from tests.support.labelled import anatomy, write_subjects
from tests.support.needs import missing
from trainer.mdgan import inception, manifold
from trainer.mdgan.evaluation import evaluate
from trainer.mdgan.explore import explore
from trainer.mdgan.fid import frechet_distance, measure_fid, thirds
from trainer.mdgan.shapes import deform, dice, outline
from trainer.mdgan.subjects import find_subjects

pytestmark = pytest.mark.xdist_group("mdgan")


def test_the_frechet_distance_is_the_textbooks():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(40, 6)), random.normal(1, 2, size=(30, 6)) @ random.normal(size=(6, 6))
    first, second = np.cov(a.T), np.cov(b.T)
    spread = np.trace(first + second - 2 * linalg.sqrtm(first @ second).real)
    expected = np.square(a.mean(0) - b.mean(0)).sum() + spread
    assert frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected)
    few = torch.randn(5, 200)
    assert frechet_distance(few, few + 1) == pytest.approx(200)


@pytest.mark.parametrize(
    ("count", "folds", "size"), [(1, 0, 0), (3, 3, 1), (6, 4, 2), (8, 4, 3), (42, 4, 14)]
)
def test_folds_are_different_thirds(count, folds, size):
    assert [len(third) for third in {frozenset(one) for one in thirds(count)}] == [size] * folds


def test_fid_has_four_folds_a_gold_standard_and_a_baseline(model, subjects):
    def pooled(images):
        return torch.nn.functional.adaptive_avg_pool2d(images, 3).flatten(1)

    folds, baselines = measure_fid(model, find_subjects(subjects), pooled, 3)
    assert [(one.domain, one.slices) for one in folds] == [("ct", (3, 6))] * 3 + [("mr", (3, 9))] * 4
    assert baselines[0].domains == ("ct", "mr")
    assert all(0 < max(one.gold_standard, one.generated, one.replica) < baselines[0].fid for one in folds)


def test_inception_recognises_a_photograph():
    file = pytest.importorskip("huggingface_hub").try_to_load_from_cache(inception.REPOSITORY, inception.FILE)
    if not file:
        pytest.skip("needs Inception's weights, which `dicomnode mdgan evaluate` fetches once")
    network = inception.Inception(file, torch.device("cpu"))
    photograph = np.array(Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))[:512]
    features = network(torch.from_numpy(photograph).permute(2, 0, 1)[None] / 127.5 - 1)
    logits = features[0] @ network.weights["fc.weight"].T + network.weights["fc.bias"]
    assert logits.topk(2).indices.tolist() == [652, 457]  # ImageNet's military uniform and bow tie


def test_the_outline_fills_gas_and_leaves_out_the_couch():
    body = np.zeros((2, 12, 12), bool)
    body[:, 1:8, 2:10] = True
    image = np.where(body, 0, -1000.0)
    image[:, 3:5, 4:6], image[:, 10] = -1000, 200
    assert np.array_equal(outline(image, -500), body)
    assert dice(body, np.roll(body, 2, 2)) == 0.75
    assert dice(outline(image, 500), body) == 0


def test_deformation_moves_the_organs_and_keeps_them():
    labels = Volume(np.asarray(anatomy().dataobj), anatomy().affine)
    bent = deform(labels, 0).voxels
    assert set(np.unique(bent)) == set(range(5))
    assert 0.3 < dice(bent == 2, labels.voxels == 2) < 0.9


def test_the_evaluation_uses_held_out_subjects_only(model, subjects, tmp_path):
    command = (
        f"mdgan evaluate {subjects} --model {model.file} --seeds 2 --fid-slices 0 --json --report {tmp_path}"
    )
    records = map(json.loads, CliRunner().invoke(app, command, catch_exceptions=False).stdout.splitlines())
    found = {}
    for record in records:
        found.setdefault(record["measure"], []).append(record)
    everyone = [one for own in find_subjects(subjects).values() for one in own]
    unseen = {one.patient for one in everyone if one.digest not in model.header.trained_on}
    assert {one["subject"] for one in found["shapes"]} == unseen
    assert [one["real"] for one in found["shapes"] if one["real"]] == [1, 1]
    assert all(
        min(one["generated"] + one["deformed"]) > 0.85 for one in found["shapes"] if one["domain"] == "ct"
    )
    liver = next(one for one in found["organs"] if (one["domain"], one["label"]) == ("ct", "liver"))
    assert liver["real"] == pytest.approx([90, 90], abs=1)
    assert all(one["styles"] > 0 for one in found["diversity"])
    assert found["clusters"][0]["separation"] > 0.9
    assert "Shape agreement" in (tmp_path / "report.html").read_text()


def test_training_subjects_are_not_passed_off_as_held_out(model, subjects, tmp_path):
    (tmp_path / "pet").symlink_to(subjects / "pet")
    with pytest.raises(DicomnodeError, match="trained on every subject"):
        evaluate(tmp_path, model)


def test_missing_extras_are_named(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    said, folder = [], write_subjects(tmp_path, {"pet": 1})
    assert evaluate(folder, model, seeds=2, say=said.append).shapes
    assert "without FID" in said[0]
    assert "[mdgan]" in said[0]
    with pytest.raises(DicomnodeError, match=r"needs umap.*\[mdgan\]"):
        explore(model, tmp_path, read_labels(folder / "pet/pet0_labels.nii.gz"), codes=20)


def test_the_geodesic_follows_a_bent_cluster_in_even_steps():
    angles = torch.linspace(0, 5, 300)
    arc = torch.stack([angles.cos(), angles.sin()], 1)
    walk = manifold.geodesic(arc, torch.stack([angles, 0 * angles], 1).numpy())
    steps = walk.codes.diff(dim=0).norm(dim=1)
    assert walk.codes.norm(dim=1).tolist() == pytest.approx(
        [1] * 36, abs=0.01
    )  # a straight line would cut across
    assert steps.tolist() == pytest.approx([4.9 / 35] * 35, rel=0.02)


def test_separation_tells_clusters_from_a_mixture():
    mixed = torch.randn(2, 600, 3, generator=torch.Generator().manual_seed(0))
    assert manifold.separation(mixed) == pytest.approx(0.5, abs=0.05)
    assert manifold.separation(mixed + torch.tensor([0, 20])[:, None, None]) == 1


def test_exploring_writes_the_picture_the_strip_and_the_animation(model, subjects, tmp_path):
    if not find_spec("umap"):
        missing("needs the extra mdgan")
    labels = subjects / "mr/mr0_labels.nii.gz"
    command = ["mdgan", "explore", labels, "--model", model.file, "--out", tmp_path, "--codes", "20"]
    uncompiled = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # compiling UMAP takes minutes
    subprocess.run([sys.executable, "-m", "dicomnode", *command], env=uncompiled, check=True)
    with Image.open(tmp_path / "walk.png") as strip, Image.open(tmp_path / "walk.gif") as animation:
        assert (strip.size, animation.n_frames) == ((36 * 25, 3 * 21), 70)
    assert np.load(tmp_path / "walk.npy").shape == (36, 16)
    assert (tmp_path / "manifold.png").stat().st_size
    assert "A walk through the cluster mr" in (tmp_path / "manifold.html").read_text()
