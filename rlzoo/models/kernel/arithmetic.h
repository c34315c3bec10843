// Matrix products and row-wise arithmetic. A row's result never depends on the rows beside it.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#if defined(__AVX512F__)
constexpr int LANES = 16, MAX_VECTORS = 4;
#elif defined(__AVX__)
constexpr int LANES = 8, MAX_VECTORS = 2;
#else
constexpr int LANES = 4, MAX_VECTORS = 2;
#endif
typedef float Vec __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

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

// Two strides, so that a transposed operand needs no copy.
struct Strided {
    const float* data;
    int row, column;
};

template <int ROWS, int VECTORS, bool ADD>
inline void tile(int depth, Strided a, const float* b, int ldb, float* c, int ldc) {
    Vec sum[ROWS][VECTORS];
#pragma GCC unroll 16
    for (int i = 0; i < ROWS; i++)
#pragma GCC unroll 4
        for (int j = 0; j < VECTORS; j++) sum[i][j] = ADD ? ((Vec*)(c + i * ldc))[j] : Vec{};
    for (int k = 0; k < depth; k++, a.data += a.column, b += ldb)
#pragma GCC unroll 16
        for (int i = 0; i < ROWS; i++)
#pragma GCC unroll 4
            for (int j = 0; j < VECTORS; j++) sum[i][j] += a.data[i * a.row] * ((const Vec*)b)[j];
#pragma GCC unroll 16
    for (int i = 0; i < ROWS; i++)
#pragma GCC unroll 4
        for (int j = 0; j < VECTORS; j++) ((Vec*)(c + i * ldc))[j] = sum[i][j];
}

// c[rows, N] = a[rows, depth] b[depth, N], or += with ADD.
template <int N, bool ADD = false>
__attribute__((noinline)) void matmul(int rows, int depth, Strided a, const float* b, int ldb,
                                      float* c, int ldc) {
    constexpr int VECTORS = N % (MAX_VECTORS * LANES) == 0 ? MAX_VECTORS
                            : N % (2 * LANES) == 0         ? 2
                                                           : 1;
    for (int j = 0; j < N; j += VECTORS * LANES) {
        int i = 0;
        auto from = [&](int row) { return Strided{a.data + row * a.row, a.row, a.column}; };
        for (; i + 6 <= rows; i += 6) tile<6, VECTORS, ADD>(depth, from(i), b + j, ldb, c + i * ldc + j, ldc);
        for (; i + 2 <= rows; i += 2) tile<2, VECTORS, ADD>(depth, from(i), b + j, ldb, c + i * ldc + j, ldc);
        if (i < rows) tile<1, VECTORS, ADD>(depth, from(i), b + j, ldb, c + i * ldc + j, ldc);
    }
}

// y = x W', given W' as [IN, OUT].
template <int IN, int OUT, bool ADD = false>
inline void linear(int rows, const float* x, const float* transposed, float* y) {
    matmul<OUT, ADD>(rows, IN, {x, IN, 1}, transposed, OUT, y, OUT);
}

// dW += dy' x, in runs of rows that stay in the first cache.
template <int IN, int OUT>
inline void weight_gradient(int rows, const float* dy, int ldy, const float* x, float* dw) {
    for (int r = 0; r < rows; r += 64)
        matmul<IN, true>(OUT, std::min(64, rows - r), {dy + r * ldy, 1, ldy}, x + r * IN, IN, dw, IN);
}

template <int ROWS, int COLUMNS>
inline void transpose(const float* __restrict from, float* __restrict to, int ld) {
    for (int j = 0; j < COLUMNS; j++)
        for (int i = 0; i < ROWS; i++) to[j * ld + i] = from[i * COLUMNS + j];
}

template <int N>
inline float dot(const float* a, const float* b) {
    float sum = 0;
#pragma GCC unroll 1
    for (int i = 0; i < N; i++) sum += a[i] * b[i];
    return sum;
}

template <int N>
inline void add_scaled(float* __restrict to, const float* __restrict from, float scale = 1) {
#pragma GCC unroll 1
    for (int i = 0; i < N; i++) to[i] += scale * from[i];
}

template <int N>
inline void copy(float* to, const float* from) {
    std::memcpy(to, from, N * 4);
}

// Unlike libm's, this one vectorises. It returns 0 below -60, which keeps slow subnormals away.
inline float fast_exp(float x) {
    float power = (x < -60.f ? -60.f : x > 80.f ? 80.f : x) * 1.44269504f;
    float whole = std::rint(power), f = (power - whole) * 0.693147181f;
    float series = 1 + f * (1 + f * (1 / 2.f + f * (1 / 6.f + f * (1 / 24.f + f * (1 / 120.f + f * (1 / 720.f))))));
    int32_t bits = ((int32_t)whole + 127) << 23;
    float scale;
    std::memcpy(&scale, &bits, 4);
    return series * (x < -60.f ? 0.f : scale);
}

inline float sigmoid(float x) { return 1 / (1 + fast_exp(-x)); }

inline float sum_lanes(Vec v) {
    float sum = 0;
    for (int i = 0; i < LANES; i++) sum += v[i];
    return sum;
}

// Softmax of scale * row over its first `count` entries; the rest, up to `padded`, become 0.
inline void softmax(float* row, int count, int padded, float scale) {
    float top = row[0];
    for (int j = 1; j < count; j++) top = row[j] > top ? row[j] : top;
    Vec total{};
    for (int j = 0; j < padded; j += LANES) {
#pragma GCC unroll 1
        for (int i = 0; i < LANES; i++) row[j + i] = fast_exp(j + i < count ? (row[j + i] - top) * scale : -99.f);
        total += *(Vec*)(row + j);
    }
    float inverse = 1 / sum_lanes(total);
    for (int j = 0; j < padded; j += LANES) *(Vec*)(row + j) *= inverse;
}

// The number formats of precision.py. `largest` is 0 for a format that is not scaled by row.
struct Format {
    int32_t mantissa_bits, min_exponent;
    float largest;
};

template <int N>
inline void round_rows(int rows, float* x, Format format) {
    if (format.mantissa_bits >= 23) return;
    for (int r = 0; r < rows; r++, x += N) {
        float scale = 1;
        if (format.largest > 0) {
            float top = 1e-30f;
            for (int i = 0; i < N; i++) top = std::max(top, std::fabs(x[i]));
            scale = top / format.largest;
        }
#pragma GCC unroll 1
        for (int i = 0; i < N; i++) {
            float value = x[i] / scale, spacing;
            int32_t bits;
            std::memcpy(&bits, &value, 4);
            bits = (std::max((bits >> 23) & 255, format.min_exponent + 127) - format.mantissa_bits) << 23;
            std::memcpy(&spacing, &bits, 4);
            x[i] = std::rint(value / spacing) * spacing * scale;
        }
    }
}
