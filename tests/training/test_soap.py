"""The optimizer SOAP."""

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

import dynuq
from dynuq.training.config.resolve import resolve
from dynuq.training.engine.members.adamw import Moments
from dynuq.training.engine.members.soap import Soap, new_curvature

SMALL = {"members": 2, "layers": 2, "width": 16, "activation": "silu", "calibrate": False, "progress": False}


def windows(seed):
    """Of a smooth signal, and a function of their curvature, which is a thousandth of their size."""
    signal = np.random.default_rng(seed).normal(size=2100)
    for _ in range(3):
        signal = lfilter([0.05], [1, -0.95], signal)
    inputs = np.lib.stride_tricks.sliding_window_view(signal[100:], 8)
    return inputs, np.tanh(2000 * np.diff(inputs, 2)[:, 3])


def test_it_learns_from_small_differences_between_inputs():
    def error(optimizer):
        model = dynuq.regression.fit(*windows(0), optimizer=optimizer, epochs=100, **SMALL)
        inputs, targets = windows(1)
        return (model.predict(inputs).mean.numpy().ravel() - targets).std() / targets.std()

    assert error("soap") < 0.5 * error("adam")


@pytest.mark.parametrize("fast", [True, False])
def test_a_resumed_training_gives_the_same_weights(tmp_path, monkeypatch, fast):
    def stop(epoch, model):
        if epoch == 3:
            raise KeyboardInterrupt

    monkeypatch.setenv("DYNUQ_SAVE_SECONDS", "0")
    options, epochs = {"optimizer": "soap", "epochs": 6, "fast": fast, **SMALL}, []
    with pytest.raises(KeyboardInterrupt):
        dynuq.regression.fit(*windows(0), checkpoint=tmp_path, watch=stop, **options)
    resumed = dynuq.regression.fit(
        *windows(0), checkpoint=tmp_path, watch=lambda epoch, _: epochs.append(epoch), **options
    )
    assert 1 < epochs[0] <= 4
    whole = dynuq.regression.fit(*windows(0), **options)
    assert torch.equal(resumed.ensemble.parameters, whole.ensemble.parameters)


def test_a_member_that_has_diverged_leaves_the_others_alone(model):
    def trained(first):
        network, parameters = model.ensemble.network, model.ensemble.parameters.clone()
        optimizer = Soap(network, new_curvature(network, parameters, resolve({"optimizer": "soap"})))
        moments, generator = Moments(*torch.zeros(2, *parameters.shape)), torch.Generator().manual_seed(0)
        for number in range(1, 11):
            gradient = torch.randn(parameters.shape, generator=generator)
            gradient[0] *= first
            optimizer(parameters, moments, gradient, 0.01, 0.0, number)
        return parameters[1:]

    assert torch.equal(trained(torch.nan), trained(1.0))


@pytest.mark.parametrize("asked", [{"network": torch.nn.Linear}, {"cuda_graph": True}, {"precision": "bf16"}])
def test_the_logs_preset_gives_it_up_for_what_needs_adam(asked):
    assert resolve({"preset": "logs"}).optimizer == "soap"
    assert resolve({"preset": "logs", **asked}).optimizer == "adam"
