from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dynuq.cli.control import in_words
from dynuq.cli.options import Data, Device, Json, Overwrite, Seed, TaskName, with_settings
from dynuq.report.records import to_json


@with_settings("target", "seed", "device")
def offline(
    data: Data,
    out: Annotated[Path, Option(help="The folder for the agent, its model and its result.")],
    env: Annotated[
        str | None, Option("--env", metavar="ENV", help="An environment in which to measure the result.")
    ] = None,
    model: Annotated[Path | None, Option(help="A training folder or a model file to use.")] = None,
    updates: Annotated[int, Option(help="Gradient updates of the agent.")] = 50_000,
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
    from dynuq.jobs.agents.config import offline_settings
    from dynuq.jobs.agents.offline import OfflineJob, learn_offline

    job = OfflineJob(
        data,
        out,
        updates=updates,
        model=model,
        env=env,
        episodes=episodes,
        task=task,
        settings=offline_settings(config, settings) | ({} if penalty is None else {"penalty": penalty}),
        seed=seed,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    result = learn_offline(job)
    if json:
        return to_json(result)
    estimated = f"{ReturnEstimate(**result['estimate'])}\nWrote {out}"
    return f"{in_words(result)}\n{estimated}" if env else estimated
