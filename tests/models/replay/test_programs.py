"""Programs give what the recorded torch code gives."""

import numpy as np
import pytest
import torch
from hypothesis import given, strategies as st
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits
from torch.nn import functional as F

from dynuq.models.replay import products
from dynuq.models.replay.programs import Programs, in_blocks

WEIGHTS = torch.linspace(-1, 1, 24).view(2, 3, 4)


def written(x, y):
    result = x.clone()
    result[..., 0] = y[..., 1]
    total = x.new_ones(x.shape)
    total[..., 1] += x[..., 0]
    return result.mul_(total)


FUNCTIONS = {
    "arithmetic": lambda x, y: (1 - x) * y / 3 + x**2 - y.abs() ** 0.5 + torch.add(x, y, alpha=2),
    "fused": lambda x, y: (
        x.addcmul(y, y, value=-1).to(x).lerp(x, y.to(x)).sigmoid() + F.softplus(30 * x) + F.silu(x)
    ),
    "bounds": lambda x, y: x.clamp(-0.5, 0.5) + y.clamp(min=WEIGHTS[0, :, 0].to(y)) + x.relu() + y.round(),
    "not finite": lambda x, y: (x.log() / (y * 0)).clamp(max=3).nan_to_num(7.0) + x.log().maximum(y),
    "logic": lambda x, y: torch.where((x > 0) & ~(y <= 0.2), x, y) * (x < y) + (3 * x).long() / 2,
    "integers": lambda x, y: ((9 * x).long().clamp(max=2) + 1).sqrt().nan_to_num() + ((9 * x).long() > 0.5),
    "reductions": lambda x, y: (
        x.mean(0) + y.sum(-1, keepdim=True) + x.amax((0, 1)) + (x > 0).sum(0) + x.std()
    ),
    "columns": lambda x, y: torch.cat([F.pad(x[..., [2, 0]], (1, 2), value=3), y.roll(1, 0)], -1).flatten(1),
    "gather": lambda x, y: (
        x.gather(-1, torch.tensor([2, 2]).expand(2, x.shape[1], 2)) + x.gather(-1, y.argsort(-1))[..., :2]
    ),
    "products": lambda x, y: (
        torch.baddbmm(WEIGHTS[:, :1].to(x), x, WEIGHTS.to(x)).tanh_() @ WEIGHTS[0].T.to(x)
    ),
    "gradients": lambda x, y: (
        torch.ops.aten.threshold_backward(x, y.to(x), 0) + torch.ops.aten.softplus_backward(x, 30 * x, 1, 20)
    ),
    "masks": lambda x, y: x.masked_fill((x > 0).logical_and(y > 0), 2) ** 1,
    "stack": lambda x, y: torch.stack([x, y], 1).reshape(-1),
    "written": written,
    "constant": lambda x, y: torch.ones_like(x) + WEIGHTS.sum(),
}


def random(rows, dtype=torch.float32, seed=0):
    return torch.randn(2, rows, 3, generator=torch.Generator().manual_seed(seed), dtype=dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("rows", "second"), [(1, torch.float32), (40, torch.float64), (6000, torch.float32)])
def test_a_program_gives_torchs_result_on_other_rows(name, rows, second):
    calls, programs = [], Programs()

    def function(x, y):
        calls.append(1)
        return FUNCTIONS[name](x, y)

    programs(function, random(rows, seed=1), random(rows, second, seed=2))
    x, y = random(rows, seed=3), random(rows, second, seed=4)
    torch.testing.assert_close(
        programs(function, x, y), FUNCTIONS[name](x, y), equal_nan=True, rtol=1e-4, atol=1e-5
    )
    assert len(calls) == 1


def into_a_constant(x):
    total = torch.ones(3)
    product = total * x[0, 0]
    total += 1
    return product + total


