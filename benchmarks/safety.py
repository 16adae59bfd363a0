"""A model's checks on paired exams, one row a conversion: python -m benchmarks.safety DIR [MODEL]."""

from pathlib import Path
from typing import Annotated

import typer

from engine.inference import Engine
from engine.kernels.repertoire import Repertoire
from engine.models.info import read_model_info
from trainer.data.pairs import load_pairs
from trainer.data.store import SliceStore, evenly
from trainer.evaluation import probes
from trainer.evaluation.cases import both_ways
from trainer.evaluation.checks import against_truth, on_known_objects
from trainer.evaluation.readings import read
from trainer.tables import Table


def main(folder: Path, model: Annotated[Path | None, typer.Argument()] = None, slices: int = 18) -> None:
    engine, rows = Engine(read_model_info(model), "cpu"), []
    with SliceStore() as store:
        for pair, items in load_pairs([folder], store, print).items():
            cases = both_ways(engine, Repertoire(engine.model), pair, evenly(items, slices))
            for case, readings in zip(cases, read(cases), strict=True):
                checks = against_truth(case, readings) + on_known_objects(case)
                cells = ["" if c.value is None else f"{c.value:+.2f}{'' if c.met else ' !'}" for c in checks]
                lifted = probes.lesions(case, lift_clipped=True)
                cells.append(f"{sum(abs(lesion.error) > 0.1 for lesion in lifted)} of {len(lifted)}")
                rows.append([f"{case.source} > {case.target.partition(':')[2]}", *cells])
    note = "! is beyond the limit. Lifted: lesions beyond 10 % when clipped pixels get their contrast too."
    print(Table(["", *(check.name for check in checks), "lifted"], rows, note).markdown())


if __name__ == "__main__":
    typer.run(main)
