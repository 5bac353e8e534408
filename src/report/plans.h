// The reports on a frame that knows its whole plan.
#pragma once

#include "runtime/frame.h"

namespace rabbet {

// The caller holds `more_weights` bytes beside the plan's.
std::string plan_report(const Frame& frame, const Compiler& compiler, int64_t more_weights = 0);
std::string plan_picture(const Frame& frame, const Compiler& compiler);

double seconds_of(const std::function<void()>& work);
// Every `run` takes the same steps, and gives its seconds. `plan` makes the frame know them again.
std::string profile_report(Frame& frame, const Compiler& compiler, int runs,
                           const std::function<double()>& run, const std::function<void()>& plan);

}  // namespace rabbet
