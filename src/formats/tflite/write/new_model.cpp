#include "formats/tflite/write/new_model.h"

#include <algorithm>
#include <charconv>

#include "formats/tflite/slots.h"
#include "formats/tflite/write/archive.h"
#include "formats/tflite/write/new_graph.h"
#include "formats/words.h"

namespace rabbet::tflite {
namespace {

// From text such as "1.14.0".
Release read_release(Bytes bytes) {
  Release release;
  const auto* text = reinterpret_cast<const char*>(bytes.data());
  const char* end = text + bytes.size();
  const char* dot = std::from_chars(text, end, release.first).ptr;
  if (dot != end) std::from_chars(dot + 1, end, release.second);
  return release;
}

}  // namespace

bool is_positional(std::string_view name) {
  return has_word(
      "OfflineMemoryAllocation model_control_dependencies buffer_location ONE_op_table "
      "ONE_execution_plan_table",
      name);
}

NewModel::NewModel(const Original& original, const Edition& edition)
    : original(original),
      edition(edition),
      old_codes_(original.root.tables(model_slot::codes)),
      buffers_{out.table({})} {}

const Edition::Tensor* NewModel::edited(TensorId tensor) const {
  const int64_t position = tensor - std::ssize(original.tensors);
  return position < 0 ? nullptr : &edition.tensors[position];
}

uint32_t NewModel::enter(std::vector<Field>& list, const Fields& fields) {
  const Field table = out.table(fields);
  const auto [entry, is_new] = positions_.try_emplace(table.value, list.size());
  if (is_new) list.push_back(table);
  return entry->second;
}

uint32_t NewModel::buffer(Bytes data) {
  return data.empty() ? 0 : enter(buffers_, {out.vector(data, 1, FlatBuilder::kBufferAlignment)});
}

uint32_t NewModel::copied_buffer(uint32_t index) {
  const ModelDef& model = original.model;
  const auto [entry, is_new] = copied_buffers_.try_emplace(index, 0);
  if (!is_new) return entry->second;
  const Bytes data = model.buffers[checked(index, model.buffers.size(), "buffer")];
  if (!data.empty()) entry->second = buffer({model.file->read(data).get(), data.size()});
  return entry->second;
}

uint32_t NewModel::builtin_code(int code, int version) {
  return enter(
      codes_,
      {Field::of<uint8_t>(code), {}, Field::of<uint32_t>(version), Field::of<uint32_t>(code)});
}

uint32_t NewModel::copied_code(const FlatTable& node, int version) {
  const FlatTable& code = old_codes_[node.scalar<uint32_t>(node_slot::code)];
  Fields fields = out.copy(code, "1a44", "an operator code");
  fields[code_slot::version] =
      Field::of<uint32_t>(std::max(version, code.scalar<int32_t>(code_slot::version, 1)));
  return enter(codes_, fields);
}

std::vector<Field> NewModel::metadata() {
  const ModelDef& model = original.model;
  std::vector<Field> entries;
  for (const FlatTable& entry : original.root.tables(model_slot::metadata)) {
    const std::string_view name = entry.text(metadata_entry_slot::name);
    if (is_positional(name)) continue;
    const auto index = entry.scalar<uint32_t>(metadata_entry_slot::buffer);
    const Bytes data = model.buffers[checked(index, model.buffers.size(), "buffer")];
    Fields fields = out.copy(entry, "a-", "a metadata entry");
    if (name == "min_runtime_version" && read_release(model.file->fetch(data)) < release_) {
      constexpr size_t kPaddedSize = 16;
      std::string text = fmt::format("{}.{}.0", release_.first, release_.second);
      text.resize(kPaddedSize);
      fields[metadata_entry_slot::buffer] = Field::of(buffer(std::as_bytes(std::span(text))));
    } else {
      fields[metadata_entry_slot::buffer] = Field::of(copied_buffer(index));
    }
    entries.push_back(out.table(fields));
  }
  return entries;
}

void NewModel::write(const std::string& path) {
  const FlatTable& root = original.root;
  Fields fields = out.copy(root, "4--a----00", "the model");
  std::vector<std::vector<const Edition::Step*>> steps(original.graphs.size());
  for (const Edition::Step& step : edition.steps) {
    const bool is_listed = step.kind == Edition::Step::Kind::node;
    steps[is_listed ? original.nodes[step.node].graph : original.entry].push_back(&step);
  }
  const std::vector<FlatTable> old_signatures = root.tables(model_slot::signatures);
  std::vector<Field> graphs, signatures(old_signatures.size());
  for (size_t index = 0; index < steps.size(); ++index) {
    NewGraph graph(*this, index, steps[index]);
    for (size_t i = 0; i < signatures.size(); ++i) {
      if (checked(static_cast<int64_t>(original.model.signatures[i].subgraph), steps.size(),
                  "subgraph") == index)
        signatures[i] = graph.signature(old_signatures[i]);
    }
    graphs.push_back(graph.finish());
  }
  fields[model_slot::subgraphs] = out.tables(graphs);
  if (root.has(model_slot::signatures)) fields[model_slot::signatures] = out.tables(signatures);
  if (root.has(model_slot::metadata)) fields[model_slot::metadata] = out.tables(metadata());
  if (root.has(model_slot::metadata_buffers)) {
    Dims indices = root.array<int32_t>(model_slot::metadata_buffers);
    for (int64_t& index : indices) index = copied_buffer(index);
    fields[model_slot::metadata_buffers] = out.integers(indices);
  }
  fields[model_slot::codes] = out.tables(codes_);
  fields[model_slot::buffers] = out.tables(buffers_);

  NewFile file(path);
  out.finish(out.table(fields), original.model.is_circle ? "CIR0" : "TFL3", file);
  append_archive(*original.model.file, file);
  file.close();
}

}  // namespace rabbet::tflite
