#include "formats/tflite/tensors.h"

#include <algorithm>
#include <cmath>

#include "base/allowance.h"
#include "formats/tflite/slots.h"
#include "formats/tflite/sparse.h"
#include "formats/tflite/strings.h"
#include "ir/blocks.h"
#include "ir/evaluate.h"

namespace rabbet::tflite {
namespace {

struct ElementType {
  int code;
  std::string_view name;
  std::optional<DType> dtype;
  int packed_bits = 0;  // Several share a byte in the file.
  TensorDef::Kind kind = TensorDef::Kind::plain;
  std::string_view ggml_format;  // If not empty, the file holds the floats in such blocks.
};

ElementType element_type(int code, bool is_circle) {
  using enum DType;
  using enum TensorDef::Kind;
  static constexpr ElementType kShared[] = {
      {0, "FLOAT32", f32},
      {1, "FLOAT16", f16},
      {2, "INT32", i32},
      {3, "UINT8", u8},
      {4, "INT64", i64},
      {5, "STRING", kInterned},
      {6, "BOOL", boolean},
      {7, "INT16", i16},
      {8, "COMPLEX64", f32, 0, complex},
      {9, "INT8", i8},
      {10, "FLOAT64", f64},
      {11, "COMPLEX128", f64, 0, complex},
      {12, "UINT64", u64},
      {13, "RESOURCE", i32, 0, resource},
      {14, "VARIANT"},
      {15, "UINT32", u32},
      {16, "UINT16", u16},
      {17, "INT4", i8, 4},
      {18, "BFLOAT16", bf16},
  };
  static constexpr ElementType kOnlyTflite[] = {
      {19, "INT2", i8, 2},
      {20, "UINT4", u8, 4},
      {21, "FLOAT8_E4M3FN", f8e4m3fn},
      {22, "FLOAT8_E5M2", f8e5m2},
  };
  static constexpr ElementType kOnlyCircle[] = {
      {-7, "MXINT8"},
      {-6, "MXFP4"},
      {-5, "GGML_Q8_1", f32, 0, plain, "Q8_1"},
      {-4, "GGML_Q8_0", f32, 0, plain, "Q8_0"},
      {-3, "GGML_Q4_1", f32, 0, plain, "Q4_1"},
      {-2, "GGML_Q4_0", f32, 0, plain, "Q4_0"},
      {-1, "UINT4", u8, 4},
  };
  using Types = std::span<const ElementType>;
  for (const Types types : {Types(kShared), is_circle ? Types(kOnlyCircle) : Types(kOnlyTflite)}) {
    const auto found = std::ranges::find(types, code, &ElementType::code);
    if (found != types.end()) return *found;
  }
  refuse("type {} is not understood", code);
}

Constant all_bytes(const ModelDef& model, Bytes data) {
  return Constant::stored({DType::u8, {std::ssize(data)}}, model.file, data.data());
}

Constant stored_array(const ModelDef& model, const Type& type, Bytes data, int packed_bits) {
  const int64_t expected = packed_bits ? ceil_div(type.size(), 8 / packed_bits) : type.bytes();
  if (std::ssize(data) < expected) {
    fail("{} takes {} bytes, but its buffer has {}", text(type), expected, data.size());
  }
  if (!packed_bits) return Constant::stored(type, model.file, data.data());
  return from_blocks(type, bare_codes(packed_bits, is_signed(type.dtype), true),
                     all_bytes(model, data.first(expected)));
}

// The tensor's shape counts values, and its last axis is whole blocks.
Constant ggml_array(const ModelDef& model, const Type& type, Bytes data,
                    const BlockFormat& format) {
  if (type.shape.empty() || type.shape.back() % format.values != 0)
    fail("the rows of {} are not whole blocks of {}", text(type.shape), format.values);
  const int64_t expected = checked_mul(type.size() / format.values, format.bytes);
  if (std::ssize(data) != expected) {
    fail("{}{} takes {} bytes, but its buffer has {}", format.name, text(type.shape), expected,
         data.size());
  }
  return from_blocks(type, format, all_bytes(model, data));
}

Constant read_data(const ModelDef& model, const TensorDef& tensor, const FlatTable& sparsity,
                   Bytes data, int packed_bits) {
  const Type& type = tensor.type;
  if (type.dtype == kInterned) {
    if (sparsity) refuse("sparse tensors of strings are not supported");
    return read_strings(model, type, data);
  }
  if (sparsity) {
    check_tensor(type.dtype, type.shape);
    // Densifying takes an offset for each element.
    spend_folded(type.size(), size_of(type.dtype) + sizeof(int64_t));
    const int64_t bits = packed_bits ? packed_bits : bits_of(type.dtype);
    const Type kept{type.dtype, {std::ssize(data) * 8 / bits}};
    return Constant::decoded(
        type, [type, sparsity, values = stored_array(model, kept, data, packed_bits)] {
          return densify(type, sparsity, values.load());
        });
  }
  if (tensor.kind != TensorDef::Kind::complex) return stored_array(model, type, data, packed_bits);
  Type pairs = type;
  pairs.shape.push_back(2);
  Builder builder;
  return move_axis(builder.constant(stored_array(model, pairs, data, 0)), -1, 0).constant();
}

// Some quantizers give a scale of zero to a channel of weights that are all zero. Gives the first
// channel that has such a scale but needs another.
std::optional<size_t> unscaled_channel(const TensorDef& tensor, const Quantization& quantization) {
  const auto& [scales, zero_points, axis] = quantization;
  const auto first = std::ranges::find(scales, 0.0F);
  if (first == scales.end()) return {};
  if (!tensor.constant) return first - scales.begin();
  spend_folded(tensor.type.size(), 1);
  const Tensor data = tensor.constant.load();
  const int64_t inner = scales.size() > 1 ? count(data.shape(), axis + 1, data.shape().size()) : 1;
  for (int64_t i = 0; i < data.size(); ++i) {
    const size_t channel = i / inner % scales.size();
    if (scales[channel] == 0 && element(data, i).whole != zero_points[channel]) return channel;
  }
  return {};
}

// One element if all are equal, else a vector along `axis`.
template <class T>
Constant parameter(DType dtype, const std::vector<T>& values, const Shape& shape, int axis) {
  Shape extents;
  if (std::ranges::count(values, values[0]) != std::ssize(values)) {
    extents.assign(shape.size(), 1);
    extents[axis] = shape[axis];
  }
  const std::vector<double> reals(values.begin(), values.begin() + count(extents));
  return Constant::of(from_reals(dtype, extents, reals));
}

void read_quantization(TensorDef& tensor, const FlatTable& table) {
  const auto& [dtype, shape] = tensor.type;
  Quantization found{table.array<float, float>(quantization_slot::scale),
                     table.array<int64_t>(quantization_slot::zero_point),
                     table.scalar<int32_t>(quantization_slot::axis)};
  auto& [scales, zero_points, axis] = found;
  // Converters leave scales on floats, and a scale of zero on shapes and indices.
  if (scales.empty() || !is_integer(dtype)) return;
  if (size_of(dtype) > 2 && scales == std::vector{0.0F}) return;

  if (zero_points.size() <= 1) {
    zero_points.resize(scales.size(), zero_points.empty() ? 0 : int64_t{zero_points[0]});
  }
  if (zero_points.size() != scales.size()) {
    fail("it has {} scales but {} zero points", scales.size(), zero_points.size());
  }
  // A depthwise bias may name the axis of its weights.
  if (scales.size() == 1 || shape.size() == 1) axis = 0;
  if (scales.size() > 1 &&
      shape[checked(axis, shape.size(), "quantized axis")] != std::ssize(scales)) {
    fail("it has {} scales for axis {} of {}", scales.size(), axis, text(shape));
  }
  for (const float scale : scales) {
    if (!(scale >= 0) || std::isinf(scale))
      fail("its scale is {}; a scale must be positive", scale);
  }
  for (const int64_t zero : zero_points) {
    if (convert({.whole = zero}, DType::i64, dtype).whole != zero) {
      fail("its zero point {} does not fit {}", zero, name_of(dtype));
    }
  }
  if (const std::optional<size_t> channel = unscaled_channel(tensor, found)) {
    if (scales.size() > 1) fail("scale {} is zero; a scale must be positive", *channel);
    tensor.lacks_scale = true;
    return;
  }
  tensor.scale = parameter(DType::f32, scales, shape, axis);
  tensor.zero = parameter(dtype, zero_points, shape, axis);
  tensor.quantization = std::move(found);
}

// Blocks lie along the last axis, and their scales are another tensor.
void read_blocks(TensorDef& tensor, const FlatTable& table, std::span<const TensorDef> tensors) {
  const auto& [dtype, shape] = tensor.type;
  if (table.scalar<int32_t>(block_slot::zero_points) >= 0 || table.slots() > block_slot::size + 1) {
    refuse("blockwise quantization with zero points or a block shape is not supported");
  }
  const int64_t size = table.scalar<int32_t>(block_slot::size);
  const Constant scales =
      tensors[checked(table.scalar<int32_t>(block_slot::scales), tensors.size(), "tensor")]
          .constant;
  if (shape.empty() || size <= 0 || shape.back() % size != 0 || !scales ||
      !is_float(scales.type().dtype) || scales.type().size() != count(shape) / size) {
    fail("its scales do not match blocks of {} in {}", size, text(shape));
  }
  Builder builder;
  Shape blocks = shape;
  blocks.back() /= size;
  tensor.scale = reshape(builder.constant(scales), blocks).constant();
  tensor.zero = full(builder, dtype, {}, 0).constant();
  tensor.block_size = size;
}

void read_shape(TensorDef& tensor, const FlatTable& table) {
  Shape& shape = tensor.type.shape;
  shape = table.array<int32_t>(tensor_slot::shape);
  tensor.signature = table.array<int32_t>(tensor_slot::signature);
  tensor.has_rank = !shape.empty() || table.flag(tensor_slot::has_rank);
  check_rank(shape.size());
  if (tensor.signature.size() != shape.size()) tensor.signature = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == -1) {
      shape[axis] = 1;  // Some writers mark a free extent in the shape itself.
    } else if (tensor.signature[axis] >= 0) {
      tensor.signature[axis] = shape[axis];  // Tools that edit a shape leave its signature.
    }
  }
}

