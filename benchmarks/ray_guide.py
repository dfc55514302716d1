"""A search in the shape of Ray's own guide: a TorchTrainer per trial, the authors' recipe inside, no pruning."""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import ray.train
import torch
import yaml
from ray import tune
from ray.train.torch import TorchTrainer

from benchmarks.baselines import as_the_authors, batches, load_stock
from benchmarks.work import Work
from conan_ray.cluster.rendezvous import NodeAddressConfig
from conan_ray.cluster.session import ray_session
from conan_ray.evaluation.metrics import compute_metrics
from conan_ray.model.classes import class_names, combine_patterns


def _train(point: dict[str, Any]) -> float:
    """Trains with the checkpoint's own head, saves the best epoch, and returns its dev AUC."""
    folder, recipe = Path(point["folder"]), point["train"]
    work = Work(point["model"], "cpu", "fp32", point["pattern.n"], point["pattern.k"], recipe["batch_size"], [])
    torch.manual_seed(0)
    model, tokenizer = load_stock(work)
    entailment = class_names(model.config.id2label).index("entailment")
    train, dev = (pq.read_table(folder / "data" / f"{split}.parquet") for split in ("train", "dev"))
    optimiser = torch.optim.AdamW(model.parameters(), lr=point["train.lr"], weight_decay=1.43e-3)
    steps = recipe["epochs"] * len(range(0, len(train), work.batch_size))
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, 0.0, steps)

    def logits_of(pairs: list[dict[str, Any]]) -> torch.Tensor:
        return torch.stack([model(**x).logits for x in as_the_authors(tokenizer, work, pairs, range(work.n))], 1)

    best = -1.0
    for epoch in range(recipe["epochs"]):
        model.train()
        order = np.random.default_rng(epoch).permutation(len(train))
        for pairs in batches(train.take(order).to_pylist(), work.batch_size):
            entails = logits_of(pairs).softmax(-1)[..., entailment]
            labels = torch.tensor([[float(pair["label"])] * work.n for pair in pairs])
            torch.nn.functional.binary_cross_entropy(entails, labels).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
        model.eval()
        with torch.inference_mode():
            logits = torch.cat([logits_of(pairs) for pairs in batches(dev.to_pylist(), 32)])
        scores = combine_patterns(logits, entailment, np.zeros(work.n, bool), "max")
        auc = compute_metrics(dev["label"].to_numpy(), scores, 0)["auc"]
        if auc > best:
            best = auc
            model.save_pretrained(folder / "guide-model")
    return best


def _trial(point: dict[str, Any]) -> None:
    scratch = Path(point["folder"], "guide", tune.get_context().get_trial_id())
    trainer = TorchTrainer(
        _train,
        train_loop_config=point,
        torch_config=NodeAddressConfig("gloo"),
        scaling_config=ray.train.ScalingConfig(num_workers=1, resources_per_worker={"CPU": os.cpu_count()}),
        run_config=ray.train.RunConfig(name="train", storage_path=str(scratch)),
    )
    tune.report({"auc": trainer.fit().return_value})


def main(folder: Path) -> None:
    """Searches the grid in `folder`/space.yaml, and writes the best dev AUC to `folder`/guide.txt."""
    settings = yaml.safe_load((folder / "space.yaml").read_text())
    grid = {name: tune.grid_search(values) for name, values in settings["search"]["space"].items()}
    with ray_session():
        results = tune.Tuner(
            # The guide's trial takes a CPU for itself. This one leaves every core to its worker.
            tune.with_resources(_trial, tune.PlacementGroupFactory([{"memory": 2.0**20}])),
            param_space=grid | {"folder": str(folder), "model": settings["model"], "train": settings["train"]},
            tune_config=tune.TuneConfig(max_concurrent_trials=1),
            run_config=tune.RunConfig(storage_path=str(folder / "guide")),
        ).fit()
    (folder / "guide.txt").write_text(str(max(result.metrics["auc"] for result in results)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
