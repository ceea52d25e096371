// Lets a team of neighbouring threads share one item of work, such as a row, and add up their
// parts. A team's size, `lanes`, is a power of two, and at most a block.
#pragma once

#include "common.cuh"

namespace lowp::cuda {

// Gives each thread the sum over its team, by the `add` of the sums. The whole block calls it.
template <class Sum>
LOWP_DEVICE Sum team_sum(Sum sum, int lanes) {
  for (int distance = 1; distance < lesser(lanes, kWarp); distance *= 2) {
    sum.add(from_lane_apart(sum, distance));
  }
  if (lanes <= kWarp) return sum;
  __shared__ Sum of_warp[kThreads / kWarp];
  if (threadIdx.x % kWarp == 0) of_warp[threadIdx.x / kWarp] = sum;
  __syncthreads();
  const int first = int(threadIdx.x) / lanes * (lanes / kWarp);
  sum = of_warp[first];
  for (int warp = 1; warp < lanes / kWarp; ++warp) sum.add(of_warp[first + warp]);
  __syncthreads();
  return sum;
}

// Calls visit(item, lane, whether the item exists) in every thread of a block, equally often, so
// that all meet team_sum's barriers. A team past the end gets the last item, which is safe to read.
template <class Visit>
LOWP_DEVICE void in_teams(int64_t items, int lanes, Visit visit) {
  const int teams = kThreads / lanes;
  for (int64_t first = int64_t(blockIdx.x) * teams; first < items;
       first += int64_t(gridDim.x) * teams) {
    const int64_t item = first + int(threadIdx.x) / lanes;
    visit(lesser(item, items - 1), int(threadIdx.x) % lanes, item < items);
  }
}

// A running maximum, whose `add` lets team_sum find a team's largest. NaN counts as infinity.
template <class Number>
struct Largest {
  Number value;

  LOWP_DEVICE void add(Largest other) {
    value = other.value == other.value ? greater(value, other.value) : Number(infinity());
  }
};

}  // namespace lowp::cuda
