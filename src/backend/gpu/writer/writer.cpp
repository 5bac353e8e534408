// The kernel's frame: its parameters, its numbers and its table of variables.
#include "backend/gpu/writer/writer.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "plan/planner.h"

namespace rabbet::gpu {
namespace {

constexpr std::string_view kEach =
    "#define EACH(i, n) _Pragma(\"unroll\") for (int i = 0; i < (n); ++i)\n";

// The next kernel may start once this one is past its own wait.
constexpr std::string_view kWait = R"(asm volatile("griddepcontrol.wait;" ::: "memory");
asm volatile("griddepcontrol.launch_dependents;");)";

}  // namespace

// Leaves room for the threads that the last group has beyond the end.
int32_t as_index(int64_t value) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max() - (1 << 16);
  if (value > kMost || value < -kMost) {
    fail(Error::Kind::limit, "GPU kernels count up to {} elements, but this needs {}", kMost,
         value);
  }
  return static_cast<int32_t>(value);
}

int64_t first_element(const Plan& plan, ValueId value) {
  const Place& place = plan.places[value];
  if (place.space != Place::Space::arena) return place.offset;
  const auto size = static_cast<int64_t>(size_of(plan.graph.dtype(value)));
  return place.offset + plan.buffers[place.root].offset / size;
}

Writer::Writer(const Plan& plan, size_t step, const WriterOptions& options, History& history)
    : KernelText(*options.dialect),
      graph(plan.graph),
      stage(plan.steps[step].stages.front()),
      limits(options.limits),
      halves(options.halves),
      half(halves != DType::f32),
      plan_(plan),
      step_(step),
      choice_(options.choice),
      history_(history) {}

void Writer::launch(std::string name, int64_t groups, int64_t threads, int64_t dynamic_bytes) {
  kernel_.code = {std::move(name), {}, threads, dynamic_bytes};
  kernel_.groups = as_index(groups);
}

void Writer::in_stretches(int64_t total, int64_t stretch) {
  kernel_.total = total;
  kernel_.stretch = stretch;
  for (const char* name : {"first", "end", "total"}) argument(name, total);
}

void Writer::wait_for_inputs() {
  waited_ = true;
  if (limits.dependent_launch) text(kWait);
}

void Writer::constant(std::string_view name, int64_t value) {
  head_ += fmt::format("enum {{ {} = {} }};\n", name, as_index(value));
}

bool Writer::varies(const std::string& name, int64_t value) {
  // A number that first appears because sizes have changed will change with them.
  History::Number& seen = history_.numbers.try_emplace(name, value, history_.varied).first->second;
  if (seen.value != value) seen.varies = history_.varied = true;
  return seen.varies;
}

std::string Writer::number(std::string name, int64_t value) {
  while (numbers_.contains(name) && numbers_[name] != value) name += '_';
  const bool is_new = numbers_.emplace(name, as_index(value)).second;
  if (!varies(name, value) && !limits.cpu) return std::to_string(value);
  if (is_new) argument(name, value);
  return name;
}

void Writer::extent(const std::string& name, int64_t value) {
  const std::string spelled = number(name, value);
  if (spelled != name) head_ += fmt::format("const int {} = {};\n", name, spelled);
}

void Writer::argument(const std::string& name, int64_t value) {
  parameter("int " + name, {Parameter::Kind::number, as_index(value)});
}

void Writer::local_array(std::string_view type, std::string_view name, int64_t size) {
  const std::string declaration = fmt::format("{} {} {}[{}];\n", dialect.local, type, name, size);
  if (head_.find(declaration) == std::string::npos) head_ += declaration;
}

void Writer::parameter(const std::string& declaration, Parameter parameter) {
  declarations_.push_back(declaration);
  kernel_.parameters.push_back(std::move(parameter));
}

std::string Writer::fresh(const std::string& name) {
  const int count = name_counts_[name]++;
  return count == 0 ? name : fmt::format("{}{}", name, count + 1);
}

