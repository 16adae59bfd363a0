import json
import math
from statistics import geometric_mean

import torch
from torch.utils.flop_counter import FlopCounterMode

from dicomnode.resources import config_folder
from dicomnode.settings.document import Document
from dicomnode.settings.validation import validate
from engine.models.files import load_generator
from engine.models.info import read_model_info
from engine.networks.route import Route
from trainer.training.recipe import Recipe

# RMSE in HU on the test pairs, to soft and to sharp: unconverted, then the reference linear filter.
REFERENCE = {
    ("ge:STANDARD", "ge:LUNG"): (71.8, 8.5, 18.1),
    ("philips:B", "philips:L"): (119.6, 17.9, 35.6),
    ("philips:B", "philips:YB"): (86.7, 7.2, 16.8),
    ("philips:UB", "philips:YA"): (62.7, 11.6, 20.6),
    ("siemens:B40f", "siemens:B70f"): (40.0, 4.9, 10.4),
    ("canon:FC17", "canon:FC56"): (36.2, 9.7, 23.2),
    ("canon:FC13", "canon:FC51"): (73.1, 6.0, 14.3),
}


def test_shipped_model_beats_the_linear_filter(dicomnode, ct):
    lines = dicomnode("evaluate", ct / "test", "--json").stdout.splitlines()
    results = {(row["source"], row["target"]): row for row in map(json.loads, lines)}
    ratios = []
    for (soft, sharp), (unconverted, to_soft, to_sharp) in REFERENCE.items():
        assert abs(results[soft, sharp]["unconverted_rmse"] - unconverted) < 0.2
        ratios += [results[sharp, soft]["rmse"] / to_soft, results[soft, sharp]["rmse"] / to_sharp]
    assert geometric_mean(ratios) <= 0.72
    assert sum(ratio < 1 for ratio in ratios) >= 12
    assert max(ratios) <= 1.03


def test_shipped_model_takes_at_most_3_gflop_a_slice():
    generator = load_generator(read_model_info())
    with FlopCounterMode(display=False) as counter:
        generator.convert(torch.zeros(1, 1, 512, 512), Route.of(0, 1, 0, (0.7, 0.7)))
    fourier = 2 * 5 * 576**2 * math.log2(576**2)  # which the counter leaves out
    assert 1e8 < counter.get_total_flops() <= 3e9 - fourier


def test_shipped_model_is_small_and_made_by_its_recipe():
    model = read_model_info()
    recipe = validate(Recipe, Document(config_folder() / "recipes/shipped.yaml"))
    assert model.file.stat().st_size < 2_000_000
    assert model.header.provenance["recipe"] == recipe.settings()
