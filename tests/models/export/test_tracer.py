"""torch code as CasADi expressions, against torch's values and autograd's derivatives."""

import casadi
import numpy as np
import pytest
import torch
from conftest import random
from hypothesis import given, settings, strategies as st
from torch import nn
from torch.nn import functional

import dynuq
from dynuq.models.export.tracer import trace


def traced(function, example):
    """Gives the values and the Jacobian, for a flat argument."""
    symbol = casadi.MX.sym("x", example.numel())
    with torch.no_grad():
        (result,) = trace(lambda x: [function(x)], [example], [symbol])
    both = casadi.Function("both", [symbol], [result, casadi.jacobian(result, symbol)])
    return lambda x: [each.full() for each in both(x.flatten().numpy())]


def assert_same(function, example, other):
    values, jacobian = traced(function, example)(other)
    np.testing.assert_allclose(values[:, 0], function(other).detach().flatten(), rtol=1e-9, atol=1e-12)
    expected = torch.autograd.functional.jacobian(function, other).reshape(jacobian.shape)
    np.testing.assert_allclose(jacobian, expected, rtol=1e-7, atol=1e-10)


def written_through_views(x):
    result = torch.zeros_like(x)
    result[:, 0] = x[:, 1] * x[:, 2]
    row = result[1]
    row += x[0].sin()
    result[0, 2] = x[1, 1]
    result[:, [1]] = x[:, :1]
    row[2] = 7.0
    return result.mul_(2).T


def seeded(module):
    for index, each in enumerate(module.double().parameters()):
        each.data = random(*each.shape, seed=index)
    return module.eval()


UNARY = "sin cos tan atan sinh cosh tanh asinh exp expm1 erf sigmoid relu abs neg reciprocal square"
ACTIVATIONS = "silu gelu elu selu mish softplus leaky_relu hardtanh softsign logsigmoid"
FUNCTIONS = {
    **{name: getattr(torch, name) for name in UNARY.split()},
    **{name: getattr(functional, name) for name in ACTIVATIONS.split()},
    "positive": lambda x: sum(
        f(1 + x * x) for f in (torch.log, torch.log10, torch.sqrt, torch.rsqrt, torch.acosh)
    ),
    "within one": lambda x: sum(f(x.tanh()) for f in (torch.asin, torch.acos, torch.atanh, torch.log1p)),
    "logit": lambda x: x.sigmoid().logit(eps=0.3),
    "steps": lambda x: (
        x * (x.floor() + 2 * x.ceil() + 3 * x.round() + 5 * x.trunc() + 7 * x.sign() + x.long())
    ),
    "remainders": lambda x: x % 0.7 + x.fmod(0.3) + (x // 0.4).detach() + x.div(0.6, rounding_mode="trunc"),
    "pairs": lambda x: x[0].atan2(x[1]) + x[0].hypot(x[1]) + x[0].maximum(x[1]) - 2 * x[0].minimum(x[1]),
    "arithmetic": lambda x: (1 - x).add(x[0], alpha=3).addcmul(x, x[1], value=-2).lerp(x, 0.3) ** 3 / 2**x,
    "bounds": lambda x: x.clamp(-0.3, 0.4) + x.clamp(min=x[0] / 2) + x.clamp_max(0.1) + x.clamp_min(0.2),
    "logic": lambda x: torch.where((x > 0) & ~(x >= 1) | (x < -1), x, 2.0).masked_fill(x <= -0.5, 3),
    "reductions": lambda x: x.sum() + x.mean(0) + x.amax(1, keepdim=True) - x.amin(0) + x.var(0) + x.std(),
    "extremes": lambda x: x.max() - 2 * x.min() + x.max(1).values + x.min(1).values,
    "likeliest": lambda x: x.gather(1, x.square().argmax(1, keepdim=True)),
    "norms": lambda x: (
        x.norm(dim=-1, keepdim=True) + functional.normalize(x) + x.softmax(0) + x.log_softmax(1)
    ),
    "products": lambda x: x @ x.T @ x + (x @ x[0])[:, None] + x[0] @ x[1] + torch.einsum("ij,ik->k", x, x),
    "cross": lambda x: torch.linalg.cross(x[0], x[1]),
    "cumsum": lambda x: x.cumsum(1),
    "moves": lambda x: functional.pad(
        torch.stack([x.flip(0), x.roll(1, 1)]).repeat(1, 2, 1), (1, 0), value=4
    ),
    "indices": lambda x: torch.cat([x[:, [2, 0]], torch.ones(2, 1), x.index_select(1, torch.tensor([1]))], 1),
    "views": written_through_views,
    "layer norm": seeded(nn.Sequential(nn.Linear(3, 4), nn.LayerNorm(4), nn.Dropout())),
    "batch norm": seeded(nn.Sequential(nn.BatchNorm1d(3), nn.PReLU(), nn.RMSNorm(3))),
    "attention": seeded(nn.TransformerEncoderLayer(3, 1, 4)),
    "recurrent": seeded(nn.GRUCell(3, 2)),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_derivatives_are_torchs_away_from_the_traced_point(name):
    assert_same(FUNCTIONS[name], random(2, 3), random(2, 3, seed=1))


STEPS = [
    lambda x: x.transpose(0, -1),
    lambda x: x.flip(0),
    lambda x: x[..., ::2],
    lambda x: x.reshape(-1, 1),
    lambda x: x[None].expand(2, *x.shape),
    lambda x: torch.cat([x, torch.ones_like(x), x.sin()], -1),
    lambda x: x * x.sum(0),
    lambda x: x.mean(-1, keepdim=True) - x,
    lambda x: x.clone().index_fill_(-1, torch.tensor([0]), 0.5),
]


@settings(max_examples=25)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4))
def test_any_chain_of_views_and_broadcasts_keeps_its_elements_in_place(steps):
    def chain(x):
        for step in steps:
            x = step(x)
        return x

    assert_same(chain, random(2, 3), random(2, 3, seed=1))


@pytest.mark.parametrize("function", [torch.relu, torch.round, functional.softplus, functional.silu])
def test_kinks_halves_and_huge_numbers_are_treated_as_torch_treats_them(function):
    points = torch.tensor([0, 0.5, 1.5, -2.5, 1e3, -1e3], dtype=torch.float64)
    assert_same(lambda x: function(x) + x.clamp(0.5, 1.5), random(6), points)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if x.sum() > 100 else -x, "`if`"),
        (lambda x: torch.from_numpy(np.sin(x.numpy())), "NumPy"),
        (lambda x: x.sort().values, "'sort'"),
        (lambda x: x.lgamma(), "'lgamma'"),
        (lambda x: x[x > 0], "'index'"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(function, cause):
    with pytest.raises(dynuq.InputError, match=cause):
        traced(function, random(2, 3))
