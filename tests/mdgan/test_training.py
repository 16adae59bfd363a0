"""Training from folders, and the model files that come of it."""

import gzip
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
from pydantic import ValidationError
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from dicomnode.cli import app
from dicomnode.cli.training import read_settings
from dicomnode.resources import config_folder
from engine.errors import DicomnodeError, ModelFileError
from engine.mdgan.api import synthesize
from engine.mdgan.model import load_model
from engine.models.info import SHIPPED_MODEL, read_model_info
from tests.support.labelled import TINY, anatomy, write_subjects
from trainer.errors import DataError
from trainer.mdgan import reader
from trainer.mdgan.digits import Digits
from trainer.mdgan.evaluation import evaluate
from trainer.mdgan.recipe import Recipe
from trainer.mdgan.run import train
from trainer.mdgan.subjects import find_subjects, split_subjects
from trainer.training.loop import Observer

pytestmark = pytest.mark.xdist_group("mdgan")


def test_each_folder_is_a_domain_and_whole_subjects_are_held_out(model, subjects):
    header = model.header
    assert [(one.name, one.modality) for one in header.domains] == [("ct", "CT"), ("mr", "MR"), ("pet", None)]
    assert list(header.labels.values()) == ["background", "body", "liver", "kidneys", "spleen"]
    unseen = {
        name: sum(one.digest not in header.trained_on for one in own)
        for name, own in find_subjects(subjects).items()
    }
    assert unseen == {"ct": 1, "mr": 1, "pet": 0}
    assert not any(name in header.model_dump_json() for name in ('"ct0', '"mr0', str(subjects)))
    assert {file.name for file in (model.file.parent / "tiny-training").iterdir()} == {
        "history.json",
        "losses.png",
        "samples.png",
    }


@pytest.mark.parametrize("share", [0.25, 0.5])
def test_nobody_is_held_out_of_one_domain_and_trained_on_in_another(subjects, share):
    one = find_subjects(subjects)["pet"][0]
    people = {"ct": "ab", "mr": "abcd", "pet": "e"}
    domains = {name: [replace(one, patient=p, digest=name) for p in own] for name, own in people.items()}
    for seed in range(6):
        kept, held = split_subjects(domains, share, seed)
        first, second = ({one.patient for own in side.values() for one in own} for side in (kept, held))
        assert all(kept.values())
        assert second
        assert not first & second


def test_the_command_resumes_to_the_same_weights(subjects, tmp_path):
    def interrupt(share, news):
        if share > 0.5:
            raise KeyboardInterrupt

    recipe, out = Recipe(**TINY, steps=4), tmp_path / "resumed.safetensors"
    whole = train(subjects, tmp_path / "whole.safetensors", recipe, "cpu")
    with pytest.raises(KeyboardInterrupt):
        train(subjects, out, recipe, "cpu", Observer(advance=interrupt))
    (tmp_path / "recipe.yaml").write_text(f"{TINY | {'minutes': 60}}")
    command = f"mdgan train {subjects} --recipe {tmp_path}/recipe.yaml --steps 4 --out {out} --device cpu"
    result = CliRunner().invoke(app, command, catch_exceptions=False)
    assert "Resuming at step 3" in result.output
    torch.testing.assert_close(load_file(out), load_file(whole.file), rtol=0, atol=0)


def _rewrite(file, change):
    image = nibabel.load(file)
    nibabel.save(nibabel.Nifti1Image(change(np.asarray(image.dataobj)), image.affine), file)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda ct: (ct / "ct0_labels.nii.gz").unlink(), "without ct0_labels"),
        (lambda ct: (ct / "ct0_labels.nii.gz").rename(ct / "ct0_seg.nii.gz"), "neither image nor labels"),
        (
            lambda ct: (ct / "ct0_image.nii.gz").write_bytes((ct / "ct0_image.nii.gz").read_bytes()[:900]),
            "whole",
        ),
        (lambda ct: _rewrite(ct / "ct0_labels.nii.gz", lambda x: x[1:]), "not on the grid"),
        (lambda ct: _rewrite(ct / "ct0_labels.nii.gz", lambda x: x / 3), "interpolated labels"),
        (lambda ct: _rewrite(ct / "ct0_labels.nii.gz", lambda x: x * 0), "0 labels"),
        (lambda ct: _rewrite(ct / "ct0_image.nii.gz", lambda x: x + 1024), "Hounsfield"),
        (lambda ct: _rewrite(ct / "ct0_image.nii.gz", lambda x: x * np.nan), "not finite"),
        (lambda ct: _rewrite(ct / "ct0_image.nii.gz", lambda x: np.stack([x, x], 3)), "one volume"),
        (lambda ct: shutil.copytree(ct, ct.parent, dirs_exist_ok=True) and shutil.rmtree(ct), "folder above"),
    ],
)
def test_bad_data_is_named_before_training(tmp_path, spoil, message):
    spoil(write_subjects(tmp_path / "data", {"ct": 1}) / "ct")
    with pytest.raises(DicomnodeError, match=message):
        train(tmp_path / "data", tmp_path / "model.safetensors", Recipe(**TINY, steps=1))
    assert [file.name for file in tmp_path.iterdir()] == ["data"]


