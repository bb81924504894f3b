"""Runs a model for the core, which has put probes in it."""

from contextlib import closing

from fastsim.checking.given import read_given
from fastsim.checking.search import Search
from fastsim.checking.session import LoadError, Subject
from fastsim.checking.signature import UnfeedableError
from fastsim.checking.sizes import PROMPT
from fastsim.checking.stages import Runner
from fastsim.errors import OptionError
from fastsim.options import Request


def observe(model: Subject, request: Request) -> list[list[list[float]]]:
    """The outputs of each run, on the inputs that `calibrate` gives and on generated ones for the rest."""
    given = None if request.calibrate is True else request.calibrate
    try:
        with closing(Runner(model, request.custom_libraries)) as runner:
            search = Search(runner, read_given(runner.model.graph, given, {}, "calibration"), may_be_empty=True)
            trials, obstacle = search.sample(PROMPT._replace(batch=2, length=256)), search.obstacle
    except (LoadError, UnfeedableError, OSError) as error:
        trials, obstacle = [], str(error)
    if not trials:
        raise OptionError(f"{request.spell('calibrate')} could not run the model: {obstacle}")
    return [[output.tolist() for output in trial.outputs.values()] for trial in trials]
