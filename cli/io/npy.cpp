#include "io/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "io/messages.h"
#include "io/npy_strings.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// Such as "f4".
std::string type_code(DType dtype) {
  const bool native = is_readable(dtype) && dtype != DType::bf16;
  return fmt::format("{}{}", native ? name_of(dtype)[0] : 'V', size_of(dtype));
}

DType parse_type(std::string_view descr, DType declared) {
  const std::string_view code = descr.substr(std::min<size_t>(1, descr.size()));
  if (padded_width(descr) > 0) return DType::string;
  if (code.starts_with('O')) {
    stop(
        "expected an array of {}, found pickled objects ('{}'), which can run code: save "
        "array.astype({}) instead",
        name_of(declared), descr,
        declared == DType::string ? "str" : fmt::format("'{}'", name_of(declared)));
  }
  if (declared != DType::string && code == type_code(declared)) return declared;
  if (code == "f1" && declared == DType::f8e5m2) return declared;
  for (const DType dtype : kReadableTypes) {
    if (code == type_code(dtype) && code[0] != 'V') return dtype;
  }
  stop("expected an array of {}, found NumPy's type '{}'", name_of(declared), descr);
}

// What follows `key` in the header, which is a Python dict.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == header.npos) stop("the .npy header has no '{}'", key);
  return trimmed(header.substr(colon + 1));
}

std::string_view between(std::string_view text, std::string_view opening,
                         std::string_view closing) {
  const size_t end = text.find_first_of(closing, 1);
  if (text.find_first_of(opening) != 0 || end == text.npos) {
    stop("expected a plain array, found {:.40} in the .npy header", text);
  }
  return text.substr(1, end - 1);
}

Shape parse_shape(std::string_view text) {
  Shape shape;
  while (!(text = trimmed(text)).empty()) {
    constexpr size_t kMostAxes = 64;  // As in NumPy.
    if (shape.size() == kMostAxes) stop("expected at most {} axes in the .npy header", kMostAxes);
    int64_t& extent = shape.emplace_back(-1);
    std::from_chars(text.data(), text.data() + text.size(), extent);
    if (extent < 0) stop("expected an extent in the .npy header, found {:.40}", text);
    text.remove_prefix(std::min(text.find(','), text.size() - 1) + 1);
  }
  return shape;
}

// From elements of `width` bytes whose first axis varies fastest.
std::string in_row_order(std::string_view from, const Shape& shape, size_t width) {
  std::string to(from.size(), '\0');
  for (size_t i = 0; i < from.size() / width; ++i) {
    size_t rest = i, place = 0;
    for (const int64_t extent : shape) {
      place = place * extent + rest % extent;
      rest /= extent;
    }
    from.copy(&to[place * width], width, i * width);
  }
  return to;
}

std::string npy_of(std::string_view descr, const Shape& shape, std::string_view data) {
  std::string extents;
  for (const int64_t extent : shape) extents += fmt::format("{},", extent);
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({})}}", descr, extents);
  constexpr size_t kPrefix = 10, kAlignment = 64;
  header.append(kAlignment - 1 - (kPrefix + header.size()) % kAlignment, ' ') += '\n';
  std::string content(kNpyMagic);
  content += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  content.append(header).append(data);
  return content;
}

}  // namespace

Tensor decode_npy(std::string_view content, DType declared) {
  constexpr size_t kLengthAt = 8;
  if (!content.starts_with(kNpyMagic) || content.size() < kLengthAt + 4) {
    stop("expected an .npy header, found {} other bytes", content.size());
  }
  const int version = static_cast<unsigned char>(content[kNpyMagic.size()]);
  if (version < 1 || version > 3) stop("expected .npy version 1, 2 or 3, found {}", version);
  const size_t header_at = kLengthAt + (version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, &content[kLengthAt], header_at - kLengthAt);
  if (length > content.size() - header_at) stop("the file is cut off inside its .npy header");
  const std::string_view header = content.substr(header_at, length);
  std::string_view data = content.substr(header_at + length);

  const std::string_view descr = between(value_of(header, "descr"), "'\"", "'\"");
  const DType dtype = parse_type(descr, declared);
  const Shape shape = parse_shape(between(value_of(header, "shape"), "(", ")"));
  const size_t width = dtype == DType::string ? padded_width(descr) : size_of(dtype);
  double bytes = width;
  for (const int64_t extent : shape) bytes *= extent;
  if (bytes != data.size()) {
    stop("{} {} takes {:.0f} bytes, but the file holds {}{}", name_of(dtype), shape_text(shape),
         bytes, data.size(), bytes > data.size() ? ": it is cut off" : "");
  }

  std::string reordered;
  if (value_of(header, "fortran_order").starts_with("True")) {
    reordered = in_row_order(data, shape, width);
    data = reordered;
  }
  if (dtype == DType::string) return unpadded_strings(data, descr, shape);
  Tensor tensor(dtype, shape);
  char* const elements = static_cast<char*>(tensor.data());
  std::copy(data.begin(), data.end(), elements);
  for (size_t at = 0; descr[0] == '>' && at < data.size(); at += width) {
    std::reverse(elements + at, elements + at + width);
  }
  return tensor;
}

std::string encode_npy(const Tensor& tensor) {
  if (!tensor || tensor.kind() != Tensor::Kind::array)
    stop("an .npy file holds one array, found {}: write .npz or .json", type_text(tensor));
  if (tensor.holds_numbers()) {
    return npy_of("<" + type_code(tensor.dtype()), tensor.shape(),
                  {static_cast<const char*>(tensor.data()), tensor.bytes()});
  }
  const auto [descr, data] = padded_strings(tensor.as<std::string>());
  return npy_of(descr, tensor.shape(), data);
}

}  // namespace rabbet::cli
