#include "base/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <thread>

namespace rabbet {
namespace {

using Turn = ThreadPool::Turn;

TEST(ThreadPool, EachTaskOfEachJobRunsOnce) {
  constexpr int kThreads = 5;
  ThreadPool pool(kThreads);
  ThreadPool::Lease lease(pool);
  std::mt19937 random(1);
  for (int job = 0; job < 5000; ++job) {
    std::vector<std::atomic<int>> runs(random() % 40);
    const int most = 1 + static_cast<int>(random() % kThreads);
    std::vector<int64_t> latest(kThreads, -2);
    lease.run(std::ssize(runs), most, [&](Turn turn) {
      ++runs.at(turn.task);
      EXPECT_LT(turn.thread, most);
      EXPECT_TRUE(!turn.follows || latest[turn.thread] == turn.task - 1);
      latest[turn.thread] = turn.task;
      if (job % 50 == 0) std::this_thread::yield();
    });
    ASSERT_TRUE(std::ranges::all_of(runs, [](const auto& count) { return count == 1; }));
  }
}

TEST(ThreadPool, ASlowThreadsShareIsTakenFromItsEnd) {
  ThreadPool pool(2);
  std::vector<int64_t> helper;
  std::atomic<int> done = 0;
  std::atomic<bool> started = false;
  ThreadPool::Lease(pool).run(8, 2, [&](Turn turn) {
    if (turn.thread == 0) {
      started = true;
      while (done < 7) std::this_thread::yield();
    } else {
      while (!started) std::this_thread::yield();
      helper.push_back(turn.task);
      ++done;
    }
  });
  EXPECT_EQ(helper, (std::vector<int64_t>{4, 5, 6, 7, 3, 2, 1}));
}

TEST(ThreadPool, AFailureEndsItsJobAlone) {
  ThreadPool pool(3);
  ThreadPool::Lease lease(pool);
  const auto failing = [](Turn turn) {
    if (turn.task == 7) throw std::runtime_error("seven");
  };
  EXPECT_THROW(lease.run(9, 3, failing), std::runtime_error);
  std::atomic<int> runs = 0;
  lease.run(9, 3, [&](Turn) { ++runs; });
  EXPECT_EQ(runs, 9);
}

}  // namespace
}  // namespace rabbet
