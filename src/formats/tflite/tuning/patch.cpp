#include "formats/tflite/tuning/patch.h"

#include <algorithm>

#include "formats/copy_range.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/tensors.h"
#include "formats/tflite/write/archive.h"
#include "formats/tflite/write/new_model.h"

namespace rabbet::tflite {
namespace {

// No less than a buffer's table and its entry take, and than all that follows those.
constexpr int64_t kMostBufferBytes = 48, kMostClosingBytes = 256;

std::vector<Field> references(std::span<const FlatTable> tables) {
  std::vector<Field> fields;
  fields.reserve(tables.size());
  for (const FlatTable& table : tables) fields.push_back(Field::after_end(table.offset()));
  return fields;
}

}  // namespace

Patch::Patch(const ModelDef& model)
    : model(model),
      root_(FlatTable::root(*model.file, model.file->bytes())),
      buffers_(references(root_.tables(model_slot::buffers))),
      codes_(references(root_.tables(model_slot::codes))) {}

Patch::Graph& Patch::graph(size_t index) {
  const auto [entry, is_new] = graphs_.try_emplace(index);
  Graph& graph = entry->second;
  if (!is_new) return graph;
  const FlatTable table = root_.tables(model_slot::subgraphs)[index];
  graph.old_tensors = table.tables(graph_slot::tensors);
  graph.old_nodes = table.tables(graph_slot::nodes);
  graph.tensors = references(graph.old_tensors);
  for (const Field& node : references(graph.old_nodes)) graph.nodes.push_back({node});
  return graph;
}

Fields Patch::tensor(Position at) {
  return out.copy(graph(at.graph).old_tensors[at.index], ">14>>1>>1>-", "a tensor");
}

Fields Patch::node(Position at) {
  return out.copy(node_table(at), "4>>1>>1>>--1>4", "an operator");
}

void Patch::set_tensor(Position at, const Fields& fields) {
  graph(at.graph).tensors[at.index] = out.table(fields);
}

int64_t Patch::add_tensor(size_t index, std::string_view name, Fields fields) {
  fields[tensor_slot::name] = out.text(name);
  std::vector<Field>& tensors = graph(index).tensors;
  tensors.push_back(out.table(fields));
  return std::ssize(tensors) - 1;
}

int64_t Patch::add_constant(size_t graph, std::string_view name, const Constant& data) {
  return add_tensor(
      graph, name,
      {out.integers(data.type().shape), Field::of(type_code(data.type().dtype)), buffer(data)});
}

Fields Patch::resized(Position at, size_t axis, int64_t extent) {
  const TensorDef& def = model.subgraphs[at.graph].tensors[at.index];
  Fields fields = tensor(at);
  for (const int slot : {tensor_slot::shape, tensor_slot::signature}) {
    Dims shape = slot == tensor_slot::shape ? def.type.shape : def.signature;
    if (fields[slot].size == 0 || axis >= shape.size()) continue;
    if (shape[axis] >= 0) shape[axis] = extent;
    fields[slot] = out.integers(shape);
  }
  fields[tensor_slot::buffer] = {};
  return fields;
}

void Patch::set_nodes(Position at, std::span<const Fields> nodes) {
  has_other_nodes_ = true;
  std::vector<Field>& tables = graph(at.graph).nodes[at.index] = {};
  for (const Fields& node : nodes) tables.push_back(out.table(node));
}

Field Patch::buffer(const Constant& data) {
  if (buffers_.empty()) buffers_.push_back(out.table({}));  // The first stands for none.
  const Tensor tensor = data.load();
  const Bytes bytes(static_cast<const std::byte*>(tensor.data()), tensor.bytes());
  buffers_.push_back(out.table({out.vector(bytes, 1, FlatBuilder::kBufferAlignment)}));
  return Field::of<uint32_t>(buffers_.size() - 1);
}

Field Patch::code(int code, int version) {
  const Field table = out.table(
      {Field::of<uint8_t>(code), {}, Field::of<uint32_t>(version), Field::of<uint32_t>(code)});
  const size_t index = std::ranges::find(codes_, table.value, &Field::value) - codes_.begin();
  if (index == codes_.size()) codes_.push_back(table);
  return Field::of<uint32_t>(index);
}

Field Patch::subgraphs() {
  const std::vector<FlatTable> tables = root_.tables(model_slot::subgraphs);
  for (const FlatTable& table : tables) {
    for (const FlatTable& node : table.tables(graph_slot::nodes)) {
      if (node.scalar<uint64_t>(node_slot::custom_offset) > 1)
        refuse("a custom operator has its options at a fixed place in the file, which would move");
    }
  }
  std::vector<Field> all = references(tables);
  for (const auto& [index, graph] : graphs_) {
    Fields fields = out.copy(tables[index], model.is_circle ? ">>>>>14" : ">>>>>4", "a subgraph");
    std::vector<Field> nodes;
    for (const std::vector<Field>& some : graph.nodes)
      nodes.insert(nodes.end(), some.begin(), some.end());
    fields[graph_slot::tensors] = out.tables(graph.tensors);
    fields[graph_slot::nodes] = out.tables(nodes);
    all[index] = out.table(fields);
  }
  return out.tables(all);
}

Field Patch::metadata() {
  std::vector<FlatTable> entries = root_.tables(model_slot::metadata);
  std::erase_if(entries, [](const FlatTable& entry) {
    return is_positional(entry.text(metadata_entry_slot::name));
  });
  return out.tables(references(entries));
}

void Patch::write_front(NewFile& file) {
  Fields fields = out.copy(root_, "4>>>>>>>>>", "the model");
  fields[model_slot::codes] = out.tables(codes_);
  fields[model_slot::subgraphs] = subgraphs();
  if (has_other_nodes_ && root_.has(model_slot::metadata))
    fields[model_slot::metadata] = metadata();
  // A large file gives the offsets of its buffers, so the front's size is chosen before it is
  // whole.
  const int64_t size =
      round_up(out.size() + kMostBufferBytes * std::ssize(buffers_) + kMostClosingBytes,
               int64_t{FlatBuilder::kBufferAlignment});
  const std::vector<FlatTable> old = root_.tables(model_slot::buffers);
  for (size_t i = 0; i < old.size(); ++i) {
    if (const auto offset = old[i].scalar<int64_t>(buffer_slot::offset); offset > 1)
      buffers_[i] = out.table(
          {Field(), Field::of(offset + size), Field::of<int64_t>(std::ssize(model.buffers[i]))});
  }
  fields[model_slot::buffers] = out.tables(buffers_);
  out.finish(out.table(fields), model.is_circle ? "CIR0" : "TFL3", file, size);
}

void Patch::write_old(NewFile& file, int64_t size) const {
  const std::byte* next = model.file->bytes().data();
  const std::byte* const end = next + size;
  for (const auto& [at, data] : overwritten_) {
    if (at < next || data.type().bytes() > end - at) fail("the buffers of two weights overlap");
    copy_range(*model.file, {next, at}, file);
    const Tensor tensor = data.load();
    file.write({static_cast<const std::byte*>(tensor.data()), tensor.bytes()});
    next = at + tensor.bytes();
  }
  copy_range(*model.file, {next, end}, file);
}

void Patch::write(const std::string& path) {
  NewFile file(path);
  if (graphs_.empty()) {
    write_old(file, std::ssize(model.file->bytes()));
  } else {
    write_front(file);
    append_archive(*model.file, file, [&](int64_t start) { write_old(file, start); });
  }
  file.close();
}

}  // namespace rabbet::tflite
