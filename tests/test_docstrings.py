"""Every public name says what it takes and what it gives, and `help` shows nothing else."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import pytest
from numpydoc.docscrape import NumpyDocString

import daskmiml as dm
from daskmiml.data.digits import digit_bags, digit_images
from daskmiml.formats.options import ReadOptions

API = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
LISTED = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", API))))
ESTIMATORS = [dm.AutoMIML, dm.MarkovMIML, dm.MuPND, *(getattr(dm.baselines, name) for name in dm.baselines.__all__)]
WITH_EXAMPLES = [dm.read, dm.annotate, dm.evaluate, dm.nearest_neighbors, dm.Bags, dm.AutoMIML, dm.MarkovMIML, dm.MuPND]


def is_ours(value):
    return str(getattr(getattr(value, "fget", value), "__module__", "")).startswith("daskmiml")


def own_members(cls):
    return {name: value for name, value in inspect.getmembers(cls, is_ours) if not name.startswith("_")}


def public_functions():
    yield from filter(inspect.isfunction, (getattr(dm, name) for name in dm.__all__))
    yield from (value for name, value in inspect.getmembers(dm.metrics, inspect.isfunction) if name in LISTED)
    yield from (digit_bags, digit_images, dm.Bags.from_arrays, dm.Bags.from_list, dm.Bags.with_labels, dm.Bags.to_zarr)
    for estimator in ESTIMATORS:
        yield estimator
        yield from filter(callable, own_members(estimator).values())


def documented_parameters(function):
    section = NumpyDocString(inspect.getdoc(function))["Parameters"]
    return [name.strip(" *") for entry in section for name in (entry.name or entry.type).split(",")]


@pytest.mark.parametrize("function", list(dict.fromkeys(public_functions())), ids=lambda each: each.__qualname__)
def test_it_documents_its_parameters_and_its_result(function):
    signature = inspect.signature(function)
    parameters = [name for name in signature.parameters if name != "self"]
    if function is dm.read:
        assert sorted(documented_parameters(function)) == sorted(
            ["source", *(each.name for each in fields(ReadOptions))]
        )
    else:
        assert documented_parameters(function) == parameters
    docstring = NumpyDocString(inspect.getdoc(function))
    assert docstring["Summary"][0]
    if not inspect.isclass(function) and signature.return_annotation is not None:
        assert docstring["Returns"] or docstring["Yields"]


@pytest.mark.parametrize("value", WITH_EXAMPLES, ids=lambda each: each.__name__)
def test_the_main_names_have_an_example(value):
    assert NumpyDocString(inspect.getdoc(value))["Examples"]


def test_every_exported_name_is_in_the_manual():
    assert set(dm.__all__) <= LISTED


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_help_on_a_model_shows_only_what_the_manual_lists(estimator):
    assert set(own_members(estimator)) - LISTED == set()
