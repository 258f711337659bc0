"""Every training setting, declared once for `fit`, the command line and `config.toml`. Needs no torch."""

# ruff: noqa: RUF009 (`_setting` makes a field)

from dataclasses import dataclass, field, fields
from typing import Annotated, Any, Literal

from pydantic import Field

from dynuq._support.references import Reference
from dynuq._support.validation import Count, Natural, NonNegative, Positive, Share, check_fields, checked
from dynuq.errors import InputError


def _setting(default: Any, help: str) -> Any:
    return field(default=default, metadata={"help": help})


@dataclass(frozen=True)
class Config:
    """The defaults are the `default` preset.

    Attributes:
        preset: Its name. Some of its settings follow only once the data's size is known.
        given: The names of the settings that the user chose, which nothing else may change.
    """

    target: str = _setting("state", "What to predict the change of: state, object, or columns such as 2,3.")
    loss: str | Reference = _setting(
        "beta-nll", "nll, beta-nll, beta-nll:0.25, mm, mse, mm-unbiased, faithful, crps, or module:function."
    )
    beta: Share | None = _setting(0.5, "β of beta-nll, from 0 to 1.")
    members: Count = _setting(4, "Networks in the ensemble.")
    head: str = _setting("gaussian", "What each member predicts: gaussian, student-t or mixture.")
    network: str | Reference | None = _setting(
        None, "module:factory for a network of your own, in place of the built-in one."
    )
    prior: str | Reference | None = _setting(
        None, "module:function of known physics. The network learns what it leaves."
    )
    history: Annotated[Natural, Field(le=1000)] | None = _setting(None, "Earlier steps that the model sees.")
    unroll: Annotated[Natural, Field(le=10_000)] | None = _setting(
        None, "Afterwards, train on so many steps of the model's own predictions."
    )
    linear: bool | None = _setting(None, "Fit a linear path first. The network learns what it leaves.")
    cubic: bool | None = _setting(None, "A linear path that also has the observation's squares and cubes.")
    search: bool | None = _setting(
        None, "Choose those of history, unroll, linear and cubic that are left out, by free runs."
    )
    layers: Count = _setting(3, "Hidden layers.")
    width: Count = _setting(128, "Units in each hidden layer.")
    activation: str = _setting("relu", "relu, silu or tanh.")
    initialization: Literal["torch", "xavier", "lecun"] = _setting(
        "torch", "Of the weights: torch (as its Linear layer), xavier or lecun."
    )
    epochs: Annotated[Count, Field(le=10**9)] | None = _setting(
        None, "Passes over the data. Left out, it follows from the data's size."
    )
    effort: Annotated[Positive, Field(le=10**6)] = _setting(
        1.0, "Multiplies the epochs that follow from the data's size."
    )
    batch_size: Count = _setting(256, "Rows that each member sees in a step.")
    drop_last: bool = _setting(False, "Leave out an epoch's last, short batch. Otherwise it is filled up.")
    optimizer: Literal["adam", "soap"] = _setting(
        "adam", "adam, or soap, whose steps take longer and go much further where inputs are nearly alike."
    )
    learning_rate: Positive = _setting(1e-2, "The learning rate, at the schedule's peak.")
    schedule: Literal["cosine", "constant"] = _setting("cosine", "cosine (with a warm-up) or constant.")
    weight_decay: NonNegative = _setting(0.0, "Decoupled weight decay, as in AdamW.")
    dropout: Annotated[Share, Field(le=0.95)] = _setting(
        0.0, "Share of the hidden units that each row loses."
    )
    clip: NonNegative = _setting(1.0, "Largest gradient norm of each member; 0 turns clipping off.")
    bootstrap: bool = _setting(False, "Give each member its own fixed resample of the rows.")
    robust: bool = _setting(
        True, "Leave out bad readings, and let no few rows decide which weights are kept."
    )
    physics: bool = _setting(
        True, "Use the symmetries, scales and so on that the Task states or the data shows."
    )
    patience: Natural = _setting(
        0, "Stop a member after so many epochs without a better score; 0 never does."
    )
    validate_every: Count | None = _setting(
        None, "Epochs between validations. Left out, it follows from the data's size."
    )
    calibrate: bool = _setting(
        True, "Recalibrate on the validation data. compare, sweep and learn do so only if asked."
    )
    split: tuple[float, ...] = _setting((70.0, 15.0, 15.0), "Shares for training, validation and test.")
    device: str = _setting("auto", "auto, cpu, cuda or cuda:N. auto takes a GPU if there is one.")
    precision: Literal["auto", "fp32", "bf16"] = _setting("auto", "auto, fp32 or bf16.")
    fast: bool = _setting(True, "Train the built-in network by the tuned step. Otherwise the plain one does.")
    cuda_graph: bool = _setting(False, "Replay each step as a CUDA graph. Not yet tried on a GPU.")
    seed: Natural = _setting(0, "Decides the split, the initial weights and the order of rows.")

    preset: str = field(default="default", compare=False)
    given: frozenset[str] = field(default=frozenset(), compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "split", _shares(self.split))
        check_fields(self)

    @property
    def loss_spelling(self) -> str:
        """The loss as `--loss` takes it, β included."""
        return f"{self.loss}:{self.beta:g}" if self.loss == "beta-nll" else self.loss

    @property
    def discovers(self) -> bool:
        """Whether `discover` adds to the Task. A paper's recipe knows only what the paper knew."""
        return self.physics and not self.preset.startswith("paper")

    def stored(self) -> dict[str, Any]:
        """As JSON values. A loss that was given as a function is "custom", and its name is beside it.

        Settings of sequences are left out unless given, since stored sweeps are recognised by these values.
        """
        plain = {
            name: str(value) if isinstance(value, str) else value
            for name, value in vars(self).items()
            if name in SETTINGS and (value is not None or name not in OF_SEQUENCES)
        }
        if isinstance(self.loss, Reference) and not self.loss.by_name:
            plain |= {"loss": CUSTOM, "loss_function": plain["loss"]}
        return plain | {"split": list(self.split)}


CUSTOM = "custom"
SETTINGS = {setting.name: setting for setting in fields(Config) if "help" in setting.metadata}

PER_MEMBER_SETTINGS = ("loss", "beta", "learning_rate", "seed")
"""Those in which ensembles may differ, and still train as one batch."""
SEARCHED = ("history", "unroll", "linear", "cubic")
OF_SEQUENCES = (*SEARCHED, "search", "prior")
"""Those that a regression does not have."""
RUNTIME_SETTINGS = ("device", "fast", "cuda_graph")
"""Those that say how the same training is computed. A resumed run may change them."""


def _shares(split: Any) -> tuple[float, ...]:
    try:
        shares = split.split(",") if isinstance(split, str) else [*split]
        return checked("split", shares, tuple[Positive, Positive, NonNegative])
    except (TypeError, InputError):
        raise InputError(
            f"split must be three shares, such as 70,15,15, of which only the last may be 0; got {split!r}."
        ) from None
