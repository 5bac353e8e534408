#pragma once

#include "backend/registry.h"

namespace rabbet {

extern const BackendKind kCpuBackend;

}  // namespace rabbet
