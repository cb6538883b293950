"""Claims about the rules of probability.

A table has x along its first axis, y along its second and z along its third. A density is
constant on each cell of such a table, and a cell is dx wide and dy high.
"""

import numpy as np

from gausstwin import analytic
from gausstwin.analytic import tables
from gausstwin.claims.claim import ApproximateValue, ClaimRegistry, Values
from gausstwin.claims.generators import POPULATION_SIZE, InstanceGenerator
from gausstwin.claims.oracles import compute_grid_moments
from gausstwin.core.arrays import Array

registry = ClaimRegistry("Rules of probability")


def _count_fraction(joint: Array, event_axes: list[int], given_axes: list[int]) -> Array:
    """For each cell, the fraction of cases that match it on `event_axes`, given `given_axes`."""
    cells = np.argwhere(joint >= 0)
    cases = np.repeat(cells, np.rint(POPULATION_SIZE * joint).astype(int).ravel(), axis=0)
    match = cells[:, None] == cases
    fractions = match[..., event_axes + given_axes].all(-1).sum(1) / match[..., given_axes].all(
        -1
    ).sum(1)
    return np.asarray(fractions.reshape(joint.shape))


def _generate_counts(generator: InstanceGenerator) -> Values:
    return {
        "counts": np.ceil(
            generator.sample_positive(generator.sample_size(2), generator.sample_size(2))
        )
    }


def _simulate_frequencies(counts: Array) -> Values:
    """Frequencies in 10¹² simulated draws of one case from the population."""
    cell = np.repeat(np.arange(counts.size), counts.astype(int).ravel())
    draw_counts = np.random.default_rng(0).multinomial(10**12, np.full(cell.size, 1 / cell.size))
    frequencies = np.bincount(cell, draw_counts).reshape(counts.shape)
    return {
        "joint": ApproximateValue(frequencies / 1e12, 1e-4),
        "f_x": ApproximateValue(tables.marginalise(frequencies, 1), 1e-4),
        "y_given_x": ApproximateValue(tables.condition(frequencies, 0), 1e-4),
    }


@registry.register_claim("probability-as-counting", "L11", _generate_counts, _simulate_frequencies)
def normalise_counts(counts: Array) -> tuple[Array, ...]:
    """Among equally likely cases, every kind of probability is a proportion of counts."""
    return counts / counts.sum(), counts.sum(1) / counts.sum(), counts / counts.sum(1)[:, None]


def _generate_density(generator: InstanceGenerator) -> Values:
    joint, (dx, dy) = (
        generator.sample_table(generator.sample_size(2), generator.sample_size(2)),
        1 / generator.sample_positive(2),
    )
    return {"joint": joint, "density": joint / (dx * dy), "dx": dx, "dy": dy}


def _count_marginals(joint: Array, dx: float, dy: float) -> Values:
    """The fraction of a population that falls in each strip, divided by the strip's width."""
    return {
        "f_x": _count_fraction(joint, [0], [])[:, 0] / dx,
        "f_y": _count_fraction(joint, [1], [])[0] / dy,
    }


@registry.register_claim("marginalise", "L11", _generate_density, _count_marginals)
def marginalise_density(density: Array, dx: float, dy: float) -> tuple[Array, Array]:
    """f(x) = ∫ f(x, y) dy, and f(y) = ∫ f(x, y) dx."""
    return density.sum(1) * dy, density.sum(0) * dx


def _count_conditionals(joint: Array, dx: float, dy: float) -> Values:
    """The fraction of a strip's population that falls in each cell, divided by the cell's width."""
    return {
        "y_given_x": _count_fraction(joint, [1], [0]) / dy,
        "x_given_y": _count_fraction(joint, [0], [1]) / dx,
    }


@registry.register_claim("condition", "L11", _generate_density, _count_conditionals)
def condition_density(density: Array, dx: float, dy: float) -> tuple[Array, Array]:
    """Where f(x) > 0, f(y|x) = f(x, y)/f(x), which integrates to 1 over y. Likewise f(x|y)."""
    f_x, f_y = marginalise_density(density, dx, dy)
    return density / f_x[:, None], density / f_y


def _generate_factors(generator: InstanceGenerator) -> Values:
    instance = _generate_density(generator)
    cells = instance["joint"], instance["dx"], instance["dy"]
    return instance | _count_marginals(*cells) | _count_conditionals(*cells)


def _get_joint_density(density: Array) -> Values:
    """The joint density of the population in which the factors were counted."""
    return {"joint": density, "joint_from_y": density}


