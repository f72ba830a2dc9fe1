// One LSTM or GRU layer, forward and backward, with each sequence of the batch in a vector lane of its own.
// Every array is contiguous and starts with the members. The shapes are given in recurrent.py.
#pragma once
#include "recurrent_lanes.h"
#include "team.h"

namespace ogive::recurrent {

constexpr int Wide = 64;          // hidden units
constexpr int MostGroups = 16;    // each has its own sums of the weights' gradients
constexpr int Kept = 5;           // values that a unit leaves on the tape at each step
constexpr int Stretch = 16;       // steps that are moved between the caller's layout and the lanes at once

// A cell works on `Size` vectors at a time. `gx` and `gh` are the gates' inputs from x and from h.
// Its backward leaves in `dstate` only what does not pass through the hidden weights.
template <int Size>
struct Lstm {
  static constexpr int Gates = 4, States = 2;
  static constexpr bool SameGradient = true;  // for gx and gh

  static void forward(const Vec* __restrict gx, const Vec* __restrict gh, Vec* __restrict state,
                      Loose* __restrict tape) {
    for (int j = 0; j < Size; ++j) {
      const auto gate = [&](int k) { return gx[k * Size + j] + gh[k * Size + j]; };
      Loose* kept = tape + j * Kept;
      const Vec i = kept[0] = sigmoid(gate(0)), f = kept[1] = sigmoid(gate(1)), g = kept[2] = tanh(gate(2));
      kept[3] = sigmoid(gate(3));
      kept[4] = state[Size + j];
      state[Size + j] = f * kept[4] + i * g;
    }
    for (int j = 0; j < Size; ++j) state[j] = tape[j * Kept + 3] * tanh(state[Size + j]);
  }

  static void backward(const Loose* __restrict tape, const Vec* __restrict dout, Vec* __restrict dstate,
                       Vec* __restrict dgx, Vec*) {
    for (int j = 0; j < Size; ++j, tape += Kept) {
      const Vec i = tape[0], f = tape[1], g = tape[2], o = tape[3], before = tape[4];
      const Vec squashed = tanh(f * before + i * g);
      const Vec dh = dstate[j] + dout[j], dc = dstate[Size + j] + dh * o * (1.f - squashed * squashed);
      dgx[j] = dc * g * (i - i * i);
      dgx[Size + j] = dc * before * (f - f * f);
      dgx[2 * Size + j] = dc * i * (1.f - g * g);
      dgx[3 * Size + j] = dh * squashed * (o - o * o);
      dstate[j] = Vec{};
      dstate[Size + j] = dc * f;
    }
  }
};

template <int Size>
struct Gru {
  static constexpr int Gates = 3, States = 1;
  static constexpr bool SameGradient = false;

  static void forward(const Vec* __restrict gx, const Vec* __restrict gh, Vec* __restrict state,
                      Loose* __restrict tape) {
    for (int j = 0; j < Size; ++j) {
      tape[j * Kept] = sigmoid(gx[j] + gh[j]);
      tape[j * Kept + 1] = sigmoid(gx[Size + j] + gh[Size + j]);
    }
    for (int j = 0; j < Size; ++j, tape += Kept) {
      const Vec recalled = tape[3] = gh[2 * Size + j], before = tape[4] = state[j];
      const Vec n = tape[2] = tanh(gx[2 * Size + j] + tape[0] * recalled);
      state[j] = n + tape[1] * (before - n);
    }
  }

