// A TFLite or circle file, parsed: every index is in range and every buffer has the right size.
#pragma once

#include "base/error.h"
#include "formats/tflite/options.h"

namespace rabbet::tflite {

struct Operator;

struct TensorDef {
  std::string name;  // Never empty.
  // A complex tensor is held as its real and its imaginary part, along an added first axis.
  // A resource is held as its position in the model's state.
  enum class Kind : uint8_t { plain, complex, resource } kind = Kind::plain;
  Type type;
  Dims signature;  // The shape, with -1 for a free extent.
  Quantization quantization;
  // These broadcast to the tensor, or with a block size to the blocks along its last axis.
  Constant scale, zero;
  // A scale of zero stands where it is needed: the tensor serves only as plain integers.
  bool lacks_scale = false;
  int64_t block_size = 0;
  Constant constant;
  int64_t variable = -1;  // Its position in the model's state.
  int64_t last_use = -1;  // A position in the nodes; past them for an output.
  std::string problem;    // Why it cannot be used; empty if it can.

  // Converters also leave scales on shapes, indices and counts.
  bool is_quantized() const { return scale && size_of(type.dtype) <= 2; }
};

struct NodeDef {
  std::string name;  // That of its first result, as nodes have no names of their own.
  std::string type;  // "CONV_2D", or a custom operator's name.
  const Operator* op = nullptr;
  CustomLowering user_op;
  Dims inputs, outputs, intermediates;  // An absent input is -1.
  NodeOptions options;
  Bytes custom_options;
  std::string problem;  // Why it cannot run; empty if it can.
  Dims absorbed;        // The positions of earlier nodes that are lowered as part of this one.
  bool is_absorbed = false;
};

struct ModelDef;

struct SubgraphDef {
  int64_t id = new_function_id();
  const ModelDef* model = nullptr;
  std::vector<TensorDef> tensors;
  std::vector<NodeDef> nodes;
  Dims inputs, outputs;
};

struct SignatureDef {
  std::string key;
  size_t subgraph;
  std::vector<std::pair<std::string, int64_t>> inputs, outputs;  // Names and tensors.
};

struct ModelDef {
  std::shared_ptr<const File> file;
  bool is_circle = false;
  std::vector<SubgraphDef> subgraphs;
  std::vector<SignatureDef> signatures;
  std::map<std::string, std::string> metadata;
  // Variable tensors, then resource variables, as a fresh context has them.
  std::vector<Constant> state;
  // The position in `state` of each resource variable, by container and name.
  std::map<std::pair<std::string_view, std::string_view>, int64_t> resources;
};

std::shared_ptr<const ModelDef> parse(std::shared_ptr<const File> file,
                                      const SourceOptions& options);

// Runs `body`, and puts `where()` before the text of any error.
template <class Where, class Body>
auto within(const Where& where, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", where(), error.what());
  }
}

// Fails unless `index` names one of `size` things.
size_t checked(int64_t index, size_t size, std::string_view thing);

}  // namespace rabbet::tflite