@registry.register_claim("factorise", "L11", _generate_factors, _get_joint_density)
def multiply_factors(
    f_x: Array, y_given_x: Array, f_y: Array, x_given_y: Array
) -> tuple[Array, Array]:
    """f(x, y) = f(x) f(y|x) = f(y) f(x|y)."""
    return f_x[:, None] * y_given_x, f_y * x_given_y


def _generate_three_way_table(generator: InstanceGenerator) -> Values:
    return {"joint": generator.sample_table(generator.sample_size(2), 2, generator.sample_size(2))}


def _count_given_z(joint: Array) -> Values:
    """Counting among the cases that share a value of z."""
    return {
        "x_given_z": _count_fraction(joint, [0], [2])[:, 0],
        "y_given_xz": _count_fraction(joint, [1], [0, 2]),
        "xy_given_z": _count_fraction(joint, [0, 1], [2]),
    }


@registry.register_claim("meta-rule", "L11", _generate_three_way_table, _count_given_z)
def apply_rules_given_z(joint: Array) -> tuple[Array, ...]:
    """Each rule still holds when every term is given z.

    So f(x|z) = ∫ f(x, y|z) dy, f(y|x, z) = f(x, y|z)/f(x|z) and f(x, y|z) = f(x|z) f(y|x, z).
    """
    xy_given_z = joint / joint.sum((0, 1))
    x_given_z = xy_given_z.sum(1)
    y_given_xz = xy_given_z / x_given_z[:, None]
    return x_given_z, y_given_xz, x_given_z[:, None] * y_given_xz


def _count_cases(joint: Array) -> Values:
    """Counting the cases of a population."""
    return {
        "f_x": _count_fraction(joint, [0], [])[:, 0],
        "y_given_x": _count_fraction(joint, [1], [0]),
        "joint": _count_fraction(joint, [0, 1], []),
    }


@registry.register_claim("discrete-rules", "L11", _generate_density, _count_cases)
def apply_discrete_rules(joint: Array) -> tuple[Array, ...]:
    """With discrete variables the integrals become sums: f(x) = ∑ f(x, y) over y."""
    f_x = joint.sum(1)
    y_given_x = joint / f_x[:, None]
    return f_x, y_given_x, f_x[:, None] * y_given_x


def _generate_observation(generator: InstanceGenerator) -> Values:
    state_count = generator.sample_size(2)
    likelihood = np.array([generator.sample_table(2)[0] for _ in range(state_count)])
    return {"prior": generator.sample_table(state_count), "likelihood": likelihood}


def _fit_discrete_model(prior: Array, likelihood: Array) -> Values:
    """The closed form `analytic.discrete`, which works with logarithms."""
    table = np.column_stack([likelihood, 1 - likelihood])
    return {"posterior": analytic.discrete(0, prior=prior, likelihood=table).probabilities}


@registry.register_claim("bayes-rule", "L11", _generate_observation, _fit_discrete_model)
def apply_bayes_rule(prior: Array, likelihood: Array) -> Array:
    """f(x|y) = f(x) f(y|x) / ∫ f(x) f(y|x) dx, where `likelihood` is f(y|x) at the observed y."""
    return np.asarray(prior * likelihood / np.sum(prior * likelihood))


def _compute_closed_form_odds(prior: Array, likelihood: Array) -> Values:
    """The odds of each state against the first, from `analytic.discrete`."""
    posterior = _fit_discrete_model(prior, likelihood)["posterior"]
    return {"odds": posterior / posterior[0]}


@registry.register_claim(
    "posterior-proportional", "L11", _generate_observation, _compute_closed_form_odds
)
def compute_posterior_odds(prior: Array, likelihood: Array) -> Array:
    """As a function of x, posterior ∝ prior × likelihood, so odds need no normaliser."""
    joint = prior * likelihood
    return np.asarray(joint / joint[0])


def _generate_cube(generator: InstanceGenerator) -> Values:
    return {
        "y": generator.choose_option(-1, 1) * (1 + max(1, generator.sample_positive() / 2)) ** 3
    }


def _integrate_posterior_mean(y: float) -> Values:
    """The posterior mean by quadrature, for the prior N(0, 4) and y = x³ + N(0, 0.01)."""
    x = np.linspace(-8, 8, 32_001)
    return {
        "mean": ApproximateValue(
            compute_grid_moments(x, np.exp(-(x**2) / 8 - (y - x**3) ** 2 / 0.02))[0], 1e-3
        )
    }


@registry.register_claim("bayes-as-inversion", "L11", _generate_cube, _integrate_posterior_mean)
def invert_cube(y: float) -> float:
    """When y = h(x) plus a little noise, the posterior approximates h⁻¹(y). Here h(x) = x³."""
    return float(np.cbrt(y))
