// A TFLite or circle file, parsed: the indices of nodes are in range and every buffer is long
// enough. Damage is kept with the tensor or subgraph that has it, and matters only if that is used.
#pragma once

#include "base/error.h"
#include "formats/tflite/options.h"
#include "ops/lookup.h"

namespace rabbet::tflite {

struct Operator;

struct TensorDef {
  std::string name;  // Never empty.
  // A complex tensor is held as its real and its imaginary part, along an added first axis.
  // A resource is held as its position in the model's state, or as -1 minus that in its tables.
  enum class Kind : uint8_t { plain, complex, resource } kind = Kind::plain;
  Type type;
  Dims signature;  // The shape, with -1 for a free extent.
  bool has_rank = true;
  Quantization quantization;
  // These broadcast to the tensor, or with a block size to the blocks along its last axis.
  Constant scale, zero;
  // A scale of zero stands where it is needed: the tensor serves only as plain integers.
  bool lacks_scale = false;
  int64_t block_size = 0;
  Constant constant;
  int64_t variable = -1;    // Its position in the model's state.
  int64_t last_use = -1;    // A position in the nodes; past them for an output.
  std::string problem;      // Why it cannot be used; empty if it can.
  bool is_damaged = false;  // The problem is the file's.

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
  std::optional<Error> fault;  // What entering it fails with.
};

struct HashTableDef {
  std::optional<KeyIndex> index;  // Absent if nothing is imported.
  Constant keys, values;
  const SubgraphDef* importer = nullptr;
};

struct SignatureDef {
  std::string key;
  size_t subgraph;
  std::vector<std::pair<std::string, int64_t>> inputs, outputs;  // Names and tensors.
};

struct ModelDef {
  std::shared_ptr<const File> file;
  bool is_circle = false;
  SourceOptions options;
  std::shared_ptr<StringTable> strings;
  Bytes described;             // What TFLITE_METADATA holds. Not fetched.
  std::vector<Bytes> buffers;  // Not fetched.
  std::vector<SubgraphDef> subgraphs;
  std::vector<SignatureDef> signatures;
  std::map<std::string, std::string> metadata;
  // Variable tensors, then resource variables, as a fresh context has them.
  std::vector<Constant> state;
  // The position in `state` of each resource variable, by container and name.
  std::map<std::pair<std::string_view, std::string_view>, int64_t> resources;
  std::vector<HashTableDef> tables;
  std::map<int64_t, int64_t> table_positions;  // By id.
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

// Runs `body`. Gives its error if a part of the file is at fault, and throws any other.
template <class Body>
std::optional<Error> fault_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::model && error.kind() != Error::Kind::unsupported) throw;
    return error;
  }
  return {};
}

// Fails unless `index` names one of `size` things.
size_t checked(int64_t index, size_t size, std::string_view thing);

}  // namespace rabbet::tflite
