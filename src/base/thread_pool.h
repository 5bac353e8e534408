#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace rabbet {

// What the affinity mask and the cgroup quota allow.
int available_threads();

// Workers start with the first job. Between jobs they spin for a bounded time, then sleep.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);
  ~ThreadPool();

  int threads() const { return threads_; }

  struct Turn {
    int64_t task;
    int thread;
    bool follows;  // The thread has just done the task before.
  };

  // The use of the workers for a series of jobs. While another thread has them, the jobs run on the
  // caller alone.
  class Lease {
   public:
    explicit Lease(ThreadPool& pool);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    // Calls work(turn) for each task, and throws the first failure. The caller is thread 0, and at
    // most `most_threads` take part. Each starts on its own share of the tasks, so that it keeps to
    // the same rows from job to job, and then takes what is left at the ends of the others.
    template <class Work>
    void run(int64_t tasks, int most_threads, const Work& work) {
      if (!held_ || tasks <= 1 || most_threads == 1) {
        for (int64_t task = 0; task < tasks; ++task) work(Turn{task, 0, task > 0});
        return;
      }
      share(tasks, most_threads, &work,
            [](const void* erased, Turn turn) { (*static_cast<const Work*>(erased))(turn); });
    }

   private:
    void share(int64_t tasks, int most_threads, const void* work, void (*call)(const void*, Turn));

    ThreadPool& pool_;
    bool held_;
  };

 private:
  class Crew;

  int threads_;
  std::atomic<int> holder_{0};  // The generation of the process that has the lease.
  std::unique_ptr<Crew> crew_;
};

}  // namespace rabbet
