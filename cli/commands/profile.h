// What `bench` does for --profile and --trace.
#pragma once

#include "commands/commands.h"
#include "commands/report.h"

namespace rabbet::cli {

// The library's profile, and the peaks of one core to compare its steps with.
struct RatedProfile {
  Report report;
  double core_gflops, core_gbytes;
};

// Writes the trace, if one is asked for. `default_runs` holds without --runs.
std::optional<RatedProfile> profile_if_asked(const Model& model, const Tensors& inputs,
                                             const Arguments& arguments, int default_runs);
Json profile_json(const RatedProfile& profile);
void print_profile(const RatedProfile& profile);

}  // namespace rabbet::cli
