"""Bayesian model comparison for regression, in the style of statsmodels."""

from .error_structures.arma.structures import AR, ARMA, MA, SeasonalAR
from .error_structures.base import BoundErrorStructure, ErrorStructure
from .error_structures.box_cox.structure import BoxCox
from .error_structures.combined import Combined
from .error_structures.custom import Custom
from .error_structures.future_errors import FutureErrors
from .error_structures.heteroskedastic import Groupwise, Multiplicative
from .error_structures.iid import IID
from .error_structures.parameters import Beta, Parameter
from .error_structures.random_effects.structures import Equicorrelated, RandomEffects
from .error_structures.spatial.structures import SpatialError, SpatialLag
from .exceptions import UndefinedResultError
from .models.functions import compare, power_study, summary_col
from .models.loading import load
from .models.model import BayesianGLSCov, BayesianOLS
from .numerics.factor import RFactor
from .numerics.mixture import Mixture
from .priors.base import BoundPrior, Prior, PriorContext, ScaledPrior
from .priors.g_priors import GFamily, GPrior, HyperG, HyperGN, RobustG, ZellnerSiow
from .priors.informative import Informative
from .priors.model_priors import Bernoulli, BetaBinomial, Dilution, Favoured, Parsimony, Uniform
from .priors.normal_gamma import IndependentNormalGamma, NormalGamma
from .priors.reference import Reference
from .priors.ssvs import SSVS
from .report.summary import Summary
from .results.regression import BayesianGLSCovResults, BayesianOLSResults
from .student_t.errors import StudentT
lazy from .comparison.hpd_regions import Contour
lazy from .conformance import check_error_structure, check_prior
lazy from .models.glm import BayesianGLM
lazy from .results.anova import Anova
lazy from .results.average import ModelAverage
lazy from .results.average_sensitivity import AverageSensitivity
lazy from .results.base import AnalysisResult
lazy from .results.bayes_factor import BayesFactor
lazy from .results.comparison import Comparison, Decision
lazy from .results.conditional import ConditionalBayesFactor
lazy from .results.contrast import Contrast
lazy from .results.criteria import InformationCriteria
lazy from .results.diagnostics import Diagnostics
lazy from .results.effects import MarginalEffects, Ratios
lazy from .results.encompass import Encompassing
lazy from .results.glm import BayesianGLMResults
lazy from .results.glm_predictions import GLMPrediction
lazy from .results.group_effects import RandomEffectEstimates
lazy from .results.hpd import HPDTest
lazy from .results.impacts import Impacts
lazy from .results.pooled_average import PooledAverage
lazy from .results.power import PowerStudy
lazy from .results.predictions import Forecast, Prediction
lazy from .results.probability import Probability
lazy from .results.residual_test import ResidualTest
lazy from .results.score_comparison import ScoreComparison
lazy from .results.scores import Backtest, LeaveOneOut
lazy from .results.sddr import SavageDickey
lazy from .results.sensitivity import Sensitivity
lazy from .results.sequential import Sequential
lazy from .results.side_by_side import SideBySide
lazy from .results.stacked_average import StackedAverage
lazy from .results.subset_average import SubsetAverage
lazy from .results.transformed_predictions import TransformedForecast, TransformedPrediction

__version__ = "0.2.0.dev0"

__all__ = [
    "AR",
    "ARMA",
    "IID",
    "MA",
    "SSVS",
    "AnalysisResult",
    "Anova",
    "AverageSensitivity",
    "Backtest",
    "BayesFactor",
    "BayesianGLM",
    "BayesianGLMResults",
    "BayesianGLSCov",
    "BayesianGLSCovResults",
    "BayesianOLS",
    "BayesianOLSResults",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BoundErrorStructure",
    "BoundPrior",
    "BoxCox",
    "Combined",
    "Comparison",
    "ConditionalBayesFactor",
    "Contour",
    "Contrast",
    "Custom",
    "Decision",
    "Diagnostics",
    "Dilution",
    "Encompassing",
    "Equicorrelated",
    "ErrorStructure",
    "Favoured",
    "Forecast",
    "FutureErrors",
    "GFamily",
    "GLMPrediction",
    "GPrior",
    "Groupwise",
    "HPDTest",
    "HyperG",
    "HyperGN",
    "Impacts",
    "IndependentNormalGamma",
    "InformationCriteria",
    "Informative",
    "LeaveOneOut",
    "MarginalEffects",
    "Mixture",
    "ModelAverage",
    "Multiplicative",
    "NormalGamma",
    "Parameter",
    "Parsimony",
    "PooledAverage",
    "PowerStudy",
    "Prediction",
    "Prior",
    "PriorContext",
    "Probability",
    "RFactor",
    "RandomEffectEstimates",
    "RandomEffects",
    "Ratios",
    "Reference",
    "ResidualTest",
    "RobustG",
    "SavageDickey",
    "ScaledPrior",
    "ScoreComparison",
    "SeasonalAR",
    "Sensitivity",
    "Sequential",
    "SideBySide",
    "SpatialError",
    "SpatialLag",
    "StackedAverage",
    "StudentT",
    "SubsetAverage",
    "Summary",
    "TransformedForecast",
    "TransformedPrediction",
    "UndefinedResultError",
    "Uniform",
    "ZellnerSiow",
    "check_error_structure",
    "check_prior",
    "compare",
    "load",
    "power_study",
    "summary_col",
]
