"""Small models through the real importers that install quickly. `make importers` runs this."""

import pytest
from benches.importers import models
from benches.importers.environments import target_of, verdicts

import fastsim

pytestmark = pytest.mark.importers


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    return {kind: models.prepare(models.build(kind), tmp_path_factory.mktemp(kind)) for kind in models.KINDS}


@pytest.fixture(scope="module", params=["opencv4", "opencv5", "mnn", "tract", "ncnn", "openvino"])
def importer(request):
    return request.param


def failures(importer, paths):
    found = dict(zip(paths, verdicts(importer, list(paths.values())), strict=True))
    return {kind: verdict for kind, verdict in found.items() if verdict != "ok"}


def test_by_default_nothing_breaks_that_ran_raw(importer, exports):
    results = {kind: raw.with_stem("fastsim") for kind, raw in exports.items()}
    for kind, raw in exports.items():
        fastsim.simplify(raw, results[kind])
    broken = failures(importer, results)
    assert failures(importer, {kind: exports[kind] for kind in broken}).keys() == broken.keys(), broken


def test_with_its_target_a_model_runs_unless_the_report_warns(importer, exports):
    target = target_of(importer)
    results = {kind: raw.with_stem(target) for kind, raw in exports.items()}
    warned = {kind for kind in exports if fastsim.simplify(exports[kind], results[kind], target=target).report.warnings}
    broken = failures(importer, results)
    assert warned == broken.keys() == ({"nan_guard", "one_hot"} if importer == "ncnn" else set()), broken
