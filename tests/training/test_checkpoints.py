import json

import pytest
import torch

from conan_ray.errors import UserError
from conan_ray.storage.places import Place
from conan_ray.training import batches
from conan_ray.training.checkpoints import Checkpoints
from conan_ray.training.loop import fit
from tests.tiny import Recorder, make_classifier, make_config, training_data


class KilledError(Exception):
    pass


class KilledAfter(Checkpoints):
    """Ends the run as soon as it has saved one step."""

    def __init__(self, folder, step):
        super().__init__(folder, every_seconds=0)
        self._step = step

    def save(self, step, state):
        if step == self._step:
            super().save(step, state)
            self.close()
            raise KilledError


def attempt(config, checkpoints=None, train_rows=24):
    classifier, recorder = make_classifier(config), Recorder()
    outcome = fit(classifier, training_data(classifier, train_rows), config, 0, recorder, checkpoints)
    return classifier.network.model.state_dict(), outcome, recorder.evaluations


def kill_after(step, config, folder):
    with pytest.raises(KilledError):
        attempt(config, KilledAfter(Place.at(folder), step))


@pytest.fixture
def config(tiny_model, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW_ROWS", 10)
    return make_config(tiny_model(), train__epochs=3, train__batch_size=5, train__weight_decay=1.0, train__warmup=0.2)


@pytest.mark.parametrize(
    ("architecture", "settings", "kills"),
    [
        ("roberta", {}, [1, 5, 8, 14]),
        ("roberta", {"train__precision": "bf16", "pattern__layout": "shared", "search__first_look": 0.3}, [2, 3]),
        ("roberta", {"train__precision": "fp16", "pattern__n": 7}, [13]),
        ("xlnet", {"task": "paraphrase", "train__lr": 0.3, "train__patience": 2}, [9]),
    ],
)
def test_a_resumed_trial_ends_as_an_unbroken_one(tiny_model, monkeypatch, tmp_path, architecture, settings, kills):
    monkeypatch.setattr(batches, "WINDOW_ROWS", 10)
    config = make_config(
        tiny_model(architecture), train__epochs=3, train__batch_size=5, train__weight_decay=1, **settings
    )
    weights, outcome, looks = attempt(config)
    for step in kills:
        kill_after(step, config, tmp_path)
        assert [path.name for path in tmp_path.iterdir()] == [str(step)]
    resumed_weights, resumed, later_looks = attempt(config, Checkpoints(Place.at(tmp_path), 1e9))
    torch.testing.assert_close(resumed_weights, weights, atol=0, rtol=0)
    assert (resumed, later_looks) == (outcome, [look for look in looks if look.step > kills[-1]])
    assert resumed.dev_scores.tolist() == outcome.dev_scores.tolist()


@pytest.mark.parametrize("file", ["state.safetensors", "checkpoint.json"])
@pytest.mark.parametrize("damage", [lambda content: content[:-9], lambda content: content[:-9] + bytes(9), None])
def test_a_damaged_checkpoint_costs_only_time(config, tmp_path, caplog, file, damage):
    kill_after(7, config, tmp_path)
    target = tmp_path / "7" / file
    target.write_bytes(damage(target.read_bytes())) if damage else target.unlink()
    assert attempt(config, Checkpoints(Place.at(tmp_path), 1e9))[1:] == attempt(config)[1:]
    assert "is damaged" in caplog.text


def test_a_checkpoint_of_other_data_is_passed_over_and_a_newer_one_refused(config, tmp_path):
    kill_after(7, config, tmp_path)
    assert attempt(config, Checkpoints(Place.at(tmp_path), 1e9), 30)[1:] == attempt(config, None, 30)[1:]
    (tmp_path / "7/checkpoint.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UserError, match="checkpoint format 2"):
        attempt(config, Checkpoints(Place.at(tmp_path), 1e9))
