// Vectors of 64-bit integers, and loads at the positions that they hold.
#pragma once
#include "simd.h"

namespace ogive::compiled {

typedef long long HalfLongs __attribute__((vector_size(4 * LANES)));

// As many lanes as Floats, in two registers.
struct Longs {
  HalfLongs low, high;
};

INLINE Longs joined(Ints lower_bits, Ints upper_bits) {
  return {(HalfLongs)SHUFFLE(lower_bits, upper_bits, ZIP_LOW), (HalfLongs)SHUFFLE(lower_bits, upper_bits, ZIP_HIGH)};
}

#define ARITHMETIC(op) INLINE Longs operator op(Longs a, Longs b) { return {a.low op b.low, a.high op b.high}; }
#if defined(OGIVE_AVX512) && defined(__AVX512DQ__)
#define COMPARISON(op, code)                                                                                 \
  INLINE Mask operator op(Longs a, Longs b) {                                                                \
    return __builtin_ia32_cvtmask2d512(__builtin_ia32_kunpckhi(__builtin_ia32_cmpq512_mask(a.high, b.high, code, -1), \
                                                               __builtin_ia32_cmpq512_mask(a.low, b.low, code, -1))); \
  }
#else
#define COMPARISON(op, code) \
  INLINE Mask operator op(Longs a, Longs b) { \
    return SHUFFLE((Ints)(a.low op b.low), (Ints)(a.high op b.high), EVEN_LANES); \
  }
#endif
ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^) ARITHMETIC(>>)
COMPARISON(==, 0) COMPARISON(<, 1) COMPARISON(<=, 2) COMPARISON(!=, 4)

INLINE Longs longs(int64_t x) { return {HalfLongs{} + x, HalfLongs{} + x}; }
INLINE Longs ramp(int64_t first, int64_t step) { return longs(first) + joined(lane_numbers(), Ints{}) * longs(step); }

INLINE Longs choose(Mask condition, Longs a, Longs b) { return b ^ ((a ^ b) & joined(condition, condition)); }
INLINE int64_t& lane_of(Longs& x, int lane) { return ((int64_t*)&x)[lane]; }

// A bit for each lane in which x, read as unsigned, is at least `bound`.
INLINE unsigned lanes_reaching(Longs x, int64_t bound) {
#if defined(OGIVE_AVX512)
  return __builtin_ia32_ucmpq512_mask(x.low, longs(bound).low, 5, -1) |
         __builtin_ia32_ucmpq512_mask(x.high, longs(bound).low, 5, -1) << 8;
#else
  return lane_bits((x | (longs(bound - 1) - x)) < longs(0));
#endif
}

// Adds `shift` to negative indices, and tells whether any is then out of range.
INLINE bool wrap(Longs& index, int lanes, int64_t size, int64_t shift) {
  const unsigned used = (1 << lanes) - 1;
  if (__builtin_expect(!(lanes_reaching(index, size) & used), 1)) return false;
  index = index + (index >> longs(63) & longs(shift));
  return lanes_reaching(index, size) & used;
}

INLINE Longs load(const int64_t* from, int lanes) {
  const int low = 2 * lanes < LANES ? 2 * lanes : LANES;
  return {(HalfLongs)load((const float*)from, low), (HalfLongs)load((const float*)from + LANES, 2 * lanes - low)};
}

INLINE void store(Longs x, int64_t* to, int lanes) {
  const int low = 2 * lanes < LANES ? 2 * lanes : LANES;
  store((Floats)x.low, (float*)to, low);
  store((Floats)x.high, (float*)to + LANES, 2 * lanes - low);
}

INLINE void store(Longs x, int64_t* to, int lanes, int64_t stride) {
  for (int lane = 0; lane < lanes; ++lane) to[lane * stride] = lane_of(x, lane);
}

// Gather instructions are slow on many processors, and the positions in a window mostly follow one another. Where
// they form at most two runs, two plain loads fetch them.
struct Positions {
  int64_t each[LANES];
  int lanes, in_first;
  bool are_runs;

  __attribute__((always_inline)) Positions(Longs all, int lanes) : lanes(lanes) {
    __builtin_memcpy(each, &all.low, sizeof all.low);
    __builtin_memcpy(each + LANES / 2, &all.high, sizeof all.high);
    in_first = __builtin_ctz(lanes_reaching(all - ramp(each[0], 1), 1) | 1 << lanes);
    are_runs = (lanes_reaching(all - ramp(second(), 1), 1) & ((1 << lanes) - 1)) >> in_first == 0;
  }

  int64_t second() const { return each[lanes - 1] - (lanes - 1); }  // where the second run would have lane 0
};

INLINE Floats gather(const float* from, const Positions& at) {
#if defined(OGIVE_AVX512)
  const int rest = (1 << at.lanes) - (1 << at.in_first);
  if (at.are_runs)
    return __builtin_ia32_loadups512_mask(from + at.second(), load(from + at.each[0], at.in_first), rest);
#else
  if (at.in_first == at.lanes) return load(from + at.each[0], at.lanes);
#endif
  Floats x = {};
  for (int lane = 0; lane < at.lanes; ++lane) x[lane] = from[at.each[lane]];
  return x;
}

static __attribute__((noinline, unused)) Floats load_lanes(const float* from, int64_t first, int64_t size,
                                                           int64_t shift, unsigned wanted, Floats x, bool& failed) {
  for (; wanted; wanted &= wanted - 1) {
    const int lane = __builtin_ctz(wanted);
    const int64_t at = first + lane < 0 ? first + lane + shift : first + lane;
    if (uint64_t(at) < uint64_t(size)) x[lane] = from[at];
    else failed = true;
  }
  return x;
}

// from[first + lane] where `wanted`, and `other` elsewhere. Only the wanted positions need be below `size`.
INLINE Floats load_where(Mask wanted, const float* from, int64_t first, int64_t size, int64_t shift, float other,
                         int lanes, bool& failed) {
  if (__builtin_expect(first >= 0 && first <= size - LANES, 1)) return wanted ? load(from + first) : splat(other);
  return load_lanes(from, first, size, shift, lane_bits(wanted) & ((1 << lanes) - 1), splat(other), failed);
}

}  // namespace ogive::compiled
