// Log-probs and entropy from final hidden states, and their gradient.
#pragma once
#include "layers.h"

struct Scoring {
    int64_t count, columns;
    const float *head, *hidden;  // [VOCAB, HIDDEN], [count, HIDDEN]
    const int64_t* wanted;       // [count, columns]
    float* all_logp;             // [count, VOCAB]; null where no backward pass follows
    float temperature;
};

constexpr int HEAD_ROWS = 48;

// `entropy` may be null.
inline void score_forward(const Scoring& job, float* logp, float* entropy) {
    static thread_local Buffer head, scratch;
    transpose<VOCAB, HIDDEN>(job.head, head.reserve(VOCAB * HIDDEN));
    float *masses = scratch.reserve(2 * HEAD_ROWS * VOCAB), totals[HEAD_ROWS];
    for (int64_t first = 0; first < job.count; first += HEAD_ROWS) {
        int rows = std::min<int64_t>(HEAD_ROWS, job.count - first);
        float* row = job.all_logp ? job.all_logp + first * VOCAB : masses + HEAD_ROWS * VOCAB;
        linear<HIDDEN, VOCAB>(rows, job.hidden + first * HIDDEN, head.data, row);
        log_softmax<VOCAB>(rows, row, job.temperature, masses, totals);
        for (int64_t t = first; t < first + rows; t++, row += VOCAB) {
            for (int64_t i = t * job.columns; i < (t + 1) * job.columns; i++) logp[i] = row[job.wanted[i]];
            if (entropy) entropy[t] = -sum_lanes(products<VOCAB>(masses + (t - first) * VOCAB, row))[0] / totals[t - first];
        }
    }
}

// Writes dhidden and adds to dhead. Either of dlogp and dentropy may be null.
inline void score_backward(const Scoring& job, const float* entropy, const float* dlogp, const float* dentropy,
                           float* dhidden, float* dhead) {
    static thread_local Buffer scratch;
    float *dlogits = scratch.reserve(HEAD_ROWS * VOCAB), cooling = 1 / job.temperature;
    for (int64_t first = 0; first < job.count; first += HEAD_ROWS) {
        int rows = std::min<int64_t>(HEAD_ROWS, job.count - first);
        for (int64_t t = first; t < first + rows; t++) {
            const float* logp = job.all_logp + t * VOCAB;
            float *d = dlogits + (t - first) * VOCAB, slope = dentropy ? dentropy[t] : 0, level = dentropy ? slope * entropy[t] : 0;
            for (int64_t i = t * job.columns; dlogp && i < (t + 1) * job.columns; i++) level += dlogp[i];
            for (int v = 0; v < VOCAB; v += LANES) at(d + v) = fast_exp(at(logp + v)) * (level + slope * at(logp + v)) * -cooling;
            for (int64_t i = t * job.columns; dlogp && i < (t + 1) * job.columns; i++) d[job.wanted[i]] += dlogp[i] * cooling;
        }
        linear<VOCAB, HIDDEN>(rows, dlogits, job.head, dhidden + first * HIDDEN, {job.hidden + first * HIDDEN, (size_t)rows * HIDDEN});
        weight_gradient<HIDDEN, VOCAB>(rows, dlogits, job.hidden + first * HIDDEN, dhead, {job.all_logp + (first + rows) * VOCAB, HEAD_ROWS * VOCAB});
    }
}
