// Writes one stage as one kernel. A skeleton (see kernels/) lays out the threads and the loops, and
// says at which point it reads and writes; the writer knows where each value lies, and splices in
// the prologue and the epilogue.
#pragma once

#include <map>

#include "backend/gpu/drivers/device.h"
#include "backend/gpu/writer/scalars.h"
#include "backend/gpu/writer/span_layout.h"
#include "plan/plan.h"

namespace rabbet::gpu {

// An expression for the row-major position over some axes.
struct Coordinate {
  std::string text;
  Dims axes;
};

// `width` neighbouring elements along one axis, in any value that broadcasts to `shape`.
struct Point {
  Shape shape;
  std::vector<Coordinate> coordinates;
  int64_t width = 1;  // It divides the extent of that axis, and the position on it.
  std::string guard;  // A condition without which a read gives arbitrary elements.
  int64_t axis = std::ssize(shape) - 1;
};

// How a constant is held on the device. Gaps are zero.
struct Packing {
  DType dtype = DType::f32;
  Dims strides;
  int64_t size = 0;         // In elements.
  int64_t sum_stride = 1;   // Between terms of one sum, where they are rounded to halves.
  bool remainders = false;  // The second half of the elements is what halves lose of the first.
  std::optional<SpanLayout> spans;  // Then the elements are the words of its records.

  auto operator<=>(const Packing&) const = default;
};

struct Parameter {
  enum class Kind : uint8_t { number, tensor, constant, status, scratch } kind;
  int32_t number = 0;
  ValueId value = -1;
  Packing packing;
  std::optional<BoxSource> boxes;  // A tensor then has no offset after it.
};

// What a kernel leaves in the status buffer when an index is out of range.
struct Status {
  int64_t step = 0;  // Counted from 1.
  int64_t index = 0, extent = 0;
};

struct WrittenKernel {
  KernelCode code;
  int64_t groups = 0;
  std::vector<Parameter> parameters;
  int64_t total = 0, stretch = 0;  // See `Writer::in_stretches`.
  int64_t scratch_bytes = 0;
  size_t choices = 1;  // How many ways the skeleton has to write it.
};

// What earlier plans of the model have shown of one step. It decides which numbers are literals,
// and must decide nothing that changes a result.
struct History {
  struct Number {
    int64_t value;
    bool varies;
  };
  std::map<std::string, Number, std::less<>> numbers;
  bool varied = false;
};

struct WriterOptions {
  const Dialect* dialect;
  DeviceLimits limits;
  DType halves = DType::f32;  // What float32 may be rounded to: float16, bfloat16, or itself.
  size_t choice = 0;          // Which of the skeleton's ways to take; they come likeliest first.
};

class Writer : public KernelText {
 public:
  Writer(const Plan& plan, size_t step, const WriterOptions& options, History& history);

  const Graph& graph;
  const Stage& stage;
  const DeviceLimits& limits;
  const DType halves;
  const bool half;  // Those are not float32.

  ValueId operand(size_t position) const { return stage.anchor.inputs[position]; }
  const Shape& operand_shape(size_t position) const { return graph.shape(operand(position)); }
  DType operand_dtype(size_t position) const { return graph.dtype(operand(position)); }
  const Type& result() const { return graph.type(stage.anchor.outputs[0]); }

  // Names the kernel and sizes its grid. The skeleton sees `group` and `thread`.
  void launch(std::string name, int64_t groups, int64_t threads, int64_t dynamic_bytes = 0);
  // Has the kernel launched for one stretch of [0, total) after another, so that a run can be
  // cancelled between them. Declares `first`, `end` and `total`, before any other parameter.
  void in_stretches(int64_t total, int64_t stretch);
  // Has the compiler leave enough registers for so many groups on each multiprocessor.
  void keep_resident(int64_t groups) { resident_ = groups; }
  void attribute(std::string_view text) { attributes_.append(text).append(" "); }
  // Where the kernel waits for the one before it, if not at its very start. Until then it may
  // read only what `is_given`.
  void wait_for_inputs();

  // Declares a number that is always a literal.
  void constant(std::string_view name, int64_t value);
  // Declares a number that is a literal until it has been seen to vary, and then an argument.
  void extent(const std::string& name, int64_t value);
  // The same, as an expression.
  std::string number(std::string name, int64_t value);
  // Declares a number that is always an argument, since a compiler may divide floats by a literal
  // in another way.
  void argument(const std::string& name, int64_t value);
  // Which of so many ways to take.
  size_t choose(size_t choices) { return choice_ % (kernel_.choices = choices); }
  // Asks for the next loop to be unrolled, unless that would only slow the compiler down.
  void unroll(int64_t times) {
    if (!limits.cpu) line("#pragma unroll {}", times);
  }
  // A lone thread needs none, and so gets past a compiler that fails on them.
  void barrier() {
    if (kernel_.code.threads > 1) text(dialect.barrier);
  }
  // Declares a local array at the kernel's top, where OpenCL wants it.
  void local_array(std::string_view type, std::string_view name, int64_t size);

