#include "tune/report.h"

#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "report/picture.h"

namespace rabbet::tune {
namespace {

constexpr size_t kWorstLayers = 5;

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Error by layer</title>
<style>
body {{ font: 15px system-ui, sans-serif; color: #222; background: #fff; margin: 1em 2em }}
h1 {{ font-size: 1.4em; margin: 0 }} h2 {{ font-size: 1em; margin: 1.5em 0 .3em }} p {{ margin: .3em 0 }}
table {{ border-collapse: collapse; width: 100%; max-width: 1400px; font-size: 13px }}
th {{ text-align: left; border-bottom: 1px solid #888 }} td, th {{ padding: 1px .8em 1px 0 }}
td:first-child {{ overflow-wrap: anywhere }} tr:hover {{ background: #f2f2f2 }}
.number {{ text-align: right; white-space: nowrap }} .bar {{ width: 40% }}
svg {{ display: block; width: 100%; height: 12px; fill: #479 }} .worst {{ fill: #c22 }} .wider {{ fill: #3a6 }}
</style>
<h1>Error by layer</h1>
<p>{}</p>
<p>A bar is the relative error that a layer adds to its own result. Red ones are the worst, and green
ones belong to layers that were kept wider.</p>
<table>
<tr><th>layer<th>operator<th>weights<th>activations<th class="number">error<th class="bar">
{}</table>
{}</html>
)";

// A layer as it was written.
struct Row {
  const Layer& layer;
  std::string_view weights, activations;
  bool is_wider;
  double error;
};

std::vector<Row> rows_of(const QuantizeOptions& options, Subject& subject,
                         std::span<const Width> widths) {
  const std::map<Width, std::string_view> names{
      {Width::coded_int4, "int4"}, {Width::coded_int8, "int8"}, {Width::int4, "int4"},
      {Width::int6, "int6"},       {Width::int8, "int8"},       {Width::f16, "f16"},
      {Width::source, "float"}};
  std::vector<Row> rows;
  for (size_t i = 0; i < widths.size(); ++i) {
    const Layer& layer = subject.layers[i];
    const Width width = widths[i];
    rows.push_back(
        {layer, names.at(width), is_coded(width) ? std::string_view(options.activations) : "float",
         width != layer.widths[0], width == Width::source ? 0 : subject.error_of(i, width)});
  }
  return rows;
}

std::vector<const Row*> worst_of(std::span<const Row> rows) {
  std::multimap<double, const Row*> by_error;
  for (const Row& row : rows) by_error.emplace(-row.error, &row);
  std::vector<const Row*> worst;
  for (const auto& [error, row] : by_error) {
    if (worst.size() < kWorstLayers && row->error > 0) worst.push_back(row);
  }
  return worst;
}

Json json_of(const Row& row) {
  return Json::object({{"name", row.layer.name},
                       {"type", row.layer.type},
                       {"size", row.layer.weights},
                       {"weights", row.weights},
                       {"activations", row.activations},
                       {"kept_wider", row.is_wider},
                       {"error", row.error}});
}

Json json_of(std::optional<double> number) { return number ? Json(*number) : Json(); }

std::string summary(const Candidate& chosen, const Cost& source, const Cost& target) {
  std::string text = fmt::format("From {} to {}.", in_units(source.bytes), in_units(target.bytes));
  if (source.ms && target.ms)
    text += fmt::format(" A run took {:.3g} ms, and takes {:.3g} ms.", *source.ms, *target.ms);
  if (chosen.deviation)
    text += fmt::format(" The outputs' relative error is {:.3g}.", chosen.deviation->error());
  return text;
}

std::string table_of(std::span<const Row> rows, std::span<const Row* const> worst) {
  std::string html;
  for (const Row& row : rows) {
    const bool is_worst = std::ranges::count(worst, &row) > 0;
    html +=
        fmt::format(R"(<tr><td>{}<td>{}<td>{}<td>{}<td class="number">{:.2f}%<td><svg class="{}">)"
                    R"(<rect height="12" width="{:.1f}%"/></svg>)"
                    "\n",
                    escaped(row.layer.name), escaped(row.layer.type), row.weights, row.activations,
                    100 * row.error, row.is_wider ? "wider" : (is_worst ? "worst" : ""),
                    worst.empty() ? 0 : 100 * row.error / worst[0]->error);
  }
  return html;
}

std::string table_of(std::span<const FloatOperator> operators) {
  if (operators.empty()) return "";
  std::string html =
      "<h2>Operators that stay float</h2>\n<table>\n<tr><th>node<th>operator<th>why\n";
  for (const auto& [name, type, reason] : operators)
    html += fmt::format("<tr><td>{}<td>{}<td>{}\n", escaped(name), escaped(type), escaped(reason));
  return html + "</table>\n";
}

}  // namespace

QuantizeReport report(const QuantizeOptions& options, Subject& subject, const Candidate& chosen,
                      const Cost& source, const Cost& target) {
  const std::vector<Row> rows = rows_of(options, subject, chosen.widths);
  const std::vector<const Row*> worst = worst_of(rows);
  const Deviation deviation = chosen.deviation.value_or(Deviation());
  Json outputs = Json::array(), layers = Json::array(), worst_layers = Json::array(),
       floats = Json::array();
  for (const Deviation::Output& output : deviation.outputs())
    outputs.push(Json::object({{"name", output.name}, {"error", output.error()}}));
  for (const Row& row : rows) layers.push(json_of(row));
  for (const Row* row : worst) worst_layers.push(json_of(*row));
  for (const auto& [name, type, reason] : chosen.float_operators)
    floats.push(Json::object({{"name", name}, {"type", type}, {"reason", reason}}));
  const Json json = Json::object(
      {{"format", subject.format},
       {"weights", options.weights},
       {"activations", options.activations.empty() ? Json() : Json(options.activations)},
       {"source_bytes", source.bytes},
       {"target_bytes", target.bytes},
       {"source_ms", json_of(source.ms)},
       {"target_ms", json_of(target.ms)},
       {"samples", subject.given},
       {"calibrated", subject.calibrated},
       {"held_out", subject.held_out},
       {"error", chosen.deviation ? Json(deviation.error()) : Json()},
       {"divergence", json_of(deviation.divergence)},
       {"outputs", outputs},
       {"worst_layers", worst_layers},
       {"layers", layers},
       {"float_operators", floats}});
  return {json.text(), fmt::format(kPage, summary(chosen, source, target), table_of(rows, worst),
                                   table_of(chosen.float_operators))};
}

}  // namespace rabbet::tune
