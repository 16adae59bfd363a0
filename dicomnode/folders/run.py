"""One run over a folder, with its progress bar."""

import sys
from functools import partial
from itertools import accumulate
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from dicomnode.folders.converting import convert_series
from dicomnode.folders.report import Report
from dicomnode.folders.survey import Survey
from dicomnode.folders.worker import Worker
from engine.request import Request


def convert_folder(source: Path, out: Path, request: Request, worker: Worker, report: Report) -> None:
    """Every header is read before anything is written, so ``out`` may lie inside ``source``."""
    console = Console(stderr=True, soft_wrap=True)
    progress = Progress(
        "{task.description}",
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),  # above the bar on a terminal, but never away from a pipe
        refresh_per_second=4,
        transient=True,
    )
    with progress:
        survey = Survey(request)
        task = progress.add_task("Reading headers", total=None)
        for outcome in survey.scan(source, partial(progress.advance, task)):
            report.add(outcome)
        progress.remove_task(task)

        sizes = [sum(image.images for image in series.sources) for series in survey.series]
        task = progress.add_task("Converting", total=sum(sizes))
        for series, done in zip(survey.series, accumulate(sizes), strict=True):
            for outcome in convert_series(series, request, worker, out, partial(progress.advance, task)):
                report.add(outcome)
            progress.update(task, completed=done)  # past any duplicates and failures
    report.finish()
