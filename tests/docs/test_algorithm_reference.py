"""The reference names all that an author can use, and the guide's first example does what it says."""

import dataclasses
import re

import pytest
import torch
from peers import small_batch
from support import ROOT

import rlzoo
from rlzoo.objective.parts import Part

PAGE = (ROOT / "docs/writing-algorithms.md").read_text()
REFERENCE = (ROOT / "docs/interface.md").read_text()
BASES = ("Objective", "RatioObjective", "ClippedObjective", "Correction", "ImportanceWeight", "RateRule")


def named_under(heading):
    """The names in code spans, from a heading to the next of its level, without the arguments of calls."""
    level = heading.split()[0]
    section = re.search(rf"(?ms)^{re.escape(heading)}$(.*?)(?=^{level} |\Z)", PAGE + REFERENCE)[1]
    return set(re.findall(r"`(?:\w+\.)?(\w+)[^`]*`", section))


def public(names):
    return {name for name in names if not name.startswith(("_", "model_"))}


def test_every_field_and_helper_of_a_batch_is_named():
    names = public([*vars(rlzoo.Batch), *(field.name for field in dataclasses.fields(rlzoo.Batch)), "bounded_exp"])
    assert {"logp", "response_mean", "advantage"} <= names
    assert names - named_under("## `Batch`") == set()


def test_all_of_a_term_is_named():
    assert public([*vars(rlzoo.Term), *vars(rlzoo.Term(torch.zeros(1)))]) - named_under("## `Term`") == set()


@pytest.mark.parametrize("base", [Part, *(getattr(rlzoo, name) for name in BASES)], ids=["Part", *BASES])
def test_every_hook_helper_and_setting_is_named(base):
    names = public([*vars(base), *base.model_fields])
    assert names
    assert names - named_under("# The interface of an algorithm") - named_under("## Choosing a base class") == set()


def test_the_first_example_drops_the_response_with_a_large_mismatch(tmp_path):
    (tmp_path / "gated.py").write_text(re.search(r"(?s)```py\n(.*?)```", PAGE)[1])
    batch = small_batch([[0, 0], [0, 0]], [3, 1], log_rho=[[0.5, -0.5], [0.3, -0.3]])
    result = rlzoo.algorithm(tmp_path / "gated.py").loss(batch)
    assert (result.loss.item(), result.metrics) == (-0.5, {"dropped_fraction": 0.5, "clip_fraction": 0})
