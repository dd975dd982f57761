"""Seeds that train each in a Trainer of its own, and the folder that keeps them."""

from ._folder import SeedFolder
from ._folds import read_folds
from ._jobs import train_seeds
from ._recipe import Fitted, Recipe, Variant
from ._record import fold_recorder, recorder
from ._run import ONE_AT_A_TIME, SeedRun, check_one_device, fit_quietly
