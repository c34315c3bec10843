// The attention half of a block, forwards and backwards: projections, norms and rotations around attend.h.
#pragma once
#include "attend.h"

// Queries, keys and values as they leave the projections, or their gradients.
template <int ROWS>
struct alignas(64) Projected {
    float q[(ROWS + SPAN) * QUERY], k[ROWS * KEY], v[ROWS * KEY];  // a span reads past the last query
};
// The first layer's input depends on the token alone, so it is projected once for each word.
using ProjectedWords = Projected<VOCAB>;

struct AttentionSaved {
    Buffer kv;                              // by place on a path
    Buffer input, q, k, weights, attended;  // by token, and only for the backward pass
};

inline void project(int rows, const float* stream, const LayerTensors& w, const LayerMatrices& m, Format format,
                    float* q, float* k, float* v) {
    alignas(64) float normed[BLOCK * HIDDEN];
    rms_norm<HIDDEN>(rows, stream, w.attention_norm, normed);
    round_rows<HIDDEN>(rows, normed, format);
    linear<HIDDEN, QUERY>(rows, normed, m.q, q, {m.k, HIDDEN * KEY});
    linear<HIDDEN, KEY>(rows, normed, m.k, k, {m.v, HIDDEN * KEY});
    linear<HIDDEN, KEY>(rows, normed, m.v, v, {m.o, HIDDEN * QUERY});
}

// `angles` holds each position's cosines, then its sines. A sign of -1 turns back.
template <int WIDTH, int SIGN = 1>
INLINE void rotate(const float* from, const float* angles, float* to) {
    UNROLLED for (int h = 0; h < WIDTH; h += HEAD)
        UNROLLED for (int i = 0; i < HEAD / 2; i += LANES) {
            Vec first = at(from + h + i), second = at(from + h + HEAD / 2 + i);
            Vec cosine = at(angles + i), sine = (float)SIGN * at(angles + HEAD / 2 + i);
            at(to + h + i) = fma(first, cosine, -(second * sine));
            at(to + h + HEAD / 2 + i) = fma(second, cosine, first * sine);
        }
}

inline size_t weights_size(const Tokens& tokens) {
    size_t size = 0;
    for (size_t s = 0; s + 1 < tokens.spans.size(); s++) size += HEADS * Span(tokens, s).head_size();
    return size;
}

// stream += attention. `words` is null after the first layer. `saved.kv` must have room already.
OUTLINED void attention_forward(const Tokens& tokens, const float* angles, const LayerTensors& w, const LayerMatrices& m,
                              const ProjectedWords* words, Format format, bool keep, AttentionSaved& saved, float* stream) {
    static thread_local Buffer scratch;
    Projected<BLOCK>& block = *(Projected<BLOCK>*)scratch.reserve(sizeof(Projected<BLOCK>) / 4);
    int count = tokens.size(), kept = keep ? count : BLOCK;
    float* kv = saved.kv.data;
    saved.attended.reserve(kept * QUERY), saved.weights.reserve(keep ? weights_size(tokens) : HEADS * tokens.width * SPAN);
    if (keep) saved.q.reserve(count * QUERY), saved.k.reserve(count * KEY);
    if (keep && !words) saved.input.reserve(count * HIDDEN);
    float* weights = saved.weights.data;
    for (size_t b = 0; b + 1 < tokens.blocks.size(); b++) {
        int first = tokens.spans[tokens.blocks[b]], rows = tokens.spans[tokens.blocks[b + 1]] - first;
        float *q = keep ? saved.q.data + first * QUERY : block.q, *k = keep ? saved.k.data + first * KEY : block.k;
        float *attended = saved.attended.data + (keep ? first * QUERY : 0), *input = stream + first * HIDDEN;
        if (words)
            for (int r = 0; r < rows; r++) {
                int id = tokens.ids[first + r];
                copy<QUERY>(q + r * QUERY, words->q + id * QUERY);
                copy<KEY>(k + r * KEY, words->k + id * KEY), copy<KEY>(block.v + r * KEY, words->v + id * KEY);
            }
        else {
            if (keep) std::copy_n(input, rows * HIDDEN, saved.input.data + first * HIDDEN);
            project(rows, input, w, m, format, q, k, block.v);
        }
        rms_norm<HEAD>(rows * HEADS, q, w.q_norm, block.q), rms_norm<HEAD>(rows * KV_HEADS, k, w.k_norm, block.k);
        for (int r = 0; r < rows; r++) {
            int position = tokens.positions[first + r];
            float* place = kv + (size_t)tokens.path(first + r)[position] * KV;
            if (r + 4 < rows) prefetch<KV>(kv + (size_t)tokens.path(first + r + 4)[tokens.positions[first + r + 4]] * KV);
            rotate<QUERY>(block.q + r * QUERY, angles + position * HEAD, block.q + r * QUERY);
            rotate<KEY>(block.k + r * KEY, angles + position * HEAD, place);
            copy<KEY>(place + KEY, block.v + r * KEY);
        }
        for (int s = tokens.blocks[b]; s < tokens.blocks[b + 1]; s++) {
            Span span(tokens, s);
            int offset = (tokens.spans[s] - first) * QUERY;
            if (tokens.decoding) {
                attend_alone(block.q + offset, span.keys(), kv, span.path, tokens.path(std::min(s + 1, count - 1)), weights, attended + offset);
                continue;
            }
            span.dots(block.q + offset, kv, weights), span.softmax(weights), span.mix(weights, kv + KEY, attended + offset);
            if (keep) weights += HEADS * span.head_size();
        }
        round_rows<QUERY>(rows, attended, format);
        linear<QUERY, HIDDEN, true>(rows, attended, m.o, input, {input + rows * HIDDEN, BLOCK * HIDDEN});
    }
}

