// The matrix product. A panel of b, a few vectors wide, is copied so that it is aligned and stays in the first-level
// cache. A tile of c then accumulates in registers, from the panel's rows and single elements of a.
#pragma once
#include <chrono>
#include <utility>
#include <vector>

#include "matrix.h"
#include "simd.h"

namespace ogive::compiled {

#if defined(OGIVE_AVX512) || defined(__aarch64__)
constexpr int WIDEST = 4;  // vectors in a row of a tile; these machines have 32 registers
#else
constexpr int WIDEST = 2;
#endif
constexpr int PANEL_VECTORS = (WIDEST == 4 ? 32768 : 16384) / sizeof(Floats);
constexpr int BAND_VECTORS = 262144 / sizeof(Floats);
constexpr int64_t WORTH_SHARING = 400000;  // multiplications; some microseconds' worth
constexpr int BANDED_COLUMNS = 128;  // with fewer, a band is not read often enough to repay its copy

struct Block {
  const float* a;
  int64_t row_stride, inner_stride, inner;
  const Floats* panel;
  float* c;
  int64_t c_stride;
  int last_lanes;
  bool add;
};

// Rows past the last repeat it, and are not stored.
template <int ROWS, int WIDTH>
static __attribute__((noinline)) void tiles(const Block& block, int64_t first, int64_t end) {
  for (; first < end; first += ROWS) {
    Floats sums[ROWS][WIDTH] = {};
    const float* a[ROWS];
    UNROLLED for (int i = 0; i < ROWS; ++i) a[i] = block.a + least(first + i, end - 1) * block.row_stride;
    const Floats *b = block.panel, *stop = b + block.inner * WIDTH;
    int64_t along = 0;
    do {
      UNROLLED for (int i = 0; i < ROWS; ++i) {
        Floats factor = splat(a[i][along]);
        UNROLLED for (int j = 0; j < WIDTH; ++j) sums[i][j] += factor * b[j];
      }
      along += block.inner_stride;
    } while ((b += WIDTH) < stop);
    const Block copy = block;
    UNROLLED for (int i = 0; i < ROWS; ++i) {
      if (first + i >= end) break;
      float *c = copy.c + (first + i) * copy.c_stride, *last = c + (WIDTH - 1) * LANES;
      if (copy.add) {
        UNROLLED for (int j = 0; j < WIDTH - 1; ++j) sums[i][j] += load(c + j * LANES);
        sums[i][WIDTH - 1] += load(last, copy.last_lanes);
      }
      UNROLLED for (int j = 0; j < WIDTH - 1; ++j) store(sums[i][j], c + j * LANES);
      store(sums[i][WIDTH - 1], last, copy.last_lanes);
    }
  }
}

template <int WIDTH>
INLINE void multiply(const Block& block, int64_t rows, int width) {
  if constexpr (WIDTH > 1)
    if (width < WIDTH) return multiply<WIDTH - 1>(block, rows, width);
  constexpr int TALL = WIDTH == WIDEST ? 6 : 8;
  int64_t rest = rows % TALL;
  if (rest == 2 && TALL == 6 && rows > TALL) rest = 8;
  else if (rest > 4) rest = 0;
  tiles<TALL, WIDTH>(block, 0, rows - rest);
  if (rest) tiles<4, WIDTH>(block, rows - rest, rows);
}

// Up to LANES x LANES elements, from columns that are contiguous.
INLINE void pack_transposed(const float* b, int64_t stride, int rows, int lanes, Floats* panel, int width) {
  Floats square[LANES];
  UNROLLED for (int j = 0; j < LANES; ++j) square[j] = load(b + least(j, lanes - 1) * stride, rows);
  transpose_square(square);
  UNROLLED for (int k = 0; k < LANES; ++k) panel[k * width] = square[k];
}

static __attribute__((noinline)) void pack(const float* from, const Matrix b, int inner, int columns, Floats* panel) {
  const int width = (columns + LANES - 1) / LANES;
  if (b.column_stride == 1) {
    for (int k = 0; k < inner; ++k, from += b.row_stride) {
      for (int j = 0; j < width - 1; ++j) *panel++ = load(from + j * LANES);
      *panel++ = load(from + (width - 1) * LANES, columns - (width - 1) * LANES);
    }
    return;
  }
  for (int j = 0; j < width; ++j, from += LANES * b.column_stride) {
    const int lanes = least(LANES, columns - j * LANES);
    if (b.row_stride == 1)
      for (int k = 0; k < inner; k += LANES)
        pack_transposed(from + k, b.column_stride, least(LANES, inner - k), lanes, panel + k * width + j, width);
    else
      for (int k = 0; k < inner; ++k) panel[k * width + j] = load(from + k * b.row_stride, lanes, b.column_stride);
  }
}

// The size of equal parts of `total` that are no larger than `most`.
INLINE int even_part(uint32_t total, uint32_t most) {
  if (total <= most) return total;
  uint32_t parts = (total + most - 1) / most;
  return (total + parts - 1) / parts;
}

struct Range {
  int64_t first, end;
};

// Some rows and columns of one product. Sums are cut at multiples of `deepest`, whichever those are.
static void product(const float* left, const Matrix& a, const float* right, const Matrix& b, float* c, int64_t c_stride,
                    Range rows, int64_t inner, Range columns, int widest, int deepest) {
  Floats panel[PANEL_VECTORS + LANES * WIDEST];
  // Every panel meets all of a's rows. Many rows go in bands, each copied to lie in the second-level cache.
  const int64_t count = rows.end - rows.first, row_vectors = (deepest + LANES - 1) / LANES;
  const bool has_bands = columns.end - columns.first >= BANDED_COLUMNS && count * row_vectors > BAND_VECTORS;
  const int64_t tallest = has_bands ? (even_part(count, BAND_VECTORS / row_vectors) + 5) / 6 * 6 : count;
  static thread_local std::vector<Floats> band;
  if (has_bands) band.resize(std::max<size_t>(band.size(), (tallest + LANES) * row_vectors));
  for (int64_t i = rows.first; i < rows.end; i += tallest) {
    for (int64_t k = 0; k < inner; k += deepest) {
      const int64_t height = least(tallest, rows.end - i), depth = least(deepest, inner - k);
      Block block = {left + i * a.row_stride + k * a.column_stride, a.row_stride, a.column_stride, depth, panel};
      if (has_bands) {
        pack(block.a, a, height, depth, band.data());
        block = {(const float*)band.data(), (depth + LANES - 1) / LANES * LANES, 1, depth, panel};
      }
      for (int64_t j = columns.first; j < columns.end; j += widest * LANES) {
        const int taken = least(widest * LANES, columns.end - j), width = (taken + LANES - 1) / LANES;
        pack(right + k * b.row_stride + j * b.column_stride, b, depth, taken, panel);
        block.c = c + i * c_stride + j, block.c_stride = c_stride;
        block.last_lanes = taken - (width - 1) * LANES, block.add = k > 0;
        multiply<WIDEST>(block, height, width);
      }
    }
  }
}

extern "C" void ogive_gemm(Team& team, int64_t batch, int64_t rows, int64_t inner, int64_t columns, const Matrix& a,
                           const Matrix& b, float* c) {
  const int widest = even_part((columns + LANES - 1) / LANES, WIDEST);
  const int deepest = even_part(inner, PANEL_VECTORS / widest);
  const auto some = [&](Range products, Range some_rows, Range some_columns) {
    for (int64_t n = products.first; n < products.end; ++n)
      product(a.data + n * a.batch_stride, a, b.data + n * b.batch_stride, b, c + n * rows * columns, columns,
              some_rows, inner, some_columns, widest, deepest);
    return false;
  };
  const Range all = {0, batch}, all_rows = {0, rows}, all_columns = {0, columns};
  if (team.size == 1 || batch * rows * inner * columns < WORTH_SHARING) some(all, all_rows, all_columns);
  else if (batch % team.size == 0 || batch >= 8 * team.size)
    in_parts(team, batch, 1, [&](int64_t first, int64_t end) { return some({first, end}, all_rows, all_columns); });
  else if (rows >= columns)
    in_parts(team, rows, 2, [&](int64_t first, int64_t end) { return some(all, {first, end}, all_columns); });
  else
    in_parts(team, columns, widest * LANES, [&](int64_t first, int64_t end) { return some(all, all_rows, {first, end}); });
}

static thread_local std::chrono::duration<double> gemm_time;

extern "C" void ogive_timed_gemm(Team& team, int64_t batch, int64_t rows, int64_t inner, int64_t columns,
                                 const Matrix& a, const Matrix& b, float* c) {
  const auto start = std::chrono::steady_clock::now();
  ogive_gemm(team, batch, rows, inner, columns, a, b, c);
  gemm_time += std::chrono::steady_clock::now() - start;
}

extern "C" double ogive_take_gemm_seconds() { return std::exchange(gemm_time, {}).count(); }

}  // namespace ogive::compiled
