#include "commands/profile.h"

#include <algorithm>

#include "commands/measurements.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

// The Trace Event format that Perfetto opens: each step's mean time, laid end to end.
Json trace_of(const Report& profile) {
  Json events = Json::array();
  double start = 0;
  for (const Report& step : profile.at("steps")) {
    const double microseconds = 1000 * step.at("ms").get<double>();
    events.push(Json::object({{"name", step.at("kind").get<std::string>() + " " + nodes_text(step)},
                              {"cat", json_of(step.at("backend"))},
                              {"ph", "X"},
                              {"ts", start},
                              {"dur", microseconds},
                              {"pid", 1},
                              {"tid", 1},
                              {"args", json_of(step)}}));
    start += microseconds;
  }
  return Json::object({{"traceEvents", events}, {"displayTimeUnit", "ms"}});
}

// A step's "flops" or "bytes", in billions a second.
double rate_of(const Report& step, const char* amount) {
  const double nanoseconds = std::max(1e6 * step.at("ms").get<double>(), 1.0);
  return step.at(amount).get<double>() / nanoseconds;
}

}  // namespace

std::optional<RatedProfile> profile_if_asked(const Model& model, const Tensors& inputs,
                                             const Arguments& arguments, int default_runs) {
  if (!arguments.profile && arguments.trace.empty()) return std::nullopt;
  const int runs = arguments.runs ? arguments.runs : default_runs;
  Report report = Report::parse(model.profile(inputs, {}, runs));
  if (!arguments.trace.empty()) write_file(arguments.trace, trace_of(report).line());
  if (!arguments.profile) return std::nullopt;
  return RatedProfile{std::move(report), peak_gflops(), peak_gbytes()};
}

Json profile_json(const RatedProfile& profile) {
  Json steps = Json::array();
  for (const Report& step : profile.report.at("steps")) {
    Json rated = json_of(step);
    rated.add("gflops", rate_of(step, "flops"));
    rated.add("gbytes", rate_of(step, "bytes"));
    steps.push(rated);
  }
  Json json = Json::object();
  for (const auto& [key, value] : profile.report.items()) {
    json.add(key, key == "steps" ? steps : json_of(value));
  }
  json.add("core_gflops", profile.core_gflops);
  json.add("core_gbytes", profile.core_gbytes);
  return json;
}

void print_profile(const RatedProfile& profile) {
  const double total = profile.report.at("total_ms");
  fmt::print("\nOne core peaks at {:.0f} GFLOP/s, and moves {:.1f} GB/s in main memory.\n",
             profile.core_gflops, profile.core_gbytes);
  fmt::print("{:>9} {:>6} {:>9} {:>7} {:>8} {:>7}  {:<9} {:<14} {}\n", "ms", "share", "GFLOP/s",
             "of core", "GB/s", "of core", "backend", "kind", "nodes");
  for (const Report& step : profile.report.at("steps")) {
    const double ms = step.at("ms");
    const double gflops = rate_of(step, "flops"), gbytes = rate_of(step, "bytes");
    fmt::print("{:9.4f} {:5.1f}% {:9.1f} {:6.0f}% {:8.1f} {:6.0f}%  {:<9} {:<14} {}{}\n", ms,
               100 * ms / total, gflops, 100 * gflops / profile.core_gflops, gbytes,
               100 * gbytes / profile.core_gbytes, text_of(step.at("backend")),
               text_of(step.at("kind")), nodes_text(step),
               step.value("plain", false) ? " (plain evaluator)" : "");
  }
}

}  // namespace rabbet::cli
