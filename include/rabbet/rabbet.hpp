// Load a model, run it, and ask what it does. Every failure is thrown as a rabbet::Error.
#pragma once

#include <atomic>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <utility>

#include <rabbet/limits.hpp>
#include <rabbet/tensor.hpp>

namespace rabbet {

using Tensors = std::map<std::string, Tensor>;
/// The shapes of inputs and the extents of named axes, mixed: `{{"x", {1, 3}}, {"length", {128}}}`.
using Shapes = std::map<std::string, Shape>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;
};

/// An operator of your own. String attributes come as uint8 tensors, absent inputs as `Tensor()`.
struct Operator {
  /// The types of the outputs. Only constant inputs have data here; the others' `data()` is null.
  std::function<std::vector<TensorType>(std::span<const Tensor> inputs, const Tensors& attributes)>
      shapes;
  /// Fills the outputs. Contexts may call it from several threads at once.
  std::function<void(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                     const Tensors& attributes)>
      kernel;
};

struct Options {
  static constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
  static constexpr int64_t kLeastMemory = -1;

  /// "cpu", "opencl[:N]", "cuda[:N]", "reference", a list such as "opencl,cpu", or "auto".
  std::string backend = "cpu";
  /// 0: what the affinity mask and the cgroup quota allow.
  int threads = 0;
  Precision precision = Precision::f32;
  /// Bytes for all that the model holds with one context; kLeastMemory: the least arena plus
  /// scratch.
  int64_t memory_limit = kNoLimit;
  /// Reads the model's files at once, so that runs go on after those are written to. Without it, a
  /// run that needs more of a changed file fails.
  bool copy_file = false;
  /// For random operators. With a seed, each new or reset context draws the same numbers.
  std::optional<uint64_t> seed;
  /// Inner tensors to give after the model's own outputs. Their TensorInfo holds only the name.
  std::vector<std::string> extra_outputs;
  /// The key of the signature to enter the model by; empty for its main graph.
  std::string signature;
  /// By "domain.Type" for ONNX, by the custom name for TFLite.
  std::map<std::string, Operator> operators;
  /// Seconds after which a run or a report fails as cancelled. Planning for new shapes counts.
  std::optional<double> timeout;
  /// The one backend for a node, by the node's name or else its operator type. It need not be among
  /// those of `backend`.
  std::map<std::string, std::string> pins;
  /// What a model may ask for.
  Limits limits;
};

class Context;
struct SourceOptions;

/// A loaded model. Copies share it, and every method is safe from many threads.
class RABBET_EXPORT Model {
 public:
  /// An entry point's own names for positions in `inputs()` and `outputs()`.
  struct Signature {
    std::string key;
    std::vector<std::pair<std::string, size_t>> inputs, outputs;
  };

  /// The format is known by content.
  explicit Model(const std::string& path, const Options& options = {});
  /// Copies the bytes.
  explicit Model(std::span<const std::byte> bytes, const Options& options = {});

  const std::vector<TensorInfo>& inputs() const;
  /// Inputs that the file has a value for. By position, they follow `inputs()`.
  const std::vector<TensorInfo>& optional_inputs() const;
  const std::vector<TensorInfo>& outputs() const;
  const std::map<std::string, std::string>& metadata() const;
  /// The path that it was loaded from, then those of its external data or its package's files.
  const std::vector<std::string>& files() const;
  /// This entry's comes first; the others have only their keys.
  const std::vector<Signature>& signatures() const;
  /// The same model entered by another signature. The two share the state that `run` keeps.
  Model signature(const std::string& key) const;
  /// The same model, but its runs take any extent for an axis that the file fixes, as LiteRT's do.
  /// The two share the state that `run` keeps.
  Model resizable() const;

