"""The site's glossary, and the rules as HTML, so that it can be read without the repository."""

import re
from importlib.resources import files
from statistics import median

from markdown_it import MarkdownIt
from markupsafe import Markup

from rlzoo.board.table import Table
from rlzoo.runs.record import Record

_PAGES = {"RULES.md": "rules.html", "metrics.md": "metrics.html"}
_LONG_TASK = (
    "A mixture of experts with 0.36 million weights, in 3 layers of 16 experts, learns by RLVR to add 14 to 19 numbers "
    "modulo 23. A shorter problem would be “7 19 4 :”, answered by “19 s19 w3 7 s3 4 s7 = s7”: each number, its "
    "running sum, and any filler words. Only the last sum is rewarded. The start model gets 41% right."
)


def _text(name: str) -> str:
    return (files("rlzoo.board.site") / name).read_text(encoding="utf-8")


GLOSSARY = {
    re.split(r"\W", term.lower())[0]: (term, meaning.replace("`", "") + ".")
    for term, meaning in re.findall(r"^\| (?!Term|-)(.+?) \| (.+) \|$", _text("glossary.md"), re.MULTILINE)
}
"""Each term's heading and meaning, by its first word."""


def document(name: str) -> Markup:
    """One of the repository's documents, under its title. A link to one that the site lacks becomes plain text."""

    def link(found: re.Match[str]) -> str:
        page = _PAGES.get(found[2].rpartition("/")[2])
        return f"[{found[1]}]({page}{found[3] or ''})" if page else found[1]

    def heading(found: re.Match[str]) -> str:
        anchor = re.sub(r"[^\w-]", "", re.sub(r"<.*?>|&\w+;", "", found[2]).lower().replace(" ", "-"))
        return f'<{found[1]} id="{anchor}">{found[2]}</{found[1]}>'

    text = _text(name).partition("\n")[2]
    text = re.sub(r"\[([^\]]+)\]\((?!https?:)([^)#]+)(#[^)]*)?\)", link, text)
    html = MarkdownIt("js-default").render(text)
    html = html.replace("<table>", '<div class="scroll" tabindex="0"><table>').replace("</table>", "</table></div>")
    html = re.sub(r"<(h[23])>(.*?)</\1>", heading, html)
    contents = [f'<a href="#{anchor}">{title}</a>' for anchor, title in re.findall(r'<h2 id="(.*?)">(.*?)</h2>', html)]
    return Markup(f'<nav class="tabs" aria-label="Contents">{"".join(contents)}</nav>\n{html}')


def task_in_words(record: Record) -> str:
    settings = record.settings
    if (settings.model.source, settings.task.data) == ("start-long", "wordy-long"):
        return _LONG_TASK
    return f"{settings.model.source} learns by RLVR on {settings.task.data}, and is scored on {record.test_set}."


def opening_k3(runs: Table) -> str:
    """The median over a track's runs. Empty if there is none."""
    return f"{median(openings):.2g}" if (openings := runs.values("opening_k3")) else ""
