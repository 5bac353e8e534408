// The public call: checks, a subject, the search, and the report.
#include <rabbet/quantize.hpp>

#include <chrono>

#include "formats/folder.h"
#include "formats/writer.h"
#include "runtime/model.h"
#include "tune/language/language.h"
#include "tune/network/network.h"
#include "tune/report.h"

namespace rabbet::tune {
namespace {

void check_options(const QuantizeOptions& options) {
  const auto& [weights, activations, data, max_error, threads, progress] = options;
  constexpr Error::Kind kArgument = Error::Kind::argument;
  if (weights != "int8" && weights != "int4" && weights != "f16")
    fail(kArgument, "weights: expected int8, int4 or f16, found '{}'", weights);
  if (!activations.empty() && activations != "int8" && activations != "int16")
    fail(kArgument, "activations: expected int8 or int16, found '{}'", activations);
  if (!activations.empty() && weights == "f16")
    fail(kArgument, "{} activations need int8 or int4 weights, not f16", activations);
  if (max_error && !(*max_error > 0))
    fail(kArgument, "max_error: expected more than 0, found {}", *max_error);
  if (threads < 0) fail(kArgument, "threads: expected 0 or more, found {}", threads);
  if (!data && !activations.empty())
    fail(kArgument, "{} activations need data to calibrate on, and none is given", activations);
  if (!data && max_error)
    fail(kArgument, "max_error needs data to measure the error on, and none is given");
}

std::unique_ptr<Subject> open_subject(Workshop& workshop, std::shared_ptr<const Source> source,
                                      [[maybe_unused]] const std::string& path,
                                      [[maybe_unused]] const std::string& target,
                                      const Staging& staging) {
#ifdef RABBET_HAS_LANGUAGE
  if (auto subject = open_language_model(workshop, *source, path, target)) return subject;
#endif
  if (std::unique_ptr<Writer> writer = source->writer())
    return open_network(workshop, std::move(source), std::move(writer), staging.folder());
  refuse(
      "a model of the format '{}' cannot be quantized: expected an ONNX, TFLite or circle file, or "
      "a "
      "language model as GGUF or safetensors",
      source->format);
}

// The two take turns, since the speed of a machine drifts. Each gets its median.
void time_runs(Workshop& workshop, const std::array<std::function<void()>, 2>& runs,
               std::array<Cost, 2>& costs) {
  using Clock = std::chrono::steady_clock;
  constexpr int kTurns = 5;
  constexpr auto kTurn = std::chrono::milliseconds(20);
  std::array<std::vector<double>, 2> times;
  for (int turn = 0; turn < 2 * kTurns; ++turn) {
    workshop.show("timing", turn, 2 * kTurns);
    const std::function<void()>& run = runs[turn % 2];
    if (turn < 2) run();
    const Clock::time_point start = Clock::now();
    int count = 0;
    for (; count == 0 || Clock::now() - start < kTurn; ++count) run();
    times[turn % 2].push_back(
        std::chrono::duration<double, std::milli>(Clock::now() - start).count() / count);
  }
  workshop.show("timing", 2 * kTurns, 2 * kTurns);
  for (const int i : {0, 1}) {
    std::ranges::sort(times[i]);
    costs[i].ms = times[i][kTurns / 2];
  }
}

QuantizeReport run_job(const std::string& path, const std::string& target,
                       const QuantizeOptions& options) {
  check_options(options);
  Workshop workshop(options);
  std::vector files{path};
  const std::shared_ptr<const Source> source = [&] {
    const NamedFiles named(files);
    return open_model(path, workshop.run_options());
  }();
  Staging staging(target, files);
  staging.expect_file();
  const std::unique_ptr<Subject> subject = open_subject(workshop, source, path, target, staging);
  if (options.max_error && subject->held_out == 0) {
    fail(Error::Kind::argument,
         "max_error needs more data: some is held out to measure on, and there is too little");
  }
  const Candidate chosen = search(workshop, *subject, staging);

  std::array<Cost, 2> costs{{{0}, {staging.bytes()}}};
  for (const auto& file : source->files) costs[0].bytes += std::ssize(file->bytes());
  if (chosen.deviation)
    time_runs(workshop, {subject->load_run(path), subject->load_run(chosen.path)}, costs);
  QuantizeReport result = report(options, *subject, chosen, costs[0], costs[1]);
  staging.commit();
  return result;
}

}  // namespace
}  // namespace rabbet::tune

rabbet::QuantizeReport rabbet::quantize(const std::string& source, const std::string& target,
                                        const QuantizeOptions& options) {
  return guarded([&] { return tune::run_job(source, target, options); });
}
