"""Pyomo blocks for distributionally and adversarially robust optimisation."""

from pyomo_dro.backends import LicenceLimitError, SolverUnavailableError
from pyomo_dro.blocks.ambiguity import AmbiguityBlockData
from pyomo_dro.blocks.ball import WassersteinBallBlock
from pyomo_dro.blocks.chance import ChanceConstraintBlock
from pyomo_dro.blocks.dc import DCNormConstraintBlock
from pyomo_dro.blocks.declaration import declare_block
from pyomo_dro.blocks.intersection import IntersectionBallBlock
from pyomo_dro.blocks.margin_loss import (
    AdversarialHingeLossBlock,
    AdversarialLogLossBlock,
    AdversarialLossBlock,
    AdversarialSmoothHingeLossBlock,
)
from pyomo_dro.blocks.max_affine import CVaRLossBlock, MaxAffineLossBlock, SumLossBlock
from pyomo_dro.blocks.norm import NormBlock
from pyomo_dro.blocks.regression import (
    AdversarialAbsoluteLossBlock,
    AdversarialEpsilonInsensitiveLossBlock,
    AdversarialHuberLossBlock,
    AdversarialPinballLossBlock,
)
from pyomo_dro.blocks.regularized import RegularizedAdversarialBlock, SinkhornBallBlock
from pyomo_dro.errors import NotConvexError, UnsupportedModelError
from pyomo_dro.formulations.inner_duals import inner_lp_dual, inner_sdp_dual
from pyomo_dro.loss_check import check_margin_loss
from pyomo_dro.maths.alignment import match_classes, mixture
from pyomo_dro.maths.centers import wasserstein_distance
from pyomo_dro.maths.losses import HingeLoss, LogLoss, MarginLoss, SmoothHingeLoss
from pyomo_dro.maths.metric import Metric
from pyomo_dro.maths.polyhedron import Polyhedron
from pyomo_dro.maths.sample import Sample
from pyomo_dro.plugin import DroSolver
from pyomo_dro.plugin.comparison import compare_solvers
from pyomo_dro.plugin.files import export
from pyomo_dro.program import RowGenerator, Separation
from pyomo_dro.radii import finite_sample_radii, finite_sample_radius

__all__ = [
    "AdversarialAbsoluteLossBlock",
    "AdversarialEpsilonInsensitiveLossBlock",
    "AdversarialHingeLossBlock",
    "AdversarialHuberLossBlock",
    "AdversarialLogLossBlock",
    "AdversarialLossBlock",
    "AdversarialPinballLossBlock",
    "AdversarialSmoothHingeLossBlock",
    "AmbiguityBlockData",
    "CVaRLossBlock",
    "ChanceConstraintBlock",
    "DCNormConstraintBlock",
    "DroSolver",
    "HingeLoss",
    "IntersectionBallBlock",
    "LicenceLimitError",
    "LogLoss",
    "MarginLoss",
    "MaxAffineLossBlock",
    "Metric",
    "NormBlock",
    "NotConvexError",
    "Polyhedron",
    "RegularizedAdversarialBlock",
    "RowGenerator",
    "Sample",
    "Separation",
    "SinkhornBallBlock",
    "SmoothHingeLoss",
    "SolverUnavailableError",
    "SumLossBlock",
    "UnsupportedModelError",
    "WassersteinBallBlock",
    "check_margin_loss",
    "compare_solvers",
    "declare_block",
    "export",
    "finite_sample_radii",
    "finite_sample_radius",
    "inner_lp_dual",
    "inner_sdp_dual",
    "match_classes",
    "mixture",
    "wasserstein_distance",
]
