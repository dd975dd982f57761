"""Models of real graphs: the VGAE that weights OAR's samples, and the generator that fills explanations for DSE."""

from ._generator import EdgeGenerator, fit_generator
from ._scorer import OODScorer, fit_ood
