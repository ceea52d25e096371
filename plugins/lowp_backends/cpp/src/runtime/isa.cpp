// Finds out what the processor can do: its instruction sets, and whether it raises the inexact
// flag. Holds the table of the chosen set's kernels.
#include "runtime/isa.h"

#include <stdexcept>

#include "runtime/fpenv.h"

namespace lowp {

// simd/ is compiled once into each of these namespaces. fill() enters its loops in the table.
namespace baseline {
void fill(Kernels&);
}
namespace avx2 {
void fill(Kernels&);
}
namespace avx512 {
void fill(Kernels&);
}

namespace {

struct Isa {
  const char* name;
  void (*fill)(Kernels&);
};

std::vector<Isa> detect() {
  std::vector<Isa> supported = {{"baseline", baseline::fill}};
#if defined(__x86_64__)
  // These builtins also check that the system saves the wide registers. The float16 conversions
  // (F16C) are not checked, as they predate AVX2.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return supported;
  supported.push_back({"avx2", avx2::fill});
// A build for tests, in which AVX2 stands in for the AVX-512 instructions.
#ifdef LOWP_EMULATE_AVX512
  supported.push_back({"avx512", avx512::fill});
  return supported;
#endif
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    supported.push_back({"avx512", avx512::fill});
  }
#endif
  return supported;
}

Kernels selected;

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
    if (name == isa.name) return isa.fill(selected);
  }
  throw std::invalid_argument("this processor cannot run '" + name + "'");
}

const Kernels& kernels() { return selected; }

}  // namespace lowp
