"""Groups of members, on cores of their own."""

import itertools
import math
import multiprocessing
import os
import subprocess
import sys
import threading
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from conftest import CPU, MIXED, config, table, train
from hypothesis import given, strategies as st
from torch.testing import assert_close

from dynuq._support.blas import blas_libraries
from dynuq._support.devices import threads
from dynuq._support.forking import can_fork, shared
from dynuq.losses import objective_from
from dynuq.models.networks.mlp import Mlp
from dynuq.training.engine.fast import products
from dynuq.training.engine.fast.cores import CorePlan
from dynuq.training.engine.fast.products import product
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.members.epoch import Trainer

NETWORK = Mlp((5, 128, 128, 128, 2), "relu")


@pytest.fixture(params=["threads", pytest.param("processes", marks=pytest.mark.slow)])
def workers(request):
    if request.param == "processes" and not can_fork():
        pytest.skip("this machine's workers are threads")
    return request.param


def sized_for(workers, **settings):
    """A step that is worth two workers. A training that may be long, as this one is not, forks them."""
    epochs = 10**5 if workers == "processes" else 2
    return config(width=128, batch_size=256, epochs=epochs, schedule="constant", **settings)


def with_numpy():
    """Even on a CPU where torch is quicker."""
    return patch.object(products, "quick_blas", lambda: True)


@given(st.integers(1, 80), st.integers(1, 16), st.integers(1, 5000))
def test_every_member_is_in_exactly_one_group(members, count, batch):
    with threads(count):
        teams = [range(members)[own] for own in CorePlan(MIXED[:1] * members, NETWORK, batch, 1, CPU).groups]
    assert all(teams) and [*itertools.chain(*teams)] == [*range(members)]


@pytest.mark.parametrize("inference", [False, True])
def test_two_workers_train_like_one(workers, inference):
    def trained(count):
        def watch(epoch, result):
            forks.append(len({*multiprocessing.active_children()} - others))

        members = [replace(each, epochs=epochs) for each, epochs in zip(MIXED, (1, 2, 2, 2), strict=True)]
        members = [replace(each, objective=MIXED[0].objective) for each in members] if inference else members
        with threads(count), torch.inference_mode(inference):
            result = train(
                members, table(), table(), sized_for(workers, bootstrap=True, dropout=0.1), watch=watch
            )
            assert torch.get_num_threads() == count
        return result

    forks = []
    others = {*multiprocessing.active_children()}
    one, two = trained(1), trained(2)
    assert torch.equal(one.ensemble.parameters, two.ensemble.parameters)
    assert_close(one.history.table, two.history.table, equal_nan=True, atol=1e-4, rtol=0)
    assert {*multiprocessing.active_children()} <= others
    assert forks == ([0, 0, 2, 2] if workers == "processes" else [0, 0, 0, 0])


def test_a_users_loss_runs_in_the_calling_thread(workers):
    callers = []

    def loss(mean, variance, target):
        callers.append(threading.get_ident())
        return (mean - target).square() + variance

    with threads(2):
        members = [replace(each, objective=objective_from(loss), epochs=1) for each in MIXED]
        train(members, table(), table(), sized_for(workers))
    assert {*callers} == {threading.get_ident()}


@pytest.mark.parametrize("total", [2, 4])
def test_workers_share_the_threads_and_an_error_in_one_stops_the_other(workers, total):
    seen = shared(torch.zeros(2, dtype=torch.long))

    def endless(epoch):
        while True:
            torch.ones(10**6).sin_()  # on all its threads
            seen.copy_(torch.tensor([torch.get_num_threads(), os.getpid()]))
            yield

    def failing(epoch):
        while not seen.all():
            yield
        raise ZeroDivisionError

    with threads(total), pytest.raises(ZeroDivisionError):
        torch.ones(10**6).sin_()
        steps = 10**6 if workers == "processes" else 1
        with CorePlan(MIXED[:2], NETWORK, 4096, steps, CPU).open([endless, failing]) as run:
            run([endless, failing], range(1))
    assert seen[0] == total // 2 and (seen[1] == os.getpid()) == (workers == "threads")


