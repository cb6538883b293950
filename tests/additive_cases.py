"""One table with every kind of term, and each term's covariance by its textbook formula."""

import numpy as np
import pandas as pd
from scipy import interpolate, linalg

EDGES = [(0, 1), (1, 2), (2, 0), (2, 3), (4, 5), (6, 6)]  # two components and an island
# New groups, times before and after the grid, and inputs beyond the knots.
NEW = pd.DataFrame(
    {
        "x": [-2, 5, 13, 13.0],
        "z": [1, 0, -2, 0.5],
        "g": [0, -1, -1, -2],
        "h": list("uvuv"),
        "t": [-3, 4, 130, 135],
        "a": [0, 3, 6, 4],
        "y": np.nan,
    }
)


def simulate_table(row_count, seed=0):
    """The numbers of groups and of times grow with the rows."""
    rng, level_count = np.random.default_rng(seed), row_count // 3
    table = pd.DataFrame(
        {
            "x": rng.uniform(0, 10, row_count),
            "z": rng.normal(size=row_count),
            "g": np.arange(row_count) % (level_count // 3),
            "h": rng.choice(list("uv"), row_count),
            "t": np.append([0, level_count - 1], rng.integers(level_count, size=row_count - 2)),
            "a": rng.integers(7, size=row_count),
        }
    )
    table["y"] = np.sin(table.x) + np.sin(table.t / 3) + 0.5 * rng.normal(size=row_count)
    table["y"] += table.z * np.cos(table.g) / 2 + np.sin(table.g) / 2
    table.loc[[3, 7], "y"] = np.nan
    return table


def compute_intrinsic(rows, design):
    """The covariance and the flat functions of design @ x, if rows @ x is standard normal."""
    root = design @ np.linalg.pinv(rows, rtol=1e-11)
    return root @ root.T, design @ linalg.null_space(rows, 1e-11)


def compute_groups(table, effects, cov):
    same_group = table.g.to_numpy()[:, None] == table.g.to_numpy()
    return effects @ np.atleast_2d(cov) @ effects.T * same_group, np.empty((len(table), 0))


def compute_slopes(table, sd_1, sd_z, sd_x, corr_z, corr_x, partial_corr):
    corr = corr_z * corr_x + partial_corr * np.sqrt((1 - corr_z**2) * (1 - corr_x**2))
    matrix = np.array([[1, corr_z, corr_x], [corr_z, 1, corr], [corr_x, corr, 1]])
    effects = np.column_stack([np.ones(len(table)), table.z, table.x]) * [sd_1, sd_z, sd_x]
    return compute_groups(table, effects, matrix)


def compute_spline(table, knots, sd, period=None):
    ends, values = np.array(knots), np.eye(len(knots))
    if period:
        ends, values = np.append(ends, ends[0] + period), np.vstack([values, values[0]])
    spline = interpolate.CubicSpline(ends, values, bc_type="periodic" if period else "natural")
    nodes, weights = np.polynomial.legendre.leggauss(3)
    gaps, x = np.diff(ends)[:, None] / 2, table.x.to_numpy()
    rows = spline((ends[:-1, None] + gaps * (1 + nodes)).ravel(), 2)
    rows *= np.sqrt(gaps * weights * np.ptp(ends) ** 3 / (720 if period else 420)).reshape(-1, 1)
    inside = x if period else x.clip(ends[0], ends[-1])
    return compute_intrinsic(rows / sd, spline(inside) + (x - inside)[:, None] * spline(inside, 1))


def compute_filter(table, weights, sd):
    t = table.t.to_numpy() - table.t.min()
    return compute_intrinsic(
        linalg.convolution_matrix(weights, t.max() + 1, "valid") / sd, np.eye(t.max() + 1)[t]
    )


def compute_cyclic_walk(table, sd):
    size = table.t[table.y.notna()].max() + 1
    difference = np.eye(size) - np.roll(np.eye(size), 1, axis=0)
    return compute_intrinsic(difference @ difference / sd, np.eye(size)[table.t % size])


def compute_areas(table, sd, phi=1):
    cov = np.eye(7)
    for nodes in [0, 1, 2, 3], [4, 5]:
        adjacency = np.array([[(i, j) in EDGES or (j, i) in EDGES for i in nodes] for j in nodes])
        inverse = np.linalg.pinv(np.diag(adjacency.sum(axis=0)) - adjacency, rtol=1e-11)
        cov[np.ix_(nodes, nodes)] = inverse / np.exp(np.log(inverse.diagonal()).mean())
    cov = sd**2 * (phi * cov + (1 - phi) * np.eye(7))
    return cov[np.ix_(table.a, table.a)], np.empty((len(table), 0))


def compute_distances(table, columns):
    x = table[columns].to_numpy(float)
    return np.linalg.norm(x[:, None] - x, axis=2)


def compute_matern(table, amplitude, length_scale):
    u = 3**0.5 * compute_distances(table, ["x", "z"]) / length_scale
    return amplitude**2 * (1 + u) * np.exp(-u), np.empty((len(table), 0))


def compute_by_level(table, knots, sd):
    """Each level's constant is among the fixed effects."""
    parts = [compute_spline(table, each, sd) for each in knots]
    masks = [1.0 * (table.h == level).to_numpy()[:, None] for level in "uv"]
    cov = sum(mask * part[0] * mask.T for mask, part in zip(masks, parts, strict=True))
    return cov, np.hstack([mask * part[1] for mask, part in zip(masks, parts, strict=True)])


def compute_varying_coefficient(table, knots, sd):
    (cov, flat), z = compute_spline(table, knots[0], sd), table.z.to_numpy()[:, None]
    return z * cov * z.T, z * flat


def build_proper(cov):
    return cov, np.empty((len(cov), 0))


# Each takes the table, the knots of its splines, and its hyperparameters in the fit's order.
TERMS = {
    "(1 | g)": lambda t, _, sd: compute_groups(t, np.ones((len(t), 1)), sd**2),
    "(0 + z | g)": lambda t, _, sd: compute_groups(t, t[["z"]].to_numpy(), sd**2),
    "(z || g)": lambda t, _, a, b: compute_slopes(t, a, b, 0, 0, 0, 0),
    "(z + x | g)": lambda t, _, *values: compute_slopes(t, *values),
    "s(x)": lambda t, knots, sd: compute_spline(t, knots[0], sd),
    "s(x, period=6, k=8)": lambda t, knots, sd: compute_spline(t, knots[0], sd, 6),
    "s(x, period=6, k=3)": lambda t, knots, sd: compute_spline(t, knots[0], sd, 6),
    "s(x, k=3)": lambda t, knots, sd: compute_spline(t, knots[0], sd),
    "h + s(x, by=h, k=6)": compute_by_level,
    "s(x, by=z, k=6)": compute_varying_coefficient,
    "rw(t)": lambda t, _, sd: compute_filter(t, [1, -1], sd),
    "rw(t, order=2)": lambda t, _, sd: compute_filter(t, [1, -2, 1], sd),
    "rw(t, order=2, cyclic=True)": lambda t, _, sd: compute_cyclic_walk(t, sd),
    "seasonal(t, period=4)": lambda t, _, sd: compute_filter(t, np.ones(4), sd),
    "ar1(t)": lambda t, _, sd, rho: build_proper(sd**2 * rho ** compute_distances(t, ["t"])),
    "icar(a, graph=EDGES)": lambda t, _, sd: compute_areas(t, sd),
    "bym2(a, graph=EDGES)": lambda t, _, sd, phi: compute_areas(t, sd, phi),
    "gp(x, z, kernel=Matern32())": lambda t, _, *values: compute_matern(t, *values),
    "gp(x, kernel=RBF())": lambda t, _, a, length: build_proper(
        a**2 * np.exp(-0.5 * (compute_distances(t, ["x"]) / length) ** 2)
    ),
    "gp(x, kernel=CubicSpline())": lambda t, _, a: (
        a**2 * compute_distances(t, ["x"]) ** 3 / 12,
        t[["x"]].to_numpy(),
    ),
}


def get_knots(fit):
    return [next(iter(term.coords.values())) for term in fit.data.terms.values()]


def solve_by_kriging(table, cov, flat, noise_sd):
    """The mean and covariance of f at every row, and the restricted log likelihood but a constant.

    An intercept is added to the `flat` functions.
    """
    observed, y = table.y.notna().to_numpy(), table.y.dropna().to_numpy()
    flat = linalg.orth(np.column_stack([np.ones(len(table)), flat]), 1e-9)
    total, count = cov[np.ix_(observed, observed)] + noise_sd**2 * np.eye(len(y)), flat.shape[1]
    bordered = np.block([[total, flat[observed]], [flat[observed].T, np.zeros((count, count))]])
    cross, rhs = np.hstack([cov[:, observed], flat]), np.append(y, np.zeros(count))
    weights = np.linalg.solve(bordered, rhs)
    log_likelihood = -0.5 * (rhs @ weights + np.linalg.slogdet(bordered)[1])
    return cross @ weights, cov - cross @ np.linalg.solve(bordered, cross.T), log_likelihood