void read_tensor(TensorDef& tensor, const ModelDef& model, const FlatTable& table,
                 std::span<const Bytes> buffers) {
  if (table.flag(tensor_slot::is_variable)) tensor.variable = 0;
  read_shape(tensor, table);
  const int64_t size = tensor.type.size();

  const auto [code, name, dtype, packed_bits, kind, ggml_format] =
      element_type(table.scalar<int8_t>(tensor_slot::type), model.is_circle);
  const uint32_t buffer = table.scalar<uint32_t>(tensor_slot::buffer);
  const Bytes data = buffer == 0 ? Bytes() : buffers[checked(buffer, buffers.size(), "buffer")];
  if (model.is_circle && table.flag(tensor_slot::storage))
    refuse("compressed data is not supported");
  if (!model.is_circle && table.scalar<uint32_t>(tensor_slot::storage) != 0) {
    refuse("data in another file is not supported");
  }
  if (!dtype) refuse("type {} is not supported", name);
  if (dtype == kInterned && tensor.variable >= 0) refuse("a variable cannot hold strings");
  const BlockFormat* blocks = find_block_format(ggml_format);
  if ((packed_bits || blocks) && data.empty())
    refuse("type {} is supported for weights only", name);
  tensor.type.dtype = *dtype;
  tensor.kind = kind;
  if (blocks) {
    if (table.table(tensor_slot::sparsity)) refuse("sparse tensors of {} are not supported", name);
    tensor.constant = ggml_array(model, tensor.type, data, *blocks);
  } else if (!data.empty() || size == 0) {
    tensor.constant =
        read_data(model, tensor, table.table(tensor_slot::sparsity), data, packed_bits);
  }
  read_quantization(tensor, table.table(tensor_slot::quantization));
}

