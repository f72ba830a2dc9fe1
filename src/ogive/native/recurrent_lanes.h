// Vector building blocks of the recurrent kernel: activations, transposes and a small matrix product.
#pragma once
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace ogive::recurrent {

#if defined(__AVX512F__)
constexpr int Lanes = 16, Accumulators = 24;
#elif defined(__AVX__)
constexpr int Lanes = 8, Accumulators = 12;
#elif defined(__aarch64__)
constexpr int Lanes = 4, Accumulators = 20;
#else
constexpr int Lanes = 4, Accumulators = 10;
#endif

typedef float Vec __attribute__((vector_size(4 * Lanes), may_alias));
typedef float Loose __attribute__((vector_size(4 * Lanes), may_alias, aligned(4)));  // in the caller's memory
using Index = std::ptrdiff_t;

#define OGIVE_RECURRENT_INLINE inline __attribute__((always_inline))

constexpr Index least(Index a, Index b) { return a < b ? a : b; }
constexpr int pieces(int total, int size) { return (total + size - 1) / size; }

// Gradients that fade over many steps become denormal, which is slow. The setting is per thread, so it is restored.
class FlushDenormals {
#if defined(__x86_64__)
  unsigned saved = __builtin_ia32_stmxcsr();

 public:
  FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#elif defined(__aarch64__)
  std::uint64_t saved;

 public:
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved));
    asm volatile("msr fpcr, %0" : : "r"(saved | 1 << 24));
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved)); }
#endif
};

// A minimax rational fit on [-8.5, 8.5], whose own error is below float rounding. NaN passes through.
OGIVE_RECURRENT_INLINE Vec tanh(Vec x) {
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

OGIVE_RECURRENT_INLINE Vec sigmoid(Vec x) { return 0.5f * tanh(0.5f * x) + 0.5f; }

// Alternates the lanes of a and b, starting at lane `From` of each.
template <int From, int... L>
OGIVE_RECURRENT_INLINE Vec interleave(Vec a, Vec b, std::integer_sequence<int, L...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (From + L / 2 + L % 2 * Lanes)...);
#else
  using Picks = int __attribute__((vector_size(4 * Lanes)));
  return __builtin_shuffle(a, b, Picks{(From + L / 2 + L % 2 * Lanes)...});
#endif
}

// to[c][r] = from[r][c]. Strides are in floats.
__attribute__((noinline)) inline void transpose(const float* from, Index from_stride, float* to, Index to_stride,
                                                Index rows, Index columns) {
  constexpr auto lanes = std::make_integer_sequence<int, Lanes>{};
  if (rows < Lanes || columns < Lanes) {
    for (Index r = 0; r < rows; ++r)
      for (Index c = 0; c < columns; ++c) to[c * to_stride + r] = from[r * from_stride + c];
    return;
  }
  for (Index top = 0; top < rows; top += Lanes)
    for (Index left = 0; left < columns; left += Lanes) {
      const Index r = least(top, rows - Lanes), c = least(left, columns - Lanes);  // the last tiles overlap
      Vec tile[Lanes], mixed[Lanes];
#pragma GCC unroll 16
      for (int i = 0; i < Lanes; ++i) std::memcpy(&tile[i], from + (r + i) * from_stride + c, sizeof(Vec));
#pragma GCC unroll 4
      for (int round = 1; round < Lanes; round *= 2) {
#pragma GCC unroll 8
        for (int i = 0; i < Lanes / 2; ++i) {
          mixed[2 * i] = interleave<0>(tile[i], tile[i + Lanes / 2], lanes);
          mixed[2 * i + 1] = interleave<Lanes / 2>(tile[i], tile[i + Lanes / 2], lanes);
        }
#pragma GCC unroll 16
        for (int i = 0; i < Lanes; ++i) tile[i] = mixed[i];
      }
#pragma GCC unroll 16
      for (int i = 0; i < Lanes; ++i) std::memcpy(to + (c + i) * to_stride + r, &tile[i], sizeof(Vec));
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
OGIVE_RECURRENT_INLINE void multiply(const float* a, Index stride, Index depth, const Vec* b, const float* bias,
                                     Vec* out) {
  constexpr int C = least(Columns - Left, Accumulators > 12 ? 4 : 2);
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
