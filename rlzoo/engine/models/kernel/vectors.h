// The CPU's widest vector of floats. No result depends on that width: every multiply-add is written out as one, and
// every sum across lanes is taken in the order that sixteen lanes would take it.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#ifdef __FMA__
#include <immintrin.h>
#endif

#define INLINE inline __attribute__((always_inline))
#define OUTLINED static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1")

#ifdef __AVX512F__
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif
constexpr int MOST_LANES = 16, PARTS = MOST_LANES / LANES;
constexpr int padded(int count, int unit = MOST_LANES) { return (count + unit - 1) / unit * unit; }

typedef float Vec __attribute__((vector_size(LANES * 4), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(LANES * 4)));
using EachLane = std::make_integer_sequence<int, LANES>;

template <int... I>
constexpr Ints lane_numbers(std::integer_sequence<int, I...>) { return Ints{I...}; }
constexpr Ints LANE = lane_numbers(EachLane{});

INLINE Vec& at(float* address) { return *(Vec*)address; }
INLINE const Vec& at(const float* address) { return *(const Vec*)address; }
INLINE Vec splat(float x) { return x - Vec{}; }
INLINE Vec larger(Vec a, Vec b) { return a > b ? a : b; }

// a b + c
INLINE Vec fma(Vec a, Vec b, Vec c) {
#if defined(__FMA__) && defined(__AVX512F__)
    return _mm512_fmadd_ps(a, b, c);
#elif defined(__FMA__)
    return _mm256_fmadd_ps(a, b, c);
#else
    return a * b + c;
#endif
}
INLINE Vec fma(float a, Vec b, Vec c) { return fma(splat(a), b, c); }

// Lane i of the result is lane Source::of(i) of a and b laid end to end.
template <class Source, int... I>
INLINE Vec shuffle(Vec a, Vec b, std::integer_sequence<int, I...>) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, Source::of(I)...);
#else
    return __builtin_shuffle(a, b, Ints{Source::of(I)...});
#endif
}

// Of each two blocks of H lanes, a's first and then b's first; or with SECOND, their second ones.
template <int H, bool SECOND>
struct Blocks {
    static constexpr int of(int i) { return (i & H ? LANES + i - H : i) + SECOND * H; }
    static INLINE Vec from(Vec a, Vec b) { return shuffle<Blocks>(a, b, EachLane{}); }
};

template <int H>
struct Swapped {
    static constexpr int of(int i) { return i ^ H; }
};

struct Add {
    INLINE Vec operator()(Vec a, Vec b) const { return a + b; }
};
struct Larger {
    INLINE Vec operator()(Vec a, Vec b) const { return larger(a, b); }
};

// Every lane of the result combines all the lanes of v.
template <class Combine, int H = LANES / 2>
INLINE Vec across(Vec v) {
    if constexpr (H == 0) return v;
    else return across<Combine, H / 2>(Combine{}(v, shuffle<Swapped<H>>(v, v, EachLane{})));
}
INLINE Vec sum_lanes(Vec v) { return across<Add>(v); }
INLINE Vec max_lanes(Vec v) { return across<Larger>(v); }

// Lane i of the result combines the lanes of row(i).
template <class Combine = Add, int H = 1, class Row>
INLINE Vec across_each(Row row, int first = 0) {
    if constexpr (H == LANES) return row(first);
    else {
        Vec a = across_each<Combine, 2 * H>(row, first), b = across_each<Combine, 2 * H>(row, first + H);
        return Combine{}(Blocks<H, false>::from(a, b), Blocks<H, true>::from(a, b));
    }
}

// Sums spread over sixteen lanes, however many vectors those take.
struct Sums {
    Vec parts[PARTS] = {};
    INLINE Vec& operator[](int index) { return parts[index / LANES % PARTS]; }
    INLINE Vec folded() {
        UNROLLED for (int half = PARTS / 2; half; half /= 2)
            UNROLLED for (int i = 0; i < half; i++) parts[i] += parts[i + half];
        return parts[0];
    }
};

template <int H = LANES / 2>
INLINE void transpose_square(Vec* rows) {
    if constexpr (H > 0) {
        UNROLLED for (int r = 0; r < LANES; r++)
            if (!(r & H)) {
                Vec a = rows[r], b = rows[r + H];
                rows[r] = Blocks<H, false>::from(a, b), rows[r + H] = Blocks<H, true>::from(a, b);
            }
        transpose_square<H / 2>(rows);
    }
}
