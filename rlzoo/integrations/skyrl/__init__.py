"""The zoo in SkyRL."""

from rlzoo.integrations.skyrl.plugin import check, policy_loss

__all__ = ["check", "policy_loss"]
