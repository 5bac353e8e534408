#include "formats/onnx/tensors.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/allowance.h"
#include "base/error.h"
#include "formats/folder.h"
#include "formats/onnx/fields.h"
#include "formats/onnx/wire.h"
#include "ir/blocks.h"
#include "ir/evaluate.h"

namespace rabbet::onnx {
namespace {

// Constants up to this size are read at once, so that equal ones merge and shapes cost no page.
constexpr int64_t kSmallBytes = 128;

constexpr std::pair<int8_t, DType> kTypeCodes[] = {
    {1, DType::f32},     {2, DType::u8},          {3, DType::i8},        {4, DType::u16},
    {5, DType::i16},     {6, DType::i32},         {7, DType::i64},       {8, kInterned},
    {9, DType::boolean}, {10, DType::f16},        {11, DType::f64},      {12, DType::u32},
    {13, DType::u64},    {16, DType::bf16},       {17, DType::f8e4m3fn}, {18, DType::f8e4m3fnuz},
    {19, DType::f8e5m2}, {20, DType::f8e5m2fnuz}, {21, DType::u4},       {22, DType::i4},
    {23, DType::f4e2m1}, {24, DType::f8e8m0},     {25, DType::u2},       {26, DType::i2}};

int packed_bits(DType dtype) { return dtype == DType::boolean ? 8 : bits_of(dtype); }
int64_t packed_size(const Type& type) {
  return ceil_div(checked_mul(type.size(), packed_bits(type.dtype)), 8);
}

void check_size(const Type& type, size_t found) {
  if (found == static_cast<size_t>(packed_size(type))) return;
  fail("{} takes {} bytes, but the file gives {}", text(type), packed_size(type), found);
}

// Narrow elements fill each byte from its low bits.
Tensor unpack(const Type& type, Bytes packed) {
  check_size(type, packed.size());
  Tensor tensor(type.dtype, type.shape);
  const std::span elements(static_cast<uint8_t*>(tensor.data()), tensor.bytes());
  const int bits = packed_bits(type.dtype);
  if (bits >= 8) {
    std::copy(packed.begin(), packed.end(), elements.begin());
    return tensor;
  }
  for (size_t i = 0; i < elements.size(); ++i) {
    elements[i] =
        (static_cast<uint8_t>(packed[i * bits / 8]) >> (i * bits % 8)) & ((1 << bits) - 1);
  }
  return tensor;
}

// The tensor that `decode` makes of some bytes of a file.
Constant decoded(const Type& type, const std::shared_ptr<const File>& file, Bytes range,
                 Tensor (*decode)(const Type&, Bytes)) {
  const auto read = [=] {
    const std::shared_ptr<const std::byte> bytes = file->read(std::as_bytes(std::span(range)));
    return decode(type, {reinterpret_cast<const char*>(bytes.get()), range.size()});
  };
  return type.bytes() <= kSmallBytes ? Constant::of(read()) : Constant::decoded(type, read);
}

// Large tensors of integers that share their bytes are read from those wherever they can be.
bool stays_packed(const Type& type) {
  return is_integer(type.dtype) && packed_bits(type.dtype) < 8 && type.bytes() > kSmallBytes;
}

Type packed_type(const Type& type) { return {DType::u8, {packed_size(type)}}; }

Constant from_packed(const Type& type, const Constant& bytes) {
  return from_blocks(type, bare_codes(bits_of(type.dtype), is_signed(type.dtype), true), bytes);
}

Constant in_file(const Type& type, const std::shared_ptr<const File>& file, Bytes packed) {
  check_size(type, packed.size());
  const auto* data = reinterpret_cast<const std::byte*>(packed.data());
  if (stays_packed(type)) return from_packed(type, Constant::stored(packed_type(type), file, data));
  if (type.bytes() <= kSmallBytes || packed_bits(type.dtype) < 8)
    return decoded(type, file, packed, unpack);
  return Constant::stored(type, file, data);
}

// The typed fields of a tensor, as the bytes that `raw_data` would hold.
std::string listed_bytes(Bytes tensor, size_t width) {
  std::string bytes;
  const auto append = [&](uint64_t bits) {
    bytes.append(reinterpret_cast<const char*>(&bits), width);
  };
  for (Message message(tensor); message.next();) {
    switch (message.field()) {
      case delimited(tensor::kFloats):
      case delimited(tensor::kDoubles):
        bytes += message.bytes();
        break;
      case fixed32(tensor::kFloats):
        append(message.get_fixed32());
        break;
      case fixed64(tensor::kDoubles):
        append(message.get_fixed64());
        break;
      case varint(tensor::kInt32s):
      case varint(tensor::kInt64s):
      case varint(tensor::kUint64s):
        append(message.get_uint64());
        break;
      case delimited(tensor::kInt32s):
      case delimited(tensor::kInt64s):
      case delimited(tensor::kUint64s):
        for (const uint64_t bits : message.get_packed_uint64()) append(bits);
        break;
      default:
        message.skip();
    }
  }
  return bytes;
}

Tensor decode_listed(const Type& type, Bytes tensor) {
  try {
    return unpack(type, listed_bytes(tensor, size_of(type.dtype)));
  } catch (const protozero::exception&) {
    fail("the elements of tensor '{}' are damaged", single(tensor, tensor::kName));
  }
}

uint64_t parse_number(Bytes key, Bytes digits) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail("the {} of its external data must be a number of bytes, not '{}'", key, digits);
  }
  return number;
}

