"""An algorithm that reads all that the engine offers: entropy with its gradient, the step, its state and the rate."""

import rlzoo


class Wary(rlzoo.RatioObjective):
    needs_entropy = True

    def initial_state(self):
        return {"scale": 1.0}

    def next_state(self, state, metrics):
        return {"scale": state["scale"] * (1 - metrics["entropy"] / 10)}

    def rate_scale(self, batch):
        return batch.state["scale"] / (1 + float(batch.entropy[batch.mask].sum()) / max(batch.counts.tokens, 1))

    def surrogate(self, batch):
        return self.ratio(batch) * batch.advantage + batch.state["scale"] * batch.entropy / batch.step
