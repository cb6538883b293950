"""Extraction of the least-squares system of a conditionally Gaussian model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
from pymc.logprob.utils import ParameterValueError
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import CumOp
from scipy import sparse

from gausstwin.core.arrays import Array, Matrix
from gausstwin.core.errors import InputError
from gausstwin.core.tolerances import NOISE_FREE_RTOL
from gausstwin.graph.degree_analysis import count_entries, prove_gaussian
from gausstwin.graph.form_ops import build_form_step, shift_form
from gausstwin.graph.forms import QuadraticForm, concatenate_forms, convert_to_form
from gausstwin.graph.interpreter import GraphInterpreter, Tensor
from gausstwin.graph.model import ModelGraph
from gausstwin.graph.squares import compute_log_normaliser, extract_squares
from gausstwin.graph.terms import CONSTRAINT_SD, DensityTerm
from gausstwin.linalg.systems import LeastSquaresSystem

type Values = Mapping[str, Any]  # arrays by variable name, on the constrained scale

# A cumulative sum gets auxiliary columns above all three limits; below any, dense rows are cheaper.
MAX_DENSE_CUMSUM_LATENT_COUNT = 100
MAX_DENSE_CUMSUM_LENGTH = 8
MAX_DENSE_CUMSUM_COEFFICIENT_COUNT = 40_000
# Likewise a reduction that is broadcast: the latent entries in each of its entries, and its copies.
MAX_DENSE_REDUCTION_LENGTH = 200
MAX_DENSE_BROADCAST_COUNT = 50


class LinearSystemExtractor:
    """Proves once that the model is conditionally Gaussian, then extracts its system on demand.

    Each extraction recomputes only the descendants of the given values. If only sds change, the
    system's matrix is the same object, so a solver can reuse its symbolic factorisation.

    Cumulative sums, broadcast reductions and the states of a scan would make rows dense. They get
    auxiliary columns after those of the variables, which equality constraints define.

    Parameters
    ----------
    graph : ModelGraph
        The model.
    given : collection of str
        The free variables whose values each extraction supplies.
    excluded_terms : collection of str
        Terms to ignore.
    outputs : sequence of tensors
        Further affine graphs that may need auxiliary columns.

    Attributes
    ----------
    column_slices : dict
        The columns of each latent variable.
    latent_count, column_count : int
        The number of columns, without and with the auxiliary ones.
    latent_terms : list of DensityTerm
        The terms that depend on a latent variable.
    """

    def __init__(
        self,
        graph: ModelGraph,
        given: Collection[str] = (),
        excluded_terms: Collection[str] = (),
        outputs: Sequence[Tensor] = (),
    ) -> None:
        self.graph, self.given = graph, tuple(given)
        self._analysis = analysis = prove_gaussian(graph, given, excluded_terms)
        latent_names = analysis.latent_names
        self.latent_terms = [
            term for term in analysis.terms if graph.get_term_dependencies(term) & latent_names
        ]
        constants = [
            term for term in analysis.terms if not graph.get_term_dependencies(term) & latent_names
        ]
        self._given_priors = [term for term in constants if term.name in given]
        self._system_terms = self.latent_terms + [x for x in constants if x.name not in given]

        graphs = [x for term in self.latent_terms for x in term.graphs]
        graphs += filter(self.is_affine, outputs)
        intermediates = [x for x in ancestors(graphs) if x.owner and analysis.compute_degree(x)]
        self._cumsums = [x for x in intermediates if self._is_long_cumsum(x)]
        recurrences = {
            x: each for x, each in graph.recurrences.items() if analysis.compute_degree(x) == 1
        }
        self._definitions = {x: each.updates[x.index] for x, each in recurrences.items()}
        for variable in intermediates:
            for x in self._find_broadcast_reductions(variable):
                self._definitions[x] = graph.copy_graph(x.owner.clone().outputs[x.index])

        names = [name for name in graph.inputs if name in latent_names]
        leaves = [*(graph.inputs[name] for name in names), *self._cumsums, *self._definitions]
        shapes = [graph.get_shape(x) or () for x in leaves]
        offsets = list(accumulate(map(prod, shapes), initial=0))
        slices = [slice(*bounds) for bounds in pairwise(offsets)]
        self.column_slices = dict(zip(names, slices, strict=False))
        self.latent_count, self.column_count = offsets[len(names)], offsets[-1]
        self._cache = graph.constants | {
            x: QuadraticForm.from_columns(shape, columns, self.column_count)
            for x, shape, columns in zip(leaves, shapes, slices, strict=True)
        }
        for state, recurrence in recurrences.items():
            self._cache[recurrence.placeholders[state.index]] = self._cache[state]
        self._interpreters: dict[tuple[Tensor, ...], GraphInterpreter] = {}
        self._last_stack: tuple[list[QuadraticForm], Matrix, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_interpreters": {}}  # these hold closures, and are cheap to rebuild

    def extract_system(self, values: Values) -> tuple[LeastSquaresSystem, float]:
        """Return a system and a constant: the log density is the system's plus the constant.

        The priors of the given variables are excluded, unless they depend on a latent variable.
        """
        residuals, quadratic, constant = [], convert_to_form(0.0), 0.0
        for term in self._system_terms:
            term_residuals, term_quadratic, term_constant = self._evaluate_term(term, values)
            if not np.isfinite(term_constant):
                reason = f"its log density is {term_constant} at all values of the latent variables"
                raise _build_density_error(term, reason)
            residuals += term_residuals
            constant += term_constant
            if term_quadratic:
                quadratic += term_quadratic
        residuals += [(x, np.zeros(x.offset.size)) for x in self._build_constraints(values)]
        sd = np.concatenate([np.zeros(0), *(sd for _, sd in residuals)])
        system = LeastSquaresSystem(
            *self._stack_residuals([residual for residual, _ in residuals]), sd
        )
        if quadratic.blocks:
            from gausstwin.graph.completion import complete_square  # loads Numba

            system, log_constant = complete_square(system, quadratic)
            constant += log_constant
        return system, constant

    def compute_log_prior(self, values: Values) -> float:
        """Return the sum of the terms that the system excludes, with no Jacobian."""
        return sum(self.compute_log_priors(values).values())

    def compute_log_priors(self, values: Values) -> dict[str, float]:
        """Return the terms that the system excludes, by variable."""
        return {term.name: self._evaluate_term(term, values)[2] for term in self._given_priors}

    def compute_omitted_normaliser(self, values: Values) -> float:
        """Return the sum of the log normalisers that PyMC omits from the system's terms."""
        normalisers = (term.omitted_normaliser for term in self._system_terms)
        return sum(float(np.sum(self._evaluate_graph(x, values))) for x in normalisers)

    def is_affine(self, variable: Tensor) -> bool:
        """Whether a graph is affine in the latent variables."""
        variable = self.graph.copy_graph(variable)
        is_deterministic = self.graph.get_dependencies(variable).issubset(self.graph.inputs)
        return is_deterministic and self._analysis.compute_degree(variable) <= 1

    def extract_affine_map(self, variable: Tensor, values: Values) -> tuple[Matrix, Array]:
        """Return an affine graph's matrix, with a row per entry, and its offset, in its shape."""
        form = convert_to_form(self._evaluate_graph(variable, values))
        return form.get_linear_coefficients(self.column_count), form.offset

    def _evaluate_graph(self, variable: Tensor, values: Values) -> Any:
        """Return a `QuadraticForm` if the graph depends on a latent variable, or else an array."""
        return self._evaluate_graphs((self.graph.copy_graph(variable),), values)[0]

    def _evaluate_graphs(self, outputs: tuple[Tensor, ...], values: Values) -> list[Any]:
        inputs = {self.graph.inputs[name]: values[name] for name in self.given}
        if outputs not in self._interpreters:
            self._interpreters[outputs] = GraphInterpreter(
                outputs, inputs, self._cache, build_form_step
            )
        return self._interpreters[outputs](inputs)

    def _evaluate_term(
        self, term: DensityTerm, values: Values
    ) -> tuple[list[tuple[QuadraticForm, Array]], QuadraticForm | None, float]:
        """Return its residuals with their sds, any other quadratic part, and its constant."""
        try:
            *results, remainder = self._evaluate_graphs(tuple(term.graphs), values)
        except ParameterValueError as error:
            raise _build_density_error(term, f"it requires that {error}") from None
        except np.linalg.LinAlgError as error:
            raise _build_density_error(term, f"one of its matrices is singular ({error})") from None
        if isinstance(remainder, QuadraticForm):
            constant, residuals, quadratic = extract_squares(remainder)
        else:
            constant, residuals, quadratic = float(np.sum(remainder)), [], None
        for residual, sd, (_, sd_graph) in zip(
            results[::2], results[1::2], term.residuals, strict=True
        ):
            form, is_constraint = convert_to_form(residual), sd_graph.name == CONSTRAINT_SD.name
            sd = np.add(sd, np.zeros(form.offset.shape))
            if not is_constraint and len(invalid := np.extract(~((sd > 0) & (sd < np.inf)), sd)):
                reason = f"an sd is {invalid[0]}, but must be positive and finite"
                raise _build_density_error(term, reason)
            if form.blocks:
                residuals.append((form.broadcast_to(sd.shape), sd.ravel()))
            elif is_constraint:
                constant += 0 if self._is_constraint_satisfied(term, residual, values) else -np.inf
            else:
                constant -= float(np.square(residual / sd).sum()) / 2 + compute_log_normaliser(sd)
        if not all(residual.is_finite for residual, _ in residuals):
            raise _build_density_error(term, "its mean or its data contain NaN or an infinity")
        return residuals, quadratic, constant

    def _is_constraint_satisfied(self, term: DensityTerm, residual: Array, values: Values) -> bool:
        """Whether a constant residual is 0, relative to the 1-norm of the constrained value."""
        value = convert_to_form(self._evaluate_graph(term.value, values)).offset
        return bool(np.all(np.abs(residual) <= NOISE_FREE_RTOL * np.abs(value).sum()))

    def _build_constraints(self, values: Values) -> Iterator[QuadraticForm]:
        """Yield the residuals of the equality constraints that define the auxiliary columns."""
        for cumsum in self._cumsums:
            sums, node = self._cache[cumsum], cumsum.owner
            increments = self._evaluate_graph(node.inputs[0], values)
            yield sums - shift_form(sums, node.op.axis, 1) - increments
        for variable, definition in self._definitions.items():
            yield self._cache[variable] - convert_to_form(self._evaluate_graph(definition, values))

    def _stack_residuals(self, residuals: list[QuadraticForm]) -> tuple[Matrix, Array]:
        if self._last_stack is None or self._last_stack[0] != residuals:
            form = concatenate_forms([*residuals, convert_to_form([])])
            matrix = sparse.csr_array(form.get_linear_coefficients(self.column_count))
            self._last_stack = residuals, matrix, -form.offset
        return self._last_stack[1:]

    def _count_latent_dependencies(self, variable: Tensor) -> int:
        return count_entries(
            self.graph, self.graph.get_dependencies(variable) & self._analysis.latent_names
        )

    def _is_long_cumsum(self, variable: Tensor) -> bool:
        op = variable.owner.op
        if not isinstance(op, CumOp) or self._analysis.compute_degree(variable) != 1:
            return False
        shape = self.graph.get_shape(variable) or ()
        length = shape[op.axis] if shape else 0
        return (
            self._count_latent_dependencies(variable) > MAX_DENSE_CUMSUM_LATENT_COUNT
            and length > MAX_DENSE_CUMSUM_LENGTH
            and length * prod(shape) > MAX_DENSE_CUMSUM_COEFFICIENT_COUNT
        )

    def _find_broadcast_reductions(self, variable: Tensor) -> Iterator[Tensor]:
        """Yield inputs, such as the mean in `x - x.mean()`, that would make every row dense."""
        for x in variable.owner.inputs if isinstance(variable.owner.op, Elemwise) else ():
            latent_count = self._count_latent_dependencies(x)
            is_affine = x.owner and self._analysis.compute_degree(x) == 1
            if is_affine and latent_count > MAX_DENSE_REDUCTION_LENGTH:
                size, output_size = (
                    prod(self.graph.get_shape(each) or ()) for each in (x, variable)
                )
                # The constraints are dense rows themselves, so there must be few of them.
                is_long = latent_count > size * max(MAX_DENSE_REDUCTION_LENGTH, 4 * size)
                if is_long and output_size > MAX_DENSE_BROADCAST_COUNT * size:
                    yield x


def _build_density_error(term: DensityTerm, reason: str) -> InputError:
    return InputError(f"{term.name} has no valid density: {reason}. Check its arguments and data")