  // Says how to hold a value if it is a constant; call it before any other use.
  void pack(ValueId value, Packing packing);
  // Declares a tensor in the step's scratch, through which a prelude hands its results on. It is
  // dense unless it has `strides`.
  ValueId scratch(const Type& type, Dims strides = {});
  // Stores `element`, an expression of `j`, in that.
  void write_scratch(const Point& point, std::string_view element);
  // Loads, or computes, a value. Gives an expression for element `j` of the point.
  std::string read(ValueId value, const Point& point);
  // Stores `element`, an expression of `j`, as one of the anchor's results; runs the epilogue.
  void write(const Point& point, const std::string& element, size_t result = 0);
  // The first result of a program, for `width` elements of each of its inputs.
  std::string apply(const Program& program, std::span<const std::string> inputs, int64_t width);
  // Evaluates a Map and stores its results.
  void map(const Node& node, const Point& point);
  // Reads an index, declares it as `name`, counted from the start, and fails the run if it is out
  // of range; it is then 0, and `name`_exists is false.
  void read_index(const std::string& name, ValueId indices, const Point& point, int64_t extent);
  // An expression that fails the run for an index, and is 0.
  std::string refusal(std::string_view index, std::string_view extent);

  // True if no kernel before this one writes the value, so that it can be read before the wait.
  bool is_given(ValueId value) const;
  // True if a result is one of `updated_inputs`. It then holds its operand when the run starts.
  bool is_in_place(size_t result) const;

  // True if the value is no constant, and its elements along the axis lie side by side.
  bool runs_along(ValueId value, int64_t axis) const;
  // True if the value lies in memory as `dtype`, so that the point is one aligned vector.
  bool is_vector(ValueId value, const Point& point, DType dtype);
  // How the copy engine finds a value of halves, with some of its axes joined for each of the
  // engine's, innermost first. Empty if it lies otherwise.
  std::optional<BoxSource> as_boxes(ValueId value, const std::vector<Dims>& axes) const;
  // Declares the parameter through which that happens. The packing is for a constant.
  void take_boxes(std::string_view name, ValueId value, BoxSource source, Packing packing = {});
  // The address of a value that lies in memory.
  std::string address(ValueId value, const Point& point);
  // Loads the epilogue's operands ahead of `write`, for each `turn` of a loop of `turns`. The lines
  // `locate` declare the point's coordinates.
  void preload(const Point& point, int64_t turns, std::string_view locate);
  void preload(ValueId value, const Point& point, int64_t turns, std::string_view locate);

  WrittenKernel finish();

 private:
  // A value in memory: a parameter of the kernel, declared once. Virtual values have none.
  struct Variable {
    std::string name;
    DType dtype;
    Dims strides;  // 0 on axes of extent 1.
    int64_t offset = 0;
    bool replaces = false;  // It is meant to take an input's place, so a failed run leaves it.
  };
  static constexpr ValueId kScratch = -1;

  const Variable& variable(ValueId value);
  const Variable& declare_variable(ValueId value, Packing packing);
  const Variable& add_variable(ValueId value, Variable variable, const Shape& shape);
  void take_status();
  bool varies(const std::string& name, int64_t value);
  std::string role(ValueId value);
  void parameter(const std::string& declaration, Parameter parameter);
  std::string fresh(const std::string& name);
  bool is_virtual(ValueId value) const { return plan_.places[value].space == Place::Space::none; }

  std::string offset(const Variable& variable, const Point& point);
  static int64_t vector_width(const Variable& variable, const Point& point);
  void transfer(const Variable& variable, const Point& point, const std::string& array, bool store);
  std::vector<std::string> evaluate(const Node& node, const Point& point);
  std::vector<std::string> evaluate(const Program& program, const Point& point,
                                    const std::function<std::string(int32_t)>& input);
  // Has `read` give the point's elements of a value from this array.
  void hold(ValueId value, const Point& point, const std::string& array);

  const Plan& plan_;
  const size_t step_, choice_;
  History& history_;
  std::map<ValueId, Variable> variables_;
  std::map<ValueId, std::string> registers_;  // Values that are loaded or computed already.
  std::map<std::string, int64_t> numbers_;
  std::map<std::string, int> name_counts_;
  std::vector<std::string> declarations_;
  std::string attributes_, head_, offsets_;
  int64_t resident_ = 1;
  bool waited_ = false, checks_ = false;
  WrittenKernel kernel_;
};

// Fails if kernels cannot count so far.
int32_t as_index(int64_t value);
// Where a value starts, in elements of the buffer that a kernel is given for it.
int64_t first_element(const Plan& plan, ValueId value);

// `position`'s coordinate on one of the axes that it runs over, row-major.
std::string digit(const std::string& position, const std::string& below, const std::string& extent);

}  // namespace rabbet::gpu
