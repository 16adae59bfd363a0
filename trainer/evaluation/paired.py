"""How close a model comes to the real other kernel, on paired slices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from engine.errors import ImplausibleResult, NotConvertible
from engine.inference import Engine
from engine.kernels.catalogue import Catalogue, shipped_catalogue
from engine.kernels.conversion import Conversion
from engine.kernels.repertoire import Repertoire
from engine.models.info import ModelInfo
from trainer.data.folders import Say
from trainer.data.pairs import KernelPair, load_pairs
from trainer.data.store import Item, SliceStore, evenly, spacing_range
from trainer.errors import DataError
from trainer.evaluation.anatomy import SOFT_TISSUE
from trainer.evaluation.cases import CONVERTED, FILTER, TRUE, UNCONVERTED, VERSIONS, Case, both_ways
from trainer.evaluation.details import Details, details, find_test_object
from trainer.evaluation.readings import Readings, difference, missing_noise, read
from trainer.tables import Table


@dataclass(frozen=True)
class Result:
    """A line of `evaluate --json`. Errors and noise are in HU; the filter is the spectral stage alone."""

    source: str
    target: str
    slices: int
    unconverted_rmse: float
    filter_rmse: float | None
    rmse: float
    psnr: float
    ssim: float
    tissue_bias: float
    grade: str
    noise: float | None
    true_noise: float | None
    missing_noise: float | None
    laa_950: float | None
    true_laa_950: float | None
    perc15: float | None
    true_perc15: float | None


@dataclass(frozen=True)
class Evaluation:
    """One direction of one kernel pair. It outlives the store of the slices."""

    result: Result
    conversion: Conversion
    to_soft: bool
    patients: int
    spacing_mm: tuple[float, float]  # the finest and the coarsest
    readings: dict[str, Readings]  # of each version
    details: Details | None


def evaluate(
    folder: Path,
    model: ModelInfo,
    device: str = "auto",
    say: Say = lambda _: None,
    *,
    catalogue: Catalogue | None = None,
    most_slices: int | None = None,
    detailed: bool = False,
    on_refusal: Say | None = None,
) -> list[Evaluation]:
    """Find the pairs in a folder, and evaluate those that the model converts."""
    engine = Engine(model, device)
    with SliceStore() as store:
        found = load_pairs([folder], store, say)
        pairs = {pair: evenly(items, most_slices or len(items)) for pair, items in found.items()}
        evaluations = evaluate_pairs(
            engine, pairs, say, catalogue=catalogue, detailed=detailed, on_refusal=on_refusal
        )
    if not evaluations:
        held = ", ".join(" / ".join(reversed(path.positions)) for path in model.paths)
        raise DataError(
            f"the model converts none of the pairs in {folder}; it holds {held}. "
            "`dicomnode calibrate` adds the pairs of a folder"
        )
    return evaluations


def evaluate_pairs(
    engine: Engine,
    pairs: Mapping[KernelPair, Sequence[Item]],
    say: Say = lambda _: None,
    *,
    catalogue: Catalogue | None = None,
    detailed: bool = False,
    on_refusal: Say | None = None,
) -> list[Evaluation]:
    """Convert every pair both ways, as `convert` would. ``detailed`` adds what a report needs.

    A result that the engine refuses raises ``ImplausibleResult``, unless ``on_refusal`` takes the reason.
    """
    repertoire = Repertoire(engine.model, catalogue or shipped_catalogue())
    evaluations = []
    for pair, items in pairs.items():
        try:
            cases = both_ways(engine, repertoire, pair, items)
        except NotConvertible as reason:
            say(f"Skipped {pair.soft} / {pair.sharp}: {str(reason).partition(';')[0]}.")
            continue
        try:
            evaluations += _evaluate(cases, detailed)
        except ImplausibleResult as error:
            if on_refusal is None:
                raise
            cause = str(error).partition(";")[0]
            on_refusal(f"A conversion between {pair.soft} and {pair.sharp} was refused: {cause}.")
    return evaluations


def _evaluate(cases: Sequence[Case], detailed: bool) -> list[Evaluation]:
    items = cases[0].pairs
    sightings = find_test_object(items) if detailed else []
    found = read(cases, similarity=VERSIONS if detailed else [CONVERTED], spectrum=detailed)
    return [
        Evaluation(
            _result(case, readings),
            case.conversion,
            case.to_soft,
            len({item.patient for item in items}),
            spacing_range(items),
            readings,
            details(case, readings, sightings) if detailed else None,
        )
        for case, readings in zip(cases, found, strict=True)
    ]


def _result(case: Case, readings: Mapping[str, Readings]) -> Result:
    own, real = readings[CONVERTED], readings[TRUE]
    return Result(
        source=case.source,
        target=case.target,
        slices=len(case.pairs),
        unconverted_rmse=readings[UNCONVERTED].rmse,
        filter_rmse=readings[FILTER].rmse if FILTER in readings else None,
        rmse=own.rmse,
        psnr=own.psnr,
        ssim=own.ssim,
        tissue_bias=difference(own.mean_hu(SOFT_TISSUE), real.mean_hu(SOFT_TISSUE)) or 0.0,
        grade=case.conversion.grade,
        noise=own.noise.deviation,
        true_noise=real.noise.deviation,
        missing_noise=missing_noise(own, real),
        laa_950=own.laa_950,
        true_laa_950=real.laa_950,
        perc15=own.perc15,
        true_perc15=real.perc15,
    )


def table(results: Sequence[Result]) -> Table:
    ratios = [r.rmse / r.filter_rmse for r in results if r.filter_rmse and r.rmse]
    return Table(
        [
            "source",
            "target",
            "grade",
            "slices",
            "unconverted",
            "filter",
            "model",
            "PSNR",
            "SSIM",
            "tissue bias",
        ],
        [
            [
                r.source,
                r.target,
                r.grade,
                str(r.slices),
                f"{r.unconverted_rmse:.1f}",
                "" if r.filter_rmse is None else f"{r.filter_rmse:.1f}",
                f"{r.rmse:.1f}",
                f"{r.psnr:.1f}",
                f"{r.ssim:.3f}",
                f"{r.tissue_bias:+z.1f}",
            ]
            for r in results
        ],
        "Unconverted, filter (the spectral stage alone) and model are RMSE in HU."
        + (f" Model over filter, geometric mean: {geometric_mean(ratios):.2f}." if ratios else ""),
    )
