// Finds out what the processor can do: its instruction sets, and whether it raises the inexact
// flag. Holds the table of the chosen set's kernels.
#include "runtime/isa.h"

#include <stdexcept>

#include "runtime/fpenv.h"
#include "simd/gradient_kernels.h"

namespace lowp {

// simd/ is compiled once into each of these namespaces. These enter its loops in the tables.
namespace baseline {
void fill(Kernels&);
void fill_gradients(GradientKernels&);
}  // namespace baseline
namespace avx2 {
void fill(Kernels&);
void fill_gradients(GradientKernels&);
}  // namespace avx2
namespace avx512 {
void fill(Kernels&);
void fill_gradients(GradientKernels&);
}  // namespace avx512

namespace {

struct Isa {
  const char* name;
  void (*fill)(Kernels&);
  void (*fill_gradients)(GradientKernels&);
};

std::vector<Isa> detect() {
  std::vector<Isa> supported = {{"baseline", baseline::fill, baseline::fill_gradients}};
#if defined(__x86_64__)
  // These builtins also check that the system saves the wide registers. The float16 conversions
  // (F16C) are not checked, as they predate AVX2.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return supported;
  supported.push_back({"avx2", avx2::fill, avx2::fill_gradients});
// A build for tests, in which AVX2 stands in for the AVX-512 instructions.
#ifdef LOWP_EMULATE_AVX512
  supported.push_back({"avx512", avx512::fill, avx512::fill_gradients});
  return supported;
#endif
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    supported.push_back({"avx512", avx512::fill, avx512::fill_gradients});
  }
#endif
  return supported;
}

Kernels selected;
GradientKernels selected_gradients;

}  // namespace

// Tries a sum that must round. Some emulators, such as Valgrind, never raise the flag.
const bool kInexactFlagWorks = [] {
  IeeeScope scope;
  volatile double sum = 1;
  sum = sum + 0x1p-80;
  return inexact_flag();
}();

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : detect()) names.emplace_back(isa.name);
  return names;
}

void select_isa(const std::string& name) {
  for (const Isa& isa : detect()) {
    if (name == isa.name) return isa.fill(selected), isa.fill_gradients(selected_gradients);
  }
  throw std::invalid_argument("this processor cannot run '" + name + "'");
}

const Kernels& kernels() { return selected; }

const GradientKernels& gradient_kernels() { return selected_gradients; }

}  // namespace lowp
