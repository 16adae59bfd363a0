import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from engine.errors import ModelFileError
from engine.models.files import load_generator, save_model
from engine.models.info import SHIPPED_MODEL, KernelPath, read_model_info
from engine.networks.architecture import preset
from engine.networks.generator import Generator

PATH = KernelPath(soft="a:SOFT", sharp="a:SHARP", middle="a:MID", middle_position=0.3, grade="unpaired")


@pytest.mark.parametrize("name", ["default", "paper"])
def test_model_comes_back_whole(tmp_path, name):
    generator = Generator(preset(name, 2), [PATH])
    model = save_model(generator, tmp_path / "model.safetensors", {"note": "mine"})
    loaded = load_generator(model)
    assert (loaded.architecture, loaded.paths) == (generator.architecture, (PATH,))
    assert model.header.provenance == {"note": "mine"}
    assert all(
        torch.equal(tensor, loaded.state_dict()[key]) for key, tensor in generator.state_dict().items()
    )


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
        (lambda file: changed(file, dicomnode_format="2"), "upgrade dicomnode"),
        (lambda file: changed(file, header="{}"), "damaged metadata"),
        (lambda file: changed(file, {"unet.head.bias": torch.zeros(9)}), "do not fit its architecture"),
        (lambda file: changed(file, {"unet.head.bias": torch.full((4,), torch.nan)}), "not finite"),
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