inline void project_backward(int rows, const float* input, const LayerTensors& w, const LayerTensors& grads,
                             const float* dq, const float* dk, const float* dv, float* dinput) {
    alignas(64) float normed[BLOCK * HIDDEN];
    rms_norm<HIDDEN>(rows, input, w.attention_norm, normed);
    weight_gradient<HIDDEN, QUERY>(rows, dq, normed, grads.q, {grads.k, HIDDEN * KEY});
    weight_gradient<HIDDEN, KEY>(rows, dk, normed, grads.k, {grads.v, HIDDEN * KEY});
    weight_gradient<HIDDEN, KEY>(rows, dv, normed, grads.v, {w.q, HIDDEN * QUERY});
    float* dnormed = normed;
    linear<QUERY, HIDDEN>(rows, dq, w.q, dnormed, {w.k, HIDDEN * KEY});
    linear<KEY, HIDDEN, true>(rows, dk, w.k, dnormed, {w.v, HIDDEN * KEY});
    linear<KEY, HIDDEN, true>(rows, dv, w.v, dnormed);
    rms_norm_backward<HIDDEN>(rows, input, w.attention_norm, dnormed, dinput, grads.attention_norm);
}

// Goes from the last token to the first, so that a key's gradient is whole when its own token is reached.
// In the first layer, the projections' gradients are left in `dwords`.
OUTLINED void attention_backward(const Tokens& tokens, const float* angles, const LayerTensors& w, const LayerTensors& grads,
                               const AttentionSaved& saved, ProjectedWords* dwords, float* dstream) {
    static thread_local Buffer scratch, dkv_buffer, dscore_buffer;  // dkv_buffer is all zeros between calls
    Projected<BLOCK>& d = *(Projected<BLOCK>*)scratch.reserve(sizeof(Projected<BLOCK>) / 4);
    alignas(64) float dattended[(BLOCK + SPAN) * QUERY] = {};
    float *dkv = dkv_buffer.reserve(tokens.size() * KV), *dscores = dscore_buffer.reserve(HEADS * tokens.width * SPAN);
    const float *kv = saved.kv.data, *weights = saved.weights.data + weights_size(tokens);
    for (int b = tokens.blocks.size() - 2; b >= 0; b--) {
        int first = tokens.spans[tokens.blocks[b]], rows = tokens.spans[tokens.blocks[b + 1]] - first;
        const float *q = saved.q.data + first * QUERY, *k = saved.k.data + first * KEY;
        const float* attended = saved.attended.data + first * QUERY;
        float* dout = dstream + first * HIDDEN;
        linear<HIDDEN, QUERY>(rows, dout, w.o, dattended, {attended, (size_t)rows * QUERY});
        weight_gradient<QUERY, HIDDEN>(rows, dout, attended, grads.o, {kv + first * KV, (size_t)rows * KV});
        rms_norm<HEAD>(rows * HEADS, q, w.q_norm, d.q);
        for (int r = 0; r < rows; r++) rotate<QUERY>(d.q + r * QUERY, angles + tokens.positions[first + r] * HEAD, d.q + r * QUERY);
        for (int s = tokens.blocks[b + 1] - 1; s >= tokens.blocks[b]; s--) {
            Span span(tokens, s);
            int offset = (tokens.spans[s] - first) * QUERY;
            weights -= HEADS * span.head_size();
            for (int i = 0; i < HEADS * span.head_size(); i += 16) __builtin_prefetch(weights + i);
            span.dots(dattended + offset, kv + KEY, dscores), span.softmax_backward(weights, dscores);
            span.spread(weights, dattended + offset, dkv + KEY), span.spread(dscores, d.q + offset, dkv);
            span.mix(dscores, kv, d.q + offset);  // the queries give way to their gradient
        }
        for (int r = 0; r < rows; r++) {
            const float* turn = angles + tokens.positions[first + r] * HEAD;
            float* own = dkv + (first + r) * KV;
            prefetch<KEY>(k + r * KEY);
            if (!dwords) prefetch<HIDDEN>(saved.input.data + (first + r) * HIDDEN);
            rotate<QUERY, -1>(d.q + r * QUERY, turn, d.q + r * QUERY), rotate<KEY, -1>(own, turn, d.k + r * KEY);
            copy<KEY>(d.v + r * KEY, own + KEY);
            UNROLLED for (int i = 0; i < KV; i += LANES) at(own + i) = Vec{};
        }
        rms_norm_backward<HEAD, false>(rows * HEADS, q, w.q_norm, d.q, d.q, grads.q_norm);
        rms_norm_backward<HEAD, false>(rows * KV_HEADS, k, w.k_norm, d.k, d.k, grads.k_norm);
        if (!dwords) project_backward(rows, saved.input.data + first * HIDDEN, w, grads, d.q, d.k, d.v, dout);
        for (int r = 0; dwords && r < rows; r++) {
            int id = tokens.ids[first + r];
            add_scaled<QUERY>(dwords->q + id * QUERY, d.q + r * QUERY);
            add_scaled<KEY>(dwords->k + id * KEY, d.k + r * KEY), add_scaled<KEY>(dwords->v + id * KEY, d.v + r * KEY);
        }
    }
}
