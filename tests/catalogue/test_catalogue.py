from dataclasses import replace
from importlib.resources import files

import numpy as np
import pytest
from matplotlib.figure import Figure

from gausstwin import analytic, catalogue, models
from gausstwin.additive.components import COMPONENTS
from gausstwin.catalogue import CASES, TOPICS, Case
from gausstwin.catalogue.datasets import DATASET_NAMES

LECTURE_CASES = [case for topic in TOPICS if topic.name != "variants" for case in topic.cases]


@pytest.mark.parametrize("case", LECTURE_CASES, ids=lambda case: case.name)
def test_mcmc_matches_the_exact_posterior_and_is_plotted_over_it(case):
    run = case.run()
    assert list(run.checks) == ["draws", "density"]
    for result in run.checks.values():
        result.assert_passed()
    figure = Figure()
    case.plot(figure, run)
    assert any("MCMC" in ax.get_legend_handles_labels()[1] for ax in figure.axes)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("smooth-3600", {"precision": 3600 * 4}),  # the ½ omitted from L
        ("scalar-weak-prior", {"prior_sd": 5}),  # a variance where an sd belongs
        ("vector", {"noise_cov": [[0.2, 0], [0, 0.1]]}),  # only the diagonal of R
    ],
)
def test_a_wrong_model_fails_both_checks(name, changes, monkeypatch):
    correct_truth = CASES[name].build_truth()
    monkeypatch.setattr(Case, "build_truth", lambda _: correct_truth)
    run = replace(CASES[name], arguments=CASES[name].arguments | changes).run()
    assert [result.verdict for result in run.checks.values()] == ["fail", "fail"]


def test_every_model_has_a_case():
    model_names = set(analytic.__all__) & set(models.__all__)
    assert {case.model_name for case in LECTURE_CASES} == model_names


def test_every_model_with_hyperparameters_has_a_case_that_integrates_over_them():
    truths = {case: case.build_truth() for case in LECTURE_CASES}
    integrated = {case.model_name for case, t in truths.items() if isinstance(t, analytic.Mixture)}
    assert integrated == {"scalar_mean", "regression", "interpolate", "smooth", "gp", "additive"}


def test_the_additive_cases_cover_every_kind_of_term():
    truths = [case.build_truth() for case in catalogue.select_cases(["additive"])]
    assert {type(term) for truth in truths for term in truth.data.terms.values()} == set(COMPONENTS)


def test_a_call_shows_its_formula_however_long():
    case = replace(CASES["additive-gp"], arguments={"formula": "y ~ " + "x + " * 20 + "1"})
    assert repr(case.arguments["formula"]) in case.format_call()


def test_every_data_set_loads_and_is_credited():
    directory = files(catalogue) / "data"
    names = [path.name for path in directory.iterdir() if path.name.endswith(".csv")]
    assert sorted(names) == [f"{name}.csv" for name in DATASET_NAMES]
    credit = (directory / "README.md").read_text(encoding="utf-8")
    for name in DATASET_NAMES:
        assert len(catalogue.load_dataset(name))
        assert f"{name}.csv" in credit
    with pytest.raises(ValueError, match=r"name is 'iris'.*'tokyo'"):
        catalogue.load_dataset("iris")


def test_names_are_unique():
    names = [each.name for topic in TOPICS for each in (topic, *topic.cases)]
    assert len({*names, "claims", "index", "error-rates"}) == len(names) + 3


@pytest.mark.parametrize(
    ("name", "mean", "cov"),
    [
        ("bivariate", [0.8], [[0.36]]),
        ("scalar-strong-prior", 1.5, [[0.5]]),
        ("scalar-weak-prior", 2.5, [[5 / 6]]),
        ("fusion-equal", [1 / 2, -1 / 2], np.eye(2) / 200),
        ("fusion-unequal", [5 / 6, -1 / 6], np.eye(2) / 120),
        ("fusion-crossed", [11 / 13, -11 / 13], np.array([[11, 2], [2, 11]]) / 1300),
    ],
)
def test_the_figures_have_the_lectures_values(name, mean, cov):
    truth = CASES[name].build_truth()
    np.testing.assert_allclose(truth.mean, mean, rtol=1e-9)
    np.testing.assert_allclose(truth.cov, cov, rtol=1e-9, atol=1e-15)


@pytest.mark.parametrize("name", ["nile", "nile-level", "mauna-loa", "longley"])
def test_real_data_cases_fix_hyperparameters_at_their_reml_estimates(name):
    arguments = dict(CASES[name].arguments)
    hyperparameters = {
        key: arguments.pop(key) for key in ("noise_sd", "precision") if key in arguments
    }
    estimates = getattr(analytic, CASES[name].model_name)(**arguments).plug_in.hyperparameters
    assert hyperparameters == pytest.approx(
        {key: estimates[key] for key in hyperparameters}, rel=0.05
    )


def test_a_slow_case_runs_only_if_named_or_allowed(monkeypatch):
    quick, slow = CASES["nile"], replace(CASES["longley"], slow=True)
    example = catalogue.Example("", "", (quick, slow))
    monkeypatch.setattr(catalogue, "TOPICS", [catalogue.Topic("both", "", "", (example,))])
    assert catalogue.select_cases() == catalogue.select_cases(["both"]) == [quick]
    assert (
        catalogue.select_cases(slow=True)
        == catalogue.select_cases(["both", "longley"])
        == [quick, slow]
    )
