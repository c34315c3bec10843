// Matrix products, sized for operands that fit the first cache. A row's result never depends on the rows beside it.
#pragma once
#include "arithmetic.h"

#ifdef __AVX512F__
constexpr int WIDE = 16, TILE_VECTORS = 4;
#elif defined(__AVX__)
constexpr int WIDE = 8, TILE_VECTORS = 2;
#else
constexpr int WIDE = 4, TILE_VECTORS = 2;
#endif
typedef float Wide __attribute__((vector_size(WIDE * 4), aligned(4)));

// Memory that will be needed next. Products fetch a little of it with each tile, so that the wait is hidden.
struct Ahead {
    static constexpr int LINES = 8;
    const float *next = nullptr, *end = nullptr;
    Ahead() = default;
    Ahead(const float* start, size_t count) : next(start), end(start + count) {}
    INLINE void fetch() {
        if (next >= end) return;
        UNROLLED for (int line = 0; line < LINES; line++) __builtin_prefetch(next + line * 16, 0, 2);
        next += LINES * 16;
    }
};

// a's entry (i, k) is a[i * A_ROW + k * A_COLUMN], so that a transposed operand needs no copy.
template <int ROWS, int VECTORS, int N, int A_ROW, int A_COLUMN, bool ADD>
INLINE void tile(int depth, const float* a, const float* b, float* c) {
    Wide sum[ROWS][VECTORS] = {};
#pragma GCC unroll 2
    for (int k = 0; k < depth; k++, a += A_COLUMN, b += N)
        UNROLLED for (int i = 0; i < ROWS; i++)
            UNROLLED for (int j = 0; j < VECTORS; j++) sum[i][j] += a[i * A_ROW] * ((const Wide*)b)[j];
    UNROLLED for (int i = 0; i < ROWS; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            Wide& out = ((Wide*)(c + i * N))[j];
            out = ADD ? out + sum[i][j] : sum[i][j];
        }
}

// DEPTH is 0 where only the caller knows it.
template <int ROWS, int N, int DEPTH, int A_ROW, int A_COLUMN, bool ADD>
OUTLINED void strip(int depth, const float* a, const float* b, float* c, Ahead& ahead) {
    // Few rows take wider tiles, to keep enough sums in flight.
    constexpr int MOST = ROWS < 3 ? 4 : TILE_VECTORS, VECTORS = N % (MOST * WIDE) == 0 ? MOST : N % (2 * WIDE) == 0 ? 2 : 1;
#pragma GCC unroll 1
    for (int j = 0; j < N; j += VECTORS * WIDE) {
        ahead.fetch();
        tile<ROWS, VECTORS, N, A_ROW, A_COLUMN, ADD>(DEPTH ? DEPTH : depth, a, b + j, c + j);
    }
}

// c[rows, N] = a[rows, depth] b[depth, N], or += with ADD.
template <int N, int DEPTH, int A_ROW, int A_COLUMN, bool ADD>
inline void matmul(int rows, int depth, const float* a, const float* b, float* c, Ahead& ahead) {
    static constexpr decltype(&strip<1, N, DEPTH, A_ROW, A_COLUMN, ADD>) STRIPS[] = {
        strip<1, N, DEPTH, A_ROW, A_COLUMN, ADD>, strip<2, N, DEPTH, A_ROW, A_COLUMN, ADD>, strip<3, N, DEPTH, A_ROW, A_COLUMN, ADD>,
        strip<4, N, DEPTH, A_ROW, A_COLUMN, ADD>, strip<5, N, DEPTH, A_ROW, A_COLUMN, ADD>, strip<6, N, DEPTH, A_ROW, A_COLUMN, ADD>};
    while (rows > 0) {
        // A strip of under four rows wastes time, so the last two share what is left.
        int taken = rows >= 12 ? 6 : rows > 6 ? (rows + 1) / 2 : rows;
        STRIPS[taken - 1](depth, a, b, c, ahead);
        rows -= taken, a += taken * A_ROW, c += taken * N;
    }
}

// y = x W, given W as [IN, OUT].
template <int IN, int OUT, bool ADD = false, int X_ROW = IN>
inline void linear(int rows, const float* x, const float* w, float* y, Ahead&& ahead = {}) {
    matmul<OUT, IN, X_ROW, 1, ADD>(rows, IN, x, w, y, ahead);
}

// dW[OUT, IN] += dy' x, in runs of rows that stay in the first cache.
template <int IN, int OUT, int DY_ROW = OUT>
inline void weight_gradient(int rows, const float* dy, const float* x, float* dw, Ahead&& ahead = {}) {
    int runs = (rows + 63) / 64;
    for (int run = 0; run < runs; run++) {
        int first = rows * run / runs, last = rows * (run + 1) / runs;
        matmul<IN, 0, 1, DY_ROW, true>(OUT, last - first, dy + first * DY_ROW, x + first * IN, dw, ahead);
    }
}

template <int ROWS, int COLUMNS, int TO_ROW = ROWS>
OUTLINED void transpose(const float* from, float* to) {
    for (int i = 0; i < ROWS; i += LANES)
        for (int j = 0; j < COLUMNS; j += LANES) {
            Vec a[LANES], b[LANES];
            UNROLLED for (int r = 0; r < LANES; r++) a[r] = at(from + (i + r) * COLUMNS + j);
            UNROLLED for (int r = 0; r < LANES; r += 2) {
                b[r] = SHUFFLE(a[r], a[r + 1], 0, 8, 1, 9, 4, 12, 5, 13);
                b[r + 1] = SHUFFLE(a[r], a[r + 1], 2, 10, 3, 11, 6, 14, 7, 15);
            }
            UNROLLED for (int r = 0; r < 4; r++) {
                int source = r / 2 * 4 + r % 2;
                a[2 * r] = SHUFFLE(b[source], b[source + 2], 0, 1, 8, 9, 4, 5, 12, 13);
                a[2 * r + 1] = SHUFFLE(b[source], b[source + 2], 2, 3, 10, 11, 6, 7, 14, 15);
            }
            UNROLLED for (int r = 0; r < 4; r++) {
                at(to + (j + r) * TO_ROW + i) = SHUFFLE(a[r], a[r + 4], 0, 1, 2, 3, 8, 9, 10, 11);
                at(to + (j + r + 4) * TO_ROW + i) = SHUFFLE(a[r], a[r + 4], 4, 5, 6, 7, 12, 13, 14, 15);
            }
        }
}
