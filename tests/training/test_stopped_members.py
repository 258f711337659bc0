"""Members that have stopped are left behind, which changes nothing for the others."""

from dataclasses import replace

import pytest
import torch
from conftest import CPU, MIXED, config, table
from torch.testing import assert_close

from dynuq._support import claims
from dynuq.training.checkpoint import Checkpoint
from dynuq.training.fast import backend
from dynuq.training.fast.cores import threads
from dynuq.training.loop import Training

MEMBERS = [replace(member, epochs=epochs) for member, epochs in zip(MIXED, (1, 4, 2, 4), strict=True)]


def training():
    return Training(MEMBERS, table(), table(), config(bootstrap=True, dropout=0.1), CPU)


def crews_of(each, **options):
    """Its outcome, and who stepped in each epoch."""
    crews = []
    outcome = each.run(watch=lambda *_: crews.append(each._crew.chosen.nonzero()[:, 0].tolist()), **options)
    return outcome, crews


@pytest.mark.usefixtures("kind")
def test_a_shrinking_crew_trains_like_a_whole_one(monkeypatch):
    with threads(2):
        shrunk, crews = crews_of(training())
        monkeypatch.setattr(backend, "_LEAST_ACTIVE", 0)
        whole, all_along = crews_of(training())
    assert crews == [[0, 1, 2, 3], [1, 2, 3], [1, 3], [1, 3]] and all_along == [[0, 1, 2, 3]] * 4
    assert torch.equal(shrunk.ensemble.parameters, whole.ensemble.parameters)
    assert shrunk.best_epoch == whole.best_epoch
    assert_close(shrunk.history.table, whole.history.table, equal_nan=True, atol=1e-4, rtol=0)


@pytest.mark.parametrize("last", [2, 3, 4])
def test_a_resumed_training_has_the_same_crews(last, tmp_path, monkeypatch):
    def interrupt(epoch, ensemble):
        if epoch == last:
            raise KeyboardInterrupt

    monkeypatch.setattr(claims, "_SAVE_EVERY", 0)
    monkeypatch.setattr(backend, "_LEAST_ACTIVE", 0.7)
    unbroken, crews = crews_of(training())
    with pytest.raises(KeyboardInterrupt):
        training().run(checkpoint=Checkpoint(tmp_path, {}), watch=interrupt)
    resumed, later = crews_of(training(), checkpoint=Checkpoint(tmp_path, {}))
    assert later == crews[last - 1 :]
    assert torch.equal(resumed.ensemble.parameters, unbroken.ensemble.parameters)
    assert_close(resumed.history.table, unbroken.history.table, equal_nan=True, atol=0, rtol=0)