  static void backward(const Loose* __restrict tape, const Vec* __restrict dout, Vec* __restrict dstate,
                       Vec* __restrict dgx, Vec* __restrict dgh) {
    for (int j = 0; j < Size; ++j, tape += Kept) {
      const Vec r = tape[0], z = tape[1], n = tape[2], recalled = tape[3], before = tape[4];
      const Vec dh = dstate[j] + dout[j], dn = dh * (1.f - z) * (1.f - n * n);
      dgx[j] = dgh[j] = dn * recalled * (r - r * r);
      dgx[Size + j] = dgh[Size + j] = dh * (before - n) * (z - z * z);
      dgx[2 * Size + j] = dn;
      dgh[2 * Size + j] = dn * r;
      dstate[j] = dh * z;
    }
  }
};

// Up to `Block` of the caller's rows into lanes, and back. Lanes beyond `live` hold zeros.
template <int Block>
inline void to_lanes(const float* rows, Index stride, Index live, Index width, Vec* lanes) {
  if (live < Block) std::memset(lanes, 0, width * Block * sizeof(float));
  transpose(rows, stride, reinterpret_cast<float*>(lanes), Block, live, width);
}

template <int Block>
inline void from_lanes(const Vec* lanes, Index width, Index live, float* rows, Index stride) {
  transpose(reinterpret_cast<const float*>(lanes), Block, rows, stride, width, live);
}

// A block of sequences goes through time together. The blocks of a wide layer are smaller, and a team shares them.
template <template <int> class Kind, int I, int H>
struct Layer {
  static constexpr int Block = H < Wide ? 32 : 16, N = Block / LANES;  // N is the vectors to a unit
  using Cell = Kind<H * N>;
  static constexpr int G = Cell::Gates * H, S = Cell::States * H, TapeStep = Kept * H * N;
  static constexpr int GateVectors = pieces(G, LANES), Padded = GateVectors * LANES;

  // Calls body(group, first block, end block) for a number of groups that does not depend on the team.
  template <class Body>
  static void in_groups(Team* team, Index blocks, const Body& body) {
    const Index count = groups(blocks);
    const auto some = [&](Index group, Index end) {
      for (; group < end; ++group) body(group, blocks * group / count, blocks * (group + 1) / count);
      return false;
    };
    if (team && count > 1) in_parts(*team, count, 1, some);
    else some(0, count);
  }
  static Index groups(Index blocks) { return H < Wide ? 1 : least(blocks, MostGroups); }

  // `team` and `tape` may be null.
  static void forward(Team* team, Index members, Index batch, Index steps, const float* x, const float* start,
                      const float* w_x, const float* w_h, const float* b_x, const float* b_h, float* out, float* end,
                      float* tape) {
    struct Work {
      Vec x[Stretch * I * N], out[Stretch * H * N], gx[G * N], gh[G * N], state[S * N], unkept[TapeStep];
    };
    [[maybe_unused]] const FlushDenormals flushing;
    const Index blocks = pieces(batch, Block);
    for (Index m = 0; m < members; ++m, w_x += G * I, w_h += G * H, b_x += G, b_h += G)
      in_groups(team, blocks, [=](Index, Index block, Index end_block) {
        Work& work = *new Work;
        Loose* kept = work.unkept;
        if (tape) kept = reinterpret_cast<Loose*>(tape) + (m * blocks + block) * steps * TapeStep;
        for (; block < end_block; ++block) {
          const Index row = m * batch + block * Block, live = least(Block, batch - block * Block);
          to_lanes<Block>(start + row * S, S, live, S, work.state);
          for (Index from = 0; from < steps; from += Stretch) {
            const Index count = least(Stretch, steps - from), at = row * steps + from;
            to_lanes<Block>(x + at * I, steps * I, live, count * I, work.x);
            for (Index t = 0; t < count; ++t) {
              multiply<G, N, I, false>(w_x, 1, I, work.x + t * I * N, b_x, work.gx);
              multiply<G, N, H, false>(w_h, 1, H, work.state, b_h, work.gh);
              Cell::forward(work.gx, work.gh, work.state, kept);
              for (int j = 0; j < H * N; ++j) work.out[t * H * N + j] = work.state[j];
              if (tape) kept += TapeStep;
            }
            from_lanes<Block>(work.out, count * H, live, out + at * H, steps * H);
          }
          from_lanes<Block>(work.state, S, live, end + row * S, S);
        }
        delete &work;
      });
  }

