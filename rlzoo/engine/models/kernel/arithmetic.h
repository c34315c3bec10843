// Row-wise arithmetic. Every row's length is a multiple of sixteen.
#pragma once
#include <cstring>
#include <vector>

#include "vectors.h"

// Grows and never shrinks, so that a steady run stops asking the system for pages.
struct Buffer {
    std::vector<float> storage;
    float* data = nullptr;
    float* reserve(size_t count) {
        if (storage.size() < count + 16) storage.resize(count + count / 4 + 16);
        return data = (float*)(((uintptr_t)storage.data() + 63) & ~(uintptr_t)63);
    }
    float* zeros(size_t count) { return (float*)std::memset(reserve(count), 0, count * 4); }
};

// The dot product, still spread over the lanes.
template <int N>
INLINE Vec products(const float* a, const float* b) {
    Sums sums;
    UNROLLED for (int i = 0; i < N; i += LANES) sums[i] = i < MOST_LANES ? at(a + i) * at(b + i) : fma(at(a + i), at(b + i), sums[i]);
    return sums.folded();
}

template <int N>
INLINE void add_scaled(float* to, const float* from, float scale = 1) {
    UNROLLED for (int i = 0; i < N; i += LANES) at(to + i) = fma(scale, at(from + i), at(to + i));
}

template <int N>
INLINE void copy(float* to, const float* from) {
    UNROLLED for (int i = 0; i < N; i += LANES) at(to + i) = at(from + i);
}

template <int N>
INLINE void prefetch(const float* start) {
    UNROLLED for (int i = 0; i < N; i += 16) __builtin_prefetch(start + i);
}

// For x of at most 80. Returns 0 below -60, which keeps slow subnormals away.
INLINE Vec fast_exp(Vec x) {
    constexpr float ROUNDER = 12582912.f + 127;  // adding it leaves the biased exponent in the lowest bits
    Vec shifted = fma(1.44269504f, x, splat(ROUNDER)), f = fma(-0.693147181f, shifted - ROUNDER, x), series = splat(1 / 720.f);
    UNROLLED for (float term : {1 / 120.f, 1 / 24.f, 1 / 6.f, 1 / 2.f, 1.f, 1.f}) series = fma(series, f, splat(term));
    return x < -60.f ? Vec{} : series * (Vec)((Ints)shifted << 23);
}

INLINE Vec sigmoid(Vec x) { return 1 / (1 + fast_exp(x < -80.f ? splat(80.f) : -x)); }

// Turns rows of logits into log-probs in place. `masses` gets each row's probabilities times its entry of `totals`,
// which needs room for whole vectors.
template <int N>
OUTLINED void log_softmax(int rows, float* logits, float temperature, float* masses, float* totals) {
    for (; rows > 0; rows -= LANES, logits += LANES * N, masses += LANES * N, totals += LANES) {
        int count = std::min(rows, LANES);
        Vec spread[LANES] = {};
        for (int r = 0; r < count; r++) {
            spread[r] = at(logits + r * N);
            UNROLLED for (int i = LANES; i < N; i += LANES) spread[r] = larger(at(logits + r * N + i), spread[r]);
        }
        Vec tops = across_each<Larger>([&](int r) { return spread[r]; });
        for (int r = 0; r < count; r++) {
            Sums sums;
            float top = tops[r], cooling = 1 / temperature, *row = logits + r * N;
            UNROLLED for (int i = 0; i < N; i += LANES) sums[i] += at(masses + r * N + i) = fast_exp(at(row + i) = (at(row + i) - top) * cooling);
            spread[r] = sums.folded();
        }
        at(totals) = across_each([&](int r) { return spread[r]; });
        for (int r = 0; r < count; r++) {
            float normaliser = std::log((double)totals[r]);  // so that C libraries agree on its last bit
            UNROLLED for (int i = 0; i < N; i += LANES) at(logits + r * N + i) -= normaliser;
        }
    }
}

// The number formats of precision.py. `largest` is 0 for a format that is not scaled by row.
struct Format {
    int32_t mantissa_bits, min_exponent;
    float largest;
    bool exact() const { return mantissa_bits >= 23; }
};
constexpr Format EXACT = {23, 0, 0};

// Adds and takes away a number so large that the sum has the format's spacing.
INLINE Vec round_to(Vec x, Format format) {
    Ints exponent = (Ints)x & (255 << 23), lowest = Ints{} + ((format.min_exponent + 127) << 23);
    Ints highest = Ints{} + (228 << 23);
    exponent = exponent > lowest ? exponent : lowest;
    Vec rounder = (Vec)((exponent < highest ? exponent : highest) + (((23 - format.mantissa_bits) << 23) + (1 << 22)));
    return (x + rounder) - rounder;
}

template <int N>
inline void round_rows(int rows, float* x, Format format) {
    if (format.exact()) return;
    if (format.largest == 0) {
        for (int i = 0; i < rows * N; i += LANES) at(x + i) = round_to(at(x + i), format);
        return;
    }
    for (int r = 0; r < rows; r++, x += N) {
        Vec top = splat(1e-30f);
        for (int i = 0; i < N; i += LANES) top = larger(larger(at(x + i), -at(x + i)), top);
        Vec scale = max_lanes(top) / format.largest;
        for (int i = 0; i < N; i += LANES) at(x + i) = round_to(at(x + i) / scale, format) * scale;
    }
}
