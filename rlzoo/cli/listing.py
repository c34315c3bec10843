from dataclasses import dataclass

from rlzoo.cli.common import CommonOptions, Outcome


@dataclass(frozen=True)
class Options(CommonOptions):
    """Show the algorithms, with their papers and settings, and the suites, with their conditions.

    Example: rlzoo list --json
    """

    markdown: bool = False
    """Print the algorithms as the page docs/algorithms.md."""


def run(options: Options) -> Outcome:
    from rlzoo.board.zoo import describe_zoo, zoo_page
    from rlzoo.cli.show.tables import print_table
    from rlzoo.runs.suite import listed_suites, load_suite

    algorithms, suites = describe_zoo(), [load_suite(name) for name in listed_suites()]

    def show() -> None:
        if options.markdown:
            print(zoo_page(), end="")
            return
        rows = [
            (
                each["name"],
                each["kind"],
                each["paper"],
                ", ".join(f"{name}={value}" for name, value in each["settings"].items()),
            )
            for each in algorithms
        ]
        print_table("Algorithms: write one as NAME[+NAME][:key=value,...]", ("Name", "Kind", "Paper", "Settings"), rows)
        tracks = [
            (suite.name, ", ".join(suite.conditions), str(suite.steps), str(len(suite.seeds)), suite.description)
            for suite in suites
        ]
        print_table("Suites", ("Name", "Conditions", "Steps", "Seeds", "About"), tracks)

    return Outcome({"algorithms": algorithms, "suites": [suite.model_dump(mode="json") for suite in suites]}, show)
