"""Holds a simplifier to its contract on one case."""

import importlib
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cache

import onnx

import fastsim
from fastsim import _core
from harness import ADDS_NODES

from . import runtime
from .compare import brief, difference, is_ill_conditioned
from .dims import NON_FINITE, concrete
from .generate import generate
from .graphs import callers_inputs, operators, with_constants
from .interface import Claims, interface_change
from .optimiser import drops_shared_half, optimiser_bug
from .worker import Stage, enter


@dataclass
class Failure:
    kind: str  # the same for every case that shows one fault, as far as that can be told
    detail: str = ""
    mode: dict = field(default_factory=dict)  # the options given to `simplify`


@dataclass
class Outcome:
    failure: Failure | None = None
    feeds: int = 0  # on how many the original ran
    discarded: Counter = field(default_factory=Counter)
    fired: Counter = field(default_factory=Counter)


class _Broken(Exception):
    """Carries the kind and detail of a `Failure`."""


def check_seed(simplifier, seed, is_lossy):
    return check(simplifier, generate(seed, is_lossy))


def check(simplifier, case):
    """`simplifier` names a module with the functions `simplify` and `rules`."""
    trial = (_LossyTrial if case.is_lossy else _Trial)(simplifier, case)
    for mode in trial.modes() if trial.expected else []:
        try:
            trial.check_mode(mode)
        except _Broken as broken:
            kind, detail = broken.args
            # The converter may refuse, and onnxruntime lacks the newest versions of some operators.
            if "opset" in mode and (isinstance(broken.__cause__, trial.module.OptionError) or "NOT_IMPL" in detail):
                trial.outcome.discarded["the opset cannot be raised (for that mode only)"] += trial.outcome.feeds
            elif isinstance(broken.__cause__, fastsim.ForbiddenError) and "leads back" not in detail:
                trial.outcome.discarded["an operator cannot be written out (for that mode only)"] += 1
            else:
                trial.outcome.failure = Failure(kind, detail, mode)
                break
    return trial.outcome


@cache
def rules(simplifier):
    """For each rule's name, whether it rounds."""
    return {rule.name: rule.rounds for rule in importlib.import_module(simplifier).rules()}


def simplified_text(simplifier, case, mode):
    result = importlib.import_module(simplifier).simplify(case.model.SerializeToString(), **mode)
    return f"by {dict(result.report.rules)} to\n{onnx.printer.to_text(result.to_proto())}"


def _gist(error):
    """The message without the names and numbers that differ from case to case."""
    return re.sub(r"'[^']*'|\w*\d\w*", "_", " ".join(str(error).split()))[:160]


