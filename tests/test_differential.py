"""Random graphs agree with their simplified forms. `python -m differential` runs more of them."""

import pytest

from differential.campaign import Campaign
from differential.check import check_seed
from differential.generate import generate
from differential.graphs import operators


def test_random_graphs_keep_the_contract():
    campaign = Campaign().run(range(3000))
    assert not campaign.failures, "\n".join([*map(str, campaign.findings(per_kind=1)), campaign.summary()])
    assert campaign.graphs_run >= 0.9 * campaign.graphs, campaign.summary()


def test_random_graphs_run_in_a_default_session_once_they_are_narrowed():
    campaign = Campaign(is_lossy=True).run(range(1000))
    assert not campaign.failures, "\n".join([*map(str, campaign.findings(per_kind=1)), campaign.summary()])
    assert campaign.graphs_run >= 0.9 * campaign.graphs, campaign.summary()
    assert min(campaign.fired["convert-floats"], campaign.fired["quantize-weights"]) >= 150, campaign.summary()


def test_a_seed_always_gives_the_same_model():
    assert all(generate(seed).model == generate(seed).model for seed in range(20))


@pytest.fixture(scope="module")
def planted():
    campaign = Campaign("differential.planted").run(range(80))
    return campaign, {finding.failure.kind: finding for finding in campaign.findings(per_kind=1)}


def test_a_wrong_rewrite_is_caught_and_shrunk(planted):
    _, findings = planted
    assert operators(findings["values differ"].case.model) == ["Add"]


def test_a_crash_is_survived_blamed_and_shrunk(planted):
    _, findings = planted
    assert operators(findings["a crash (exit code 70) in the simplifier"].case.model) == ["Tile"]


def test_a_rule_that_never_fires_is_named(planted):
    campaign, _ = planted
    assert campaign.silent_rules() == ["never_fires"]


@pytest.mark.parametrize("seed", [4372, 6545, 6966, 8551, 18895])
def test_graphs_that_are_hard_to_write_out(seed):
    assert check_seed("fastsim", seed, False).failure is None
