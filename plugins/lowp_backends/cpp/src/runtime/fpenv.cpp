// Finds out, as the library loads, whether the processor raises the inexact flag.
#include "runtime/fpenv.h"

namespace lowp {

const bool kInexactFlagWorks = [] {
  IeeeScope scope;
  volatile double sum = 1;
  sum = sum + 0x1p-80;
  return inexact_flag();
}();

}  // namespace lowp
