// `sort` and `topk` along one axis. NaN is the largest value, as in torch.
#pragma once
#include <stdint.h>

#include <algorithm>

namespace ogive::compiled {

// From values [OUTER, LENGTH, INNER] to the first KEPT of each line, and their places in it. `sort` keeps ties in
// their order. `topk` promises none, so it takes the same steps as torch's kernel, to break them in the same way.
template <class T, int64_t OUTER, int64_t LENGTH, int64_t INNER, int64_t KEPT, bool DESCENDING, bool STABLE, bool SORTED>
static __attribute__((noinline)) void sort_lines(const T* values, T* kept, int64_t* places) {
  struct Entry {
    T value;
    int64_t place;
  };
  const auto less = [](T a, T b) { return a < b || (a == a && b != b); };
  const auto before = [less](const Entry& a, const Entry& b) {
    if (DESCENDING ? less(b.value, a.value) : less(a.value, b.value)) return true;
    return STABLE && a.place < b.place && !less(a.value, b.value) && !less(b.value, a.value);
  };
  Entry* line = new Entry[LENGTH];
  for (int64_t outer = 0; outer < OUTER; ++outer)
    for (int64_t inner = 0; inner < INNER; ++inner) {
      for (int64_t i = 0; i < LENGTH; ++i) line[i] = {values[(outer * LENGTH + i) * INNER + inner], i};
      if constexpr (STABLE) {
        std::sort(line, line + LENGTH, before);
      } else if constexpr (KEPT * 64 <= LENGTH) {
        std::partial_sort(line, line + KEPT, line + LENGTH, before);
      } else {
        std::nth_element(line, line + KEPT - 1, line + LENGTH, before);
        if (SORTED) std::sort(line, line + KEPT - 1, before);
      }
      for (int64_t i = 0; i < KEPT; ++i) {
        const int64_t at = (outer * KEPT + i) * INNER + inner;
        kept[at] = line[i].value, places[at] = line[i].place;
      }
    }
  delete[] line;
}

}  // namespace ogive::compiled
