import json
import math
import pickle
import tracemalloc

import numpy as np
import pytest
from support import shared_file

from rlzoo.diagnosis.logs import collector
from rlzoo.diagnosis.logs.reader import read_logs
from rlzoo.files import text

# Mismatch jumps at step 30, entropy at 40, and the reward dies at 50.
ROWS = [
    (step, 0.8 if step < 50 else 0.01, 0.02 if step < 30 else 0.25, 0.5 if step < 40 else 6.0) for step in range(1, 81)
]
TRL, VERL = "sampling/sampling_logp_difference/mean", "training/rollout_probs_diff_mean"
CSV = "step,reward,mismatch,entropy\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
TRL_RECORDS = [{"reward": r, TRL: m, "entropy": e, "step": s} for s, r, m, e in ROWS]
VERL_RECORDS = [(s, {"critic/score/mean": r, VERL: m, "actor/entropy": e}) for s, r, m, e in ROWS]
LOGS = {
    "plain.csv": (CSV, "mismatch"),
    "european.csv": ("\ufeffRun 7\r\n\r\n" + CSV.replace(",", ";").replace(".", ",").replace("\n", "\r\n"), "mismatch"),
    "trainer_state.json": (json.dumps({"best": None, "log_history": TRL_RECORDS}, indent=1), TRL),
    "trl.log": ("".join(f" 5%|# | 1/9\r{dict(list(each.items())[:3])}\n" for each in TRL_RECORDS), TRL),
    "verl.jsonl": ("".join(json.dumps({"step": s, "data": data}) + "\n" for s, data in VERL_RECORDS), VERL),
    "verl.log": (
        "".join(
            f"\x1b[36m(Runner pid=1)\x1b[0m step:{s} - "
            + "".join(f"{key}:np.float64({value}) - " for key, value in data.items())
            + "timing_s/step:9.5\n"
            for s, data in VERL_RECORDS
        ),
        VERL,
    ),
}


def diagnosed(cli, *words):
    return cli.json("diagnose", *words)["runs"]


def read(tmp_path, content, name="a.log"):
    (tmp_path / name).write_text(content)
    return read_logs([tmp_path / name])


@pytest.mark.parametrize("name", LOGS)
def test_every_format_gets_the_same_reading(name, cli, tmp_path):
    (tmp_path / name).write_bytes(LOGS[name][0].encode())
    (run,) = diagnosed(cli, name)
    assert (run["verdict"], run["first_signals"], run["collapse_step"]) == ("collapsed", ["mismatch"], 50)
    assert run["onset_step"] == pytest.approx(30, abs=1)
    assert run["mismatch_metric"] == LOGS[name][1]
    assert any("inferred" in note for note in run["notes"]) == (name == "trl.log")


def test_other_columns_and_the_plot(cli, tmp_path):
    (tmp_path / "a.csv").write_text(CSV.replace("step,reward,mismatch,entropy", "t,win,gap,h"))
    assert "--column" in cli.refusal("diagnose", "a.csv")
    printed = cli("diagnose", "a.csv", "--column", "reward=win", "--column", "step=t").out
    assert "collapsed" in printed
    assert "not logged" in printed
    assert next(tmp_path.glob("runs/diagnose/*.png")).read_bytes().startswith(b"\x89PNG")


def test_a_value_that_was_cut_is_dropped(tmp_path):
    (history,) = read(tmp_path, "step:1 - actor/entropy:np.float64(0.5)\nstep:2 - actor/entropy:np.float64(0.")
    assert history["entropy"].values.tolist() == [0.5]


def test_a_last_value_that_may_be_cut_is_not_dropped_in_silence(tmp_path):
    whole = "step:1 - reward:0.125\nstep:2 - reward:0.5"
    (cut,), (ended,) = read(tmp_path, whole), read(tmp_path, whole + "\n")
    assert (cut["reward"].values.tolist(), ended["reward"].values.tolist()) == ([0.125], [0.125, 0.5])
    assert ["cut short" in " ".join(each.notes) for each in (cut, ended)] == [True, False]


def test_a_chart_export_has_one_series_for_each_run(tmp_path):
    header = ",".join(f'"{run} - actor/entropy{end}"' for run in "ab" for end in ("", "__MIN", "__MAX"))
    runs = read(tmp_path, f'"Step",{header}\n"1","2","0","9","3","0","9"\n"2","4","0","9","","",""\n', "a.csv")
    assert [each["entropy"].values.tolist() for each in runs] == [[2, 4], [3]]


