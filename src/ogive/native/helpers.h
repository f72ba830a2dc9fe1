// How a team's leader hands work to its helpers. They wait by spinning, since a part may last only microseconds.
#pragma once
#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "simd.h"
#include "team.h"

namespace ogive::compiled {

constexpr int SPINS = 256;    // before a waiting thread offers its core to others
constexpr int YIELDS = 2048;  // before it sleeps between looks, as while the leader is in torch
constexpr std::chrono::microseconds NAP(50);

template <class Condition>
INLINE void wait_until(const Condition& holds) {
  for (int64_t looks = 0; !holds(); ++looks) {
    if (looks > SPINS + YIELDS) std::this_thread::sleep_for(NAP);
    else if (looks > SPINS) std::this_thread::yield();
#if defined(__x86_64__)
    else __builtin_ia32_pause();
#endif
  }
}

// Each piece of shared work is a round. Every helper has its own part, so that it meets the same data again.
struct Rounds : Team {
  struct alignas(64) Part {
    std::atomic<int64_t> claimed{0}, done{0};  // the last round in which it was
  };
  std::vector<Part> parts;
  alignas(64) std::atomic<int64_t> round{0};  // negative once the team is dismissed
  Work work;
  const void* closure;

  void try_part(int part, int64_t now) {
    int64_t last = now - 1;
    if (!parts[part].claimed.compare_exchange_strong(last, now)) return;
    work(closure, part, size);
    parts[part].done.store(now, std::memory_order_release);
  }
};

// The leader takes the part of any helper that has not begun it, so a busy machine costs little.
static void share_out(Team& team, Work work, const void* closure) {
  Rounds& rounds = static_cast<Rounds&>(team);
  rounds.work = work, rounds.closure = closure;
  const int64_t now = ++rounds.round;
  for (int part = 0; part < team.size; ++part) rounds.try_part(part, now);
  for (auto& part : rounds.parts) wait_until([&] { return part.done.load(std::memory_order_acquire) == now; });
}

extern "C" Rounds* ogive_form_team(int size) { return new Rounds{{size, share_out}, std::vector<Rounds::Part>(size)}; }
extern "C" void ogive_dismiss(Rounds* team) { team->round = -1; }
extern "C" void ogive_forget_team(Rounds* team) { delete team; }

extern "C" void ogive_help(Rounds* team, int part) {
  [[maybe_unused]] FlushDenormals flush;
  for (int64_t seen = 0, now;; seen = now) {
    wait_until([&] { return (now = team->round.load(std::memory_order_acquire)) != seen; });
    if (now < 0) return;
    team->try_part(part, now);
  }
}

}  // namespace ogive::compiled
