#include <algorithm>
#include <optional>

#include <rabbet/device.hpp>

#include "commands/commands.h"
#include "commands/inputs.h"
#include "commands/language.h"
#include "commands/measurements.h"
#include "commands/profile.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

// Without --runs: the fewest runs to time, and the most to profile.
constexpr size_t kLeastRuns = 5, kMostProfiledRuns = 200;

struct BenchResult {
  double load_ms = 0, first_run_ms = 0, median_ms = 0, p90_ms = 0;
  int64_t peak_rss_bytes = 0;
  size_t runs = 0;
  std::optional<double> resident_median_ms;
};

// Inputs and outputs stay on the device, so nothing is timed but the launch and the kernels.
double resident_median(const Model& model, const Tensors& inputs, const Arguments& arguments) {
  const auto uploaded = [&](Tensors tensors) {
    for (auto& [name, tensor] : tensors) tensor = upload(arguments.options.backend, tensor);
    return tensors;
  };
  const Tensors outputs = uploaded(model.run(inputs)), resident = uploaded(inputs);
  return quantile(time_runs(arguments.runs, kLeastRuns, [&] { model.run(resident, outputs); }),
                  0.5);
}

bool is_one_gpu(std::string_view backend) {
  return (backend.starts_with("opencl") || backend.starts_with("cuda")) &&
         backend.find(',') == std::string_view::npos;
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
#ifdef RABBET_HAS_LANGUAGE
  if (is_taken_as_language(*model, arguments)) {
    model.reset();
    return bench_language(arguments);
  }
#endif
  Notes notes;
  const Tensors inputs = filled_inputs(*model, arguments, notes);
  const auto run_once = [&] { model->run(inputs); };
  result.first_run_ms = milliseconds(run_once);
  const std::vector<double> times = time_runs(arguments.runs, kLeastRuns, run_once);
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

  const std::optional<RatedProfile> profile =
      profile_if_asked(*model, inputs, arguments, std::min(times.size(), kMostProfiledRuns));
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
