"""What Python, torch, Gymnasium and Stable-Baselines3 lead their users to expect."""

import errno
import io
import os
import pickle
import signal
import subprocess
import sys
import time

import filelock
import gymnasium as gym
import numpy as np
import psutil
import pytest
import torch
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

import dynuq
from dynuq import InputError
from dynuq.agents import MBPO, PETS, ModelEnv, ModelVectorEnv, Planner
from dynuq.tasks.resolve import TASKS

SMALL = {"learning_starts": 30, "model_settings": {"epochs": 1, "members": 1, "width": 8}, "seed": 0}


def agent_for(kind, env, **options):
    if kind is PETS:
        return PETS(env, planner_settings={"horizon": 2}, **SMALL | options)
    policy = "MultiInputPolicy" if env == "ObjectSlide" else "MlpPolicy"
    return MBPO(
        policy, env, rollouts=20, gradient_steps=1, policy_kwargs={"net_arch": [8]}, **SMALL | options
    )


def test_data_models_planners_and_environments_can_be_pickled(slide, model):
    assert [pickle.loads(pickle.dumps(task)).reward for task in TASKS.values()] == [
        task.reward for task in TASKS.values()
    ]
    env, planner = ModelEnv(model, slide), Planner(model, horizon=2)
    observation, _ = env.reset(seed=0)
    data, same_model, same_env, same_planner = pickle.loads(pickle.dumps((slide, model, env, planner)))
    assert data.fingerprint() == slide.fingerprint()
    assert torch.equal(
        *(each.predict(slide.observations, slide.actions).mean for each in (model, same_model))
    )
    assert planner.predict(observation)[0] == same_planner.predict(observation)[0]
    assert env.step([1.0])[0]["observation"].tolist() == same_env.step([1.0])[0]["observation"].tolist()


@pytest.mark.parametrize(
    "settings", [{"dropout": 0.1, "calibrate": True}, {"head": "mixture", "schedule": "constant"}]
)
@pytest.mark.slow
def test_a_default_of_float64_changes_no_result(pole, quick_fit, tmp_path, settings):
    def results():
        quick_fit(pole[:600], **settings).save(tmp_path, overwrite=True)
        model = dynuq.DynamicsModel.load(tmp_path)
        action = Planner(model, horizon=3, particles=1).predict(pole.observations[0])[0]
        return dynuq.evaluate(model, pole[600:900]).crps, action.tolist()

    usual = results()
    torch.set_default_dtype(torch.float64)
    try:
        assert results() == usual
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("settings", [{"loss": "crps"}, {"calibrate": True}])
def test_fit_works_in_inference_mode(slide, quick_fit, settings):
    with torch.inference_mode():
        inside = quick_fit(slide, **settings)
    means = (
        each.predict(slide.observations, slide.actions).variance
        for each in (inside, quick_fit(slide, **settings))
    )
    assert torch.equal(*means)


@pytest.mark.slow
def test_export_works_and_leaves_the_model_as_it_was(fetch, quick_fit):
    class Next(torch.nn.Module):
        def forward(self, obs, action):
            return model.step(obs, action, noise=False)

    model, inputs = (
        quick_fit(fetch),
        [torch.tensor(each[:3]).half().float() for each in (fetch.observations, fetch.actions)],
    )
    exported = torch.export.export(Next(), tuple(inputs)).module()
    assert type(Next()(*inputs)) is torch.Tensor
    torch.testing.assert_close(exported(*inputs), Next()(*inputs))


@pytest.mark.slow
def test_every_public_module_is_an_attribute():
    subprocess.run([sys.executable, "-c", "import dynuq; dynuq.distributions.Gaussian"], check=True)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_environment_resets_as_gymnasiums_own_does(pole, pole_model, mode):
    options = {"members": "mean", "max_episode_steps": 2}
    ours = ModelVectorEnv(pole_model, pole[:1], 2, autoreset_mode=mode, **options)
    theirs = gym.vector.SyncVectorEnv(
        [lambda: ModelEnv(pole_model, pole[:1], **options)] * 2, autoreset_mode=mode
    )
    found = []
    for envs in (ours, theirs):
        envs.reset(seed=0)
        envs.step(np.ones((2, 1)))
        seen = [envs.reset(options={"reset_mask": np.array([True, False])})[0]]
        for _ in range(1 if mode is AutoresetMode.DISABLED else 4):
            obs, reward, _, truncated, info = envs.step(np.ones((2, 1)))
            seen += [
                obs,
                reward,
                truncated,
                *(each for each in info.get("final_obs", []) if each is not None),
            ]
        found.append(np.concatenate([np.ravel(each) for each in seen]))
    np.testing.assert_allclose(*found, atol=1e-5)


def test_pets_acts_before_its_first_fit_without_disturbing_its_learning():
    callback = EvalCallback(
        gym.make("Pendulum-v1", max_episode_steps=3), eval_freq=5, n_eval_episodes=1, warn=False
    )
    watched, alone = (agent_for(PETS, "Pendulum-v1").learn(15, each) for each in (callback, None))
    assert np.isfinite(callback.last_mean_reward)
    assert watched.transitions.fingerprint() == alone.transitions.fingerprint()


@pytest.mark.parametrize("kind", [PETS, MBPO])
@pytest.mark.parametrize("stop_at", [7, 10])
def test_an_agent_that_a_callback_stopped_goes_on_without_a_false_row(kind, stop_at):
    class Stop(BaseCallback):
        def _on_step(self):
            return self.num_timesteps != stop_at

    stopped, whole = (agent_for(kind, gym.make("Pendulum-v1", max_episode_steps=10)) for _ in range(2))
    stopped.learn(20, Stop()).learn(20 - stop_at, reset_num_timesteps=False)
    assert stopped.transitions.fingerprint() == whole.learn(20).transitions.fingerprint()


