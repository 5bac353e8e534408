#include "backend/gpu/kernels/grid.h"

#include <algorithm>
#include <cmath>

namespace rabbet::gpu {
namespace {

// Of a group whose threads share nothing.
constexpr int64_t kItemThreads = 128;
// With many groups, waiting is hidden by more of them; with few, by more loads in each thread.
// Many is enough to keep the device busy so many times.
constexpr int64_t kManyRounds = 2, kResidentOfMany = 8;

std::string times(const std::string& text, int64_t factor) {
  return factor == 1 ? text : fmt::format("{} * {}", text, factor);
}

}  // namespace

int64_t count_over(const Shape& shape, const Dims& axes) { return count(permuted(shape, axes)); }

Dims other_axes(const Shape& shape, const Dims& axes) {
  Dims others = iota(std::ssize(shape));
  for (const int64_t axis : axes) std::erase(others, axis);
  return others;
}

DType sum_type(DType dtype) {
  if (size_of(dtype) >= 4) return dtype;
  return is_float(dtype) ? DType::f32 : DType::i32;
}

std::string extreme(DType dtype, bool for_max) {
  if (is_float(dtype)) return literal(for_max ? -INFINITY : INFINITY, dtype);
  return literal(for_max ? lowest(dtype) : highest(dtype), dtype);
}

void declare_four(Writer& k, DType dtype) {
  const std::string type(register_type(dtype));
  k.declare(fmt::format("typedef union {{\n{0}4 whole;\n{0} part[4];\n}} Four;", type));
  k.function("void", "spread", fmt::format("{0}* to, {0}4 v", type),
             "to[0] = v.x, to[1] = v.y, to[2] = v.z, to[3] = v.w;");
  k.function(type + "4", "joined", fmt::format("const {}* from", type),
             fmt::format("const {}4 v = {{from[0], from[1], from[2], from[3]}};\nreturn v;", type));
}

int64_t row_width(const Writer& k, const Shape& shape) {
  if (shape.empty()) return 1;
  // Eight halves fill a vector, but a small tensor gains more from twice the threads.
  const bool large = count(shape) >= kHalves * busy_threads(k);
  return widest(shape.back(), k.half && large ? kHalves : kFloats);
}

Point each_item(Writer& k, const std::string& name, const Shape& shape,
                const std::vector<Coordinate>& coordinates, int64_t width) {
  int64_t items = 1;
  for (const Coordinate& coordinate : coordinates) items *= count_over(shape, coordinate.axes);
  const int64_t threads = std::min<int64_t>(k.limits.group_threads, kItemThreads);
  k.launch(name, ceil_div(items / width, threads), threads);
  const bool many = items / width > kManyRounds * busy_threads(k);
  k.keep_resident(many ? kResidentOfMany : 1);
  k.extent("items", items);
  k.line("const int item = {};", times(fmt::format("(group * {} + thread)", threads), width));
  k.text("if (item >= items) return;");
  for (size_t i = 0; i < coordinates.size(); ++i) {
    const std::string& text = coordinates[i].text;
    const int64_t extent = count_over(shape, coordinates[i].axes);
    items /= extent;
    const std::string below = i + 1 < coordinates.size() ? k.number(text + "_size", items) : "";
    k.line("const int {} = {};", text,
           digit("item", below, i > 0 ? k.number(text + "_count", extent) : ""));
  }
  return {shape, coordinates, width};
}

Point each_vector(Writer& k, const std::string& name, const Shape& shape) {
  const int64_t last = std::ssize(shape) - 1;
  return each_item(k, name, shape, {{"row", iota(last)}, {"column", {last}}}, row_width(k, shape));
}

void open_meeting_taps(Writer& k, const Window& window) {
  constexpr int64_t kUnrolledTurns = 9;
  const Shape& output = k.result().shape;
  const size_t rank = window.size.size();
  Dims steps(rank), turns(rank);
  for (size_t i = 0; i < rank; ++i) {
    steps[i] = window.dilations[i] == 1 ? window.strides[i] : 1;
    turns[i] = ceil_div(window.size[i], steps[i]);
  }
  k.unroll(std::min(count(turns), kUnrolledTurns));
  k.open("for (int turn = 0; turn < {}; ++turn)", count(turns));
  std::string tap = "0";
  for (size_t i = 0; i < rank; ++i) {
    const std::string below =
        k.number(fmt::format("below{}", i + 1), count(output, i + 2, rank + 1));
    const std::string extent = k.number(fmt::format("outputs{}", i + 1), output[i + 1]);
    k.line(
        "const int tap{0} = ({1} + {2}) % {3} + turn / {4} % {5} * {3};\nif (tap{0} >= {6}) "
        "continue;",
        i + 1, digit("row", below, extent), first_meeting_tap(window, i), steps[i],
        count(turns, i + 1, rank), turns[i], window.size[i]);
    tap = i == 0 ? "tap1" : fmt::format("({}) * {} + tap{}", tap, window.size[i], i + 1);
  }
  k.line("const int tap = {};", tap);
}

Point window_point(Writer& k, const Window& window, const Shape& input, const Shape& output,
                   bool transposed) {
  const size_t last = input.size() - 1;
  Point point{input, {{"image", {0}}}, 1, "inside"};
  k.line("const int image = row / {};", k.number("pixels", count(output, 1, last)));
  std::string inside;
  for (size_t axis = 1; axis < last; ++axis) {
    const auto number = [&](std::string_view what, int64_t value) {
      return k.number(fmt::format("{}{}", what, axis), value);
    };
    const std::string below = axis + 1 < last ? number("below", count(output, axis + 1, last)) : "";
    const std::string position = digit("row", below, number("outputs", output[axis]));
    const std::string tap = times(digit("tap", std::to_string(count(window.size, axis, last - 1)),
                                        axis > 1 ? std::to_string(window.size[axis - 1]) : ""),
                                  window.dilations[axis - 1]);
    const std::string before = number("before", window.before[axis - 1]);
    const int64_t stride = window.strides[axis - 1];
    if (transposed) {
      k.line("const int spread{0} = {1} + {2} - {3}, at{0} = spread{0} / {4};", axis, position,
             before, tap, stride);
      inside += fmt::format("spread{} % {} == 0 && ", axis, stride);
    } else {
      k.line("const int at{} = {} + {} - {};", axis, times(position, stride), tap, before);
    }
    inside += fmt::format("(uint)at{} < {}{}", axis, number("inputs", input[axis]),
                          axis + 1 < last ? " && " : "");
    point.coordinates.push_back({fmt::format("at{}", axis), {static_cast<int64_t>(axis)}});
  }
  k.line("const bool inside = {};", inside);
  return point;
}

}  // namespace rabbet::gpu
