"""The results of all models of a folder, as one."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NoReturn

from fastsim.errors import FastsimError
from fastsim.folders.mirror import Mirror
from fastsim.job import Observer
from fastsim.options import Path, Request, Weights
from fastsim.report import Check, Example, Explanation, Report, Summary
from fastsim.result import Result
from fastsim.text import format_bytes

_NAMES_SHOWN = 3


class FolderResult(Result):
    """What `simplify` returns for a folder. Its report has the totals, and each model's own under `models`."""

    def __init__(self, folder: str, models: Mapping[str, Result], request: Request, reasons: Mapping[str, str]) -> None:
        """`reasons` say why some models reuse their weights, although that was not asked for."""
        self.models = dict(models)
        """Each model's result, by its path in the folder."""
        self._folder = os.path.join(os.getcwd(), folder)
        self._request = request
        self._reasons = reasons
        self._rejection = next(filter(None, (result._rejection for result in models.values())), None)
        self._copied: list[str] = []
        self._added: dict[str, bytes] = {}
        """Files that the target needs, by name."""

    def save(self, path: Path, *, weights: Weights | None = None) -> None:
        """Write the models into a folder, with copies of the other files."""
        self._save(Mirror(self._folder, path), weights, Observer())

    def _save(self, mirror: Mirror, weights: Weights | None, observer: Observer) -> None:
        self._request.read({"weights": weights}).ensure_consistent()
        models = {name: (it, it._request.read({"weights": weights})) for name, it in self.models.items()}
        for name in self._reasons if weights != "inline" else ():
            models[name] = self.models[name], models[name][1].replace(reuse_weights=True)
        self._copied = mirror.write(models, self._added, observer)

    def to_proto(self) -> NoReturn:
        raise FastsimError(f"a folder has no one ModelProto: ask one of its models, as in models[{min(self.models)!r}]")

    @property
    def report(self) -> Report:
        reports = {name: result.report for name, result in self.models.items()}
        reusing = self.models if self._request.reuse_weights else self._reasons
        shared, still_shared = self._bytes_counted_again(self.models), self._bytes_counted_again(reusing)
        explanations = dict[str, tuple[Explanation, ...]]()
        for name, report in reports.items():
            for operator, groups in report.explanations.items():
                explanations[operator] = (*explanations.get(operator, ()), *_within(name, groups))
        return Report(
            before=_sum([it.before for it in reports.values()], shared),
            after=_sum([it.after for it in reports.values()], still_shared),
            rules=_sum_counts(it.rules for it in reports.values()),
            explanations=explanations,
            check=_worst_check(reports),
            notes=(
                *_merged({name: it.notes for name, it in reports.items()}),
                *self._notes_on_weights(shared - still_shared),
            ),
            warnings=tuple(_merged({name: it.warnings for name, it in reports.items()})),
            files=(*(file for it in reports.values() for file in it.files), *self._copied),
            models=reports,
        )

    def _examples(self) -> list[Example]:
        found: dict[str, Example] = {}
        for name, result in self.models.items():
            for step, place in result._examples():
                found.setdefault(step.rule, Example(step, f"{place} in {name}"))
        return list(found.values())

    def _remainder(self) -> list[Explanation]:
        merged: dict[tuple[str, str], Explanation] = {}
        for name, result in self.models.items():
            for group in _within(name, result._remainder()):
                earlier = merged.get((group.operator, group.reason), group._replace(nodes=0))
                merged[group.operator, group.reason] = earlier._replace(nodes=earlier.nodes + group.nodes)
        return list(merged.values())

    @property
    def _name(self) -> str:
        return os.path.basename(os.path.normpath(self._folder))

    def _bytes_counted_again(self, models: Iterable[str]) -> int:
        """Those of data files that several models read."""
        files = [file for name in models for file in self.models[name]._source.data_files.values()]
        sizes = {file.real_path: file.status.st_size for file in files}
        return sum(file.status.st_size for file in files) - sum(sizes.values())

    def _notes_on_weights(self, shared: int) -> Iterator[str]:
        for name, reason in self._reasons.items():
            yield f"{name}: Its data files stay as they are, because {reason}."
        if shared:
            remedy = (
                f"{self._request.spell('reuse_weights')} keeps them shared, which saves up to {format_bytes(shared)}"
            )
            yield f"Some models share a data file, and each result gets its own; {remedy}."


def _sum_counts(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))


def _sum(summaries: list[Summary], shared: int) -> Summary:
    operators = _sum_counts(summary.operators for summary in summaries)
    return Summary(dict(sorted(operators.items())), sum(summary.size for summary in summaries) - shared)


def _within(name: str, groups: Iterable[Explanation]) -> Iterator[Explanation]:
    return (group._replace(example=f"{group.example} in {name}") for group in groups)


def _merged(sentences: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Each once, after the names of the models of which it holds, unless those are all of several."""
    speakers: dict[str, list[str]] = {}
    for name, own in sentences.items():
        for sentence in dict.fromkeys(own):
            speakers.setdefault(sentence, []).append(name)
    return [it if len(names) == len(sentences) > 1 else f"{_listed(names)}: {it}" for it, names in speakers.items()]


def _listed(names: list[str]) -> str:
    if len(names) > _NAMES_SHOWN + 1:
        return f"{', '.join(names[:_NAMES_SHOWN])} and {len(names) - _NAMES_SHOWN:,} more"
    return ", ".join(names)


def _worst_check(reports: Mapping[str, Report]) -> Check | None:
    checks = {name: report.check for name, report in reports.items() if report.check}
    for status in ("failed", "unchecked"):
        for name, check in checks.items():
            if check.status == status:
                return Check(check.status, f"{name}: {check.reason}")
    if not checks:
        return None
    caveat = next((f"{name}: {check.caveat}" for name, check in checks.items() if check.caveat), "")
    return Check("passed", default_session=all(it.default_session for it in checks.values()), caveat=caveat)
