// Chooses each layer's width.
#pragma once

#include "tune/staging.h"
#include "tune/subject.h"
#include "tune/workshop.h"

namespace rabbet::tune {

// A model that has been written and run.
struct Candidate {
  std::vector<Width> widths;
  std::string path;
  std::vector<FloatOperator> float_operators;
  std::optional<Deviation> deviation;
};

// Leaves in `staging` the narrowest model that is found to meet the options' `max_error`.
Candidate search(Workshop& workshop, Subject& subject, Staging& staging);

}  // namespace rabbet::tune
