"""The 2048 pooled features of Inception v3 (Szegedy et al. 2016), run straight from its ImageNet weights."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from engine.errors import ModelFileError
from trainer.mdgan.extras import MissingExtra, extra

REPOSITORY, FILE = "timm/inception_v3.tv_in1k", "model.safetensors"
SIDE = 299
BATCH = 4

# The branches of each module, by the names of their layers. "!" marks no padding, "/" a stride of 2 as
# well, and "+" layers that run side by side.
_STEM = "1a_3x3/ 2a_3x3! 2b_3x3 max 3b_1x1 4a_3x3! max"
_A = ("1x1", "5x5_1 5x5_2", "3x3dbl_1 3x3dbl_2 3x3dbl_3", "mean _pool")
_B = ("3x3/", "3x3dbl_1 3x3dbl_2 3x3dbl_3/", "max")
_C = ("1x1", "7x7_1 7x7_2 7x7_3", "7x7dbl_1 7x7dbl_2 7x7dbl_3 7x7dbl_4 7x7dbl_5", "mean _pool")
_D = ("3x3_1 3x3_2/", "7x7x3_1 7x7x3_2 7x7x3_3 7x7x3_4/", "max")
_E = ("1x1", "3x3_1 3x3_2a+3x3_2b", "3x3dbl_1 3x3dbl_2 3x3dbl_3a+3x3dbl_3b", "mean _pool")
_MODULES = {"5b 5c 5d": _A, "6a": _B, "6b 6c 6d 6e": _C, "7a": _D, "7b 7c": _E}


def download() -> Path:
    """The weights, fetched once from the Hugging Face hub into its cache."""
    hub = extra("huggingface_hub", "FID")
    try:
        return Path(hub.try_to_load_from_cache(REPOSITORY, FILE) or hub.hf_hub_download(REPOSITORY, FILE))
    except OSError as error:
        raise MissingExtra(
            f"FID needs {FILE} of {REPOSITORY}, which could not be fetched from the Hugging Face hub; "
            "give a copy of it with --inception"
        ) from error


class Inception:
    def __init__(self, file: Path, device: torch.device) -> None:
        expected = f"expected {FILE} of {REPOSITORY}"
        try:
            self.weights, self.device = load_file(file, str(device)), device
        except (OSError, SafetensorError) as error:
            raise ModelFileError(f"cannot read {file} ({error}); {expected}") from error
        if "Mixed_7c.branch_pool.conv.weight" not in self.weights:
            raise ModelFileError(f"{file} holds another network; {expected}")

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """From (count, 1 or 3, rows, columns), between -1 and 1. They are padded to a square with black."""
        rows, columns = images.shape[2:]
        below, right = max(columns - rows, 0), max(rows - columns, 0)
        square = functional.pad(
            images, (right // 2, (right + 1) // 2, below // 2, (below + 1) // 2), value=-1
        )
        return torch.cat([self._features(some.to(self.device)).cpu() for some in torch.split(square, BATCH)])

    def _features(self, images: Tensor) -> Tensor:
        x = functional.interpolate(images, SIDE, mode="bilinear", antialias=True).expand(-1, 3, -1, -1)
        x = self._branch(x.contiguous(memory_format=torch.channels_last), "Conv2d_", _STEM.split())
        for names, branches in _MODULES.items():
            for name in names.split():
                x = torch.cat([self._branch(x, f"Mixed_{name}.branch", one.split()) for one in branches], 1)
        return x.mean((2, 3))

    def _branch(self, x: Tensor, prefix: str, steps: Sequence[str]) -> Tensor:
        for step in steps:
            if step == "max":
                x = functional.max_pool2d(x, 3, 2)
            elif step == "mean":
                x = functional.avg_pool2d(x, 3, 1, 1)
            else:
                x = torch.cat([self._layer(x, prefix + name) for name in step.split("+")], 1)
        return x

    def _layer(self, x: Tensor, marked: str) -> Tensor:
        name = marked.rstrip("!/")
        weight = self.weights[f"{name}.conv.weight"]
        padding = [side // 2 * (name == marked) for side in weight.shape[2:]]
        x = functional.conv2d(x, weight, stride=2 if marked.endswith("/") else 1, padding=padding)
        mean, variance, scale, shift = (
            self.weights[f"{name}.bn.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        return functional.batch_norm(x, mean, variance, scale, shift, eps=1e-3).relu_()
