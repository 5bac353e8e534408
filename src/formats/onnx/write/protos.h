// A model's messages in a form that can be edited. Each keeps the bytes that it was read from, for
// the fields that it has no member for.
#pragma once

#include <deque>
#include <map>
#include <unordered_set>

#include "formats/onnx/wire.h"
#include "ir/constant.h"

namespace rabbet::onnx {

// Of a tensor. It is empty for an absent one.
using Name = std::string_view;
using NameList = std::vector<Name>;

// Gives the shortest names that no graph or function has.
class NameMaker {
 public:
  void reserve(Name name) { taken_.insert(name); }
  Name fresh();
  // `stem`, with a number after it if that is taken.
  Name like(const std::string& stem);
  // Any text, for as long as this lives.
  Bytes keep(std::string text) { return made_.emplace_back(std::move(text)); }

 private:
  std::unordered_set<Name> taken_;
  std::deque<std::string> made_;
  int64_t next_ = 0;
};

struct GraphProto;

struct AttributeProto {
  static AttributeProto integer(Bytes name, int64_t value);
  static AttributeProto real(Bytes name, float value);
  static AttributeProto text(Bytes name, Bytes value);

  Bytes message() const { return made.empty() ? source : made; }

  Bytes name, source;
  std::string made;
  std::shared_ptr<GraphProto> graph;
};

struct NodeProto {
  const AttributeProto* find(Bytes attribute) const;

  Bytes type, domain;  // The standard domain is empty.
  NameList inputs, outputs;
  std::vector<AttributeProto> attributes;
  Bytes source;           // Empty for a new node.
  int64_t listed = -1;    // Its position in the listing.
  bool is_coded = false;  // It reads dequantized activations, so all its reals are float32.
};

struct InitializerProto {
  Name name;
  Bytes source;
  bool is_sparse = false;
  Constant data;  // Of a new one.
};

// A graph, or the body of a function.
struct GraphProto {
  GraphProto(Bytes message, bool is_function, NameMaker& names, int depth = 0);

  // Appends a standard node with one result, and gives the name of that, which is `output` if any.
  Name add(Bytes type, NameList operands, std::vector<AttributeProto> attributes = {},
           Name output = {});
  Name cast(Name input, DType dtype, Name output = {});
  // Those that are equal have one name.
  Name constant(const Tensor& data);
  Name integers(const Dims& list);
  Name scalar(DType dtype, double value);

  Bytes source;
  NameMaker& names;
  std::vector<NodeProto> nodes;
  std::vector<InitializerProto> initializers;
  std::vector<Bytes> inputs, value_infos;
  bool is_sorted = false;  // Each node is known to come after those whose results it reads.

 private:
  NodeProto read_node(Bytes message);

  int depth_;
  std::map<std::pair<std::string, Bytes>, Name> constants_;  // By type and elements.
};

struct OpsetImports {
  explicit OpsetImports(const std::vector<Bytes>& messages);

  // 0 if it is not imported.
  int64_t version(Bytes domain = {}) const;
  void require(Bytes domain, int64_t least);

  std::vector<std::pair<Bytes, int64_t>> entries;
};

struct FunctionProto {
  OpsetImports opsets;
  GraphProto body;
};

struct ModelProto {
  explicit ModelProto(Bytes message);
  ModelProto(const ModelProto&) = delete;
  ModelProto& operator=(const ModelProto&) = delete;

  Bytes source;
  NameMaker names;
  int64_t ir_version;
  OpsetImports opsets;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  // Other elements for initializers and for the attributes of Constant nodes, by where their
  // messages start.
  std::map<const char*, Constant> replaced;
  std::span<const Constant> borrowed;  // See `TensorReader`.
};

}  // namespace rabbet::onnx
