"""The tuned step against plain PyTorch."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from conftest import CPU, MIXED, config, random, table, train
from hypothesis import given, strategies as st
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from dynuq import losses
from dynuq.distributions import Gaussian
from dynuq.models.networks.mlp import ACTIVATIONS, Mlp
from dynuq.training.config.schedule import rate_factors
from dynuq.training.data.examples import Examples
from dynuq.training.engine.fast import step as fast_step
from dynuq.training.engine.fast.backprop import Backprop
from dynuq.training.engine.fast.step import TunedStep, beta_nll_gradient
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.loop import train_members
from dynuq.training.engine.members import hardware


@given(
    st.sampled_from(list(ACTIVATIONS)),
    st.lists(st.integers(1, 24), min_size=3, max_size=5),
    st.integers(1, 9),
    st.booleans(),
)
def test_backward_pass_equals_autograd(activation, sizes, batch, dropout):
    network = Mlp(tuple(sizes), activation)
    parameters, inputs = (
        random(2, network.parameter_count + network.padding),
        random(2, batch, sizes[0], seed=1),
    )
    upstream, gradient = random(2, batch, sizes[-1], seed=2), torch.zeros_like(parameters)
    keep = [2.0 * (random(2, size, batch, seed=size) > 0) for size in sizes[1:-1]] if dropout else []
    backprop = Backprop(network, parameters, gradient, batch, torch.float64)
    outputs = backprop.forward(inputs, keep)
    backprop.backward(upstream)
    *hidden, last = network.layers(parameters.requires_grad_())
    for index, (weight, bias) in enumerate(hidden):
        inputs = ACTIVATIONS[activation](inputs @ weight + bias) * (keep[index].mT if dropout else 1)
    expected = inputs @ last.weight + last.bias
    assert_close(outputs, expected)
    assert_close(gradient, torch.autograd.grad(expected, parameters, upstream)[0])


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_bf16_gradient_is_near_but_not_equal_to_fp32s(activation):
    network = Mlp((4, 32, 32, 32, 2), activation)
    parameters = network.initial_parameters(torch.Generator().manual_seed(0))[None]
    gradients = torch.zeros(2, *parameters.shape)
    for dtype, out in zip((torch.float32, torch.bfloat16), gradients, strict=True):
        backprop = Backprop(network, parameters, out, 64, dtype)
        backprop.backward(backprop.forward(random(1, 64, 4).float()))
    assert 0 < (gradients[0] - gradients[1]).norm() / gradients[0].norm() < 0.02


@given(st.floats(0, 1), st.integers(0, 99), st.floats(-60, 30))
def test_beta_nll_gradient_equals_autograd(beta, seed, raw):
    outputs, targets = random(2, 5, 6, seed=seed), random(2, 5, 3, seed=seed + 1)
    outputs[..., 3:] += raw
    ours = beta_nll_gradient(outputs, targets, torch.tensor(beta, dtype=torch.float64))
    prediction = Gaussian.from_outputs(outputs.requires_grad_())
    loss = losses.beta_nll(prediction.mean, prediction.variance, targets, beta)
    error = ours - torch.autograd.grad(loss.sum(), outputs)[0]
    assert (error.abs() <= 1e-7 * ours.abs().amax(-1, keepdim=True)).all()


@pytest.mark.parametrize("fast", [True, False])
def test_members_side_by_side_equal_plain_networks_under_torchs_adamw(fast):
    data = table()
    settings = config(
        epochs=10, batch_size=256, schedule="constant", clip=0.1, weight_decay=0.1, activation="tanh"
    )
    state = starting_state(MIXED, data, data, settings, CPU)
    start = state.ensemble.network.layers(state.ensemble.parameters.clone())
    train_members(state, replace(settings, fast=fast))
    ensemble = state.ensemble

    x, y = (((values - values.mean(0)) / values.std(0, correction=0)).float() for values in data.columns)
    plain_losses = [
        lambda mean, variance: losses.beta_nll(mean, variance, y, 0.5),
        lambda mean, variance: losses.gaussian_nll(mean, variance, y),
        lambda mean, variance: losses.moment_matching(mean, variance, y),
        lambda mean, variance: losses.mse(mean, y),
    ]
    for index, (member, loss) in enumerate(zip(MIXED, plain_losses, strict=True)):
        nn = torch.nn
        net = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 4))
        for linear, (weight, bias) in zip(net[::2], start, strict=True):
            linear.load_state_dict({"weight": weight[index].T, "bias": bias[index, 0]})
        adam = torch.optim.AdamW(net.parameters(), member.learning_rate, weight_decay=0.1)
        for _ in range(10):
            mean, raw = net(x).chunk(2, dim=-1)
            adam.zero_grad()
            loss(mean, nn.functional.softplus(raw) + 1e-8).mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1)
            adam.step()
        ours = ensemble.network(ensemble.parameters, ensemble.buffers, x.expand(4, -1, -1))[index]
        assert_close(ours, net(x), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "neighbour",
    [MIXED[2], replace(MIXED[0], learning_rate=1e9), replace(MIXED[3], rows=torch.arange(256) // 2)],
)
def test_replacing_its_neighbours_leaves_a_member_alone(neighbour):
    data, member = table(), replace(MIXED[0], seed=7)
    usual, other = (
        train([each, member, each], data, data, config(bootstrap=True)) for each in (MIXED[1], neighbour)
    )
    assert torch.equal(usual.ensemble.parameters[1], other.ensemble.parameters[1])
    assert [epoch > 0 for epoch in other.diverged_at] == [
        neighbour.learning_rate > 1,
        False,
        neighbour.learning_rate > 1,
    ]


def test_a_member_is_whitened_trained_and_validated_on_its_own_rows():
    data = table()
    data.targets[128:] += 1000
    halves = torch.arange(256).chunk(2)
    together = train(
        [replace(MIXED[0], rows=rows, validation_rows=rows) for rows in halves], data, data, config()
    )
    half = Examples(data.inputs[128:], data.targets[128:])
    alone = train(MIXED[:1], half, half, config())
    assert_close(
        together.ensemble(half.inputs).mean[1], alone.ensemble(half.inputs).mean[0], atol=1e-2, rtol=0
    )
    assert together.history.records()[-1] == pytest.approx(
        alone.history.records()[-1] | {"member": 1}, abs=1e-2
    )


@pytest.mark.parametrize("settings", [config(), config(precision="bf16")])
def test_a_step_reads_no_value_back(settings):
    """On a GPU that would wait for the device, and could not be part of a graph."""

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            used.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    step, used = TunedStep(starting_state(MIXED, table(), table(), settings, CPU), settings), set()
    step(*(arguments := (torch.zeros(4, 64, dtype=torch.long), torch.ones(()), 1, [])))
    with Operations():
        step(*arguments)
    assert "_fused_adamw_" in used
    assert not used & {"_local_scalar_dense", "nonzero", "masked_select"}


@pytest.mark.parametrize(
    ("precision", "native", "expected"),
    [("auto", True, "bbbff"), ("auto", False, "fffff"), ("fp32", True, "fffff"), ("bf16", False, "bbbbb")],
)
def test_auto_precision_uses_native_bf16_and_ends_in_fp32(precision, native, expected, monkeypatch):
    monkeypatch.setattr(hardware, "cpu_has_bf16", lambda: native)
    used, settings = [], config(epochs=5, precision=precision)
    with patch.object(fast_step, "Backprop", wraps=Backprop) as made:
        train(MIXED, table(), table(), settings, watch=lambda *given: used.append(made.call_args.args[-1]))
    assert used == [{"b": torch.bfloat16, "f": torch.float32}[letter] for letter in expected]


def test_auto_device_takes_a_gpu_if_there_is_one(monkeypatch):
    for present, expected in ((True, "cuda"), (False, "cpu")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda present=present: present)
        assert hardware.choose_device("auto").type == expected


def test_the_cosine_schedule_warms_up_and_then_follows_torchs():
    factors = torch.cat([rate_factors(config(epochs=10), epoch, 100) for epoch in range(1, 11)])
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    theirs, expected = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 950), []
    for _ in range(950):
        expected.append(theirs.get_last_lr()[0])
        optimizer.step()
        theirs.step()
    assert_close(factors[:50], (torch.arange(50) + 0.5) / 50)
    assert_close(factors[50:], torch.tensor(expected), atol=1e-3, rtol=0)
