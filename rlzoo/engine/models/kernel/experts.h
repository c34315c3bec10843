// The experts' half of a block, forwards and backwards.
#pragma once
#include "swiglu.h"

constexpr int EXPERT_ROWS = 60;  // an expert takes this many tokens at a time

// A "choice" is token * TOP_K + k, for one of a token's experts.
struct Routing {
    std::vector<int> experts, sorted;  // by choice; the choices, sorted by expert
    Buffer gates;                      // by choice
    int starts[EXPERTS + 1];           // of each expert's part of `sorted`

    // A token in each lane. `logits` needs room for whole vectors of them.
    void choose(const Tokens& all, int layer, const float* logits) {
        int tokens = all.size();
        for (int first = 0; first < tokens; first += LANES) {
            Vec left[EXPERTS];
            transpose<LANES, EXPERTS>(logits + first * EXPERTS, (float*)left);
            if (all.jitter.size) shake(all, first, layer, left);
            for (int k = 0; k < TOP_K; k++) {
                Vec top = splat(-INFINITY);
                Ints best{};  // stays in range when the logits are NaN
                UNROLLED for (int e = 0; e < EXPERTS; e++) best = left[e] > top ? Ints{} + e : best, top = larger(left[e], top);
                UNROLLED for (int e = 0; e < EXPERTS; e++) left[e] = best == e ? splat(-INFINITY) : left[e];
                for (int t = 0; t < std::min(LANES, tokens - first); t++) experts[(first + t) * TOP_K + k] = best[t];
            }
        }
    }

    static void shake(const Tokens& all, int first, int layer, Vec* logits) {
        Vec mean{}, spread{};
        alignas(64) float noise[EXPERTS][LANES];
        UNROLLED for (int e = 0; e < EXPERTS; e++) mean += logits[e];
        mean *= 1.f / EXPERTS;
        UNROLLED for (int e = 0; e < EXPERTS; e++) spread += (logits[e] - mean) * (logits[e] - mean);
        for (int t = 0; t < LANES; t++) {
            spread[t] = std::sqrt(spread[t] * (1.f / EXPERTS));
            uint64_t key = all.keys[std::min(first + t, all.size() - 1)];
            for (int e = 0; e < EXPERTS; e++) noise[e][t] = all.jitter.noise(key, layer * EXPERTS + e);
        }
        UNROLLED for (int e = 0; e < EXPERTS; e++) logits[e] += at(noise[e]) * spread;
    }

    // The gates come from the current logits, also when the experts are replayed.
    void gate(int tokens, const float* logits) {
        float* gate = gates.reserve(padded(tokens * TOP_K));
        for (int t = 0; t < tokens; t++) {
            float top = -INFINITY;
            for (int i = t * TOP_K; i < (t + 1) * TOP_K; i++) top = std::max(top, gate[i] = logits[t * EXPERTS + experts[i]]);
            for (int i = t * TOP_K; i < (t + 1) * TOP_K; i++) gate[i] -= top;
        }
        for (int i = 0; i < tokens * TOP_K; i += LANES) at(gate + i) = fast_exp(at(gate + i));
        for (int t = 0; t < tokens; t++, gate += TOP_K) {
            float total = 0;
            for (int k = 0; k < TOP_K; k++) total += gate[k];
            for (int k = 0; k < TOP_K; k++) gate[k] /= total;
        }
    }

    void sort() {
        int count = experts.size(), next[EXPERTS];
        sorted.resize(count);
        std::fill_n(starts, EXPERTS + 1, 0);
        for (int expert : experts) starts[expert + 1]++;
        for (int e = 0; e < EXPERTS; e++) next[e] = starts[e], starts[e + 1] += starts[e];
        for (int i = 0; i < count; i++) sorted[next[experts[i]]++] = i;
    }

    // Calls visit(expert, first, rows, next) for runs of `sorted`. `next` is the expert of the run that follows.
    template <class Visit>
    INLINE void each_run(Visit visit) const {
        for (int e = 0; e < EXPERTS; e++) {
            int count = starts[e + 1] - starts[e], runs = (count + EXPERT_ROWS - 1) / EXPERT_ROWS;
            for (int run = 0; run < runs; run++) {
                int first = starts[e] + count * run / runs, last = starts[e] + count * (run + 1) / runs;
                visit(e, first, last - first, last < starts[EXPERTS] ? experts[sorted[last]] : e);
            }
        }
    }

    INLINE void gather(int first, int rows, const float* by_token, float* to) const {
        for (int r = 0; r < rows; r++) copy<HIDDEN>(to + r * HIDDEN, by_token + (unsigned)sorted[first + r] / TOP_K * HIDDEN);
    }
};

struct MlpSaved {
    Routing routing;
    Buffer input, gate_up;  // by token; in the order of Routing::sorted
};

