"""Groups of members, on cores of their own."""

import itertools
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
from threadpoolctl import ThreadpoolController
from torch.testing import assert_close

import dynuq
from dynuq.models.networks.mlp import Mlp
from dynuq.training.engine.fast import cores, products
from dynuq.training.engine.fast.cores import CorePlan, threads
from dynuq.training.engine.fast.forking import can_fork, shared
from dynuq.training.engine.fast.products import product
from dynuq.training.engine.initial_state import starting_state
from dynuq.training.engine.members.epoch import Trainer

NETWORK = Mlp((5, 128, 128, 128, 2), "relu")
BLAS = ThreadpoolController().select(user_api="blas")


def with_numpy():
    """Even on a CPU where torch is quicker."""
    return patch.object(products, "_blas", lambda: BLAS)


@given(st.integers(1, 80), st.integers(1, 16), st.integers(1, 5000))
def test_every_member_is_in_exactly_one_group(members, count, batch):
    with threads(count):
        teams = [range(members)[own] for own in CorePlan(MIXED[:1] * members, NETWORK, batch, 1, CPU).groups]
    assert all(teams) and [*itertools.chain(*teams)] == [*range(members)]


@pytest.mark.parametrize("inference", [False, True])
def test_two_workers_train_like_one(kind, inference):
    def trained(count):
        members = MIXED[:1] * 2 if inference else MIXED
        with threads(count), torch.inference_mode(inference):
            result = train(members, table(), table(), config(bootstrap=True, dropout=0.1))
            assert (len(CorePlan(members, NETWORK, 64, 1, CPU).groups), torch.get_num_threads()) == (
                count,
                count,
            )
        return result

    others = {*multiprocessing.active_children()}
    one, two = trained(1), trained(2)
    assert torch.equal(one.ensemble.parameters, two.ensemble.parameters)
    assert_close(one.history.table, two.history.table, equal_nan=True, atol=1e-4, rtol=0)
    assert {*multiprocessing.active_children()} <= others


def test_a_users_loss_runs_in_the_calling_thread(kind):
    callers = []

    def loss(mean, variance, target):
        callers.append(threading.get_ident())
        return (mean - target).square() + variance

    with threads(2):
        dynuq.regression.fit(*table().columns, loss=loss, members=2, epochs=1, progress=False)
    assert {*callers} == {threading.get_ident()}


@pytest.mark.parametrize("total", [2, 4])
def test_workers_share_the_threads_and_an_error_in_one_stops_the_other(kind, total):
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
        with CorePlan(MIXED[:2], NETWORK, 4096, 1, CPU).open([endless, failing]) as run:
            run([endless, failing], 1)
    assert seen[0] == total // 2 and (seen[1] == os.getpid()) == (kind == "threads")


@pytest.mark.skipif(not can_fork(), reason="this machine's workers are threads")
def test_forks_end_with_a_parent_that_is_killed():
    program = (
        "import os, time; from dynuq.training.engine.fast.forking import Forks;"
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
    products._blas.cache_clear()
    monkeypatch.setitem(sys.modules, "threadpoolctl", None)
    monkeypatch.delattr("numpy.matmul")
    try:
        assert_close(trained(), usual, atol=1e-4, rtol=0)
    finally:
        products._blas.cache_clear()


def test_a_group_whose_members_have_stopped_takes_no_more_steps(monkeypatch):
    epochs, real = [], Trainer.steps
    monkeypatch.setattr(cores, "_CACHED_UNITS", 1)
    monkeypatch.setattr(Trainer, "steps", lambda self, epoch: epochs.append(epoch) or real(self, epoch))
    train([replace(MIXED[0], epochs=1), MIXED[1]], table(), table(), config())
    assert epochs == [1, 1, 2, 3, 4]


@pytest.mark.parametrize(("drop_last", "rows", "different"), [(False, 128, 100), (True, 64, 64)])
def test_a_short_last_batch_is_filled_up_or_dropped(drop_last, rows, different):
    settings = config(drop_last=drop_last)
    batches = Trainer(starting_state(MIXED[:1], table(100), None, settings, CPU), settings)._batches(
        [torch.Generator()]
    )
    assert (batches.numel(), len(batches.unique())) == (rows, different)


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
