// Draws plans' arenas: buffers by step and address.
#pragma once

#include "plan/plan.h"

namespace rabbet {

struct Figure {
  const Plan* plan;
  std::string caption;  // Such as the backend's name.
};

// One self-contained HTML page with a chart for each figure.
std::string picture(std::string_view title, std::span<const Figure> figures);

}  // namespace rabbet
