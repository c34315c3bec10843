"""From what an earlier rlzoo stored to today's formats. It works on plain JSON or TOML values, before they are checked.

A format that changes gets its step here, and a sample in tests/stored/.
"""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

RECORD_FORMAT, RESULTS_FORMAT, SUITE_FORMAT = 3, 3, 2
Stored = dict[str, Any]

_SCORING_UNTIL_FORMAT_2 = {
    **{"combine": "mean", "rise_worst": 10.0, "growth_worst": 0.2, "attainable_gain": None},
    **{"accuracy_worst": 0.0, "accuracy_best": 1.0, "learning_margin": 0.05},
}
# A stored fork holds a hash of its parent's settings. A setting that came later enters it only when it is set.
_FIRST_HASHED = {
    "rollout": "prompts group_size max_tokens temperature top_p top_k max_rounds",
    "optimiser": "learning_rate rate_factor kind warmup_updates updates epochs betas weight_decay max_grad_norm",
    "evaluation": "every problems samples temperature max_tokens top_p probes stop_on_collapse",
    "engine": "sampler learner replay device threads compiled micro_batch_tokens decode_tokens",
    "sampler": "weights activations lag sync_every weight_noise",
}


def record(stored: Stored) -> Stored:
    """Of run.json, or of one run in a results file. What no longer has a place is kept under `retired`."""
    if stored["format"] < 2:
        stored = stored | {"algorithm": _algorithm(stored["algorithm"])}
    if stored["format"] < 3:
        suite = {"axes": {}, "tuned_to_show": []} | stored["suite"]
        suite["scoring"] = _SCORING_UNTIL_FORMAT_2 | suite["scoring"]
        retired = {
            "scoring": suite.pop("scoring"),
            "axes": suite.pop("axes"),
            "tuned_to_show": suite.pop("tuned_to_show"),
        }
        suite["scoring"] = _scoring(retired["scoring"])
        suite["tracks"] = {track: {} for tracks in retired["axes"].values() for track in tracks}
        if (suite["source"].lower(), suite["version"]) == ("quick", 1):
            suite["source"] = "quick-1"
        stored = stored | {"suite": suite, "retired": retired}
    return stored


def _algorithm(old: Stored) -> Stored:
    """In format 1, DPPO's cap was 20 by default, and the probes were not marked as controls."""
    built_in = set(old["parts"]) - old.get("files", {}).keys()
    capped = built_in & {"dppo-tv", "dppo-kl"} and old["settings"].get("cap") == 20 and "cap=" not in old["name"]
    return old | {"pinned": {"cap": 20} if capped else {}, "control": bool(built_in & {"distortion", "noise"})}


def _scoring(old: Mapping[str, Any]) -> Stored:
    """`combine` chose one of three rules. Its `mean` never read `rise_worst`, which the others had at 10 by default."""
    new = {name: value for name, value in old.items() if name not in ("combine", "growth_worst")}
    if str(old.get("combine", "mean")).lower() != "mean":
        return {"rise_worst": 10.0} | new
    return {name: value for name, value in new.items() if (name, value) != ("rise_worst", 10)}


def parent_identity(identity: Stored, settings: BaseModel, retired: Mapping[str, Any]) -> Stored:
    """A run's identity in the shape in which its forks hashed it."""
    shaped = dict(identity)
    for table, first in _FIRST_HASHED.items():
        later = getattr(settings, table).model_dump(exclude_defaults=True)
        shaped[table] = {name: value for name, value in shaped[table].items() if name in (*first.split(), *later)}
    if retired:
        shaped["suite"] = shaped["suite"] | {"scoring": retired["scoring"], "axes": retired["axes"]}
    return shaped


def results_run(stored: Stored, version: int) -> Stored:
    """One run of a results file. Format 1 has every step, and format 2 has blocks of 20 updates for `standard`."""
    if version >= 3:
        return stored
    optimiser, scoring = stored["record"]["settings"]["optimiser"], stored["record"]["suite"]["scoring"]
    updates = optimiser["updates"] * optimiser.get("epochs", 1)
    return stored | {"block": max(1, 20 // updates) if scoring.get("combine") == "standard" else 1}


def suite_parent(values: Mapping[str, Any], parent: str) -> str:
    """The suite that a file extends. Three have changed since format 1, and retired/ has them as they were."""
    has_changed = parent.lower() in ("quick", "paper", "standard-gpu")
    return f"{parent.lower()}-1" if values.get("format") == 1 and has_changed else parent


def suite(values: Stored) -> Stored:
    """A suite file, with all that it inherits. In format 1, the tracks that counted were those that `axes` listed."""
    new = {name: value for name, value in values.items() if name not in ("axes", "tuned_to_show")}
    if isinstance(scoring := new.get("scoring"), dict) and {"combine", "growth_worst"} & scoring.keys():
        new["scoring"] = _scoring(scoring)
    if isinstance(axes := values.get("axes"), dict) and axes and isinstance(tracks := new.get("tracks"), dict):
        listed = [track for each in axes.values() if isinstance(each, list) for track in each]
        new["tracks"] = {
            name: {"scored": name in listed} | track if isinstance(track, dict) else track
            for name, track in tracks.items()
        }
    return new | {"format": SUITE_FORMAT} if new.get("format") == 1 else new
