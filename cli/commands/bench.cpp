#include <algorithm>
#include <cmath>

#include <rabbet/device.hpp>

#include "commands/inputs.h"
#include "commands/measurements.h"
#include "commands/report.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

constexpr size_t kLeastRuns = 5;
constexpr double kDefaultMilliseconds = 1000;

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
Json trace_of(const Json& profile) {
  Json events = Json::array();
  double start = 0;
  for (const Json& step : profile.at("steps")) {
    const double microseconds = 1000 * step.at("ms").get<double>();
    events.push_back({{"name", step.at("kind").get<std::string>() + " " + nodes_text(step)},
                      {"cat", step.at("backend")},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", microseconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args", step}});
    start += microseconds;
  }
  return {{"traceEvents", events}, {"displayTimeUnit", "ms"}};
}

void add_rates(Json& profile) {
  profile["core_gflops"] = peak_gflops();
  profile["core_gbytes"] = peak_gbytes();
  for (Json& step : profile.at("steps")) {
    const double nanoseconds = std::max(1e6 * step.at("ms").get<double>(), 1.0);
    step["gflops"] = step.at("flops").get<double>() / nanoseconds;
    step["gbytes"] = step.at("bytes").get<double>() / nanoseconds;
  }
}

void print_profile(const Json& profile) {
  const double total = profile.at("total_ms");
  const double peak = profile.at("core_gflops"), bandwidth = profile.at("core_gbytes");
  fmt::print("\nOne core peaks at {:.0f} GFLOP/s, and moves {:.1f} GB/s in main memory.\n", peak,
             bandwidth);
  fmt::print("{:>9} {:>6} {:>9} {:>7} {:>8} {:>7}  {:<9} {:<14} {}\n", "ms", "share", "GFLOP/s",
             "of core", "GB/s", "of core", "backend", "kind", "nodes");
  for (const Json& step : profile.at("steps")) {
    const double ms = step.at("ms"), gflops = step.at("gflops"), gbytes = step.at("gbytes");
    fmt::print("{:9.4f} {:5.1f}% {:9.1f} {:6.0f}% {:8.1f} {:6.0f}%  {:<9} {:<14} {}{}\n", ms,
               100 * ms / total, gflops, 100 * gflops / peak, gbytes, 100 * gbytes / bandwidth,
               text_of(step.at("backend")), text_of(step.at("kind")), nodes_text(step),
               step.value("plain", false) ? " (plain evaluator)" : "");
  }
}

void print(const Json& report) {
  for (const auto& [key, label] : {std::pair{"load_ms", "load"},
                                   {"first_run_ms", "first run"},
                                   {"median_ms", "median"},
                                   {"p90_ms", "90th percentile"},
                                   {"resident_median_ms", "median, resident"}}) {
    if (report.contains(key))
      fmt::print("{:<17}{:10.3f} ms\n", label, report.at(key).get<double>());
  }
  fmt::print("{:<17}{:>14}\n{:<17}{:10}\n", "peak memory", size_text(report.at("peak_rss_bytes")),
             "runs", report.at("runs").get<size_t>());
  if (report.contains("profile")) print_profile(report.at("profile"));
}

}  // namespace

void bench(const Arguments& arguments) {
  Json report;
  std::optional<Model> model;
  report["load_ms"] = milliseconds([&] { model.emplace(arguments.model, arguments.options); });
  check_output(arguments.trace, files_read(*model, arguments));
  check_format(arguments.trace, ".json .trace");
  Notes notes;
  const Tensors inputs = filled_inputs(*model, arguments, notes);
  const auto run_once = [&] { model->run(inputs); };
  report["first_run_ms"] = milliseconds(run_once);
  const std::vector<double> times = time_runs(arguments.runs, run_once);
  report["median_ms"] = quantile(times, 0.5);
  report["p90_ms"] = quantile(times, 0.9);
  report["peak_rss_bytes"] = peak_rss_bytes();
  report["runs"] = times.size();
  if (is_one_gpu(arguments.options.backend)) {
    try {
      report["resident_median_ms"] = resident_median(*model, inputs, arguments);
    } catch (const Error& error) {
      // Where the host has to read an input or write an output, there is no such figure.
      if (error.kind() != Error::Kind::argument) throw;
    }
  }

  if (arguments.profile || !arguments.trace.empty()) {
    constexpr size_t kMostProfiled = 200;
    const int runs = arguments.runs ? arguments.runs : std::min(times.size(), kMostProfiled);
    Json profile = Json::parse(model->profile(inputs, {}, runs));
    if (!arguments.trace.empty()) write_file(arguments.trace, json_line(trace_of(profile)));
    if (arguments.profile) add_rates(report["profile"] = std::move(profile));
  }
  notes.show();
  if (arguments.json) return fmt::print("{}", json_line(report));
  print(report);
}

}  // namespace rabbet::cli
