import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from dynuq.cli.control import print_measured
from dynuq.cli.options import Device, Env, Json, Overwrite, Seed, TaskName


def learn(
    env: Env,
    out: Annotated[Path, Option(help="The folder for the agent, its model and its learning curve.")],
    agent: Annotated[str, Option(help="pets or mbpo.")] = "pets",
    steps: Annotated[int, Option(help="Steps to take in the environment, not counting --data.")] = 5000,
    data: Annotated[Path | None, Option(help="A dataset to start from.")] = None,
    episodes: Annotated[int, Option(help="Episodes on which the final agent is measured.")] = 10,
    resume: Annotated[
        bool, Option("--resume", help="Go on from --out (trusted only), up to --steps in all.")
    ] = False,
    task: TaskName = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Learn a model and act with it, in the real environment."""
    from dynuq.experiments import learning

    with redirect_stdout(sys.stderr):
        measured = learning.learn(
            env,
            agent,
            steps,
            out,
            data=data,
            task=task,
            episodes=episodes,
            seed=seed,
            device=device,
            resume=resume,
            overwrite=overwrite,
        )
    print_measured(measured, json, out)
