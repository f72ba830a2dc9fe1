// Vector building blocks of the recurrent kernel: activations, transposes and a small matrix product.
#pragma once
#include <cstring>

#include "simd.h"

namespace ogive::recurrent {
using namespace compiled;

#if defined(__aarch64__)
constexpr int Accumulators = 20;
#else
constexpr int Accumulators = LANES == 16 ? 24 : LANES == 8 ? 12 : 10;
#endif

typedef float Vec __attribute__((vector_size(4 * LANES), may_alias));
typedef float Loose __attribute__((vector_size(4 * LANES), may_alias, aligned(4)));  // in the caller's memory
using Index = int64_t;

constexpr int pieces(int total, int size) { return (total + size - 1) / size; }

// A minimax rational fit on [-8.5, 8.5], whose own error is below float rounding. NaN passes through.
INLINE Vec tanh(Vec x) {
  const Vec edge = Vec{} + 8.5f;
#if defined(__AVX__)  // GCC would compare and blend
  asm("vminps %2, %1, %0" : "=v"(x) : "v"(edge), "v"(x));
  asm("vmaxps %2, %1, %0" : "=v"(x) : "v"(-edge), "v"(x));
#else
  x = edge < x ? edge : x;
  x = -edge > x ? -edge : x;
#endif
  const Vec u = x * x;
  const Vec above = (((1.43330286e-8f * u + 2.12993878e-5f) * u + 3.53707877e-3f) * u + 0.1341585965f) * u + 1.f;
  const Vec below = (((8.17189009e-7f * u + 3.35377273e-4f) * u + 2.60344919e-2f) * u + 0.4674918590f) * u + 1.f;
  return x * above / below;
}

INLINE Vec sigmoid(Vec x) { return 0.5f * tanh(0.5f * x) + 0.5f; }

// to[c][r] = from[r][c]. Strides are in floats.
static __attribute__((noinline)) void transpose(const float* from, Index from_stride, float* to, Index to_stride,
                                                Index rows, Index columns) {
  if (rows < LANES || columns < LANES) {
    for (Index r = 0; r < rows; ++r)
      for (Index c = 0; c < columns; ++c) to[c * to_stride + r] = from[r * from_stride + c];
    return;
  }
  for (Index top = 0; top < rows; top += LANES)
    for (Index left = 0; left < columns; left += LANES) {
      const Index r = least(top, rows - LANES), c = least(left, columns - LANES);  // the last tiles overlap
      Floats tile[LANES];
      UNROLLED for (int i = 0; i < LANES; ++i) tile[i] = *(const Loose*)(from + (r + i) * from_stride + c);
      transpose_square(tile);
      UNROLLED for (int i = 0; i < LANES; ++i) *(Loose*)(to + (c + i) * to_stride + r) = tile[i];
    }
}

// The part of `multiply` that fits in registers: R rows by C vectors.
template <int R, int C, int Columns, int RowStride, bool Add>
__attribute__((noinline)) void multiply_tile(const float* a, Index stride, Index depth, const Vec* b, const float* bias,
                                             Vec* out) {
  Vec sums[R][C];
#pragma GCC unroll 24
  for (int i = 0; i < R * C; ++i) sums[i / C][i % C] = Add ? Vec{} : bias[i / C] - Vec{};
  for (Index k = 0; k < depth; ++k, a += stride, b += Columns) {
#pragma GCC unroll 24
    for (int i = 0; i < R * C; ++i) sums[i / C][i % C] += a[i / C * RowStride] * b[i % C];
  }
#pragma GCC unroll 24
  for (int i = 0; i < R * C; ++i) {
    Vec& cell = out[i / C * Columns + i % C];
    cell = Add ? cell + sums[i / C][i % C] : sums[i / C][i % C];
  }
}

// out[r][c] = (Add ? out[r][c] : bias[r]) + the sum over k < depth of a[r * RowStride + k * stride] * b[k][c],
// where b and out have `Columns` vectors to a row.
template <int Rows, int Columns, int RowStride, bool Add, int Left = 0>
INLINE void multiply(const float* a, Index stride, Index depth, const Vec* b, const float* bias,
                                     Vec* out) {
  constexpr int C = least(Columns - Left, Rows == 1 ? 8 : Accumulators > 12 ? 4 : 2);  // enough sums to hide latency
  constexpr int R = pieces(Rows, pieces(Rows, least(Accumulators / C, 16)));
  constexpr int Whole = Rows / R * R;
  for (int c = Left; c + C <= Columns; c += C) {
    for (int r = 0; r < Whole; r += R)
      multiply_tile<R, C, Columns, RowStride, Add>(a + r * RowStride, stride, depth, b + c, Add ? bias : bias + r,
                                                   out + r * Columns + c);
    if constexpr (Whole < Rows)
      multiply_tile<Rows - Whole, C, Columns, RowStride, Add>(a + Whole * RowStride, stride, depth, b + c,
                                                              Add ? bias : bias + Whole, out + Whole * Columns + c);
  }
  if constexpr (constexpr int Rest = (Columns - Left) % C; Rest > 0)
    multiply<Rows, Columns, RowStride, Add, Columns - Rest>(a, stride, depth, b, bias, out);
}

}  // namespace ogive::recurrent
