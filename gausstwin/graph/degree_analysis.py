"""The proof that a posterior is Gaussian, or the variables to condition on if it is not.

Every node gets an upper bound on its degree as a polynomial in the latent variables, from the
table of Ops and never from numerical values. The posterior is Gaussian if residuals have degree
at most 1, sds degree 0, and remainders degree at most 2.
"""

from collections.abc import Collection, Iterator
from math import inf, prod
from typing import NamedTuple

from pytensor.scalar import TrueDiv

from gausstwin.core.errors import NotGaussianError
from gausstwin.core.formatting import MAX_NAME_COUNT, format_names
from gausstwin.graph.interpreter import Tensor, iterate_unvisited
from gausstwin.graph.model import ModelGraph
from gausstwin.graph.op_rules import NO_OPERANDS, get_core_op, get_op_rule
from gausstwin.graph.terms import DensityTerm

MAX_REPORTED_VIOLATIONS = 5  # keeps the error message to a few lines


class GaussianityViolation(NamedTuple):
    """A non-Gaussian dependence in one term, which conditioning on `variables` removes.

    Unless `is_unavoidable`, conditioning on other variables would also remove it.
    """

    term_name: str
    reason: str
    variables: frozenset[str]
    is_unavoidable: bool = True


class DegreeAnalysis:
    """Degrees in the free variables that are not `given`, ignoring the `excluded_terms`."""

    def __init__(
        self, graph: ModelGraph, given: Collection[str], excluded_terms: Collection[str] = ()
    ) -> None:
        self.graph, self.latent_names = graph, frozenset(graph.inputs).difference(given)
        self.terms = [term for term in graph.terms.values() if term.name not in excluded_terms]
        self._degrees: dict[Tensor, float] = {}

    def compute_degree(self, variable: Tensor) -> float:
        """Return 0 for a constant, 1 if affine, 2 if quadratic, and ∞ if not a polynomial."""
        for ancestor in iterate_unvisited([variable], self._degrees):
            self._degrees[ancestor] = self._propagate_degree(ancestor)
        return self._degrees[variable]

    def find_violations(self) -> Iterator[GaussianityViolation]:
        """Yield the first violation in each term that has one."""
        for term in self.terms:
            if violation := self._find_term_violation(term):
                yield violation
            elif term.name in self.latent_names and term.name in self.graph.support_restrictions:
                reason = self.graph.support_restrictions[term.name]
                yield GaussianityViolation(term.name, reason, frozenset([term.name]))

    def _propagate_degree(self, variable: Tensor) -> float:
        if self.latent_names.isdisjoint(self.graph.get_dependencies(variable)):
            return 0
        if variable.owner is None:
            return 1
        if recurrence := self.graph.recurrences.get(variable):
            return 1 if max(map(self.compute_degree, recurrence.updates)) <= 1 else inf
        rule = get_op_rule(variable.owner)
        if rule is None or self._find_nonlinear_inputs(variable):
            return inf
        return rule.combine_degrees(self._degrees[x] for x in variable.owner.inputs[rule.operands])

    def _find_nonlinear_inputs(self, variable: Tensor) -> list[Tensor]:
        """Return the inputs that depend on latent variables where the Op requires constants."""
        inputs, rule = list(variable.owner.inputs), get_op_rule(variable.owner)
        del inputs[rule.operands if rule else NO_OPERANDS]
        return [x for x in inputs if self._degrees[x]]

    def _find_term_violation(self, term: DensityTerm) -> GaussianityViolation | None:
        if names := self._get_latent_dependencies([sd for _, sd in term.residuals]):
            reason = f"its scale depends on {format_names(names)}"
            return GaussianityViolation(term.name, reason, names)
        for variable, max_degree in [
            *((residual, 1) for residual, _ in term.residuals),
            (term.remainder, 2),
        ]:
            if self.compute_degree(variable) > max_degree:
                return self._locate_violation(term, variable, max_degree)
        return None

    def _locate_violation(
        self, term: DensityTerm, variable: Tensor, max_degree: int
    ) -> GaussianityViolation:
        """Descend to the first Op at which the degree exceeds `max_degree`."""
        while True:
            inputs = variable.owner.inputs
            if recurrence := self.graph.recurrences.get(variable):
                inputs, max_degree = recurrence.updates, 1
            if not (exceeding := [x for x in inputs if self._degrees[x] > max_degree]):
                break
            variable = exceeding[0]
        if nonlinear_inputs := self._find_nonlinear_inputs(variable):
            names, op = self._get_latent_dependencies(nonlinear_inputs), get_core_op(variable.owner)
            op_name = "a division" if isinstance(op, TrueDiv) else type(op).__name__.lower()
            reason = (
                f"it depends on {format_names(names)} through {op_name}, which is not proved affine"
            )
        else:
            operands = [x for x in variable.owner.inputs if self._degrees[x]]
            factors = [self._get_latent_dependencies([x]) for x in operands]
            names = min(factors, key=lambda factor: count_entries(self.graph, factor))
            left, right = map(format_names, (factors * 2)[:2])
            reason = f"a term in {left} is multiplied by a term in {right}"
        if term.distribution is not None and max_degree == 2:
            op = term.distribution.owner.op
            family = getattr(op, "_print_name", (type(op).__name__,))[0]
            arguments = names if nonlinear_inputs else self._get_latent_dependencies([variable])
            reason = f"its {family} density is not Gaussian in {format_names(arguments)}"
        return GaussianityViolation(term.name, reason, names, bool(nonlinear_inputs))

    def _get_latent_dependencies(self, variables: list[Tensor]) -> frozenset[str]:
        return self.latent_names & frozenset().union(*map(self.graph.get_dependencies, variables))


