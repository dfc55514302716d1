import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from conan_ray.config.settings import Train
from conan_ray.model import batch as batch_module
from conan_ray.model.network import Network
from conan_ray.training import batches
from conan_ray.training.batches import global_batches, pattern_groups, share_of, steps_per_epoch
from conan_ray.training.events import Verdict
from conan_ray.training.loop import fit
from conan_ray.training.optimiser import learning_rate
from tests.tiny import Recorder, learnable_pairs, make_classifier, make_config, training_data


def trained(config, observer=None, seed=0, **sizes):
    classifier = make_classifier(config, seed)
    outcome = fit(classifier, training_data(classifier, **sizes), config, seed, observer or Recorder())
    return classifier, outcome


def weights_of(classifier):
    # Softmax ignores a key's bias, so its gradient is rounding noise, which Adam scales up to full steps.
    named = classifier.network.model.state_dict().items()
    return {name: value for name, value in named if not name.endswith(("key.bias", "k_lin.bias", "k_proj.bias"))}


def textbook_training(config):
    """The paper's recipe with stock parts: padded, the whole table, torch's own clipping and schedule."""
    classifier = make_classifier(config, plain=True)
    network, train, data = classifier.network.train(), config.train, training_data(classifier)
    spared = {name for name, _ in network.named_parameters() if "bias" in name or "norm" in name.lower()}
    groups = [
        {
            "params": [p for name, p in network.named_parameters() if (name in spared) == is_spared],
            "weight_decay": decay,
        }
        for is_spared, decay in ((True, 0.0), (False, train.weight_decay))
    ]
    optimiser = torch.optim.AdamW(groups, lr=train.lr)
    steps = list(global_batches(data, pattern_groups(classifier.templates), train.batch_size, 0, 0))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: 1 - step / len(steps))
    for items in steps:
        sequences = [template.fill(item.row, 256) for item in items for template in item.templates]
        labels = torch.tensor([item.row["label"] for item in items for _ in item.templates])
        cross_entropy(network(network.collate(sequences)), labels).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), train.clip)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    return classifier


@pytest.mark.parametrize("architecture", ["roberta", "bert", "distilbert", "deberta-v3", "bart"])
@pytest.mark.parametrize("token_budget", [2048, 150])
def test_weights_after_some_updates_match_the_textbook_recipe(tiny_model, monkeypatch, architecture, token_budget):
    monkeypatch.setitem(batch_module.TOKEN_BUDGET, "cpu", token_budget)
    settings = {"train__dropout": 0, "train__weight_decay": 2.0, "train__clip": 0.05, "train__epochs": 1}
    config = make_config(tiny_model(architecture), pattern__n=7, **settings)
    torch.testing.assert_close(weights_of(trained(config)[0]), weights_of(textbook_training(config)), atol=2e-5, rtol=0)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(("task", "pattern"), [("entailment", "alpha"), ("entailment", "text"), ("paraphrase", "none")])
def test_a_model_learns_and_its_figures_are_those_of_fp32_scoring(tiny_model, task, pattern, precision):
    settings = {"task": task, "pattern__type": pattern, "pattern__n": 2, "train__precision": precision}
    if pattern == "text":
        settings |= {"pattern__templates": ["{premise} so {hypothesis}"]}
    classifier, outcome = trained(make_config(tiny_model(), train__lr=3e-3, **settings), train_rows=120, dev_rows=40)
    assert outcome.precision == precision
    assert outcome.best.metrics["roc_auc"] > 0.95
    dev = learnable_pairs(40, seed=1)
    scores = np.sort(classifier.score(dev))
    assert np.abs((scores[1:] + scores[:-1]) / 2 - classifier.threshold).min() < 1e-7
    assert (classifier.predict(dev) == dev["label"].to_numpy()).mean() == outcome.best.metrics["accuracy"]


