"""Generators to and from safetensors files."""

from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import JsonValue, ValidationError
from safetensors.torch import load_file, save

from engine.errors import ModelFileError
from engine.models.info import FORMAT_VERSION, ModelHeader, ModelInfo, read_model_info
from engine.networks.architecture import Architecture
from engine.networks.generator import Generator


def save_model(
    generator: Generator, file: Path, provenance: Mapping[str, JsonValue], *, catalogue: bool = False
) -> ModelInfo:
    header = ModelHeader(
        paths=generator.paths,
        architecture=generator.architecture.model_dump(mode="json"),
        provenance=dict(provenance),
        catalogue=catalogue,
    )
    metadata = {"dicomnode_format": str(FORMAT_VERSION), "header": header.model_dump_json()}
    write_weights(generator, file, metadata)
    return read_model_info(file)


def write_weights(network: torch.nn.Module, file: Path, metadata: dict[str, str]) -> None:
    """Write a safetensors file in one step, so that a running node never reads half of it."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in network.state_dict().items()}
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.partial")
    partial.write_bytes(save(tensors, metadata))
    partial.replace(file)


def load_generator(model: ModelInfo) -> Generator:
    """Build a model's generator, on the CPU."""
    tensors = load_file(model.file)
    if read_model_info(model.file).hash != model.hash:
        raise ModelFileError(f"{model.file} was replaced while it was in use; try again")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise ModelFileError(f"{model.file} holds weights that are not finite numbers; train it again")
    try:
        with torch.random.fork_rng(devices=[]):  # loading a model leaves the caller's random numbers alone
            generator = Generator(Architecture.model_validate(model.header.architecture), model.paths)
        generator.load_state_dict(tensors)
    except (ValidationError, RuntimeError) as error:
        raise ModelFileError(f"the weights in {model.file} do not fit its architecture: {error}") from error
    return generator
