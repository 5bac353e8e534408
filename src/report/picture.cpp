#include "report/picture.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "plan/stage.h"

namespace rabbet {
namespace {

constexpr std::string_view kPage = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{0}</title>
<style>
body {{ font: 15px system-ui, sans-serif; color: #222; background: #fff; margin: 1em 2em }}
h1 {{ font-size: 1.4em; margin: 0 }} h2 {{ font-size: 1em; margin: 1em 0 0 }} p {{ margin: .3em 0 }}
svg {{ width: 100%; max-width: 1400px }} text {{ font-size: 13px; fill: #444 }}
line, polyline, text {{ pointer-events: none }} polyline {{ fill: none }}
.grid {{ stroke: #e4e4e4 }} .live {{ stroke: #222; stroke-width: 1.2 }}
.bound {{ stroke: #c22; stroke-width: 1.5; stroke-dasharray: 7 4 }} .peak {{ fill: #c222 }}
.buffer {{ stroke: #0008; stroke-width: .6 }}
.written {{ fill: #fff5; stroke: #0007; stroke-width: .5 }}
.read {{ fill: #fff4; stroke: #000a; stroke-width: .6; stroke-dasharray: 2 2 }}
.step {{ fill: #ccc; stroke: #fff; stroke-width: .4 }} .banded {{ fill: #479 }}
rect:hover {{ stroke: #000; stroke-width: 2 }}
#tip {{ position: fixed; max-width: 40em; padding: .4em .7em; border-radius: 4px; font-size: 13px;
  color: #fff; background: #222e; white-space: pre-wrap; overflow-wrap: anywhere; pointer-events: none }}
</style>
<h1>{0}</h1>
<p>Each coloured box is a buffer, by step and address, and the boxes inside it are its sub-tensors.
The black line is the bytes live. Dark steps run in bands. Point at anything for its source nodes.</p>
{1}<div id="tip" hidden></div>
<script>
const tip = document.getElementById("tip");
addEventListener("mousemove", ({{ target, clientX: x, clientY: y }}) => {{
  tip.textContent = target.dataset?.tip ?? "";
  tip.hidden = !tip.textContent;
  tip.style.left = tip.style.top = 0;
  tip.style.left = Math.max(0, Math.min(x + 14, innerWidth - tip.offsetWidth - 20)) + "px";
  tip.style.top = Math.max(0, Math.min(y + 14, innerHeight - tip.offsetHeight - 4)) + "px";
}});
</script>
</html>
)";

std::string source_nodes(std::span<const Stage> stages) {
  Names names;
  for (const Stage& stage : stages) {
    for_each_node(stage, [&](const Node& node) { merge(names, node.names); });
  }
  std::string list;
  for (const std::string_view name : names) list.append(list.empty() ? "" : ", ").append(name);
  return list;
}

// A value that takes a run of elements out of every so many, as a channel slice does, has no one
// address. Gives that period, or 0 if the value is contiguous.
int64_t period(const Shape& shape, const Dims& strides) {
  Dims axes = iota(std::ssize(shape));
  std::sort(axes.begin(), axes.end(),
            [&](int64_t a, int64_t b) { return strides[a] < strides[b]; });
  int64_t run = 1;
  for (const int64_t axis : axes) {
    if (shape[axis] == 1 || strides[axis] == 0) continue;
    if (strides[axis] != run) return std::abs(strides[axis]);
    run *= shape[axis];
  }
  return 0;
}

class Chart {
 public:
  explicit Chart(const Plan& plan)
      : plan_(plan), steps_(std::ssize(plan.steps)), live_(steps_ + 1) {
    for (const Buffer& buffer : plan.buffers) {
      live_[buffer.first] += buffer.size;
      live_[std::min(buffer.last + 1, steps_)] -= buffer.size;
    }
    std::partial_sum(live_.begin(), live_.end(), live_.begin());
    peak_ = std::max_element(live_.begin(), live_.end()) - live_.begin();
    for (const Step& step : plan.steps) names_.push_back(source_nodes(step.stages));
  }

  std::string html(std::string_view caption) {
    add("<h2>{}</h2>\n<p>{} steps, {} buffers. Arena {}; lower bound {}, at the peak in step "
        "{}.</p>\n",
        escaped(caption), steps_, plan_.buffers.size(), in_units(plan_.arena_bytes),
        in_units(live_[peak_]), peak_);
    if (plan_.arena_bytes == 0) return html_;
    add("<svg viewBox=\"0 0 {} {}\">\n", kRight + 20, kBottom + 40);
    draw_axes();
    box("peak", {plan_.arena_bytes, peak_, peak_}, "The peak\n" + names_[peak_]);
    for (size_t i = 0; i < plan_.buffers.size(); ++i) draw_buffer(i);
    for (int64_t step = 0; step < steps_; ++step) draw_step(step);
    draw_live_bytes();
    return html_ + "</svg>\n";
  }

 private:
  static constexpr double kLeft = 80, kRight = 1180, kTop = 26, kBottom = 440;

  template <class... Args>
  void add(fmt::format_string<const Args&...> text, const Args&... args) {
    html_ += fmt::vformat(text, fmt::make_format_args(args...));
  }

  static double share(int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  }
  double x(int64_t step) const { return kLeft + (kRight - kLeft) * share(step, steps_); }
  double y(int64_t address) const {
    return kBottom - (kBottom - kTop) * share(address, plan_.arena_bytes);
  }

  void box(std::string_view kind, const Buffer& area, std::string_view tip,
           std::string_view attributes = "") {
    const double top = y(area.offset + area.size);
    add(R"(<rect class="{}" x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}"{} data-tip="{}"/>)",
        kind, x(area.first), top, x(area.last + 1) - x(area.first), y(area.offset) - top,
        attributes, escaped(tip));
  }

  void rule(std::string_view kind, int64_t address) {
    add(R"(<line class="{0}" x1="{1}" x2="{2}" y1="{3:.2f}" y2="{3:.2f}"/>)", kind, kLeft, kRight,
        y(address));
  }

  void label(double x, double y, std::string_view anchor, std::string_view text) {
    add("<text x=\"{:.2f}\" y=\"{:.2f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor, text);
  }

  void draw_axes() {
    int64_t bytes = 1;
    while (bytes < plan_.arena_bytes / 8) bytes *= 2;
    for (int64_t address = 0; address <= plan_.arena_bytes; address += bytes) {
      rule("grid", address);
      label(kLeft - 8, y(address) + 4, "end", in_units(address));
    }
    int64_t interval = 1;
    for (int i = 0; interval * 20 < steps_; ++i) interval *= i % 2 ? 2 : 5;
    label(kLeft - 8, kBottom + 34, "end", "step");
    for (int64_t step = 0; step < steps_; step += interval) {
      label((x(step) + x(step + 1)) / 2, kBottom + 34, "middle", std::to_string(step));
    }
  }

  void draw_buffer(size_t index) {
    const Buffer& buffer = plan_.buffers[index];
    // Steps of the golden angle keep neighbours' hues apart.
    box("buffer", buffer,
        fmt::format("Buffer of {} at {}, steps {} to {}\n{}", in_units(buffer.size), buffer.offset,
                    buffer.first, buffer.last, names_[buffer.first]),
        fmt::format(" fill=\"hsl({} 55% 68%)\"", (210 + index * 137) % 360));
  }

  void draw_step(int64_t index) {
    const Step& step = plan_.steps[index];
    const std::string tip =
        fmt::format("Step {}: {} live\n{}", index, in_units(live_[index]), names_[index]);
    add(R"(<rect class="step{}" x="{:.2f}" y="{}" width="{:.2f}" height="12" data-tip="{}"/>)",
        step.stages.size() > 1 ? " banded" : "", x(index), kBottom + 6, x(1) - x(0), escaped(tip));
    for (const Stage& stage : step.stages) {
      for_each_node(stage, [&](const Node& node) {
        for (const ValueId value : node.inputs) draw_value(value, stage, index, false);
        for (const ValueId value : node.outputs) draw_value(value, stage, index, true);
      });
    }
    html_ += '\n';
  }

  // What a step writes stays until it is painted over. Of what it reads, only parts are marked.
  void draw_value(ValueId value, const Stage& stage, int64_t step, bool written) {
    const Place& place = plan_.places[value];
    if (place.space != Place::Space::arena) return;
    const Buffer& buffer = plan_.buffers[place.root];
    const Type& type = plan_.graph.type(value);
    const auto element = static_cast<int64_t>(size_of(type.dtype));
    const int64_t bytes = std::min(count(type.shape) * element, buffer.size);
    const int64_t every = period(type.shape, place.strides);
    const bool whole = every == 0 && buffer.size - bytes < 256 && 2 * bytes > buffer.size;
    if (whole && (!written || step == buffer.first)) return;
    // An interleaved value is drawn at its position within the period.
    const int64_t start =
        every ? buffer.size / every * (place.offset % every) : place.offset * element;
    box(written ? "written" : "read",
        {bytes, step, written ? buffer.last : step,
         buffer.offset + std::min(start, buffer.size - bytes)},
        fmt::format("{} {}, {}{}, {} step {}\n{}", name_of(type.dtype), text(type.shape),
                    in_units(bytes), every ? ", interleaved" : "",
                    written ? "written in" : "read in", step, source_nodes({&stage, 1})));
  }

  void draw_live_bytes() {
    html_ += R"(<polyline class="live" points=")";
    for (int64_t step = 0; step < steps_; ++step) {
      add("{0:.2f},{2:.2f} {1:.2f},{2:.2f} ", x(step), x(step + 1), y(live_[step]));
    }
    html_ += "\"/>\n";
    rule("bound", live_[peak_]);
    const bool peak_on_left = 2 * peak_ < steps_;
    label(peak_on_left ? kRight : kLeft, y(live_[peak_]) - 7, peak_on_left ? "end" : "start",
          "lower bound " + in_units(live_[peak_]));
    label((x(peak_) + x(peak_ + 1)) / 2, kTop - 7, "middle", "peak");
  }

  const Plan& plan_;
  int64_t steps_;
  std::vector<int64_t> live_;       // Bytes at each step.
  std::vector<std::string> names_;  // Each step's source nodes.
  int64_t peak_ = 0;
  std::string html_;
};

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : text) {
    if (c == '<' || c == '>' || c == '&' || c == '"') {
      result += fmt::format("&#{};", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result;
}

std::string in_units(int64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= 1 << 20) return fmt::format("{:.4g} MiB", value / (1 << 20));
  return bytes >= 1 << 10 ? fmt::format("{:.4g} KiB", value / (1 << 10))
                          : fmt::format("{} B", bytes);
}

std::string picture(std::string_view title, std::span<const Figure> figures) {
  std::string charts;
  for (const Figure& figure : figures) charts += Chart(*figure.plan).html(figure.caption);
  return fmt::format(kPage, escaped(title), charts);
}

}  // namespace rabbet
