// Implements the thread pool of pool.h. Workers spin briefly after a job and then sleep. The caller
// works too, so a job never waits for a worker to wake. A job is one call of run_on_pool(), and a
// task is one call of its function, with one index.
#include "runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace lowp {
namespace {

// Long enough to bridge two calls from Python, short enough to leave the core to other pools.
constexpr std::chrono::microseconds kSpinTime{100};

template <class Done>
bool spin_until(Done done) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!done()) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
    if (std::chrono::steady_clock::now() > deadline) return false;
  }
  return true;
}

struct Job {
  const std::function<void(int64_t)>& task;
  const int64_t tasks;
  const size_t helpers;  // how many workers may join the caller
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure{};

  // Tasks are claimed, not dealt out, so nobody waits for a thread that is slow to wake.
  void work() {
    IeeeScope scope;
    try {
      for (int64_t i = next++; i < tasks; i = next++) task(i);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  }
};

class Pool {
 public:
  void run(Job& job) {
    // One job has the workers at a time, and another thread's job runs on that thread alone. No
    // task may come back here, as try_lock is undefined on a mutex that the thread holds.
    const std::unique_lock<std::mutex> turn(turn_, std::try_to_lock);
    if (!turn) return job.work();
    follow_affinity();
    grow(job.helpers);
    job_ = &job;
    {
      const std::lock_guard<std::mutex> lock(sleep_);
      ++epoch_;
    }
    wake_.notify_all();
    job.work();
    // Every task is claimed, unless one threw. Workers may still be using the job, so wait for
    // them.
    job_ = nullptr;
    while (!spin_until([&] { return inside_ == 0; })) std::this_thread::yield();
  }

 private:
  void grow(size_t helpers) {
    if (workers_.size() >= helpers) return;
    workers_.reserve(helpers);
    // Workers start with all signals blocked, which leaves signals to Python's threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    try {
      while (workers_.size() < helpers) {
        workers_.emplace_back(&Pool::serve, this, workers_.size(), epoch_.load());
      }
    } catch (const std::system_error&) {
      // At the system's limit, the threads that exist do the work.
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  // A worker's loop. `seen` is the last epoch that it noticed. A worker that the last job did not
  // want sleeps without spinning.
  void serve(size_t index, uint64_t seen) {
    bool wanted = true;
    const auto announced = [&] { return epoch_ != seen; };
    while (true) {
      if (!wanted || !spin_until(announced)) {
        std::unique_lock<std::mutex> lock(sleep_);
        wake_.wait(lock, announced);
      }
      seen = epoch_;
      // Counted in before reading job_, so the job outlives this use of it.
      ++inside_;
      if (Job* job = job_) {
        wanted = index < job->helpers;
        if (wanted) job->work();
      }
      --inside_;
    }
  }

  // Linux applies a new CPU affinity to one thread only, so the workers copy the caller's.
  void follow_affinity() {
#ifdef __linux__
    cpu_set_t mask;
    if (sched_getaffinity(0, sizeof mask, &mask) != 0 || CPU_EQUAL(&mask, &mask_)) return;
    mask_ = mask;
    for (auto& worker : workers_)
      pthread_setaffinity_np(worker.native_handle(), sizeof mask, &mask);
#endif
  }

  std::mutex turn_, sleep_;
  std::condition_variable wake_;
  std::vector<std::thread> workers_;
  std::atomic<Job*> job_{nullptr};
  std::atomic<uint64_t> epoch_{0};  // jobs announced so far
  std::atomic<int> inside_{0};      // workers that may be using job_
#ifdef __linux__
  cpu_set_t mask_{};
#endif
};

// Never destroyed: workers may be asleep at exit. A forked child has none of the threads and may
// have inherited a held lock, so it abandons the pool and starts another.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

void run_on_pool(int64_t tasks, int threads, const std::function<void(int64_t)>& task) {
  // parallel_for(), the only caller, passes at least two tasks and two threads, so this cannot
  // wrap.
  Job job{task, tasks, size_t(lesser<int64_t>(threads, tasks) - 1)};
  pool->run(job);
  if (job.failure) std::rethrow_exception(job.failure);
}

}  // namespace lowp
