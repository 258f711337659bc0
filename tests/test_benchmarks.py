"""The benchmark of an epoch reaches into the training engine, so it must keep up with that."""

import re
from pathlib import Path

import torch


def test_the_benchmark_of_an_epoch_runs_at_a_tiny_size(monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts/bench")
    import epoch

    monkeypatch.setattr(epoch.peer, "INSTALLED", False)
    monkeypatch.setattr(epoch, "peak_flops", lambda *_: 1e9)
    monkeypatch.setattr(epoch, "ROWS", 512)
    monkeypatch.setattr(epoch, "SHAPES", {"tiny": (3, 2, {"members": 2, "width": 8})})
    epoch.run(torch.device("cpu"))
    assert re.search(r"tiny, 512 rows\n  fp32 +\d", capsys.readouterr().out)
