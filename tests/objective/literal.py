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


def response_mean(responses, slope):
    return [slope(each, token) / len(each.tokens) / len(responses) for each in responses for token in each.tokens]


def ess_rate(responses, cap=8):
    return response_mean(responses, lambda each, _: min(cap, prod(t.p / t.q for t in each.tokens)) * each.A)


def ess_rate_on_grpo(responses):
    return weighted_grpo(responses, lambda each, _: min(8, prod(token.rho for token in each.tokens)))


def pg(responses, weight=lambda each, token: 1):
    return response_mean(responses, lambda each, token: weight(each, token) * each.A)


def odds(responses):
    def slope(each, t):
        return min(1, (t.p / (1.00001 - t.p)) / (t.q / (1.00001 - t.q))) * each.centred

    return token_mean(responses, slope)


def pg_with_bounds(responses):
    return pg(responses, lambda each, t: t.r <= 1.2 if each.A > 0 else 0.8 <= t.r <= 1.5)


def cis_as_published(responses):
    def slope(each, t):
        return min(t.rho, 1 + 2.3 * max(1 - t.old, 0.005)) * ppo_slope(t.r, each.A, high=1.28)

    return token_mean(responses, slope)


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


def vespo_asynchronous(responses):
    """The authors' loss, where the sampler's log-probs are passed as the old ones."""

    def slope(each, _):
        log_w = sum(log(t.p) - log(t.q) for t in each.tokens)
        k, decay = (2, 3) if each.A >= 0 else (3, 2)
        return exp(decay + k * log_w - decay * exp(log_w)) * each.A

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


def dppo_min(responses):
    def slope(each, t):
        return 0 if each.centred < 0 and t.q - t.p > 0.5 else t.p / t.q * each.centred / len(responses) / 12

    return [slope(each, token) for each in responses for token in each.tokens]


def drpo(responses, eps=12.5):
    """From the weight that the authors derive, and not from their objective."""

    def slope(each, t):
        sign = 1 if each.centred * (t.p - t.q) > 0 else -1
        return (1 - sign * abs(t.p - t.q) / eps) * t.p / t.q * each.centred / len(responses) / 12

    return [slope(each, token) for each in responses for token in each.tokens]


def flash_reinforce(responses, bound=3e-3):
    def slope(each, token):
        held = [[min(max(x, 1e-6), 1 - 1e-6) for x in (t.q, t.p)] for t in each.tokens]
        return (fmean(binary_kl(q, p) for q, p in held) <= bound) * token.p / token.q * each.centred

    return response_mean(responses, slope)


def triage(responses, gate_size=64, repair_size=128, repair=0.015):
    def segments(each, size, policy="p"):
        gaps = [log(getattr(t, policy) / t.q) for t in each.tokens]
        return [gaps[start : start + size] for start in range(0, len(gaps), size)]

    count, slopes = sum(len(segments(each, repair_size)) for each in responses), []
    for each in responses:
        gates, lifts = [], []
        for gaps in segments(each, gate_size, "old"):
            by_mean = 0.1 if fmean(gaps) < -1.5 else 0.3 if fmean(gaps) < -0.5 else 1
            by_tail = {0: 1, 1: 0.55}.get(sum(gap < -6 for gap in gaps), 0.1)
            gates += [min(by_mean, by_tail) if each.A < 0 and gap < 0 else 1 for gap in gaps]
        for gaps in segments(each, repair_size):
            x = max(-0.03 - fmean(gaps), 0) if each.A > 0 else 0
            lifts += [repair * x / sqrt(1 + x**2 / 5e-4) / len(gaps) / count] * len(gaps)
        for t, gate, lift in zip(each.tokens, gates, lifts, strict=True):
            slopes.append(gate / sum(gates) * min(t.rho, 2) * ppo_slope(t.r, each.A, high=1.28) / len(responses) + lift)
    return slopes


def sat(responses, by_response=False):
    def gaps(each):
        own = [log(t.p / t.q) for t in each.tokens]
        return [fmean(own)] * len(own) if by_response else own

    sizes = sorted(abs(gap) for each in responses for gap in gaps(each))
    scale = next(size for count, size in enumerate(sizes, 1) if count / len(sizes) >= 0.9)
    slopes = []
    for each in responses:
        for gap in gaps(each):
            down, up = (1 / (1 + (max(side, 0) / scale) ** 2) if abs(gap) > scale else 1 for side in (-gap, gap))
            slope = ppo_slope(exp(gap), each.A, low=1 - 0.9 * down, high=1 + 9 * up)
            slopes.append(slope / len(each.tokens) / len(responses))
    return slopes


def score_centering(p, q, token, top_k, weight, max_kl):
    """The slope for each logit at one position where A = 1, from a sum over the whole vocabulary."""
    ids = range(len(p))
    head = sorted(ids, key=lambda v: -q[v])[:top_k]
    tail_ratio = sum(q[v] for v in ids if v not in head) / sum(p[v] for v in ids if v not in head)
    modelled = [q[v] if v in head else tail_ratio * p[v] for v in ids]
    if sum(modelled[v] * log(modelled[v] / p[v]) for v in ids) > max_kl:
        return [0.0] * len(p)

    def score(v, logit):
        return (v == logit) - p[logit]

    return [
        weight(p[token] / q[token]) * score(token, logit)
        - sum(modelled[v] * weight(p[v] / modelled[v]) * score(v, logit) for v in ids)
        for logit in ids
    ]
