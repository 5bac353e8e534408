// The subcommands that print one of the library's reports.
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "commands/inputs.h"
#include "commands/report.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

void print_tensors(std::string_view title, const Json& tensors) {
  if (!tensors.empty()) fmt::print("\n{}\n", title);
  for (const Json& tensor : tensors) {
    std::vector<std::string> axes;
    for (const Json& axis : tensor.at("shape")) {
      axes.push_back(axis.is_string() ? text_of(axis) : axis.is_null() ? "?" : axis.dump());
    }
    fmt::print("  {}  {} {}", text_of(tensor.at("name")), text_of(tensor.at("dtype")),
               tensor.at("shape").is_null() ? "of any rank" : "[" + joined(axes) + "]");
    if (const Json quantization = tensor.value("quantization", Json()); quantization.is_object()) {
      const Json& scales = quantization.at("scales");
      fmt::print("  {}", scales.size() == 1
                             ? fmt::format("scale {:g}, zero point {}", scales[0].get<double>(),
                                           quantization.at("zero_points").at(0).dump())
                             : fmt::format("{} scales along axis {}", scales.size(),
                                           quantization.at("axis").dump()));
    }
    fmt::print("\n");
  }
}

void print_operators(const Json& operators) {
  for (const bool supported : {true, false}) {
    std::string lines;
    for (const Json& op : operators) {
      if (op.contains("problem") == supported) continue;
      lines += fmt::format("{:7}  {}{}\n", op.at("count").get<int64_t>(), text_of(op.at("name")),
                           supported ? "" : ": " + text_of(op.at("problem")));
    }
    if (!lines.empty())
      fmt::print("\n{}\n{}", supported ? "operators" : "unsupported operators", lines);
  }
}

void print_model(const Json& model) {
  fmt::print("{}, {}\n", text_of(model.at("format")), size_text(model.at("file_bytes")));
  print_tensors("inputs", model.at("inputs"));
  print_tensors("outputs", model.at("outputs"));
  if (const size_t count = model.at("optional_inputs").size()) {
    fmt::print("\n{} more inputs have values in the file (--json lists them)\n", count);
  }
  if (!model.at("signatures").empty()) fmt::print("\nsignatures\n");
  for (const Json& key : model.at("signatures")) fmt::print("  {}\n", text_of(key));
  if (!model.at("metadata").empty()) fmt::print("\nmetadata\n");
  for (const auto& [key, value] : model.at("metadata").items()) {
    fmt::print("  {}: {:.100}\n", printable(key), text_of(value));
  }
  print_operators(model.at("operators"));
}

void print_steps(const Json& steps) {
  fmt::print("{:>5}  {:<9} {:<14} {}\n", "step", "backend", "kind", "nodes");
  for (size_t index = 0; const Json& step : steps) {
    fmt::print("{:5}  {:<9} {:<14} {}{}{}\n", index++, text_of(step.at("backend")),
               text_of(step.at("kind")), nodes_text(step),
               step.value("plain", false) ? " (plain evaluator)" : "",
               step.contains("reason") ? " (" + text_of(step.at("reason")) + ")" : "");
  }
}

void print_plan(const Json& plan) {
  print_steps(plan.at("steps"));
  const auto size = [&](const char* key) { return size_text(plan.at(key)); };
  fmt::print("\nweights  {}\narena    {} (lower bound {}; {} with no reuse)\nscratch  {}\n",
             size("weight_bytes"), size("arena_bytes"), size("lower_bound_bytes"),
             size("unshared_bytes"), size("scratch_bytes"));
  if (plan.at("launches") != 0) fmt::print("launches {}\n", plan.at("launches").dump());
}

void make_folder(const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) stop("cannot make the folder {}: {}", folder.string(), error.message());
  if (access(folder.c_str(), W_OK) != 0)
    stop("cannot write in {}: {}", folder.string(), std::strerror(errno));
}

void write_kernels(const std::map<std::string, std::string>& kernels,
                   const std::filesystem::path& folder, std::span<const std::string> inputs) {
  if (kernels.empty())
    stop("the plan has no generated kernels: --kernels needs --backend opencl or cuda");
  for (const auto& [name, source] : kernels) check_output(folder / name, inputs);
  for (const auto& [name, source] : kernels) write_file(folder / name, source);
}

std::string error_text(const Json& entry) {
  const Json& error = entry.at("error");
  return error.is_number() ? fmt::format("{:.2g}", error.get<double>()) : "infinite";
}

}  // namespace

void inspect(const Arguments& arguments) {
  Json report = Json::parse(rabbet::inspect(arguments.model, arguments.options));
  const bool placed =
      arguments.options.backend != Options().backend || !arguments.options.pins.empty();
  if (placed && report.at("unsupported").empty()) {
    const Model model(arguments.model, arguments.options);
    report["steps"] = Json::parse(model.plan({}, arguments.shapes)).at("steps");
  }
  if (arguments.json) return fmt::print("{}", json_line(report));
  print_model(report);
  if (!report.contains("steps")) return;
  fmt::print("\n");
  print_steps(report.at("steps"));
}

void plan(const Arguments& arguments) {
  const Model model(arguments.model, arguments.options);
  const std::vector<std::string> read = files_read(model, arguments);
  if (!arguments.kernels.empty()) make_folder(arguments.kernels);
  check_output(arguments.html, read);
  check_format(arguments.html, ".html .htm");
  Notes notes;
  const Tensors inputs = filled_inputs(model, arguments, notes);
  const std::string report = model.plan(inputs);
  if (!arguments.kernels.empty()) write_kernels(model.kernels(inputs), arguments.kernels, read);
  if (!arguments.html.empty()) write_file(arguments.html, model.picture(inputs));
  notes.show();
  if (arguments.json) return fmt::print("{}\n", report);
  print_plan(Json::parse(report));
}

void check(const Arguments& arguments) {
  const Model model(arguments.model, arguments.options);
  Notes notes;
  const Json report = Json::parse(model.check(filled_inputs(model, arguments, notes)));
  const std::string backend = text_of(report.at("backend"));
  if (arguments.json) {
    fmt::print("{}", json_line(report));
  } else {
    for (const Json& output : report.at("outputs")) {
      fmt::print("{}  {}  relative error {}\n", text_of(output.at("name")),
                 output.at("agree") ? "agrees" : "DIFFERS", error_text(output));
    }
  }
  if (const Json& first = report.at("first"); !report.at("agree")) {
    if (first.is_null()) stop("{} and reference give different outputs", backend);
    stop("{} and reference first part at node '{}', in tensor '{}', with relative error {}",
         backend, text_of(first.at("node")), text_of(first.at("tensor")), error_text(first));
  }
  notes.show();
  if (!arguments.json) fmt::print("{} agrees with reference\n", backend);
}

void devices(const Arguments& arguments) {
  const std::string report = rabbet::devices();
  if (arguments.json) return fmt::print("{}\n", report);
  for (const Json& device : Json::parse(report)) {
    fmt::print("{:<10} {}\n", text_of(device.at("backend")), text_of(device.at("name")));
  }
}

}  // namespace rabbet::cli
