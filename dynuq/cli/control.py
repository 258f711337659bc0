from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dynuq.cli.options import ActionRepeat, Device, Env, Json, Network, Overwrite, Prior, Seed, TaskName
from dynuq.report.records import to_json


def control(
    env: Env,
    model: Annotated[Path, Option(help="A training folder or a model file.")],
    episodes: Annotated[int, Option(help="Episodes to run.")] = 10,
    action_repeat: ActionRepeat = 1,
    planner: Annotated[str | None, Option(help="icem, cem or mppi. By default the Task's.")] = None,
    horizon: Annotated[int | None, Option(help="Steps to look ahead. By default the Task's.")] = None,
    penalty: Annotated[
        float | None, Option(help="Weight of the members' spread. By default the Task's.")
    ] = None,
    particles: Annotated[int | None, Option(help="Noisy trajectories a member; 0 follows its mean.")] = None,
    candidates: Annotated[int | None, Option(help="Plans tried in an iteration.")] = None,
    iterations: Annotated[int | None, Option(help="Iterations of the search at each step.")] = None,
    deadline: Annotated[
        float | None, Option(help="Seconds for each action. The search is made as small as it must be.")
    ] = None,
    adapt: Annotated[
        bool, Option("--adapt", help="Adapt the model whenever the system has changed.")
    ] = False,
    val: Annotated[
        Path | None, Option(help="With --adapt: validation data, in place of the run's own.")
    ] = None,
    video: Annotated[Path | None, Option(help="A .gif to write, of the first 1,000 frames.")] = None,
    task: TaskName = None,
    seed: Seed = 0,
    network: Network = None,
    prior: Prior = None,
    device: Device = "auto",
    overwrite: Overwrite = False,
    json: Json = False,
) -> str:
    """Plan through a model in the real environment."""
    from dynuq.jobs.agents import control as job
    from dynuq.models.storage.user_functions import UserFunctions

    measured = job.control(
        env,
        model,
        episodes,
        seed,
        optimizer={"name": planner, "candidates": candidates, "iterations": iterations},
        action_repeat=action_repeat,
        task=task,
        adapt=adapt,
        val=val,
        video=video,
        device=device,
        overwrite=overwrite,
        code=UserFunctions(network, prior),
        horizon=horizon,
        penalty=penalty,
        particles=particles,
        deadline=deadline,
    )
    return measured_text(measured, json, video)


def measured_text(measured: dict[str, Any], json: bool, written: Path | None) -> str:
    return to_json(measured) if json else in_words(measured) + (f"\nWrote {written}" if written else "")


def in_words(measured: dict[str, Any]) -> str:
    episodes = measured["episodes"]
    text = f"{episodes} episode{'' if episodes == 1 else 's'}: mean return {measured['mean_return']:.1f}"
    if measured["success_rate"] is not None:
        text += f", success {measured['success_rate']:.0%}"
    if goals := measured.get("goals"):
        counts = (f"{kind} {each['successes']} of {each['episodes']}" for kind, each in goals.items())
        text += f" ({', '.join(counts)})"
    text += f", {measured['ms_per_step']:.1f} ms a step"
    if "late_steps" in measured:
        text += f" ({measured['late_steps']:,} late)"
    if "real_steps" in measured:
        text += f", after {measured['real_steps']:,} real steps"
        if measured.get("policy_steps", measured["real_steps"]) < measured["real_steps"]:
            text += f" (its best policy, from step {measured['policy_steps']:,})"
    return "\n".join([text, *_of_alarms(measured["alarms"])]) if "alarms" in measured else text


def _of_alarms(alarms: list[dict[str, Any]]) -> list[str]:
    return [
        f"Step {alarm['step']:,}: alarm in {', '.join(alarm['columns'])}."
        + (f" The model was adapted at step {alarm['adapted']:,}." if alarm["adapted"] else "")
        for alarm in alarms
    ] or ["No alarm: the system behaved like the model."]
