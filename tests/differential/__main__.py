"""The command line of the differential tests."""

import argparse
import sys
from functools import partial
from pathlib import Path

import onnx

from .campaign import Campaign
from .generate import generate


def main():
    parser = argparse.ArgumentParser(prog="python -m differential", description="Test fastsim on random graphs.")
    parser.add_argument("--graphs", type=int, default=1000, metavar="N", help="how many graphs to check")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="the first graph's seed; the others count up")
    parser.add_argument("--jobs", type=int, default=1, metavar="J", help="how many processes to use")
    parser.add_argument("--seconds", type=float, metavar="T", help="start no more graphs after this long")
    parser.add_argument("--lossy", action="store_true", help="try --dtype float16 and --quantize instead")
    parser.add_argument("--all-rules", action="store_true", help="fail if a rule never fired")
    parser.add_argument("--shrink", type=int, default=3, metavar="K", help="how many failures of each kind to shrink")
    parser.add_argument("--replay", type=int, metavar="S", help="print the graph of one seed, and check only that")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write the shrunk models there, as SEED.onnx")
    parser.add_argument("--simplifier", default="fastsim", metavar="MODULE", help="what to test in place of fastsim")
    options = parser.parse_args()

    say = partial(print, flush=True)
    seeds = range(options.seed, options.seed + options.graphs)
    if options.replay is not None:
        seeds = [options.replay]
        say(onnx.printer.to_text(generate(options.replay, options.lossy).model))
    campaign = Campaign(options.simplifier, options.lossy).run(seeds, options.jobs, options.seconds, progress=say)
    for finding in campaign.findings(options.shrink):
        say(finding)
        if options.save:
            options.save.mkdir(parents=True, exist_ok=True)
            onnx.save(finding.case.model, options.save / f"{finding.case.seed}.onnx")
    say(campaign.summary())
    return int(bool(campaign.failures or not campaign.graphs_run or (options.all_rules and campaign.silent_rules())))


if __name__ == "__main__":
    sys.exit(main())
