// Implements signals.h.
#include "runtime/signals.h"

#include <stdexcept>
#include <utility>

#include "runtime/fpenv.h"
#include "runtime/scratch.h"

namespace lowp {
namespace {

// Enough elements to hide the cost of reading the clock.
constexpr int64_t kElementsPerLook = 1 << 16;

struct Listener {
  SignalScope* scope;
  const std::atomic<bool>* stop;
  int64_t elements;  // since the last look
};
thread_local Listener listener{};

}  // namespace

void heed_signals() {
  const Listener now = listener;
  listener.elements = 0;
  if (now.stop && *now.stop) throw std::runtime_error("another thread of the job has failed");
  if (now.scope) now.scope->run_if_due();
}

void heed_signals(int64_t elements) {
  if ((listener.elements += elements) >= kElementsPerLook) heed_signals();
}

void stop_when(const std::atomic<bool>* flag) { listener.stop = flag; }

SignalScope::SignalScope(std::function<void()> run_handlers)
    : run_handlers_(std::move(run_handlers)),
      outer_(std::exchange(listener.scope, this)),
      exceptions_(std::uncaught_exceptions()) {
  listener.elements = 0;
}

SignalScope::~SignalScope() {
  listener.scope = outer_;
  // A kernel that was unwound has not left its scratch as the next one expects it.
  if (std::uncaught_exceptions() > exceptions_) thread_scratch().clear();
}

void SignalScope::run_if_due() {
  const auto now = std::chrono::steady_clock::now();
  // The clock starts at the first look, so that a short kernel never reads it.
  if (last_ == decltype(last_){}) last_ = now;
  if (now - last_ < signal_interval) return;
  // The kernel's state is put aside: a handler may clear the inexact flag, or call other kernels.
  struct Aside {
    const IeeeScope flags;
    const Listener heard = std::exchange(listener, {});
    Scratch scratch = std::exchange(thread_scratch(), {});
    ~Aside() { listener = heard, thread_scratch() = std::move(scratch); }
  } aside;
  run_handlers_();
  last_ = std::chrono::steady_clock::now();
}

}  // namespace lowp
