// The parts of a Qwen3-MoE block. Sizes (LAYERS, HIDDEN, ...) are fixed on the compiler's command line.
#pragma once
#include "arithmetic.h"

constexpr int QUERY = HEADS * HEAD, KEY = KV_HEADS * HEAD, QKV = QUERY + 2 * KEY;
constexpr int BLOCK = 16;  // keys are stored transposed, this many positions at a time
inline int whole_blocks(int count) { return (count + BLOCK - 1) / BLOCK * BLOCK; }

// Weights or their gradients, in the order of qwen3_moe.parameter_shapes.
struct LayerTensors {
    float *attention_norm, *q, *k, *v, *o, *q_norm, *k_norm, *expert_norm, *router, *gate_up, *down;
};
struct Tensors {
    float *embedding, *final_norm, *head;
    LayerTensors layers[LAYERS];
};

// The forward pass reads each matrix as [in, out], with Q, K and V side by side.
struct alignas(64) Transposed {
    struct {
        float qkv[HIDDEN * QKV], o[QUERY * HIDDEN], router[HIDDEN * EXPERTS];
        float gate_up[EXPERTS][HIDDEN * 2 * INNER], down[EXPERTS][INNER * HIDDEN];
    } layers[LAYERS];

    void fill(const Tensors& weights) {
        for (int l = 0; l < LAYERS; l++) {
            const LayerTensors& w = weights.layers[l];
            transpose<QUERY, HIDDEN>(w.q, layers[l].qkv, QKV);
            transpose<KEY, HIDDEN>(w.k, layers[l].qkv + QUERY, QKV);
            transpose<KEY, HIDDEN>(w.v, layers[l].qkv + QUERY + KEY, QKV);
            transpose<HIDDEN, QUERY>(w.o, layers[l].o, HIDDEN);
            transpose<EXPERTS, HIDDEN>(w.router, layers[l].router, EXPERTS);
            for (int e = 0; e < EXPERTS; e++) {
                transpose<2 * INNER, HIDDEN>(w.gate_up + e * 2 * INNER * HIDDEN, layers[l].gate_up[e], 2 * INNER);
                transpose<HIDDEN, INNER>(w.down + e * HIDDEN * INNER, layers[l].down[e], HIDDEN);
            }
        }
    }
};

template <int N>
inline void rms_norm(const float* __restrict x, const float* __restrict weight, float* __restrict y) {
    float inverse = 1 / std::sqrt(dot<N>(x, x) / N + (float)NORM_EPS);
#pragma GCC unroll 1
    for (int i = 0; i < N; i++) y[i] = x[i] * inverse * weight[i];
}

// Adds to dx and dweight.
template <int N>
inline void rms_norm_backward(const float* __restrict x, const float* __restrict weight,
                              const float* __restrict dy, float* __restrict dx, float* __restrict dweight) {
    float inverse = 1 / std::sqrt(dot<N>(x, x) / N + (float)NORM_EPS), along = 0;
#pragma GCC unroll 1
    for (int i = 0; i < N; i++) along += dy[i] * weight[i] * x[i];
    along *= inverse * inverse / N;
#pragma GCC unroll 1
    for (int i = 0; i < N; i++) {
        dx[i] += inverse * (dy[i] * weight[i] - x[i] * along);
        dweight[i] += dy[i] * x[i] * inverse;
    }
}

// `angles` holds one position's cosines, then its sines. A sign of -1 turns back.
inline void rotate(float* __restrict head, const float* __restrict angles, float sign) {
    constexpr int HALF = HEAD / 2;
#pragma GCC unroll 1
    for (int i = 0; i < HALF; i++) {
        float first = head[i], second = head[HALF + i], sine = sign * angles[HALF + i];
        head[i] = first * angles[i] - second * sine;
        head[HALF + i] = second * angles[i] + first * sine;
    }
}

inline void norm_and_rotate(const float* qkv, const LayerTensors& w, const float* angles, float* qk) {
    for (int h = 0; h < HEADS + KV_HEADS; h++) {
        rms_norm<HEAD>(qkv + h * HEAD, h < HEADS ? w.q_norm : w.k_norm, qk + h * HEAD);
        rotate(qk + h * HEAD, angles, 1);
    }
}

