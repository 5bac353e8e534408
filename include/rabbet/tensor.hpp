// Tensors, their element types, and the one exception that the library throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#define RABBET_EXPORT __attribute__((visibility("default")))

namespace rabbet {

/// Every failure that the runtime reports. The text names the cause.
class RABBET_EXPORT Error : public std::runtime_error {
 public:
  enum class Kind : uint8_t {
    model,        ///< The model is damaged or contradicts itself.
    unsupported,  ///< The model may be valid, but holds something that is not understood.
    argument,     ///< An option or a tensor does not fit.
    file,         ///< A file cannot be opened, read or written.
    device,       ///< A device is absent or failed.
    limit,        ///< Memory ran out, or a limit would be passed.
    cancelled,    ///< The run was cancelled.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ~Error() override;
  Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

/// Element types. Those of under eight bits take a byte each, in its low bits, the rest zero.
enum class DType : uint8_t {
  f32,
  f16,
  bf16,
  f64,
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  boolean,
  i4,
  u4,
  i2,
  u2,
  f8e4m3fn,
  f8e4m3fnuz,
  f8e5m2,
  f8e5m2fnuz,
  f8e8m0,
  f4e2m1,
  string,  ///< Each element is a std::string.
};

/// The narrower type that a backend may use for float32 weights and values. Sums stay float32.
enum class Precision : uint8_t { f32, f16, bf16 };
/// From "f32", "f16" or "bf16".
RABBET_EXPORT Precision precision_named(std::string_view name);

/// The type's name in NumPy or ml_dtypes, such as "float32".
RABBET_EXPORT std::string_view name_of(DType dtype);
/// Bytes an element.
RABBET_EXPORT size_t size_of(DType dtype);

using Shape = std::vector<int64_t>;

/// Memory that belongs to a GPU backend.
class DeviceMemory;

/// A dense, row-major array, or a container of arrays. Copies share their elements.
class RABBET_EXPORT Tensor {
 public:
  enum class Kind : uint8_t {
    array,
    sequence,  ///< Its items are arrays of one type.
    map,       ///< Its items are keys[K] and values[K].
    maps,      ///< A sequence of maps with the same keys: keys[K] and values[N,K].
  };

  /// No tensor at all, as an empty optional is. As an output, it asks the runtime to allocate one.
  Tensor() = default;
  /// New host memory. Numbers are not initialised, and strings are empty.
  Tensor(DType dtype, Shape shape);
  /// Existing host memory, which `owner`, or else the caller, keeps alive.
  Tensor(DType dtype, Shape shape, void* data, std::shared_ptr<const void> owner = {});
  /// Memory on a device; `data()` is null.
  Tensor(DType dtype, Shape shape, std::shared_ptr<DeviceMemory> memory);
  static Tensor sequence(DType dtype, std::vector<Tensor> elements);
  /// A map or, if the values have two axes, one for each of their rows.
  static Tensor map(Tensor keys, Tensor values);

  Kind kind() const noexcept { return kind_; }
  /// What a container holds. It has the type of its values, and no shape or elements of its own.
  std::span<const Tensor> items() const noexcept;
  /// True for an array of any type but strings.
  bool holds_numbers() const noexcept { return kind_ == Kind::array && dtype_ != DType::string; }

  explicit operator bool() const noexcept { return size_ >= 0; }
  DType dtype() const noexcept { return dtype_; }
  const Shape& shape() const noexcept { return shape_; }
  /// The number of elements.
  int64_t size() const noexcept { return size_ < 0 ? 0 : size_; }
  size_t bytes() const { return static_cast<size_t>(size()) * size_of(dtype_); }
  void* data() const noexcept { return data_; }
  /// The elements, where `T` is the C++ type of `dtype()`.
  template <class T>
  std::span<T> as() const noexcept {
    return {static_cast<T*>(data_), static_cast<size_t>(size())};
  }
  /// Null for a tensor in host memory.
  DeviceMemory* device() const noexcept { return device_; }
  /// The same elements under another shape of the same size.
  Tensor reshaped(Shape shape) const;

 private:
  DType dtype_ = DType::f32;
  Kind kind_ = Kind::array;
  Shape shape_;
  int64_t size_ = -1;
  void* data_ = nullptr;
  DeviceMemory* device_ = nullptr;
  std::shared_ptr<const void> owner_;
};

/// "array", "sequence", "map" or "maps".
RABBET_EXPORT std::string_view name_of(Tensor::Kind kind);

/// One axis of an input or output as the file declares it.
struct Dimension {
  int64_t extent = -1;  ///< Negative if free.
  std::string name;     ///< The name of a free axis, if it has one.
};

/// real = (stored - zero_point) * scale; one of each, or one for each index along `axis`.
struct Quantization {
  std::vector<float> scales;  ///< Empty if the tensor is not quantized.
  std::vector<int64_t> zero_points;
  int axis = 0;
};

/// An input or output as the file declares it.
struct TensorInfo {
  std::string name;
  DType dtype = DType::f32;
  std::vector<Dimension> shape;
  bool has_rank = true;  ///< False if the file does not even give the number of axes.
  Quantization quantization;
  Shape stored_shape;  ///< The shape to use when none is given, if the file has one.
  /// Of a container, `dtype` is the type of the values, and `shape` that of a sequence's elements.
  Tensor::Kind kind = Tensor::Kind::array;
  DType key_dtype = DType::i64;  ///< Of a map.
  bool is_optional = false;      ///< It may be no tensor at all.
};

}  // namespace rabbet
