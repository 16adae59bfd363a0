"""One run over a folder, with its progress bar."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import islice
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from dicomnode.folders.converting import Conversions
from dicomnode.folders.outcomes import Failed
from dicomnode.folders.pools import Pool
from dicomnode.folders.report import Report
from dicomnode.folders.staging import is_staged
from dicomnode.folders.survey import Finding, Survey, examine
from dicomnode.folders.worker import SIGNAL_SECONDS
from engine.reading import find_files
from engine.request import Request

HEADERS_READ_HERE = 1536  # about as many as can be read while the workers load torch
HEADERS_A_TASK = 128


def convert_folder(
    source: Path, out: Path, request: Request, readers: Pool, converters: Pool, report: Report
) -> None:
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
        survey, unlisted = Survey(), list[OSError]()
        task = progress.add_task("Reading headers", total=None)
        files = (file for file in find_files([source], unlisted.append) if not is_staged(file))
        for finding in _findings(files, request, readers):
            report.add(*survey.add(finding))
            progress.advance(task)
        for refusal in unlisted:
            report.add(Failed(Path(refusal.filename), f"the folder cannot be read: {refusal.strerror}"))
        report.add(*survey.hold_incomplete_series())
        progress.remove_task(task)

        if survey.series:
            total = sum(image.images for series in survey.series for image in series.sources)
            task = progress.add_task("Converting", total=total)
            conversions = Conversions(request, out, readers, converters, partial(progress.advance, task))
            # Several series at once, or short ones would leave most workers idle.
            threads = ThreadPoolExecutor(converters.width + 1)
            try:
                for series in [threads.submit(conversions.convert, one) for one in survey.series]:
                    while not wait([series], SIGNAL_SECONDS).done:
                        pass
                    report.add(*series.result())
            finally:
                threads.shutdown(wait=False, cancel_futures=True)
    report.finish()


def _findings(files: Iterator[Path], request: Request, readers: Pool) -> Iterator[Finding]:
    blocks = iter(lambda: list(islice(files, HEADERS_A_TASK)), [])
    for block in islice(blocks, HEADERS_READ_HERE // HEADERS_A_TASK):
        yield from examine(block, request)
    while tasks := [readers.submit("examine", block[0], block, request) for block in islice(blocks, 256)]:
        for task in tasks:
            yield from task.result()
