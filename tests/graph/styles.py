"""Helpers for writing small models in one line each."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm

from .examples import N, Y

COORDS = {"g": list("abcd"), "f": list("pqr"), "day": pd.date_range("2020", periods=N)}


def build_model(build):
    with pm.Model(coords=COORDS) as model, warnings.catch_warnings(action="ignore"):
        build()
    return model


def add_normal(name="x", shape=N):
    return pm.Normal(name, shape=shape)


def add_scalar(name="a"):
    return pm.Normal(name)


def add_likelihood(mean, sigma=0.5):
    pm.Normal("y", mean, sigma, observed=Y)
    return mean


def insert_missing(values):
    return np.where(np.arange(N) % 4 == 1, np.nan, values)
