#include "commands/commands.h"
#include "commands/language.h"
#include "commands/report.h"
#include "io/messages.h"
#include "io/strings.h"

namespace rabbet::cli {
namespace {

void print_tensors(std::string_view title, const Report& tensors) {
  if (!tensors.empty()) fmt::print("\n{}\n", title);
  for (const Report& tensor : tensors) {
    std::vector<std::string> axes;
    for (const Report& axis : tensor.at("shape")) {
      axes.push_back(axis.is_string() ? text_of(axis)
                     : axis.is_null() ? "?"
                                      : std::to_string(axis.get<int64_t>()));
    }
    const std::string kind = tensor.value("kind", "array"), dtype = text_of(tensor.at("dtype"));
    const std::string shape =
        tensor.at("shape").is_null() ? "of any rank" : "[" + joined(axes) + "]";
    fmt::print("  {}  {}{}{}", text_of(tensor.at("name")),
               tensor.value("optional", false) ? "optional " : "",
               kind == "sequence" || kind == "maps" ? "sequence of " : "",
               tensor.contains("key_dtype")
                   ? fmt::format("{} from {} to {}", kind, text_of(tensor.at("key_dtype")), dtype)
                   : fmt::format("{} {}", dtype, shape));
    if (const Report quantization = tensor.value("quantization", Report());
        quantization.is_object()) {
      const Report& scales = quantization.at("scales");
      fmt::print("  {}", scales.size() == 1
                             ? fmt::format("scale {:g}, zero point {}", scales[0].get<double>(),
                                           quantization.at("zero_points").at(0).get<int64_t>())
                             : fmt::format("{} scales along axis {}", scales.size(),
                                           quantization.at("axis").get<int>()));
    }
    fmt::print("\n");
  }
}

void print_operators(const Report& operators) {
  for (const bool supported : {true, false}) {
    std::string lines;
    for (const Report& op : operators) {
      if (op.contains("problem") == supported) continue;
      lines += fmt::format("{:7}  {}{}\n", op.at("count").get<int64_t>(), text_of(op.at("name")),
                           supported ? "" : ": " + text_of(op.at("problem")));
    }
    if (!lines.empty())
      fmt::print("\n{}\n{}", supported ? "operators" : "unsupported operators", lines);
  }
}

void print_model(const Report& model) {
  fmt::print("{}, {}\n", text_of(model.at("format")), size_text(model.at("file_bytes")));
  print_tensors("inputs", model.at("inputs"));
  print_tensors("outputs", model.at("outputs"));
  if (const size_t count = model.at("optional_inputs").size()) {
    fmt::print("\n{} more inputs have values in the file (--json lists them)\n", count);
  }
  if (!model.at("signatures").empty()) fmt::print("\nsignatures\n");
  for (const Report& key : model.at("signatures")) fmt::print("  {}\n", text_of(key));
  if (!model.at("metadata").empty()) fmt::print("\nmetadata\n");
  for (const auto& [key, value] : model.at("metadata").items()) {
    fmt::print("  {}: {:.100}\n", printable(key), text_of(value));
  }
  print_operators(model.at("operators"));
}

// What is told of a language model beyond its report. Both are empty for other models.
struct LanguageFacts {
  std::optional<Json> json;
  std::string text;
};

LanguageFacts language_facts([[maybe_unused]] const Report& report,
                             [[maybe_unused]] const Arguments& arguments) {
#ifdef RABBET_HAS_LANGUAGE
  if (!report.at("metadata").contains("trained_context") || !arguments.options.signature.empty()) {
    return {};
  }
  try {
    const LanguageModel model(arguments.model, arguments.options);
    Json json = Json::object();
    add_cache(json, model, arguments);
    return {json, "cache: " + cache_text(model, arguments)};
  } catch (const Error& error) {
    return {Json::object({{"problem", error.what()}}), "does not load: " + printable(error.what())};
  }
#else
  return {};
#endif
}

}  // namespace

void inspect(const Arguments& arguments) {
  const Report report = Report::parse(rabbet::inspect(arguments.model, arguments.options));
  const bool placed =
      arguments.options.backend != Options().backend || !arguments.options.pins.empty();
  Report steps;
  if (placed && report.at("unsupported").empty()) {
    const Model model(arguments.model, arguments.options);
    steps = Report::parse(model.plan({}, arguments.shapes)).at("steps");
  }
  const LanguageFacts language = language_facts(report, arguments);
  if (arguments.json) {
    Json json = json_of(report);
    if (language.json) json.add("language", *language.json);
    if (!steps.is_null()) json.add("steps", json_of(steps));
    return fmt::print("{}", json.line());
  }
  print_model(report);
  if (language.json) fmt::print("\nlanguage model\n  {}\n", language.text);
  if (steps.is_null()) return;
  fmt::print("\n");
  print_steps(steps);
}

}  // namespace rabbet::cli
