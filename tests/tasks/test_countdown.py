from fractions import Fraction
from itertools import combinations

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from tiny_models import tiny_model

from rlzoo.runs.stored import read_record
from rlzoo.tasks.countdown import puzzle, solves


def expressions(terms):
    """Every value that the terms can make, with a way to write it."""
    if len(terms) == 1:
        yield terms[0]
    for i, j in combinations(range(len(terms)), 2):
        rest = [each for k, each in enumerate(terms) if k not in (i, j)]
        for (a, x), (b, y) in ((terms[i], terms[j]), (terms[j], terms[i])):
            made = {"+": a + b, "-": a - b, "*": a * b} | ({"/": a / b} if b else {})
            for sign, value in made.items():
                yield from expressions([*rest, (value, f"({x} {sign} {y})")])


@pytest.mark.parametrize("seed", range(8))
def test_every_puzzle_has_a_solution_and_the_grader_takes_only_those(seed):
    numbers, target = puzzle(np.random.default_rng(seed))
    made = list(expressions([(Fraction(each), str(each)) for each in numbers]))
    right = [text for value, text in made if value == target]
    assert right
    assert (len(numbers), 1 <= min(numbers) <= max(numbers) <= 100, 1 <= target <= 1000) == (4, True, True)
    assert all(solves(f"<answer>{text}</answer>", numbers, target) for text in right)
    assert not any(solves(f"<answer>{text}</answer>", numbers, target) for value, text in made[::20] if value != target)


@pytest.mark.parametrize(
    ("answer", "right"),
    [
        ("8 / (3 - 8 / 3)", True),  # 23.99999999999999 in floats
        ("1</answer> or rather <answer>\n8/(-8/3\n+3) ", True),
        ("8 / (3 - 8 / 3)</answer> or rather <answer> 1", False),
        ("24", False),
        ("8 * 3", False),
        ("8 * 3 * 8 / 8 * 3 / 3", False),
        ("8 * 3 ** (3 // 8)", False),
        ("8 * 3 + 8 // (3 * 3)", False),
        ("8 * 8 / (3 - 3)", False),
        ("8(3)(8)(3)", False),
        ("()", False),
        ("__import__('pathlib').Path('ran').touch()", False),
        ("(" * 10**5, False),
        ("-" * 190 + "8 + 3", False),
    ],
    ids=lambda each: str(each)[:30],
)
def test_the_grader(answer, right, tmp_path):
    assert solves(f"I think so. <answer>{answer}</answer>", [3, 3, 8, 8], 24) == right
    assert not list(tmp_path.iterdir())


def test_it_is_a_gymnasium_environment_that_its_seed_fixes():
    environment = gymnasium.make("rlzoo/Countdown-v0")
    check_env(environment.unwrapped, skip_render_check=True)
    (prompt, told), (other, _) = environment.reset(seed=4), environment.reset(seed=5)
    assert other != prompt == environment.reset(seed=4)[0]
    answer = next(
        x for value, x in expressions([(Fraction(n), str(n)) for n in told["numbers"]]) if value == told["target"]
    )
    assert environment.step(f"<answer>{answer}</answer>")[1:3] == (1, True)


def test_the_suite_runs_with_the_sources_loss_and_ends_beside_its_outcome(cli, tmp_path):
    tiny_model("qwen3", tmp_path / "tiny")
    small = "engine.sampler=embedded engine.learner=embedded engine.threads=1 rollout.prompts=2 rollout.max_tokens=4"
    words = (
        "bench",
        "grpo",
        "gspo:advantage=rloo",
        "--suite",
        "countdown",
        "--model",
        "tiny",
        "--seeds",
        1,
        "--steps",
        1,
    )
    printed = cli(*words, "--out", "out", "--set", *small.split(), "evaluation.problems=2").out
    assert "fp8 grpo 0.0% 0 of 1 PG 26.3% held" in " ".join(printed.partition("Beside the published")[2].split())
    ran = [read_record(path.parent).algorithm.settings for path in sorted(tmp_path.glob("out/fp8/*/*/run.json"))]
    assert [(each["advantage"], each["aggregation"]) for each in ran] == [
        ("centered", "token-mean"),
        ("rloo", "token-mean"),
    ]


def test_a_first_answer_takes_one_card_an_afternoon(cli):
    plan = cli.json("bench", "grpo", "score-centering", "--suite", "countdown", "--dry-run")
    assert (plan["fits"], len(plan["tracks"]["fp8"]), plan["runs"]) == (True, 1, 6)
    assert max(plan["gpu_hours"]) < 4