class _Trial:
    def __init__(self, simplifier, case):
        self.module, self.rounds = importlib.import_module(simplifier), rules(simplifier)
        self.case, self.data = case, case.model.SerializeToString()
        self.operators = operators(case.model)
        self.outcome = Outcome(discarded=Counter(case.discarded))
        fed = {info.name for info in callers_inputs(case.model.graph)}
        self.feeds = {key: {name: feed[name] for name in feed if name in fed} for key, feed in case.feeds.items()}
        self.expected = self._run_original()
        self.outcome.feeds = len(self.expected)
        self.outputs = {}  # by the bytes of each result, so that none runs twice

    def legalizing_modes(self):
        """The targets take turns, and so do the operators to do without."""
        if self.module is not fastsim:
            return []
        seed, targets = self.case.seed, _core.targets()
        expandable = sorted(set(self.operators) & set(_core.expansions()))
        without = [{"without": expandable[seed % len(expandable)]}] if expandable else []
        return [{"target": targets[seed % len(targets)]}, *without]

    def _run_original(self):
        enter(Stage.ORIGINAL)
        expected, discarded = {}, self.outcome.discarded
        try:
            run = runtime.load(self.case.model)
        except Exception:
            discarded["the original does not load"] += len(self.feeds)
            return expected
        for key, feed in self.feeds.items():
            try:
                outputs = run(feed)
            except Exception:
                discarded["the original fails"] += 1
                continue
            shapes = (array.shape == concrete(self.case.values[name].shape, key) for name, array in outputs.items())
            if key in self.case.surprises or all(shapes):
                expected[key] = outputs
            else:
                discarded["the original gives a shape that the specification does not"] += 1
        return expected

    def modes(self):
        case = self.case
        modes = [{}, {"exact": True}] + [{"opset": case.raised_opset}] * bool(case.raised_opset)
        modes += [{"distinct_dims": False}] * (not case.is_mislabelled and case.seed % 4 == 0)
        if "Softmax" in self.operators and (opset := case.model.opset_import[0].version) >= 23:
            modes.append({"opset": opset})
        return modes + self.legalizing_modes()

    def check_mode(self, mode):
        model, data, fired = self._simplify(self.data, mode)
        self.outcome.fired |= fired
        rounding = [name for name in fired if self.rounds.get(name) and name != "convert-opset"]
        if rounding and mode.get("exact"):
            raise _Broken("a rule that rounds fired", str(rounding))

        is_new = data not in self.outputs
        if is_new:
            self._check_form(model, data, mode, fired)
            self.outputs[data] = self._run_result(model)
        # The converter may spell an operator in another way, which rounds as a rule does.
        is_converted = "opset" in mode or "convert-opset" in fired
        self._compare(self.outputs[data], rounded=bool(rounding) or is_converted, converted=is_converted)
        if is_new and not mode:
            self._check_as_users(model)
        # An Attention that a provider lacks is written out with new names each time.
        if is_new and not (mode.get("target", "").startswith("onnxruntime-") and "attention" in fired):
            _, again, fired = self._simplify(data, mode)
            if again != data:
                raise _Broken("a second run changes the model", f"by {dict(fired)}")

    def _simplify(self, data, mode):
        enter(Stage.SIMPLIFIER)
        try:
            result = self.module.simplify(data, **mode)
            model = result.to_proto()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # A Rust panic is no Exception.
            raise _Broken(f"{type(error).__name__}: {_gist(error)}", str(error)) from error
        if "target" in mode and (
            undone := [it for it in result.report.warnings if "leads back" in it or "undoing" in it]
        ):
            raise _Broken(f"a rule undoes what is written out: {_gist(undone[0].split(', such')[0])}", undone[0])
        return model, model.SerializeToString(), +Counter(result.report.rules)

    def _check_form(self, model, data, mode, fired):
        enter(Stage.RESULT)
        original = self.case.model
        # tract needs names for the dims of inputs.
        if mode.get("target") != "tract" and (change := interface_change(original.graph, model.graph)):
            raise _Broken(change, "")
        opsets, expected = ({opset.domain: opset.version for opset in m.opset_import} for m in (model, original))
        expected[""] = (
            opsets.get("", expected[""]) if {"target", "without"} & set(mode) else mode.get("opset", expected[""])
        )
        expected |= {"com.microsoft": 1} if mode.get("target", "").startswith("onnxruntime-") else {}
        if not opsets.items() <= expected.items():
            raise _Broken("the opsets have changed", f"from {expected} to {opsets}")
        is_converted = expected[""] != original.opset_import[0].version or ADDS_NODES & set(fired)
        if not original.functions and not is_converted and len(operators(model)) > len(self.operators):
            raise _Broken("there are more nodes", f"{len(operators(model))} instead of {len(self.operators)}")
        self._check_validity(data)

    def _check_validity(self, data):
        for full in True, False:
            error = _checker_error(data, full)
            if error is None:
                return
            if _checker_error(self.data, full) is None:
                raise _Broken(f"onnx.checker rejects the result: {_gist(error)}", str(error))

    def _run_result(self, model):
        """Runs as written for the results, and with every described value as an output for the shapes.

        One session cannot do both: onnxruntime does not widen a float16 value that is an output.
        """
        graph = model.graph
        producers = {name: node.op_type for node in graph.node for name in node.output}
        try:
            run = runtime.load(model)
            inspect = runtime.load(model, [info for info in graph.value_info if info.name in producers])
        except Exception as error:
            raise _Broken(f"the result does not load: {_gist(error)}", str(error)) from error
        claims, outputs = Claims(graph, self.case.model.graph), {}
        for key in self.expected:
            try:
                outputs[key], values = run(self.feeds[key]), inspect(self.feeds[key])
            except Exception as error:
                raise _Broken(f"the result fails: {_gist(error)}", str(error)) from error
            if false := claims.first_false(self.feeds[key] | values):
                raise _Broken(f"wrong value_info after {producers.get(false[0], 'an input')}", " ".join(false))
        return outputs

    def _check_as_users(self, model):
        """In a default session, unless its optimiser spoils the original too, or has a known bug."""
        if excuse := optimiser_bug(model):
            self.outcome.discarded[f"{excuse} (for the default session only)"] += 1
            return
        if (broken := self._fault_as_users(model, Stage.RESULT)) is None:
            return
        original = self.case.model
        if any(self._fault_as_users(it, Stage.ORIGINAL) for it in (original, with_constants(original, model))):
            self.outcome.discarded["a default session gets the original wrong too (for that session only)"] += 1
        else:
            raise _Broken(f"in a default session, {broken.args[0]}", broken.args[1])

    def _fault_as_users(self, model, stage):
        enter(stage)
        try:
            run = runtime.load(model, as_users=True)
            outputs = {key: run(self.feeds[key]) for key in self.expected}
        except Exception as error:
            return _Broken(f"the result fails: {_gist(error)}", str(error))
        try:
            self._compare(outputs, rounded=True, converted=False)
        except _Broken as broken:
            return broken
        return None

    def _compare(self, outputs, rounded, converted):
        signed_zeros = "Where" not in self.operators and not rounded
        for key, arrays in self.expected.items():
            for name, expected in arrays.items():
                value, actual = self.case.values[name], outputs[key][name]
                tolerance = value.tolerance if rounded or value.wobbles else 0
                kind = difference(expected, actual, tolerance, signed_zeros)
                if kind and expected.dtype == "float16" and self._is_widening(kind, key, converted):
                    self.outcome.discarded["float16 overflows, or is widened"] += 1
                elif kind and not (tolerance and self._is_rounding(key, name, expected, actual)):
                    raise _Broken(kind, f"{name} should be {brief(expected)}\nand is {brief(actual)}")

    def _is_widening(self, kind, key, converted):
        """Whether the difference follows from which float16 nodes onnxruntime computes in float32."""
        if kind == "signs of zero differ":  # Its two kernels break the tie between 0.0 and -0.0 in opposite ways.
            return "Min" in self.operators or "Max" in self.operators
        # A widened value does not overflow. Clip is widened before opset 12 only, and then lets infinity through.
        return key == NON_FINITE and (kind == "NaNs differ" or (converted and "Clip" in self.operators))

    def _is_rounding(self, key, name, expected, actual):
        if (expected.dtype, expected.shape) != (actual.dtype, actual.shape):
            return False
        if key == NON_FINITE:  # What is equal in real arithmetic need not be so with infinities.
            return True
        enter(Stage.ORIGINAL)
        excused = is_ill_conditioned(self.case.model, self.feeds[key], name, expected, actual)
        self.outcome.discarded["an output is ill-conditioned"] += excused
        return excused


