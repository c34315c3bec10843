"""The settings that choose a run's problems and its reward."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from rlzoo.settings import Settings

KNOWN = {  # hub id, configuration, what a results table calls it
    "dapo-math-17k": ("BytedTsinghua-SIA/DAPO-Math-17k", None, "DAPO-Math-17k"),
    "aime24": ("HuggingFaceH4/aime_2024", None, "AIME24"),
    "aime25": ("math-ai/aime25", None, "AIME25"),
    "gsm8k": ("openai/gsm8k", "main", "GSM8K"),
}

GraderName = Literal["rlzoo", "math-verify"]


class TaskSettings(Settings):
    outside_identity: ClassVar[set[str]] = {
        *("data", "test", "second_test", "reward", "environment", "template"),
        *(
            "question_column",
            "answer_column",
            "choices_column",
            "instruction",
            "test_instruction",
            "skip_bad_rows",
            "grader",
        ),
    }
    """These count in a run's identity by the task's fingerprint: files by what they hold, not by their paths."""

    data: str = "wordy"
    """`wordy`, a known data set, a hub id or a problem file."""
    test: str | None = None
    """The test problems. Without it, a tenth of `data` is held out."""
    second_test: str | None = None
    """More test problems, whose accuracy gets a column of its own and is not ranked."""
    max_prompt_tokens: int = Field(default=1024, ge=1)
    """Longer prompts are counted and left out."""
    question_column: str | None = Field(default=None, coerce_numbers_to_str=True)
    """The column that holds the question. By default, one with a usual name."""
    answer_column: str | None = Field(default="auto", coerce_numbers_to_str=True)
    """Likewise for the gold answer. `extra_info.answer` reaches into a column. With a reward, it may be `none`."""
    choices_column: str | None = Field(default="auto", coerce_numbers_to_str=True)
    """Likewise for a multiple-choice question's choices, which are added to its prompt. `none` adds none."""
    instruction: str | None = "auto"
    """Text to put after each question, or around `{question}`; or `none`. `auto` asks for a boxed answer."""
    test_instruction: str | None = None
    """In place of that for the test problems, where the training problems bring a request of their own."""
    skip_bad_rows: bool = False
    """Count and leave out rows without a usable question and answer, which are otherwise refused."""
    grader: GraderName = "rlzoo"
    """`rlzoo`, or `math-verify` for Math-Verify's own verdicts, which needs the extra of that name."""
    reward: str | None = None
    """A Python file whose `reward(response, problem)` replaces the grader in training."""
    environment: str | None = None
    """A Gymnasium environment, as a Python file or an id. It takes the place of `data` and `test`."""
    template: dict[str, Any] = Field(default={})
    """Options of the model's chat template, as in `task.template.enable_thinking=false`."""
