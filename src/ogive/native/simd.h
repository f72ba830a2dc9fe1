// Vectors as wide as the machine's, through the extensions that GCC and Clang share. A `lanes` argument says how
// many leading lanes are in use; the others are never read from or written to memory.
#pragma once
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

#if defined(__AVX512F__) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define OGIVE_AVX512
#define EACH_LANE(F) \
  F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7), F(8), F(9), F(10), F(11), F(12), F(13), F(14), F(15)
#elif defined(__AVX2__)
#define OGIVE_AVX2
#define EACH_LANE(F) F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7)
#else
#define EACH_LANE(F) F(0), F(1), F(2), F(3)
#endif

#ifdef __clang__
#define SHUFFLE(a, b, F) __builtin_shufflevector(a, b, EACH_LANE(F))
#else
#define SHUFFLE(a, b, F) __builtin_shuffle(a, b, Ints{EACH_LANE(F)})
#endif

#define EVEN_LANES(lane) (2 * lane)
#define ODD_LANES(lane) (2 * lane + 1)
#define ZIP_LOW(lane) (lane / 2 + lane % 2 * LANES)
#define ZIP_HIGH(lane) (ZIP_LOW(lane) + LANES / 2)

namespace ogive::compiled {

#define LANE_NUMBER(lane) lane
constexpr int LANE_NUMBERS[] = {EACH_LANE(LANE_NUMBER)};
constexpr int LANES = sizeof LANE_NUMBERS / sizeof(int);

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));
typedef char Bytes __attribute__((vector_size(LANES)));
typedef Ints Mask;  // -1 for true, 0 for false

constexpr int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE Ints lane_numbers() { return Ints{EACH_LANE(LANE_NUMBER)}; }
INLINE Floats splat(float x) { return x - Floats{}; }
INLINE Mask splat(bool x) { return Mask{} - int(x); }

template <int64_t SIZE>
INLINE int lanes_from(int64_t start) {
  if (SIZE % LANES == 0) return LANES;
  if (SIZE < LANES) return SIZE;
  return SIZE - start < LANES ? SIZE - start : LANES;
}

template <class Vector>
INLINE Vector first_lanes(int lanes, Vector chosen, Vector other) {
  return lane_numbers() < lanes ? chosen : other;
}

template <class Vector>
INLINE Vector choose(Mask condition, Vector chosen, Vector other) {
  return condition ? chosen : other;
}

INLINE Floats load(const float* from, int lanes, int64_t stride) {
  Floats x = {};
  UNROLLED for (int lane = 0; lane < lanes; ++lane) x[lane] = from[lane * stride];
  return x;
}

INLINE Mask load(const bool* from, int lanes, int64_t stride) {
  Mask x = {};
  for (int lane = 0; lane < lanes; ++lane) x[lane] = -from[lane * stride];
  return x;
}

template <class Vector, class Element>
INLINE void store(Vector x, Element* to, int lanes, int64_t stride) {
  UNROLLED for (int lane = 0; lane < lanes; ++lane) to[lane * stride] = x[lane];
}

#ifdef OGIVE_AVX512
#define IS_FULL(lanes) (__builtin_constant_p(lanes) && lanes == LANES)  // a mask costs less than a branch
#else
#define IS_FULL(lanes) (lanes == LANES)
#endif

INLINE Floats load(const float* from, int lanes = LANES) {
  Floats x;
  if (IS_FULL(lanes)) return __builtin_memcpy(&x, from, sizeof x), x;
#if defined(OGIVE_AVX512)
  return __builtin_ia32_loadups512_mask(from, Floats{}, (1 << lanes) - 1);
#elif defined(OGIVE_AVX2)
  if (__builtin_constant_p(lanes) && lanes <= 4) {  // in the pieces that `store` writes, or it would wait for them
    typedef double Pairs __attribute__((vector_size(32)));
    double low = 0, high = 0;
    if (lanes & 6) __builtin_memcpy(&low, from, 8);
    if (lanes & 4) __builtin_memcpy(&high, from + 2, 8);
    x = (Floats)Pairs{low, high, 0, 0};
    if (lanes & 1) x[lanes - 1] = from[lanes - 1];
    return x;
  }
  return __builtin_ia32_maskloadps256((const Floats*)from, lane_numbers() < lanes);
#else
  return load(from, lanes, 1);
#endif
}

