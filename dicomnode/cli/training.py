"""``train`` and ``compare``."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer
from typer import Argument, Option

from dicomnode.text import printable
from engine.errors import DicomnodeError

if TYPE_CHECKING:
    from pydantic import BaseModel

    from trainer.training.loop import Observer

app = typer.Typer()
Settings = TypeVar("Settings", bound="BaseModel")

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Steps = Annotated[
    int | None, Option(help="Stop after this many steps; a seeded CPU run then repeats exactly.")
]
Width = Annotated[int | None, Option(help="Channels at the finest scale.")]
Seed = Annotated[int | None, Option(help="Decides the weights, the split and the patches.", show_default="0")]


class Preset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


def _folders(text: str) -> object:
    return Option(metavar="DIR", help=f"{text} May be repeated.", rich_help_panel="Images")


@app.command()
def train(
    context: typer.Context,
    out: Annotated[Path, Option(metavar="FILE", help="The model file to write.")],
    pairs: Annotated[list[Path] | None, _folders("Exams reconstructed with two kernels.")] = None,
    soft: Annotated[list[Path] | None, _folders("Series in one soft kernel; no pairs needed.")] = None,
    sharp: Annotated[list[Path] | None, _folders("Series in one sharp kernel.")] = None,
    middle: Annotated[list[Path] | None, _folders("Series in a kernel between the two.")] = None,
    middle_position: Annotated[
        float | None, Option(help="The middle kernel's beta.", show_default="measured")
    ] = None,
    recipe: Annotated[
        Path | None, Option(metavar="FILE", help="Settings in YAML; options override it.")
    ] = None,
    minutes: Annotated[float | None, Option(help="The time budget.", show_default="10")] = None,
    steps: Steps = None,
    preset: Annotated[Preset | None, Option(help="The generator.", show_default="default")] = None,
    width: Width = None,
    init: Annotated[Path | None, Option(metavar="FILE", help="Fine-tune this model, or 'shipped'.")] = None,
    folds: Annotated[int | None, Option(help="Cross-validate by patient first, within the budget.")] = None,
    validation: Annotated[float | None, Option(help="The share held out.", show_default="0.1")] = None,
    batch: Annotated[int | None, Option(help="Patches in a step.")] = None,
    patch: Annotated[int | None, Option(help="Their side in pixels.", show_default="128")] = None,
    learning_rate: Annotated[float | None, Option(help="The optimiser's peak rate.")] = None,
    seed: Seed = None,
    device: Device = "auto",
) -> None:
    """Train a model on your own CT, with or without pairs. After an interruption, run it again to resume."""
    from engine.models.info import SHIPPED_MODEL
    from trainer.training import run
    from trainer.training.recipe import Recipe

    options = {name: value for name, value in context.params.items() if name in Recipe.model_fields}
    if init == Path("shipped"):
        options["init"] = SHIPPED_MODEL
    if minutes is not None and steps is None:  # the budget that was typed replaces the recipe's
        options["steps"] = UNSET
    settings = read_settings(Recipe, recipe, options)
    with progress("Training") as observer:
        model = run.train(settings, out, device, observer)
    if model is not None:
        typer.echo(
            f"Wrote {out} (model {model.hash[:12]}), with curves and pictures in {run.report_folder(out)}"
        )


@app.command()
def compare(
    recipe: Annotated[Path, Argument(metavar="RECIPE", help="The studies to run, in YAML.")],
    out: Annotated[Path, Option(metavar="DIR", file_okay=False, help="Where the tables and figures go.")],
    minutes: Annotated[float | None, Option(help="The time budget of each trained method.")] = None,
    steps: Steps = None,
    width: Width = None,
    seed: Seed = None,
    jobs: Annotated[int, Option(min=1, help="Methods to train at once.")] = 1,
    device: Device = "auto",
) -> None:
    """Run the paper's comparisons and ablations, with the same budget for each method."""
    from trainer.comparison.plan import Plan
    from trainer.comparison.run import run_comparison

    options = {"minutes": minutes, "steps": steps, "width": width, "seed": seed}
    if minutes is not None or steps is not None:
        options |= {name: UNSET for name in ("minutes", "steps") if options[name] is None}  # type: ignore[misc]
    with progress("Comparing") as observer:
        report = run_comparison(read_settings(Plan, recipe, options), out, device, jobs, observer)
    typer.echo(f"Wrote {report}")


UNSET = object()  # an option that takes a setting of the recipe away


def read_settings(kind: type[Settings], file: Path | None, options: Mapping[str, object]) -> Settings:
    """A file's settings, overridden by the options that were given."""
    from pydantic import ValidationError

    from dicomnode.settings.document import Document
    from dicomnode.settings.validation import validate

    stored = validate(kind, Document(file)).model_dump(exclude_unset=True) if file else {}
    given = {
        name: None if value is UNSET else value
        for name, value in options.items()
        if value not in (None, (), [])
    }
    try:
        return kind.model_validate(stored | given)
    except ValidationError as error:
        first = error.errors()[0]
        option = f"--{first['loc'][0]} {first['input']}: ".replace("_", "-", 1) if first["loc"] else ""
        raise DicomnodeError(option + first["msg"].removeprefix("Value error, ")) from None


@contextmanager
def progress(title: str) -> Iterator["Observer"]:
    """A bar on a terminal; elsewhere, a line whenever there is news."""
    from rich.console import Console
    from rich.progress import Progress, TextColumn, TimeElapsedColumn

    from trainer.training.loop import Observer
    from trainer.training.ranks import rank

    console = Console(
        stderr=True, quiet=rank() > 0, markup=False, emoji=False, highlight=False, soft_wrap=True
    )
    columns = (*Progress.get_default_columns()[:3], TimeElapsedColumn(), TextColumn("{task.fields[news]}"))
    with Progress(*columns, console=console, disable=not console.is_terminal, transient=True) as bar:
        task = bar.add_task(title, total=1, news="")

        def advance(share: float, news: str) -> None:
            if not console.is_terminal and news != bar.tasks[0].fields["news"]:
                console.print(f"{share:4.0%} {news}")
            bar.update(task, completed=share, news=news)

        yield Observer(lambda message: console.print(printable(message)), advance)