  // `dx` may be null. Weight gradients are vectorised across the gates instead, since they sum over the batch.
  static void backward(Team* team, Index members, Index batch, Index steps, const float* dout, const float* dend,
                       const float* x, const float* start, const float* w_x, const float* w_h, const float* out,
                       const float* tape, float* dx, float* dstart, float* dw_x, float* dw_h, float* db_x,
                       float* db_h) {
    struct Sums {
      Vec w_x[I * GateVectors], w_h[H * GateVectors], b_x[GateVectors], b_h[GateVectors];
    };
    struct Work {
      Vec dx[Stretch * I * N], dout[Stretch * H * N], dgx[Padded * N], dgh[Padded * N], dstate[S * N];
      Vec by_sequence[Block * GateVectors];
    };
    static const float one = 1.f, no_bias[I] = {};
    [[maybe_unused]] const FlushDenormals flushing;
    const Index blocks = pieces(batch, Block);
    Sums* by_group = new Sums[groups(blocks)];
    for (Index m = 0; m < members; ++m, w_x += G * I, w_h += G * H) {
      in_groups(team, blocks, [=](Index group, Index block, Index end_block) {
        Work& work = *new Work();
        Sums& sums = *static_cast<Sums*>(std::memset(by_group + group, 0, sizeof(Sums)));
        Vec* dgh = Cell::SameGradient ? work.dgx : work.dgh;
        float* by_sequence = reinterpret_cast<float*>(work.by_sequence);
        for (; block < end_block; ++block) {
          const Loose* kept = reinterpret_cast<const Loose*>(tape) + (m * blocks + block) * steps * TapeStep;
          const Index row = m * batch + block * Block, live = least(Block, batch - block * Block);
          to_lanes<Block>(dend + row * S, S, live, S, work.dstate);
          for (Index until = steps; until > 0; until -= Stretch) {
            const Index count = least(Stretch, until), from = until - count, at = row * steps + from;
            to_lanes<Block>(dout + at * H, steps * H, live, count * H, work.dout);
            for (Index t = count - 1; t >= 0; --t) {
              Cell::backward(kept + (from + t) * TapeStep, work.dout + t * H * N, work.dstate, work.dgx, work.dgh);
              multiply<H, N, 1, true>(w_h, H, G, dgh, nullptr, work.dstate);
              if (dx) multiply<I, N, 1, false>(w_x, I, G, work.dgx, no_bias, work.dx + t * I * N);

              from_lanes<Block>(work.dgx, Padded, Block, by_sequence, Padded);
              multiply<I, GateVectors, 1, true>(x + (at + t) * I, steps * I, live, work.by_sequence, nullptr, sums.w_x);
              multiply<1, GateVectors, 1, true>(&one, 0, live, work.by_sequence, nullptr, sums.b_x);
              if constexpr (!Cell::SameGradient) {
                from_lanes<Block>(dgh, Padded, Block, by_sequence, Padded);
                multiply<1, GateVectors, 1, true>(&one, 0, live, work.by_sequence, nullptr, sums.b_h);
              }
              const bool earliest = from + t == 0;
              multiply<H, GateVectors, 1, true>(earliest ? start + row * S : out + (at + t - 1) * H,
                                                earliest ? S : steps * H, live, work.by_sequence, nullptr, sums.w_h);
            }
            if (dx) from_lanes<Block>(work.dx, count * I, live, dx + at * I, steps * I);
          }
          from_lanes<Block>(work.dstate, S, live, dstart + row * S, S);
        }
        delete &work;
      });
      Sums& sums = by_group[0];
      Vec* total = reinterpret_cast<Vec*>(by_group);
      constexpr Index Size = sizeof(Sums) / sizeof(Vec);
      for (Index group = 1; group < groups(blocks); ++group)
        for (Index i = 0; i < Size; ++i) total[i] += total[group * Size + i];
      transpose(reinterpret_cast<float*>(sums.w_x), Padded, dw_x + m * G * I, I, I, G);
      transpose(reinterpret_cast<float*>(sums.w_h), Padded, dw_h + m * G * H, H, H, G);
      std::memcpy(db_x + m * G, sums.b_x, G * sizeof(float));
      std::memcpy(db_h + m * G, Cell::SameGradient ? sums.b_x : sums.b_h, G * sizeof(float));
    }
    delete[] by_group;
  }
};

}  // namespace ogive::recurrent
