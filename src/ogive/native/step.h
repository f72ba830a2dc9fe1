// What surrounds a generated step: the loops over members and steps, and a few helpers that it calls.
#pragma once
#include "functions.h"
#include "matrix.h"

#define KERNEL static __attribute__((noinline)) bool

namespace ogive::compiled {

enum Status { DONE, BAD_INDEX, BAD_VALUE, TORCH_FAILED };
typedef int (*CallTorch)(int number, void** tensors);

struct Argument {
  char* first;
  int64_t step_stride, member_stride;
};

static Status step(char* const* arguments, char* arena, Team& team, Gemm gemm, CallTorch call_torch);

// Whether any of first, ..., first + span is not an index into `size` elements.
INLINE bool outside(int64_t first, int64_t span, int64_t size) {
  return __builtin_expect(uint64_t(first) >= uint64_t(size) || (span && first + span >= size), 0);
}

template <class T, int64_t OUTER, int64_t LENGTH, int64_t INNER>
static __attribute__((noinline)) void cumulative_sum(const T* __restrict values, T* __restrict sums) {
  for (int64_t outer = 0; outer < OUTER; ++outer, values += LENGTH * INNER, sums += LENGTH * INNER) {
    for (int64_t i = 0; i < INNER; ++i) sums[i] = values[i];
    for (int64_t row = INNER; row < LENGTH * INNER; row += INNER)
      for (int64_t i = row; i < row + INNER; ++i) sums[i] = sums[i - INNER] + values[i];
  }
}

// The leader of every team calls this with its own arena. Each takes the next member and runs all of that member's steps.
extern "C" int ogive_run(const Argument* table, int64_t count, int64_t steps, int64_t members, const int64_t* chosen,
                         int64_t* next_member, char* arena, Team* team, Gemm gemm, CallTorch call_torch) {
  [[maybe_unused]] FlushDenormals flush;
  char** arguments = (char**)__builtin_alloca((count + 1) * sizeof(char*));
  for (int64_t place; (place = __atomic_fetch_add(next_member, 1, __ATOMIC_RELAXED)) < members;) {
    const int64_t member = chosen[place];
    for (int64_t number = 0; number < steps; ++number) {
      for (int64_t i = 0; i < count; ++i)
        arguments[i] = table[i].first + number * table[i].step_stride + member * table[i].member_stride;
      if (Status status = step(arguments, arena, *team, gemm, call_torch)) return status;
    }
  }
  return DONE;
}

}  // namespace ogive::compiled
