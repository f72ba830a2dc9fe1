// Elementwise functions. Vector forms are accurate to a few units in the last place, and pass on NaN and infinity.
// The polynomials are those of Cephes (log, tanh), SLEEF (exp, sin) and XLA (erf).
#pragma once
#include "indices.h"

namespace ogive::compiled::math {

#define SCALAR(name, builtin)                                                          \
  INLINE float name(float x) { return __builtin_##builtin##f(x); }                     \
  INLINE double name(double x) { return __builtin_##builtin(x); }
#define LIBM(name) SCALAR(name, name)
#define LIBM2(name)                                                                    \
  INLINE float name(float x, float y) { return __builtin_##name##f(x, y); }            \
  INLINE double name(double x, double y) { return __builtin_##name(x, y); }
SCALAR(abs, fabs)
LIBM(sqrt) LIBM(exp) LIBM(expm1) LIBM(log) LIBM(log1p) LIBM(sin) LIBM(cos) LIBM(tanh) LIBM(erf) LIBM(floor) LIBM(ceil)
LIBM(trunc) LIBM(rint) LIBM(tan) LIBM(asin) LIBM(acos) LIBM(atan) LIBM(sinh) LIBM(cosh) LIBM(asinh) LIBM(acosh)
LIBM(atanh) LIBM(erfc) LIBM(lgamma) LIBM2(pow) LIBM2(fmod) LIBM2(atan2) LIBM2(hypot)

constexpr float INFINITE = __builtin_inff();

template <class T> INLINE T abs(T x) { return x < 0 ? -x : x; }
template <class T> INLINE T maximum(T a, T b) { return b != b ? b : a < b ? b : a; }
template <class T> INLINE T minimum(T a, T b) { return b != b ? b : a > b ? b : a; }

INLINE Longs maximum(Longs a, Longs b) { return {maximum(a.low, b.low), maximum(a.high, b.high)}; }
INLINE Longs minimum(Longs a, Longs b) { return {minimum(a.low, b.low), minimum(a.high, b.high)}; }

INLINE Floats abs(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }
INLINE Floats with_sign(Floats size, Floats of) { return (Floats)((Bits)size | ((Bits)of & 0x80000000u)); }

INLINE Floats polynomial(Floats, Floats total) { return total; }
template <class... Rest>
INLINE Floats polynomial(Floats x, Floats total, float next, Rest... rest) {
  return polynomial(x, total * x + next, rest...);
}

INLINE Floats sqrt(Floats x) {
#if defined(OGIVE_AVX512)  // an estimate and a Newton step, which leave the slow divider free
  Floats inverse;
  asm("vrsqrt14ps %1, %0" : "=v"(inverse) : "v"(x));
  Floats root = x * inverse;
  x = ((x == 0) | (x == INFINITE)) ? x : root + (x - root * root) * (0.5f * inverse);
#elif defined(__AVX__)
  asm("vsqrtps %1, %0" : "=v"(x) : "v"(x));
#elif defined(__x86_64__)
  asm("sqrtps %1, %0" : "=x"(x) : "x"(x));
#elif defined(__aarch64__)
  asm("fsqrt %0.4s, %1.4s" : "=w"(x) : "w"(x));
#else
  for (int lane = 0; lane < LANES; ++lane) x[lane] = sqrt(x[lane]);
#endif
  return x;
}

INLINE Floats rint(Floats x) { return abs(x) < 0x1p23f ? with_sign(abs(x) + 0x1p23f - 0x1p23f, x) : x; }
INLINE Floats floor(Floats x) { return rint(x) > x ? rint(x) - 1 : rint(x); }
INLINE Floats ceil(Floats x) { return rint(x) < x ? rint(x) + 1 : rint(x); }
INLINE Floats trunc(Floats x) { return with_sign(floor(abs(x)), x); }

// Adding this rounds a small number to an integer, which then sits in the low bits.
constexpr float ROUNDER = 0x1.8p23f;

INLINE Floats expm1_near_zero(Floats x) {
  return x + x * x * polynomial(x, splat(1.98527618e-4f), 1.39304355e-3f, 8.33336078e-3f, 4.16664854e-2f,
                                1.66666672e-1f, 0.5f);
}

INLINE Floats exp(Floats x) {
#if defined(OGIVE_AVX2)
  x = __builtin_ia32_minps256(splat(89.f), __builtin_ia32_maxps256(splat(-104.f), x));
#else
  x = x < -104.f ? splat(-104.f) : x;
  x = x > 89.f ? splat(89.f) : x;
#endif
  Floats rounded = x * 1.44269504f + ROUNDER, n = rounded - ROUNDER;
  Floats y = 1 + expm1_near_zero(x - n * 0.693145751953125f - n * 1.42860677e-6f);
#if defined(OGIVE_AVX512)
  asm("vscalefps %2, %1, %0" : "=v"(y) : "v"(y), "v"(n));
  return y;
#else
  Ints power = (Ints)rounded - 0x4b400000, half = power >> 1;
  return y * (Floats)((half + 127) << 23) * (Floats)((power - half + 127) << 23);
#endif
}

template <class T> INLINE T sigmoid(T x) { return 1 / (1 + exp(-x)); }

#if defined(OGIVE_AVX512) && defined(__AVX512DQ__)
// Activations spend their time here. This takes fewer steps than exp, and loses digits only where it is near zero.
INLINE Floats sigmoid(Floats x) {
  Floats power = x * -1.44269504f, fraction, y;
  asm("vreduceps $1, %1, %0" : "=v"(fraction) : "v"(power));
  y = polynomial(fraction, splat(0.00186713048f), 0.00901702918f, 0.0557999142f, 0.24016445f, 0.693151312f, 1.f);
  asm("vscalefps %2, %1, %0" : "=v"(y) : "v"(y), "v"(power));
  return 1 / (1 + y);
}
#elif defined(OGIVE_AVX2)
// The same in a short chain of dependent steps, which is what bounds its speed here.
INLINE Floats sigmoid(Floats x) {
  Floats power = __builtin_ia32_minps256(splat(128.f), __builtin_ia32_maxps256(splat(-127.f), x * -1.44269504f));
  Floats whole = __builtin_ia32_roundps256(power, 9), f = power - whole, square = f * f;
  Floats y = square * (f * 0.00186713048f + 0.00901702918f) + (f * 0.0557999142f + 0.24016445f);
  return 1 / (1 + (y * square + (f * 0.693151312f + 1)) * (Floats)((Ints)(whole + (ROUNDER + 127)) << 23));
}
#endif

INLINE Floats expm1(Floats x) { return abs(x) < 0.35f ? expm1_near_zero(x) : exp(x) - 1; }

INLINE Floats log(Floats x) {
  Ints power = ((Ints)x - 0x3f3504f3) >> 23;
  Floats n = __builtin_convertvector(power, Floats), f = (Floats)((Ints)x - (power << 23)) - 1, square = f * f;
  Floats y = f * square * polynomial(f, splat(7.0376836292e-2f), -1.1514610310e-1f, 1.1676998740e-1f, -1.2420140846e-1f,
                                     1.4249322787e-1f, -1.6668057665e-1f, 2.0000714765e-1f, -2.4999993993e-1f,
                                     3.3333331174e-1f);
  y = f + (y - 2.12194440e-4f * n - 0.5f * square) + 0.693359375f * n;
  y = x < INFINITE ? y : x;
  y = x == 0 ? splat(-INFINITE) : y;
  return x < 0 ? splat(__builtin_nanf("")) : y;
}

INLINE Floats log1p(Floats x) {
  Floats sum = 1 + x, lost = x - (sum - 1);
  return log(sum) + (x < 1 ? lost * (1 - x) : Floats{});
}

template <class T> INLINE T softplus(T x) { return maximum<T>(x, 0) + log1p(exp(-abs(x))); }

// The logarithm is needed between 1 and 2 only, where one polynomial serves.
INLINE Floats softplus(Floats x) {
  Floats t = exp(-abs(x)), square = t * t;
  Floats high = (t * 0.00536472472f - 0.030065398f) * square + (t * 0.0792039021f - 0.137537495f);
  Floats low = (t * 0.191536306f - 0.248571576f) * square + (t * 0.333213219f - 0.499996479f);
  return (x > 0 ? x + t : t) + square * (high * (square * square) + low);
}

// The sine of x - turns * pi, negated where the low bit of `flip` is set.
INLINE Floats shifted_sine(Floats x, Floats turns, Bits flip) {
  x = x - turns * 3.140625f - turns * 9.670257568359375e-4f - turns * 6.2771141529083252e-7f - turns * 1.21542013e-10f;
  x = (Floats)((Bits)x ^ flip << 31);
  Floats square = x * x;
  return x + square * x * polynomial(square, splat(2.60831598e-6f), -1.98106907e-4f, 8.33307859e-3f, -1.66666597e-1f);
}

// Beyond this the reduction above loses digits, and the C library takes over.
constexpr float LARGEST_ANGLE = 12000;

static __attribute__((noinline, cold, unused)) Floats each_lane(Floats x, bool cosine) {
  for (int lane = 0; lane < LANES; ++lane) x[lane] = cosine ? cos(x[lane]) : sin(x[lane]);
  return x;
}

INLINE Floats sin(Floats x) {
  if (__builtin_expect(any(abs(x) > LARGEST_ANGLE), 0)) return each_lane(x, false);
  Floats rounded = x * 0.318309886f + ROUNDER;
  return shifted_sine(x, rounded - ROUNDER, (Bits)rounded);
}

INLINE Floats cos(Floats x) {
  if (__builtin_expect(any(abs(x) > LARGEST_ANGLE), 0)) return each_lane(x, true);
  Floats rounded = x * 0.318309886f + 0.5f + ROUNDER;
  return shifted_sine(x, rounded - ROUNDER - 0.5f, (Bits)rounded);
}

INLINE Floats tanh(Floats x) {
  Floats square = x * x;
  Floats small = x + x * square * polynomial(square, splat(-5.70498872745e-3f), 2.06390887954e-2f, -5.37397155531e-2f,
                                             1.33314422036e-1f, -3.33332819422e-1f);
  return abs(x) < 0.625f ? small : with_sign(1 - 2 / (exp(2 * abs(x)) + 1), x);
}

INLINE Floats erf(Floats x) {
  Floats square = x * x;
  Floats above = polynomial(square, splat(2.29050659e-4f), 3.40829101e-3f, 5.09556951e-2f, 0.185208322f, 1.12837914f);
  Floats below = polynomial(square, splat(-1.17916030e-7f), 2.35479665e-5f, 1.01796253e-3f, 1.40704702e-2f,
                            0.110985052f, 0.497469251f, 1.f);
  return square >= 14.0169f ? with_sign(splat(1.f), x) : x * above / below;
}

// Which lanes of first, first + step, ... are below zero.
INLINE Mask negative(int64_t first, int step) {
  return lane_numbers() * step + int(minimum<int64_t>(maximum<int64_t>(first, -(1 << 30)), 1 << 30)) < 0;
}

// Random numbers, as in randomness.py.
INLINE int64_t seed(int64_t key, int64_t draw) {
  uint64_t state = key + (draw + 1) * 0x9E3779B97F4A7C15ull;
  state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ull;
  state = (state ^ state >> 27) * 0x94D049BB133111EBull;
  return state ^ state >> 31;
}

template <class T>
INLINE T random_bits(uint64_t seed, T bits) {
  bits += uint32_t(seed);
  bits = (bits ^ bits >> 16) * 0x21F0AAADu + uint32_t(seed >> 32);
  bits = (bits ^ bits >> 15) * 0x735A2D97u;
  return (bits ^ bits >> 15) >> 8;
}

INLINE float uniform(int64_t seed, int64_t position) { return random_bits(seed, uint32_t(position)) * 0x1p-24f; }

INLINE Floats uniform(int64_t seed, int64_t first, int step) {
  Bits positions = (Bits)(lane_numbers() * step) + uint32_t(first);
  return __builtin_convertvector((Ints)random_bits(seed, positions), Floats) * 0x1p-24f;
}

}  // namespace ogive::compiled::math
