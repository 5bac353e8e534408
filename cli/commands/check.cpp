#include "commands/commands.h"
#include "commands/inputs.h"
#include "commands/report.h"

namespace rabbet::cli {
namespace {

std::string error_text(const Report& entry) {
  const Report& error = entry.at("error");
  return error.is_number() ? fmt::format("{:.2g}", error.get<double>()) : "infinite";
}

}  // namespace

void check(const Arguments& arguments) {
  const Model model(arguments.model, arguments.options);
  Notes notes;
  const Report report = Report::parse(model.check(filled_inputs(model, arguments, notes)));
  const std::string backend = text_of(report.at("backend"));
  if (arguments.json) {
    fmt::print("{}", json_of(report).line());
  } else {
    for (const Report& output : report.at("outputs")) {
      fmt::print("{}  {}  relative error {}\n", text_of(output.at("name")),
                 output.at("agree") ? "agrees" : "DIFFERS", error_text(output));
    }
  }
  if (const Report& first = report.at("first"); !report.at("agree")) {
    if (first.is_null()) stop("{} and reference give different outputs", backend);
    stop("{} and reference first part at node '{}', in tensor '{}', with relative error {}",
         backend, text_of(first.at("node")), text_of(first.at("tensor")), error_text(first));
  }
  notes.show();
  if (!arguments.json) fmt::print("{} agrees with reference\n", backend);
}

}  // namespace rabbet::cli