def find_conditioning_variables(
    graph: ModelGraph, excluded_terms: Collection[str] = (), given: Collection[str] = ()
) -> tuple[str, ...]:
    """Return a minimal set of variables, beyond `given`, given which the model is Gaussian."""
    chosen, optional = set(given), set[str]()
    while violations := list(DegreeAnalysis(graph, chosen, excluded_terms).find_violations()):
        if required := [each.variables for each in violations if each.is_unavoidable]:
            chosen.update(*required)
        else:
            optional.update(*(each.variables for each in violations))
            chosen |= optional
    for name in sorted(optional, key=lambda name: (-count_entries(graph, [name]), name)):
        if not any(DegreeAnalysis(graph, chosen - {name}, excluded_terms).find_violations()):
            chosen.remove(name)
    return tuple(name for name in graph.inputs if name in chosen and name not in given)


def find_non_gaussian_likelihoods(graph: ModelGraph) -> tuple[str, ...]:
    """Return the likelihood terms that are not Gaussian even given the priors' hyperparameters."""
    likelihoods = [name for name, term in graph.terms.items() if term.kind != "prior"]
    analysis = DegreeAnalysis(graph, find_conditioning_variables(graph, likelihoods))
    return tuple(violation.term_name for violation in analysis.find_violations())


def prove_gaussian(
    graph: ModelGraph, given: Collection[str], excluded_terms: Collection[str] = ()
) -> DegreeAnalysis:
    """Return the analysis, or raise `NotGaussianError` with the reasons and the remedy."""
    analysis = DegreeAnalysis(graph, given, excluded_terms)
    violations = sorted(analysis.find_violations(), key=lambda each: not each.is_unavoidable)
    if not violations:
        return analysis
    names = find_conditioning_variables(graph, excluded_terms, given)
    reported = violations[:MAX_REPORTED_VIOLATIONS]
    reasons = "".join(f"\n  {each.term_name}: {each.reason}" for each in reported)
    if omitted_count := len(violations) - len(reported):
        reasons += f"\n  and {omitted_count} more"
    if set(names) == analysis.latent_names:
        remedy = (
            f"Giving {format_names(names)} would leave only the evidence. Use gt.sample(model)."
        )
    else:
        example = ", ".join(f"{name!r}: ..." for name in [*given, *names][:MAX_NAME_COUNT])
        remedy = (
            f"It is Gaussian given {format_names(names)}: "
            f"use gt.exact(model, given={{{example}}}), or gt.sample(model) to sample everything."
        )
    message = f"The posterior cannot be proved Gaussian.{reasons}\n{remedy}"
    raise NotGaussianError(message, violations[0].term_name, names)


def count_entries(graph: ModelGraph, names: Collection[str]) -> int:
    """Return the total number of entries of these free variables."""
    return sum(prod(graph.shapes[name]) for name in names)
