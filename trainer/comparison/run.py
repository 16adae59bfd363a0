"""Running every method of every study, and writing the report."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

import torch

from engine.devices import choose_device, describe_device
from trainer.comparison import pictures, report
from trainer.comparison.plan import Plan, contenders
from trainer.comparison.trial import load_material, run_trial
from trainer.data.store import SliceStore
from trainer.training.loop import Observer


def run_comparison(plan: Plan, out: Path, device: str, jobs: int, observer: Observer) -> Path:
    """Write ``report.md``, its figures and the scores of each slice under ``out``."""
    where = describe_device(choose_device(device))
    with SliceStore() as store:  # wrong input is named before any training
        materials = {study: load_material(study, store) for study in plan.studies}
    out.mkdir(parents=True, exist_ok=True)
    threads = max(torch.get_num_threads() // jobs, 1)
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), torch.set_num_threads, (threads,))
    try:
        trials = {
            study: [pool.submit(run_trial, plan, study, one, device) for one in contenders(study)]
            for study in plan.studies
        }
        everything = [trial for some in trials.values() for trial in some]
        for done, trial in enumerate(as_completed(everything), 1):
            observer.advance(
                done / len(everything), f"{done} of {len(everything)}: {trial.result().contender.name}"
            )
    finally:
        pool.shutdown(cancel_futures=True)
    text = report.heading(plan, where, jobs)
    for study, some in trials.items():
        outcomes = [trial.result() for trial in some]
        text += report.section(study, materials[study], outcomes)
        text += "".join(f"\n![{name}]({name})\n" for name in pictures.draw(study.name, outcomes, out))
        (out / f"{study.name}.jsonl").write_text(report.json_lines(outcomes))
    (out / "report.md").write_text(text, encoding="utf-8")
    return out / "report.md"
