"""Formulas that together hold every kind of term, with their hyperparameters integrated out."""

from typing import Any

import numpy as np
import pandas as pd

from gausstwin.catalogue import figures
from gausstwin.catalogue.case import Case, Example, Topic
from gausstwin.catalogue.datasets import load_dataset

EDGES, NILE = load_dataset("nc_sids_edges"), load_dataset("nile")[:50]


def _load_firms() -> pd.DataFrame:
    firms = load_dataset("grunfeld")
    return firms.assign(decade=(firms["year"] - 1945) / 10)


def _load_weekly_co2() -> pd.DataFrame:
    weeks = load_dataset("co2").tail(156)
    return weeks.assign(day=weeks["date"].dt.day_of_year)


def _load_monthly_co2() -> pd.DataFrame:
    """Four years of monthly means, and a fifth without a response."""
    months = load_dataset("co2").resample("MS", on="date").mean()
    return months.reindex(pd.date_range("1998", periods=60, freq="MS", name="date")).reset_index()


def _load_counties() -> pd.DataFrame:
    """The Freeman-Tukey transform of the deaths per 1,000 births, and its sampling sd."""
    counties = load_dataset("nc_sids")
    deaths, sd = counties["deaths"], np.sqrt(1000 / counties["births"])
    return counties.assign(root_rate=sd * (np.sqrt(deaths) + np.sqrt(deaths + 1)), sd=sd)


def _build_case(name: str, caption: str, formula: str, table: pd.DataFrame, **options: Any) -> Case:
    arguments = {"formula": formula, "table": table} | options
    plot = figures.plot_map if "graph=" in formula else figures.plot_terms
    scope = {"edges": EDGES}
    return Case(name, caption, "additive", arguments, plot, uses_gt_sample=True, scope=scope)


ADDITIVE = Topic(
    "additive",
    "Additive models",
    r"""
A formula is a linear Gaussian system with the design $Z = [Z_1 \; \dots \; X]$, whose prior
precision $P(\theta)$ has one block for each term:

$$
S^{-1} = P(\theta) + Z^\top Z / \sigma^2 , \qquad m = S Z^\top y / \sigma^2 .
$$

Both twins integrate over the unspecified hyperparameters $\theta$ and $\sigma$. Each figure has one
panel for each term. The tables come from `gausstwin.catalogue.load_dataset`.
""",
    (
        Example(
            "Correlated intercepts and slopes",
            "The investment of eleven firms over twenty years. Each firm has its own level in 1945 "
            "and its own growth per decade.",
            (
                _build_case(
                    "additive-groups",
                    "Group effects, with their covariance integrated out",
                    "np.log(invest) ~ decade + (decade | firm)",
                    _load_firms(),
                ),
            ),
        ),
        Example(
            "Two penalised splines",
            "Three years of weekly CO₂ at Mauna Loa, as a smooth trend plus a smooth annual cycle.",
            (
                _build_case(
                    "additive-splines",
                    "A natural and a periodic spline",
                    "co2 ~ s(date, k=15) + s(day, period=365, k=20)",
                    _load_weekly_co2(),
                ),
            ),
        ),
        Example(
            "Trend and season",
            "Monthly CO₂. The last year has no response, so it is a forecast.",
            (
                _build_case(
                    "additive-forecast",
                    "A second-order random walk and a seasonal pattern",
                    "co2 ~ rw(date, order=2) + seasonal(date, period=12)",
                    _load_monthly_co2(),
                ),
            ),
        ),
        Example(
            "Stationary series",
            "The first fifty years of the Nile's flow about its mean, under two priors.",
            (
                _build_case(
                    "additive-ar1", "An autoregression", "volume ~ ar1(year)", NILE, noise_sd=120
                ),
                _build_case(
                    "additive-gp",
                    "A Gaussian process",
                    "volume ~ gp(year, kernel=Matern32(length_scale=15))",
                    NILE,
                ),
            ),
        ),
        Example(
            "Maps",
            "Sudden infant deaths in the 100 counties of North Carolina. The response is the "
            "Freeman-Tukey transform of the rate, whose sampling sd is known. `edges` lists the "
            "adjacent counties.",
            (
                _build_case(
                    "additive-icar",
                    "An intrinsic conditional autoregression",
                    "root_rate ~ icar(county, graph=edges)",
                    _load_counties(),
                    noise_sd="sd",
                ),
                _build_case(
                    "additive-bym2",
                    "A spatial and an independent part",
                    "root_rate ~ bym2(county, graph=edges)",
                    _load_counties(),
                    noise_sd="sd",
                ),
            ),
        ),
    ),
)
