"""The command line, as a request."""

import argparse
from typing import Any

from fastsim import _core
from fastsim.options import OPTIONS, Request
from fastsim.options.declarations import REPORTING
from fastsim.options.option import Option


def parser() -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(
        prog="fastsim",
        usage="fastsim IN [OUT] [options]",
        description="Simplify an ONNX model, or a folder of them. Without OUT, only report what would change.",
        epilog="Exit status: 0 done, 1 refused or failed, 2 usage, 3 check failed, 4 done but could not be checked. "
        "onnxsim's common arguments work too: see docs/migrating.md.",
        allow_abbrev=False,
        # A stated width spares importing `shutil` to measure the terminal.
        formatter_class=lambda prog: argparse.HelpFormatter(prog, max_help_position=32, width=110),
    )
    result.add_argument("input", nargs="?", metavar="IN", help=argparse.SUPPRESS)
    result.add_argument("output", nargs="?", metavar="OUT", help=argparse.SUPPRESS)
    result.add_argument("--version", action="version", version=f"fastsim {_core.VERSION}", help="show the version")
    result.add_argument("--list-rules", action="store_true", help="list the rules")

    headings = dict.fromkeys(option.group for option in OPTIONS.values())
    groups = {heading: result.add_argument_group(heading) for heading in headings}
    for name, option in OPTIONS.items():
        text = option.help + (f", as in {option.example}" if option.example else "")
        flag = option.as_flag(name, [])
        groups[option.group].add_argument(flag, dest=name, help=text.replace("%", "%%"), **_arity(option))

    group = groups[REPORTING]
    group.add_argument("--json", metavar="FILE", help="write the report as JSON (- for standard output)")
    group.add_argument("-q", "--quiet", action="store_true", help="print only errors")
    group.add_argument("-v", "--verbose", action="count", default=0, help="print more, up to -vvv")
    return result


def _arity(option: Option) -> dict[str, Any]:
    if not option.metavar:
        return {"action": argparse.BooleanOptionalAction if option.default else "store_true"}
    if option.takes_several:
        return {"metavar": option.metavar.removesuffix("..."), "nargs": "+", "action": "extend"}
    if option.metavar.startswith("["):
        return {"metavar": option.metavar.strip("[]"), "nargs": "?", "const": True}
    return {"metavar": option.metavar, "action": "append" if option.repeats else "store"}


def to_request(arguments: argparse.Namespace) -> Request:
    return Request(is_command=True).read({name: getattr(arguments, name) for name in OPTIONS})
