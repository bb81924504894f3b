"""The `fastsim` command."""

import gc
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple, NoReturn

from fastsim import _core
from fastsim.api import carry_out
from fastsim.cli import terminal
from fastsim.errors import CheckError, FastsimError, OptionError, SaveError
from fastsim.files import reports, system
from fastsim.options import Request
from fastsim.report import lines
from fastsim.text import printable

DONE, FAILED, USAGE, CHECK_FAILED, UNCHECKED, INTERRUPTED = 0, 1, 2, 3, 4, 130


class _Command(NamedTuple):
    """What a command line says beside the request."""

    input: str
    output: str | None = None
    list_rules: bool = False
    json: str | None = None
    quiet: bool = False
    verbose: int = 0


def command() -> NoReturn:
    """The whole life of the process. Tearing Python and a graph down would take up to a sixth of it."""
    status = main()
    # Libraries such as onnxruntime may count on an orderly end, and a run that imports them is slow anyway.
    if "numpy" in sys.modules:
        sys.exit(status)
    os._exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    owns_process = argv is None
    if owns_process:
        # What is imported by now lives until the end, so no collection need look at it.
        gc.freeze()
        # NumPy would start threads that we have no work for, and interrupt the process if one cannot start.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    terminal.prepare_streams()
    try:
        with system.stopping_as_interrupt():
            with terminal.relaying():
                options, request = _parse(argv)
            return _list_rules() if options.list_rules else _simplify(options, request)
    except FastsimError as error:
        terminal.complain("error", str(error))
        return CHECK_FAILED if isinstance(error, CheckError) else USAGE if isinstance(error, OptionError) else FAILED
    except (MemoryError, ImportError) as error:
        # Under `ulimit -v`, a library that does not fit fails to import.
        cause = "out of memory" if isinstance(error, MemoryError) else "cannot load a library"
        terminal.complain("error", printable(": ".join([cause, *str(error).strip().splitlines()[-1:]])))
        return FAILED
    except KeyboardInterrupt:
        terminal.complain("error", "interrupted")
        if owns_process:
            _abandon_workers()
        return INTERRUPTED


def _abandon_workers() -> None:
    """All is tidied up by now. Python would still wait for onnxruntime, which cannot stop inside an operator."""
    import threading

    if any(thread.name == "fastsim" for thread in threading.enumerate()):
        os._exit(INTERRUPTED)


def _parse(argv: Sequence[str] | None) -> tuple[_Command, Request]:
    words = sys.argv[1:] if argv is None else argv
    if len(words) in (1, 2) and not any(word.startswith("-") for word in words):
        # Importing argparse and telling it the options would be a tenth of a small model's run.
        return _Command(words[0], next(iter(words[1:]), None)), Request(is_command=True)
    from fastsim.cli import arguments

    parser = arguments.parser()
    options, left_over = parser.parse_known_intermixed_args(argv)
    if options.input is None and not options.list_rules:
        parser.error("IN is missing; it must come before any option that takes several values")
    if left_over:
        from fastsim.cli import like_onnxsim

        options, request = like_onnxsim.parse(argv)
    else:
        request = arguments.to_request(options)
    return _Command(*(getattr(options, name) for name in _Command._fields)), request


def _list_rules() -> int:
    rules = _core.rules()
    width = max(len(rule.name) for rule in rules)
    terminal.show((f"{rule.name:{width}}  {rule.accuracy:6}  {rule.description}", "") for rule in rules)
    return DONE


def _simplify(options: _Command, request: Request) -> int:
    write_json = terminal.write
    if options.json not in (None, "-"):
        write_json = reports.Json("--json", options.json, options.input, options.output, request.html).write
    with closing(terminal.Terminal(-1 if options.quiet else options.verbose)) as observer:
        result = carry_out(options.input, options.output, request, observer)
    report = result.report
    if options.verbose and not result._rejection:
        observer.stage("Done")
    if options.json is not None:
        import json

        try:
            write_json(json.dumps(report.to_dict(), indent=2) + "\n")
        except SaveError as failure:
            if not result._rejection:
                raise
            terminal.complain("error", str(failure))
    if result._rejection:
        raise result._rejection.error(report)
    if not options.quiet:
        for warning in report.warnings:
            terminal.complain("warning", printable(warning))
        if options.json != "-":
            terminal.show(lines(report, verbosity=options.verbose))
    if report.check and report.check.status == "unchecked":
        terminal.complain("error", printable(f"the result could not be checked: {report.check.reason}"))
        return UNCHECKED
    return DONE
