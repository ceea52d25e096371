// Sets the processor's floating-point mode, and reads its inexact flag. If that flag is still clear
// after a sum, nothing was rounded, which is how most sums are proved exact at no cost.
#pragma once

#include <cfenv>

#include "lowp/portable.h"

namespace lowp {

// Each access clobbers memory, so arithmetic on loaded or stored values cannot move across it.
#if defined(__x86_64__)
LOWP_INLINE uint32_t read_mxcsr() {
  uint32_t state;
  asm volatile("stmxcsr %0" : "=m"(state) : : "memory");
  return state;
}
LOWP_INLINE void write_mxcsr(uint32_t state) {
  asm volatile("ldmxcsr %0" : : "m"(state) : "memory");
}
// Round to nearest, keep subnormals, mask all exceptions, and clear all flags. 0x20 is inexact.
constexpr uint32_t kDefaultMxcsr = 0x1f80;
LOWP_INLINE bool inexact_flag() { return read_mxcsr() & 0x20; }
LOWP_INLINE void clear_inexact_flag() { write_mxcsr(kDefaultMxcsr); }
#elif defined(__aarch64__)
LOWP_INLINE bool inexact_flag() {
  uint64_t status;
  asm volatile("mrs %0, fpsr" : "=r"(status) : : "memory");
  return status & 0x10;
}
LOWP_INLINE void clear_inexact_flag() { asm volatile("msr fpsr, xzr" : : : "memory"); }
#else
LOWP_INLINE bool inexact_flag() { return std::fetestexcept(FE_INEXACT); }
LOWP_INLINE void clear_inexact_flag() { std::feclearexcept(FE_INEXACT); }
#endif

// False under emulators that never raise the flag, such as Valgrind.
extern const bool kInexactFlagWorks;

// Whether anything was rounded since the last call. Passing `results`, which may be null, makes the
// compiler finish them first. A flag left by other code costs time, never correctness. Call it
// inside an IeeeScope, as on x86 clearing the flag also resets the mode.
LOWP_INLINE bool was_rounded(const void* results) {
  asm volatile("" : : "r"(results) : "memory");
  if (!inexact_flag()) return !kInexactFlagWorks;
  clear_inexact_flag();
  return true;
}

// While it lives, this thread rounds to nearest and keeps subnormals, whatever another library set.
class IeeeScope {
 public:
#if defined(__x86_64__)
  IeeeScope() : saved_(read_mxcsr()) { write_mxcsr(kDefaultMxcsr); }
  ~IeeeScope() { write_mxcsr(saved_); }
#else
  IeeeScope() { std::fegetenv(&saved_), std::fesetenv(FE_DFL_ENV); }
  ~IeeeScope() { std::fesetenv(&saved_); }
#endif
  IeeeScope(const IeeeScope&) = delete;
  IeeeScope& operator=(const IeeeScope&) = delete;

 private:
#if defined(__x86_64__)
  uint32_t saved_;
#else
  std::fenv_t saved_;
#endif
};

}  // namespace lowp
