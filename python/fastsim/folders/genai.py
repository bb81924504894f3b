"""`genai_config.json`, from a result's inputs and outputs and from the folder's own configuration."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from fastsim.errors import ModelError
from fastsim.folders import configs
from fastsim.folders.contents import Contents
from fastsim.result import Result

TARGET, NAME = "onnxruntime-genai", "genai_config.json"
_TOKENIZER = ("tokenizer.json", "tokenizer_config.json")
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "context_length")
_SAMPLING = ("do_sample", "repetition_penalty", "temperature", "top_k", "top_p")
_HEADS = ("num_key_value_heads", "head_size")
_USUAL_LENGTH = 4096
_CACHE = re.compile(r"past_key_values\.\d+\.key")
_INPUT = re.compile(r"input_ids|attention_mask|position_ids|past_key_values\.\d+\.(key|value)")


def _object(contents: Contents, files: Collection[str], name: str) -> dict[str, Any]:
    """Without its nulls, which genai refuses. Empty if there is no such file."""
    if not isinstance(config := contents.configs.get(name, None if name in files else {}), dict):
        raise ModelError(f"{contents.path(name)} is no JSON object")
    return _section(config)


def _section(value: object) -> dict[str, Any]:
    return {key: it for key, it in value.items() if it is not None} if isinstance(value, dict) else {}


def folder_settings(contents: Contents, files: Collection[str]) -> dict[str, Any]:
    """What no graph tells. The folder's own `genai_config.json` goes first, and then `generation_config.json`."""
    for name in (name for name in ("config.json", *_TOKENIZER) if name not in files):
        if name != "config.json" or NAME not in files:
            raise ModelError(f"{TARGET} needs {name}, which the folder {contents.folder} lacks")
    own, generation, config = (_object(contents, files, it) for it in (NAME, "generation_config.json", "config.json"))
    sources = [_section(own.get("model")), generation, config, _section(config.get("text_config"))]

    def value(*keys: str, otherwise: Any = None) -> Any:
        found = next((it[key] for it in sources for key in keys if it.get(key, []) != []), otherwise)
        if not all(isinstance(it, int) for it in (found if isinstance(found, list) and "eos" in keys[0] else [found])):
            raise ModelError(f"{TARGET} needs {keys[0]} as a whole number, which {contents.path('config.json')} lacks")
        return found

    end = value("eos_token_id")
    first_end = end[0] if isinstance(end, list) else end
    model = {
        "type": "decoder",
        "context_length": value(*_CONTEXT),
        "vocab_size": value("vocab_size"),
        "bos_token_id": value("bos_token_id", otherwise=first_end),
        "eos_token_id": end,
        "pad_token_id": value("pad_token_id", otherwise=first_end),
    }
    sampling = {key: generation[key] for key in _SAMPLING if key in generation}
    configs.drop_offsets(own)
    return own | {"model": model | sources[0], "search": sampling | _section(own.get("search"))}


def files_for(contents: Contents, settings: Mapping[str, Any], results: Mapping[str, Result]) -> dict[str, bytes]:
    """The files to add or replace, by name."""
    files = {NAME: _config(settings, results)}
    if isinstance(tokenizer := contents.configs.get(_TOKENIZER[1]), dict) and "tokenizer_class" not in tokenizer:
        # transformers infers it from the model's type, and genai cannot. This one is whatever tokenizer.json says.
        files[_TOKENIZER[1]] = tokenizer | {"tokenizer_class": "PreTrainedTokenizerFast"}
    return {name: json.dumps(config, indent=2).encode() + b"\n" for name, config in files.items()}


def _config(settings: Mapping[str, Any], results: Mapping[str, Result]) -> dict[str, Any]:
    """For the one model among `results` that generates."""
    shapes = {name: dict(result._model.inputs()) for name, result in results.items()}
    decoders = [name for name, own in shapes.items() if any(map(_CACHE.fullmatch, own))]
    if not decoders:
        raise ModelError(f"{TARGET} needs a model with the inputs past_key_values.N.key, and the folder has none")
    # Of several variants: the one that is named already, or else the plain one.
    given = _section(settings["model"].get("decoder"))
    decoders.sort(key=lambda name: (name != given.get("filename"), "with_past" in name, len(name)))
    own, result = shapes[decoders[0]], results[decoders[0]]
    outputs = dict(result._model.outputs())
    presents = (name.replace("past_key_values", "present") for name in own if name.startswith("past_key_values"))
    for name in (name for name in ("input_ids", "logits", *presents) if name not in own | outputs):
        raise ModelError(f"{TARGET} needs {name}, which {decoders[0]} lacks")
    for name in (name for name in own if not _INPUT.fullmatch(name)):
        raise ModelError(f"{TARGET} cannot feed {decoders[0]} its input {name}")
    caches = [own[name] for name in own if _CACHE.fullmatch(name)]
    # genai's builder states the size of the heads only in the configuration.
    sizes = {key: dim or given.get(key) for key, dim in zip(_HEADS, caches[0][1::2], strict=False)}
    if len(caches[0]) != 4 or None in sizes.values():
        raise ModelError(f"{TARGET} needs caches with a fixed number and size of heads, which {decoders[0]} lacks")
    sizes["num_hidden_layers"] = len(caches)
    model = settings["model"] | {"vocab_size": (outputs["logits"] or [None])[-1] or settings["model"]["vocab_size"]}
    model["decoder"] = given | {"filename": decoders[0], **sizes}
    is_in_place = result._model.report().has_cache_in_place
    # genai reserves the cache for all of max_length at once.
    search = {"max_length": min(model["context_length"], _USUAL_LENGTH), **settings["search"]}
    return {**settings, "model": model, "search": search | {"past_present_share_buffer": is_in_place}}
