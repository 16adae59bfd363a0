"""The state of an unfinished run, in one safetensors file."""

from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from trainer.training.trainable import Trainable

Weights = dict[str, Tensor]


class Record(BaseModel):
    """One validation, with the mean losses since the last."""

    step: int
    seconds: float
    score: float
    losses: dict[str, float]


class History(BaseModel):
    run: str  # a fingerprint of the recipe and the data
    starts_useful: bool = True  # False for a network that converts nothing until it is trained
    keeps_last: bool = False
    reached: tuple[int, float] = (0, 0.0)  # the step and the seconds at which it was saved
    records: list[Record] = []

    @property
    def best(self) -> Record:
        if self.keeps_last:
            return self.records[-1]
        candidates = self.records if self.starts_useful else self.records[1:] or self.records
        return min(candidates, key=lambda record: record.score)


def save(file: Path, method: Trainable, best: Weights, history: History) -> None:
    tensors = {f"method/{name}": tensor for name, tensor in method.state_dict().items()}
    tensors |= {f"best/{name}": tensor for name, tensor in best.items()}
    for number, optimizer in enumerate(method.optimizers):
        for parameter, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer{number}/{parameter}/{name}": tensor for name, tensor in state.items()}
    partial = file.with_suffix(".partial")
    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    save_file(on_cpu, partial, {"history": history.model_dump_json()})
    partial.replace(file)


def restore(file: Path, method: Trainable, run: str) -> tuple[Weights, History] | None:
    """Take up this very run where it was left; None if the file holds another run, or is damaged."""
    parts: dict[str, Weights] = {}
    try:
        opened = safe_open(file, framework="pt")
    except SafetensorError:
        return None
    with opened as stored:
        history = History.model_validate_json(stored.metadata()["history"])
        if history.run != run:
            return None
        for key in stored.keys():  # noqa: SIM118 - it is no dict
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = stored.get_tensor(key)
    method.load_state_dict(parts["method"])
    for number, optimizer in enumerate(method.optimizers):
        state: dict[int, Weights] = {}
        for key, tensor in parts.get(f"optimizer{number}", {}).items():
            parameter, name = key.split("/")
            state.setdefault(int(parameter), {})[name] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return parts["best"], history
