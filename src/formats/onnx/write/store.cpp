#include "formats/onnx/write/store.h"

#include <filesystem>

#include "base/watch.h"
#include "formats/copy_range.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/tensors.h"
#include "formats/onnx/write/encoding.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

constexpr int64_t kLargestMessage = INT32_MAX;
// Shape inference reads small tensors, and only where they are inline.
constexpr int64_t kLeastExternalBytes = 1024;
constexpr int64_t kExternalAlignment = 4096;  // So that a runtime can map them.
constexpr int64_t kExternalLocation = 1;

Encoding streamed(const std::shared_ptr<const File>& file, File::Range range) {
  return {std::ssize(range), [file, range](NewFile& to) { copy_range(*file, range, to); }};
}

// Narrow elements fill each byte from its low bits.
Encoding raw_data(const Constant& constant) {
  const Type& type = constant.type();
  const int bits = type.dtype == DType::boolean ? 8 : bits_of(type.dtype);
  const std::optional<Constant::Stored> stored = constant.find();
  if (stored && bits >= 8 && is_dense(type.shape, stored->strides))
    return streamed(stored->file, stored->range);
  const int64_t size = ceil_div(type.size() * bits, 8);
  return {size, [constant, bits, size](NewFile& to) {
            const Tensor data = constant.load();
            const Bytes elements(static_cast<const char*>(data.data()), data.bytes());
            if (bits >= 8) return to.write(elements);
            std::vector<std::byte> packed(size);
            for (size_t i = 0; i < elements.size(); ++i) {
              const int code = elements[i] & ((1 << bits) - 1);
              packed[i * bits / 8] |= static_cast<std::byte>(code << (i * bits % 8));
            }
            to.write(packed);
          }};
}

Encoding string_entry_of(Bytes key, Bytes value) {
  return Encoding().bytes(string_entry::kKey, key).bytes(string_entry::kValue, value);
}

void add_imports(Encoding& to, uint32_t field, const OpsetImports& opsets) {
  for (const auto& [domain, version] : opsets.entries)
    to.message(field,
               Encoding().bytes(opset_id::kDomain, domain).integer(opset_id::kVersion, version));
}

class ModelEncoder {
 public:
  // With `lent`, the large tensors go there, and the encoding has no payloads.
  ModelEncoder(const ModelProto& proto, const std::shared_ptr<const File>& source,
               const std::optional<std::string>& path, std::vector<Constant>* lent = nullptr)
      : model_(proto),
        files_{source},
        reader_(files_, path, options_, proto.borrowed),
        lent_(lent) {}

  Encoding encode() {
    using namespace model;
    const ModelProto& proto = model_;
    Encoding to;
    to.integer(kIrVersion, proto.ir_version);
    to.append(Encoding(proto.source, {kIrVersion, kGraph, kOpsets, kFunctions}));
    to.message(kGraph, encode(proto.graph));
    add_imports(to, kOpsets, proto.opsets);
    for (const FunctionProto& each : proto.functions) to.message(kFunctions, encode(each));
    return to;
  }

  // Writes the large tensors to a file of their own as it goes.
  Encoding encode_beside(const std::string& path) {
    NewFile side(path);
    side_ = &side;
    side_name_ = std::filesystem::path(path).filename();
    Encoding to = encode();
    side_ = nullptr;
    side.close();
    return to;
  }

 private:
  Encoding encode(const FunctionProto& proto) {
    using namespace function;
    Encoding to(proto.body.source, {kNodes, kOpsets});
    // A function has no initializers.
    for (const InitializerProto& each : proto.body.initializers) {
      Encoding constant;
      constant.bytes(node::kOutputs, each.name).bytes(node::kType, "Constant");
      to.message(kNodes, constant.message(node::kAttributes, tensor_attribute("value", each.data)));
    }
    for (const NodeProto& each : proto.body.nodes) to.message(kNodes, encode(each));
    add_imports(to, kOpsets, proto.opsets);
    return to;
  }

  Encoding encode(const GraphProto& proto) {
    using namespace graph;
    Encoding to;
    for (const NodeProto& each : proto.nodes) to.message(kNodes, encode(each));
    for (const InitializerProto& each : proto.initializers) {
      if (const Constant data = each.data ? each.data : replacement(each.source)) {
        to.message(kInitializers,
                   new_tensor(each.name, data, each.is_sparse ? Bytes() : each.source));
      } else if (each.is_sparse) {
        to.message(kSparseInitializers, old_sparse_tensor(each.source));
      } else {
        to.message(kInitializers, old_tensor(each.source));
      }
    }
    for (const Bytes info : proto.inputs) to.bytes(kInputs, info);
    to.append(
        Encoding(proto.source, {kNodes, kInitializers, kSparseInitializers, kInputs, kValueInfos}));
    for (const Bytes info : proto.value_infos) to.bytes(kValueInfos, info);
    return to;
  }

