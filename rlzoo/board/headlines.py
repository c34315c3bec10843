"""A board's answer in plain words, with which its pages open."""

from rlzoo.board.cells import listed
from rlzoo.board.results import Results
from rlzoo.board.standings import Standing
from rlzoo.runs.tracks import About

CLOSE = 0.05
"""An entry further than this from the best ties with it only because its seeds scatter."""


def score_of(entry: Standing) -> float:
    return entry.estimate().value or 0


def overall_verdict(results: Results) -> str:
    """Who leads, who holds everywhere, and how plain GRPO fares."""
    if not (ranked := [entry for entry in results.overall.values() if entry.place]):
        return "No entry has run every condition yet."
    best, conditions = ranked[0], results.conditions
    assert best.place
    tied = [each.algorithm for each in ranked if each.algorithm in best.place.tied_with]
    told = [f"{best.algorithm} scores best{f', and ties with {listed(tied)}' if tied else ''}."]
    holders = [each.algorithm for each in ranked if all(each.on(track).runs.holds for track in conditions)]
    where = "every condition" if conditions[1:] else conditions[0]
    who = listed(holders) if len(holders) < 4 else f"Of {len(ranked)} ranked entries, {len(holders)}"
    told.append(f"{who or 'None'} held under {where}{', in most seeds' * bool(holders)}.")
    if plain := next((each for each in ranked if each.algorithm == "grpo"), None):
        told.append(f"Plain GRPO held in {plain.runs.held} of its {len(plain.runs)} runs.")
    return " ".join(told)


def verdict_on(results: Results, track: str) -> str:
    """Who leads on a track, and who holds it."""
    entries, stress = results.on(track).values(), results.main_tracks.get(track, About()).description or track
    if not (ranked := [entry for entry in entries if entry.place]):
        return f"No entry is ranked under {stress} yet."
    best, holders = ranked[0], [entry.algorithm for entry in ranked if entry.runs.holds]
    assert best.place
    tied = [each.algorithm for each in ranked if each.algorithm in best.place.tied_with]
    close = [name for name in tied if score_of(best) - score_of(results.on(track)[name]) <= CLOSE]
    undecided = best.place.worst - 1 - len(close)
    lead = f", and {listed(close)} cannot be told from it" if close else ", clear of every other" * (not undecided)
    place = f"scores best of {len(ranked)} entries{lead}" if ranked[1:] else "is the only entry ranked"
    told = [f"Under {stress}, {best.algorithm} {place}."]
    told += [f"The seeds are too few or too scattered to place {undecided} more."] * bool(undecided)
    count = f"{len(holders)} entries hold" if holders[1:] else f"Only {holders[0]} holds" if holders else "None holds"
    told.append(f"{count} in most seeds.")
    # A winner that a control beats must not be shown without it.
    if ahead := [entry.algorithm for entry in entries if entry.control and score_of(entry) > score_of(best)]:
        told.append(f"The control{'s' * bool(ahead[1:])} {listed(ahead)} scored higher still.")
    return " ".join(told)
