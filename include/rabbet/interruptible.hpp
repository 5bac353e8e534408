// Ends any long call early: a load, a report or a run.
#pragma once

#include <functional>

#include <rabbet/tensor.hpp>

namespace rabbet {

/// Does `work`. The calls that it makes on this thread ask `stop` every 0.1 s, on this thread too,
/// and fail as cancelled once it gives true. `stop` must not throw.
RABBET_EXPORT void interruptible(const std::function<bool()>& stop,
                                 const std::function<void()>& work);

}  // namespace rabbet
