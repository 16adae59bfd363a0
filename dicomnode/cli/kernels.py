"""``dicomnode kernels``."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dicomnode.text import printable
from engine.errors import DicomnodeError

if TYPE_CHECKING:
    from engine.kernels.catalogue import Entry
    from engine.kernels.conversion import Conversion
    from engine.kernels.repertoire import Repertoire

app = typer.Typer()

ModelOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A model file; default: the shipped one.")
]
KernelsOption = Annotated[
    Path | None,
    typer.Option(
        "--kernels", metavar="FILE", help="YAML whose `kernels:` adds names and curves, such as node.yaml."
    ),
]
PICTURES = (".png", ".svg", ".pdf")
MOST_WITH_SOURCES = 8


@app.command()
def kernels(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...",
            help="Kernels, makers, uses (head, body, lung, bone) or grades. Two show their conversion.",
        ),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw the curves as PNG, SVG or PDF.")
    ] = None,
    model: ModelOption = None,
    site: KernelsOption = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the model and the site's kernels from a node.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """List or plot the kernels' curves, with their grades, and say what soft and sharp mean."""
    from engine.kernels import listing

    if plot is not None and plot.suffix.lower() not in PICTURES:
        raise DicomnodeError(f"--plot is {plot}; expected a file that ends in {', '.join(PICTURES)}")
    known = _repertoire(model, site, config)
    entries = listing.select(known, names or ())
    conversions = listing.conversions(known, entries)
    rows = {
        "path": [] if names else listing.path_rows(known),
        "usual": [] if names else listing.usual_rows(known),
        "kernel": list(map(listing.kernel_row, entries if names or known.model.header.catalogue else ())),
        "alias": [] if names else listing.alias_rows(known),
        "conversion": [listing.conversion_row(known, each) for each in conversions],
    }
    if plot is not None:
        _plot(known, entries, conversions, plot)
    if as_json:
        for kind, some in rows.items():
            for row in some:
                print(json.dumps({"kind": kind, **row}))
    elif plot is None or names:
        _describe(known, rows)


def _repertoire(model: Path | None, site: Path | None, config: Path | None) -> "Repertoire":
    from dicomnode.settings import load_settings
    from dicomnode.settings.kernels import load_catalogue
    from engine.kernels.repertoire import Repertoire
    from engine.models.info import read_model_info

    info = load_settings(config).model if config and not model else read_model_info(model)
    return Repertoire(info, load_catalogue(site or config))


def _plot(
    known: "Repertoire", entries: Sequence["Entry"], conversions: Sequence["Conversion"], file: Path
) -> None:
    from engine.kernels.listing import shown_gain
    from trainer.calibration.plots import catalogue_figure

    gains = {
        f"to {each.target_kernel} ({each.grade})": gain
        for each in conversions
        if (gain := shown_gain(known, each)) is not None
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    catalogue_figure(entries, gains).savefig(file, dpi=100)
    typer.echo(f"Wrote {file}", err=True)


def _describe(known: "Repertoire", rows: Mapping[str, Sequence[Mapping[str, object]]]) -> None:
    columns = ("kernel", "use", "sharpness", "grade", "mtf50", "mtf10", "peak")
    curves = [{column: row[column] for column in columns} for row in rows["kernel"]]
    _show("Kernels with curves. MTF50 and MTF10 are in lp/cm.", curves)
    if len(curves) > MOST_WITH_SOURCES:
        print("`dicomnode kernels NAME` gives the source of a curve, and --plot FILE draws it.\n")
    else:
        for row in rows["kernel"]:
            print(printable(f"{row['kernel']}: {row['source']}"), end="\n\n")
    _show("The site's names.", rows["alias"])
    _show("Conversions between them.", rows["conversion"])
    others = " Between other kernels it applies their curves." if known.model.header.catalogue else ""
    _show(f"The model {known.model.hash[:12]} learned these: both ways, and any beta.{others}", rows["path"])
    _show("`soft` and `sharp` mean these usual kernels, unless a pair was calibrated.", rows["usual"])
    if rows["path"] and not rows["usual"]:
        print("`soft` and `sharp` mean the ends of the row that the source's kernel is in.")


def _show(title: str, rows: Sequence[Mapping[str, object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    if not rows:
        return
    keys = [key for key in rows[0] if any(row[key] for row in rows)]
    table = Table(*(key.replace("_", " ") for key in keys), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(Text(printable("yes" if row[key] is True else str(row[key] or ""))) for key in keys))
    print(title)
    Console().print(table)
