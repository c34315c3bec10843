"""The zoo in slime."""

from rlzoo.integrations.slime.plugin import check, loss

__all__ = ["check", "loss"]
