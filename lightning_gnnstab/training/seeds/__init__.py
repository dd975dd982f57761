"""Seeds that train each in a Trainer of its own, and the folder that keeps them."""

from ._folder import SeedFolder, train_missing
from ._folds import read_folds
from ._recipe import Fitted, Recipe, Variant
from ._run import SeedRun, check_one_device, fit_quietly
