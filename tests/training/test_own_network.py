"""Users' own networks and losses, through everything that the built-in ones go through."""

import json
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from joblib.externals.loky import get_reusable_executor
from torch import nn
from torch.testing import assert_close

import dynuq
from dynuq import DynamicsModel, InputError, Transitions, losses
from dynuq.agents import PETS, ModelVectorEnv

MODULE = """
import torch
from dynuq.losses import gaussian_nll

def small(inputs, outputs):
    return torch.nn.Sequential(torch.nn.Linear(inputs, 8), torch.nn.LayerNorm(8), torch.nn.Linear(8, outputs))

def linear(inputs, outputs):
    return torch.nn.Linear(inputs, outputs)

def Doubled(mean, variance, target):
    return 2 * gaussian_nll(mean, variance, target)
"""


class Stateful(nn.Module):
    """With everything that a module can keep besides its trained parameters."""

    def __init__(self, inputs, outputs, activation=nn.SiLU):
        super().__init__()
        self.register_buffer("frequencies", torch.randn(inputs, 5), persistent=False)
        self.register_buffer("order", torch.randperm(inputs))
        self.register_buffer("calls", torch.zeros((), dtype=torch.long))
        self.frozen = nn.Parameter(torch.rand(3), requires_grad=False)
        self.layers = nn.Sequential(
            nn.LazyLinear(16), nn.BatchNorm1d(16), activation(), nn.Dropout(0.1), nn.Linear(16, outputs)
        )

    def forward(self, x):
        if self.training:
            self.calls = self.calls + 1
        return self.layers(
            torch.cat([x[:, self.order], (x @ self.frequencies).sin() * self.frozen.sum()], dim=1)
        )


def fit(*data, **options):
    small = {"network": Stateful, "members": 2, "epochs": 3, "calibrate": False, "progress": False}
    return dynuq.fit(*data, **small | options)


def members(model, data):
    return model.predict(data.observations, data.actions).members.mean


@pytest.fixture(scope="module")
def own(slide):
    return fit(slide, calibrate=True, effort=0.05)


@pytest.fixture
def lab(cli, slide, monkeypatch):
    Path("lab.py").write_text(MODULE)
    slide.save("data.npz")
    monkeypatch.delitem(sys.modules, "lab", raising=False)


@pytest.mark.slow
def test_a_linear_network_finds_the_least_squares_fit():
    obs, action, noise = np.random.default_rng(0).normal(size=(3, 4000, 2))
    data = Transitions(obs, action, obs + 0.3 * action - 0.1 * obs[:, ::-1] + 0.05 * noise)
    model = fit(data, network=nn.Linear, epochs=60, learning_rate=0.05)
    prediction = model.predict([1.0, 0.0], [0.0, 1.0])
    assert prediction.mean.tolist() == pytest.approx([0.0, 0.2], abs=0.01)
    assert prediction.aleatoric.sqrt().tolist() == pytest.approx([0.05, 0.05], rel=0.1)


def test_the_seed_decides_a_member_alone_and_the_global_generator_is_untouched(slide, own):
    torch.manual_seed(5)
    before, built = torch.get_rng_state(), []
    three = fit(
        slide, members=3, calibrate=False, network=lambda *sizes: built.append(sizes) or Stateful(*sizes)
    )
    assert built == [(6, 8)] * 3
    assert torch.equal(torch.get_rng_state(), before)
    assert_close(members(three, slide)[:2], members(fit(slide, calibrate=False), slide))
    assert not torch.allclose(*members(own, slide))


def test_buffers_are_each_members_own_and_are_those_of_its_best_epoch(slide):
    train, val = slide[:300], slide[900:1800]
    model = fit(
        train,
        val,
        epochs=40,
        learning_rate=0.1,
        schedule="constant",
        weight_decay=0.5,
        validate_every=1,
        robust=False,
        calibrate=False,
    )
    tensors = model.ensemble.network.unpack(model.ensemble.parameters, model.ensemble.buffers)
    best = [
        max((each for each in model.history if each["member"] == k), key=lambda each: each["val_ll"])
        for k in (0, 1)
    ]
    assert (
        tensors["calls"].tolist()
        == tensors["layers.1.num_batches_tracked"].tolist()
        == [2 * each["epoch"] for each in best]
    )
    assert min(each["epoch"] for each in best) < 40
    assert torch.equal(tensors["frozen"][0], model.ensemble.network.modules[0].frozen)
    found = model.predict(val.observations, val.actions).members.log_prob(model.targets(val)).sum(2).mean(1)
    assert found.tolist() == pytest.approx([each["val_ll"] for each in best], abs=1e-3)


