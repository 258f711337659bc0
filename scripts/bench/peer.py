"""mbrl-lib 0.2.0, set up as its own PETS does. It learns from the same inputs and targets as dynuq.

pip install --no-deps mbrl==0.2.0 && pip install omegaconf hydra-core termcolor tqdm
"""

from importlib.util import find_spec

import numpy as np
import torch

from dynuq.distributions import Gaussian, Prediction
from dynuq.training.config.settings import Config
from dynuq.training.data.examples import Examples

INSTALLED = all(map(find_spec, ("mbrl", "gymnasium")))

PETS = Config(members=5, layers=4, width=200, activation="silu", learning_rate=7.5e-4, weight_decay=3e-5)


class Peer:
    def __init__(self, table: Examples, config: Config, device: torch.device) -> None:
        from mbrl.models import GaussianMLP, ModelTrainer, OneDTransitionRewardModel
        from mbrl.util.replay_buffer import BootstrapIterator

        activation = {"relu": "ReLU", "silu": "SiLU", "tanh": "Tanh"}[config.activation]
        network = GaussianMLP(
            table.inputs.shape[1],
            table.targets.shape[1],
            device,
            num_layers=config.layers,
            ensemble_size=config.members,
            hid_size=config.width,
            propagation_method="random_model",
            activation_fn_cfg={"_target_": f"torch.nn.{activation}"},
        )
        self.model = OneDTransitionRewardModel(network, normalize=True, learned_rewards=False)
        batch = _batch(table)
        self.model.update_normalizer(batch)
        self._batches = BootstrapIterator(batch, config.batch_size, config.members, shuffle_each_epoch=True)
        self._trainer = ModelTrainer(self.model, config.learning_rate, config.weight_decay)

    def epoch(self) -> None:
        """Without validation, which neither side is charged for."""
        self._trainer.train(self._batches, num_epochs=1, evaluate=False, silent=True)

    @torch.no_grad()
    def scores(self, table: Examples) -> tuple[float, float]:
        """RMSE and LL, as dynuq defines them."""
        squares, log_probs = [], []
        for inputs, targets in zip(*(values[:].split(2048) for values in table.columns), strict=True):
            whitened = self.model.input_normalizer.normalize(inputs.float().to(self.model.device))
            mean, log_variance = self.model.model.forward(whitened, use_propagation=False)
            prediction = Prediction(Gaussian(mean.cpu().double(), log_variance.cpu().double().exp()))
            squares.append((targets - prediction.mean).square())
            log_probs.append(prediction.log_prob(targets))
        return torch.cat(squares).mean().sqrt().item(), torch.cat(log_probs).mean().item()


def _batch(table: Examples) -> object:
    """mbrl-lib joins observations and actions into inputs, and takes the observations' change as targets."""
    from mbrl.types import TransitionBatch

    inputs, targets = (values[:].float().numpy() for values in table.columns)
    observations, actions = np.split(inputs, [targets.shape[1]], axis=1)
    zeros = np.zeros(len(inputs), dtype=np.float32)
    return TransitionBatch(observations, actions, observations + targets, zeros, zeros, zeros)