// Variables are named after what they are to the kernel, never after anything in the model.
std::string Writer::role(ValueId value) {
  const auto among = [&](const ValueIds& values) {
    return std::find(values.begin(), values.end(), value) != values.end();
  };
  if (among(stage.anchor.outputs) || (stage.epilogue && among(stage.epilogue->outputs))) {
    return fresh("output");
  }
  if (!graph.constant(value)) return fresh("input");
  const bool is_table = among(stage.anchor.inputs) && !stage.anchor.as<Map>();
  return fresh(is_table ? "weights" : "factors");
}

void Writer::pack(ValueId value, Packing packing) {
  if (graph.constant(value) && !variables_.contains(value)) {
    declare_variable(value, std::move(packing));
  }
}

const Writer::Variable& Writer::variable(ValueId value) {
  if (const auto found = variables_.find(value); found != variables_.end()) return found->second;
  const Type& type = graph.type(value);
  return declare_variable(value, {type.dtype, dense_strides(type.shape), type.size()});
}

const Writer::Variable& Writer::declare_variable(ValueId value, Packing packing) {
  const Place& place = plan_.places[value];
  Variable variable{role(value), packing.dtype, packing.strides};
  const std::string_view type = memory_type(variable.dtype);
  if (variable.dtype == DType::f64) declare(dialect.enable_doubles);
  if (graph.constant(value)) {
    parameter(
        fmt::format("{}const {}* {} {}", dialect.global, type, dialect.restricted, variable.name),
        {Parameter::Kind::constant, 0, value, std::move(packing)});
  } else {
    variable.strides = place.strides;
    variable.offset = first_element(plan_, value);
    const bool written = variable.name.starts_with("output");
    parameter(
        fmt::format("{}{}{}* {}", dialect.global, written ? "" : "const ", type, variable.name),
        {Parameter::Kind::tensor, 0, value});
    argument(variable.name + "_offset", variable.offset);
    offsets_ += fmt::format("{0} += {0}_offset;\n", variable.name);
    variable.replaces = place.space == Place::Space::output && !plan_.replaced.empty() &&
                        plan_.replaced[place.root] >= 0;
  }
  return add_variable(value, std::move(variable), graph.shape(value));
}

// Its offset counts whole vectors.
ValueId Writer::scratch(const Type& type, Dims strides) {
  if (variables_.contains(kScratch)) return kScratch;
  parameter(fmt::format("{}{}* scratch", dialect.global, memory_type(type.dtype)),
            {Parameter::Kind::scratch});
  argument("scratch_offset", 0);
  offsets_ += fmt::format("scratch += {}l * scratch_offset;\n", kVectorBytes / size_of(type.dtype));
  kernel_.scratch_bytes = type.bytes();
  if (strides.empty()) strides = dense_strides(type.shape);
  add_variable(kScratch, {"scratch", type.dtype, std::move(strides)}, type.shape);
  return kScratch;
}

const Writer::Variable& Writer::add_variable(ValueId value, Variable variable, const Shape& shape) {
  variable.strides.resize(shape.size());
  int64_t reach = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= 1) variable.strides[axis] = 0;
    reach += std::abs(variable.strides[axis]) * (shape[axis] - 1);
  }
  as_index(std::max(reach, count(shape)));
  return variables_.emplace(value, std::move(variable)).first->second;
}

void Writer::take_status() {
  if (std::exchange(checks_, true)) return;
  parameter(fmt::format("{}long* status", dialect.global), {Parameter::Kind::status});
  argument("step", static_cast<int64_t>(step_) + 1);
}

std::string Writer::refusal(std::string_view index, std::string_view extent) {
  take_status();
  function("int", "refuse_index",
           fmt::format("long index, int extent, {}long* status, int step", dialect.global),
           R"(if (status[0] == 0) {
                status[0] = step;
                status[1] = index;
                status[2] = extent;
              }
              return 0;)");
  return fmt::format("refuse_index({}, {}, status, step)", index, extent);
}

