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

// Tasks are numbered on from job to job, so nothing is reset between jobs, and a worker that comes
// late finds all the numbers of its job taken. A job waits for its tasks and not for the workers,
// so one that sleeps or has no core costs nothing. No line of memory is written by all.
class ThreadPool::Crew {
 public:
  explicit Crew(int threads) : members_(threads) {}

  void start() {
    try {
      while (workers_.size() + 1 < members_.size()) {
        workers_.emplace_back(
            [this, thread = static_cast<int>(workers_.size()) + 1] { serve(thread); });
      }
    } catch (const std::system_error& error) {
      fail(Error::Kind::limit, "cannot start {} threads: {}", members_.size(), error.what());
    }
  }

  ~Crew() {
    stopping_ = true;
    announce({});
    for (std::thread& worker : workers_) worker.join();
  }

  void run(int64_t tasks, int threads, const void* work, void (*call)(const void*, Turn)) {
    const Numbers numbers{issued_, tasks, static_cast<int>(std::min<int64_t>(threads, tasks))};
    issued_ += tasks;
    job_ = {work, call, Watch::current()};
    announce(numbers);
    take_part(numbers, 0);
    for (unsigned spins = 0; finished() != issued_;) {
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
  // A job's tasks, in equal shares for so many threads.
  struct Numbers {
    int64_t first = 0, tasks = 0;
    int threads = 0;

    int64_t start_of(int share) const { return first + tasks * share / threads; }
  };

  // `announced_` is odd while the numbers change.
  void announce(const Numbers& numbers) {
    const uint32_t before = announced_.load(std::memory_order_relaxed);
    announced_.store(before + 1, std::memory_order_relaxed);
    first_.store(numbers.first, std::memory_order_release);
    tasks_.store(numbers.tasks, std::memory_order_release);
    threads_.store(numbers.threads, std::memory_order_release);
    announced_ = before + 2;
    if (sleepers_ > 0) announced_.notify_all();
  }

  void serve(int thread) {
    for (uint32_t seen = 0; !stopping_;) {
      seen = wait_for_job(seen);
      const Numbers numbers{first_, tasks_, threads_};
      if (seen % 2 == 0 && announced_ == seen && thread < numbers.threads)
        take_part(numbers, thread);
    }
  }

  uint32_t wait_for_job(uint32_t seen) {
    const auto start = std::chrono::steady_clock::now();
    for (unsigned spins = 0;;) {
      if (const uint32_t now = announced_; now != seen) return now;
      if (relax(spins) &&
          std::chrono::steady_clock::now() - start > (in_run ? kSpinInRun : kSpinAfterRun)) {
        ++sleepers_;
        announced_.wait(seen);
        --sleepers_;
      }
    }
  }

  void take_part(const Numbers& numbers, int thread) {
    const int64_t own = numbers.start_of(thread), own_end = numbers.start_of(thread + 1);
    for (int64_t number = own; draw(members_[thread].taken, own, own_end) < own_end; ++number)
      perform({number - numbers.first, thread, number > own});
    for (int other = 0; other < numbers.threads; ++other)
      __builtin_prefetch(&members_[other].taken);
    for (int i = 1; i < numbers.threads; ++i) {
      const int other = (thread + i) % numbers.threads;
      const int64_t first = numbers.start_of(other), end = numbers.start_of(other + 1);
      while (draw(members_[other].taken, first, end) < end) {
        const int64_t from_end = draw(members_[other].given, first, end) - first;
        perform({end - 1 - from_end - numbers.first, thread, false});
      }
    }
  }

  // Takes the counter's next number from `first` on. If none is left, it gives at least `end`.
  static int64_t draw(std::atomic<int64_t>& counter, int64_t first, int64_t end) {
    int64_t found = counter.load(std::memory_order_relaxed);
    while (found < end && !counter.compare_exchange_weak(found, std::max(found, first) + 1,
                                                         std::memory_order_relaxed)) {
    }
    return std::max(found, first);
  }

  void perform(Turn turn) {
    try {
      Watch::current() = job_.watch;
      if (!failed_.load(std::memory_order_relaxed)) job_.call(job_.work, turn);
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    std::atomic<int64_t>& finished = members_[turn.thread].finished;
    finished.store(finished.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  int64_t finished() const {
    int64_t tasks = 0;
    for (const Member& member : members_) tasks += member.finished.load(std::memory_order_acquire);
    return tasks;
  }

  struct Member {
    // These count through the thread's share: the tasks that any thread has taken, and that others
    // have.
    alignas(kCacheLine) std::atomic<int64_t> taken = 0;
    std::atomic<int64_t> given = 0;
    alignas(kCacheLine) std::atomic<int64_t> finished = 0;  // By this thread, in all jobs.
  };
  // It stays as it is while a task is unfinished.
  struct Job {
    const void* work;
    void (*call)(const void*, Turn);
    const Watch* watch;
  };

  std::vector<Member> members_;
  std::vector<std::thread> workers_;
  std::exception_ptr failure_;
  std::atomic<bool> failed_ = false, stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  // One line brings a worker all that is new.
  alignas(kCacheLine) std::atomic<uint32_t> announced_ = 0;
  std::atomic<int> threads_ = 0;
  std::atomic<int64_t> first_ = 0, tasks_ = 0;
  Job job_{};
  alignas(kCacheLine) int64_t issued_ = 0;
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
                              void (*call)(const void*, Turn)) {
  std::unique_ptr<Crew>& crew = pool_.crew_;
  if (crew && crew->born != generation()) std::ignore = crew.release();
  if (!crew) crew = std::make_unique<Crew>(pool_.threads_);
  crew->start();
  // A store at each job would take the line from all the workers.
  if (!crew->in_run.load(std::memory_order_relaxed)) crew->in_run = true;
  crew->run(tasks, std::min(most_threads, pool_.threads_), work, call);
}

}  // namespace rabbet
