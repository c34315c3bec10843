// The attention half of a block, forwards and backwards. Each token reads the keys and values along its path.
#pragma once
#include "layers.h"

constexpr int KV = 2 * KEY;  // a position's keys, then its values
const float SCORE_SCALE = 1 / std::sqrt((float)HEAD);

// Queries, keys and values as they leave the projections, or their gradients.
template <int ROWS>
struct alignas(64) Projected {
    float q[ROWS * QUERY], k[ROWS * KEY], v[ROWS * KEY];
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
            at(to + h + i) = first * cosine - second * sine;
            at(to + h + HEAD / 2 + i) = second * cosine + first * sine;
        }
}

constexpr int kv_offset(int head) { return head / (HEADS / KV_HEADS) * HEAD; }

// The dot products of one head with those at the path's next eight places.
INLINE Vec dots(const Vec* head, const float* kv, const int* path) {
    Vec sums[LANES];
    UNROLLED for (int j = 0; j < LANES; j++) sums[j] = products<HEAD>((const float*)head, kv + (size_t)path[j] * KV);
    return sum_each(sums);
}

// out[h] = the sum over the path of weights[h, j] times the heads there. Meanwhile, `next` path is fetched.
INLINE void weighted_sum(const float* weights, int count, const float* kv, const int* path, float* out,
                         const int* next = nullptr) {
    Vec sums[QUERY / LANES] = {};
    int padded = whole_vectors(count);
    for (int j = 0; j < count; j++) {
        const float* place = kv + (size_t)path[j] * KV;
        if (next && next[j] != path[j]) prefetch<KV>(kv - KEY + (size_t)next[j] * KV);
        UNROLLED for (int h = 0; h < HEADS; h++)
            UNROLLED for (int i = 0; i < HEAD; i += LANES) sums[(h * HEAD + i) / LANES] += weights[h * padded + j] * at(place + kv_offset(h) + i);
    }
    UNROLLED for (int i = 0; i < QUERY; i += LANES) at(out + i) = sums[i / LANES];
}

// weights[h, j], padded with zeros to whole vectors.
INLINE void weigh(const float* query, int count, const float* kv, const int* path, float* weights) {
    int padded = whole_vectors(count);
    Vec top[HEADS], total[HEADS] = {};
    UNROLLED for (int h = 0; h < HEADS; h++) {
        Vec head[HEAD / LANES], most = splat(-INFINITY);
        UNROLLED for (int i = 0; i < HEAD; i += LANES) head[i / LANES] = at(query + h * HEAD + i) * SCORE_SCALE;
        for (int j = 0; j < padded; j += LANES) {
            Vec scores = dots(head, kv + kv_offset(h), path + j);
            most = larger(at(weights + h * padded + j) = LANE + j < count ? scores : splat(-INFINITY), most);
        }
        top[h] = max_lanes(most);
    }
    for (int j = 0; j < padded; j += LANES)
        UNROLLED for (int h = 0; h < HEADS; h++) total[h] += at(weights + h * padded + j) = fast_exp(at(weights + h * padded + j) - top[h]);
    UNROLLED for (int h = 0; h < HEADS; h++) total[h] = 1 / sum_lanes(total[h]);
    for (int j = 0; j < padded; j += LANES)
        UNROLLED for (int h = 0; h < HEADS; h++) at(weights + h * padded + j) *= total[h];
}

inline size_t weights_size(const Tokens& tokens, int first, int last) {
    size_t size = 0;
    for (int t = first; t < last; t++) size += HEADS * whole_vectors(tokens.positions[t] + 1);
    return size;
}