@pytest.mark.slow
@pytest.mark.skipif(not can_fork(), reason="this machine's workers are threads")
def test_forks_end_with_a_parent_that_is_killed():
    program = (
        "import os, time; from dynuq._support.forking import Forks;"
        "forks = Forks(2, 1, time.sleep); forks.submit(100); os.kill(os.getpid(), 9)"
    )
    # Its output is read to the end, which comes only when every fork has gone.
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60).returncode == -9


@given(st.tuples(*[st.integers(1, 40)] * 4), st.booleans(), st.booleans())
def test_numpys_product_is_torchs(sizes, transposed, gapped):
    members, rows, inner, columns = sizes
    generator = torch.Generator().manual_seed(0)
    left, right = (torch.randn(members, size, inner, generator=generator) for size in (rows, columns))
    left = left.mT.contiguous().mT if transposed else left
    whole = torch.ones(members, rows + gapped, columns)
    with threads(1), with_numpy():
        product(left, right.mT, whole[:, :rows])()
    assert_close(whole[:, :rows], left @ right.mT)
    assert (whole[:, rows:] == 1).all()


def test_training_needs_no_threadpoolctl(monkeypatch):
    def trained():
        return train(MIXED, table(), table(), config()).ensemble.parameters

    with with_numpy():
        usual = trained()
    blas_libraries.cache_clear()
    monkeypatch.setitem(sys.modules, "threadpoolctl", None)
    monkeypatch.delattr("numpy.matmul")
    try:
        assert_close(trained(), usual, atol=1e-4, rtol=0)
    finally:
        blas_libraries.cache_clear()


def test_a_group_whose_members_have_stopped_takes_no_more_steps(monkeypatch):
    epochs, real = [], Trainer.steps
    monkeypatch.setattr(Trainer, "steps", lambda self, epoch: epochs.append(epoch) or real(self, epoch))
    members = [replace(MIXED[0], epochs=1)] + [MIXED[1]] * 7  # too few stop for new groups to pay
    train(members, table(4096), None, config(epochs=2, layers=1, width=128, batch_size=4096))
    assert epochs == [1] * 8 + [2] * 7


def batches_of(members, data, settings, epoch=1):
    """Row numbers [E, steps × B]."""
    batches, state = [], starting_state(members, data, None, settings, CPU)
    trainer = Trainer(state, settings, lambda *given: lambda rows, *rest: batches.append(rows))
    for number in range(1, epoch + 1):
        batches.clear()
        trainer.train(range(number, number + 1), torch.ones(len(members), dtype=torch.bool))
    return torch.cat(batches, dim=1)


@pytest.mark.parametrize(("drop_last", "rows", "different"), [(False, 128, 100), (True, 64, 64)])
def test_a_short_last_batch_is_filled_up_or_dropped(drop_last, rows, different):
    batches = batches_of(MIXED[:1], table(100), config(drop_last=drop_last))
    assert (batches.numel(), len(batches.unique())) == (rows, different)


@pytest.mark.parametrize(("bootstrap", "share"), [(True, 1 - 1 / math.e), (False, 1)])
def test_bootstrap_gives_each_member_one_fixed_resample(bootstrap, share):
    settings = config(bootstrap=bootstrap)
    first, second = (batches_of(MIXED[:2], table(2048), settings, epoch).sort().values for epoch in (1, 2))
    assert torch.equal(first, second)
    assert torch.equal(first[0], first[1]) != bootstrap
    assert len(first[0].unique()) / 2048 == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize(
    ("scheme", "reference"),
    [
        ("torch", lambda weight: torch.nn.init.kaiming_uniform_(weight, 5**0.5)),
        ("xavier", torch.nn.init.xavier_uniform_),
        ("lecun", lambda weight: torch.nn.init.kaiming_normal_(weight, nonlinearity="linear")),
    ],
)
def test_initial_weights_spread_like_torchs(scheme, reference):
    network = Mlp((100, 300, 2), "relu", scheme)
    weight, bias = network.layers(network.initial_parameters(torch.Generator())[None])[0]
    assert abs(weight.std() / reference(torch.empty(300, 100)).std() - 1) < 0.04
    assert bias.any() == (scheme == "torch")
