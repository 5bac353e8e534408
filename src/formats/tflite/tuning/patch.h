// Changes a file and keeps all else, also what is not understood. Elements are overwritten where
// they lie. Tables that change go before the old file, and refer into it.
#pragma once

#include "formats/tflite/model.h"
#include "formats/tflite/write/flat_builder.h"

namespace rabbet::tflite {

// Of a tensor or a node.
struct Position {
  size_t graph;
  int64_t index;
  auto operator<=>(const Position&) const = default;
};

class Patch {
 public:
  explicit Patch(const ModelDef& model);

  // `data` is dense, and fills no more than there is from `at` on.
  void overwrite(const std::byte* at, const Constant& data) { overwritten_[at] = data; }

  // As the file has them.
  Fields tensor(Position at);
  Fields node(Position at);
  FlatTable node_table(Position at) { return graph(at.graph).old_nodes[at.index]; }

  void set_tensor(Position at, const Fields& fields);
  // Gives its index. `fields` need have no name.
  int64_t add_tensor(size_t graph, std::string_view name, Fields fields);
  int64_t add_constant(size_t graph, std::string_view name, const Constant& data);
  // Those of an activation, with `extent` on `axis` if it has that.
  Fields resized(Position tensor, size_t axis, int64_t extent);
  // These take the node's place.
  void set_nodes(Position at, std::span<const Fields> nodes);
  Field buffer(const Constant& data);
  Field code(int code, int version);

  void write(const std::string& path);

  const ModelDef& model;
  FlatBuilder out;

 private:
  struct Graph {
    std::vector<FlatTable> old_tensors, old_nodes;
    std::vector<Field> tensors;
    std::vector<std::vector<Field>> nodes;
  };

  Graph& graph(size_t index);
  Field subgraphs();
  Field metadata();
  void write_front(NewFile& file);
  void write_old(NewFile& file, int64_t size) const;

  FlatTable root_;
  std::map<size_t, Graph> graphs_;  // Those that change.
  std::vector<Field> buffers_, codes_;
  std::map<const std::byte*, Constant> overwritten_;
  bool has_other_nodes_ = false;
};

}  // namespace rabbet::tflite
