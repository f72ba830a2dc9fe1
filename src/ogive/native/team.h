// The threads that take one member's step together. One leads: it runs the step, and hands out parts of the large
// loops. A part never shares a sum with another, so the result does not depend on how many there are.
#pragma once
#include <stdint.h>

namespace ogive::compiled {

typedef void (*Work)(const void* closure, int part, int parts);

struct Team {
  int size;
  void (*share_out)(Team& team, Work work, const void* closure);  // returns when all parts are done
};

// Calls body(first, end) for parts of 0, ..., count - 1 that begin at multiples of `grain`. True if any call is.
template <class Body>
static inline bool in_parts(Team& team, int64_t count, int64_t grain, const Body& body) {
  if (team.size == 1) return body(0, count);
  bool failed = false;
  const auto run = [&](int part, int parts) {
    const int64_t grains = (count + grain - 1) / grain;
    const int64_t first = grains * part / parts * grain, end = grains * (part + 1) / parts * grain;
    if (first < end && body(first, end < count ? end : count)) __atomic_store_n(&failed, true, __ATOMIC_RELAXED);
  };
  team.share_out(team, [](const void* closure, int part, int parts) { (*(decltype(&run))closure)(part, parts); }, &run);
  return failed;
}

}  // namespace ogive::compiled
