from rlzoo import ImportanceWeight


class TIS(ImportanceWeight):
    """Truncated importance sampling: weight each token by rho, up to a cap.

    The cap of 2 is the default of verl and slime.
    """

    paper = "Yao et al. 2025, Your Efficient RL Framework Secretly Brings You Off-Policy RL Training"
    url = "https://fengyao.notion.site/off-policy-rl"
    formula = "w = min(rho, is_high)"
