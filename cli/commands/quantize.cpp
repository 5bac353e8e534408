#include <cmath>
#include <filesystem>

#include <rabbet/interruptible.hpp>

#include "commands/report.h"
#include "commands/samples.h"
#include "io/progress.h"
#include "io/strings.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

constexpr size_t kMostLayersListed = 10, kMostNodesNamed = 5;

std::string with_decibels(const Report& error) {
  if (!error.is_number()) return "not finite";
  if (error == 0) return "0";
  return fmt::format("{:.3g} ({:.1f} dB)", error.get<double>(),
                     20 * std::log10(1 / error.get<double>()));
}

void print_costs(const Report& report) {
  const int64_t before = report.at("source_bytes"), after = report.at("target_bytes");
  fmt::print("size        {} -> {} ({:.0f}%)\n", size_text(before), size_text(after),
             100 * static_cast<double>(after) / static_cast<double>(before));
  if (report.at("source_ms").is_null()) return;
  const double source_ms = report.at("source_ms"), target_ms = report.at("target_ms");
  const auto ms = [](double time) {
    return time < 100 ? fmt::format("{:.3g} ms", time) : fmt::format("{:.0f} ms", time);
  };
  fmt::print("time        {} -> {} ({:.2f}x as fast)\n", ms(source_ms), ms(target_ms),
             source_ms / target_ms);
}

void print_errors(const Report& report) {
  const int64_t calibrated = report.at("calibrated"), held_out = report.at("held_out");
  if (const int64_t given = report.at("samples"); given > 0)
    fmt::print("samples     {}: {} calibrated on, {} held out\n", given, calibrated, held_out);
  const Report& outputs = report.at("outputs");
  if (report.at("error").is_null() && outputs.empty())
    return fmt::print("error       not measured: give inputs with --data\n");
  fmt::print("error       {} on {} inputs\n", with_decibels(report.at("error")),
             held_out > 0               ? "held-out"
             : report.at("samples") > 0 ? "calibration"
                                        : "made-up");
  for (size_t i = 0; outputs.size() > 1 && i < outputs.size(); ++i)
    fmt::print("            {} in {}\n", with_decibels(outputs[i].at("error")),
               text_of(outputs[i].at("name")));
  if (const Report& divergence = report.at("divergence"); divergence.is_number())
    fmt::print("divergence  {:.3g} nats a token\n", divergence.get<double>());
}

// All of them, or those whose member `flag` is true.
void print_layers(std::string_view title, const Report& layers, const char* flag = nullptr) {
  size_t count = 0;
  for (const Report& layer : layers) {
    if ((flag && !layer.at(flag).get<bool>()) || ++count > kMostLayersListed) continue;
    if (count == 1) {
      fmt::print("\n{}:\n  {:<20} {:<8} {:<12} {:<18} {}\n", title, "error", "weights",
                 "activations", "operator", "layer");
    }
    fmt::print("  {:<20} {:<8} {:<12} {:<18} {}\n", with_decibels(layer.at("error")),
               text_of(layer.at("weights")), text_of(layer.at("activations")),
               text_of(layer.at("type")), text_of(layer.at("name")));
  }
  if (count > kMostLayersListed) fmt::print("  and {} more\n", count - kMostLayersListed);
}

void print_float_operators(const Report& operators) {
  if (!operators.empty()) fmt::print("\nOperators that stay float:\n");
  std::map<std::string, std::vector<std::string>> names;  // By type and reason.
  for (const Report& each : operators) {
    names[text_of(each.at("type")) + ": " + text_of(each.at("reason"))].push_back(
        text_of(each.at("name")));
  }
  for (const auto& [group, all] : names) {
    const size_t named = std::min(all.size(), kMostNodesNamed);
    fmt::print("  {}\n    {}{}\n", group, joined(std::span(all).first(named)),
               named < all.size() ? fmt::format(" and {} more", all.size() - named) : "");
  }
}

void print_quantized(const Report& report, const std::string& target) {
  const Report& activations = report.at("activations");
  fmt::print("wrote       {}: {}, {} weights, {} activations\n", printable(target),
             text_of(report.at("format")), text_of(report.at("weights")),
             activations.is_null() ? "float" : text_of(activations));
  print_costs(report);
  print_errors(report);
  print_layers("The worst layers", report.at("worst_layers"));
  print_layers("Layers kept wider", report.at("layers"), "kept_wider");
  print_float_operators(report.at("float_operators"));
}

void check_outputs(const Model& model, const Arguments& arguments, const Samples& samples) {
  std::vector<std::string> read = files_read(model, arguments);
  for (const InputFile& file : samples.files()) read.push_back(file.path);
  check_output(arguments.output, read);
  // The tokenizer in a model's folder is not among its files. The library keeps the target off it.
  std::error_code is_no_folder;
  for (const auto& entry : std::filesystem::directory_iterator(arguments.model, is_no_folder)) {
    if (entry.path().extension() != ".html") read.push_back(entry.path());
  }
  check_output(arguments.html, read);
  if (!arguments.html.empty() && same_target(arguments.html, arguments.output))
    throw UsageError("--html and --output are the same file, " + arguments.html);
  check_format(arguments.html, ".html .htm");
}

QuantizeReport quantize_with_progress(const Arguments& arguments, Samples& samples, Notes& notes) {
  // The library has files of its own to remove, so a signal must not end the process at once.
  const StopRequest request;
  Meter meter;
  QuantizeOptions options = arguments.quantizing;
  options.threads = arguments.options.threads;
  if (!samples.files().empty()) {
    options.data = [&] {
      auto sample = samples.next();
      if (notes.has_new()) meter.erase();
      notes.show();
      return sample;
    };
  }
  options.progress = [&](std::string_view stage, int64_t done, int64_t total) {
    // The library cannot know how much data is to come.
    if (total == 0 && samples.files().size() > 1)
      return meter.show(stage, samples.files_opened(), samples.files().size());
    meter.show(stage, done, total);
  };
  QuantizeReport report;
  try {
    interruptible(StopRequest::is_made,
                  [&] { report = rabbet::quantize(arguments.model, arguments.output, options); });
  } catch (const Error& error) {
    stop("{}", samples.with_origin(error.what()));
  }
  return report;
}

}  // namespace

void quantize(const Arguments& arguments) {
  if (arguments.output.empty()) throw UsageError("expected -o FILE, where to write the model");
  const Model model(arguments.model, arguments.options);
  Notes notes;
  Samples samples(model, arguments, notes);
  check_outputs(model, arguments, samples);
  const QuantizeReport result = quantize_with_progress(arguments, samples, notes);
  if (!arguments.html.empty()) write_file(arguments.html, result.picture);
  const Report report = Report::parse(result.json);
  if (arguments.json) return fmt::print("{}", json_of(report).line());
  print_quantized(report, arguments.output);
}

}  // namespace rabbet::cli