@pytest.mark.filterwarnings("ignore::dynuq.DataWarning")  # SB3 declares the stack's bounds in another order
@pytest.mark.parametrize("kind", [PETS, MBPO])
@pytest.mark.slow
def test_an_agent_learns_on_stacked_frames(kind):
    agent = agent_for(kind, VecFrameStack(make_vec_env("Pendulum-v1"), 2), refit_every=10).learn(100)
    assert len(agent.dynamics.target_names) == 6


@pytest.mark.slow
def test_environments_in_other_processes_get_their_task():
    for wrapper, name in ((None, "Pendulum"), (lambda env: gym.wrappers.TransformReward(env, abs), "")):
        envs = make_vec_env(
            "Pendulum-v1",
            wrapper_class=wrapper,
            vec_env_cls=SubprocVecEnv,
            vec_env_kwargs={"start_method": "fork"},
        )
        assert agent_for(PETS, envs).task.name == name
        envs.close()


@pytest.mark.parametrize("kind", [PETS, MBPO])
@pytest.mark.slow
def test_save_and_load_take_what_sb3s_do(kind, tmp_path):
    task = dynuq.Task("mine", achieved_goal=[2])
    agent, file = agent_for(kind, "ObjectSlide", task=task).learn(40), io.BytesIO()
    agent.save(file)
    agent.save(tmp_path / "lr0.5.zip")
    file.seek(0)
    for source in (file, tmp_path / "lr0.5"):
        assert kind.load(source, "ObjectSlide", task=task).learn(5).real_steps == 45


def test_load_does_not_ask_for_a_task_that_it_was_given(tmp_path):
    def unknown():
        return gym.wrappers.TransformReward(gym.make("dynuq/ObjectSlide-v0"), abs)

    task = dynuq.Task("mine", achieved_goal=[2])
    MBPO("MultiInputPolicy", unknown(), task=task, buffer_size=9).save(tmp_path / "agent")
    assert MBPO.load(tmp_path / "agent", unknown(), task=task).task.achieved_goal == (2,)


def unbounded_pendulum():
    return gym.wrappers.TransformAction(gym.make("Pendulum-v1"), abs, gym.spaces.Box(-np.inf, np.inf, (1,)))


@pytest.mark.parametrize("kind", [PETS, MBPO])
@pytest.mark.parametrize(
    ("options", "message"), [({}, "bounds"), ({"seed": 2**32}, "seed"), ({"device": "meta"}, "device")]
)
def test_an_agent_refuses_at_once_what_it_cannot_do(kind, options, message):
    with pytest.raises(InputError, match=message):
        agent_for(kind, "Pendulum-v1" if options else unbounded_pendulum(), **options)


@pytest.mark.parametrize("option", ["--horizon 1000000", "--candidates 1000000000", "--particles 100000000"])
def test_a_plan_too_large_for_memory_is_refused(cli, model, option):
    model.save("model.safetensors")
    assert "GB of memory" in cli(f"control ObjectSlide --model model.safetensors {option}").err


def test_an_endless_training_is_refused(slide):
    with pytest.raises(InputError, match="effort must be"):
        dynuq.fit(slide, effort=1e300)


def test_a_file_system_without_locks_gets_a_warning(cli, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    result = cli("collect ObjectSlide --transitions 9 --out data.npz")
    assert (result.status, "has no locks" in result.err) == (0, True)


FORKING = """
import multiprocessing, torch, dynuq
def work(_):
    torch.ones(10**6).exp().sum()
    return dynuq.fit(data, epochs=1, members=1, progress=False).members
torch.set_num_threads(2)
data = dynuq.collect("ObjectSlide", 3000)
work(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map_async(work, [0]).get(60) == [1]
"""


@pytest.mark.slow
def test_fit_works_in_a_fork_of_a_process_that_has_trained():
    subprocess.run([sys.executable, "-c", FORKING], check=True)


def started(tmp_path, slide, line, ready):
    """The command, once the file `ready` shows that its workers are at work."""
    slide.save(tmp_path / "data.npz")
    (tmp_path / "grid.toml").write_text('data = "data.npz"\nepochs = 100000\n[grid]\nwidth = [8, 16]')
    command, two = [sys.executable, "-m", "dynuq", *line.split()], os.environ | {"OMP_NUM_THREADS": "2"}
    process = psutil.Popen(command, cwd=tmp_path, env=two, stderr=subprocess.PIPE, text=True)
    while process.poll() is None and not any(tmp_path.glob(ready)):
        time.sleep(0.1)
    return process


@pytest.mark.slow
def test_the_workers_of_a_killed_sweep_end_too(tmp_path, slide):
    process = started(
        tmp_path, slide, "sweep grid.toml --out out --jobs 2", "out/partial/*/checkpoint.safetensors"
    )
    workers = [child for child in process.children() if "popen_loky" in " ".join(child.cmdline())]
    process.kill()
    _, alive = psutil.wait_procs(workers, timeout=20)
    alive = [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]
    for child in alive:
        child.kill()
    assert (len(workers), alive) == (2, [])


@pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="elsewhere, workers are threads"
)
@pytest.mark.slow
def test_a_killed_training_process_gives_a_message(tmp_path, slide):
    process = started(
        tmp_path, slide, "train data.npz --out run --epochs 100000", "run/checkpoint.safetensors"
    )
    process.children()[0].send_signal(signal.SIGKILL)
    message = process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert message.splitlines()[-1].strip() == "Repeat the command with --resume to go on."
