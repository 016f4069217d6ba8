"""Everything that a run needs to go on exactly as if it had not stopped, in one safetensors file."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from accelerate import PartialState
from accelerate.utils import gather_object
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save_file
from torch import Tensor

from ..io.atomic import atomic_output_file
from ..io.errors import ZslmError
from .step import Learner


@dataclass
class Progress:
    run: str  # what must be the same for a checkpoint to belong to this run
    step: int = 0
    symbols: int = 0
    history: list[tuple[int, float]] = field(default_factory=list)  # steps and validation BPCs
    best: dict[str, Tensor] = field(default_factory=dict)

    @property
    def since_best(self) -> int:
        """In validations."""
        scores = [bpc for _, bpc in self.history]
        return len(scores) - 1 - scores.index(min(scores)) if scores else 0


def hash_weights(weights: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(weight.detach().float().cpu().contiguous().numpy().data)
    return digest.hexdigest()[:12]


def _select_prefix(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def save_checkpoint(path: Path, learner: Learner, progress: Progress) -> None:
    """Every process must call this."""
    process = PartialState()
    own_states = {
        f"state/{process.process_index}/{stream}/{layer}/{part}": value.cpu()
        for stream, state in learner.states.items()
        for layer, pair in enumerate(state)
        for part, value in enumerate(pair)
    }
    tensors = {name: value for states in gather_object([own_states]) for name, value in states.items()}
    if not process.is_main_process:
        return
    tensors |= {f"weights/{name}": weight for name, weight in learner.weights.items()}
    tensors |= {f"best/{name}": weight for name, weight in progress.best.items()}
    for number, optimizer in enumerate(learner.optimizers):
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer/{number}/{index}/{name}": value for name, value in state.items()}
    numbers = asdict(Progress(progress.run, progress.step, progress.symbols, progress.history))
    metadata = {"progress": json.dumps(numbers), "scaler": json.dumps(learner.scaler.state_dict())}
    with atomic_output_file(path) as temporary:
        save_file({name: value.detach().contiguous() for name, value in tensors.items()}, temporary, metadata)


def load_checkpoint(path: Path, learner: Learner, run: str) -> Progress:
    try:
        tensors = load(path.read_bytes())
    except SafetensorError as error:
        raise ZslmError(f"the checkpoint {path} is damaged: delete it to start again") from error
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    progress = Progress(**json.loads(metadata["progress"]))
    if progress.run != run:
        raise ZslmError(f"{path} is from another run ({progress.run}): repeat that command, or delete the file")
    progress.best = _select_prefix("best/", tensors)
    learner.load_weights(_select_prefix("weights/", tensors))
    learner.scaler.load_state_dict(json.loads(metadata["scaler"]))
    for number, optimizer in enumerate(learner.optimizers):
        own = _select_prefix(f"optimizer/{number}/", tensors)
        states = {int(index): _select_prefix(f"{index}/", own) for index in {name.split("/")[0] for name in own}}
        optimizer.load_state_dict(optimizer.state_dict() | {"state": states})
    own = {
        key: value.to(learner.device)
        for key, value in _select_prefix(f"state/{PartialState().process_index}/", tensors).items()
    }
    for stream in {name.split("/")[0] for name in own}:
        layers = range(len(learner.network.layers))
        learner.states[int(stream)] = [(own[f"{stream}/{layer}/0"], own[f"{stream}/{layer}/1"]) for layer in layers]
    return progress
