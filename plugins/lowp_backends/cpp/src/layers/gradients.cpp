// Shares the backward passes among threads, and rounds the gradients of a norm's weights.
#include "layers/gradients.h"

#include <mutex>

#include "cast.h"
#include "reduce/reduce.h"
#include "simd/gradient_kernels.h"

namespace lowp {
namespace {

struct Terms : Buffer<double> {};
struct Work : Buffer<double> {};

// A thread keeps a softmax's powers up to this many, which take 2 MiB.
constexpr int64_t kMostPowers = 1 << 18;
// A norm's task takes at most this many rows, which bounds the roundings of its sums down them.
constexpr int64_t kMostRows = 128;

// Calls work(begin, end) on parts of [0, count), about four for each thread. Signals are heeded
// between parts, so none has much over 2^22 elements, at `size` for each item.
template <class Task>
void for_each_part(int64_t count, int64_t size, int threads, const Task& work) {
  const int64_t part = lesser(ceil_div<int64_t>(count, 4 * threads), (1 << 22) / size + 1);
  parallel_for(ceil_div(count, part), threads,
               [&](int64_t task) { work(task * part, lesser(count, (task + 1) * part)); });
}

Portion portion_from(const Backward& arrays, int64_t first, int64_t runs, int64_t length,
                     int64_t pitch, bool is_across = false) {
  const int64_t at = first * size_of(arrays.type);
  return {arrays.x + at, arrays.grad + at, arrays.out + at, runs, length, pitch, is_across};
}

// Sums one weight's terms exactly, and stores its gradient.
void settle_weight(const NormBackward& call, const std::vector<RowScale>& scales, int64_t index) {
  const int64_t plane = call.plane, count = call.images * plane;
  double *const terms = spare_terms(count + plane), *const grads = terms + count;
  const Converter widen(call.type, kFloat64);
  for (int64_t image = 0; image < call.images; ++image) {
    const int64_t at = (image * call.groups * call.members + index) * plane * size_of(call.type);
    const auto [mean, scale] = scales[size_t(image * call.groups + index / call.members)];
    double* const x = terms + image * plane;
    widen(call.x + at, x, plane), widen(call.grad + at, grads, plane);
    for (int64_t i = 0; i < plane; ++i) x[i] = grads[i] * ((x[i] - mean) * scale);
  }
  const Array& out = *call.weight_gradients;
  reduce_columns(Reduction::kSum, terms, count, 1, out.data + index * size_of(out.type), out.type);
}

// Rounds the weights' gradients from their plain sums, each of whose terms has passed through at
// most `depth` additions. Each of those loses at most 2^-53 of the terms' magnitudes, and twice
// that also covers the roundings of the bound itself. A sum that is not finite needs no bound.
void round_weights(const NormBackward& call, const std::vector<RowScale>& scales,
                   const double* sums, const double* sizes, int64_t depth, int threads) {
  constexpr int64_t block = 256;
  const Array& out = *call.weight_gradients;
  const int64_t weights = call.groups * call.members, size = size_of(out.type);
  const Converter narrow(kFloat64, out.type);
  std::vector<int64_t> open;
  for (int64_t first = 0; first < weights; first += block) {
    const int64_t count = lesser(block, weights - first);
    double lower[block], upper[block];
    for (int64_t i = 0; i < count; ++i) {
      const double sum = sums[first + i], bound = sizes[first + i] * double(depth) * 0x1p-52;
      const double reach = bound < INFINITY ? bound : 0;
      lower[i] = sum - reach, upper[i] = sum + reach;
    }
    char other[block * sizeof(float)], *const rounded = out.data + first * size;
    narrow(lower, rounded, count), narrow(upper, other, count);
    if (!memcmp(rounded, other, size_t(count * size))) continue;
    for (int64_t i = 0; i < count; ++i) {
      if (memcmp(rounded + i * size, other + i * size, size_t(size))) open.push_back(first + i);
    }
  }
  parallel_for(int64_t(open.size()), threads,
               [&](int64_t n) { settle_weight(call, scales, open[size_t(n)]); });
}

}  // namespace

double* spare_terms(int64_t count) { return scratch<Terms>().reserve(count); }

void reduce_columns(Reduction reduction, const double* terms, int64_t rows, int64_t columns,
                    void* out, Type type) {
  const int64_t shape[] = {rows, columns}, strides[] = {8 * columns, 8};
  const int64_t out_shape[] = {1, columns}, out_strides[] = {0, size_of(type)};
  char* const data = reinterpret_cast<char*>(const_cast<double*>(terms));
  reduce(reduction, {data, kFloat64, 2, shape, strides},
         {static_cast<char*>(out), type, 2, out_shape, out_strides}, 1, false, 1);
}

void activation_backward(const Backward& call, int64_t count, const double* slopes,
                         int max_threads) {
  for_each_part(count, 1, threads_for(6 * count, max_threads), [&](int64_t begin, int64_t end) {
    gradient_kernels().activation[call.type](portion_from(call, begin, 1, end - begin, 0), slopes);
  });
}

std::vector<int64_t> softmax_backward(const SoftmaxBackward& call, int max_threads) {
  const GradientKernels& loops = gradient_kernels();
  const int64_t width = call.width, inner = call.inner, strips = ceil_div(inner, loops.step);
  const int64_t room = inner > 1 ? width * loops.step : round_up(width, loops.step);
  const int threads = threads_for(12 * call.outer * width * inner, max_threads);
  std::vector<int64_t> open_rows;
  std::mutex mutex;
  for_each_part(call.outer * strips, room, threads, [&](int64_t begin, int64_t end) {
    double* const kept =
        call.shares || room > kMostPowers ? nullptr : scratch<Work>().reserve(room);
    for (int64_t n = begin; n < end; ++n) {
      const int64_t outer = n / strips, column = n % strips * loops.step;
      const int64_t first = outer * width * inner + column,
                    rows = lesser(loops.step, inner - column);
      const Portion portion = inner > 1 ? portion_from(call, first, width, rows, inner, true)
                                        : portion_from(call, first, 1, width, 0);
      const char* const shares = call.shares ? call.shares + 4 * first : nullptr;
      uint64_t open = (uint64_t{1} << rows) - 1;
      if (shares || kept)
        open = loops.softmax[call.type]({portion, call.is_log, shares, call.powers, kept});
      for (; open; open &= open - 1) {
        const std::lock_guard<std::mutex> lock(mutex);
        open_rows.push_back(outer * inner + column + __builtin_ctzll(open));
      }
    }
  });
  return open_rows;
}

void norm_backward(const NormBackward& call, int max_threads) {
  const IeeeScope scope;
  const int64_t groups = call.groups, width = call.members * call.plane;
  const int threads = threads_for(16 * call.images * groups * width, max_threads);
  // A row is one run with a weight for each element, or else a run for each weight. With no weights
  // it is one run, whose weight is 1.
  const int64_t members = call.weights ? call.members : 1;
  const bool weighs_runs = !call.weights || call.plane > 1;
  const int64_t runs = weighs_runs ? members : 1, length = width / runs;
  const int64_t lanes = weighs_runs ? kLongestStep : 1;  // the partial sums of each weight
  const int64_t room = round_up(members * lanes, kLongestStep);
  std::vector<float> weights(size_t(groups * members), 1);
  if (call.weights)
    Converter(call.weights->type, kFloat32)(call.weights->data, weights.data(), groups * members);

  std::vector<RowScale> scales(size_t(call.images * groups));
  std::vector<double> sums(weights.size()), sizes(weights.size());
  std::mutex mutex;
  const int64_t wanted_blocks = threads == 1 ? 1 : ceil_div<int64_t>(2 * threads, groups);
  const int64_t block = lesser(kMostRows, ceil_div(call.images, wanted_blocks));
  const int64_t blocks = ceil_div(call.images, block);
  parallel_for(blocks * groups, threads, [&](int64_t task) {
    const int64_t group = task % groups, first = task / groups * block;
    double* const partial = scratch<Work>().reserve(2 * room);
    std::fill_n(partial, 2 * room, 0);
    for (int64_t image = first; image < lesser(call.images, first + block); ++image) {
      const int64_t row = image * groups + group;
      heed_signals(width);
      scales[size_t(row)] = gradient_kernels().norm[call.type](
          {portion_from(call, row * width, runs, length, length), call.centres, call.eps,
           weighs_runs, weights.data() + group * members, partial, partial + room});
    }
    const std::lock_guard<std::mutex> lock(mutex);
    double *const sum = sums.data() + group * members, *const size = sizes.data() + group * members;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      for (int64_t i = 0; i < members; ++i)
        sum[i] += partial[i * lanes + lane], size[i] += partial[room + i * lanes + lane];
    }
  });
  if (!call.weights) return;
  const int64_t depth = block * ceil_div(call.plane, gradient_kernels().step) + blocks * lanes;
  round_weights(call, scales, sums.data(), sizes.data(), depth, threads);
}

}  // namespace lowp