def test_it_does_not_learn_from_its_own_images(model, tmp_path):
    (tmp_path / "ct").mkdir()
    nibabel.save(anatomy(), tmp_path / "ct/a_labels.nii")
    synthesize(tmp_path / "ct/a_labels.nii", tmp_path / "ct/a_image.nii", model, "ct")
    with pytest.raises(DataError, match="MDGAN's own images"):
        find_subjects(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [{"window": (80, 90)}, {"architecture": {"generator": (8, 8)}}, {"architecture": {"source": "seed"}}],
)
def test_a_recipe_that_cannot_be_built_is_refused(settings):
    with pytest.raises(ValidationError, match="expected"):
        Recipe(**settings)


def test_the_two_kinds_of_model_are_never_mistaken(model, subjects, tmp_path):
    with pytest.raises(ModelFileError, match="is an MDGAN model"):
        read_model_info(model.file)
    with pytest.raises(ModelFileError, match="a model that converts kernels"):
        load_model(SHIPPED_MODEL)
    with pytest.raises(DataError, match="exists"):
        train(subjects, shutil.copy(SHIPPED_MODEL, tmp_path / "kernels.safetensors"), Recipe(**TINY, steps=1))


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        ({}, {"dicomnode_mdgan_format": "2"}, "upgrade"),
        ({}, {"header": "{}"}, "damaged"),
        ({"generator.bias": torch.zeros(2)}, {}, "do not fit"),
        ({"generator.bias": torch.tensor(torch.nan)}, {}, "not finite"),
    ],
)
def test_an_unsound_model_file_is_refused(model, tmp_path, tensors, metadata, message):
    save_file(
        load_file(model.file) | tensors, tmp_path / "m", safe_open(model.file, "pt").metadata() | metadata
    )
    with pytest.raises(ModelFileError, match=message):
        load_model(tmp_path / "m")


@pytest.fixture
def bars(tmp_path):
    """In MNIST's format, with a bar at its own height for each class."""
    classes = np.arange(60, dtype=np.uint8) % 10
    images = np.repeat(np.arange(28)[None, :, None] // 3 == classes[:, None, None], 28, 2) * np.uint8(255)
    (tmp_path / "t-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.tobytes()))
    (tmp_path / "t-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + classes.tobytes()))
    return tmp_path


@pytest.mark.parametrize(("name", "clusters"), [("labels", 1), ("clusters", 10)])
def test_both_digit_recipes_train_and_are_read(bars, name, clusters, monkeypatch):
    monkeypatch.setattr(reader, "STEPS", 40)
    monkeypatch.setattr(reader, "GENERATED", 2)
    small = {"steps": 1, "batch": 2, "architecture": {"generator": (8, 8), "style": 8}}
    model = train(
        bars,
        bars / "model",
        read_settings(Recipe, config_folder() / f"recipes/mdgan-mnist-{name}.yaml", small),
    )
    assert len(model.network.manifolds) == clusters
    (found,) = evaluate(bars, model).legibility
    assert found.real > 0.9
    assert found.generated < 0.5  # one step teaches nothing, and the measure says so
    with pytest.raises(ModelFileError, match="draws digits"):
        synthesize(bars / "labels.nii", bars / "image.nii", model, model.header.domains[0].name)


def test_damaged_digits_are_named(bars):
    (bars / "t-labels-idx1-ubyte.gz").write_bytes(b"<html>")
    with pytest.raises(DataError, match="cannot unpack the labels"):
        Digits.read(bars)
