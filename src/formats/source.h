// A parsed model, whatever its format.
#pragma once

#include <map>

#include "base/file.h"
#include "ir/host.h"

namespace rabbet {

// An operator that the user supplies, by "domain.Type" or by a TFLite custom name. It is given the
// operands and the node's attributes (strings as uint8 tensors).
using Attributes = std::map<std::string, Tensor>;
using CustomLowering =
    std::function<std::vector<Value>(Builder&, std::span<const Value> operands, const Attributes&)>;

struct SourceOptions {
  bool copy_files = false;  // Also for files that the model refers to.
  std::map<std::string, CustomLowering> operators;
  std::string weights, adapter;  // For a language model, as LanguageOptions has them.
  // The models of a package share it, so that strings can pass between them.
  std::shared_ptr<StringTable> strings = std::make_shared<StringTable>();
};

// Called after each source node with one of its results.
using Watcher = std::function<void(std::string_view node, std::string_view tensor, Value)>;

// A named entry point. Inputs and outputs map its own names to positions in the source's lists.
struct Signature {
  std::string key;
  std::vector<std::pair<std::string, size_t>> inputs, outputs;
};

struct OperatorUse {
  std::string name;
  int64_t count = 0;
  std::string problem;             // Why it cannot run; empty if it can.
  std::vector<std::string> nodes;  // Their names.
};

class Tuning;
class Writer;

class Source {
 public:
  virtual ~Source() = default;

  // Takes `inputs`, then `defaults` (absent where not given), then `state`. Gives `outputs`, then
  // the next state; see containers.h for more. Errors name the source node. `watch` may be empty.
  virtual std::vector<Value> lower(Builder& builder, std::span<const Value> operands,
                                   const Watcher& watch) const = 0;
  // The same file entered through another of its signatures. The two have the same `state`.
  virtual std::shared_ptr<const Source> entered_by(std::string_view signature) const;
  // Null if the format has none. Fails if the model is quantized already. It must not outlive this.
  virtual std::unique_ptr<Writer> writer() const;
  // Null if the format cannot be trained. It must not outlive this.
  virtual std::unique_ptr<Tuning> tuning() const;

  std::string format;  // Such as "onnx", "tflite" or "gguf".
  std::vector<TensorInfo> inputs, outputs;
  std::vector<TensorInfo> defaults;  // Inputs that the file has a value for.
  // The positions of inputs that are declared as scalars, but may have any shape.
  std::vector<size_t> unranked;
  std::shared_ptr<const StringTable> strings;  // Those of its constants; may be null.
  Stretches stretches;                         // Of `lower` with no watcher; may be empty.
  // Its callers bring only a few shapes, so each is worth a lowering of its own.
  bool has_few_shapes = false;
  std::vector<Constant> state;        // What a fresh context starts from.
  std::vector<Signature> signatures;  // This entry's first; the others have only their keys.
  std::vector<OperatorUse> operators;
  std::map<std::string, std::string> metadata;
  std::vector<std::shared_ptr<const File>> files;
};

}  // namespace rabbet
