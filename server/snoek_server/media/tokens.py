"""From a text to a model's token tensors."""

import json
import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import PositiveInt

from snoek_engine import Model
from snoek_proto import InvalidInput, InvalidModel, TensorInfo, TensorsInfo, TooLarge
from snoek_proto.inference import Array
from snoek_server.extras import needs_extra
from snoek_server.media.settings import TextSettings
from snoek_server.media.side_files import Find, read

Text = bytes | list[int]  # or its tokens' ids

MAX_TEXT_BYTES = 2**20  # the tokenizer takes about half a second and 100 MB for this much

_ROLES = {
    "ids": ("input_ids", "input_word_ids", "token_ids", "ids", "tokens"),
    "mask": ("attention_mask", "input_mask", "padding_mask", "mask"),
    "types": ("token_type_ids", "input_type_ids", "segment_ids", "type_ids"),
    "positions": ("position_ids",),
}
_POSITION_TABLE = re.compile(r"(position_embeddings?|wpe)\.weight(_quantized)?$")
_VISUAL = re.compile("vision|visual")
_USUAL_LENGTH = 512
_UNLIMITED = 10**9  # transformers writes 1e30 for "no limit"
_SAMPLE_BYTES = 32  # for each token that fits: far more than real text needs


@dataclass
class _TokenizerConfig:
    model_max_length: float | None = None
    truncation_side: Literal["left", "right"] | None = None
    pad_token: str | dict[str, Any] | None = None


@dataclass
class _ModelConfig:
    max_position_embeddings: int | None = None
    n_positions: int | None = None
    pad_token_id: int | None = None
    text_config: "_ModelConfig | None" = None  # of a model that takes images too


@dataclass
class _SentenceConfig:
    max_seq_length: int | None = None
    do_lower_case: bool = False
    processing_kwargs: dict[str, Any] | None = None
    modality_config: dict[str, Any] = field(default_factory=dict)

    def check(self) -> None:
        if self.processing_kwargs or "message" in self.modality_config:
            what = "'processing_kwargs'" if self.processing_kwargs else "the chat template"
            raise InvalidModel(f"Snoek does not support {what} of sentence_bert_config.json.")


@dataclass
class EncodeDefaults:
    """What sentence-transformers' `encode` does unless it is told otherwise."""

    default_prompt_name: str | None = None
    prompts: dict[str, str | None] = field(default_factory=dict)
    truncate_dim: PositiveInt | None = None

    @classmethod
    def of(cls, find: Find) -> Self:
        return read(find, "config_sentence_transformers.json", cls) or cls()

    @property
    def prompt(self) -> str:
        return self.prompts.get(self.default_prompt_name or "") or ""


