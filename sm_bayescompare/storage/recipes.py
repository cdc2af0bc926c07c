"""The schema of a recipe: the models and the arguments from which a result can be computed again."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
lazy from scipy import sparse

from ..averaging.search_result import SearchResult
from ..classical.sandwich import Sandwich
from ..data.design import Design
from ..data.formulas.formula import Formula
from ..data.formulas.formula_regressors import FormulaRegressors
from ..data.formulas.snapshot import FrozenFunction
from ..data.frame import to_frame
from ..error_structures.base import ErrorStructure
from ..error_structures.box_cox.structure import BoxCox, BoxCoxErrors
from ..error_structures.combined import Combined
from ..error_structures.custom import Custom
from ..error_structures.parameters import Beta
from ..error_structures.spatial.weights import SpatialWeights
from ..glm.likelihood import GLMLikelihood
from ..glm.response import GLMResponse
from ..hypotheses.hypothesis import Hypothesis
from ..inference.likelihood import GaussianLikelihood, Likelihood
from ..inference.specification import Specification
from ..numerics.arrays import Array
from ..numerics.polytope import Polytope
from ..priors.base import Prior
from ..priors.model_priors import ModelPrior
from ..robust.likelihood import SandwichLikelihood
from ..student_t.likelihood import StudentLikelihood
from . import datasets, designs, plain, variables
from .codec import is_plain
from .plain import Builders, Entry
from .plain_sandwich import PlainSandwichLikelihood

# The keys of a "glm_response" entry after its family, in the order of the class's arguments.
GLM_FIELDS = ("alpha", "offset", "exposure", "trials", "seed", "aliases")


def is_package_class(cls: type) -> bool:
    """Whether this package defines `cls`."""
    return cls.__module__.partition(".")[0] == __name__.partition(".")[0]


class RecipeDescriber:
    """Converts the objects of one file to entries. An object that is shared stays shared."""

    def __init__(self) -> None:
        self._entries: dict[Any, tuple[Entry, Any]] = {}
        self._datasets: dict[Design, Entry] = {}
        self._input_names: set[str] = set()  # the columns that new data may need

    def describe(self, value: Any, design: Design | None = None, name: str = "argument") -> Any:
        """Return `value` as plain data.

        Its formulas and error structures are evaluated on `design`. If it cannot be saved, it is
        to be supplied on loading as the variable `name`.
        """
        if type(value) in (list, tuple):
            return type(value)(self.describe(item, design, name) for item in value)
        if isinstance(value, Mapping):
            return {key: self.describe(item, design, str(key)) for key, item in value.items()}
        if isinstance(value, str):
            return str(value)
        if is_plain(value):
            return value
        key = id(value), design if isinstance(value, Formula | ErrorStructure) else None
        if key not in self._entries:
            self._entries[key] = self._describe_object(value, design, name), value
        return self._entries[key][0]

    def _describe_object(self, value: Any, design: Design | None, name: str) -> Entry:
        match value:
            case _ if hasattr(type(value), "_describe_recipe"):
                return value._describe_recipe(self)
            case Specification():
                return self._describe_specification(value)
            case Design():
                self._datasets[value] = datasets.describe_dataset(value)
                self._add_inputs(value.regressors)
                return designs.describe_design(value, self._datasets[value])
            case Formula() if design is not None:
                regressors = FormulaRegressors(value, design.dataset)
                regressors.build_matrix(np.isin(np.arange(len(design.dataset)), design.rows))
                self._add_inputs(regressors)
                return designs.describe_formula(regressors, design, self._get_dataset(design))
            case BoxCoxErrors():
                fields = {"cov": value.cov, "response": value.response}
                return Entry("box_cox", **self.describe(fields, design))
            case ErrorStructure() if design is not None:
                return self._describe_structure(value, design)
            case Hypothesis():
                regions = self.describe({"pieces": value.polytopes, "anchors": value.centering})
                return Entry(
                    "hypothesis", text=value.text, rows=value.rows, values=value.values, **regions
                )
            case Polytope():
                return Entry("inequalities", rows=value.rows, bounds=value.bounds)
            case GaussianLikelihood():
                return Entry("gaussian")
            case GLMLikelihood():
                return Entry("glm", is_quasi=value.is_quasi)
            case StudentLikelihood():
                return Entry("student_t")
            case SandwichLikelihood(sandwich=sandwich):
                options = {"cov_kwds": self.describe(sandwich.options), "use_t": sandwich.use_t}
                tag = "robust" if isinstance(value, PlainSandwichLikelihood) else "bias_reduced"
                return Entry(tag, cov_type=sandwich.cov_type, clusters=sandwich.clusters, **options)
            case SearchResult():
                return _describe_search_result(value)
            case FrozenFunction(function=_Submatrix() as submatrix):
                return self._describe_object(submatrix, design, name)
            case _Submatrix():
                # An array with an entry for each row of the data would include the unused rows.
                function = variables.describe_variable(name, value.function, value.row_count - 1)
                return Entry(
                    "submatrix", function=function, rows=value.rows, row_count=value.row_count
                )
            case np.random.Generator():
                return Entry("generator", state=value.bit_generator.state)
            case Prior() | ModelPrior() | Beta() | BoxCox():
                return _describe_instance(value, lambda item, name: self.describe(item, name=name))
        return variables.describe_variable(name, value)

    def _get_dataset(self, design: Design) -> Entry:
        self.describe(design)
        return self._datasets[design]

    def _add_inputs(self, regressors: Any) -> None:
        self._input_names.update(regressors.regressor_inputs)
        if regressors.lagged_response:
            self._input_names.update(regressors.response_inputs)

    def _describe_specification(self, specification: Specification) -> Entry:
        design = specification.design
        fields = {
            "design": design,
            "cov": specification.bound_errors.structure,
            "prior": specification.prior,
            "hypotheses": specification.hypotheses,
            "likelihood": specification.likelihood,
            "restricts": specification.parent,
            "name": specification.name,
        }
        return Entry("specification", **self.describe(fields, design))

    def _describe_structure(self, structure: ErrorStructure, design: Design) -> Entry:
        """Restrict what the structure reads by row to the rows used."""
        if isinstance(structure, Combined):
            return _describe_instance(structure, lambda parts, _: self.describe(parts, design))
        dataset, names = design.dataset, structure.column_names
        # A formula is saved as evaluated terms, without the columns it reads.
        if any(isinstance(value, Formula) for value in vars(structure).values()):
            names = getattr(structure, "group_names", ())
        for name in names:
            self._input_names.add(name)
            datasets.add_column(self._get_dataset(design), design, name)

        def describe_field(value: Any, name: str) -> Any:
            if isinstance(value, SpatialWeights):
                return _describe_spatial_weights(value, design)
            if isinstance(structure, Custom) and value is structure.function:
                if design.nobs < len(dataset):
                    value = _Submatrix(value, design.rows, len(dataset))
            elif isinstance(value, pd.Series) or _is_column(value, len(dataset)):
                column = datasets.select_values(dataset.read_argument(value, name), design.rows)
                assert column is not None
                if not isinstance(value, pd.Series):
                    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
                self._input_names.add(str(value.name))
                return column.set_axis(self._get_dataset(design).fields["index"]).rename(value.name)
            elif isinstance(value, np.ndarray) and value.shape == (len(dataset), len(dataset)):
                return value[np.ix_(design.rows, design.rows)]
            return self.describe(value, design, name)

        if isinstance(structure, GLMResponse):
            fields = {name: describe_field(getattr(structure, name), name) for name in GLM_FIELDS}
            return Entry("glm_response", family=structure.name, **fields)
        return _describe_instance(structure, describe_field)

    def describe_new_data(self, data: Any, other_names: list[str]) -> Any:
        """Return new data with only `other_names` and the columns that the models so far read."""
        names = self._input_names | set(other_names)
        for design in self._datasets:
            names.update(filter(None, self._datasets[design].fields["source_names"]))
            names.update((design.dataset.weight_source or ())[:1])
        is_record = getattr(getattr(data, "dtype", None), "names", None)
        is_row = isinstance(data, pd.Series) and not names.isdisjoint(map(str, data.index))
        if not (is_record or is_row or isinstance(data, Mapping | pd.DataFrame)):
            return self.describe(data, name="data")
        frame = to_frame(data)
        if not isinstance(frame.columns, pd.RangeIndex):
            frame = frame.loc[:, [str(name) in names for name in frame.columns]]
        return frame.apply(plain.remove_unused_levels) if frame.size else frame


def _is_column(value: Any, row_count: int) -> bool:
    is_sequence = isinstance(value, list | tuple) or getattr(value, "ndim", None) == 1
    return (is_sequence or hasattr(value, "to_pandas")) and len(value) == row_count


def _describe_instance(value: Any, describe_field: Any) -> Entry:
    """Describe a public class by its constructor's arguments, and the user's by its attributes."""
    if not is_package_class(type(value)):
        return variables.describe_user_object(value, describe_field)
    names = [field.name for field in dataclasses.fields(value) if field.init]
    arguments = {name: describe_field(getattr(value, name), name) for name in names}
    return Entry("public", name=type(value).__name__, arguments=arguments)


@dataclasses.dataclass(frozen=True, eq=False)
class _Submatrix:
    """A Custom structure's function, on the `rows` used of the data's `row_count` rows."""

    function: Any
    rows: Array
    row_count: int

    def __call__(self, parameters: Array) -> Array:
        matrix = np.asarray(self.function(parameters))
        return matrix[np.ix_(self.rows, self.rows)] if len(matrix) == self.row_count else matrix


def _describe_spatial_weights(weights: SpatialWeights, design: Design) -> Entry:
    """Describe W among the rows used, in their order."""
    sample = weights.select_sample(design)
    arrays = {"values": sample.w.data, "columns": sample.w.indices, "starts": sample.w.indptr}
    return Entry(
        "spatial_weights", **arrays, links=weights.link_count, omitted=sample.omitted_count
    )


def _build_spatial_weights(
    values: Array, columns: Array, starts: Array, links: int, omitted: int
) -> SpatialWeights:
    matrix = sparse.csr_array((values, columns, starts), shape=(len(starts) - 1,) * 2, copy=True)
    matrix.check_format()
    return SpatialWeights(matrix, None, links, omitted)


def _describe_search_result(result: SearchResult) -> Entry:
    return Entry(
        "search_result",
        method=result.method,
        groups=result.groups,
        models=result.model_count,
        converged=result.converged,
        log_odds=result.log_odds,
        mcse=result.mcse,
        sizes=result.size_probabilities,
        shares=result.inclusion_probabilities,
        pairs=result.pair_probabilities,
        mean=result.mean,
        covariance=result.covariance,
        infinite=result.has_infinite_variance,
        structure_probabilities=result.structure_probabilities,
        structure_mcse=result.structure_mcse,
        integration_error=result.integration_error,
        top=result.top_models,
        top_log_probabilities=result.top_log_probabilities,
        sample=result.sampled_models,
        sample_weights=result.sample_weights,
        exact_share=result.exact_probability,
        error_bound=result.error_bound,
        log_threshold=result.log_threshold,
        sample_sigma2=result.sample_sigma2,
        sample_structures=result.sample_structure_indices,
        sample_errors=result.sample_error_parameters,
    )


def build_search_result(**saved: Any) -> SearchResult:
    """Return what a search of the subsets found. Format 1 has no keys for skipped models."""
    return SearchResult(
        method=saved["method"],
        groups=saved["groups"],
        model_count=saved["models"],
        converged=saved["converged"],
        log_odds=saved["log_odds"],
        mcse=saved["mcse"],
        size_probabilities=saved["sizes"],
        inclusion_probabilities=saved["shares"],
        pair_probabilities=saved["pairs"],
        mean=saved["mean"],
        covariance=saved["covariance"],
        has_infinite_variance=saved.get("infinite", False),
        structure_probabilities=saved["structure_probabilities"],
        structure_mcse=saved["structure_mcse"],
        integration_error=saved["integration_error"],
        top_models=saved["top"],
        top_log_probabilities=saved["top_log_probabilities"],
        sampled_models=saved["sample"],
        sample_weights=saved["sample_weights"],
        exact_probability=saved["exact_share"],
        error_bound=saved.get("error_bound", 0.0 if saved["method"] == "enumerate" else np.nan),
        log_threshold=saved.get("log_threshold", -np.inf),
        sample_sigma2=saved["sample_sigma2"],
        sample_structure_indices=saved["sample_structures"],
        sample_error_parameters=saved["sample_errors"],
    )


def _build_specification(
    design: Design,
    cov: Any,
    prior: Any,
    hypotheses: Any,
    likelihood: Likelihood,
    restricts: Any,
    name: Any,
) -> Specification:
    bound_errors = restricts.bound_errors if restricts else cov.bind(design)
    return Specification(bound_errors, prior, hypotheses, likelihood, parent=restricts, name=name)


def _build_generator(state: dict[str, Any]) -> np.random.Generator:
    bit_generator = getattr(np.random, state["bit_generator"])()
    bit_generator.state = state
    return np.random.Generator(bit_generator)


def create_builders(supplied: Mapping[str, Any]) -> Builders:
    """Return the builders of every tag below results, given the `variables` argument of `load`."""
    return {
        **plain.BUILDERS,
        **datasets.BUILDERS,
        **designs.BUILDERS,
        **variables.create_builders(supplied),
        "specification": _build_specification,
        "hypothesis": lambda text, rows, values, pieces, anchors: Hypothesis(
            text, rows, values, pieces, anchors
        ),
        "inequalities": lambda rows, bounds: Polytope(rows, bounds),
        "box_cox": lambda cov, response: BoxCoxErrors(cov, response),
        "spatial_weights": _build_spatial_weights,
        "gaussian": GaussianLikelihood,
        "student_t": StudentLikelihood,
        "glm": lambda is_quasi: GLMLikelihood(is_quasi),
        "glm_response": lambda family, **fields: GLMResponse(
            family, *(fields[name] for name in GLM_FIELDS)
        ),
        "bias_reduced": lambda cov_type, cov_kwds, clusters, use_t: SandwichLikelihood(
            Sandwich(cov_type, cov_kwds, clusters, use_t)
        ),
        "robust": lambda cov_type, cov_kwds, clusters, use_t: PlainSandwichLikelihood(
            Sandwich(cov_type, cov_kwds, clusters, use_t)
        ),
        "search_result": build_search_result,
        "submatrix": lambda function, rows, row_count: _Submatrix(
            FrozenFunction(function), rows, row_count
        ),
        "generator": _build_generator,
    }