def test_one_seed_gives_one_result(tiny_model):
    config = make_config(tiny_model(), train__epochs=2)
    first, other, again = (trained(config, seed=seed)[0].score(learnable_pairs(5)) for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_best_epoch_is_kept_and_patience_ends_the_run(tiny_model):
    settings = {"train__schedule": "constant", "train__weight_decay": 1.0, "train__lr": 3e-3}
    recorder = Recorder()
    long, outcome = trained(make_config(tiny_model(), train__epochs=50, train__patience=3, **settings), recorder)
    assert outcome.best == max(recorder.evaluations, key=lambda evaluation: evaluation.objective)
    assert recorder.evaluations[-1].epoch == outcome.best.epoch + 3
    short, _ = trained(make_config(tiny_model(), train__epochs=int(outcome.best.epoch), **settings))
    torch.testing.assert_close(weights_of(long), weights_of(short), atol=0, rtol=0)


def test_verdicts_and_stops_end_the_run(tiny_model):
    config = make_config(tiny_model(), train__evals_per_epoch=3, train__batch_size=4)
    recorder = Recorder(Verdict.CONTINUE, Verdict.PRUNE)
    assert trained(config, recorder)[1].pruned
    assert [evaluation.step for evaluation in recorder.evaluations] == [2, 4]

    recorder = Recorder(Verdict.FINISH, stop_at=0)
    outcome = trained(config, recorder)[1]
    assert (outcome.pruned, outcome.best.step) == (False, 1)

    recorder = Recorder()
    trained(config, recorder)
    assert recorder.fractions == sorted(recorder.fractions)
    assert 0.9 < recorder.fractions[-1] <= 1


def test_a_search_looks_early_without_changing_the_model(tiny_model):
    settings, recorder = {"train__epochs": 2, "train__batch_size": 4, "train__lr": 1e-12}, Recorder()
    searched, outcome = trained(make_config(tiny_model(), search__first_look=1 / 3, **settings), recorder)
    assert [evaluation.step for evaluation in recorder.evaluations] == [2, 6, 12]
    assert outcome.best.step == 6  # all three tie
    torch.testing.assert_close(
        weights_of(searched), weights_of(trained(make_config(tiny_model(), **settings))[0]), atol=0, rtol=0
    )


def test_zero_epochs_scores_the_checkpoint_as_it_is(tiny_model):
    folder = tiny_model(classes=("entailment", "neutral", "contradiction"))
    config = make_config(folder, task="paraphrase", head="keep", pattern__type="none", train__epochs=0, threshold=0)
    classifier, outcome = trained(config)
    assert (outcome.best.step, classifier.threshold) == (0, 0)
    torch.testing.assert_close(weights_of(classifier), weights_of(make_classifier(config)), atol=0, rtol=0)


def test_divergence_is_an_error_and_not_a_score(tiny_model):
    with pytest.raises(FloatingPointError, match="diverged"):
        trained(make_config(tiny_model(), train__lr=1e30))


@pytest.mark.parametrize(("rows", "n", "batch_size", "ranks"), [(23, 5, 10, 3), (2, 1, 10, 3), (31, 12, 4, 2)])
def test_an_epoch_sees_every_pair_with_every_pattern_once(tiny_model, monkeypatch, rows, n, batch_size, ranks):
    monkeypatch.setattr(batches, "WINDOW_ROWS", 11)
    classifier = make_classifier(make_config(tiny_model(), pattern__n=n))
    data, groups = training_data(classifier, rows), pattern_groups(classifier.templates)
    steps = list(global_batches(data, groups, batch_size, seed=0, epoch=0))
    assert len(steps) == steps_per_epoch(rows, len(groups), batch_size)
    seen = []
    for items in steps:
        shares = [share_of(items, classifier, rank, ranks) for rank in range(ranks)]
        assert all(shares)
        assert sum(example.weight for share in shares for example in share) == pytest.approx(1)
        seen += [example.sequence for share in shares for example in share if example.weight]
    pairs = next(data.windows(rows)).to_pylist()
    assert sorted(seen) == sorted(template.fill(row, 256) for row in pairs for template in classifier.templates)
    assert rows < 3 or steps != list(global_batches(data, groups, batch_size, seed=0, epoch=1))


def test_the_rate_warms_up_and_falls_to_zero():
    rates = [learning_rate(Train(lr=8, warmup=0.2), step, 10) for step in range(10)]
    assert rates == [4, 8, 8, 7, 6, 5, 4, 3, 2, 1]
    assert learning_rate(Train(lr=8, schedule="constant"), 9, 10) == 8


def test_antipatterns_train_on_the_flipped_label_and_have_their_own_mean(tiny_model):
    texts = {
        "pattern__templates": ["{premise} so {hypothesis}"] * 2,
        "pattern__antipatterns": ["{premise}{hypothesis}"],
    }
    classifier = make_classifier(make_config(tiny_model(), pattern__type="text", **texts))
    positive = next(training_data(classifier).windows(2)).to_pylist()[1]
    examples = share_of([batches.Item(positive, classifier.templates)], classifier, rank=0, ranks=1)
    assert [example[1:3] for example in examples] == [
        ([True, False], 1),
        ([False, True], 0.5),
        ([False, True], 0.5),
    ]


def test_running_out_of_memory_gives_the_same_update_in_smaller_pieces(tiny_model, monkeypatch):
    config = make_config(tiny_model(), train__dropout=0, train__epochs=1)
    expected, forward, sizes = weights_of(trained(config)[0]), Network.forward, []

    def forward_on_a_small_card(network, batch):
        if network.training:
            sizes.append(len(batch.cells))
            if sizes[-1] > room:
                raise torch.OutOfMemoryError
        return forward(network, batch)

    monkeypatch.setattr(Network, "forward", forward_on_a_small_card)
    room = 200
    torch.testing.assert_close(weights_of(trained(config)[0]), expected, atol=2e-5, rtol=0)
    assert max(sizes) > room
    room = 1
    with pytest.raises(torch.OutOfMemoryError):
        trained(config)


def test_fp16_with_loss_scaling_moves_the_weights_as_fp32_does(tiny_model):
    moves = []
    for precision in ("fp32", "fp16"):
        config = make_config(tiny_model(), train__dropout=0, train__epochs=1, train__precision=precision)
        before, after = weights_of(make_classifier(config)), weights_of(trained(config)[0])
        moves.append(torch.cat([(after[name] - before[name]).flatten() for name in before]))
    assert 0 < (moves[1] - moves[0]).norm() < 0.1 * moves[0].norm()
