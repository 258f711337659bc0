"""Teams of members, on threads of their own."""

import itertools
import threading
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_step import CPU, MIXED, config, table
from torch.testing import assert_close

from dynuq.network import Network
from dynuq.training import lanes
from dynuq.training.lanes import Lanes, threads
from dynuq.training.loop import Training
from dynuq.training.team import Team

NETWORK = Network((5, 128, 128, 128, 2), "relu")


@given(st.integers(1, 80), st.integers(1, 16), st.integers(1, 5000))
def test_every_member_is_in_exactly_one_team(members, count, batch):
    with threads(count):
        teams = [range(members)[own] for own in Lanes(members, NETWORK, batch, CPU).teams]
    assert all(teams) and [*itertools.chain(*teams)] == [*range(members)]


@pytest.mark.parametrize("inference", [False, True])
def test_two_lanes_train_like_one(monkeypatch, inference):
    def train(count):
        with threads(count), torch.inference_mode(inference):
            training = Training(MIXED[:2] if inference else MIXED, table(), table(), config(), CPU)
            outcome = training.run()
            assert (len(training._teams), torch.get_num_threads()) == (count, count)
        return outcome

    monkeypatch.setattr(lanes, "_PYTHON_FLOP", 1)
    one, two = train(1), train(2)
    assert_close(one.ensemble.parameters, two.ensemble.parameters)
    assert_close(one.history.table, two.history.table, equal_nan=True, atol=1e-4, rtol=0)


def test_lanes_share_the_threads_and_an_error_in_one_stops_the_other():
    started, seen = threading.Event(), set()

    def endless():
        while True:
            seen.add(torch.get_num_threads())
            started.set()
            yield

    def failing():
        started.wait()
        yield
        raise ZeroDivisionError

    with threads(2), pytest.raises(ZeroDivisionError):
        Lanes(4, NETWORK, 256, CPU).run([endless(), failing()])
    assert seen == {1}


def test_a_team_whose_members_have_stopped_takes_no_more_steps(monkeypatch):
    epochs, real = [], Team.epoch
    monkeypatch.setattr(lanes, "_CACHED_UNITS", 1)
    monkeypatch.setattr(Team, "epoch", lambda self, epoch: epochs.append(epoch) or real(self, epoch))
    Training([replace(MIXED[0], epochs=1), MIXED[1]], table(), table(), config(), CPU).run()
    assert epochs == [1, 1, 2, 3, 4]


@pytest.mark.parametrize(("drop_last", "rows", "different"), [(False, 128, 100), (True, 64, 64)])
def test_a_short_last_batch_is_filled_up_or_dropped(drop_last, rows, different):
    (team,) = Training(MIXED[:1], table(100), None, config(drop_last=drop_last), CPU)._teams
    batches = team._batches()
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
    network = Network((100, 300, 2), "relu")
    weight, bias = network.layers(network.initial_parameters(torch.Generator(), scheme)[None])[0]
    assert abs(weight.std() / reference(torch.empty(300, 100)).std() - 1) < 0.04
    assert bias.any() == (scheme == "torch")
