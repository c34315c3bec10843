"""Between a conversation and a model's token ids."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from rlzoo.errors import UserError, first_line, optional_import
from rlzoo.tasks.grading.reasoning import OPENING
from rlzoo.tasks.problems import Problem
from rlzoo.tasks.wordy import BOS, EOS, PAD, WORDS

Turns = Sequence[Mapping[str, str]]

_MARK = "Xylophone"  # a word that no template writes itself


class Chat:
    """A model's tokenizer, chat template and stop tokens."""

    def __init__(self, folder: Path, options: Mapping[str, Any] | None = None) -> None:
        """`options` are variables of the template, such as Qwen3's `enable_thinking`."""
        transformers = optional_import("transformers", "hf", "A problem set in words")
        try:
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot load a tokenizer from {folder}: {first_line(error)}") from None
        self.vocabulary, self._folder, self._options = len(self.tokenizer), folder, dict(options or {})
        self.notes: list[str] = []
        if self.tokenizer.chat_template:
            self.tokenizer.chat_template = _undated(self.tokenizer.get_chat_template())
        _require_options(self._options, self.tokenizer.chat_template or "", folder)
        stops = [self.tokenizer.eos_token_id, self._end_of_turn()]
        for path in (folder / "generation_config.json", folder / "config.json"):
            listed = json.loads(path.read_text(encoding="utf-8")).get("eos_token_id") if path.is_file() else None
            stops += listed if isinstance(listed, list) else [listed]
        self.stop_ids = tuple(sorted({stop for stop in stops if stop is not None}))

    def encode(self, problem: Problem) -> tuple[int, ...]:
        return self.encode_turns(problem.chat())

    def encode_turns(self, turns: Turns) -> tuple[int, ...]:
        if not self.tokenizer.chat_template:
            return tuple(self.tokenizer.encode("\n\n".join(turn["content"] for turn in turns) + "\n"))
        if any(turn["role"] == "system" for turn in turns) and not self._takes_system:
            turns = _without_system(turns)
            self.notes = ["The chat template takes no system message, so that text opens the user's turn."]
        return tuple(self.tokenizer.encode(self._render(turns, opens_reply=True), add_special_tokens=False))

    def show(self, ids: Sequence[int]) -> str:
        # Special tokens stay, since a reasoning block's markers may be among them.
        return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))

    def decode(self, ids: Sequence[int]) -> str:
        return self.show(ids[:-1] if ids and ids[-1] in self.stop_ids else ids)

    def opens_reasoning(self, prompt: Sequence[int]) -> bool:
        tail = self.decode(prompt[-8:]).rstrip()
        return any(marker.end() == len(tail) for marker in OPENING.finditer(tail))

    def _render(self, turns: Turns, opens_reply: bool = False) -> str:
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    list(turns), add_generation_prompt=opens_reply, tokenize=False, **self._options
                )
            )
        except Exception as error:  # a template is a program, and may fail in any way
            roles = ", ".join(turn["role"] for turn in turns)
            raise UserError(
                f"The chat template of {self._folder} refuses the prompt {turns[-1]['content'][:60]!r}, "
                f"whose turns are {roles}: {first_line(error)}"
            ) from None

    def _probe(self, *turns: tuple[str, str]) -> str:
        try:
            return self._render([{"role": role, "content": content} for role, content in turns])
        except UserError:
            return ""

    @cached_property
    def _takes_system(self) -> bool:
        """Some templates raise an error, and others drop the message in silence."""
        return _MARK in self._probe(("system", _MARK), ("user", "Hello"))

    def _end_of_turn(self) -> int | None:
        """The special token that the template puts after a reply. Some write it only when another turn follows."""
        reply = (("user", "Hello"), ("assistant", _MARK))
        for turns in (reply, (*reply, ("user", "Again"))) if self.tokenizer.chat_template else ():
            if after := self._probe(*turns).partition(_MARK)[2].strip():
                added = {token.content: index for index, token in self.tokenizer.added_tokens_decoder.items()}
                ending = max((text for text in added if after.startswith(text)), key=len, default=None)
                return None if ending in (None, self.tokenizer.bos_token) else int(added[ending])
        return None


class WordyChat:
    """The start models' tokenizer, which splits at spaces and needs no transformers."""

    vocabulary, stop_ids = len(WORDS), (EOS,)

    def __init__(self) -> None:
        self._ids = {word: index for index, word in enumerate(WORDS)}
        self.notes: list[str] = []

    def encode_turns(self, turns: Turns) -> tuple[int, ...]:
        words = " ".join(turn["content"] for turn in turns).removeprefix(WORDS[BOS]).split()
        if not self.notes and (strange := [word for word in words if word not in self._ids]):
            self.notes = [
                f"This model knows only the wordy task's words, and reads others, such as {strange[0][:40]!r}, "
                f"as {WORDS[PAD]}. Name another with --model."
            ]
        return (BOS, *(self._ids.get(word, PAD) for word in words))

    def show(self, ids: Sequence[int]) -> str:
        return " ".join(WORDS[token] if token < len(WORDS) else "?" for token in ids)

    def decode(self, ids: Sequence[int]) -> str:
        return self.show(ids[:-1] if ids and ids[-1] == EOS else ids)

    def opens_reasoning(self, prompt: Sequence[int]) -> bool:
        return False


def _require_options(options: Mapping[str, Any], template: str, folder: Path) -> None:
    for name, value in options.items():
        if (name, value) == ("enable_thinking", False) and "think" not in template:
            continue  # a model that never thinks already does as asked
        if name not in re.findall(r"\w+", template):
            similar = sorted(set(re.findall(r"\b(\w+) is (?:not )?(?:un)?defined", template)))
            hint = f" It looks for: {', '.join(similar)}." if similar else ""
            raise UserError(f"The template option {name!r} would have no effect: {folder} has no use for it.{hint}")


def _without_system(turns: Turns) -> Turns:
    system = [turn["content"] for turn in turns if turn["role"] == "system"]
    rest = [turn for turn in turns if turn["role"] != "system"]
    if rest and rest[0]["role"] == "user":
        system.append(rest.pop(0)["content"])
    return [{"role": "user", "content": "\n\n".join(system)}, *rest]


def _undated(template: str) -> str:
    """Some templates print today's date, which would change the prompts of a run resumed tomorrow."""
    day = datetime.date(2025, 1, 1)
    return re.sub(r"""strftime_now\(('[^']*'|"[^"]*")\)""", lambda call: repr(day.strftime(call[1][1:-1])), template)