std::vector<Dimension> read_shape(Bytes shape) {
  const std::vector<Bytes> axes = repeated(shape, tensor_shape::kDimensions);
  check_rank(axes.size());
  std::vector<Dimension> dimensions;
  dimensions.reserve(axes.size());
  for (const Bytes dimension : axes) {
    dimensions.push_back({std::max<int64_t>(integer_field(dimension, dimension::kValue, -1), -1),
                          std::string(single(dimension, dimension::kName))});
  }
  return dimensions;
}

}  // namespace

DType dtype_of(int64_t code) {
  for (const auto& [known, dtype] : kTypeCodes) {
    if (known == code) return dtype;
  }
  if (code == 14 || code == 15) refuse("tensors of complex numbers are not supported");
  if (code == 27 || code == 28) refuse("tensors of float6 are not supported");
  refuse("element type {} is not supported", code);
}

int64_t code_of(DType dtype) {
  return std::ranges::find(kTypeCodes, dtype, &std::pair<int8_t, DType>::second)->first;
}

TensorInfo read_value_info(Bytes message, std::string& problem) {
  TensorInfo info{.name = std::string(single(message, value_info::kName)), .has_rank = false};
  Bytes type = single(message, value_info::kType);
  const auto enters = [&](uint32_t container, uint32_t element) {
    const Bytes inner = single(type, container);
    if (!inner.empty()) type = single(inner, element);
    return !inner.empty();
  };
  info.is_optional = enters(value_type::kOptional, container_type::kElement);
  const bool is_sequence = enters(value_type::kSequence, container_type::kElement);
  const int64_t keys = integer_field(single(type, value_type::kMap), map_type::kKeys);
  if (enters(value_type::kMap, map_type::kValues)) {
    info.kind = is_sequence ? Tensor::Kind::maps : Tensor::Kind::map;
  } else if (is_sequence) {
    info.kind = Tensor::Kind::sequence;
  }
  for (const uint32_t container :
       {value_type::kOptional, value_type::kSequence, value_type::kMap}) {
    if (!single(type, container).empty()) problem = "it is a container of containers";
  }
  if (!single(type, value_type::kSparse).empty()) problem = "it is a sparse tensor";
  const Bytes tensor = single(type, value_type::kTensor);
  try {
    if (keys != 0) info.key_dtype = in_public(dtype_of(keys));
    if (const int64_t code = integer_field(tensor, tensor_type::kDataType))
      info.dtype = in_public(dtype_of(code));
  } catch (const Error& error) {
    problem = error.what();
  }
  for (const Bytes shape : repeated(tensor, tensor_type::kShape)) {
    info.has_rank = true;
    info.shape = read_shape(shape);
  }
  return info;
}

Constant TensorReader::dense(Bytes message) {
  try {
    return read(message);
  } catch (const Error& error) {
    fail(error.kind(), "tensor '{}': {}", single(message, tensor::kName), error.what());
  }
}

