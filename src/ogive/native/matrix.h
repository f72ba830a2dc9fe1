// How a step calls the matrix product, which is compiled once for a machine, as a library of its own.
#pragma once
#include "team.h"

namespace ogive::compiled {

struct Matrix {
  const float* data;
  int64_t batch_stride, row_stride, column_stride;
};

// c = a b, for a of [batch, rows, inner] and b of [batch, inner, columns]. c is contiguous.
typedef void (*Gemm)(Team& team, int64_t batch, int64_t rows, int64_t inner, int64_t columns, const Matrix& a,
                     const Matrix& b, float* c);

}  // namespace ogive::compiled