class TextEncoder:
    def __init__(self, find: Find, settings: TextSettings, model: Model) -> None:
        if (spec := read(find, "tokenizer.json", dict[str, Any])) is None:
            raise InvalidModel(
                "There is no tokenizer.json beside the model. "
                "A tokenizer's save_pretrained(FOLDER) writes one."
            )
        own = read(find, "tokenizer_config.json", _TokenizerConfig) or _TokenizerConfig()
        config = read(find, "config.json", _ModelConfig) or _ModelConfig()
        config = config.text_config or config
        sentence = read(find, "sentence_bert_config.json", _SentenceConfig) or _SentenceConfig()
        sentence.check()
        # These two are whatever the tokenizer was last asked for before it was saved.
        truncation, padding = (spec.pop(key, None) or {} for key in ("truncation", "padding"))
        if sentence.do_lower_case:
            steps = [{"type": "Lowercase"}, *filter(None, [spec.get("normalizer")])]
            spec["normalizer"] = {"type": "Sequence", "normalizers": steps}
        self._tokenizer = tokenizer = _tokenizer(spec)

        self._inputs = _by_role(model.inputs)
        self.inputs = [info.name for info in self._inputs.values()]
        self._prompt, self._vocabulary = EncodeDefaults.of(find).prompt, tokenizer.get_vocab_size()
        self._cut_left = str(own.truncation_side or truncation.get("direction")).lower() == "left"
        self._pad_left = padding.get("direction") == "Left"
        token = own.pad_token.get("content") if isinstance(own.pad_token, dict) else own.pad_token
        ids = padding.get("pad_id"), tokenizer.token_to_id(token or ""), config.pad_token_id, 0
        self._pad_id = next(x for x in ids if x is not None)
        self.padding = {self._inputs["ids"].name: self._pad_id}  # the other inputs have zeros
        width = (self._inputs["ids"].shape or (None, None))[1]
        # Without a mask, padding is part of what the model was trained on.
        strategy = None if "mask" in self._inputs else padding.get("strategy")
        trained = strategy.get("Fixed") if isinstance(strategy, dict) else None
        self._width: int | None = width if isinstance(width, int) else trained

        positions = config.max_position_embeddings or config.n_positions or _position_rows(model)
        if positions > 0 and positions % 8 == 2:  # RoBERTa's kind: 514 rows, counted from 2
            positions -= 2
            if "positions" in self._inputs:
                raise InvalidModel("The model needs 'position_ids' that do not start at 0.")
        stated = sentence.max_seq_length or own.model_max_length
        known = [int(x) for x in (stated, positions, self._width) if x and 0 < x < _UNLIMITED]
        length = min(known, default=truncation.get("max_length", _USUAL_LENGTH))
        self.max_length: int = min(settings.max_length or length, self._width or _UNLIMITED)

    def size(self, text: Text) -> int:
        """About the bytes of its tensors, at four bytes of text for a token."""
        return 8 * len(self.inputs) * (self._width or min(2 + len(text) // 4, self.max_length))

    def encode(
        self, text: Text, pair: bytes | None, truncate: bool
    ) -> tuple[dict[str, Array], slice]:
        """The tensors of one row, and the part of that row which is not padding."""
        if isinstance(text, list):
            ids = self._checked(text, truncate)
            types = [0] * len(ids)
        else:
            ids, types = self._tokenize(text, pair, truncate)
        if not (count := len(ids)):
            raise InvalidInput("has no tokens.")
        width = self._width or count
        real = slice(width - count, width) if self._pad_left else slice(0, count)
        rows = {"ids": ids, "mask": 1, "types": types, "positions": range(count)}
        tensors = {}
        for role, info in self._inputs.items():
            tensor = tensors[info.name] = np.zeros((1, width), info.datatype.numpy)
            if role == "ids" and count < width:
                tensor[:] = self._pad_id
            tensor[0, real] = rows[role]
        return tensors, real

    def _checked(self, ids: list[int], truncate: bool) -> list[int]:
        before, after = self._frame
        start, end = len(before), len(ids) - len(after)
        if ids and (ids[:start], ids[end:]) != self._frame:
            raise _foreign(f"does not start with {before} and end with {after}")
        if (excess := len(ids) - self.max_length) > 0:
            if not truncate:
                raise self._too_long(str(len(ids)))
            cut = start if self._cut_left else max(end - excess, 0)
            ids = ids[:cut] + ids[cut + excess :]
        for token in ids:
            if not 0 <= token < self._vocabulary:
                raise _foreign(f"has the token {token}, outside 0 to {self._vocabulary - 1}")
        return ids

    @cached_property
    def _frame(self) -> tuple[list[int], list[int]]:
        """The special tokens before and after every text."""
        ids, bare = self._encoding(["a"]).ids, self._encoding(["a"], special=False).ids
        start = _place_of(bare, ids, 0)
        return ids[:start], ids[start + len(bare) :]

    def _tokenize(
        self, text: bytes, pair: bytes | None, truncate: bool
    ) -> tuple[list[int], list[int]]:
        first, second = self._prompt + _decoded(text), None if pair is None else _decoded(pair)
        texts = [first] if second is None else [first, second]
        encoding, most = None, _SAMPLE_BYTES * self.max_length
        if second is None and len(text) > most:  # spare the tokenizer what cannot fit anyway
            start = [first[-most:] if self._cut_left else first[:most]]
            if len(sample := self._encoding(start)) > 2 * self.max_length:
                if not truncate:
                    raise self._too_long(f"at least {len(sample)}")
                encoding, texts = sample, start
        if encoding is None:
            if (size := len(text) + len(pair or b"")) > MAX_TEXT_BYTES:
                raise TooLarge(f"has {size} bytes, and may have {MAX_TEXT_BYTES}.")
            encoding = self._encoding(texts)
        ids, types = encoding.ids, encoding.type_ids
        if len(ids) > self.max_length:
            if not truncate:
                raise self._too_long(str(len(ids)))
            for excess in reversed(self._excess(ids, texts)):
                del ids[excess], types[excess]
        return ids, types

    def _encoding(self, texts: list[str], *, special: bool = True) -> Any:
        one = tuple(texts) if texts[1:] else texts[0]
        try:  # as a batch, for which the GIL is released
            return self._tokenizer.encode_batch([one], add_special_tokens=special)[0]
        except Exception as error:
            raise InvalidInput(f"cannot be tokenized: {error}.") from None

    def _excess(self, ids: list[int], texts: list[str]) -> list[slice]:
        """What "longest first" drops from each text, between the special tokens.

        The library would need a second copy of itself, and pairs up all the parts that it drops.
        """
        parts = [self._encoding([text], special=False).ids for text in texts]
        lengths = [*map(len, parts)]
        room = self.max_length - (len(ids) - sum(lengths))
        if room < len(parts):
            raise InvalidInput(f"leaves no room for text in {self.max_length} tokens.")
        few = min(*lengths, room // 2) if parts[1:] else 0
        kept = [few, room - few] if parts[1:] and lengths[0] <= lengths[1] else [room - few, few]
        excess, end = [], 0
        for part, keep in zip(parts, kept, strict=False):
            start = _place_of(part, ids, end)
            end = start + len(part)
            excess.append(slice(start, end - keep) if self._cut_left else slice(start + keep, end))
        return excess

    def _too_long(self, count: str) -> InvalidInput:
        return InvalidInput(
            f"has {count} tokens, and the model takes {self.max_length}. "
            "Shorten it, or set 'truncate' to true."
        )


def _place_of(part: list[int], ids: list[int], start: int) -> int:
    return next(x for x in range(start, len(ids) + 1) if ids[x : x + len(part)] == part)


def _foreign(sign: str) -> InvalidInput:
    return InvalidInput(
        f"{sign}, so its tokens are not this model's. Send the text itself; "
        "in LangChain, set check_embedding_ctx_length=False."
    )


def _tokenizer(spec: dict[str, Any]) -> Any:
    with needs_extra("media", "Text"):
        from tokenizers import Tokenizer
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the scheduler owns the cores
    try:
        tokenizer = Tokenizer.from_str(json.dumps(spec))
        # Version 1 has this step. transformers, which users have beside us, needs an earlier one.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # the library raises nothing narrower
        raise InvalidModel(f"tokenizer.json cannot be read: {error}.") from None


def _decoded(text: bytes) -> str:
    try:
        return text.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"is not UTF-8: {error.reason} at byte {error.start}.") from None


def _by_role(inputs: TensorsInfo) -> dict[str, TensorInfo]:
    rows = [x for x in inputs if x.shape is None or len(x.shape) == 2]
    found = {role: x for role, names in _ROLES.items() for x in rows if x.name in names}
    if len(inputs) == len(rows) == 1 and rows[0].datatype.numpy.kind == "i":
        return {"ids": rows[0]}
    if "ids" not in found:
        raise InvalidModel(f"The model has no input 'input_ids' of two axes; it has {inputs}.")
    return found


def _position_rows(model: Model) -> int:
    """The rows of the learned positions, where no file gives them. 0 if there are none."""
    tables = [
        x.shape
        for name, x in model.graph.initializers.items()
        if _POSITION_TABLE.search(name) and not _VISUAL.search(name)
    ]
    return min((shape.numpy()[0] for shape in tables if shape and len(shape) == 2), default=0)
