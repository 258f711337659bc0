"""Choose a model's history, linear path and unroll by its free runs on the validation data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from dynuq._support.progress import announce
from dynuq.errors import DivergenceError, warn_of_data
from dynuq.models.components.seen_rows import RowSample
from dynuq.models.dynamics import DynamicsModel
from dynuq.training.config.presets import Settings
from dynuq.training.config.schedule import steps_an_epoch
from dynuq.training.config.settings import SEARCHED, Config
from dynuq.training.data.checked import TrainingData
from dynuq.training.dynamics import DynamicsProblem, completed, features_for
from dynuq.training.engine.ensembles import EnsemblePlan, Warn, warn_user
from dynuq.training.engine.loop import train_ensembles
from dynuq.training.multistep.unroll import unrolled
from dynuq.training.search.scorer import FreeRunScorer, further_scorers
from dynuq.training.search.trials import Trials
from dynuq.transitions import Transitions

_UNROLLS = (16, 64)
_PATHS = (
    {"linear": True, "cubic": False},
    {"linear": False, "cubic": False},
    {"linear": True, "cubic": True},
)
_FIRST_HISTORY = 6
_WORTH, _WORTH_IF_SHORT = 0.03, 0.1  # a change must lower the error by this share
_TRIAL_STEPS, _TRIAL_EFFORT = 2000, 0.2
# Over a whole episode of a chaotic system, even the true model has √2 times the error of a constant.
_WHOLE_RUN_ALLOWANCE = math.log(1.5)
_SHORT = 5000  # training rows; with fewer, the validation rows cannot be spared
_VERY_SHORT = 2000  # with fewer, one split is judged by luck, and cubes fail beyond it


def searched(data: TrainingData, config: Config, progress: bool, trials: Trials) -> DynamicsModel:
    """The best network, or else the best linear model."""
    features_for(data, config).check_simulates()
    say = announce if progress else lambda text: None
    scorer = FreeRunScorer(data, config)
    chosen = _best_settings(data, config, scorer, trials, say)
    try:
        model = _trained(data, chosen, progress)
    except DivergenceError:
        model = None
    priors = dict.fromkeys([None, config.prior])
    linear = [replace(config, history=k, prior=prior) for k in scorer.histories for prior in priors]
    baseline, simplest = min(
        ((_linear_model(data, own), own) for own in linear), key=lambda pair: scorer.score(pair[0])
    )
    if model is None or not _beats(model, baseline, scorer):
        warn_of_data(
            "no network simulates the validation data better than a linear model, so the result is linear.\n"
            "If the system is not, try a longer step (convert --every N), more data, or a --prior."
        )
        say(f"Chose a linear model with history {simplest.history}.")
        return completed(_linear_model(data, simplest, with_variance=True), data, config, progress)
    share = math.exp(scorer.score(model) - scorer.score(baseline))
    say(f"Chose {_in_words(chosen)}. Its free runs have {share:.0%} of a linear model's error.")
    model = completed(model, data, config, progress)
    if len(data.train) >= _SHORT or not chosen.unroll:
        return model
    # The first model's weights were selected on the validation rows, so its score there is no bar to pass.
    further = _on_all_rows(model, data, chosen, progress)
    if not _beats(further, baseline, scorer):
        return model
    say("The recording is short, so the model has learned from the validation rows too.")
    return further


def _trained(
    data: TrainingData, config: Config, progress: bool = False, warn: Warn = warn_user
) -> DynamicsModel:
    problem = DynamicsProblem.of(data, config)
    (result,) = train_ensembles([EnsemblePlan(config)], *problem.examples(), progress=progress)
    return problem.unrolled_model(result.survivors(config, warn), config, progress)


def _beats(model: DynamicsModel, baseline: DynamicsModel, scorer: FreeRunScorer) -> bool:
    stays_near = scorer.whole_score(model) <= scorer.whole_score(baseline) + _WHOLE_RUN_ALLOWANCE
    return stays_near and scorer.score(model) <= scorer.score(baseline)


def _best_settings(
    data: TrainingData, config: Config, scorer: FreeRunScorer, trials: Trials, say: Callable[[str], None]
) -> Config:
    """One setting at a time, by short trainings of two members."""
    assert config.epochs
    given = {name: value for name in SEARCHED if (value := getattr(config, name)) is not None}
    if config.linear is False:
        given.setdefault("cubic", False)
    epochs = min(
        config.epochs, math.ceil(config.effort * _TRIAL_STEPS / steps_an_epoch(config, len(data.train)))
    )
    brief = {"members": 2, "epochs": epochs, "validate_every": math.ceil(epochs / 10)}
    scorers = [scorer, *(further_scorers(scorer, config) if len(data.train) < _VERY_SHORT else ())]

    def measured(candidate: Config) -> float:
        trial = replace(candidate, effort=config.effort * _TRIAL_EFFORT, **brief)  # type: ignore[arg-type]
        try:
            each = [own.score(_trained(own.data, trial, warn=lambda *both: None)) for own in scorers]
        except DivergenceError:
            each = [math.inf]
        mean = sum(each) / len(each)
        say(f"Tried {_in_words(candidate)}: free-run error {math.exp(mean):.3g}")
        return mean

    def score(candidate: Config) -> float:
        return trials.score(_in_words(candidate), partial(measured, candidate))

    short, long = (min(unroll, scorer.usual_length) for unroll in _UNROLLS)
    first = min(scorer.histories, key=lambda history: abs(history - _FIRST_HISTORY))
    paths = [path for path in _PATHS if not path["cubic"] or len(data.train) >= _VERY_SHORT]
    worth = _WORTH_IF_SHORT if len(scorers) > 1 else _WORTH

    def improved(best: Config, changes: Sequence[Settings], handicap: float) -> Config:
        others = [own for change in changes if (own := replace(best, **(change | given))) != best]
        rival = min(others, key=score, default=None)
        return rival if rival and score(rival) + handicap < score(best) else best

    start: Settings = {"history": first, "unroll": short, **paths[0], **given}
    best = replace(config, **start)
    lengths: list[Settings] = [{"history": own} for own in scorer.histories]
    for changes in (lengths, paths, lengths):  # another path may suit another history
        best = improved(best, changes, worth)
    # These need only be about as good. A model without a history is the easiest to use, and a long unroll
    # gains more from the full training than a trial can show.
    return improved(improved(best, [{"history": 0}], -worth), [{"unroll": long}], -worth)


def _linear_model(data: TrainingData, config: Config, with_variance: bool = False) -> DynamicsModel:
    """Least squares alone: the network's mean is held at zero. Only its variance is worth training."""
    linear = replace(config, unroll=0, linear=True, cubic=False)
    untrained = replace(linear, members=1, epochs=1, validate_every=1)
    model = _trained(data, linear if with_variance else untrained)
    every_target = torch.ones_like(model.target_std, dtype=torch.bool)
    return replace(model, ensemble=model.ensemble.with_constant_targets(every_target))


def _on_all_rows(model: DynamicsModel, data: TrainingData, config: Config, progress: bool) -> DynamicsModel:
    """It keeps its recalibration, which was fitted while the validation rows were new to it."""
    rows = Transitions.join([*map(model.features.past.attached, data.for_dynamics(config.robust))])
    seen = model.seen | {"training": RowSample.union([*data.seen.values()])}
    return replace(unrolled(model, rows, None, config, progress), seen=seen)


def _in_words(config: Config) -> str:
    path = "a cubic path" if config.cubic else "a linear path" if config.linear else "no linear path"
    return f"history {config.history}, unroll {config.unroll} and {path}"
