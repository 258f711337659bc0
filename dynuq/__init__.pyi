from . import (
    agents as agents,
    distributions as distributions,
    envs as envs,
    evaluation as evaluation,
    formats as formats,
    losses as losses,
    regression as regression,
)
from ._version import __version__ as __version__
from .collectors import collect as collect
from .discovery.discover import discover as discover
from .distributions import Prediction as Prediction
from .errors import (
    DataWarning as DataWarning,
    DivergenceError as DivergenceError,
    DivergenceWarning as DivergenceWarning,
    InputError as InputError,
)
from .evaluation import evaluate as evaluate
from .evaluation.monitoring.monitor import Monitor as Monitor
from .jobs.runs.compare import compare as compare
from .jobs.runs.evaluate import make_report as make_report
from .jobs.runs.folder import load_run as load_run, save_run as save_run
from .jobs.sweep.run import sweep as sweep
from .models.base import Model as Model
from .models.dynamics import DynamicsModel as DynamicsModel
from .models.simulation.simulate import Simulation as Simulation
from .physics import Mirror as Mirror, Physics as Physics, Scale as Scale
from .report.report import Report as Report
from .task import Space as Space, Task as Task
from .training.adaptation.adapt import adapt as adapt
from .training.calibration.calibrate import calibrate as calibrate
from .training.distillation.distill import distill as distill
from .training.fit import fit as fit
from .training.from_function import from_function as from_function
from .transitions import Transitions as Transitions