  Encoding encode(const NodeProto& proto) {
    using namespace node;
    check_watch();
    Encoding to(proto.source, {kInputs, kOutputs, kType, kAttributes, kDomain});
    for (const Name name : proto.inputs) to.bytes(kInputs, name);
    for (const Name name : proto.outputs) to.bytes(kOutputs, name);
    to.bytes(kType, proto.type);
    if (!proto.domain.empty()) to.bytes(kDomain, proto.domain);
    for (const AttributeProto& each : proto.attributes) to.message(kAttributes, encode(each));
    return to;
  }

  Encoding encode(const AttributeProto& proto) {
    using namespace attribute;
    if (const Constant data = replacement(proto.source))
      return tensor_attribute(single(proto.source, kTensor).empty() ? "value" : proto.name, data);
    Encoding to(proto.message(), {kTensor, kSparseTensor, kGraph});
    for (const Bytes each : repeated(proto.source, kTensor)) to.message(kTensor, old_tensor(each));
    for (const Bytes each : repeated(proto.source, kSparseTensor))
      to.message(kSparseTensor, old_sparse_tensor(each));
    if (proto.graph) to.message(kGraph, encode(*proto.graph));
    return to;
  }

  Constant replacement(Bytes message) const {
    const auto found = model_.replaced.find(message.data());
    return found == model_.replaced.end() ? Constant() : found->second;
  }

  Encoding tensor_attribute(Bytes name, const Constant& data) {
    Encoding to;
    to.bytes(attribute::kName, name).integer(attribute::kType, attribute_type::kTensor);
    return to.message(attribute::kTensor, new_tensor({}, data));
  }

  // It keeps what else `old` says.
  Encoding new_tensor(Name name, const Constant& data, Bytes old = {}) {
    using namespace tensor;
    Encoding to(old, {kDims, kDataType, kName, kFloats, kInt32s, kInt64s, kRaw, kDoubles, kUint64s,
                      kExternalData, kDataLocation, kBorrowed});
    for (const int64_t extent : data.type().shape) to.integer(kDims, extent);
    to.integer(kDataType, code_of(data.type().dtype)).bytes(kName, name);
    if (!lent_) return with_elements(std::move(to), raw_data(data));
    lent_->push_back(data);
    return to.integer(kBorrowed, std::ssize(*lent_) - 1);
  }

  Encoding old_tensor(Bytes message) {
    using namespace tensor;
    const bool is_elsewhere = integer_field(message, kDataLocation) == kExternalLocation ||
                              integer_field(message, kBorrowed, -1) >= 0;
    const bool moves_out = (side_ || lent_) && std::ssize(message) >= kLeastExternalBytes &&
                           integer_field(message, kDataType) != code_of(kInterned);
    if (is_elsewhere || moves_out)
      return new_tensor(single(message, kName), reader_.dense(message), message);
    return lent_ ? Encoding(message, {}) : streamed(files_[0], std::as_bytes(std::span(message)));
  }

  Encoding old_sparse_tensor(Bytes message) {
    using namespace sparse_tensor;
    Encoding to(message, {kValues, kIndices});
    for (const uint32_t field : {kValues, kIndices})
      to.message(field, old_tensor(single(message, field)));
    return to;
  }

  Encoding with_elements(Encoding to, Encoding elements) {
    using namespace tensor;
    if (!side_ || elements.size() < kLeastExternalBytes) {
      to.message(kRaw, std::move(elements));
      return to;
    }
    side_->align(kExternalAlignment);
    to.message(kExternalData, string_entry_of("location", side_name_));
    to.message(kExternalData, string_entry_of("offset", std::to_string(side_->size())));
    to.message(kExternalData, string_entry_of("length", std::to_string(elements.size())));
    to.integer(kDataLocation, kExternalLocation);
    elements.write(*side_);
    return to;
  }

  const ModelProto& model_;
  std::vector<std::shared_ptr<const File>> files_;
  SourceOptions options_;
  TensorReader reader_;
  std::vector<Constant>* lent_;
  NewFile* side_ = nullptr;
  std::string side_name_;
};

}  // namespace

void store_model(const ModelProto& model, const std::shared_ptr<const File>& source,
                 const std::optional<std::string>& source_path, const std::string& path) {
  ModelEncoder encoder(model, source, source_path);
  Encoding encoding = encoder.encode();
  if (encoding.size() > kLargestMessage) encoding = encoder.encode_beside(path + ".data");
  NewFile file(path);
  encoding.write(file);
  file.close();
}

std::shared_ptr<const File> store_in_memory(const ModelProto& model,
                                            const std::shared_ptr<const File>& source,
                                            const std::optional<std::string>& source_path,
                                            std::vector<Constant>& borrowed) {
  const Encoding encoding = ModelEncoder(model, source, source_path, &borrowed).encode();
  return File::copy_of(std::as_bytes(std::span(encoding.text())));
}

}  // namespace rabbet::onnx
