#pragma once

#include "tune/search.h"

namespace rabbet::tune {

struct Cost {
  int64_t bytes;
  std::optional<double> ms;  // Of one run.
};

QuantizeReport report(const QuantizeOptions& options, Subject& subject, const Candidate& chosen,
                      const Cost& source, const Cost& target);

}  // namespace rabbet::tune
