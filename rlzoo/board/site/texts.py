"""Every text file of a leaderboard, by its path."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.metadata import metadata
from importlib.resources import files
from itertools import compress, product
from pathlib import Path
from typing import Any

from rlzoo import __version__
from rlzoo.board import cells
from rlzoo.board.advice import RECIPES, Recommendation, advice_for, published_recipes
from rlzoo.board.choice import Recipes
from rlzoo.board.corroboration import agreement_on, trust_in_words
from rlzoo.board.figures.featured import featured
from rlzoo.board.headlines import overall_verdict, verdict_on
from rlzoo.board.published import published
from rlzoo.board.results import Results
from rlzoo.board.setup import Setup, standard
from rlzoo.board.site import at_scale, words
from rlzoo.board.site.content import Content, hardware, picture_name, slug
from rlzoo.board.site.data import data_script
from rlzoo.board.site.entries import entries, track_command
from rlzoo.board.site.evidence import Evidence
from rlzoo.board.templates import MARK, render
from rlzoo.files.writing import to_json
from rlzoo.runs.results import results_file

PAGES = "pages"
RecipesOf = Callable[[Iterable[str]], Recipes]
_ALWAYS = ("advise", "algorithms", "compare", "large-runs", "tests", "claims", "studies", "rules", "metrics", "use")
_ASSETS = ("style.css", "tables.js", "curves.js", "compare.js")


def _repository() -> str | None:
    """`Repository` under `[project.urls]` in pyproject.toml."""
    addresses = (each.split(", ") for each in metadata("rlvr-zoo").get_all("Project-URL", []))
    return dict(addresses).get("Repository")


def _answers(results: Results, recipes: Recipes) -> Iterator[tuple[str, str, Recommendation]]:
    """For each choice of stresses at their mildest, in each trainer: the choice, the command, the advice."""
    stresses = {name: standard().tracks[name].matches for name in standard().conditions[1:]}
    for ticks, trainer in product(product((False, True), repeat=len(stresses)), recipes["trainers"]):
        flags: dict[str, Any] = {"sampler": "bf16"}
        for name in compress(stresses, ticks):
            matches = stresses[name].model_dump(exclude_defaults=True)
            flags |= {flag: value if isinstance(value, int) else value[0] for flag, value in matches.items()}
        typed = " ".join(f"--{name} {value}" for name, value in (flags | {"trainer": trainer}).items())
        if (found := advice_for(Setup(**flags, trainer=trainer), results, recipes)).candidates:
            yield " ".join([*compress(stresses, ticks), trainer]), f"rlzoo advise {typed}", found


def site_texts(results: Results, folder: Path, recipes_of: RecipesOf) -> dict[str, str]:
    content, evidence = Content(results), Evidence(folder)
    # A few runs of one's own are no ground for advice.
    gives_advice = evidence.is_published and content.record.suite.name == standard().name
    advised = results if gives_advice else published()
    rivals = (name for name, entry in results.overall.items() if not entry.control)
    recipes = recipes_of(rivals) if gives_advice else published_recipes()
    shared: dict[str, Any] = {
        "content": content,
        "entries": entries(content),
        "evidence": evidence,
        "answers": list(_answers(advised, recipes)),
        "standard": standard(),
        "trainers": recipes["trainers"],
        "downloads": {
            label: name
            for label, runs in content.table.by_algorithm.items()
            if (folder / (name := f"results/{results_file(runs[0].record).as_posix()}")).is_file()
        },
        "version": __version__,
        "repository": _repository(),
        "cells": cells,
        "words": words,
        "at_scale": at_scale,
        "advised": advised,
        **{each.__name__: each for each in (agreement_on, overall_verdict, trust_in_words)},
        **{each.__name__: each for each in (featured, hardware, picture_name, slug, track_command, verdict_on)},
    }
    pages: dict[str, tuple[str, Mapping[str, Any]]] = {name: (name, {}) for name in _ALWAYS}
    pages |= {f"track-{slug(track)}": ("track", {"track": track}) for track in content.tracks}
    pages |= {f"algorithm-{slug(label)}": ("algorithm", {"entry": entry}) for label, entry in shared["entries"].items()}

    def page(name: str, template: str, root: str, values: Mapping[str, Any]) -> str:
        here = {"page": name, "root": root, "pages": "" if root else f"{PAGES}/"}
        return render(f"site/{template}.html.jinja", **shared, **here, **values)

    assets = files("rlzoo.board.site")
    return {
        "leaderboard.json": to_json({"mark": MARK} | results.as_dict(), indent=1) + "\n",
        **({RECIPES: to_json({"mark": MARK, "format": 2, **recipes}, indent=1) + "\n"} if gives_advice else {}),
        f"{PAGES}/large-runs.json": to_json({"mark": MARK, "format": 1, "runs": at_scale.download(evidence)}) + "\n",
        "README.md": render("leaderboard.md.jinja", **shared),
        "index.html": page("index", "index", "", {}),
        **{f"{PAGES}/{name}.html": page(name, template, "../", values) for name, (template, values) in pages.items()},
        **{f"{PAGES}/{name}": f"/* {MARK} */\n{(assets / name).read_text(encoding='utf-8')}" for name in _ASSETS},
        f"{PAGES}/data.js": data_script(content, shared["entries"]),
    }
