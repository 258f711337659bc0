"""Members that have stopped are left behind, which changes nothing for the others."""

from dataclasses import replace

import pytest
import torch
from conftest import MIXED, config, table, train
from torch.testing import assert_close

from dynuq.training.engine.checkpoint import Checkpoint
from dynuq.training.engine.fast import backend

# The first to stop goes on stepping, since one in eight is not worth new groups.
LAST_EPOCHS = (1, 4, 2, 4, 4, 4, 4, 4)
MEMBERS = [replace(member, epochs=epochs) for member, epochs in zip(MIXED * 2, LAST_EPOCHS, strict=True)]
LONGEST = [1, 3, 4, 5, 6, 7]


@pytest.fixture
def trained(monkeypatch):
    """Gives a training's result, and who stepped in each epoch."""

    def record(self, epochs, active):
        real(self, epochs, active)
        stepping.extend([self.stepping.nonzero()[:, 0].tolist()] * len(epochs))

    def run(members=MEMBERS, **options):
        stepping.clear()
        return train(members, table(), table(), config(bootstrap=True, dropout=0.1), **options), [*stepping]

    stepping, real = [], backend.FastBackend.train
    monkeypatch.setattr(backend.FastBackend, "train", record)
    return run


def test_leaving_them_out_changes_nothing_for_the_others(trained):
    (shrunk, stepping), (whole, _) = trained(), trained(MIXED * 2)
    assert stepping == [[*range(8)], [*range(8)], LONGEST, LONGEST]
    assert torch.equal(shrunk.ensemble.parameters[LONGEST], whole.ensemble.parameters[LONGEST])
    assert_close(
        shrunk.history.select(range(3, 8)).table,
        whole.history.select(range(3, 8)).table,
        equal_nan=True,
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize("last", [2, 3, 4])
def test_a_resumed_training_leaves_out_the_same_members(trained, last, tmp_path, monkeypatch):
    def interrupt(epoch, result):
        if epoch == last:
            raise KeyboardInterrupt

    monkeypatch.setenv("DYNUQ_SAVE_SECONDS", "0")
    unbroken, stepping = trained()
    with pytest.raises(KeyboardInterrupt):
        trained(checkpoint=Checkpoint(tmp_path, {}), watch=interrupt)
    resumed, later = trained(checkpoint=Checkpoint(tmp_path, {}))
    assert later == stepping[last - 1 :]
    assert torch.equal(resumed.ensemble.parameters, unbroken.ensemble.parameters)
    assert_close(resumed.history.table, unbroken.history.table, equal_nan=True, atol=0, rtol=0)
