"""Whether `routing` shows the failure that is reported at scale, and whether its controls are free of it."""

from experiments.falls import Phenomenon
from experiments.study import Study

DENSE_NOISE = 0.082
"""Fresh noise of this size on every weight opens at the k3 of `routing`, as the experiment `openings` shows."""
_TEST = Phenomenon(
    {
        "routing": ("routing", ()),
        "with routing replay": ("routing", ("engine.replay=r3",)),
        "under fresh noise on all weights": (
            "routing",
            ("tracks.routing.route_jitter=0", f"tracks.routing.weight_noise={DENSE_NOISE}"),
        ),
    },
    range(11, 21),
    "One control replays the sampler's routes (R3). The other has no flips, but an error of the same opening k3 that "
    "is spread over every token and drawn afresh at each step.",
)
_QUESTION = "Does GRPO learn, drift and fall under routing flips, and only then?"
STUDY = Study("phenomenon", "test", _QUESTION, _TEST.conclude, _TEST.batches)

if __name__ == "__main__":
    STUDY.main()
