"""Whole export folders: each model takes the steps of a run, and all are committed together with the other files."""

import os

from fastsim.errors import FastsimError, ModelError
from fastsim.files import tree
from fastsim.folders import genai
from fastsim.folders.contents import Contents
from fastsim.folders.mirror import Mirror
from fastsim.folders.requests import requests_for
from fastsim.folders.result import FolderResult
from fastsim.job import Observer
from fastsim.options import Path, Request
from fastsim.result import Result
from fastsim.run import run


def run_folder(folder: str, output: Path | None, request: Request, observer: Observer) -> FolderResult:
    request.ensure_consistent()
    mirror = None if output is None else Mirror(folder, output)
    files = mirror.files if mirror else tree.list_files(folder)
    paths = {name: os.path.join(folder, name) for name in files if tree.is_model(name)}
    if not paths:
        raise ModelError(f"the folder {folder} holds no .onnx file")
    contents = Contents(folder, files)
    settings = genai.folder_settings(contents, files) if request.target == genai.TARGET else None
    may_reuse = not (request.reuse_weights or request.is_lossy or request.weights == "inline")
    reasons = {name: reason for name in paths if may_reuse and (reason := contents.reason_to_reuse(name))}
    results: dict[str, Result] = {}
    for name, own_request in requests_for(paths, request).items():
        observer.stage(name)
        reusing = own_request.replace(reuse_weights=request.reuse_weights or name in reasons)
        try:
            results[name] = run(paths[name], None, reusing, observer)
        except FastsimError as error:
            if not isinstance(error, ModelError):  # That names its file.
                error.args = (f"{name}: {error.args[0]}", *error.args[1:])
            raise
        if rejection := results[name]._rejection:
            rejection.lines[0] = f"{name}: {rejection.lines[0]}"
            return FolderResult(folder, results, reusing, {})
        # Saved by itself, a model has no folder to agree with.
        results[name]._request = own_request
    result = FolderResult(folder, results, request, reasons)
    if settings:
        result._added = genai.files_for(contents, settings, results)
    if mirror:
        result._save(mirror, None, observer)
    return result
