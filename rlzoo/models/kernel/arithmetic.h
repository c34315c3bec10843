// Row-wise arithmetic on vectors of eight floats, which the compiler splits where the CPU's are narrower.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#define INLINE inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 16")
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, Ints{__VA_ARGS__})
#endif

constexpr int LANES = 8;
typedef float Vec __attribute__((vector_size(LANES * 4), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(LANES * 4)));
constexpr Ints LANE = {0, 1, 2, 3, 4, 5, 6, 7};
constexpr int whole_vectors(int count) { return (count + LANES - 1) / LANES * LANES; }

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

INLINE Vec& at(float* address) { return *(Vec*)address; }
INLINE const Vec& at(const float* address) { return *(const Vec*)address; }
INLINE Vec splat(float x) { return Vec{x, x, x, x, x, x, x, x}; }
INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

// Every lane of the result combines all the lanes of v.
template <class V, class Combine>
INLINE V across(V v, Combine combine) {
    v = combine(v, SHUFFLE(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
    v = combine(v, SHUFFLE(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
    return combine(v, SHUFFLE(v, v, 1, 0, 3, 2, 5, 4, 7, 6));
}
INLINE Vec sum_lanes(Vec v) { return across(v, [](Vec a, Vec b) { return a + b; }); }
INLINE Vec max_lanes(Vec v) { return across(v, [](Vec a, Vec b) { return larger(a, b); }); }

// Lane i of the result is the sum of v[i].
INLINE Vec sum_each(const Vec* v) {
    auto pairs = [](Vec a, Vec b) { return SHUFFLE(a, b, 0, 2, 8, 10, 4, 6, 12, 14) + SHUFFLE(a, b, 1, 3, 9, 11, 5, 7, 13, 15); };
    Vec low = pairs(pairs(v[0], v[1]), pairs(v[2], v[3])), high = pairs(pairs(v[4], v[5]), pairs(v[6], v[7]));
    return SHUFFLE(low, high, 0, 1, 2, 3, 12, 13, 14, 15) + SHUFFLE(low, high, 4, 5, 6, 7, 8, 9, 10, 11);
}

// The dot product, still spread over the lanes.
template <int N>
INLINE Vec products(const float* a, const float* b) {
    Vec sum = at(a) * at(b);
    UNROLLED for (int i = LANES; i < N; i += LANES) sum += at(a + i) * at(b + i);
    return sum;
}

template <int N>
INLINE void add_scaled(float* to, const float* from, float scale = 1) {
    UNROLLED for (int i = 0; i < N; i += LANES) at(to + i) += scale * at(from + i);
}

template <int N>
INLINE void copy(float* to, const float* from) {
    UNROLLED for (int i = 0; i < N; i += LANES) at(to + i) = at(from + i);
}

template <int N>
INLINE void prefetch(const float* start) {
    UNROLLED for (int i = 0; i < N; i += 16) __builtin_prefetch(start + i);
}

// Returns 0 below -60, which keeps slow subnormals away.
INLINE Vec fast_exp(Vec x) {
    constexpr float ROUNDER = 12582912.f + 127;  // adding it leaves the biased exponent in the lowest bits
    Vec capped = 80.f < x ? splat(80.f) : x, shifted = capped * 1.44269504f + ROUNDER;
    Vec f = capped - (shifted - ROUNDER) * 0.693147181f, square = f * f;
    Vec series = (1 + f) + square * ((1 / 2.f + f * (1 / 6.f)) + square * ((1 / 24.f + f * (1 / 120.f)) + square * (1 / 720.f)));
    return x < -60.f ? Vec{} : series * (Vec)((Ints)shifted << 23);
}

INLINE Vec sigmoid(Vec x) { return 1 / (1 + fast_exp(-x)); }

// Turns logits into log-probs in place. `mass` gets the probabilities times the number returned.
template <int N>
INLINE float log_softmax(float* row, float temperature, float* mass) {
    Vec top = at(row), total{};
    UNROLLED for (int i = LANES; i < N; i += LANES) top = larger(at(row + i), top);
    top = max_lanes(top);
    for (int i = 0; i < N; i += LANES) total += at(mass + i) = fast_exp(at(row + i) = (at(row + i) - top) / temperature);
    float sum = sum_lanes(total)[0], normaliser = std::log(sum);
    UNROLLED for (int i = 0; i < N; i += LANES) at(row + i) -= normaliser;
    return sum;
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
