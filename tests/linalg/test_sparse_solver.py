"""The sparse solver against dense algebra, closed forms and 60-digit arithmetic."""

import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, sparse

from gausstwin.core.errors import ImproperError
from gausstwin.linalg.sparse.solver import SparseSolver
from gausstwin.linalg.systems import LeastSquaresSystem


def build_system(*parts):
    """Stack (matrix, target, sd) triples."""
    matrices = [sparse.csr_array(part[0]) for part in parts]
    target, sd = (
        np.concatenate(
            [np.broadcast_to(p[k], m.shape[0]) for p, m in zip(parts, matrices, strict=True)]
        )
        for k in (1, 2)
    )
    return LeastSquaresSystem(
        sparse.vstack(matrices, format="csr"), target.astype(float), sd.astype(float)
    )


def build_identity(size):
    return sparse.eye_array(size, format="csr")


def build_differences(size, order=1):
    matrix = build_identity(size)
    for _ in range(order):
        matrix = matrix[1:] - matrix[:-1]
    return matrix


def build_lattice(side):
    steps = build_differences(side)
    return sparse.vstack(
        [sparse.kron(steps, build_identity(side)), sparse.kron(build_identity(side), steps)]
    )


def solve_densely(system):
    """Return the mean, covariance and log integral, using the constraints' null space."""
    matrix, target, sd = system.matrix.toarray(), system.rhs, system.sd
    is_constraint = sd == 0
    basis = (
        linalg.null_space(matrix[is_constraint]) if is_constraint.any() else np.eye(matrix.shape[1])
    )
    particular_solution = np.linalg.pinv(matrix[is_constraint]) @ target[is_constraint]
    design = matrix[~is_constraint] @ basis / sd[~is_constraint, None]
    residuals = (target - matrix @ particular_solution)[~is_constraint] / sd[~is_constraint]
    inverse = np.linalg.pinv(design)
    log_integral = -0.5 * (
        np.sum((residuals - design @ inverse @ residuals) ** 2)
        + (len(design) - basis.shape[1]) * np.log(2 * np.pi)
        + np.linalg.slogdet(design.T @ design)[1]
        + np.linalg.slogdet(matrix[is_constraint] @ matrix[is_constraint].T)[1]
        + 2 * np.log(sd[~is_constraint]).sum()
    )
    root = basis @ inverse
    return particular_solution + root @ residuals, root @ root.T, log_integral


def assert_solves(system):
    solver, (mean, cov, log_integral) = SparseSolver(system), solve_densely(system)
    tolerances = {"rtol": 1e-9, "atol": 1e-9 * max(np.abs(cov).max(), 1)}
    assert_allclose(solver.mean, mean, **tolerances)
    assert_allclose(solver.sd**2, cov.diagonal(), **tolerances)
    assert_allclose(solver.log_integral, log_integral, rtol=1e-9, atol=1e-9)
    scaled_log_integral = solve_densely(system._replace(sd=3 * system.sd))[2]
    assert_allclose(
        solver.evidence.scale_sds(3).log_likelihood, scaled_log_integral, rtol=1e-9, atol=1e-9
    )
    root = solver.apply_covariance_root(np.eye(solver.noise_dimension))
    assert_allclose(root @ root.T, cov, **tolerances)
    assert_allclose(
        solver.apply_covariance_root_transpose(np.eye(solver.size)), root.T, **tolerances
    )
    upper, sd, order = solver.get_triangular_form()
    # A constraint row may have large entries, which amplify the rounding error of `cov` itself.
    row_norms = abs(upper).sum(axis=1)
    rounding = np.finfo(float).eps * np.abs(cov).max() * np.outer(row_norms, row_norms)
    whitened_cov = upper @ cov[np.ix_(order, order)] @ upper.T
    assert (np.abs(whitened_cov - np.diag(sd**2)) <= 1e-7 * (1 + np.diag(sd**2)) + rounding).all()
    mapping = sparse.random_array((30, solver.size), density=min(1, 3 / solver.size), rng=0)
    assert_allclose(
        solver.compute_mapped_sd(mapping) ** 2, (mapping @ cov @ mapping.T).diagonal(), **tolerances
    )
    return solver


