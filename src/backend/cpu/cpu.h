#pragma once

#include "backend/backend.h"

namespace rabbet {

std::unique_ptr<Backend> make_cpu_backend(const BackendOptions& options);
// "avx2, 8 threads"
std::string describe_cpu();

}  // namespace rabbet