inline void store_transposed(float* blocks, int position, const float* head) {
    float* column = blocks + position / BLOCK * BLOCK * HEAD + position % BLOCK;
    for (int i = 0; i < HEAD; i++) column[i * BLOCK] = head[i];
}

// out[rows, padded] = a[rows, HEAD] times the vectors that store_transposed put into `blocks`.
inline void against_blocks(int rows, Strided a, const float* blocks, int padded, float* out) {
    for (int j = 0; j < padded; j += BLOCK) matmul<BLOCK>(rows, HEAD, a, blocks + j * HEAD, BLOCK, out + j, padded);
}

// One layer's routing. A "slot" is a (token, expert) pair; slots are sorted by expert.
struct Routing {
    std::vector<int> experts, slots;  // both [token, TOP_K]
    std::vector<float> gates;         // [token, TOP_K]
    int starts[EXPERTS + 1];
    Buffer inputs, gate_up;  // by slot

    void choose(int tokens, const float* logits) {
        experts.resize(tokens * TOP_K);
        for (int t = 0; t < tokens; t++) {
            float left[EXPERTS];
            copy<EXPERTS>(left, logits + t * EXPERTS);
            for (int k = 0; k < TOP_K; k++) {
                float top = left[0];
                for (int e = 1; e < EXPERTS; e++) top = left[e] > top ? left[e] : top;
                int best = EXPERTS - 1;  // stays in range when the logits are NaN
#pragma GCC unroll 1
                for (int e = 0; e < EXPERTS; e++) best = std::min(best, left[e] == top ? e : EXPERTS - 1);
                experts[t * TOP_K + k] = best;
                left[best] = -INFINITY;
            }
        }
    }

    // The gates come from the current logits, also when the experts are replayed.
    void sort_and_gate(int tokens, const float* logits) {
        int count = tokens * TOP_K, next[EXPERTS];
        gates.resize(count);
        slots.resize(count);
        std::fill_n(starts, EXPERTS + 1, 0);
        for (int i = 0; i < count; i++) starts[experts[i] + 1]++;
        for (int e = 0; e < EXPERTS; e++) next[e] = starts[e], starts[e + 1] += starts[e];
        for (int i = 0; i < count; i++) slots[i] = next[experts[i]]++;
        for (int t = 0; t < tokens; t++) {
            float *gate = &gates[t * TOP_K], top = -INFINITY, total = 0;
            for (int k = 0; k < TOP_K; k++) top = std::max(top, gate[k] = logits[t * EXPERTS + experts[t * TOP_K + k]]);
            for (int k = 0; k < TOP_K; k++) total += gate[k] = fast_exp(gate[k] - top);
            for (int k = 0; k < TOP_K; k++) gate[k] /= total;
        }
    }
};

// stream += the gated experts' outputs for `normed`.
inline void mix_experts(int tokens, const float* normed, const Transposed& w, int layer, Routing& routing,
                        Format format, float* stream) {
    static thread_local Buffer inner_buffer, output_buffer;
    int count = tokens * TOP_K;
    float *inputs = routing.inputs.reserve(count * HIDDEN), *gate_up = routing.gate_up.reserve(count * 2 * INNER);
    float *inner = inner_buffer.reserve(count * INNER), *outputs = output_buffer.reserve(count * HIDDEN);
    for (int i = 0; i < count; i++) copy<HIDDEN>(inputs + routing.slots[i] * HIDDEN, normed + i / TOP_K * HIDDEN);
    for (int e = 0; e < EXPERTS; e++) {
        int first = routing.starts[e], rows = routing.starts[e + 1] - first;
        float* both = gate_up + first * 2 * INNER;
        linear<HIDDEN, 2 * INNER>(rows, inputs + first * HIDDEN, w.layers[layer].gate_up[e], both);
        for (int r = 0; r < rows; r++, both += 2 * INNER)
#pragma GCC unroll 1
            for (int i = 0; i < INNER; i++) inner[r * INNER + i] = both[i] * sigmoid(both[i]) * both[INNER + i];
        round_rows<INNER>(rows, inner, format);
        linear<INNER, HIDDEN>(rows, inner, w.layers[layer].down[e], outputs + first * HIDDEN);
    }
    for (int i = 0; i < count; i++)
        add_scaled<HIDDEN>(stream + i / TOP_K * HIDDEN, outputs + routing.slots[i] * HIDDEN, routing.gates[i]);
}
