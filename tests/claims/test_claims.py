"""Every claim holds, can fail, and every misprint is caught."""

import re

import numpy as np
import pytest

from gausstwin.claims import CLAIMS, MISPRINTS, check_formula
from gausstwin.claims.generators import InstanceGenerator

EXECUTABLE_MISPRINTS = [name for name, misprint in MISPRINTS.items() if misprint.formula]


def compute_outputs(claim, **inputs):
    returned = claim.formula(**inputs)
    if isinstance(returned, dict):
        return returned
    return dict(zip(claim.outputs, returned if isinstance(returned, tuple) else [returned]))  # noqa: B905


@pytest.mark.parametrize("claim", CLAIMS.values(), ids=CLAIMS)
def test_the_lectures_formula_passes(claim):
    check_formula(claim.formula, claim.id, rng=1).assert_passed()
    assert claim.statement
    assert claim.against
    assert claim.source.startswith("def ")


@pytest.mark.parametrize("claim", CLAIMS.values(), ids=CLAIMS)
def test_each_output_is_compared(claim):
    instance = claim.draw(InstanceGenerator(np.random.default_rng(0), 1, use_round_numbers=False))
    for name in compute_outputs(claim, **{key: instance[key] for key in claim.inputs}):

        def compute_perturbed_output(name=name, **inputs):
            return {name: 1.1 * np.asarray(compute_outputs(claim, **inputs)[name]) + 0.03}

        assert list(check_formula(compute_perturbed_output, claim).counterexample.right) == [name]


@pytest.mark.parametrize("name", EXECUTABLE_MISPRINTS)
def test_a_misprint_gets_a_small_round_counterexample(name):
    counterexample, claim = MISPRINTS[name].counterexample(), CLAIMS[MISPRINTS[name].claim]
    numbers = np.concatenate(
        [np.zeros(0), *(np.ravel(each) for each in counterexample.inputs.values())]
    )
    assert numbers.size <= 20
    np.testing.assert_allclose(numbers, numbers.round(2), atol=1e-12)
    if "error" not in counterexample.yours and set(counterexample.inputs) == set(claim.inputs):
        expected = compute_outputs(claim, **counterexample.inputs)
        for output in expected.keys() & counterexample.right.keys():
            np.testing.assert_allclose(expected[output], counterexample.right[output], atol=1e-3)


def test_only_mismatched_shapes_are_caught_by_raising():
    raising = {
        name for name in EXECUTABLE_MISPRINTS if "error" in MISPRINTS[name].counterexample().yours
    }
    assert raising == {"ones-row", "x-for-x2"}


def parse_table_rows(reference_directory, start, end):
    text = (reference_directory / "lectures.md").read_text()
    section = text[text.index(start) : text.index(end)]
    rows = re.findall(r"^\| (?!id )([a-z0-9-]+).*\| ([^|]+) \|$", section, re.MULTILINE)
    return dict(rows)


def test_the_claims_are_the_lectures(reference_directory):
    listed = parse_table_rows(reference_directory, "## Claims", "## Misprints")
    assert list(listed) == list(CLAIMS)
    for name, lecture in listed.items():
        assert CLAIMS[name].lecture == lecture.replace(" (Theorem 1)", "").replace(
            " (Theorem 2)", ""
        )


def test_errata_are_the_misprints_attributed_to_the_slide_or_the_book(reference_directory):
    origins = parse_table_rows(reference_directory, "## Misprints", "## Figures")
    assert list(origins) == list(MISPRINTS)
    for name, origin in origins.items():
        attributed = "slide" in origin and not re.search(r"slide,? or", origin)
        assert MISPRINTS[name].erratum == attributed, name
    assert set(
        parse_table_rows(reference_directory, "### Errors that", "### Shapes, symbols")
    ) <= set(EXECUTABLE_MISPRINTS)
