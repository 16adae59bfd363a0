"""How close a model comes to the real other kernel, on paired folders."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean

import torch

from engine.inference import Engine
from engine.kernels.conversion import Conversion
from engine.models.files import load_generator
from engine.models.info import ModelInfo
from engine.networks.route import Route
from engine.networks.spectral import SpectralStage
from trainer import figures
from trainer.data.folders import Say
from trainer.data.pairs import load_pairs
from trainer.data.store import Item, SliceStore, evenly
from trainer.errors import DataError
from trainer.evaluation.metrics import Image
from trainer.evaluation.scores import planes, rmse, score
from trainer.tables import Table
from trainer.training.method import Example


@dataclass(frozen=True)
class Result:
    """Errors are in HU. The filter is the model's spectral stage alone."""

    source: str
    target: str
    slices: int
    unconverted_rmse: float
    filter_rmse: float | None
    rmse: float
    psnr: float
    ssim: float
    tissue_bias: float


def evaluate(
    folder: Path,
    model: ModelInfo,
    device: str = "auto",
    report: Path | None = None,
    say: Say = lambda _: None,
) -> list[Result]:
    """Convert every pair both ways, as `convert` would, and compare with the real images."""
    engine, stage = Engine(model, device), load_generator(model).spectral
    results, examples = [], []
    with SliceStore() as store:
        pairs = load_pairs([folder], store, say)
        for pair, items in pairs.items():
            path = next((path for path in model.paths if set(pair) <= path.positions.keys()), None)
            if path is None:
                say(f"Skipped {pair.soft} / {pair.sharp}: the model does not convert between them.")
                continue
            for to_soft, (source, target) in ((True, pair[::-1]), (False, pair[:])):
                conversion = Conversion.between(path, source, target)
                convert = partial(_convert, engine, conversion)
                filtered = stage and partial(filter_slice, stage, model.paths.index(path), conversion)
                scores = score(convert, items, to_soft=to_soft)
                results.append(
                    Result(
                        source,
                        target,
                        len(items),
                        rmse(lambda hu, _: hu, items, to_soft=to_soft),
                        rmse(filtered, items, to_soft=to_soft) if filtered else None,
                        scores.rmse,
                        mean(scores.psnr),
                        mean(scores.ssim),
                        scores.tissue_bias,
                    )
                )
                (shown,) = evenly(items, 1)
                before, real = shown.load()[0][list(planes(to_soft))]
                examples.append(Example(f"{source} to {target}", before, convert(before, shown), real))
    if not results:
        held = ", ".join(" / ".join(reversed(path.positions)) for path in model.paths)
        raise DataError(f"the model converts none of the pairs in {folder}; it holds {held}")
    if report is not None:
        _write_report(report, model, results, examples)
    return results


def table(results: Sequence[Result]) -> Table:
    ratios = [r.rmse / r.filter_rmse for r in results if r.filter_rmse and r.rmse]
    return Table(
        ["source", "target", "slices", "unconverted", "filter", "model", "PSNR", "SSIM", "tissue bias"],
        [
            [
                r.source,
                r.target,
                str(r.slices),
                f"{r.unconverted_rmse:.1f}",
                "" if r.filter_rmse is None else f"{r.filter_rmse:.1f}",
                f"{r.rmse:.1f}",
                f"{r.psnr:.1f}",
                f"{r.ssim:.3f}",
                f"{r.tissue_bias:+.1f}",
            ]
            for r in results
        ],
        "Unconverted, filter (the spectral stage alone) and model are RMSE in HU."
        + (f" Model over filter, geometric mean: {geometric_mean(ratios):.2f}." if ratios else ""),
    )


@torch.no_grad()
def filter_slice(stage: SpectralStage, path: int, conversion: Conversion, hu: Image, item: Item) -> Image:
    route = Route.of(path, conversion.alpha, conversion.beta, item.spacing_mm)
    return stage.forward(torch.from_numpy(hu)[None, None], route)[0, 0].numpy()


def _convert(engine: Engine, conversion: Conversion, hu: Image, item: Item) -> Image:
    converted: Image = engine.convert(hu[None], item.planes[-1:].astype(bool), item.spacing_mm, conversion)[0]
    return converted


def _write_report(
    folder: Path, model: ModelInfo, results: Sequence[Result], examples: Sequence[Example]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    text = f"# Evaluation of model {model.hash[:12]}\n\n{table(results).markdown()}"
    for start in range(0, len(examples), 2):
        name = f"pair-{start // 2 + 1}.png"
        figures.examples(examples[start : start + 2], folder / name)
        text += f"\n![{examples[start].title}]({name})\n"
    (folder / "report.md").write_text(text, encoding="utf-8")
    (folder / "results.jsonl").write_text("".join(json.dumps(asdict(result)) + "\n" for result in results))
