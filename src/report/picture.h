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

// Text as it is written in such a page.
std::string escaped(std::string_view text);
// Such as "1.5 MiB".
std::string in_units(int64_t bytes);

}  // namespace rabbet
