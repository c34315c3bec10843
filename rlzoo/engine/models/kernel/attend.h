// Softmax attention itself. Each query reads the keys and values along its path.
#pragma once
#include "layers.h"

constexpr int KV = 2 * KEY;  // a position's keys, then its values
const float SCORE_SCALE = 1 / std::sqrt((float)HEAD);

constexpr int kv_offset(int head) { return head / (HEADS / KV_HEADS) * HEAD; }

// Consecutive tokens of one sequence, a query in each lane, so that their softmax never works across lanes.
// Its weights are laid out as [HEADS, padded keys, SPAN].
struct Span {
    static constexpr int KEYS = 8, ROWS = LANES == 16 ? 8 : 4, COLUMNS = 2 * LANES;
    int count, position;  // of its first token
    const int* path;

    Span(const Tokens& tokens, int index)
        : count(tokens.spans[index + 1] - tokens.spans[index]), position(tokens.positions[tokens.spans[index]]), path(tokens.path(tokens.spans[index])) {}

    int keys() const { return position + count; }
    int head_size() const { return padded(keys(), KEYS) * SPAN; }

    template <int COUNT>
    static INLINE void dots_with(const int* path, const float* across, const float* kv, float* out) {
        Vec sums[COUNT];
        const float* places[COUNT];
        UNROLLED for (int j = 0; j < COUNT; j++) sums[j] = Vec{}, places[j] = kv + (size_t)path[j] * KV;
#pragma GCC unroll 4
        for (int i = 0; i < HEAD; i++)
            UNROLLED for (int j = 0; j < COUNT; j++) sums[j] = fma(places[j][i], at(across + i * SPAN), sums[j]);
        UNROLLED for (int j = 0; j < COUNT; j++) at(out + j * SPAN) = sums[j];
    }

    // out[h, j, q] = head h of rows[q], times that head at the path's place j. It reads SPAN rows, however few count.
    __attribute__((noinline)) void dots(const float* rows, const float* kv, float* out) const {
        alignas(64) float across[QUERY * SPAN];
        transpose<SPAN, QUERY>(rows, across);
        for (int h = 0; h < HEADS; h++, out += head_size())
            for (int q = 0; q < count; q += LANES) {
                const float *head = across + h * HEAD * SPAN + q, *heads = kv + kv_offset(h);
                int j = 0;
                for (; j + KEYS / 2 < keys(); j += KEYS) dots_with<KEYS>(path + j, head, heads, out + j * SPAN + q);
                if (j < keys()) dots_with<KEYS / 2>(path + j, head, heads, out + j * SPAN + q);
            }
    }

    void softmax(float* weights) const {
        for (int h = 0; h < HEADS; h++, weights += head_size())
            for (int q = 0; q < count; q += LANES) {
                float *first = weights + q, *end = first + keys() * SPAN, *w;
                Vec top = splat(-INFINITY), total{};
                for (int j = 1; j < count; j++) w = first + (position + j) * SPAN, at(w) = LANE + q < j ? splat(-INFINITY) : at(w);
                for (w = first; w < end; w += SPAN) top = larger(at(w), top);
                for (w = first; w < end; w += SPAN) total += at(w) = fast_exp((at(w) - top) * SCORE_SCALE);
                total = 1 / total;
                for (w = first; w < end; w += SPAN) at(w) *= total;
            }
    }

    // Turns the gradient of the weights into that of the dot products.
    void softmax_backward(const float* weights, float* d) const {
        for (int h = 0; h < HEADS; h++)
            for (int q = 0; q < count; q += LANES) {
                int first = h * head_size() + q, end = first + keys() * SPAN;
                Vec mean{};
                for (int i = first; i < end; i += SPAN) mean += at(weights + i) * at(d + i);
                for (int i = first; i < end; i += SPAN) at(d + i) = at(weights + i) * SCORE_SCALE * (at(d + i) - mean);
            }
    }

    template <int COUNT>
    INLINE void mix_rows(int q, const float* weights, const float* kv, float* out) const {
        Vec sums[COUNT][2];
        UNROLLED for (int r = 0; r < COUNT; r++) sums[r][0] = sums[r][1] = Vec{};
        for (int j = 0, end = position + std::min(q + COUNT, count); j < end; j++, weights += SPAN) {
            const float* place = kv + (size_t)path[j] * KV;
            UNROLLED for (int r = 0; r < COUNT; r++)
                UNROLLED for (int i = 0; i < 2; i++) sums[r][i] = fma(weights[q + r], at(place + i * LANES), sums[r][i]);
        }
        UNROLLED for (int r = 0; r < COUNT; r++)
            if (q + r < count) at(out + (q + r) * QUERY) = sums[r][0], at(out + (q + r) * QUERY + LANES) = sums[r][1];
    }

