"""MDGAN model files. They carry a format key of their own, so nothing that converts kernels accepts one."""

from dataclasses import dataclass
from pathlib import Path

import torch
from pydantic import ValidationError
from safetensors.torch import load_file

from engine.devices import choose_device
from engine.errors import DicomnodeError, ModelFileError
from engine.mdgan.header import Header
from engine.mdgan.networks import Mdgan
from engine.models.files import write_weights
from engine.models.info import read_metadata

FORMAT_KEY, FORMAT_VERSION = "dicomnode_mdgan_format", "1"
_EXPECTED = "expected a file written by `dicomnode mdgan train`"


@dataclass(frozen=True)
class Model:
    file: Path
    hash: str  # SHA-256 of the whole file
    header: Header
    network: Mdgan

    def domain_number(self, name: str) -> int:
        names = [domain.name for domain in self.header.domains]
        for candidates, wanted in ((names, name), ([one.lower() for one in names], name.lower())):
            if wanted in candidates:
                return candidates.index(wanted)
        raise DicomnodeError(f"found the domain {name!r}; expected one of the model's: {', '.join(names)}")


def new_network(header: Header, seed: int = 0) -> Mdgan:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return Mdgan(header.architecture, len(header.labels), len(header.domains))


def save_model(network: torch.nn.Module, header: Header, file: Path) -> None:
    write_weights(network, file, {FORMAT_KEY: FORMAT_VERSION, "header": header.model_dump_json()})


def load_model(file: Path | str, device: str = "auto") -> Model:
    file = Path(file)
    digest, metadata = read_metadata(file, _EXPECTED)
    if FORMAT_KEY not in metadata:
        found = "a model that converts kernels" if "dicomnode_format" in metadata else "no MDGAN model"
        raise ModelFileError(f"{file} is {found}; {_EXPECTED}")
    if metadata[FORMAT_KEY] != FORMAT_VERSION:
        raise ModelFileError(
            f"{file} has MDGAN format {metadata[FORMAT_KEY]!r}, and this release reads {FORMAT_VERSION}; "
            "upgrade dicomnode"
        )
    try:
        header = Header.model_validate_json(metadata.get("header", ""))
        network = new_network(header)
        network.load_state_dict(load_file(file))
    except (ValidationError, RuntimeError) as error:
        raise ModelFileError(
            f"{file} has damaged metadata, or weights that do not fit it; {_EXPECTED}"
        ) from error
    if not all(tensor.isfinite().all() for tensor in network.parameters()):
        raise ModelFileError(f"{file} holds weights that are not finite numbers; train it again")
    return Model(file, digest, header, network.requires_grad_(False).to(choose_device(device)))
