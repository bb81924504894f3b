"""Runs a model for the core, which has put probes in it."""

import tempfile
from contextlib import closing
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsim.checking import writing
from fastsim.checking.given import read_given
from fastsim.checking.search import Search
from fastsim.checking.session import LoadError, RunError, Subject, Values
from fastsim.checking.signature import UnfeedableError, read_inputs
from fastsim.checking.sizes import PROMPT
from fastsim.checking.stages import Runner
from fastsim.errors import OptionError
from fastsim.files import system
from fastsim.job import Job


class Recording(NamedTuple):
    """What the probes saw. The core takes over the file."""

    file: IO[bytes]
    handle: int
    spans: list[list[tuple[int, int]]]
    """The offset and the length of each output of each run."""


class Calibrator:
    """Serves all the lossy steps of one job, so that a language model writes its text once."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def observe(self, model: Subject) -> Recording:
        """Runs on the inputs that `calibrate` gives, on a language model's own text, or on generated inputs."""
        request = self._job.request
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (the core closes it)

        def set_aside(output: NDArray[Any]) -> NDArray[Any]:
            if output.dtype != np.float32:  # it has been already
                return output
            start = file.tell()
            output.tofile(file)
            return np.array([start, output.nbytes], np.int64)

        try:
            with closing(Runner(model, request.custom_libraries, digest=set_aside)) as runner:
                runs = self._run(runner)
            spans = [[(int(start), int(size)) for start, size in map(set_aside, run.values())] for run in runs]
        except BaseException as error:
            file.close()
            if isinstance(error, LoadError | UnfeedableError | OSError):
                raise OptionError(f"{request.spell('calibrate')} could not run the model: {error}") from None
            raise
        return Recording(file, system.handle(file), spans)

    def _run(self, runner: Runner) -> list[Values]:
        """The outputs of each run. Raises LoadError if there are none."""
        job = self._job
        graph, calibrate = runner.model.graph, job.request.calibrate
        given = read_given(graph, None if calibrate is True else calibrate, {}, "calibration")
        inputs = read_inputs(graph, given.shapes)
        wants_text = (job.request.quantize or job.request.quantize_cache) and not given.arrays
        if wants_text and (decoder := writing.Decoder.of(inputs)) and self._text:
            for feeds in decoder.prompts(self._text):
                job.observer.stage("Calibrating")
                outcomes = runner.run(feeds)
                if not isinstance(outcomes[0], RunError):
                    return [outputs for outputs in outcomes if not isinstance(outputs, RunError)]
        job.observer.stage("Calibrating")
        has_only_tokens = all(spec.dtype.kind != "f" or spec.is_cache for spec in inputs)
        search = Search(runner, given, may_be_empty=True)
        trials = search.sample(PROMPT._replace(batch=8 if has_only_tokens else 2, length=256))
        if not trials:
            raise LoadError(search.obstacle)
        return [trial.outputs for trial in trials]

    @cached_property
    def _text(self) -> writing.Text | None:
        self._job.observer.stage("Writing text to calibrate on")
        return writing.write(self._job)