// What is damaged or not supported matters only if the tensor is used.
void set_aside(TensorDef& tensor, const Error& fault) {
  tensor = {.name = tensor.name,
            .variable = tensor.variable,
            .problem = fault.what(),
            .is_damaged = fault.kind() == Error::Kind::model};
}

template <class Body>
void reading(TensorDef& tensor, const Body& body) {
  if (!tensor.problem.empty()) return;
  const std::optional<Error> fault =
      fault_of([&] { within([&] { return fmt::format("tensor '{}'", tensor.name); }, body); });
  if (fault) set_aside(tensor, *fault);
}

}  // namespace

int8_t type_code(DType dtype) {
  for (int8_t code = 0;; ++code) {
    const ElementType type = element_type(code, false);
    if (type.kind == TensorDef::Kind::plain && (type.packed_bits ? DType::i4 : type.dtype) == dtype)
      return code;
  }
}

std::vector<TensorDef> parse_tensors(const ModelDef& model, std::span<const FlatTable> tables,
                                     std::span<const Bytes> buffers) {
  std::vector<TensorDef> tensors(tables.size());
  for (size_t i = 0; i < tables.size(); ++i) {
    const std::string_view name = tables[i].text(tensor_slot::name);
    tensors[i].name = name.empty() ? fmt::format("tensor_{}", i) : name;
    reading(tensors[i], [&] { read_tensor(tensors[i], model, tables[i], buffers); });
  }
  const int blockwise = model.is_circle ? kCircleBlockwise : kTfliteBlockwise;
  for (size_t i = 0; i < tables.size(); ++i) {
    reading(tensors[i], [&] {
      const FlatTable quantization = tables[i].table(tensor_slot::quantization);
      const int details = quantization.scalar<uint8_t>(quantization_slot::details_type);
      if (details == 0) return;
      if (details != blockwise)
        refuse("quantization details of kind {} are not supported", details);
      read_blocks(tensors[i], quantization.table(quantization_slot::details), tensors);
    });
  }
  return tensors;
}

}  // namespace rabbet::tflite