// stream += the gated experts' outputs. With `replay`, tokens.routes is read, and otherwise written.
OUTLINED void mlp_forward(Tokens& tokens, int layer, bool replay, const LayerTensors& w, const LayerMatrices& m,
                            Format narrow, Format wide, bool keep, MlpSaved& saved, float* stream) {
    static thread_local Buffer normed_buffer, logit_buffer;
    alignas(64) float rows_in[std::max(BLOCK, EXPERT_ROWS) * HIDDEN], inner[EXPERT_ROWS * INNER];
    int count = tokens.size();
    float *normed = normed_buffer.reserve(count * HIDDEN), *logits = logit_buffer.reserve(padded(count) * EXPERTS);
    saved.gate_up.reserve((keep ? count * TOP_K : EXPERT_ROWS) * 2 * INNER);
    if (keep) std::copy_n(stream, count * HIDDEN, saved.input.reserve(count * HIDDEN));
    for (int first = 0; first < count; first += BLOCK) {
        int rows = std::min(BLOCK, count - first);
        float *block = normed + first * HIDDEN, *for_router = wide.exact() ? block : rows_in;
        rms_norm<HIDDEN>(rows, stream + first * HIDDEN, w.mlp_norm, block);
        if (!wide.exact()) std::copy_n(block, rows * HIDDEN, for_router);
        round_rows<HIDDEN>(rows, for_router, wide);
        linear<HIDDEN, EXPERTS>(rows, for_router, m.router, logits + first * EXPERTS, {m.experts[0].gate_up, 2 * INNER * HIDDEN});
        round_rows<HIDDEN>(rows, block, narrow);
    }
    Routing& routing = saved.routing;
    routing.experts.resize(count * TOP_K);
    if (!replay) routing.choose(tokens, layer, logits);
    for (int t = 0; t < count; t++)
        for (int k = 0; k < TOP_K; k++) {
            uint8_t& route = tokens.routes[t * ROUTE + layer * TOP_K + k];
            route = routing.experts[t * TOP_K + k] = replay ? route : routing.experts[t * TOP_K + k];
        }
    routing.gate(count, logits), routing.sort();
    routing.each_run([&](int e, int first, int rows, int next) {
        float* both = saved.gate_up.data + (keep ? first * 2 * INNER : 0);
        Ahead ahead(m.experts[e].down, INNER * HIDDEN * (next == e + 1 ? 3 : 1));
        routing.gather(first, rows, normed, rows_in);
        linear<HIDDEN, 2 * INNER>(rows, rows_in, m.experts[e].gate_up, both, std::move(ahead));
        for (int r = 0; r < rows; r++, both += 2 * INNER) swiglu(both, both + INNER, inner + r * INNER);
        round_rows<INNER>(rows, inner, narrow);
        linear<INNER, HIDDEN>(rows, inner, m.experts[e].down, rows_in, std::move(ahead));
        for (int r = 0; r < rows; r++) {
            unsigned choice = routing.sorted[first + r];
            add_scaled<HIDDEN>(stream + choice / TOP_K * HIDDEN, rows_in + r * HIDDEN, routing.gates.data[choice]);
        }
    });
}

OUTLINED void mlp_backward(int count, const LayerTensors& w, const LayerTensors& grads, const MlpSaved& saved,
                             float* dstream) {
    static thread_local Buffer normed_buffer, dnormed_buffer, dgate_buffer;
    alignas(64) float rows_in[EXPERT_ROWS * HIDDEN], inner[EXPERT_ROWS * INNER], dboth[EXPERT_ROWS * 2 * INNER];
    const Routing& routing = saved.routing;
    const float* gates = routing.gates.data;
    float *normed = normed_buffer.reserve(count * HIDDEN), *dnormed = dnormed_buffer.zeros(count * HIDDEN);
    float* dgates = dgate_buffer.reserve(count * TOP_K);
    rms_norm<HIDDEN>(count, saved.input.data, w.mlp_norm, normed);
    routing.each_run([&](int e, int first, int rows, int next) {
        constexpr int SIZE = HIDDEN * INNER;
        const float* both = saved.gate_up.data + first * 2 * INNER;
        routing.gather(first, rows, dstream, rows_in);
        linear<HIDDEN, INNER>(rows, rows_in, w.down + e * SIZE, inner, {both, (size_t)rows * 2 * INNER});
        for (int r = 0; r < rows; r++, both += 2 * INNER) {
            int choice = routing.sorted[first + r];
            float* d = dboth + r * 2 * INNER;
            if (r < HIDDEN) prefetch<INNER>(grads.down + e * SIZE + r * INNER);
            dgates[choice] = swiglu_backward(both, both + INNER, gates[choice], inner + r * INNER, d, d + INNER);
        }
        weight_gradient<INNER, HIDDEN>(rows, rows_in, inner, grads.down + e * SIZE, {grads.gate_up + 2 * e * SIZE, 2 * SIZE});
        routing.gather(first, rows, normed, rows_in);
        weight_gradient<HIDDEN, 2 * INNER>(rows, dboth, rows_in, grads.gate_up + 2 * e * SIZE, {w.gate_up + 2 * e * SIZE, 2 * SIZE});
        linear<2 * INNER, HIDDEN>(rows, dboth, w.gate_up + 2 * e * SIZE, rows_in, {w.down + next * SIZE, SIZE});
        for (int r = 0; r < rows; r++) add_scaled<HIDDEN>(dnormed + (unsigned)routing.sorted[first + r] / TOP_K * HIDDEN, rows_in + r * HIDDEN);
    });
    for (int first = 0; first < count; first += BLOCK) {
        int rows = std::min(BLOCK, count - first), offset = first * HIDDEN;
        alignas(64) float dlogits[BLOCK * EXPERTS] = {};
        for (int t = first; t < first + rows; t++) {
            float mean = 0;
            for (int i = t * TOP_K; i < (t + 1) * TOP_K; i++) mean += gates[i] * dgates[i];
            for (int i = t * TOP_K; i < (t + 1) * TOP_K; i++) dlogits[(t - first) * EXPERTS + routing.experts[i]] += gates[i] * (dgates[i] - mean);
        }
        Ahead ahead(saved.input.data + offset, rows * HIDDEN);
        weight_gradient<HIDDEN, EXPERTS>(rows, dlogits, normed + offset, grads.router, std::move(ahead));
        linear<EXPERTS, HIDDEN, true>(rows, dlogits, w.router, dnormed + offset, std::move(ahead));
        rms_norm_backward<HIDDEN>(rows, saved.input.data + offset, w.mlp_norm, dnormed + offset, dstream + offset, grads.mlp_norm);
    }
}
