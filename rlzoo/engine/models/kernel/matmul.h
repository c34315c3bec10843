// Matrix products, sized for operands that fit the first cache. A row's result never depends on the rows beside it.
#pragma once
#include "arithmetic.h"

// A tile's sums must fit in the registers.
constexpr int TILE_VECTORS = LANES == 16 ? 4 : 2;

// Memory that will be needed next. Products fetch a little of it with each tile, so that the wait is hidden.
struct Ahead {
    static constexpr int LINES = 2 * LANES;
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
    Vec sum[ROWS][VECTORS];
    UNROLLED for (int i = 0; i < ROWS; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) sum[i][j] = Vec{};
#pragma GCC unroll 2
    for (int k = 0; k < depth; k++, a += A_COLUMN, b += N)
        UNROLLED for (int i = 0; i < ROWS; i++)
            UNROLLED for (int j = 0; j < VECTORS; j++) sum[i][j] = fma(a[i * A_ROW], at(b + j * LANES), sum[i][j]);
    UNROLLED for (int i = 0; i < ROWS; i++)
        UNROLLED for (int j = 0; j < VECTORS; j++) {
            Vec& out = at(c + i * N + j * LANES);
            out = ADD ? out + sum[i][j] : sum[i][j];
        }
}

// DEPTH is 0 where only the caller knows it.
template <int ROWS, int N, int DEPTH, int A_ROW, int A_COLUMN, bool ADD>
OUTLINED void strip(int depth, const float* a, const float* b, float* c, Ahead& ahead) {
    // Few rows take wider tiles, to keep enough sums in flight.
    constexpr int VECTORS = ROWS < 3 ? 4 : TILE_VECTORS, LEFT = N / LANES % VECTORS, WHOLE = N - LEFT * LANES;
    ROLLED for (int j = 0; j < WHOLE; j += VECTORS * LANES) {
        ahead.fetch();
        tile<ROWS, VECTORS, N, A_ROW, A_COLUMN, ADD>(DEPTH ? DEPTH : depth, a, b + j, c + j);
    }
    if constexpr (LEFT > 0) {
        ahead.fetch();
        tile<ROWS, LEFT, N, A_ROW, A_COLUMN, ADD>(DEPTH ? DEPTH : depth, a, b + WHOLE, c + WHOLE);
    }
}

// c[rows, N] = a[rows, depth] b[depth, N], or += with ADD.
template <int N, int DEPTH, int A_ROW, int A_COLUMN, bool ADD>
inline void matmul(int rows, int depth, const float* a, const float* b, float* c, Ahead& ahead) {
    static constexpr decltype(&strip<1, N, DEPTH, A_ROW, A_COLUMN, ADD>) STRIPS[] = {
        strip<1, N, DEPTH, A_ROW, A_COLUMN, ADD>, strip<2, N, DEPTH, A_ROW, A_COLUMN, ADD>, strip<3, N, DEPTH, A_ROW, A_COLUMN, ADD>,
        strip<4, N, DEPTH, A_ROW, A_COLUMN, ADD>, strip<5, N, DEPTH, A_ROW, A_COLUMN, ADD>, strip<6, N, DEPTH, A_ROW, A_COLUMN, ADD>};
    if constexpr (2 * N <= TILE_VECTORS * LANES)
        for (; rows >= 16 || rows == 12; rows -= 12, a += 12 * A_ROW, c += 12 * N) strip<12, N, DEPTH, A_ROW, A_COLUMN, ADD>(depth, a, b, c, ahead);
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

template <int ROWS, int COLUMNS>
OUTLINED void transpose(const float* from, float* to) {
    ROLLED for (int i = 0; i < ROWS; i += LANES)
        ROLLED for (int j = 0; j < COLUMNS; j += LANES) {
            Vec square[LANES];
            UNROLLED for (int r = 0; r < LANES; r++) square[r] = at(from + (i + r) * COLUMNS + j);
            transpose_square(square);
            UNROLLED for (int r = 0; r < LANES; r++) at(to + (j + r) * ROWS + i) = square[r];
        }
}