  /// As Context::run, on a context that is free. A model with state keeps one state for all such
  /// runs, and they take turns.
  Tensors run(const Tensors& inputs, const Tensors& outputs = {}) const;
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const std::atomic<bool>* cancel = nullptr) const;
  /// Does the work of the first such `run` ahead, by running on the inputs that `fill_inputs`
  /// gives. The state and the random numbers to come stay as they are.
  void prepare(const Shapes& shapes = {}, const Tensors& inputs = {}) const;
  /// Clears the state that `run` keeps.
  void reset() const;
  /// Clears `count` of its tensors, from `first` on. A TFLite model's are its variable tensors in
  /// the file's order, and then its resource variables.
  void reset(size_t first, size_t count) const;

  /// `inputs` and made-up tensors for the rest, of the `shapes` given or else of the file's.
  Tensors fill_inputs(const Tensors& inputs = {}, const Shapes& shapes = {}) const;

  // Reports, on the inputs that `fill_inputs` gives. Where the plan depends on data, they run the
  // model. None changes its state. docs/c.md lists the keys.

  /// JSON: the steps and the memory.
  std::string plan(const Tensors& inputs = {}, const Shapes& shapes = {}) const;
  /// The size of an arena that a Context can run these inputs in.
  size_t arena_size(const Tensors& inputs = {}, const Shapes& shapes = {}) const;
  /// An HTML page that draws the memory.
  std::string picture(const Tensors& inputs = {}, const Shapes& shapes = {}) const;
  /// The source of generated kernels, by a file name that is safe to write.
  std::map<std::string, std::string> kernels(const Tensors& inputs = {},
                                             const Shapes& shapes = {}) const;
  /// JSON: each step's mean time over `runs`, source nodes, operations and bytes.
  std::string profile(const Tensors& inputs = {}, const Shapes& shapes = {}, int runs = 10) const;
  /// JSON: whether the backend agrees with `reference`, and the first node at which they part.
  std::string check(const Tensors& inputs = {}, const Shapes& shapes = {}) const;

 private:
  friend class Context;
  friend class TensorHome;
  friend Model load_with(const std::string& path, const Options&, const SourceOptions&);
  struct Impl;
  explicit Model(std::shared_ptr<Impl> impl);
  std::shared_ptr<Impl> impl_;
};

/// Memory and state for one run at a time. It keeps its model alive.
class RABBET_EXPORT Context {
 public:
  explicit Context(const Model& model);
  /// Keeps the CPU's intermediate tensors and scratch in the caller's memory, of any alignment. A
  /// run that needs more fails. Between runs it holds nothing, and may serve anything else.
  Context(const Model& model, std::span<std::byte> arena);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Tensors in the order of the model's lists; optional inputs may be left off or be `Tensor()`.
  /// A given output is written in place, and must have the result's type and shape; a `Tensor()`
  /// is replaced by a new one. Inputs are never written, unless they are outputs too. The run
  /// fails soon after `*cancel` turns true.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
           const std::atomic<bool>* cancel = nullptr);
  /// By name. Gives all outputs; those in `outputs` are written in place.
  Tensors run(const Tensors& inputs, const Tensors& outputs = {});
  /// As Model::prepare, with this context's arena.
  void prepare(const Shapes& shapes = {}, const Tensors& inputs = {});

  /// Returns the state to what the file gives. A run that fails leaves the state, and the random
  /// numbers to come, as they were.
  void reset();
  /// Makes the run in progress, if any, fail soon. Safe from any thread and from a signal handler.
  void cancel() noexcept;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

/// JSON: the format, inputs, outputs, metadata, signatures and operators of a model, also of one
/// that cannot be loaded because of its operators.
RABBET_EXPORT std::string inspect(const std::string& path, const Options& options = {});
RABBET_EXPORT std::string inspect(std::span<const std::byte> bytes, const Options& options = {});

/// JSON: an array of {"backend", "name"}, one for each device that can be used.
RABBET_EXPORT std::string devices();

/// Such as "0.1.0".
RABBET_EXPORT const char* version();

}  // namespace rabbet