// stream += attention. `words` is null after the first layer. `saved.kv` must have room already.
OUTLINED void attention_forward(const Tokens& tokens, const float* angles, const LayerTensors& w, const LayerMatrices& m,
                              const ProjectedWords* words, Format format, bool keep, AttentionSaved& saved, float* stream) {
    static thread_local Buffer scratch;
    Projected<BLOCK>& block = *(Projected<BLOCK>*)scratch.reserve(sizeof(Projected<BLOCK>) / 4);
    int count = tokens.size(), kept = keep ? count : BLOCK;
    float* kv = saved.kv.data;
    saved.attended.reserve(kept * QUERY), saved.weights.reserve(keep ? weights_size(tokens, 0, count) : HEADS * tokens.width);
    if (keep) saved.q.reserve(count * QUERY), saved.k.reserve(count * KEY);
    if (keep && !words) saved.input.reserve(count * HIDDEN);
    float* weights = saved.weights.data;
    for (int first = 0; first < count; first += BLOCK, stream += BLOCK * HIDDEN) {
        int rows = std::min(BLOCK, count - first);
        float *q = keep ? saved.q.data + first * QUERY : block.q, *k = keep ? saved.k.data + first * KEY : block.k;
        float* attended = saved.attended.data + (keep ? first * QUERY : 0);
        if (words)
            for (int r = 0; r < rows; r++) {
                int id = tokens.ids[first + r];
                copy<QUERY>(q + r * QUERY, words->q + id * QUERY);
                copy<KEY>(k + r * KEY, words->k + id * KEY), copy<KEY>(block.v + r * KEY, words->v + id * KEY);
            }
        else {
            if (keep) std::copy_n(stream, rows * HIDDEN, saved.input.data + first * HIDDEN);
            project(rows, stream, w, m, format, q, k, block.v);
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
        for (int r = 0; r < rows; r++) {
            int length = tokens.positions[first + r] + 1;
            const int* path = tokens.path(first + r);
            weigh(block.q + r * QUERY, length, kv, path, weights);
            // In decoding, the next token is another response's, and its path has left the core's caches.
            const int* next = tokens.path(std::min(first + r + 1, count - 1));
            weighted_sum(weights, length, kv + KEY, path, attended + r * QUERY, next);
            if (keep) weights += HEADS * whole_vectors(length);
        }
        round_rows<QUERY>(rows, attended, format);
        linear<QUERY, HIDDEN, true>(rows, attended, m.o, stream, {stream + BLOCK * HIDDEN, BLOCK * HIDDEN});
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

// Adds weights[h, j] times one token's heads to each place on its path.
INLINE void spread(const float* weights, int count, const float* heads, const int* path, float* dkv) {
    Vec from[QUERY / LANES];
    int padded = whole_vectors(count);
    UNROLLED for (int i = 0; i < QUERY; i += LANES) from[i / LANES] = at(heads + i);
    for (int j = 0; j < count; j++) {
        float* place = dkv + (size_t)path[j] * KV;
        UNROLLED for (int h = 0; h < HEADS; h++) {
            float weight = weights[h * padded + j];
            UNROLLED for (int i = 0; i < HEAD; i += LANES) at(place + kv_offset(h) + i) += weight * from[(h * HEAD + i) / LANES];
        }
    }
}

// Goes from the last token to the first, so that a key's gradient is whole when its own token is reached.
// In the first layer, the projections' gradients are left in `dwords`.
OUTLINED void attention_backward(const Tokens& tokens, const float* angles, const LayerTensors& w, const LayerTensors& grads,
                               const AttentionSaved& saved, ProjectedWords* dwords, float* dstream) {
    static thread_local Buffer scratch, dkv_buffer, dscore_buffer;  // dkv_buffer is all zeros between calls
    Projected<BLOCK>& d = *(Projected<BLOCK>*)scratch.reserve(sizeof(Projected<BLOCK>) / 4);
    alignas(64) float dattended[BLOCK * QUERY];
    int count = tokens.size();
    float *dkv = dkv_buffer.reserve(count * KV), *dscores = dscore_buffer.reserve(HEADS * tokens.width);
    const float *kv = saved.kv.data, *weights = saved.weights.data + weights_size(tokens, 0, count);
    for (int first = (count - 1) / BLOCK * BLOCK; first >= 0; first -= BLOCK) {
        int rows = std::min(BLOCK, count - first);
        const float *q = saved.q.data + first * QUERY, *k = saved.k.data + first * KEY;
        const float* attended = saved.attended.data + first * QUERY;
        float* dout = dstream + first * HIDDEN;
        linear<HIDDEN, QUERY>(rows, dout, w.o, dattended, {attended, (size_t)rows * QUERY});
        weight_gradient<QUERY, HIDDEN>(rows, dout, attended, grads.o, {kv + first * KV, (size_t)rows * KV});
        rms_norm<HEAD>(rows * HEADS, q, w.q_norm, d.q);
        for (int r = rows - 1; r >= 0; r--) {
            int position = tokens.positions[first + r], padded = whole_vectors(position + 1);
            const int* path = tokens.path(first + r);
            const float *turn = angles + position * HEAD, *dheads = dattended + r * QUERY;
            float *query = d.q + r * QUERY, *own = dkv + (first + r) * KV;  // the query gives way to its gradient
            weights -= HEADS * padded;
            prefetch<64>(weights - 256), prefetch<KEY>(k + r * KEY), prefetch<KV>(own - 8 * KV);
            if (first) prefetch<QUERY>(q + (r - BLOCK) * QUERY);
            if (!dwords) prefetch<HIDDEN>(saved.input.data + (first + r) * HIDDEN);
            rotate<QUERY>(query, turn, query);
            UNROLLED for (int h = 0; h < HEADS; h++) {
                Vec head[HEAD / LANES], mean = sum_lanes(products<HEAD>(dheads + h * HEAD, attended + r * QUERY + h * HEAD));
                UNROLLED for (int i = 0; i < HEAD; i += LANES) head[i / LANES] = at(dheads + h * HEAD + i);
                for (int j = 0; j < padded; j += LANES)
                    at(dscores + h * padded + j) = at(weights + h * padded + j) * SCORE_SCALE * (dots(head, kv + KEY + kv_offset(h), path + j) - mean);
            }
            spread(weights, position + 1, dheads, path, dkv + KEY);
            spread(dscores, position + 1, query, path, dkv);
            weighted_sum(dscores, position + 1, kv, path, query);
            rotate<QUERY, -1>(query, turn, query), rotate<KEY, -1>(own, turn, d.k + r * KEY);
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
