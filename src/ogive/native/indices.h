// Vectors of 64-bit integers, and loads at the positions that they hold.
#pragma once
#include "simd.h"

namespace ogive::compiled {

typedef int64_t HalfLongs __attribute__((vector_size(4 * LANES)));

// As many lanes as Floats, in two registers.
struct Longs {
  HalfLongs low, high;
};

#define EVEN_LANES(lane) (2 * lane)

INLINE Mask narrowed(HalfLongs low, HalfLongs high) { return SHUFFLE((Ints)low, (Ints)high, EVEN_LANES); }
INLINE Longs joined(Ints lower_bits, Ints upper_bits) {
  return {(HalfLongs)SHUFFLE(lower_bits, upper_bits, ZIP_LOW), (HalfLongs)SHUFFLE(lower_bits, upper_bits, ZIP_HIGH)};
}

#define ARITHMETIC(op) INLINE Longs operator op(Longs a, Longs b) { return {a.low op b.low, a.high op b.high}; }
#define COMPARISON(op) INLINE Mask operator op(Longs a, Longs b) { return narrowed(a.low op b.low, a.high op b.high); }
ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(&) ARITHMETIC(|) ARITHMETIC(^) ARITHMETIC(>>)
COMPARISON(<) COMPARISON(<=) COMPARISON(==) COMPARISON(!=)

INLINE Longs longs(int64_t x) { return {HalfLongs{} + x, HalfLongs{} + x}; }
INLINE Longs ramp(int64_t first, int64_t step) { return longs(first) + joined(lane_numbers(), Ints{}) * longs(step); }

INLINE Longs choose(Mask condition, Longs a, Longs b) { return b ^ ((a ^ b) & joined(condition, condition)); }
INLINE Longs wrapped(Longs index, int64_t size) { return index + (index >> longs(63) & longs(size)); }
INLINE int64_t& lane_of(Longs& x, int lane) { return ((int64_t*)&x)[lane]; }

INLINE bool outside(Longs index, int lanes, int64_t size) {
  return __builtin_expect(any(first_lanes(lanes, (index | (longs(size - 1) - index)) < longs(0), Mask{})), 0);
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
  Longs all;
  int lanes, in_first;
  int64_t first, last;  // each run's position, less its lane
  bool are_runs;
};

INLINE Positions positions(Longs all, int lanes) {
  Longs starts = all - ramp(0, 1), spilled = starts;
  const int64_t first = starts.low[0], last = lane_of(spilled, lanes - 1);
  const unsigned used = (1 << lanes) - 1;
  const int in_first = __builtin_ctz(~(lane_bits(starts == longs(first)) & used));
  return {all, lanes, in_first, first, last, (~lane_bits(starts == longs(last)) & used) >> in_first == 0};
}

static __attribute__((noinline, unused)) Floats gather_lanes(const float* from, HalfLongs low, HalfLongs high, int lanes) {
  Longs at = {low, high};
  Floats x = {};
  for (int lane = 0; lane < lanes; ++lane) x[lane] = from[lane_of(at, lane)];
  return x;
}

INLINE Floats gather(const float* from, const Positions& at) {
#if defined(OGIVE_AVX512)
  const int first = (1 << at.in_first) - 1, rest = (1 << at.lanes) - 1 - first;
  if (at.are_runs) return __builtin_ia32_loadups512_mask(from + at.last, load(from + at.first, at.in_first), rest);
#else
  if (at.in_first == at.lanes) return load(from + at.first, at.lanes);
#endif
  return gather_lanes(from, at.all.low, at.all.high, at.lanes);
}

}  // namespace ogive::compiled
