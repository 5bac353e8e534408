#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/cpu_quota.h"
#include "base/error.h"
#include "base/poll.h"
#include "base/watch.h"

namespace rabbet {
namespace {

using namespace std::chrono_literals;

// Within a run the next job is near; after it, only a caller's tight loop is worth waiting for.
constexpr auto kSpinInRun = 1ms;
constexpr auto kSpinAfterRun = 50us;
// Giving way is a system call, so it is done only now and then.
constexpr unsigned kSpinsBetweenYields = 256;
// What different threads write lies this far apart, so that they do not contend for a line.
constexpr size_t kCacheLine = 64;

// Changes in the child of a fork, where the workers no longer exist.
int generation() {
  static std::atomic<int> forks = 1;
  [[maybe_unused]] static const int once = pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return forks.load(std::memory_order_relaxed);
}

// True now and then, after giving way to any thread that waits for this core.
bool relax(unsigned& spins) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
  if (++spins % kSpinsBetweenYields != 0) return false;
  std::this_thread::yield();
  return true;
}

}  // namespace

int available_threads() {
  cpu_set_t mask;
  const int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0
                            ? CPU_COUNT(&mask)
                            : std::max(std::thread::hardware_concurrency(), 1U);
  return static_cast<int>(std::min(cores, cpu_quota().value_or(cores)));
}

// A job waits only for the workers that have joined it, so one that sleeps or has no core costs
// nothing.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : shares_(threads) {}

  void start() {
    try {
      while (workers_.size() + 1 < shares_.size()) {
        workers_.emplace_back(
            [this, thread = static_cast<int>(workers_.size()) + 1] { serve(thread); });
      }
    } catch (const std::system_error& error) {
      fail(Error::Kind::limit, "cannot start {} threads: {}", shares_.size(), error.what());
    }
  }

  ~Crew() {
    stopping_ = true;
    announce();
    for (std::thread& worker : workers_) worker.join();
  }

  void run(int64_t tasks, int threads, const void* work, void (*call)(const void*, int64_t, int)) {
    job_ = {work, call, threads, Watch::current()};
    for (int t = 0; t < threads; ++t) {
      shares_[t].next.store(tasks * t / threads, std::memory_order_relaxed);
      shares_[t].end = tasks * (t + 1) / threads;
    }
    joined_.store(kOpen, std::memory_order_release);
    announce();
    take_part(0);
    joined_.fetch_sub(kOpen, std::memory_order_relaxed);
    for (unsigned spins = 0; joined_.load(std::memory_order_acquire) != 0;) {
      if (relax(spins)) poll_caller();
    }
    if (failed_.load(std::memory_order_relaxed)) {
      failed_ = false;
      std::rethrow_exception(std::exchange(failure_, nullptr));
    }
  }

  const int born = generation();
  std::atomic<bool> in_run = false;

 private:
  static constexpr uint32_t kOpen = 1U << 30;

  void announce() {
    ++announced_;
    if (sleepers_ > 0) announced_.notify_all();
  }

  void serve(int thread) {
    for (uint32_t seen = 0; !stopping_;) {
      wait_for_job(seen);
      seen = announced_;
      uint32_t joined = joined_.load(std::memory_order_relaxed);
      while (joined >= kOpen &&
             !joined_.compare_exchange_weak(joined, joined + 1, std::memory_order_acquire)) {
      }
      if (joined < kOpen) continue;
      Watch::current() = job_.watch;
      if (thread < job_.threads) take_part(thread);
      joined_.fetch_sub(1, std::memory_order_release);
    }
  }

  void wait_for_job(uint32_t seen) {
    const auto start = std::chrono::steady_clock::now();
    for (unsigned spins = 0; announced_.load(std::memory_order_acquire) == seen;) {
      if (relax(spins) &&
          std::chrono::steady_clock::now() - start > (in_run ? kSpinInRun : kSpinAfterRun)) {
        ++sleepers_;
        announced_.wait(seen);
        --sleepers_;
      }
    }
  }

  void take_part(int thread) {
    try {
      for (int i = 0; i < job_.threads; ++i) {
        Share& share = shares_[(thread + i) % job_.threads];
        while (share.next.load(std::memory_order_relaxed) < share.end) {
          const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
          if (task < share.end) job_.call(job_.work, task, thread);
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };
  struct Job {
    const void* work;
    void (*call)(const void*, int64_t, int);
    int threads;
    const Watch* watch;
  };

  std::vector<Share> shares_;
  std::vector<std::thread> workers_;
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false, stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  alignas(kCacheLine) std::atomic<uint32_t> announced_ = 0;
  std::atomic<uint32_t> joined_ = 0;  // Plus kOpen while workers may join.
  Job job_{};
};

ThreadPool::ThreadPool(int threads) : threads_(threads > 0 ? threads : available_threads()) {}

ThreadPool::~ThreadPool() {
  // After a fork there are no threads to join.
  if (crew_ && crew_->born != generation()) std::ignore = crew_.release();
}

ThreadPool::Lease::Lease(ThreadPool& pool)
    : pool_(pool),
      held_(pool.threads_ > 1 && pool.holder_.exchange(generation()) != generation()) {}

ThreadPool::Lease::~Lease() {
  if (!held_) return;
  if (pool_.crew_) pool_.crew_->in_run.store(false, std::memory_order_relaxed);
  pool_.holder_.store(0, std::memory_order_release);
}

void ThreadPool::Lease::share(int64_t tasks, int most_threads, const void* work,
                              void (*call)(const void*, int64_t, int)) {
  std::unique_ptr<Crew>& crew = pool_.crew_;
  if (crew && crew->born != generation()) std::ignore = crew.release();
  if (!crew) crew = std::make_unique<Crew>(pool_.threads_);
  crew->start();
  crew->in_run.store(true, std::memory_order_relaxed);
  crew->run(tasks, std::min(most_threads, pool_.threads_), work, call);
}

}  // namespace rabbet