def test_saving_loading_pickling_and_recalibrating_keep_the_mean(slide, own, tmp_path):
    better = dynuq.calibrate(own, dynuq.collect("ObjectSlide", 900, seed=1))
    better.save(tmp_path)
    expected = better.predict(slide.observations, slide.actions)
    for copy in (DynamicsModel.load(tmp_path, network=Stateful), pickle.loads(pickle.dumps(better))):
        assert torch.equal(copy.predict(slide.observations, slide.actions).variance, expected.variance)
    assert_close(expected.mean, members(own, slide).mean(0))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (None, "holds no code"),
        (nn.Linear, "is not as the model was trained with"),
        (lambda *sizes: Stateful(*sizes, nn.Tanh), "computes something other"),
    ],
)
def test_a_file_needs_its_own_factory(own, tmp_path, network, message):
    own.save(tmp_path)
    with pytest.raises(InputError, match=message):
        DynamicsModel.load(tmp_path, network=network)


def test_training_further_starts_from_the_model_and_leaves_it_alone(slide, own):
    before = members(own, slide)
    further = dynuq.fit(slide, init=own, epochs=10, calibrate=False, progress=False)
    assert torch.equal(members(own, slide), before)
    assert further.history[0]["val_ll"] == pytest.approx(
        max(each["val_ll"] for each in own.history if not each["member"])
    )
    assert further.history[-1]["val_ll"] > further.history[1]["val_ll"]


def test_a_resumed_training_gives_the_same_bits(slide, tmp_path, monkeypatch):
    def stop(epoch, model):
        if epoch == 3:
            raise KeyboardInterrupt

    monkeypatch.setenv("DYNUQ_SAVE_SECONDS", "0")
    problem, options = (
        (slide.observations, slide.actions),
        {"network": Stateful, "epochs": 4, "progress": False},
    )
    with pytest.raises(KeyboardInterrupt):
        dynuq.regression.fit(*problem, checkpoint=tmp_path, watch=stop, **options)
    epochs = []
    resumed = dynuq.regression.fit(
        *problem, checkpoint=tmp_path, watch=lambda epoch, _: epochs.append(epoch), **options
    )
    assert epochs == [3, 4]
    assert torch.equal(
        *(each.predict(problem[0]).variance for each in (resumed, dynuq.regression.fit(*problem, **options)))
    )


def test_a_constant_column_is_held_still_also_after_loading(tmp_path):
    obs, action = np.random.default_rng(0).normal(size=(2, 500, 2))
    data = Transitions(obs, action, obs + [1, 0] * action)
    fit(data, head="mixture").save(tmp_path)
    assert not members(DynamicsModel.load(tmp_path, network=Stateful), data)[..., 1].any()


@pytest.mark.slow
def test_model_environments_and_agents_take_it(slide, own, tmp_path):
    envs = ModelVectorEnv(own, slide, 3, members="mean")
    before = envs.reset(seed=0)[0]["observation"]
    assert_close(
        torch.tensor(envs.step(np.ones((3, 1)))[0]["observation"]), own.step(before, [1.0], noise=False)
    )
    settings = {"network": lambda *sizes: Stateful(*sizes), "epochs": 1, "members": 2}
    PETS(
        "ObjectSlide",
        learning_starts=30,
        refit_every=30,
        model_settings=settings,
        planner_settings={"horizon": 1},
    ).learn(61).save(tmp_path / "agent")
    assert (
        PETS.load(tmp_path / "agent", "ObjectSlide")
        .learn(30)
        .dynamics.config["network"]
        .endswith(":<lambda>")
    )


def tied(inputs, outputs):
    first, second = nn.Linear(8, 8), nn.Linear(8, 8)
    second.weight = first.weight
    return nn.Sequential(nn.Linear(inputs, 8), first, nn.Tanh(), second, nn.Linear(8, outputs))


def test_a_weight_that_two_layers_share_is_trained_in_both():
    x = torch.linspace(0, 1, 100)
    model = dynuq.regression.fit(x, x.square(), network=tied, members=1, epochs=3, progress=False)
    ensemble, module = model.ensemble, tied(1, 2)
    weights = {
        name: each[0] for name, each in ensemble.network.unpack(ensemble.parameters, ensemble.buffers).items()
    }
    module.load_state_dict(weights | {"3.weight": weights["1.weight"]})
    found = ensemble.network(ensemble.parameters, ensemble.buffers, x.view(1, -1, 1))
    torch.testing.assert_close(found[0], module(x.view(-1, 1)))


SHARED = nn.Linear(6, 8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"network": SHARED}, "function that builds a module"),
        ({"network": lambda *_: SHARED}, "same parameters twice"),
        ({"network": lambda inputs, _: nn.Linear(inputs, 4)}, r"one tensor \[B, 8\]"),
        ({"network": lambda *_: None}, "NoneType"),
        ({"network": "nowhere:factory"}, "cannot import"),
        ({"network": "factory"}, "module:name"),
        ({"width": 64}, "built-in network alone"),
        ({"loss": "faithful"}, "Detach"),
    ],
)
def test_mistakes_are_named(slide, options, message):
    with pytest.raises(InputError, match=message):
        fit(slide, **options)


