"""A setting works, or is refused before the training."""

import numpy as np
import pytest
from conftest import late_plant
from torch import nn

import dynuq
from dynuq import InputError
from dynuq._support.ownership import is_signed
from dynuq.training.config.further import for_init, inherited
from dynuq.training.config.resolve import for_size, resolve, to_toml, with_losses


def test_the_fetch_preset_slows_down_for_a_small_beta():
    def rate(loss):
        return resolve({"preset": "paper-fetch", "loss": loss}).learning_rate

    assert rate("nll") == rate("beta-nll") < rate("beta-nll:0.75") == rate("mse")


def test_options_outrank_the_file_and_that_the_preset(tmp_path):
    path = tmp_path / "settings.toml"
    path.write_bytes('\ufeffpreset = "paper"\r\nBatch-Size = 32\r\nepochs = 7\r\nbeta = 0.25\r\n'.encode())
    config = resolve({"epochs": 9, "width": None}, path)
    assert (config.members, config.batch_size, config.epochs, config.beta) == (1, 32, 9, 0.25)
    assert resolve({"loss": "mm"}, path).beta is None


def test_written_settings_are_read_back_and_known_as_dynuqs(tmp_path):
    config, path = resolve({"preset": "paper", "target": "höhe", "history": 2}), tmp_path / "config.toml"
    path.write_text(to_toml(config.stored()), "utf-8")
    assert resolve({}, path) == config
    assert is_signed(path)


def test_numpys_numbers_are_stored_as_plain_ones():
    stored = resolve({"width": np.int64(8), "clip": np.float32(0.5), "effort": 2}).stored()
    assert [type(stored[name]) for name in ("width", "clip", "effort")] == [int, float, float]


def test_only_a_bare_beta_nll_takes_beta():
    each = with_losses({"beta": 0.25}, ["nll", "beta-nll", "beta-nll:1", "mm"])
    assert [resolve(options).beta for options in each] == [0, 0.25, 1, None]
    with pytest.raises(InputError, match="bare beta-nll"):
        with_losses({"beta": 0.25}, ["nll"])


def test_the_best_preset_grows_with_the_data_unless_the_shape_is_given(model):
    def shape(config, size):
        config = for_size(config, size)
        return config.layers, config.width

    best = {"preset": "best", "head": "gaussian"}
    assert shape(resolve(best), 10**4) == (3, 128)
    assert shape(resolve(best), 10**8) == (4, 256)
    assert shape(resolve(best | {"width": 8}), 10**8) == (4, 8)
    assert shape(for_init(resolve(best, base=inherited(model)), model), 10**8) == (3, 16)


def test_a_preset_follows_the_size_of_the_training_part(quick_fit):
    train, val = late_plant(episodes=40), late_plant(seed=1)
    model = quick_fit(train, val, preset="logs", search=False, epochs=1)
    assert model.config["weight_decay"] == 2000 / (2 * len(train))
    further = quick_fit(train, val, init=model, preset="logs", epochs=1)
    assert further.config["weight_decay"] == model.config["weight_decay"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"loss": "mm", "beta": 0.5}, "no meaning"),
        ({"loss": "beta-nll:0.25", "beta": 0.5}, "disagree"),
        ({"loss": "beta-nll:x"}, "not a number"),
        ({"beta": float("nan")}, "beta must be"),
        ({"members": 2.5}, "members must be"),
        ({"learning_rate": 0}, "learning_rate must be"),
        ({"dropout": 0.99}, "dropout must be"),
        ({"schedule": "linear"}, "cosine"),
        ({"target": "9"}, "0 to 3"),
        ({"split": "1,2"}, "three shares"),
        ({"activation": "gelu"}, "unknown activation"),
    ],
)
def test_bad_settings_are_named(slide, options, message):
    with pytest.raises(InputError, match=message):
        dynuq.fit(slide, **options)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"fast": False, "precision": "bf16"}, "bf16"),
        ({"fast": False, "cuda_graph": True}, "cuda_graph"),
        ({"device": "cpu", "cuda_graph": True}, "cuda_graph"),
        ({"optimizer": "soap", "precision": "bf16"}, "bf16"),
        ({"optimizer": "soap", "network": nn.Linear}, "soap"),
        ({"linear": False, "cubic": True}, "cubic"),
        ({"effort": 2, "epochs": 5}, "effort"),
        ({"head": "mixture", "loss": "mm"}, "mixture"),
        ({"network": nn.Linear, "width": 8}, "width"),
        ({"val": late_plant(), "split": (1, 1, 0)}, "split"),
        ({"search": True, "watch": print}, "watch"),
    ],
)
def test_a_setting_that_another_turns_off_is_refused(settings, name):
    with pytest.raises(InputError, match=name):
        dynuq.fit(late_plant(), **settings)


@pytest.mark.parametrize("settings", [{"search": True}, {"initialization": "lecun"}, {"history": 2}])
def test_a_setting_that_training_further_cannot_use_is_refused(slide, model, settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        dynuq.fit(slide, init=model, **settings)


@pytest.mark.parametrize("settings", [{"physics": True}, {"patience": 2, "validation": None}])
def test_a_setting_that_a_regression_cannot_use_is_refused(settings):
    with pytest.raises(dynuq.InputError, match=next(iter(settings))):
        dynuq.regression.fit(range(10), range(10), **settings)