class _LossyTrial(_Trial):
    """A lossy result has other numbers. It must be valid, keep the interface, and run in a default session."""

    def modes(self):
        seed, opset = self.case.seed, self.case.model.opset_import[0].version
        forms = [{"target": "onnxruntime"}] + [{}, {"target": "tensorrt", "block_size": 16}] * (21 <= opset < 28)
        quantized = {"quantize": ["int4", "int8"][seed % 2], **forms[seed % len(forms)]}
        return [{"dtype": "float16"}, quantized, quantized | {"dtype": "float16"}]

    def check_mode(self, mode):
        model, data, fired = self._simplify(self.data, mode)
        self.outcome.fired |= fired
        enter(Stage.RESULT)
        if change := interface_change(self.case.model.graph, model.graph):
            raise _Broken(change, "")
        self._check_validity(data)
        if (error := self._error_as_users(model, Stage.RESULT)) is None:
            return
        if drops_shared_half(model, error):
            self.outcome.discarded["onnxruntime breaks the model as it fuses a Gelu"] += 1
            return
        plain = {option: mode[option] for option in mode.keys() & {"target"}}
        if self._error_as_users(self._simplify(self.data, plain)[0], Stage.ORIGINAL) is None:
            raise _Broken(f"in a default session, the result fails: {_gist(error)}", str(error))
        self.outcome.discarded["a default session fails on the lossless result too"] += 1

    def _error_as_users(self, model, stage):
        enter(stage)
        try:
            run = runtime.load(model, as_users=True)
            for key in self.expected:
                run(self.feeds[key])
        except Exception as error:
            return error
        return None


def _checker_error(data, full):
    try:
        onnx.checker.check_model(data, full_check=full)
    except Exception as error:
        return error
    return None
