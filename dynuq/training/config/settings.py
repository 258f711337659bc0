"""Every training setting, declared once for `fit`, the command line and `config.toml`. Needs no torch."""

import math
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import Any, get_args

from dynuq._support.references import Reference
from dynuq.errors import InputError, unknown


def _setting(default: Any, help: str, **rules: Any) -> Any:
    return field(default=default, metadata={"help": help, **rules})


@dataclass(frozen=True)
class Config:
    """The defaults are the `default` preset."""

    target: str = _setting("state", "What to predict the change of: state, object, or columns such as 2,3.")
    loss: str = _setting(
        "beta-nll", "nll, beta-nll, beta-nll:0.25, mm, mse, mm-unbiased, faithful, crps, or module:function."
    )
    beta: float | None = _setting(0.5, "β of beta-nll, from 0 to 1.", least=0, most=1)
    members: int = _setting(4, "Networks in the ensemble.", least=1)
    head: str = _setting("gaussian", "What each member predicts: gaussian, student-t or mixture.")
    network: str | None = _setting(
        None, "module:factory for a network of your own, in place of the built-in one."
    )
    prior: str | None = _setting(None, "module:function of known physics. The network learns what it leaves.")
    history: int | None = _setting(None, "Earlier steps that the model sees.", least=0, most=1000)
    unroll: int | None = _setting(
        None, "Afterwards, train on so many steps of the model's own predictions.", least=0, most=10_000
    )
    linear: bool | None = _setting(None, "Fit a linear path first. The network learns what it leaves.")
    cubic: bool | None = _setting(None, "A linear path that also has the observation's squares and cubes.")
    search: bool | None = _setting(
        None, "Choose those of history, unroll, linear and cubic that are left out, by free runs."
    )
    layers: int = _setting(3, "Hidden layers.", least=1)
    width: int = _setting(128, "Units in each hidden layer.", least=1)
    activation: str = _setting("relu", "relu, silu or tanh.")
    initialization: str = _setting(
        "torch",
        "Of the weights: torch (as its Linear layer), xavier or lecun.",
        choices=("torch", "xavier", "lecun"),
    )
    epochs: int | None = _setting(
        None, "Passes over the data. Left out, it follows from the data's size.", least=1, most=10**9
    )
    effort: float = _setting(
        1.0, "Multiplies the epochs that follow from the data's size.", above=0, most=10**6
    )
    batch_size: int = _setting(256, "Rows that each member sees in a step.", least=1)
    drop_last: bool = _setting(False, "Leave out an epoch's last, short batch. Otherwise it is filled up.")
    learning_rate: float = _setting(1e-2, "Adam's learning rate, at the schedule's peak.", above=0)
    schedule: str = _setting("cosine", "cosine (with a warm-up) or constant.", choices=("cosine", "constant"))
    weight_decay: float = _setting(0.0, "Decoupled weight decay, as in AdamW.", least=0)
    dropout: float = _setting(0.0, "Share of the hidden units that each row loses.", least=0, most=0.95)
    clip: float = _setting(1.0, "Largest gradient norm of each member; 0 turns clipping off.", least=0)
    bootstrap: bool = _setting(False, "Give each member its own fixed resample of the rows.")
    robust: bool = _setting(
        True, "Leave out bad readings, and let no few rows decide which weights are kept."
    )
    physics: bool = _setting(True, "Use the symmetries, scales and so on that the Task states.")
    patience: int = _setting(
        0, "Stop a member after so many epochs without a better score; 0 never does.", least=0
    )
    validate_every: int | None = _setting(
        None, "Epochs between validations. Left out, it follows from the data's size.", least=1
    )
    calibrate: bool = _setting(
        True, "Recalibrate on the validation data. compare, sweep and learn do so only if asked."
    )
    split: tuple[float, ...] = _setting((70.0, 15.0, 15.0), "Shares for training, validation and test.")
    device: str = _setting("auto", "auto, cpu, cuda or cuda:N. auto takes a GPU if there is one.")
    precision: str = _setting("auto", "auto, fp32 or bf16.", choices=("auto", "fp32", "bf16"))
    fast: bool = _setting(True, "Train the built-in network by the tuned step. Otherwise the plain one does.")
    cuda_graph: bool = _setting(False, "Replay each step as a CUDA graph. Not yet tried on a GPU.")
    seed: int = _setting(0, "Decides the split, the initial weights and the order of rows.", least=0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "split", _shares(self.split))
        for setting in fields(self):
            value, kinds = getattr(self, setting.name), get_args(setting.type) or (setting.type,)
            if setting.name != "split" and not (value is None and type(None) in kinds):
                object.__setattr__(
                    self, setting.name, _checked(setting.name, value, kinds[0], **setting.metadata)
                )

    @property
    def loss_spelling(self) -> str:
        """The loss as `--loss` takes it, β included."""
        return f"{self.loss}:{self.beta:g}" if self.loss == "beta-nll" else self.loss

    def stored(self) -> dict[str, Any]:
        """As JSON values. A loss that was given as a function is "custom", and its name is beside it.

        Settings of sequences are left out unless given, since stored sweeps are recognised by these values.
        """
        plain = {name: str(value) if isinstance(value, str) else value for name, value in vars(self).items()}
        plain = {
            name: value for name, value in plain.items() if value is not None or name not in OF_SEQUENCES
        }
        if isinstance(self.loss, Reference) and not self.loss.by_name:
            plain |= {"loss": CUSTOM, "loss_function": plain["loss"]}
        return plain | {"split": list(self.split)}


CUSTOM = "custom"
SETTINGS = [setting.name for setting in fields(Config)]

PER_MEMBER_SETTINGS = ("loss", "beta", "learning_rate", "seed")
"""Those in which ensembles may differ, and still train as one batch."""
SEARCHED = ("history", "unroll", "linear", "cubic")
OF_SEQUENCES = (*SEARCHED, "search", "prior")
"""Those that a regression does not have."""
RUNTIME_SETTINGS = ("device", "fast", "cuda_graph")
"""Those that say how the same training is computed. A resumed run may change them."""

_KINDS = {
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    str: (str, "text"),
    bool: (bool, "true or false"),
}


def _checked(name: str, value: Any, kind: Any, **rules: Any) -> Any:
    accepted, in_words = _KINDS[kind]
    if not isinstance(value, accepted) or isinstance(value, bool) != (kind is bool):
        raise InputError(f"{name} must be {in_words}; got {value!r}.")
    value = value if isinstance(value, Reference) else kind(value)
    if "choices" in rules and value not in rules["choices"]:
        raise unknown(name, value, rules["choices"])
    if "most" in rules and not (least := rules.get("least", 0)) <= value <= rules["most"]:
        raise InputError(f"{name} must be between {least} and {rules['most']:,}; got {value}.")
    if "least" in rules and not rules["least"] <= value < math.inf:
        raise InputError(f"{name} must be at least {rules['least']}, and finite; got {value}.")
    if "above" in rules and not rules["above"] < value < math.inf:
        raise InputError(f"{name} must be above {rules['above']}, and finite; got {value}.")
    return value


def _shares(split: Any) -> tuple[float, ...]:
    try:
        shares = tuple(map(float, split.split(",") if isinstance(split, str) else split))
    except (TypeError, ValueError):
        shares = ()
    if len(shares) != 3 or not all(0 <= share < math.inf for share in shares) or 0 in shares[:2]:
        raise InputError(
            f"split must be three shares, such as 70,15,15, of which only the last may be 0; got {split!r}."
        )
    return shares
