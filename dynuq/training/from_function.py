"""`from_function`: a model that was trained elsewhere, as a `Model`."""

import torch

from dynuq._support.devices import for_training
from dynuq.errors import InputError
from dynuq.models.base import Model
from dynuq.models.components.features import Features
from dynuq.models.components.past import Rows
from dynuq.models.external import DynamicsFunction, FunctionModel
from dynuq.readings import warn_of_bad_readings
from dynuq.task import Task
from dynuq.tasks.settle import settle
from dynuq.training.config.schedule import with_lengths
from dynuq.training.config.settings import Config
from dynuq.training.data.checked import choose_features
from dynuq.training.data.examples import Whitening, as_examples
from dynuq.training.reward import fit_reward_model
from dynuq.transitions import Transitions


@for_training()
def from_function(
    function: DynamicsFunction,
    data: Transitions,
    *,
    task: str | Task | None = None,
    name: str | None = None,
    dtype: torch.dtype | None = None,
    device: torch.device | str = "cpu",
) -> Model:
    """Give a model that dynuq did not train the report, the planners and the model environments.

    Args:
        function: Takes tensors `obs` [B, O] and `action` [B, A], in the data's units. It returns the mean and
            the variance of the observation's change, each [E, B, O] for E members, or [B, O] for one. The
            variance may be None.
        data: Gives the Task and the scale of each column. A reward or an ending that the Task lacks is
            learned from it. Use the function's training data.
        task: Replaces the Task that came with the data.
        name: What tables call the model. By default it is the function's name.
        dtype: Of the tensors that the function gets. By default it is torch's default.
        device: Of the tensors that the function gets.
    """
    if not callable(function) or not isinstance(data, Transitions):
        raise InputError("from_function takes a function (obs, action) -> (mean, variance), and Transitions.")
    declared = choose_features(data, task, "state").task
    warn_of_bad_readings(data.bad_readings(), "the data", declared)
    data = data.sound()
    features = Features.choose(data, settle([data], declared, task), "state")
    target_std = Whitening.fit(as_examples(features, data.with_known_next())).targets.std[0, 0]
    name = name or getattr(function, "__name__", type(function).__name__).strip("<>")
    model = FunctionModel(features, function, target_std, dtype or torch.get_default_dtype(), name).to(device)
    model.sample_rows = Rows.sample(data.with_known_next())
    with torch.no_grad():
        model.config["members"] = len(model.predict(data.observations[:3], data.actions[:3]).members.mean)
    config = with_lengths(Config(device="cpu"), len(data), len(data))
    model.reward_model = fit_reward_model(model, data, data, config)
    return model.to(device)