@pytest.mark.parametrize(
    "function", [lambda x: x[x > 0], lambda x: x if x.sum() > 0 else -x, into_a_constant]
)
def test_what_cannot_be_replayed_is_called_as_it_is(function):
    programs = Programs()
    for x in (random(2), -random(2), random(2, seed=1)):
        assert torch.equal(programs(function, x), function(x))


def test_a_result_is_not_overwritten_by_the_next_call():
    programs, x = Programs(), random(2)
    first, _ = (programs(torch.Tensor.exp, each) for each in (x, -x))
    torch.testing.assert_close(first, x.exp())


@given(st.integers(1, 300), st.integers(1, 100), st.booleans())
def test_blocks_give_each_row_its_result(rows, most, steady):
    sizes, x = set(), random(rows)

    def function(x, factor):
        sizes.add(x.shape[1])
        return (factor * x,)

    assert torch.equal(in_blocks(function, 1, most, steady, x, 2)[0], 2 * x)
    assert max(sizes) <= most
    assert len(sizes) <= 2


def draws(x, generator):
    return tuple(
        each + 0 * x.long()
        for each in (
            torch.rand(len(x), generator=generator),
            torch.randn(len(x), generator=generator),
            torch.randint(5, (len(x),), generator=generator),
            torch.randperm(len(x), generator=generator),
        )
    )


def test_draws_have_their_distributions_and_follow_from_the_generator():
    programs, x, generator = Programs(), torch.zeros(20_000), torch.Generator().manual_seed(0)
    (uniform, normal, whole, order), second = (programs(draws, x, generator) for _ in range(2))
    assert stats.kstest(uniform, "uniform").pvalue > 0.01
    assert stats.kstest(normal, "norm").pvalue > 0.01
    assert stats.chisquare(whole.bincount()).pvalue > 0.01
    assert whole.max() == 4
    assert order.sort().values.tolist() == [*range(len(x))]
    correlations = np.corrcoef([uniform, normal, whole, order, *second, np.arange(len(x))]) - np.eye(9)
    assert abs(correlations).max() < 0.03
    for again in (programs, Programs()):
        assert all(
            map(torch.equal, again(draws, x, generator.manual_seed(0)), (uniform, normal, whole, order))
        )


def test_the_clock_changes_no_number(monkeypatch):
    """Each way of multiplying is made to look the quickest in turn."""
    left, right = (
        torch.randn(2, *shape, generator=torch.Generator().manual_seed(0)) for shape in [(70, 300), (300, 70)]
    )
    results = []
    for favourite in ("_by_numpy", "_by_numpy_in_blocks", "_by_torch"):
        with monkeypatch.context() as patch:
            way, seconds_of, own = getattr(products, favourite), products._seconds_of, []
            patch.setattr(products, favourite, lambda *x, way=way, own=own: own.append(way(*x)) or own[-1])
            patch.setattr(
                products,
                "_seconds_of",
                lambda calls, own=own, run=seconds_of: 0 * run(calls) + all(calls is not x for x in own),
            )
            products._quickest.cache_clear()
            results.append(Programs()(torch.Tensor.bmm, left, right))
    products._quickest.cache_clear()
    assert torch.equal(results[0], results[1])
    assert torch.equal(results[0], results[2])
    torch.testing.assert_close(results[0], left @ right, atol=1e-3, rtol=0)


def test_without_avx_512_a_large_product_has_torchs_bits_so_that_its_threads_can_serve(monkeypatch):
    left, right = (
        torch.randn(4, *shape, generator=torch.Generator().manual_seed(0))
        for shape in [(96, 128), (128, 128)]
    )
    monkeypatch.setattr(products, "quick_blas", lambda: False)
    products._quickest.cache_clear()
    result = Programs()(torch.Tensor.bmm, left, right)
    products._quickest.cache_clear()
    assert torch.equal(result, left.bmm(right))


def test_numpy_gets_its_threads_back():
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        Programs()(torch.Tensor.exp, random(2))
        assert threadpool_info() == before
