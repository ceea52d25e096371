// Several vectors as one value, with the operations of lowp/math/lanes.h. A polynomial is one long
// chain of dependent steps, so the processor stays busy only if several chains are interleaved.
#pragma once

#include "lowp/math/lanes.h"
#include "simd/vec.h"

namespace lowp::LOWP_ISA {

// I... is 0, 1, 2 and so on, one index for each vector, so that a pack expansion unrolls each
// operation. Part<I> and `void(I)` only repeat a type or a value once for each.
template <class Element, int... I>
struct Interleaved {
  using Self = Interleaved;
  using Lane = Element;
  using V = Vector<Lane>;
  template <int>
  using Part = V;
  static constexpr bool kIsWide = sizeof(Lane) == 8;
  using Bits = Interleaved<std::conditional_t<kIsWide, uint64_t, uint32_t>, I...>;
  using Floats = Interleaved<std::conditional_t<kIsWide, double, float>, I...>;
  static constexpr int kCount = int(sizeof...(I) * sizeof(V) / sizeof(Lane));

  // A lane is true if its highest bit is set, which is all that x86 looks at.
  struct Mask {
    decltype(V{} < V{}) v[sizeof...(I)];
    friend LOWP_INLINE bool any(Mask m) { return LOWP_ISA::any(I32((m.v[I] | ...))); }
    friend LOWP_INLINE Self select(Mask m, Self a, Self b) {
      return {blend(m.v[I], a.v[I], b.v[I])...};
    }
  };

  V v[sizeof...(I)];

  Interleaved() = default;
  LOWP_INLINE Interleaved(Lane x) : v{(void(I), splat<V>(x))...} {}
  LOWP_INLINE Interleaved(Part<I>... parts) : v{parts...} {}

  static LOWP_INLINE Self read(const char* from) { return {load<V>(from + I * sizeof(V))...}; }
  // For lanes of double: reads floats and widens them.
  static LOWP_INLINE Self read_floats(const char* from) {
    return {load_as_doubles(from + I * sizeof(V) / 2)...};
  }
  LOWP_INLINE void write(char* to) { (store(to + I * sizeof(V), v[I]), ...); }

  friend LOWP_INLINE Self operator-(Self a) { return {-a.v[I]...}; }
  friend LOWP_INLINE Self operator+(Self a, Self b) { return {a.v[I] + b.v[I]...}; }
  friend LOWP_INLINE Self operator-(Self a, Self b) { return {a.v[I] - b.v[I]...}; }
  friend LOWP_INLINE Self operator*(Self a, Self b) { return {a.v[I] * b.v[I]...}; }
  friend LOWP_INLINE Self operator/(Self a, Self b) { return {a.v[I] / b.v[I]...}; }
  friend LOWP_INLINE Self operator&(Self a, Self b) { return {a.v[I] & b.v[I]...}; }
  friend LOWP_INLINE Self operator|(Self a, Self b) { return {a.v[I] | b.v[I]...}; }
  friend LOWP_INLINE Self operator^(Self a, Self b) { return {a.v[I] ^ b.v[I]...}; }
  friend LOWP_INLINE Self operator<<(Self a, int n) { return {a.v[I] << n...}; }
  friend LOWP_INLINE Self operator>>(Self a, int n) { return {a.v[I] >> n...}; }
  friend LOWP_INLINE Mask operator<(Self a, Self b) { return {{a.v[I] < b.v[I]...}}; }
  friend LOWP_INLINE Mask operator>(Self a, Self b) { return b < a; }
  friend LOWP_INLINE Mask operator==(Self a, Self b) { return {{a.v[I] == b.v[I]...}}; }
  friend LOWP_INLINE Mask operator!=(Self a, Self b) { return {{a.v[I] != b.v[I]...}}; }

  friend LOWP_INLINE Self lesser(Self a, Self b) { return {min(a.v[I], b.v[I])...}; }
  friend LOWP_INLINE Self greater(Self a, Self b) { return {max(a.v[I], b.v[I])...}; }
  friend LOWP_INLINE Self multiply_add(Self a, Self b, Self c) {
    return {LOWP_ISA::multiply_add(a.v[I], b.v[I], c.v[I])...};
  }
  friend LOWP_INLINE Mask has_sign(Self a) { return {{decltype(V{} < V{})(a.v[I])...}}; }
  // These two reinterpret floating-point lanes as integers, and back.
  friend LOWP_INLINE auto bits_of(Self a) { return Bits{typename Bits::V(a.v[I])...}; }
  friend LOWP_INLINE auto with_bits(Self a) { return Floats{typename Floats::V(a.v[I])...}; }
};

// Four chains are a rough balance between hiding latency and running out of registers.
using FloatLanes = Interleaved<float, 0, 1, 2, 3>;
using DoubleLanes = Interleaved<double, 0, 1, 2, 3>;

}  // namespace lowp::LOWP_ISA
