"""Prints how many models each importer converts, runs and computes rightly, and then every cell that fails."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

import fastsim
from benches import peers
from benches.importers import models
from benches.importers.environments import ENVIRONMENTS, target_of, verdicts

VARIANTS = ("raw", "onnxsim", "onnxslim", "fastsim", "target")


def variant_of(raw: Path, variant: str, importer: str) -> Path:
    """Where a peer fails, there is no file, which the importer then refuses."""
    target = target_of(importer) if variant == "target" else None
    result = raw.with_stem(target or variant)
    if variant in peers.PEERS and not result.exists():
        subprocess.run([sys.executable, peers.__file__, variant, raw, result], capture_output=True, check=False)
    elif not result.exists():
        fastsim.simplify(raw, result, target=target)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benches.importers", description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="of fixed input shapes; by default, small ones of ours")
    parser.add_argument("--importers", nargs="+", choices=ENVIRONMENTS, default=list(ENVIRONMENTS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    options = parser.parse_args()
    given = {str(path): onnx.load(path) for path in options.models}
    given = given or {kind: models.build(kind) for kind in models.KINDS}
    failures = []
    with tempfile.TemporaryDirectory() as folder:
        raws = [models.prepare(model, Path(folder, str(index))) for index, model in enumerate(given.values())]
        print(f"| Of {len(raws)} models | {' | '.join(options.variants)} |\n|---|{'--:|' * len(options.variants)}")
        for importer in options.importers:
            counts = []
            for variant in options.variants:
                found = zip(
                    given, verdicts(importer, [variant_of(raw, variant, importer) for raw in raws]), strict=True
                )
                failed = [
                    f"{name}, {variant}, {importer}: {verdict[:200]}" for name, verdict in found if verdict != "ok"
                ]
                counts.append(str(len(raws) - len(failed)))
                failures += failed
            print(f"| {importer} | {' | '.join(counts)} |", flush=True)
    print("", *failures, sep="\n")


main()