void Writer::read_index(const std::string& name, ValueId indices, const Point& point,
                        int64_t extent) {
  const std::string index = read(indices, point), limit = number(name + "_limit", extent);
  line("const bool {0}_exists = {1} >= -{2} && {1} < {2};", name, index, limit);
  line("const int {0} = {0}_exists ? {1} + ({1} < 0 ? {2} : 0) : {3};", name, index, limit,
       refusal(index, limit));
}

bool Writer::is_given(ValueId value) const {
  const Place::Space space = plan_.places[value].space;
  return space == Place::Space::input || space == Place::Space::constant;
}

bool Writer::runs_along(ValueId value, int64_t axis) const {
  return !graph.constant(value) && !is_virtual(value) && graph.shape(value)[axis] > 1 &&
         plan_.places[value].strides[axis] == 1;
}

bool Writer::is_in_place(size_t result) const {
  const Place& place = plan_.places[stage.anchor.outputs[result]];
  return place.space == Place::Space::output && updated_inputs(plan_)[place.root] >= 0;
}

std::optional<BoxSource> Writer::as_boxes(ValueId value, const std::vector<Dims>& axes) const {
  const auto& [dtype, shape] = graph.type(value);
  if (size_of(dtype) != 2 || graph.constant(value) || is_virtual(value)) return {};
  const Dims& strides = plan_.places[value].strides;
  BoxSource source{.offset = 2 * first_element(plan_, value)};
  bool fits = source.offset % kVectorBytes == 0;
  for (const Dims& joined : axes) {
    // An axis of one element may have any pitch.
    BoxSource::Axis whole{1, source.axes.empty() ? 2 : kVectorBytes};
    for (auto axis = joined.rbegin(); axis != joined.rend(); ++axis) {
      if (shape[*axis] == 1) continue;
      if (whole.extent == 1) whole.pitch = 2 * strides[*axis];
      fits &= 2 * strides[*axis] == whole.pitch * whole.extent;
      whole.extent *= shape[*axis];
    }
    fits &= source.axes.empty() ? whole.pitch == 2 : whole.pitch % kVectorBytes == 0;
    if (!fits || whole.pitch <= 0 || whole.extent == 0) return {};
    source.axes.push_back(whole);
  }
  source.axes[0].box = BoxSource::kLine;
  return source;
}

void Writer::take_boxes(std::string_view name, ValueId value, BoxSource source, Packing packing) {
  declare("struct alignas(64) Boxes {\nulong words[16];\n};");
  parameter(fmt::format("const __grid_constant__ Boxes {}", name),
            {graph.constant(value) ? Parameter::Kind::constant : Parameter::Kind::tensor, 0, value,
             std::move(packing), std::move(source)});
}

WrittenKernel Writer::finish() {
  if (kernel_.code.name.empty()) return {};
  std::string& out = kernel_.code.source;
  out = fmt::format("{}{}\n{}{}\n{}void {}(", dialect.preamble, kEach, helpers_,
                    fmt::format(fmt::runtime(dialect.kernel), kernel_.code.threads, resident_),
                    attributes_, kernel_.code.name);
  for (size_t i = 0; i < declarations_.size(); ++i) {
    const bool is_offset = declarations_[i].ends_with("_offset");
    out += i == 0 ? "\n\t" : is_offset ? ", " : ",\n\t";
    out += declarations_[i];
  }
  out += fmt::format(") {{\n{}const int group = {}, thread = {};\n{}", head_, dialect.group,
                     dialect.thread, offsets_);
  if (limits.dependent_launch && !waited_) out.append(kWait).append("\n");
  out.append("\n").append(body_).append("}\n");
  return std::move(kernel_);
}

}  // namespace rabbet::gpu
