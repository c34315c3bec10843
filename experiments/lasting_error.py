"""Whether it matters that an error in the sampler's weights lasts, as those of three conditions do."""

from experiments.falls import Phenomenon
from experiments.study import Study

_TEST = Phenomenon(
    {"engine": ("engine", ()), "with no error": ("exact", ()), "with the same error drawn afresh": ("fresh", ())},
    range(11, 21),
    "The track engine has a small error that lasts. One control has no error, and the other "
    "draws it afresh at each step.",
)
_QUESTION = "Does GRPO fall under a small error in the weights only if that error lasts?"
STUDY = Study("lasting-error", "test", _QUESTION, _TEST.conclude, _TEST.batches)

if __name__ == "__main__":
    STUDY.main()
