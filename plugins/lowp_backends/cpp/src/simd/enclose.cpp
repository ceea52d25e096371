// Turns a reduction's estimated sums into an interval around each result, which may be a mean or a
// root. If both ends of an interval round alike, that is the correctly rounded result. An Estimate
// is high + low, within `error` of the true value, and a Tile holds one for each output (lane).
// add_with_error(a, b) adds b to a in place. It and product_error return what the rounding lost.
#include "simd/rows.h"
#include "simd/table.h"

namespace lowp::LOWP_ISA {
namespace {

// Divides an estimate whose low part is at most two ULP of its high part. 2^-50 is eight unit
// roundoffs, which generously cover the few roundings in the correction.
LOWP_INLINE Estimate<F64> divided(Estimate<F64> sum, F64 count) {
  const F64 quotient = sum.high / count, product = quotient * count;
  const F64 remainder = (sum.high - product) - product_error(quotient, count, product);
  const F64 correction = (remainder + sum.low) / count;
  return {quotient, correction, sum.error / count + magnitude(correction) * 0x1p-50};
}

// Division by a power of two is exact, so it needs no correction.
LOWP_INLINE Estimate<F64> mean(Estimate<F64> sum, int64_t terms) {
  const F64 count = splat<F64>(double(terms));
  if (terms & (terms - 1)) return divided(sum, count);
  return {sum.high / count, sum.low / count, sum.error / count};
}

// One Newton step. Here 2^-50 also covers the second-order term that the step leaves out.
LOWP_INLINE Estimate<F64> root(Estimate<F64> sum) {
  const F64 guess = square_root(sum.high), square = guess * guess;
  const F64 remainder = (sum.high - square) - product_error(guess, guess, square);
  const F64 divisor = guess == 0 ? splat<F64>(1.0) : guess;
  const F64 correction = (remainder + sum.low) / (2 * divisor);
  return {guess, correction, sum.error / divisor + magnitude(correction) * 0x1p-50};
}

// high + low rounded to odd: truncated, with the last bit set if inexact. A narrower format then
// rounds it as it would the exact sum. A true comparison is -1, which steps toward zero.
LOWP_INLINE F64 add_to_odd(F64 high, F64 low) {
  const F64 lost = add_with_error(high, low);
  const I64 inexact = I64(lost != 0), grew = inexact & (I64(lost < 0) ^ I64(high < 0));
  return F64((I64(high) + grew) | (inexact & 1));
}

// An interval's half-width. The 2^-51 covers the rounding of low - reach and low + reach.
LOWP_INLINE F64 reach_of(Estimate<F64> x) {
  return x.error == 0 ? F64{} : x.error + magnitude(x.low) * 0x1p-51;
}

// Writes each lane's interval. `error` is doubled, since it was itself rounded as it was summed. A
// lane that cannot be bounded gets [0, infinity], whose ends never round alike. With `how.fast` the
// estimate is taken as it is. With `how.trust_specials` a sum that is not finite is the result.
void enclose(Tile& tile, const Enclosure& how, double* lower, double* upper) {
  tile.expand();  // A tile of exact sums has no `low` or `error` until this zeroes them.
  for (int64_t lane = 0; lane < tile.width; lane += kDoubleLanes) {
    Estimate<F64> sum = load_estimates(tile, lane);
    const F64 raw = sum.high;
    sum.low = add_with_error(sum.high, sum.low);
    sum.error = how.fast ? F64{} : 2 * sum.error;

    // A quotient or root is trusted only where neither it nor its correction can underflow, for
    // which 2^-800 is a wide margin. A fast sum of squares may have lost terms that underflowed.
    I64 unknown{};
    const bool squares = how.reduction >= kSumOfSquares;  // or kNorm, which is its root
    if (how.reduction == kMean || how.reduction == kNorm || (squares && how.fast)) {
      const auto is_tiny = [](F64 x) { return I64(magnitude(x) < 0x1p-800) & I64(x != 0); };
      unknown = is_tiny(sum.high) | is_tiny(sum.low);
      unknown |= I64(sum.high == 0) & (I64(sum.error != 0) | -int64_t{squares && how.fast});
      sum.error = is_tiny(sum.error) ? splat<F64>(0x1p-800) : sum.error;
    }
    Estimate<F64> result = sum;
    if (how.reduction == kMean) result = mean(sum, how.terms);
    if (how.reduction == kNorm) result = root(sum);

    F64 reach = reach_of(result);
    unknown |= ~I64(magnitude(result.high) + magnitude(result.low) + reach < __builtin_inf());
    if (how.fast) reach = F64{};
    const F64 down = result.low - reach, up = result.low + reach;
    F64 low_end = how.to_double ? result.high + down : add_to_odd(result.high, down);
    F64 high_end = how.to_double ? result.high + up : add_to_odd(result.high, up);
    low_end = unknown ? F64{} : low_end;
    high_end = unknown ? splat<F64>(__builtin_inf()) : high_end;
    if (how.trust_specials) {
      const I64 finite = I64(magnitude(raw) < __builtin_inf());
      low_end = finite ? low_end : raw, high_end = finite ? high_end : raw;
    }
    store(lower + lane, low_end), store(upper + lane, high_end);
  }
}

// The same for finite sums far from underflow, each over its own divisor, for results of 32 bits or
// fewer.
void enclose_quotients(Tile& tile, const double* divisors, double* lower, double* upper) {
  for (int64_t lane = 0; lane < tile.width; lane += kDoubleLanes) {
    Estimate<F64> sum = load_estimates(tile, lane);
    sum.low = add_with_error(sum.high, sum.low), sum.error *= 2;
    const Estimate<F64> result = divided(sum, load<F64>(divisors + lane));
    const F64 reach = reach_of(result);
    store(lower + lane, add_to_odd(result.high, result.low - reach));
    store(upper + lane, add_to_odd(result.high, result.low + reach));
  }
}

// Adds the sums of `from` to those of `into`.
void merge(Tile& into, Tile& from) {
  into.expand(), from.expand();
  for (int64_t lane = 0; lane < into.width; lane += kDoubleLanes) {
    Estimate<F64> sum = load_estimates(into, lane);
    // High and low parts that cancel would swamp what is added to them, so they are combined first.
    F64 whole = sum.high;
    const F64 rest = add_with_error(whole, sum.low);
    const I64 finite = I64(magnitude(rest) < __builtin_inf());
    sum.high = finite ? whole : sum.high, sum.low = finite ? rest : sum.low;
    sum.add(load_estimates(from, lane));
    store_estimates(into, lane, sum);
  }
}

}  // namespace

void fill_enclose(ReduceKernels& table) {
  table.merge = merge;
  table.enclose = enclose;
  table.enclose_quotients = enclose_quotients;
}

}  // namespace lowp::LOWP_ISA