@pytest.mark.slow
def test_the_commands_take_a_network_and_a_loss_by_name(lab, cli):
    line = "train data.npz --out run --network lab:small --loss lab:Doubled --epochs 2 --members 2 --json"
    trained = cli(line).json
    assert cli(f"{line} --resume").json == trained
    assert (
        cli("train data.npz --out again --config run/config.toml --json").json["validation"]
        == trained["validation"]
    )
    assert "--network module:factory" in cli("evaluate run").err
    assert cli("inspect run --json").json["parameters"] == 2 * (56 + 16 + 72)
    assert cli("calibrate run --network lab:small --out better").status == 0
    assert cli("control ObjectSlide --model better --network lab:small --episodes 1 --horizon 1").status == 0
    assert "Doubled recalibrated" in cli("evaluate better --network lab:small").out


@pytest.mark.slow
def test_a_name_in_a_models_file_is_never_imported(lab, cli, slide):
    cli("train data.npz --out run --loss lab:Doubled --epochs 1 --members 1 --no-calibrate")
    cli("train data.npz --out net --network lab:small --epochs 1 --members 1 --no-calibrate")
    del sys.modules["lab"]
    assert [cli(line).status for line in ("evaluate run", "inspect net", "evaluate net")] == [0, 0, 2]
    with pytest.raises(InputError, match="Pass it again"):
        dynuq.fit(slide, init=DynamicsModel.load("run"))
    assert "lab" not in sys.modules


@pytest.mark.slow
def test_compare_and_sweep_give_a_loss_its_own_name(lab, cli, monkeypatch):
    monkeypatch.setenv("DYNUQ_FIGURES", "none")
    records = cli(
        "compare data.npz --out both --losses nll,lab:Doubled --seeds 2 --epochs 1 --members 1 --json"
    ).json
    assert [(each["loss"], each["seeds"]) for each in records] == [("nll", 2), ("lab:Doubled", 2)]
    assert "| Doubled |" in Path("both/table.md").read_text()
    Path("grid.toml").write_text(
        'data = "data.npz"\nepochs = 1\n[grid]\nloss = ["lab:Doubled"]\nnetwork = ["lab:small", "lab:linear"]'
    )
    get_reusable_executor().shutdown()  # earlier tests' workers do not look in this folder
    trials = cli("sweep grid.toml --out sweep --jobs 2 --json").json
    assert [(each["loss"], each["network"], each["error"]) for each in trials] == [
        ("lab:Doubled", f"lab:{name}", None) for name in ("small", "linear")
    ]


def absolute(mean, variance, target):
    return (mean - target).abs() / variance.sqrt() + variance.log() / 2


@pytest.mark.slow
def test_a_sweep_takes_functions_that_have_names(slide, tmp_path):
    slide.save(tmp_path / "data.npz")
    grid = {"data": tmp_path / "data.npz", "epochs": 1, "members": 1}
    trials = dynuq.sweep(
        grid | {"grid": {"loss": [absolute, losses.mse]}}, tmp_path / "out", jobs=1, progress=False
    )
    stored = json.loads((tmp_path / "out/table.json").read_text())
    assert [each["loss"] for each in stored] == [f"{__name__}:absolute", "mse"]
    assert [trial.error for trial in trials] == [None, None]
    with pytest.raises(InputError, match="have names"):
        dynuq.sweep(grid | {"grid": {"loss": [lambda *given: absolute(*given)]}}, tmp_path / "other")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda mean, variance, target: (mean - target).abs()}, "does not use the variance"),
        ({"loss": lambda *given: -dynuq.losses.gaussian_nll(*given)}, "minimises it"),
    ],
)
def test_a_mistake_that_still_trains_is_named(pole, options, message):
    with pytest.warns((UserWarning, dynuq.DivergenceWarning), match=message):
        dynuq.fit(pole, epochs=1, calibrate=False, progress=False, **options)


def test_a_loss_with_its_arguments_in_torchs_order_is_named_as_the_cause(pole, quick_fit):
    with pytest.warns(UserWarning, match=r"loss\(mean, variance, target\)"):
        quick_fit(pole, loss=lambda mean, target, variance: dynuq.losses.gaussian_nll(mean, variance, target))
    with pytest.raises(ValueError, match=r"loss\(mean, variance, target\)"):
        quick_fit(pole, loss=nn.GaussianNLLLoss(reduction="none"))


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_sound_loss_and_network_give_no_warning_and_their_names_to_the_report(pole, quick_fit):
    def laplace(mean, variance, target):
        return (target - mean).abs() / variance.sqrt() + variance.log() / 2

    train, val, test = pole.split()
    own = dynuq.fit(train, val, loss=laplace, network=nn.Linear, epochs=2, calibrate=False, progress=False)
    report = dynuq.make_report({"mine": own, "theirs": quick_fit(train, val)}, test)
    assert re.search("mine leads theirs|theirs leads mine", " ".join(*report.findings.values()))
