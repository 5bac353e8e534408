#include "formats/tflite/write/new_tensors.h"

#include "formats/tflite/slots.h"
#include "formats/tflite/tensors.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

Bytes bytes_of(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), tensor.bytes()};
}

}  // namespace

NewTensors::NewTensors(NewModel& model, size_t graph, std::span<const Edition::Step* const> steps)
    : model_(model) {
  const Original& original = model.original;
  const SubgraphDef& def = original.model.subgraphs[graph];
  for (size_t i = 0; i < def.tensors.size(); ++i) {
    if (original.listing.tensors[original.graphs[graph].first_tensor + i].is_kept)
      names_.insert(def.tensors[i].name);
  }
  for (const Edition::Step* step : steps) {
    for (const Dims* list : {&step->inputs, &step->outputs}) {
      for (const TensorId tensor : *list) {
        if (tensor < 0 || model.edited(tensor) != nullptr) continue;
        names_.insert(original.tensors[tensor].def->name);
        if (list == &step->outputs) written_.insert(tensor);
      }
    }
  }
}

int64_t NewTensors::position(TensorId tensor) {
  if (tensor < 0) return -1;
  const auto [entry, is_new] = positions_.try_emplace(tensor, 0);
  if (is_new) {
    const Edition::Tensor* edited = model_.edited(tensor);
    entry->second = edited != nullptr ? add(*edited) : add_copy(tensor);
  }
  return entry->second;
}

int64_t NewTensors::add(const Fields& fields) {
  tables_.push_back(model_.out.table(fields));
  return std::ssize(tables_) - 1;
}

int64_t NewTensors::add_copy(TensorId tensor) {
  FlatBuilder& out = model_.out;
  const auto& [def, table] = model_.original.tensors[tensor];
  if (!def->problem.empty()) refuse("{}", def->problem);
  Fields fields = out.copy(table, "d1-a-1-d10-", "a tensor");
  // One without a name goes by its position, which changes.
  fields[tensor_slot::name] = out.text(def->name);
  const Constant& folded = model_.original.listing.tensors[tensor].constant;
  if (folded && !def->constant && !written_.contains(tensor)) {
    fields[tensor_slot::shape] = out.integers(folded.type().shape);
    fields[tensor_slot::signature] = {};
    fields[tensor_slot::buffer] = Field::of(buffer_of(folded.load(), folded.type().dtype));
  } else if (const auto buffer = table.scalar<uint32_t>(tensor_slot::buffer); buffer != 0) {
    fields[tensor_slot::buffer] = Field::unless_zero(model_.copied_buffer(buffer));
  }
  if (const FlatTable ranges = table.table(tensor_slot::quantization); ranges.slots() > 0)
    fields[tensor_slot::quantization] = out.table(out.copy(ranges, "dddh--4", "a quantization"));
  if (const FlatTable sparsity = table.table(tensor_slot::sparsity))
    fields[tensor_slot::sparsity] = copied_sparsity(sparsity);
  return add(fields);
}

Field NewTensors::copied_sparsity(const FlatTable& table) {
  constexpr std::string_view kWhat = "a sparse tensor";
  FlatBuilder& out = model_.out;
  std::vector<Field> levels;
  for (const FlatTable& level : table.tables(sparsity_slot::levels)) {
    Fields fields = out.copy(level, "141-1-", kWhat);
    for (const int slot : {level_slot::segments, level_slot::indices}) {
      const int tag = level.scalar<uint8_t>(slot - 1);
      const char* layout = tag == kInt32List ? "d" : tag == kUint16List ? "b" : "a";
      if (level.has(slot)) fields[slot] = out.table(out.copy(level.table(slot), layout, kWhat));
    }
    levels.push_back(out.table(fields));
  }
  Fields fields = out.copy(table, "dd-", kWhat);
  fields[sparsity_slot::levels] = out.tables(levels);
  return out.table(fields);
}

int64_t NewTensors::add(const Edition::Tensor& tensor, const Shape* shape) {
  FlatBuilder& out = model_.out;
  Fields fields;
  if (tensor.data) {
    shape = &tensor.data.shape();
    fields[tensor_slot::buffer] = Field::of(buffer_of(tensor.data, tensor.dtype));
  }
  if (shape != nullptr) {
    fields[tensor_slot::shape] = out.integers(*shape);
  } else {
    fields = out.copy(model_.original.tensors[tensor.like].table, "d------d1--", "a tensor");
  }
  fields[tensor_slot::type] = Field::unless_zero(type_code(tensor.dtype));
  fields[tensor_slot::name] = fresh_name(tensor);
  if (!tensor.scales.empty()) fields[tensor_slot::quantization] = quantization(tensor);
  return add(fields);
}

int64_t NewTensors::add_scales(const Edition::Tensor& weights, DType dtype, const Shape& shape) {
  const std::vector<double> scales(weights.scales.begin(), weights.scales.end());
  return add({-1, dtype, from_reals(dtype, shape, scales)});
}

// Converters join the names of fused nodes with semicolons. An activation keeps the first.
Field NewTensors::fresh_name(const Edition::Tensor& tensor) {
  std::string name;
  if (!tensor.data && tensor.like >= 0) {
    name = model_.original.tensors[tensor.like].def->name;
    name.resize(std::min(name.find(';'), name.size()));
  }
  while (name.empty() || !names_.insert(name).second) name += fmt::format("~{}", tables_.size());
  return model_.out.text(name);
}

Field NewTensors::quantization(const Edition::Tensor& tensor) {
  FlatBuilder& out = model_.out;
  Fields fields;
  if (tensor.block > 0) {
    Shape blocks = tensor.data.shape();
    blocks.back() /= tensor.block;
    const int64_t scales = add_scales(tensor, DType::f16, blocks);
    fields[quantization_slot::details_type] =
        Field::of<uint8_t>(model_.original.model.is_circle ? kCircleBlockwise : kTfliteBlockwise);
    fields[quantization_slot::details] =
        out.table({Field::of<int32_t>(static_cast<int32_t>(scales)), Field::of<int32_t>(-1),
                   Field::of<int32_t>(static_cast<int32_t>(tensor.block))});
    return out.table(fields);
  }
  // LiteRT wants a zero point for each scale. Equal lists of them are written once.
  const std::vector<int64_t> zeros(tensor.scales.size(), tensor.zero);
  fields[quantization_slot::scale] =
      out.vector(std::as_bytes(std::span(tensor.scales)), sizeof(float));
  fields[quantization_slot::zero_point] =
      out.vector(std::as_bytes(std::span(zeros)), sizeof(int64_t));
  if (tensor.data && tensor.axis >= 0)
    fields[quantization_slot::axis] = Field::unless_zero(static_cast<int32_t>(tensor.axis));
  return out.table(fields);
}

uint32_t NewTensors::buffer_of(const Tensor& data, DType dtype) {
  if (dtype == DType::i64 && data.dtype() != dtype)
    return model_.buffer(bytes_of(from_integers(dtype, data.shape(), to_integers(data))));
  if (dtype != DType::i4) return model_.buffer(bytes_of(data));
  // The first of two codes has the low half of a byte.
  const Bytes codes = bytes_of(data);
  std::vector<std::byte> packed((codes.size() + 1) / 2);
  for (size_t i = 0; i < codes.size(); ++i)
    packed[i / 2] |= (codes[i] & std::byte{0xF}) << (i % 2 * 4);
  return model_.buffer(packed);
}

}  // namespace rabbet::tflite
