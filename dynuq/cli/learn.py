from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dynuq.cli.control import in_words, measured_text
from dynuq.cli.options import (
    ActionRepeat,
    Device,
    Env,
    Json,
    Overwrite,
    Scheduler,
    Seed,
    TaskName,
    with_settings,
)
from dynuq.errors import unknown
from dynuq.report.records import to_json

HIDDEN_SETTINGS = ("search", "cuda_graph", "fast", "drop_last", "initialization", "dropout")
"""Settings of the model that an agent's help leaves out."""


@with_settings("loss", "target", "split", "seed", "device", hidden=HIDDEN_SETTINGS)
def learn(
    env: Env,
    out: Annotated[
        Path | None,
        Option(help="The folder for the agent, its model and its curves. By default runs/ENV-AGENT."),
    ] = None,
    agent: Annotated[
        str | None, Option(help="pets or mbpo. By default the one that suits the environment.")
    ] = None,
    steps: Annotated[int, Option(help="Actions to take in the environment, not counting --data.")] = 5000,
    action_repeat: ActionRepeat = 1,
    data: Annotated[Path | None, Option(help="A dataset to start from.")] = None,
    episodes: Annotated[int, Option(help="Episodes on which the final agent is measured.")] = 10,
    eval_every: Annotated[
        int | None,
        Option(min=0, help="Steps between evaluations; 0 for none. The best evaluated policy is kept."),
    ] = None,
    eval_episodes: Annotated[int, Option(min=1, help="Episodes in each of those evaluations.")] = 10,
    seeds: Annotated[int, Option(min=1, help="Agents for each loss, from --seed upward.")] = 1,
    jobs: Annotated[
        int | None, Option(min=1, help="Agents that learn at the same time. By default they fill the cores.")
    ] = None,
    scheduler: Scheduler = None,
    loss: Annotated[str | None, Option(help="The model's loss, or several with commas between.")] = None,
    envs: Annotated[
        int | None,
        Option(
            min=1, max=1000, help="Environments that run in step. By default up to 10, if episodes are short."
        ),
    ] = None,
    config: Annotated[
        Path | None, Option(help="A TOML file with the tables agent, planner and model. Options outrank it.")
    ] = None,
    video: Annotated[Path | None, Option(help="A .gif to write, of the final agent.")] = None,
    tensorboard: Annotated[
        Path | None, Option(metavar="DIR", help="A folder for TensorBoard's logs.")
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on from --out (trusted only), up to --steps in all.")
    ] = False,
    task: TaskName = None,
    seed: Seed = 0,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
    **settings: Any,
) -> str:
    """Learn a model and act with it, in the real environment."""
    from dynuq.jobs.agents import learn as learning
    from dynuq.jobs.agents.choice import ONLINE_AGENTS, choose_agent, usual_folder
    from dynuq.jobs.agents.config import agent_settings
    from dynuq.jobs.agents.study import learn_several

    if agent and agent not in ONLINE_AGENTS:
        raise unknown("agent", agent, ONLINE_AGENTS)
    job = learning.LearningJob(
        env,
        Path(),
        steps=steps,
        action_repeat=action_repeat,
        data=data,
        task=task,
        envs=envs,
        episodes=episodes,
        eval_every=eval_every,
        eval_episodes=eval_episodes,
        tensorboard=tensorboard,
        video=video,
        seed=seed,
        device=device,
        resume=resume,
        overwrite=overwrite,
    )
    agent = agent or choose_agent(job, out, config)
    job = replace(job, kind=agent, out=(out := out or usual_folder(env, agent)))
    by_loss = agent_settings(agent, config, settings | {"loss": loss})
    if seeds == len(by_loss) == 1 and scheduler is None:
        return measured_text(learning.learn(replace(job, settings=next(iter(by_loss.values())))), json, out)
    summaries = learn_several(job, by_loss, seeds, jobs, scheduler)
    return to_json(summaries) if json else f"{_table(summaries)}Wrote {out}"


def _table(summaries: list[dict[str, Any]]) -> str:
    return "".join(
        f"{summary['loss']}, {in_words(summary)}\n"
        + "".join(f"  seed {each['seed']}, {in_words(each)}\n" for each in summary["each_seed"])
        for summary in summaries
    )
