"""Members that have stopped are left behind, which changes nothing for the others."""

from dataclasses import replace

import pytest
import torch
from conftest import MIXED, config, table, train
from torch.testing import assert_close

from dynuq._support import claims
from dynuq.training.engine.checkpoint import Checkpoint
from dynuq.training.engine.fast import backend
from dynuq.training.engine.fast.cores import threads

MEMBERS = [replace(member, epochs=epochs) for member, epochs in zip(MIXED, (1, 4, 2, 4), strict=True)]


@pytest.fixture
def trained(monkeypatch):
    """Gives a training's result, and who stepped in each epoch."""

    def record(self, epoch, active):
        real(self, epoch, active)
        stepping.append(self.stepping.nonzero()[:, 0].tolist())

    def run(**options):
        stepping.clear()
        return train(MEMBERS, table(), table(), config(bootstrap=True, dropout=0.1), **options), [*stepping]

    stepping, real = [], backend.FastBackend.train
    monkeypatch.setattr(backend.FastBackend, "train", record)
    return run


@pytest.mark.usefixtures("kind")
def test_leaving_them_out_changes_no_result(trained, monkeypatch):
    with threads(2):
        shrunk, stepping = trained()
        monkeypatch.setattr(backend, "_LEAST_ACTIVE", 0)
        whole, all_along = trained()
    assert stepping == [[0, 1, 2, 3], [1, 2, 3], [1, 3], [1, 3]]
    assert all_along == [[0, 1, 2, 3]] * 4
    assert torch.equal(shrunk.ensemble.parameters, whole.ensemble.parameters)
    assert shrunk.best_epoch == whole.best_epoch
    assert_close(shrunk.history.table, whole.history.table, equal_nan=True, atol=1e-4, rtol=0)


@pytest.mark.parametrize("last", [2, 3, 4])
def test_a_resumed_training_leaves_out_the_same_members(trained, last, tmp_path, monkeypatch):
    def interrupt(epoch, result):
        if epoch == last:
            raise KeyboardInterrupt

    monkeypatch.setattr(claims, "_SAVE_EVERY", 0)
    monkeypatch.setattr(backend, "_LEAST_ACTIVE", 0.7)
    unbroken, stepping = trained()
    with pytest.raises(KeyboardInterrupt):
        trained(checkpoint=Checkpoint(tmp_path, {}), watch=interrupt)
    resumed, later = trained(checkpoint=Checkpoint(tmp_path, {}))
    assert later == stepping[last - 1 :]
    assert torch.equal(resumed.ensemble.parameters, unbroken.ensemble.parameters)
    assert_close(resumed.history.table, unbroken.history.table, equal_nan=True, atol=0, rtol=0)
