from pathlib import Path
from typing import Annotated

from typer import Option

from dynuq.cli.options import ActionRepeat, Env, Json, Overwrite, Resume, Scheduler, Seed, TaskName
from dynuq.errors import InputError
from dynuq.report.records import to_json


def collect(
    env: Env,
    out: Annotated[Path, Option(help="The dataset file to write (.npz).")],
    transitions: Annotated[int, Option(help="Rows to collect.")] = 100_000,
    policy: Annotated[
        str, Option(help="random, expert, AGENT.zip (trusted only) or module:function.")
    ] = "random",
    noise: Annotated[
        str | None,
        Option(help="Levels of Gaussian action noise, one drawn an episode. Experts: 0.1,0.2,0.4,0.6."),
    ] = None,
    action_repeat: ActionRepeat = 1,
    jobs: Annotated[int, Option(help="Processes. The data does not depend on it.")] = 1,
    scheduler: Scheduler = None,
    task: TaskName = None,
    seed: Seed = 0,
    resume: Resume = False,
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Run a policy in an environment and store the transitions."""
    from dynuq.collectors.collection import Collection
    from dynuq.jobs.collect import collect_into

    try:
        levels = None if noise is None else [float(level) for level in noise.split(",")]
    except ValueError:
        raise InputError(f"--noise takes numbers, such as 0.1,0.4; got {noise!r}.") from None
    starting = Collection.start(env, transitions, policy, levels, task, seed, jobs, scheduler, action_repeat)
    data = collect_into(out, starting, overwrite, resume)
    episodes = len(data.episode_ends())
    if json:
        return to_json({"out": str(out), "transitions": len(data), "episodes": episodes})
    return f"Wrote {len(data):,} transitions from {episodes:,} episodes to {out}"
