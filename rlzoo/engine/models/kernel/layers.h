// What the halves of a Qwen3 block share. Sizes (LAYERS, HIDDEN, ...) are fixed on the compiler's command line.
// A dense model has EXPERTS and TOP_K of 0.
#pragma once
#include "matmul.h"

constexpr int QUERY = HEADS * HEAD, KEY = KV_HEADS * HEAD, ROUTE = LAYERS * TOP_K;
constexpr int BLOCK = 96;  // tokens that go through a sequence of products together
constexpr int SPAN = MOST_LANES;

// Weights or their gradients, in the order of qwen3_files.parameter_shapes.
struct LayerTensors {
    float *attention_norm, *q, *k, *v, *o, *q_norm, *k_norm, *mlp_norm;
#if EXPERTS
    float *router, *gate_up, *down;
#else
    float *gate, *up, *down;
#endif
};
struct Tensors {
    float *embedding, *final_norm, *head;
    LayerTensors layers[LAYERS];
};

// The forward pass reads each matrix as [in, out].
struct alignas(64) LayerMatrices {
    float q[HIDDEN * QUERY], k[HIDDEN * KEY], v[HIDDEN * KEY], o[QUERY * HIDDEN];
#if EXPERTS
    float router[HIDDEN * EXPERTS];
    struct {
        float gate_up[HIDDEN * 2 * INNER], down[INNER * HIDDEN];
    } experts[EXPERTS];
#else
    float gate[HIDDEN * INNER], up[HIDDEN * INNER], down[INNER * HIDDEN];
#endif

    void fill(const LayerTensors& w) {
        transpose<QUERY, HIDDEN>(w.q, q), transpose<KEY, HIDDEN>(w.k, k), transpose<KEY, HIDDEN>(w.v, v);
        transpose<HIDDEN, QUERY>(w.o, o);
#if EXPERTS
        transpose<EXPERTS, HIDDEN>(w.router, router);
        for (int e = 0; e < EXPERTS; e++) {
            transpose<2 * INNER, HIDDEN>(w.gate_up + e * 2 * INNER * HIDDEN, experts[e].gate_up);
            transpose<HIDDEN, INNER>(w.down + e * HIDDEN * INNER, experts[e].down);
        }
#else
        transpose<INNER, HIDDEN>(w.gate, gate), transpose<INNER, HIDDEN>(w.up, up), transpose<HIDDEN, INNER>(w.down, down);
#endif
    }
};

// Noise on the sampler's choice of experts. jitter.py says how it is keyed.
struct Jitter {
    const float* quantiles;  // 4096, of the normal distribution
    float size;              // 0 for none

    static uint64_t mix(uint64_t state) {
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9;
        state = (state ^ state >> 27) * 0x94D049BB133111EB;
        return state ^ state >> 31;
    }
    static uint64_t key_after(uint64_t key, int id) { return mix(mix(key) + id); }
    float noise(uint64_t key, int draw) const { return size * quantiles[mix(key + (draw + 1) * 0x9E3779B97F4A7C15) >> 52]; }
};

// Tokens to compute together. Sequences that begin alike share their tokens, so these form a tree.
struct Tokens {
    std::vector<int> ids, positions, rows;  // a token's row is the first sequence that has it
    std::vector<uint8_t> routes;            // [token, LAYERS, TOP_K]
    std::vector<int> paths;                 // [row, width]: where the key and value of each position are kept
    std::vector<int> spans, blocks;         // the first token of each span, and the first span of each block; then the ends
    std::vector<uint64_t> keys;             // of each token's jitter; only the sampler has them
    Jitter jitter{};
    int width;
    bool decoding = false;  // every token then belongs to another sequence

    int size() const { return ids.size(); }
    const int* path(int token) const { return &paths[(size_t)rows[token] * width]; }
    void clear() { ids.clear(), positions.clear(), rows.clear(), keys.clear(); }
    int add(int id, int position, int row) {
        ids.push_back(id), positions.push_back(position), rows.push_back(row);
        return size() - 1;
    }

    // A sequence's one short span comes first, where its idle lanes meet the fewest keys.
    void cut() {
        spans.clear(), blocks.assign(1, 0);
        for (int first = 0, end = 0; first < size(); first += (end - first - 1) % SPAN + 1) {
            while (end < size() && rows[end] == rows[first]) end++;
            spans.push_back(first);
        }
        spans.push_back(size());
        for (size_t s = 1; s < spans.size(); s++)
            if (s + 1 == spans.size() || spans[s + 1] - spans[blocks.back()] > BLOCK) blocks.push_back(s);
    }
};

// Of the next LANES rows. Where fewer are left, the last one repeats.
template <int N>
INLINE Vec inverse_rms(int rows, const float* x) {
    Vec squares = across_each([&](int r) {
        const float* row = x + std::min(r, rows - 1) * N;
        return products<N>(row, row);
    });
    Vec mean = squares * (1.f / N) + (float)NORM_EPS;
    for (int r = 0; r < LANES; r++) mean[r] = std::sqrt(mean[r]);
    return 1 / mean;
}

template <int N>
OUTLINED void rms_norm(int rows, const float* x, const float* weight, float* y) {
    for (; rows > 0; rows -= LANES) {
        Vec inverse = inverse_rms<N>(rows, x);
        for (int r = 0; r < std::min(rows, LANES); r++, x += N, y += N) {
            float scale = inverse[r];
            UNROLLED for (int i = 0; i < N; i += LANES) at(y + i) = at(x + i) * scale * at(weight + i);
        }
    }
}

// Adds to dweight, and with ADD to dx. Otherwise dx may be dy.
template <int N, bool ADD = true>
OUTLINED void rms_norm_backward(int rows, const float* x, const float* weight, const float* dy, float* dx, float* dweight) {
    Vec dweights[N / LANES];
    UNROLLED for (int i = 0; i < N; i += LANES) dweights[i / LANES] = at(dweight + i);
    for (; rows > 0; rows -= LANES) {
        Vec inverse = inverse_rms<N>(rows, x), alongs[LANES] = {};
        for (int r = 0; r < std::min(rows, LANES); r++) {
            Sums sums;
            UNROLLED for (int i = 0; i < N; i += LANES) sums[i] = fma(at(dy + r * N + i) * at(weight + i), at(x + r * N + i), sums[i]);
            alongs[r] = sums.folded();
        }
        Vec along = across_each([&](int r) { return alongs[r]; }) * inverse * inverse * inverse * (-1.f / N);
        for (int r = 0; r < std::min(rows, LANES); r++, x += N, dy += N, dx += N) {
            float scale = inverse[r], back = along[r];
            UNROLLED for (int i = 0; i < N; i += LANES) {
                Vec scaled = at(dy + i) * scale, input = at(x + i), d = fma(back, input, scaled * at(weight + i));
                dweights[i / LANES] = fma(scaled, input, dweights[i / LANES]);
                at(dx + i) = ADD ? at(dx + i) + d : d;
            }
        }
    }
    UNROLLED for (int i = 0; i < N; i += LANES) at(dweight + i) = dweights[i / LANES];
}
