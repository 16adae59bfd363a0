from pathlib import Path

import numpy as np
import pytest

from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.kernels.names import parse_kernel
from engine.kernels.repertoire import Repertoire
from engine.models.files import save_model
from engine.models.info import KernelPath, read_model_info
from tests.support.synthetic import scan
from trainer.data.store import SliceStore
from trainer.training import adapt

SPACING = (0.7, 0.7)
NEW = KernelPath(soft="acme:ONE", sharp="acme:TWO", spacing_mm=SPACING, calibrated=True)
KNOWN = KernelPath(soft="siemens:B40f", sharp="siemens:B70f", spacing_mm=SPACING, calibrated=True)


def pair(seed):
    """The sharp image is clipped, which no filter can undo."""
    soft, sharp = (scan(seed, kernel, side=64).astype(np.float32) * 1.27 for kernel in ("B30f", "B70f"))
    return [soft.clip(min=-1024), (sharp + 2 * (sharp - soft)).clip(min=-1024)]


@pytest.mark.parametrize("file", [None, Path(__file__).parents[1] / "released/model-format-1.safetensors"])
def test_new_pairs_learn_and_all_other_conversions_stay_as_they_were(tmp_path, monkeypatch, file):
    monkeypatch.setattr(adapt, "STEPS_PER_SLICE", 12)
    parent = read_model_info(file)
    with SliceStore() as store:
        items = [store.add(pair(seed), np.zeros((64, 64), bool), SPACING, "one") for seed in range(8)]
        generator = adapt.adapt(parent, {NEW: items, KNOWN: items[:1]}, seconds=1000, device="cpu")
    model = save_model(generator, tmp_path / "site", {}, catalogue=parent.header.catalogue)
    before, after = Engine(parent, "cpu"), Engine(model, "cpu")
    soft, sharp = (image[None] for image in pair(99))

    softening = Conversion(NEW, 0, 1)
    errors = [np.std(run(sharp, None, SPACING, softening) - soft) for run in (after.convert, after.filter)]
    assert errors[0] < 0.97 * errors[1]
    assert model.paths.index(KNOWN) == [path.soft for path in parent.paths].index(KNOWN.soft)

    others = [Conversion(path, alpha, 1 - alpha) for path in parent.paths for alpha in (0, 1)]
    if parent.header.catalogue:
        others.append(Repertoire(parent).between(parse_kernel("B70s"), parse_kernel("B40s")))
    for conversion in others:
        assert np.array_equal(
            *(engine.convert(soft, None, SPACING, conversion) for engine in (before, after))
        )
