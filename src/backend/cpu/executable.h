#pragma once

#include "backend/cpu/weights.h"
#include "base/thread_pool.h"

namespace rabbet::cpu {

std::unique_ptr<Executable> compile(std::shared_ptr<const Plan> plan, WeightCache<WeightKey>& cache,
                                    std::shared_ptr<ThreadPool> pool);
// Target::measure.
int64_t measure(const Plan& plan, std::shared_ptr<ThreadPool> pool);
std::unique_ptr<Workspace> make_workspace(LentBlock lent);

}  // namespace rabbet::cpu
