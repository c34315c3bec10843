import json
import random

import numpy as np
import pytest
from support import ON_SMALL, START
from tiny_models import save_tokenizer

from rlzoo import UserError
from rlzoo.tasks.load_task import load_task
from rlzoo.tasks.settings import TaskSettings
from rlzoo.tasks.wordy import WORDS, WordyTask

TEMPLATE = """import random, sys, time
import gymnasium
import numpy as np
from rlzoo.tasks.task import Task

class Echo({base}):
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.number = {draw}
        return {observation}, {{}}

    def step(self, action):
        {step}
"""
PARTS = {
    "base": "gymnasium.Env",
    "draw": "int(self.np_random.integers(23))",
    "observation": 'f"{self.number} :"',
    "step": 'return "", 0.5 * (action == str(self.number)), True, False, {}',
}
BY_IDS = "return action, 0.5 * (action.tolist() == [5 + self.number, 2]), True, False, {}"


def source(**parts):
    return TEMPLATE.format(**PARTS | parts)


def loaded(folder, code, model=START, name=""):
    (folder / "echo.py").write_text(code)
    return load_task(TaskSettings(environment=f"{folder / 'echo.py'}{name}"), lambda: model)


def echoes(task, count=6):
    """The rewards when every other response repeats its prompt's number."""
    prompts = task.training_prompts(0, 0, count)
    tokens = np.array([[prompt.ids[1] + index % 2, 2, 0] for index, prompt in enumerate(prompts)])
    return task.reward(prompts, tokens, np.full(count, 2)).values.tolist()


@pytest.mark.parametrize(
    "parts",
    [
        {},
        {"draw": "random.randrange(23)"},
        {"draw": "np.random.randint(23)"},
        {"observation": '[{"role": "user", "content": f"{self.number} :"}]'},
        {"observation": '{"question": f"<s> {self.number} :"}'},
        {"observation": "np.array([1, 5 + self.number, 3])", "step": BY_IDS},
        {"base": "Task"},
        {"base": "Task", "observation": "[1, 5 + self.number, 3]", "step": BY_IDS},
    ],
    ids=["text", "random", "numpy", "messages", "dict", "ids", "Task of text", "Task of ids"],
)
def test_each_kind_of_environment_rewards_each_response(parts, tmp_path):
    state = random.getstate()
    task = loaded(tmp_path, source(**parts))
    assert echoes(task) == [0.5, 0] * 3
    assert len({prompt.ids for prompt in task.training_prompts(0, 0, 30)}) > 5
    assert loaded(tmp_path, source(**parts)).training_prompts(3, 4, 2) == task.training_prompts(3, 0, 6)[4:]
    assert random.getstate() == state


def test_a_task_with_its_own_prompts_keeps_its_test_set(tmp_path):
    code = """from rlzoo.tasks.wordy import WordyTask
class Doubled(WordyTask):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, 2 * reward, *rest
"""
    task, wanted = loaded(tmp_path, code), WordyTask().test_prompts(3)
    prompts = task.test_prompts(3)
    assert [each.ids for each in prompts] == [each.ids for each in wanted]
    tokens = np.array([[WORDS.index(word) for word in ("=", f"s{each.answer}", "</s>")] for each in wanted])
    assert task.reward(prompts, tokens, np.array([3, 3, 2]), testing=True).values.tolist() == [2, 2, 0]


def test_text_goes_through_the_chat_template(tmp_path):
    save_tokenizer(tmp_path)
    task = loaded(tmp_path, source(observation='"Say hi"'), tmp_path)
    assert task.describe(task.test_prompts(1)[0]) == "<s>Say hi>"


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"step": "return 1 / 0"}, r"(?s)echo.py:13: ZeroDivisionError.*the problem '<s> \d+ :'"),
        ({"step": "sys.exit()"}, r"(?s)echo.py:13: it called exit.*the problem"),
        ({"step": "time.sleep(600)"}, r"(?s)echo.py:13: it did not return.*the problem"),
        ({"step": "return '', np.nan, True, False, {}"}, r"(?s)echo.py: .*not nan.*the problem"),
        ({"step": "return 1.0"}, r"echo.py: step must return"),
        ({"step": "return '', 0, False, False, {}"}, r"echo.py: the episode went on after one step"),
        ({"draw": "{}[1]"}, r"(?s)echo.py:9: KeyError.*reset\(seed=\d+\)"),
        ({"draw": "getattr(self, 'number', 0) % 22 + 1"}, r"the seed alone must fix it"),
        ({"observation": "np.zeros(4)"}, r"echo.py: the observation must be text"),
        ({"observation": "[5000]"}, r"token ids under 112"),
        ({"observation": "'1 ' * 2000"}, r"2001 tokens"),
        ({"base": "object"}, r"must define a subclass of gymnasium.Env"),
    ],
)
def test_a_faulty_environment_is_named(parts, message, tmp_path, monkeypatch):
    monkeypatch.setenv("RLZOO_CALL_SECONDS", "1")
    with pytest.raises(UserError, match=message):
        echoes(loaded(tmp_path, source(**parts)))


def test_one_of_several_is_chosen_by_name(tmp_path):
    code = source() + "class Left(Echo): pass\nclass Right(Echo): pass\n"
    with pytest.raises(UserError, match="several environments: Left, Right"):
        loaded(tmp_path, code)
    assert loaded(tmp_path, code, name=":Left").fingerprint != loaded(tmp_path, code, name=":Right").fingerprint


def test_an_id_is_hashed_by_its_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "echo_ids.py").write_text("import gymnasium\ngymnasium.register('Echo-v0', 'echo_code:Echo')\n")
    fingerprints = set()
    for comment in ("", "# changed"):
        (tmp_path / "echo_code.py").write_text(source() + comment)
        task = load_task(TaskSettings(environment="echo_ids:Echo-v0"), lambda: START)
        assert echoes(task) == [0.5, 0] * 3
        fingerprints.add(task.fingerprint)
    assert len(fingerprints) == 2
    for name, message in (("CartPole-v1", "must be text"), ("Ecko-v0", "Echo"), ("absent:Echo-v0", "no module absent")):
        with pytest.raises(UserError, match=message):
            load_task(TaskSettings(environment=name), lambda: START)


def test_training_resets_and_steps_for_every_response(cli, tmp_path):
    step = "print(self.np_random_seed, file=open('steps', 'a')); return '', len(action) / 8, True, False, {}"
    (tmp_path / "echo.py").write_text(source(step=step))
    changes = (*ON_SMALL, "rollout.group_size=4", "evaluation.samples=1", "evaluation.probes=0")
    result = cli.json("train", "--task", "echo.py", "--steps", 2, "--out", "run", *changes)
    seeds = list(map(int, (tmp_path / "steps").read_text().split()))
    tested, trained = seeds[:8], seeds[8:-8]
    assert seeds[-8:] == tested
    assert [trained.count(seed) for seed in set(trained)] == [4] * 8
    assert set(trained).isdisjoint(tested)
    assert result["test_set"] == "mean reward on test episodes of Echo"
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])["grad_norm"] > 0
    for steps in (1, 2):
        cli("train", "--task", "echo.py", "--steps", steps, "--out", "in-two-parts", *changes)
    assert (
        cli.json("train", "--task", "echo.py", "--steps", 2, "--out", "in-two-parts", *changes)["last"]
        == result["last"]
    )
    assert "either --task" in cli.refusal("train", "--task", "echo.py", "--data", "gsm8k")
