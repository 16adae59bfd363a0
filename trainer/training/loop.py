"""The training loop: budget, learning rate, validation, checkpoints and divergence."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainer.errors import DataError, Diverged
from trainer.training import checkpoint, ranks
from trainer.training.checkpoint import History, Record
from trainer.training.trainable import Trainable

VALIDATIONS = 12  # in a run long enough to afford them
VALIDATION_TIME_SHARE = 0.08
CHECKPOINT_SECONDS = 60.0
WARM_UP_STEPS = 30
DIVERGED_FACTOR = 4.0  # times the score before training


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever is reached first."""

    seconds: float | None
    steps: int | None

    def used(self, seconds: float, steps: int) -> float:
        spent = ((seconds, self.seconds), (steps, self.steps))
        return max(done / whole if whole > 0 else 1.0 for done, whole in spent if whole is not None)


@dataclass(frozen=True)
class Observer:
    say: Callable[[str], None] = lambda message: None
    advance: Callable[[float, str], None] = lambda share, news: None


def run(
    method: Trainable,
    budget: Budget,
    seed: int,
    observer: Observer,
    state: Path | None = None,
    run_id: str = "",
) -> History:
    """Train, and leave the best averaged weights in ``method.averaged``. With ``state``, it can resume."""
    restored = checkpoint.restore(state, method, run_id) if state and state.exists() else None
    best, history = restored or (
        {},
        History(run=run_id, starts_useful=method.starts_useful, keeps_last=method.keeps_last),
    )
    step, before = history.reached if restored else (0, 0.0)
    if restored:
        observer.say(f"Resuming at step {step}, after {before:.0f} s of training.")
    elif state and state.exists():
        observer.say(
            "The interrupted run had other settings or images, or its checkpoint is damaged: starting anew."
        )
    if ranks.mean(bool(restored)) not in (0, 1):
        raise DataError(f"only some processes found the checkpoint {state}; expected a folder that all share")
    ranks.share_steps(method)
    budget = Budget(budget.seconds and ranks.mean(budget.seconds), budget.steps)
    start = time.monotonic() - before

    def clock() -> float:
        return ranks.mean(time.monotonic() - start)

    losses: list[dict[str, Tensor]] = []
    cost, saved, due = 0.0, before, not restored
    while True:
        began = clock()
        if due:
            with np.errstate(all="ignore"):  # overflow is reported below, as divergence
                score = ranks.mean(method.score())
            record = Record(step=step, seconds=began, score=score, losses=_means(losses))
            history.records.append(record)
            _check(history, method.score_name, final=False)
            if history.best is record:
                best = {name: tensor.clone() for name, tensor in method.averaged.state_dict().items()}
            cost, losses = clock() - began, []
        now, last = clock(), history.records[-1]
        if state and not ranks.rank() and (due or now - saved > CHECKPOINT_SECONDS):
            history.reached, saved = (step, now), now
            checkpoint.save(state, method, best, history)
        used = budget.used(now + cost, step)  # the last validation has to fit in too
        observer.advance(min(used, 1), f"step {last.step}: {method.score_name} {last.score:.2f}")
        if used >= 1 and step == last.step:
            break
        if used < 1:
            _set_rate(method, used, step)
            losses.append(method.step(np.random.default_rng([seed, step, ranks.rank()])))
            method.update_average(step)
            step += 1
        broken = step % 20 == 0 and not all(map(math.isfinite, _means(losses[-1:]).values()))
        due = used >= 1 or broken or _validation_is_due(budget, last, now, step, cost)
    _check(history, method.score_name, final=True)
    method.averaged.load_state_dict(best)
    return history


def _validation_is_due(budget: Budget, last: Record, seconds: float, step: int, cost: float) -> bool:
    """A run that counts only steps validates at set steps, so that it repeats exactly."""
    turn, last_turn = (
        int(budget.used(*at) * VALIDATIONS) for at in ((seconds, step), (last.seconds, last.step))
    )
    return turn > last_turn and (
        budget.seconds is None or cost <= (seconds - last.seconds) * VALIDATION_TIME_SHARE
    )


def _set_rate(method: Trainable, used: float, step: int) -> None:
    factor = min((step + 1) / WARM_UP_STEPS, 1) * (1 + math.cos(math.pi * used)) / 2
    for optimizer in method.optimizers:
        for group in optimizer.param_groups:
            group["lr"] = group["peak"] * factor


def _means(losses: list[dict[str, Tensor]]) -> dict[str, float]:
    return {
        name: ranks.mean(float(torch.stack([one[name] for one in losses]).mean()))
        for name in (losses[0] if losses else ())
    }


def _check(history: History, score_name: str, *, final: bool) -> None:
    """A bad score may pass, so it takes three in a row, or the last. One that is not finite never does."""
    first, last = history.records[0], history.records[-1]
    advice = "No model was written; try a lower --learning-rate"
    if not all(map(math.isfinite, (last.score, *last.losses.values()))):
        raise Diverged(f"training diverged by step {last.step}: its losses are no longer finite. {advice}")
    if all(record.score > DIVERGED_FACTOR * first.score for record in history.records[-1 if final else -3 :]):
        raise Diverged(
            f"training diverged by step {last.step}: the {score_name} rose from {first.score:.1f} "
            f"to {last.score:.3g}. {advice}"
        )
