"""`rlzoo advise`'s result, for the terminal."""

from rlzoo.board.advice import Recommendation
from rlzoo.cli.show.tables import console, print_labelled
from rlzoo.files.text import printable


def print_advice(advice: Recommendation) -> None:
    console().print(printable(advice.sentence), style="bold", end="\n\n")
    print_labelled((label, " ".join(texts)) for label, texts in advice.labelled())
    console().print(f"\n{advice.where_to_paste}")
    if paste := advice.as_dict()["paste"]:
        print(f"\n{paste}")  # never wrapped
