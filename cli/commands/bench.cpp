#include <algorithm>
#include <cmath>
#include <optional>

#include <rabbet/device.hpp>

#include "commands/commands.h"
#include "commands/inputs.h"
#include "commands/measurements.h"
#include "commands/report.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

// Without --runs: how long to time, the fewest runs to time, and the most to profile.
constexpr double kDefaultMilliseconds = 1000;
constexpr size_t kLeastRuns = 5, kMostProfiledRuns = 200;

struct BenchResult {
  double load_ms = 0, first_run_ms = 0, median_ms = 0, p90_ms = 0;
  int64_t peak_rss_bytes = 0;
  size_t runs = 0;
  std::optional<double> resident_median_ms;
};

// The library's profile, and the peaks of one core to compare its steps with.
struct RatedProfile {
  Report report;
  double core_gflops, core_gbytes;
};

// Sorted times of `runs` runs, or of as many as fill the default time.
template <class Work>
std::vector<double> time_runs(size_t runs, Work work) {
  std::vector<double> times;
  double total = 0;
  while (runs ? times.size() < runs : times.size() < kLeastRuns || total < kDefaultMilliseconds) {
    total += times.emplace_back(milliseconds(work));
  }
  std::sort(times.begin(), times.end());
  return times;
}

double quantile(const std::vector<double>& sorted, double share) {
  const double at = share * (sorted.size() - 1);
  return std::lerp(sorted[std::floor(at)], sorted[std::ceil(at)], at - std::floor(at));
}

// Inputs and outputs stay on the device, so nothing is timed but the launch and the kernels.
double resident_median(const Model& model, const Tensors& inputs, const Arguments& arguments) {
  const auto uploaded = [&](Tensors tensors) {
    for (auto& [name, tensor] : tensors) tensor = upload(arguments.options.backend, tensor);
    return tensors;
  };
  const Tensors outputs = uploaded(model.run(inputs)), resident = uploaded(inputs);
  return quantile(time_runs(arguments.runs, [&] { model.run(resident, outputs); }), 0.5);
}

bool is_one_gpu(std::string_view backend) {
  return (backend.starts_with("opencl") || backend.starts_with("cuda")) &&
         backend.find(',') == std::string_view::npos;
}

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

Json bench_json(const BenchResult& result) {
  Json json = Json::object({{"load_ms", result.load_ms},
                            {"first_run_ms", result.first_run_ms},
                            {"median_ms", result.median_ms},
                            {"p90_ms", result.p90_ms},
                            {"peak_rss_bytes", result.peak_rss_bytes},
                            {"runs", result.runs}});
  if (result.resident_median_ms) json.add("resident_median_ms", *result.resident_median_ms);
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

void print_bench(const BenchResult& result) {
  const auto print_time = [](std::string_view label, double ms) {
    fmt::print("{:<17}{:10.3f} ms\n", label, ms);
  };
  print_time("load", result.load_ms);
  print_time("first run", result.first_run_ms);
  print_time("median", result.median_ms);
  print_time("90th percentile", result.p90_ms);
  if (result.resident_median_ms) print_time("median, resident", *result.resident_median_ms);
  fmt::print("{:<17}{:>14}\n{:<17}{:10}\n", "peak memory", size_text(result.peak_rss_bytes), "runs",
             result.runs);
}

}  // namespace

void bench(const Arguments& arguments) {
  BenchResult result;
  std::optional<Model> model;
  result.load_ms = milliseconds([&] { model.emplace(arguments.model, arguments.options); });
  check_output(arguments.trace, files_read(*model, arguments));
  check_format(arguments.trace, ".json .trace");
  Notes notes;
  const Tensors inputs = filled_inputs(*model, arguments, notes);
  const auto run_once = [&] { model->run(inputs); };
  result.first_run_ms = milliseconds(run_once);
  const std::vector<double> times = time_runs(arguments.runs, run_once);
  result.median_ms = quantile(times, 0.5);
  result.p90_ms = quantile(times, 0.9);
  result.peak_rss_bytes = peak_rss_bytes();
  result.runs = times.size();
  if (is_one_gpu(arguments.options.backend)) {
    try {
      result.resident_median_ms = resident_median(*model, inputs, arguments);
    } catch (const Error& error) {
      // Where the host has to read an input or write an output, there is no such figure.
      if (error.kind() != Error::Kind::argument) throw;
    }
  }

  std::optional<RatedProfile> profile;
  if (arguments.profile || !arguments.trace.empty()) {
    const int runs = arguments.runs ? arguments.runs : std::min(times.size(), kMostProfiledRuns);
    Report report = Report::parse(model->profile(inputs, {}, runs));
    if (!arguments.trace.empty()) write_file(arguments.trace, trace_of(report).line());
    if (arguments.profile) profile = RatedProfile{std::move(report), peak_gflops(), peak_gbytes()};
  }
  notes.show();
  if (arguments.json) {
    Json json = bench_json(result);
    if (profile) json.add("profile", profile_json(*profile));
    return fmt::print("{}", json.line());
  }
  print_bench(result);
  if (profile) print_profile(*profile);
}

}  // namespace rabbet::cli
