from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dynuq.cli.control import in_words
from dynuq.cli.learn import HIDDEN_SETTINGS
from dynuq.cli.options import ActionRepeat, Data, Device, Json, Overwrite, Seed, TaskName, with_settings
from dynuq.errors import InputError
from dynuq.report.records import to_json


@with_settings("target", "seed", "device", hidden=HIDDEN_SETTINGS)
def offline(
    data: Data,
    out: Annotated[Path, Option(help="The folder for the agent, its model and its result.")],
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help="An environment in which to measure the result.")
    ] = None,
    action_repeat: ActionRepeat = 1,
    model: Annotated[Path | None, Option(help="A training folder or a model file to use.")] = None,
    updates: Annotated[int, Option(min=1, help="Gradient updates of the agent.")] = 50_000,
    penalty: Annotated[
        float | None,
        Option(help="Weight of the model's uncertainty. By default it follows the rewards' size."),
    ] = None,
    episodes: Annotated[int, Option(help="Episodes on which the agent is measured in --env.")] = 10,
    config: Annotated[
        Path | None, Option(help="A TOML file with the tables agent and model. Options outrank it.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from --out (trusted only), up to --updates in all.")
    ] = False,
    task: TaskName = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
    **settings: Any,
) -> str:
    """Learn a policy from a dataset alone."""
    from dynuq.agents import ReturnEstimate
    from dynuq.jobs.agents.config import agent_settings
    from dynuq.jobs.agents.learn import LearningJob, learn

    keywords, *others = agent_settings("mopo", config, settings).values()
    if others:
        raise InputError("offline learns with one loss. Name only one.")
    job = LearningJob(
        env,
        out,
        kind="mopo",
        steps=updates,
        action_repeat=action_repeat,
        data=data,
        model=model,
        episodes=episodes,
        task=task,
        settings=keywords | ({} if penalty is None else {"penalty": penalty}),
        seed=seed,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    result = learn(job)
    if json:
        return to_json(result)
    estimated = f"{ReturnEstimate(**result['estimate'])}\nWrote {out}"
    return f"{in_words(result)}\n{estimated}" if env else estimated
