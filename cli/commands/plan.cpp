#include <filesystem>

#include "commands/commands.h"
#include "commands/inputs.h"
#include "commands/language.h"
#include "commands/report.h"
#include "io/write.h"

namespace rabbet::cli {
namespace {

void print_plan(const Report& plan) {
  print_steps(plan.at("steps"));
  const auto size = [&](const char* key) { return size_text(plan.at(key)); };
  fmt::print("\nweights  {}\narena    {} (lower bound {}; {} with no reuse)\nscratch  {}\n",
             size("weight_bytes"), size("arena_bytes"), size("lower_bound_bytes"),
             size("unshared_bytes"), size("scratch_bytes"));
  if (const int64_t launches = plan.at("launches"); launches != 0)
    fmt::print("launches {}\n", launches);
}

void write_kernels(const std::map<std::string, std::string>& kernels,
                   const std::filesystem::path& folder, std::span<const std::string> inputs) {
  if (kernels.empty())
    stop("the plan has no generated kernels: --kernels needs --backend opencl or cuda");
  for (const auto& [name, source] : kernels) check_output(folder / name, inputs);
  for (const auto& [name, source] : kernels) write_file(folder / name, source);
}

// Writes the files that are asked for, and gives the report.
Report plan_with_files(const Model& model, const Tensors& inputs, const Arguments& arguments,
                       std::span<const std::string> read) {
  Report report = Report::parse(model.plan(inputs));
  if (!arguments.kernels.empty()) write_kernels(model.kernels(inputs), arguments.kernels, read);
  if (!arguments.html.empty()) write_file(arguments.html, model.picture(inputs));
  return report;
}

#ifdef RABBET_HAS_LANGUAGE
void plan_language(const Arguments& arguments, std::span<const std::string> read) {
  const LanguageModel model(arguments.model, arguments.options);
  const auto [step, inputs] = model.decoding_step();
  const Report report = plan_with_files(step, inputs, arguments, read);
  if (arguments.json) {
    Json json = json_of(report);
    add_cache(json, model, arguments);
    return fmt::print("{}", json.line());
  }
  fmt::print("Decoding one token:\n");
  print_plan(report);
  fmt::print("cache    {}\n", cache_text(model, arguments));
}
#endif

}  // namespace

void plan(const Arguments& arguments) {
  const Model model(arguments.model, arguments.options);
  const std::vector<std::string> read = files_read(model, arguments);
  if (!arguments.kernels.empty()) make_folder(arguments.kernels);
  check_output(arguments.html, read);
  check_format(arguments.html, ".html .htm");
#ifdef RABBET_HAS_LANGUAGE
  if (is_taken_as_language(model, arguments)) return plan_language(arguments, read);
#endif
  Notes notes;
  const Report report =
      plan_with_files(model, filled_inputs(model, arguments, notes), arguments, read);
  notes.show();
  if (arguments.json) return fmt::print("{}", json_of(report).line());
  print_plan(report);
}

}  // namespace rabbet::cli
