"""Loading a teacher, and settling all that decides its outputs."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import xxhash

from f2llm_pipeline.base import hub
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.teacher.devices import has_bfloat16
from f2llm_pipeline.teacher.finding import Teacher

# These were trained with prompts that their files do not declare.
_UNDECLARED_PROMPTS = {
    r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?": ("query: ", "passage: "),
    r"nomic-embed-text-v1(\.5)?|modernbert-embed-(base|large)": (
        "search_query: ",
        "search_document: ",
    ),
}
_PROBE = "A Probe: naïve 東京, so that the tokenizer's rules count too."


@dataclass(frozen=True)
class Settings:
    """With the texts, these decide every vector and score."""

    digest: str  # of the weights, the modules and the tokenizer
    similarity: str  # or a cross-encoder's activation
    query_prompt: str
    document_prompt: str
    max_length: int | None
    precision: str


def load(teacher: Teacher, device: str) -> tuple[Any, Settings]:
    import torch

    model = teacher.model if teacher.model is not None else _from_files(teacher)
    if teacher.is_cross_encoder and model.num_labels != 1:
        raise F2LLMError(
            f"{teacher.name} gives {model.num_labels} labels a pair. Give a reranker, which gives "
            "one score."
        )
    digest = _digest(model, teacher)
    halves = teacher.options.precision == "auto" and has_bfloat16(torch.device(device))
    if teacher.is_cross_encoder and not score_heads(model):
        halves = False
    if teacher.model is None:
        _cast(model, halves)
        model.to(device)
    elif next(model.parameters()).dtype not in (torch.float32, torch.bfloat16):
        halves = False  # it does not mix with bfloat16, and is not ours to convert
    precision = str(torch.bfloat16 if halves else next(model.parameters()).dtype)
    if teacher.options.precision == "float32" and precision != str(torch.float32):
        raise F2LLMError(f"The loaded model is in {precision}. Call its .float() first.")
    similarity = (
        type(model.activation_fn).__name__.lower()
        if teacher.is_cross_encoder
        else model.similarity_fn_name
    )
    return model, Settings(
        digest,
        similarity,
        *_prompts(model, teacher),
        _max_length(model, teacher),
        precision.removeprefix("torch."),
    )


@contextmanager
def _without_noise(teacher: Teacher) -> Iterator[None]:
    from transformers.utils import logging as bars

    def applies(record: logging.LogRecord) -> bool:
        """The model is yet to be cast and moved, so advice on 16 bits on a CPU would mislead."""
        return "float16 on CPU" not in record.getMessage()

    with ExitStack() as stack:
        (adviser := logging.getLogger("sentence_transformers.base.model")).addFilter(applies)
        stack.callback(adviser.removeFilter, applies)
        if teacher.folder and bars.is_progress_bar_enabled():  # nothing is downloaded
            bars.disable_progress_bar()
            stack.callback(bars.enable_progress_bar)
        yield


def _from_files(teacher: Teacher) -> Any:
    import sentence_transformers

    try:
        with _without_noise(teacher), hub.explained(teacher.name):
            return getattr(sentence_transformers, teacher.kind)(
                str(teacher.folder or teacher.name),
                device="cpu",
                revision=teacher.commit,
                token=teacher.token,
                trust_remote_code=teacher.options.trust_remote_code,
            )
    except F2LLMError:
        raise
    except Exception as error:  # each kind of file has errors of its own
        remedy = "Check its files, and the packages that its card asks for"
        if "trust_remote_code" in str(error):
            remedy = "If you trust its code, add --trust-remote-code"
        reason = " ".join(str(error).split())[:400]
        raise F2LLMError(
            f"The teacher {teacher.name} does not load ({reason}). {remedy}."
        ) from None


def score_heads(model: Any) -> list[Any]:
    """A cross-encoder's last layer, whose output is too coarse in 16 bits."""
    return [each for each in model.modules() if getattr(each, "out_features", None) == 1]


def _cast(model: Any, halves: bool) -> None:
    import torch

    # Many models are stored in float16, which does not mix with bfloat16.
    if not halves or any(weights.dtype == torch.float16 for weights in model.parameters()):
        model.float()
    # Autocast would convert these weights again for every batch.
    for module in model.modules() if halves else ():
        if isinstance(module, torch.nn.Linear) and module.out_features > 1:
            module.to(torch.bfloat16)


def _digest(model: Any, teacher: Teacher) -> str:
    import torch

    found = xxhash.xxh3_128()
    for name, weights in model.state_dict().items():
        found.update(name.encode())
        found.update(weights.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    config = model.transformers_model.config.to_dict() if model.transformers_model else {}
    probe = model.preprocess([(_PROBE, _PROBE) if teacher.is_cross_encoder else _PROBE])
    described = [
        repr(model),
        {k: v for k, v in config.items() if k not in ("_name_or_path", "transformers_version")},
        getattr(model, "truncate_dim", None),
        model.prompts.get(model.default_prompt_name),
        model.tokenizer.get_vocab(),
        probe["input_ids"].tolist(),
    ]
    found.update(json.dumps(described, sort_keys=True, default=str).encode())
    for code in sorted(teacher.folder.glob("*.py")) if teacher.folder else ():
        found.update(code.read_bytes())
    return found.hexdigest()


def _prompts(model: Any, teacher: Teacher) -> tuple[str, str]:
    own = ("", "")  # a cross-encoder puts its own before each pair by itself
    if not teacher.is_cross_encoder:
        query, document = (
            next(filter(None, map(model.prompts.get, (*names, model.default_prompt_name))), "")
            for names in (["query"], ["document", "passage", "corpus"])
        )
        own = (query, document)
        for pattern, prompts in _UNDECLARED_PROMPTS.items():
            if not any(own) and re.fullmatch(pattern, teacher.name.rpartition("/")[2].lower()):
                own = prompts
    given = teacher.options
    return (
        own[0] if given.query_prompt is None else given.query_prompt,
        own[1] if given.document_prompt is None else given.document_prompt,
    )


def _max_length(model: Any, teacher: Teacher) -> int | None:
    given, backbone = teacher.options.max_length, model.transformers_model
    if given == "model":
        return int(model.max_seq_length) if backbone else None
    if not backbone:
        raise F2LLMError(f"{teacher.name} reads whole texts. Leave max_length out.")
    if given > (most := getattr(backbone.config, "max_position_embeddings", given)) > 0:
        raise F2LLMError(f"{teacher.name} reads {most} tokens at most. Lower max_length.")
    return given
