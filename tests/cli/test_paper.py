"""From one's own runs to a paper's table and curves."""

import shutil
import subprocess
from xml.etree import ElementTree

import pandas as pd
import pytest
from runs_by_hand import entry, named, store

import rlzoo
from rlzoo.objective.check.contrast import contrast
from rlzoo.runs.suite import load_suite

MINE = "mine_v2 & [50%]"


@pytest.fixture
def folders(tmp_path, monkeypatch):
    theirs = {"tis": {1: 0.9, 2: 0.92, 3: 0.91}, "grpo": {1: 0.6, 2: 0.5, 3: 0.7}, "mis": {1: 0.8}}
    runs = [run for name, ends in theirs.items() for run in entry(name, ends, ("quantized", "async"))]
    store(runs, tmp_path / "published/results")
    monkeypatch.setattr("rlzoo.board.published.published_folder", lambda: tmp_path / "published")
    store(entry(MINE, {100: 0.95, 101: 0.91}), tmp_path / "mine")
    return tmp_path


def test_chosen_rivals_join_on_the_tracks_that_were_run(cli, folders):
    words = ("leaderboard", "mine", "--beside", "TIS", "grpo", "--table", "t.tex", "--curves", "c.svg", "c.png")
    found = cli.json(*words)
    assert {track: [row["algorithm"] for row in rows] for track, rows in found["tracks"].items()} == {
        "quantized": [MINE, "tis", "grpo"]
    }
    assert [(gap["rival"], gap["better"]) for gap in found["differences"]] == [("grpo", MINE), ("tis", "tie")]
    assert found["differences"][0]["seeds_needed"] < found["differences"][1]["seeds_needed"]
    texts = set(ElementTree.parse(folders / "c.svg").getroot().itertext())
    assert {MINE, "tis", "grpo", "quantized", "training reward", "k3: the sampler's KL from the learner"} <= texts
    assert (folders / "t.tex").read_text().startswith(r"\begin{tabular}{llcccccc}")
    assert not (folders / "mine/index.html").exists()
    assert "seeds_needed is how many" in cli(*words[:5]).out
    assert cli.json("compare", MINE, "tis", "mine")["rows"][0]["track"] == "quantized"


def test_every_table_says_what_an_entry_was_developed_on(cli, tmp_path):
    store([*entry(named("odds", developed_on="standard"), [0.9]), *entry("tis", [0.9])], tmp_path / "mixed")
    printed = cli("leaderboard", "mixed", "--table", "t.tex", "t.csv").out
    latex = (tmp_path / "t.tex").read_text()
    assert latex.startswith(r"\begin{tabular}{llcccccc}")
    assert printed.count("odds (developed on standard)") == latex.count("(developed on standard)") == 1
    origins = pd.read_csv(tmp_path / "t.csv", index_col="algorithm", keep_default_na=False)["developed_on"]
    assert dict(origins) == {"odds": "standard", "tis": ""}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex on PATH")
def test_the_table_compiles_and_fits_a_page(cli, folders):
    cli("leaderboard", "mine", "--beside", "tis", "grpo", "--table", "t.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\usepackage[margin=1in]{geometry}"
    (folders / "paper.tex").write_text(paper + r"\begin{document}\input{t}\end{document}")
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper.tex"], capture_output=True, text=True)
    assert (done.returncode, "Overfull" in done.stdout) == (0, False)


def test_a_rival_that_cannot_stand_beside_them_is_refused_with_the_cause(cli, folders):
    assert "Did you mean 'tis'" in cli.refusal("leaderboard", "mine", "--beside", "tiss")
    store(entry(MINE, {1: 0.9}, ["reuse"]), folders / "elsewhere")
    assert "it has not run reuse" in cli.refusal("leaderboard", "elsewhere", "--beside", "tis")
    store(entry(MINE, {1: 0.9}, suite=load_suite("standard", ["steps=400"])), folders / "short")
    assert "steps: 1200 -> 400" in cli.refusal("leaderboard", "short", "--beside", "tis")


def test_a_mask_drops_the_tokens_that_a_cap_keeps(cli):
    unclipped = ":eps_low=none,eps_high=none"
    mild, *_, harsh = contrast(rlzoo.algorithm(f"icepop{unclipped}"), rlzoo.algorithm(f"tis{unclipped}"))
    assert (mild.dropped, mild.cosine) == ((0, 0), pytest.approx(1))
    assert harsh.dropped == harsh.dropped_alone == (pytest.approx(max(harsh.logged[0].values()), abs=0.02), 0)
    assert harsh.dropped[0] > 0.1
    assert cli.json("check", "dapo", "--against", "grpo")["against"]["settings"]["eps_high"] == [0.28, 0.2]