@example(361702, 21, 0.78125)  # a constraint row with entries above 10⁶
@given(st.integers(0, 10**6), st.integers(1, 25), st.floats(0, 1))
def test_random_systems_with_constraints(seed, size, constraint_fraction):
    rng = np.random.default_rng(seed)
    noisy_rows = sparse.random_array((2 * size, size), density=0.2, rng=rng)
    constraints = (
        3 * build_identity(size) + sparse.random_array((size, size), density=0.1, rng=rng)
    ).tocsr()
    constraints = constraints[: int(constraint_fraction * size)]
    assert_solves(
        build_system(
            (build_identity(size), rng.normal(size=size), 2),
            (noisy_rows, rng.normal(size=2 * size), rng.uniform(0.1, 2, 2 * size)),
            (constraints, rng.normal(size=constraints.shape[0]), 0),
        )
    )


def test_lattice_with_supernodes():
    side, y = 90, np.random.default_rng(0).normal(size=(90, 90))
    solver = SparseSolver(
        build_system((build_lattice(side), 0, 0.5), (build_identity(side**2), y.ravel(), 1))
    )
    assert any(block.is_dense for block in solver._analysis.pattern.blocks[:-1])
    values, vectors = linalg.eigh((build_differences(side).T @ build_differences(side)).toarray())
    variance = 1 / (1 + 4 * np.add.outer(values, values))
    mean = vectors @ (variance * (vectors.T @ y @ vectors)) @ vectors.T
    assert_allclose(solver.mean, mean.ravel(), atol=1e-12)
    assert_allclose(solver.sd**2, (vectors**2 @ variance @ vectors.T**2).ravel(), rtol=1e-12)


@pytest.mark.parametrize("prior_sd", [1.0, 1e3])
def test_crossed_effects(prior_sd):
    rng = np.random.default_rng(1)
    levels = [build_identity(count)[rng.integers(count, size=2500)] for count in (1, 120, 150)]
    design = sparse.hstack(levels)
    assert_solves(
        build_system((build_identity(271), 0, prior_sd), (design, rng.normal(size=2500), 1))
    )


@pytest.mark.parametrize("sum_sd", [0, 1e-3, 5])
@pytest.mark.parametrize("intercept_sd", [None, 1e4, 1])
def test_a_dense_row_determines_the_null_space_of_the_other_rows(sum_sd, intercept_sd):
    size, rng = 144, np.random.default_rng(2)
    field, intercept = build_identity(size + 1)[1:], build_identity(size + 1)[:1]
    solver = assert_solves(
        build_system(
            (build_lattice(12) @ field, 0, 0.7),
            (field + intercept[np.zeros(size, int)], rng.normal(3, size=size), 0.3),
            (np.ones((1, size)) @ field, 0, sum_sd),
            *([(intercept, 1, intercept_sd)] if intercept_sd else []),
        )
    )
    assert len(solver._analysis.dense_rows) == 1


def test_a_chain_of_constraints():
    y = np.random.default_rng(3).normal(size=300)
    assert_solves(build_system((build_differences(300), 0.1, 0), (build_identity(300), y, 1)))


def test_redundant_constraints_are_dropped_and_contradictions_raise():
    pair = np.array([[0.1, 0.7, 0], [0.3, 2.1, 0]])
    solver = SparseSolver(build_system((build_identity(3), 0, 1), (pair, [1, 3], 0)))
    assert_allclose(solver.mean, [0.2, 1.4, 0])
    with pytest.raises(ValueError, match="contradict"):
        SparseSolver(build_system((build_identity(3), 0, 1), (pair, [1, 3.001], 0)))


def test_a_long_random_walk_is_accurate():
    size = 200_000
    solver = SparseSolver(
        build_system((build_identity(size)[:1], 5, 100), (build_differences(size), 0.01, 1e-3))
    )
    steps = np.arange(size)
    assert_allclose(solver.mean, 5 + 0.01 * steps, rtol=1e-13)
    assert_allclose(solver.sd, np.sqrt(1e4 + 1e-6 * steps), rtol=1e-11)
    assert solver.log_integral == pytest.approx(0, abs=1e-7)
    # These cancel to one part in 10¹⁰, and the second set is not on the factor's pattern.
    assert_allclose(solver.compute_mapped_sd(build_differences(size)), 1e-3, rtol=1e-10)
    assert_allclose(
        solver.compute_mapped_sd(build_identity(size)[3:] - build_identity(size)[:-3]),
        np.sqrt(3e-6),
        rtol=1e-10,
    )