    // out[q, h] = the sum over the path of weights[h, j, q] times the head there.
    __attribute__((noinline)) void mix(const float* weights, const float* kv, float* out) const {
        ROLLED for (int column = 0; column < QUERY; column += COLUMNS) {
            const float *own = weights + column / HEAD * head_size(), *heads = kv + kv_offset(column / HEAD) + column % HEAD;
            int q = 0;
            for (; q + ROWS / 2 < count; q += ROWS) mix_rows<ROWS>(q, own, heads, out + column);
            if (q < count) mix_rows<ROWS / 2>(q, own, heads, out + column);
        }
    }

    // Adds the sum of weights[h, j, q] times rows[q, h] to each place j on the path.
    __attribute__((noinline)) void spread(const float* weights, const float* rows, float* dkv) const {
        ROLLED for (int column = 0; column < QUERY; column += COLUMNS) {
            const float* own = weights + column / HEAD * head_size();
            float* heads = dkv + kv_offset(column / HEAD) + column % HEAD;
            for (int j = 0; j < keys(); j += ROWS, own += ROWS * SPAN) {
                Vec sums[ROWS][2];
                UNROLLED for (int r = 0; r < ROWS; r++) sums[r][0] = sums[r][1] = Vec{};
                for (int q = std::max(0, j - position); q < count; q++)
                    UNROLLED for (int r = 0; r < ROWS; r++)
                        UNROLLED for (int i = 0; i < 2; i++) sums[r][i] = fma(own[r * SPAN + q], at(rows + q * QUERY + column + i * LANES), sums[r][i]);
                UNROLLED for (int r = 0; r < ROWS; r++)
                    if (j + r < keys()) {
                        float* place = heads + (size_t)path[j + r] * KV;
                        at(place) += sums[r][0], at(place + LANES) += sums[r][1];
                    }
            }
        }
    }
};

// One query alone, as in decoding, with a key in each lane. Meanwhile the `next` path is fetched, since it is
// another response's and has left the core's caches.
OUTLINED void attend_alone(const float* query, int count, const float* kv, const int* path, const int* next, float* weights, float* out) {
    int width = padded(count);
    Vec top[HEADS];
    UNROLLED for (int h = 0; h < HEADS; h++) top[h] = splat(-INFINITY);
    for (int j = 0; j < width; j += LANES) {
        for (int i = j; i < std::min(count, j + LANES); i++)
            if (next[i] != path[i]) prefetch<KEY>(kv + (size_t)next[i] * KV);
        UNROLLED for (int h = 0; h < HEADS; h++) {
            Vec scores = across_each([&](int i) { return products<HEAD>(query + h * HEAD, kv + (size_t)path[j + i] * KV + kv_offset(h)); });
            top[h] = larger(at(weights + h * width + j) = LANE + j < count ? scores : splat(-INFINITY), top[h]);
        }
    }
    Vec totals[HEADS], sums[QUERY / LANES];
    UNROLLED for (int h = 0; h < HEADS; h++) {
        Sums total;
        Vec most = max_lanes(top[h]);
        for (float* w = weights + h * width; w < weights + (h + 1) * width; w += MOST_LANES)
            UNROLLED for (int i = 0; i < MOST_LANES; i += LANES) total[i] += at(w + i) = fast_exp((at(w + i) - most) * SCORE_SCALE);
        totals[h] = 1 / sum_lanes(total.folded());
    }
    UNROLLED for (int i = 0; i < QUERY / LANES; i++) sums[i] = Vec{};
    for (int j = 0; j < count; j++) {
        const float* place = kv + (size_t)path[j] * KV + KEY;
        if (next[j] != path[j]) prefetch<KEY>(kv + (size_t)next[j] * KV + KEY);
        UNROLLED for (int i = 0; i < QUERY; i += LANES)
            sums[i / LANES] = fma(weights[i / HEAD * width + j], at(place + kv_offset(i / HEAD) + i % HEAD), sums[i / LANES]);
    }
    UNROLLED for (int i = 0; i < QUERY; i += LANES) at(out + i) = sums[i / LANES] * totals[i / HEAD];
}
