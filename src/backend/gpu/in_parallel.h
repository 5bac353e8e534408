#pragma once

#include <algorithm>
#include <functional>

#include "base/thread_pool.h"
#include "base/watch.h"

namespace rabbet::gpu {

// The threads end with the work, since a GPU run has no use for them.
inline void in_parallel(int64_t count, int threads, const std::function<void(size_t)>& work) {
  if (count == 0) return;
  ThreadPool pool(static_cast<int>(std::min<int64_t>(count, threads)));
  ThreadPool::Lease(pool).run(count, threads, [&](ThreadPool::Turn turn) {
    check_watch();
    work(turn.task);
  });
}

}  // namespace rabbet::gpu