INLINE void store(Floats x, float* to, int lanes = LANES) {
  if (IS_FULL(lanes)) return (void)__builtin_memcpy(to, &x, sizeof x);
#if defined(OGIVE_AVX512)
  __builtin_ia32_storeups512_mask(to, x, (1 << lanes) - 1);
#elif defined(OGIVE_AVX2)  // on AMD's processors, a masked store takes as long as a dozen plain ones
  typedef float Half __attribute__((vector_size(16)));
  Half rest = {x[0], x[1], x[2], x[3]};
  if (lanes & 4) __builtin_memcpy(to, &rest, 16), rest = Half{x[4], x[5], x[6], x[7]}, to += 4;
  if (lanes & 2) __builtin_memcpy(to, &rest, 8), rest = Half{rest[2], rest[3], rest[2], rest[3]}, to += 2;
  if (lanes & 1) *to = rest[0];
#else
  store(x, to, lanes, 1);
#endif
}

INLINE Mask load(const bool* from, int lanes) {
#if defined(OGIVE_AVX512) && !defined(__clang__)
  Bytes x = __builtin_ia32_loaddquqi128_mask((const char*)from, Bytes{}, (1 << lanes) - 1);
  return -__builtin_ia32_pmovzxbd512_mask(x, Ints{}, -1);
#else
  Bytes x;
  if (lanes < LANES) return load(from, lanes, 1);
  __builtin_memcpy(&x, from, sizeof x);
  return -__builtin_convertvector(x, Mask);
#endif
}

INLINE void store(Mask x, bool* to, int lanes) {
#ifdef OGIVE_AVX512
  __builtin_ia32_pmovdb512mem_mask((Bytes*)to, -x, (1 << lanes) - 1);
#else
  Bytes bytes = __builtin_convertvector(-x, Bytes);
  if (lanes < LANES) return store(x, to, lanes, 1);
  __builtin_memcpy(to, &bytes, sizeof bytes);
#endif
}

#define PARTNER(lane) (lane ^ DISTANCE)
template <int DISTANCE = LANES / 2, class Vector, class Combine>
INLINE auto across_lanes(Vector x, Combine combine) {
  if constexpr (DISTANCE == 0) return +x[0];
  else return across_lanes<DISTANCE / 2>(combine(x, SHUFFLE(x, x, PARTNER)), combine);
}

// Lane i of the result is across_lanes(rows[i]).
template <int COUNT = LANES, class Vector, class Combine>
INLINE Vector across_each(const Vector* rows, Combine combine) {
  if constexpr (COUNT == 1) return rows[0];
  else {
    Vector a = across_each<COUNT / 2>(rows, combine), b = across_each<COUNT / 2>(rows + COUNT / 2, combine);
    return combine(SHUFFLE(a, b, EVEN_LANES), SHUFFLE(a, b, ODD_LANES));
  }
}

INLINE void transpose_square(Floats (&square)[LANES]) {
  Floats zipped[LANES];
  UNROLLED for (int round = 1; round < LANES; round *= 2) {
    UNROLLED for (int j = 0; j < LANES / 2; ++j) {
      zipped[2 * j] = SHUFFLE(square[j], square[j + LANES / 2], ZIP_LOW);
      zipped[2 * j + 1] = SHUFFLE(square[j], square[j + LANES / 2], ZIP_HIGH);
    }
    UNROLLED for (int j = 0; j < LANES; ++j) square[j] = zipped[j];
  }
}

INLINE unsigned lane_bits(Mask x) {
#if defined(OGIVE_AVX512)
  return __builtin_ia32_cmpd512_mask(x, Ints{}, 4, -1);
#elif defined(OGIVE_AVX2)
  return __builtin_ia32_movmskps256((Floats)x);
#else
  return (x[0] & 1) | (x[1] & 2) | (x[2] & 4) | (x[3] & 8);
#endif
}

INLINE bool any(Mask x) { return lane_bits(x); }

// Denormal numbers are many times slower than others, and decaying moments and fading gradients are full of them.
// The setting is per thread, so it is restored.
struct FlushDenormals {
#if defined(__x86_64__)
  const unsigned saved = __builtin_ia32_stmxcsr();
  FlushDenormals() { __builtin_ia32_ldmxcsr(saved | 0x8040); }
  ~FlushDenormals() { __builtin_ia32_ldmxcsr(saved); }
#elif defined(__aarch64__)
  uint64_t saved;
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved));
    asm volatile("msr fpcr, %0" ::"r"(saved | 1 << 24) : "memory");
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" ::"r"(saved) : "memory"); }
#endif
};

}  // namespace ogive::compiled
