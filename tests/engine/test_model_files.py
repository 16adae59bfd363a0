from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from engine.errors import ModelFileError
from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.models.files import load_generator, save_model
from engine.models.info import SHIPPED_MODEL, KernelPath, read_model_info
from engine.networks.architecture import preset
from engine.networks.generator import Generator

PATH = KernelPath(soft="a:SOFT", sharp="a:SHARP", middle="a:MID", middle_position=0.3, grade="unpaired")


@pytest.mark.parametrize("name", ["default", "paper"])
def test_model_comes_back_whole(tmp_path, name):
    generator = Generator(preset(name, 2, paired=True), [PATH])
    model = save_model(generator, tmp_path / "model.safetensors", {"note": "mine"})
    loaded = load_generator(model)
    assert (loaded.architecture, loaded.paths) == (generator.architecture, (PATH,))
    assert model.header.provenance == {"note": "mine"}
    assert all(
        torch.equal(tensor, loaded.state_dict()[key]) for key, tensor in generator.state_dict().items()
    )


def test_model_of_format_1_converts_as_it_did(monkeypatch):
    monkeypatch.setattr("engine.runners.program.half_precision", lambda _: None)
    model = read_model_info(Path(__file__).parents[1] / "released/model-format-1.safetensors")
    hu = np.full((1, 48, 48), -1024, np.float32)
    hu[:, 12:36, 12:36], hu[:, 20:26, 20:26] = 40, 700
    given_by_its_release = (
        [-1017.92, -303.38, -27.36, 28.39, 77.04, 459.85, 594.78],
        [-986.64, 1120.8, 147.01, 23.39, 161.28, 1448.69, 773.98],
    )
    for alpha, expected in enumerate(given_by_its_release):
        conversion = Conversion(model.paths[2], alpha, 1 - alpha)
        converted = Engine(model, "cpu").convert(hu, None, (0.7, 0.7), conversion)
        assert converted[0, 22, 10:24:2] == pytest.approx(expected, abs=0.02)


def changed(file, tensors=None, **metadata):
    with safe_open(SHIPPED_MODEL, "pt") as shipped:
        save_file(load_file(SHIPPED_MODEL) | (tensors or {}), file, shipped.metadata() | metadata)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda file: None, "cannot read the model file"),
        (lambda file: file.write_bytes(SHIPPED_MODEL.read_bytes()[:-100]), "not a whole safetensors file"),
        (lambda file: torch.save({}, file), "not a whole safetensors file"),
        (lambda file: save_file({"x": torch.zeros(1)}, file), "no dicomnode format version"),
        (lambda file: changed(file, dicomnode_format="3"), "upgrade dicomnode"),
        (lambda file: changed(file, header="{}"), "damaged metadata"),
        (lambda file: changed(file, {"unet.head.bias": torch.zeros(9)}), "do not fit its architecture"),
        (lambda file: changed(file, {"unet.head.bias": torch.tensor(torch.nan)}), "not finite"),
    ],
)
def test_bad_model_file_is_named(tmp_path, spoil, complaint):
    spoil(tmp_path / "model")
    with pytest.raises(ModelFileError, match=complaint):
        load_generator(read_model_info(tmp_path / "model"))


def test_file_replaced_after_it_was_hashed_is_not_used(tmp_path):
    model = save_model(Generator(preset("default"), [PATH]), tmp_path / "model", {})
    save_model(Generator(preset("default"), [PATH]), tmp_path / "model", {})
    with pytest.raises(ModelFileError, match="was replaced"):
        load_generator(model)