Constant TensorReader::read(Bytes message) {
  if (!borrowed_.empty()) {
    const auto position = static_cast<size_t>(integer_field(message, tensor::kBorrowed, -1));
    if (position < borrowed_.size()) return borrowed_[position];
  }
  const Type type{dtype_of(integer_field(message, tensor::kDataType)),
                  integer_fields(message, tensor::kDims)};
  check_tensor(type.dtype, type.shape);
  if (!single(message, tensor::kSegment).empty()) refuse("tensors in segments are not supported");
  if (type.dtype == kInterned) return interned(type, message);
  if (integer_field(message, tensor::kDataLocation) == 1) return external(type, message);

  const std::shared_ptr<const File>& file = files_[0];
  if (const Bytes raw = single(message, tensor::kRaw); !raw.empty())
    return in_file(type, file, raw);
  const Bytes floats =
      single(message, type.dtype == DType::f64 ? tensor::kDoubles : tensor::kFloats);
  if (std::ssize(floats) == packed_size(type)) return in_file(type, file, floats);
  // No listed number takes less than a byte.
  if (type.bytes() > kSmallBytes && packed_size(type) / size_of(type.dtype) > message.size()) {
    fail("the file holds too few elements for {}", text(type));
  }
  if (stays_packed(type))
    return from_packed(type, decoded(packed_type(type), file, message, decode_listed));
  return decoded(type, file, message, decode_listed);
}

Constant TensorReader::interned(const Type& type, Bytes message) {
  Dims handles;
  for (const Bytes text : repeated(message, tensor::kStrings)) {
    spend_copied(sizeof(std::string));
    handles.push_back(options_.strings->intern(text));
  }
  if (std::ssize(handles) != type.size())
    fail("the file gives {} strings for {}", handles.size(), text(type));
  return Constant::of(from_integers(kInterned, type.shape, handles));
}

Constant TensorReader::external(const Type& type, Bytes message) {
  std::string location;
  uint64_t offset = 0, length = packed_size(type);
  for (const Bytes entry : repeated(message, tensor::kExternalData)) {
    const Bytes key = single(entry, string_entry::kKey),
                value = single(entry, string_entry::kValue);
    if (key == "location") location = value;
    if (key == "offset") offset = parse_number(key, value);
    // Some writers put 0 for "as long as it takes".
    if (key == "length" && value != "0") length = parse_number(key, value);
  }
  const std::shared_ptr<const File> file = open(location);
  const std::span bytes = file->bytes();
  if (offset > bytes.size() || length > bytes.size() - offset) {
    fail("it takes {} bytes at offset {} of '{}', which has only {}; is that file cut off?", length,
         offset, location, bytes.size());
  }
  return in_file(type, file, {reinterpret_cast<const char*>(bytes.data()) + offset, length});
}

std::shared_ptr<const File> TensorReader::open(const std::string& location) {
  if (const auto found = opened_.find(location); found != opened_.end()) return found->second;
  if (!model_path_) {
    fail(Error::Kind::file, "its data is in the file '{}', so load the model by path, not as bytes",
         location);
  }
  const std::string path = file_under(std::filesystem::path(*model_path_).parent_path(),
                                      *model_path_, location, "its external data");
  // Many spellings, or links, may lead to one file.
  std::shared_ptr<const File>& file = by_path_[path];
  if (!file) {
    file = files_.emplace_back(File::open(path, options_.copy_files));
    credit_file(file->bytes().size());
  }
  return opened_[location] = file;
}

Constant TensorReader::sparse(Bytes message) {
  const Constant values = dense(single(message, sparse_tensor::kValues)),
                 indices = dense(single(message, sparse_tensor::kIndices));
  const Type type{values.type().dtype, integer_fields(message, sparse_tensor::kDims)};
  check_tensor(type.dtype, type.shape);
  spend_folded(type.size(), size_of(type.dtype));
  // Each value has a row-major position, or one coordinate an axis.
  const Dims extents = indices.type().shape.size() == 1 ? Dims{type.size()} : type.shape;
  if (indices.type().size() != checked_mul(values.type().size(), std::ssize(extents))) {
    fail("a sparse tensor has values of {} but indices of {}", text(values.type()),
         text(indices.type()));
  }
  return Constant::decoded(type, [=] {
    const Tensor tensor(type.dtype, type.shape), elements = values.load();
    std::memset(tensor.data(), 0, tensor.bytes());
    const Dims coordinates = to_integers(indices.load());
    auto next = coordinates.begin();
    for (int64_t i = 0; i < elements.size(); ++i) {
      int64_t position = 0;
      for (const int64_t n : extents) position = position * n + checked_index(*next++, n);
      set_element(tensor, position, element(elements, i));
    }
    return tensor;
  });
}

}  // namespace rabbet::onnx
