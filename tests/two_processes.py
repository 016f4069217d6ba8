"""Run by torchrun: the real `zslm benchmark`, which trains first, with a note of what each rank saw."""

import json
import os
import sys
from pathlib import Path

import torch

from hf_zslm.cli import main
from hf_zslm.training.step import Learner

CHANGES = ["steps=12", "validations=2", "fisher_lines=12", "gate_episodes=2", "gate_steps=5"]

if __name__ == "__main__":
    dataset, out = sys.argv[1], Path(sys.argv[2])
    original, seen = Learner.step, {}

    def step(learner, batch, rate):
        loss = original(learner, batch, rate)
        seen["text"] = batch.segments.ids.tolist()
        seen["weights"] = [weight.tolist() for weight in learner.weights.values()]
        return loss

    Learner.step = step
    paths = ["--dataset", dataset, "--models", str(out), "--results", str(out / "results.csv")]
    changes = ["--precision=float32", *(f"--set={change}" for change in CHANGES)]
    status = main(["benchmark", *paths, "--recipe", "tiny", *changes, "--folds", "0", "--settings", "zero_shot"])
    seen["processes"] = torch.distributed.get_world_size()
    (out / f"rank{os.environ['RANK']}.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()
    sys.exit(status)
