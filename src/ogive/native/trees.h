// Grows one oblivious tree: all the nodes of a level share one split, so a row's leaf is the bits of its answers.
#include <algorithm>
#include <cstdint>
#include <vector>

namespace {

constexpr int BINS = 256, COARSE_SHIFT = 3;

struct Split {
    float gain;
    int bin;  // rows in a higher bin go right
};

struct Sample {
    int rows, outputs;
    const int32_t* places;  // [rows] among all rows
    const float* sums;      // [rows, outputs + 1] each output's gradient, and then the curvature
    std::vector<int32_t> leaf;
    std::vector<float> histogram;  // [bins, outputs + 1, leaves], each bin with all those before it

    // The best split of one column, among every (1 << shift)th of its bins, counted from `phase` before the first.
    Split best(const uint8_t* column, int top, int leaves, int shift, int phase, float ridge) {
        const int bins = ((top + phase) >> shift) + 1, width = outputs + 1, stride = width * leaves;
        histogram.assign(size_t(bins) * stride, 0.f);
        float* const cells = histogram.data();
        for (int row = 0; row < rows; row++) {
            float* cell = cells + ((column[places[row]] + phase) >> shift) * stride + leaf[row];
            const float* sum = sums + size_t(row) * width;
            cell[0] += sum[0];
            cell[leaves] += sum[1];
            for (int output = 2; output < width; output++) cell[output * leaves] += sum[output];
        }
        for (int bin = 1; bin < bins; bin++) {
#pragma omp simd
            for (int at = 0; at < stride; at++) cells[bin * stride + at] += cells[(bin - 1) * stride + at];
        }

        Split best{-1.f, BINS};
        const float* whole = cells + (bins - 1) * stride;
        for (int bin = 0; bin + 1 < bins; bin++) {
            const float* left = cells + bin * stride;
            const float *left_curvature = left + outputs * leaves, *curvature = whole + outputs * leaves;
            float gain = 0;
            for (int first = 0; first < outputs * leaves; first += leaves) {
#pragma omp simd reduction(+ : gain)
                for (int at = 0; at < leaves; at++) {
                    const float low = left[first + at], high = whole[first + at] - low;
                    gain += low * low / (left_curvature[at] + ridge);
                    gain += high * high / (std::max(curvature[at] - left_curvature[at], 0.f) + ridge);
                }
            }
            if (gain > best.gain) best = {gain, ((bin + 1) << shift) - 1 - phase};
        }
        return best;
    }
};

}  // namespace

// `binned` is [columns, count], and `tops` has each column's highest bin. Each level tries its row of `candidates`
// [depth, tried] at coarse bins, and then the best of them at every bin. It writes the `splits` [depth, 2] as column
// and bin, the `steps` [leaves, outputs] of Newton's method, and the `leaf_of` every row.
extern "C" void grow(const uint8_t* binned, int count, const int32_t* tops, const int32_t* candidates, int depth,
                     int tried, const int32_t* places, const float* sums, int rows, int outputs, float ridge, int phase,
                     int32_t* splits, float* steps, int32_t* leaf_of) {
    Sample sample{rows, outputs, places, sums, std::vector<int32_t>(rows), {}};
    std::fill(leaf_of, leaf_of + count, 0);
    for (int level = 0; level < depth; level++) {
        Split best{-2.f, BINS};
        int chosen = 0;
        for (const int32_t* column = candidates + level * tried; column < candidates + (level + 1) * tried; column++) {
            const int shift = tops[*column] < (BINS >> COARSE_SHIFT) ? 0 : COARSE_SHIFT;
            const uint8_t* bins = binned + size_t(*column) * count;
            const Split split = sample.best(bins, tops[*column], 1 << level, shift, phase % (1 << shift), ridge);
            if (split.gain > best.gain) best = split, chosen = *column;
        }
        const uint8_t* bins = binned + size_t(chosen) * count;
        if (tops[chosen] >= (BINS >> COARSE_SHIFT)) best = sample.best(bins, tops[chosen], 1 << level, 0, 0, ridge);
        splits[2 * level] = chosen, splits[2 * level + 1] = std::min(best.bin, BINS - 1);
#pragma omp simd
        for (int row = 0; row < count; row++) leaf_of[row] |= (bins[row] > best.bin) << level;
        for (int row = 0; row < rows; row++) sample.leaf[row] = leaf_of[places[row]];
    }

    const int width = outputs + 1;
    std::vector<float> totals(size_t(width) << depth);
    for (int row = 0; row < rows; row++)
        for (int at = 0; at < width; at++) totals[sample.leaf[row] * width + at] += sums[size_t(row) * width + at];
    for (int leaf = 0; leaf < 1 << depth; leaf++)
        for (int output = 0; output < outputs; output++)
            steps[leaf * outputs + output] = totals[leaf * width + output] / (totals[leaf * width + outputs] + ridge);
}