def test_the_papers_mismatch_is_recovered_from_verls_moments(tmp_path):
    rho = np.array([0.5, 1.0, 2.0])
    moments = {"chi2_token": (rho**2).mean() - 1, "k3_kl": (rho - 1 - np.log(rho)).mean(), "kl": -np.log(rho).mean()}
    (history,) = read(tmp_path, "step:1" + "".join(f" - rollout_corr/{k}:{v}" for k, v in moments.items()) + "\n")
    assert history["mismatch"].values.tolist() == pytest.approx([rho.std()])


@pytest.mark.parametrize(
    ("row", "verdict"),
    [
        (lambda t: (0.6, 0.02, 0.3) if t < 10 else (0, 0, 1e-12), "collapsed"),
        (lambda t: (0.01 * t, "", 0.56 * 8 ** (-t / 60)), "healthy"),
        (lambda t: (0.9, 0.02, 0.3), "healthy"),
        (lambda t: (0.9, 0.02, 3 if t == 30 else 0.3), "healthy"),
        (lambda t: (0.9, 0.02 * math.exp(max(0, t - 30) / 10), 0.3), "warning"),
        (lambda t: (0, 0.02, 0.3), "not-learning"),
        (lambda t: (0.5, 0.02, 0.3) if t < 4 else ("", "", ""), "too-short"),
    ],
    ids=["dead and flat", "entropy falls 8-fold", "flat and high", "a blip", "drift", "floor", "short"],
)
def test_verdicts(row, verdict, cli, tmp_path):
    lines = (",".join(map(str, (t, *row(t)))) for t in range(1, 61))
    (tmp_path / "a.csv").write_text("\n".join(["step,reward,mismatch,entropy", *lines, ""]))
    (run,) = diagnosed(cli, "a.csv")
    assert run["verdict"] == verdict
    assert (run["mismatch_metric"] is None) == (row(1)[1] == "")


REAL = [
    ("trl_mismatch_collapse.log", ["collapsed"], (115, 150)),
    ("trl_healthy.log", ["healthy"], None),
    ("trl_collapse_zero_mismatch.log", ["collapsed"], (10, 25)),
    ("trl_low_entropy.log", ["warning"], (0, 200)),
    ("trl_trainer_state.json", ["healthy"], None),
    ("verl_length_collapse.log", ["collapsed"], (1, 12)),
    ("verl_2024_ppo.log", ["healthy"], None),
    ("verl_rollout_corr_head.log", ["too-short"], None),
    ("wandb_chart_entropy.csv", ["warning"], (600, 800)),
    ("wandb_chart_two_runs.csv", ["healthy", "healthy"], None),
    ("wandb_history_head.csv", ["collapsed"], (0, 21)),
    ("plain_entropy_explosion.csv", ["collapsed"], (30, 60)),
    ("plain_stable.csv", ["healthy"], None),
]


def test_real_logs(cli):
    for name, verdicts, onset in REAL:
        runs = diagnosed(cli, shared_file(f"logs/{name}"))
        assert [run["verdict"] for run in runs] == verdicts, name
        assert onset[0] <= runs[0]["onset_step"] <= onset[1] if onset else runs[0]["onset_step"] is None, name


def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(collector, "MAX_POINTS", 200)
    peaks = []
    for steps in (1000, 6000):
        (tmp_path / "a.log").write_text("".join(f"step:{t} - actor/entropy:{t}.0 - x:1\n" for t in range(steps)))
        tracemalloc.start()
        (history,) = read_logs([tmp_path / "a.log"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert history["entropy"].values.mean() == pytest.approx(steps / 2, rel=0.02)
    assert peaks[1] < 1.5 * peaks[0]


def test_limits_and_foreign_content(cli, tmp_path, monkeypatch):
    (tmp_path / "a.log").write_text("{'reward': __import__('os').mkdir('ran'), 'entropy': 0.5}\n")
    assert diagnosed(cli, "a.log")[0]["verdict"] == "too-short"
    assert not (tmp_path / "ran").exists()
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"reward": [0.5, 0.25]}))
    assert "pickles are never read" in cli.refusal("diagnose", "a.pkl")
    monkeypatch.setattr(text, "MAX_LINE_CHARACTERS", 20)
    assert "a.log:1: the line is over the limit" in cli.refusal("diagnose", "a.log")


def test_an_alarm_that_rings_twice_is_one_move(cli, tmp_path):
    # The dip is under the limit of 2, but not back to calm.
    levels = [0.1] * 30 + [0.4] * 15 + [0.17] * 15 + [0.4] * 20
    (tmp_path / "log.csv").write_text("step,mismatch\n" + "".join(f"{i},{v}\n" for i, v in enumerate(levels, 1)))
    (run,) = cli.json("diagnose", "log.csv")["runs"]
    assert [(move["onset"], move["last"]) for move in run["moves"]] == [(31, 80)]
