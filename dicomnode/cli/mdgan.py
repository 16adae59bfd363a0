"""The ``mdgan`` commands."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dicomnode.cli.training import UNSET, Device, Steps, progress, read_settings
from dicomnode.text import printable

app = typer.Typer()
commands = typer.Typer(
    help="Draw synthetic CT and MR from label maps. The anatomy in them was never scanned.",
    no_args_is_help=True,
)
app.add_typer(commands, name="mdgan")

Folder = Annotated[
    Path,
    Argument(metavar="DIR", help="A sub-folder for each domain, with ID_image.nii.gz and ID_labels.nii.gz."),
]
ModelFile = Annotated[Path, Option(metavar="FILE", help="Written by `dicomnode mdgan train`.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
Segments = Annotated[
    list[str] | None,
    Option(
        metavar="SEGMENT=LABEL", help="The label of a DICOM segment, by names or numbers. May be repeated."
    ),
]


class Preset(StrEnum):
    NARROW = "narrow"
    PAPER = "paper"


@commands.command()
def train(
    folder: Folder,
    out: Annotated[Path, Option(metavar="FILE", help="The model file to write.")],
    recipe: Annotated[
        Path | None, Option(metavar="FILE", help="Settings in YAML; options override it.")
    ] = None,
    minutes: Annotated[
        float | None, Option(help="The time budget.", show_default="8500 steps, 45 at most")
    ] = None,
    steps: Steps = None,
    preset: Annotated[Preset | None, Option(help="The size of the networks.", show_default="narrow")] = None,
    diversity_weight: Annotated[float | None, Option(help="0 leaves the term out.", show_default="1")] = None,
    held_out: Annotated[
        float | None, Option(help="The share of subjects held out.", show_default="0.25")
    ] = None,
    learning_rate: Annotated[float | None, Option(help="Of the generator and the discriminators.")] = None,
    seed: Annotated[int | None, Option(help="Decides the weights, the split and the batches.")] = None,
    device: Device = "auto",
) -> None:
    """Train on labelled volumes. After an interruption, run it again to resume."""
    from trainer.mdgan import run
    from trainer.mdgan.recipe import Recipe
    from trainer.training.run import report_folder

    options: dict[str, object] = {
        "preset": preset,
        "diversity_weight": diversity_weight,
        "held_out": held_out,
    }
    options |= {"learning_rate": learning_rate, "seed": seed}
    if (minutes, steps) != (None, None):  # the budget that was typed replaces the recipe's
        options |= {
            "minutes": UNSET if minutes is None else minutes,
            "steps": UNSET if steps is None else steps,
        }
    settings = read_settings(Recipe, recipe, options)
    with progress("Training") as observer:
        model = run.train(folder, out, settings, device, observer)
    if model:
        typer.echo(f"Wrote {out} (model {model.hash[:12]}), with curves and pictures in {report_folder(out)}")


@commands.command()
def synthesize(
    labels: Annotated[Path, Argument(metavar="LABELS", help="A NIfTI label map or a DICOM Segmentation.")],
    out: Annotated[Path, Argument(metavar="OUT", help="A NIfTI file, or a folder for the DICOM series.")],
    model: ModelFile,
    domain: Annotated[str, Option(metavar="NAME", help="One of the sub-folders that the model trained on.")],
    seed: Seed = 0,
    segment: Segments = None,
    device: Device = "auto",
) -> None:
    """Draw an image for a label map, on its grid and in one style."""
    from engine.mdgan import api
    from engine.mdgan.model import load_model

    files = api.synthesize(
        labels, out, load_model(model, device), domain, seed, segments=_pairs(segment), say=_say
    )
    typer.echo(
        f"Wrote {'the synthetic image' if files == [out] else f'{len(files)} synthetic images in'} {out}"
    )


@commands.command()
def explore(
    model: ModelFile,
    out: Annotated[Path, Option(metavar="DIR", file_okay=False, help="Where the pictures go.")],
    labels: Annotated[
        Path | None, Argument(metavar="[LABELS]", help="The label map to show the walk on.")
    ] = None,
    domain: Annotated[
        str | None, Option(metavar="NAME", help="The cluster to walk.", show_default="MR")
    ] = None,
    codes: Annotated[int | None, Option(min=20, help="Codes of each cluster.", show_default="10000")] = None,
    seed: Seed = 0,
    segment: Segments = None,
    device: Device = "auto",
) -> None:
    """Picture the style manifold with UMAP, and walk a geodesic through one cluster."""
    from engine.mdgan.api import read_label_map
    from engine.mdgan.model import load_model
    from trainer.mdgan.explore import explore

    loaded = load_model(model, device)
    volume = read_label_map(labels, loaded, _pairs(segment), _say) if labels else None
    typer.echo(
        f"Wrote {explore(loaded, out, volume, domain, codes=codes, seed=seed)} and the pictures beside it"
    )


@commands.command()
def evaluate(
    folder: Folder,
    model: ModelFile,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Also write a page with pictures here.")
    ] = None,
    seeds: Annotated[int, Option(min=2, help="Images to draw for each label map.")] = 8,
    fid_slices: Annotated[int, Option(min=0, help="Slices of each subject for FID; 0 leaves it out.")] = 20,
    inception: Annotated[
        Path | None, Option(metavar="FILE", help="Inception v3's weights.", show_default="downloaded once")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="One JSON line for each result.")] = False,
    device: Device = "auto",
) -> None:
    """Measure shape agreement, organ values, diversity and FID; or how well digits can be read."""
    from engine.mdgan.model import load_model
    from trainer.mdgan.evaluation import evaluate
    from trainer.mdgan.report import tables, write_report

    loaded = load_model(model, device)
    results = evaluate(folder, loaded, seeds=seeds, fid_slices=fid_slices, inception_file=inception, say=_say)
    if as_json:
        lines = [json.dumps(record) for record in results.records()]
    else:
        lines = "\n".join(
            f"{title}\n\n{table.markdown()}" for title, table in tables(results).items()
        ).splitlines()
    for line in lines:
        typer.echo(printable(line))
    if report:
        _say(f"Wrote {write_report(results, loaded, report)}")


def _say(message: str) -> None:
    typer.echo(printable(message), err=True)


def _pairs(choices: list[str] | None) -> dict[str, str]:
    if odd := [choice for choice in choices or () if "=" not in choice]:
        raise typer.BadParameter(
            f"found {odd[0]!r}; expected SEGMENT=LABEL, as in Skin=body", param_hint="--segment"
        )
    return {segment: label for segment, _, label in (choice.rpartition("=") for choice in choices or ())}
