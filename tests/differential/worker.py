"""A process to run things in, since onnxruntime and the simplifier may both crash or hang."""

import enum
import gc
import multiprocessing
import traceback

TIMEOUT = 60

if "forkserver" in multiprocessing.get_all_start_methods():
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload(["onnx", "onnxruntime"])  # A worker is then cheap to replace.
else:
    _CONTEXT = multiprocessing.get_context("spawn")


class Stage(enum.IntEnum):
    """What a worker is doing, and so who is to blame if it dies."""

    HARNESS = 0
    ORIGINAL = 1
    SIMPLIFIER = 2
    RESULT = 3


class Died(Exception):
    def __init__(self, stage, cause):
        super().__init__(f"{cause} in the {stage.name.lower()}")
        self.stage = stage


_stage = None  # In a worker, memory that it shares with its parent.


def enter(stage):
    if _stage is not None:
        _stage.value = stage


def _serve(connection, stage):
    global _stage
    _stage = stage
    gc.freeze()  # Or each full collection walks all that onnx has imported.
    while True:
        try:
            function, arguments = connection.recv()
        except (EOFError, KeyboardInterrupt):
            return
        enter(Stage.HARNESS)
        try:
            connection.send((function(*arguments), None))
        except Exception:
            connection.send((None, traceback.format_exc()))


class Worker:
    def __init__(self):
        self._stage = _CONTEXT.RawValue("b")
        self._process = self._connection = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def call(self, function, *arguments):
        """Runs the function in the worker. After `Died`, the next call starts a new process."""
        if self._process is None:
            self._start()
        self._connection.send((function, arguments))
        if not self._connection.poll(TIMEOUT):
            self._stop()
            raise Died(Stage(self._stage.value), "a hang")
        try:
            result, error = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise Died(Stage(self._stage.value), f"a crash (exit code {self._stop()})") from None
        if error:
            raise RuntimeError(f"the harness itself failed:\n{error}")
        return result

    def _start(self):
        self._stage.value = Stage.HARNESS
        self._connection, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_serve, args=(theirs, self._stage), daemon=True)
        self._process.start()
        theirs.close()

    def _stop(self):
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self._connection.close()
        return process.exitcode