def test_a_stiff_second_difference_prior_against_60_digits():
    size, rng = 40, np.random.default_rng(4)
    system = build_system(
        (build_differences(size, 2), 0, 1e-8),
        (build_identity(size)[::3], rng.normal(340, size=14), 1),
    )
    with mpmath.workdps(60):
        whiten = mpmath.diag([1 / mpmath.mpf(sd) for sd in system.sd])
        design = whiten * mpmath.matrix(system.matrix.toarray().tolist())
        target = whiten * mpmath.matrix(system.rhs.tolist())
        cov = (design.T * design) ** -1
        mean = cov * (design.T * target)
        log_det = float(mpmath.log(mpmath.det(cov)))
        sum_of_squares = float(mpmath.norm(design * mean - target) ** 2)
    solver = SparseSolver(system)
    assert_allclose(solver.mean, [float(value) for value in mean], rtol=1e-13)
    assert_allclose(solver.sd**2, [float(cov[i, i]) for i in range(size)], rtol=1e-12)
    log_integral = (
        0.5 * (log_det - sum_of_squares - 12 * np.log(2 * np.pi)) - np.log(system.sd).sum()
    )
    assert solver.log_integral == pytest.approx(log_integral, abs=1e-9)


def test_an_integrated_walk_with_condition_number_1e18():
    size = 30_000
    solver = SparseSolver(
        build_system((build_identity(size)[:2], [1, 2], 0), (build_differences(size, 2), 0, 1))
    )
    k = np.maximum(np.arange(size) - 1.0, 0)
    assert_allclose(solver.mean, 1 + np.arange(size), rtol=1e-12)
    assert_allclose(solver.sd**2, k * (k + 1) * (2 * k + 1) / 6, rtol=1e-10)


@pytest.mark.parametrize("size", [5, 3000])
def test_the_error_holds_the_null_vector(size):
    with pytest.raises(ImproperError, match="improper") as caught:
        SparseSolver(
            build_system(
                (0.3 * build_differences(size, 2), 0, 0.7), (build_identity(size)[1:2], 1, 1)
            )
        )
    assert_allclose(caught.value.direction, (np.arange(size) - 1) / (size - 2), atol=1e-7)


@pytest.mark.parametrize("sd", [0, 1])
def test_collinearity_up_to_rounding_is_improper(sd):
    rng = np.random.default_rng(5)
    a, b = rng.normal(size=(2, 50))
    design = np.column_stack([a, b, 0.1 * a + 0.7 * b])
    with pytest.raises(ImproperError) as caught:
        SparseSolver(build_system((design[:1], 1, sd), (design[1:], rng.normal(size=49), 1)))
    assert_allclose(caught.value.direction, [-0.1, -0.7, 1], atol=1e-7)


def test_a_dense_row_orthogonal_to_the_null_space_is_improper():
    contrast = np.random.default_rng(6).normal(size=(1, 144))
    with pytest.raises(ImproperError) as caught:
        SparseSolver(build_system((build_lattice(12), 0, 1), (contrast - contrast.mean(), 0, 1)))
    assert_allclose(caught.value.direction, 1, atol=1e-7)


def test_refactorisation_reuses_the_analysis_only_where_it_is_valid():
    first = build_system(
        (build_differences(30), 0, 1), (build_identity(30)[::4], np.arange(8), [0, 1] * 4)
    )
    previous = SparseSolver(first)
    changes = {
        "sd": (first._replace(sd=3 * first.sd), True),
        "entries": (first._replace(matrix=2 * first.matrix), True),
        "target": (first._replace(rhs=first.rhs + 1), True),
        "constraints": (first._replace(sd=first.sd + 1), False),
    }
    for name, (system, reused) in changes.items():
        solver, (mean, _, log_integral) = (
            SparseSolver(system, previous_solver=previous),
            solve_densely(system),
        )
        assert (solver._analysis.pattern is previous._analysis.pattern) == reused, name
        assert_allclose(solver.mean, mean, atol=1e-11)
        assert solver.log_integral == pytest.approx(log_integral)


def test_solver_is_picklable():
    solver = SparseSolver(build_system((build_differences(200), 0, 1), (np.ones((1, 200)), 4, 0)))
    assert_allclose(pickle.loads(pickle.dumps(solver)).sd, solver.sd)


def test_excessive_fill_in_raises_before_allocation():
    rng, count = np.random.default_rng(7), 20_000
    design = sparse.hstack(
        [build_identity(count)[rng.integers(count, size=800_000)] for _ in range(2)]
    )
    with pytest.raises(ValueError, match="GiB"):
        SparseSolver(build_system((build_identity(2 * count), 0, 1), (design, 0, 1)))
