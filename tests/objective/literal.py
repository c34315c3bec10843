"""Each paper's formula in plain Python, one token at a time. A function gives -d loss / d logp for one batch."""

from math import exp, log, prod, sqrt
from statistics import fmean, stdev, variance
from types import SimpleNamespace


def responses_of(batch, rewards):
    """A record for each response, with the probabilities p, old and q of its tokens."""
    groups = [group for group in rewards.tolist() for _ in group]
    responses = []
    for row, (group, reward) in enumerate(zip(groups, rewards.flatten().tolist(), strict=True)):
        p, old, q = (
            each[row, batch.mask[row]].exp().tolist() for each in (batch.logp, batch.old_logp, batch.rollout_logp)
        )
        tokens = [SimpleNamespace(p=a, old=b, q=c, r=a / b, rho=b / c) for a, b, c in zip(p, old, q, strict=True)]
        centred = reward - fmean(group)
        responses.append(
            SimpleNamespace(tokens=tokens, reward=reward, centred=centred, A=centred / (stdev(group) + 1e-6))
        )
    return responses


def ppo_slope(r, advantage, low=0.8, high=1.2):
    return 0 if (advantage > 0 and r > high) or (advantage < 0 and r < low) else r * advantage


def token_mean(responses, slope):
    count = sum(len(each.tokens) for each in responses)
    return [slope(each, token) / count for each in responses for token in each.tokens]


def weighted_grpo(responses, weight):
    return [
        weight(each, token) * ppo_slope(token.r, each.A) / len(each.tokens) / len(responses)
        for each in responses
        for token in each.tokens
    ]


def binary_kl(a, b):
    return a * log(a / b) + (1 - a) * log((1 - a) / (1 - b))


def veto(responses, low=1e-4, high=100):
    return weighted_grpo(responses, lambda each, _: all(low <= token.rho <= high for token in each.tokens))


def kpop(responses):
    return weighted_grpo(responses, lambda _, t: t.rho * (max(binary_kl(t.old, t.q), binary_kl(t.q, t.old)) <= 0.1))


def cis(responses):
    return weighted_grpo(responses, lambda _, t: min(t.rho, 1 + 2.3 * max(1 - t.old, 0.005)))


def ess_rate(responses):
    return weighted_grpo(responses, lambda each, _: min(8, prod(token.rho for token in each.tokens)))


def ipo(responses, eps=0.3, cap=1e4):
    return token_mean(responses, lambda each, t: (abs(t.p - t.q) <= eps) * min(t.p / t.q, cap) * each.centred)


def topr(responses):
    def slope(each, _):
        return each.centred * (min(1, prod(t.p / t.q for t in each.tokens)) if each.centred < 0 else 1)

    return token_mean(responses, slope)


def vespo(responses, correction=lambda tokens: 1, probe=lambda token: 1):
    def slope(each, token):
        w = prod(t.r for t in each.tokens) * correction(each.tokens)
        k, decay = (2, 3) if each.A >= 0 else (3, 2)
        return probe(token) * w**k * exp(decay * (1 - w)) * each.A

    return token_mean(responses, slope)


def m2po(responses):
    sizes = [abs(log(t.p / t.q)) for each in responses for t in each.tokens if log(t.p / t.q) * each.A > 0]
    allowed = [tau for tau in sizes if fmean(min(size, tau) ** 2 for size in sizes) <= 0.04]
    tau = float("inf") if len(allowed) == len(sizes) else max(allowed, default=0)

    def slope(each, t):
        return 0 if log(t.p / t.q) * each.A > 0 and abs(log(t.p / t.q)) >= tau else t.p / t.q * each.A

    return token_mean(responses, slope)


def reinforce_pp(responses, field="centred"):
    values = [getattr(each, field) for each in responses for _ in each.tokens]
    mean, spread = fmean(values), sqrt(variance(values) + 1e-8)
    return token_mean(responses, lambda each, t: ppo_slope(t.r, (getattr(each, field) - mean) / spread))


def dppo_tv(responses, cap=5):
    def slope(each, t):
        masked = abs(t.p - t.q) > 0.15 and (t.p - t.q) * each.centred > 0
        return 0 if masked else min(t.p / t.q, cap) * each.centred / len(responses) / 12

    return [slope(each, token) for each in responses for token in each.tokens]
