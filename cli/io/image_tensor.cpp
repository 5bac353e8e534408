#include "io/image_tensor.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "io/image_sink.h"
#include "io/read.h"
#include "io/strings.h"
#include "io/tensor_numbers.h"

namespace rabbet::cli {
namespace {

// Where a tensor keeps one picture. The axes before these have extent 1.
struct ImageLayout {
  size_t rows;       // The columns come next.
  int channel_axis;  // Negative for a grey picture with no such axis.

  int64_t channels(const Shape& shape) const { return channel_axis < 0 ? 1 : shape[channel_axis]; }
  bool planar() const { return channel_axis < static_cast<int>(rows); }
  std::string_view name() const {
    return channel_axis < 0 ? "no channel axis" : planar() ? "channels first" : "channels last";
  }
  // The tensor's element for a sample of the picture.
  size_t place(const Image& image, size_t pixel, int64_t channel) const {
    return planar() ? channel * image.height * image.width + pixel
                    : pixel * image.channels + channel;
  }
};

std::optional<ImageLayout> layout_of(const Shape& shape) {
  const size_t rank = shape.size();
  const auto fits = [&](ImageLayout layout) {
    const size_t batch = std::min<size_t>(layout.rows, layout.channel_axis);
    const int64_t channels = layout.channels(shape);
    const auto is_side = [](int64_t extent) { return extent < 0 || extent > 1; };
    return (channels == 1 || channels == 3 || channels == 4) && is_side(shape[layout.rows]) &&
           is_side(shape[layout.rows + 1]) &&
           std::all_of(shape.begin(), shape.begin() + batch,
                       [](int64_t n) { return n == 1 || n < 0; });
  };
  if (rank < 2) return std::nullopt;
  const ImageLayout first{rank - 2, static_cast<int>(rank) - 3},
      last{rank - 3, static_cast<int>(rank) - 1};
  if (rank > 2 && fits(last) && !(fits(first) && shape[rank - 3] <= shape[rank - 1])) return last;
  if (rank > 2 && fits(first)) return first;
  // Two axes of which one is free are a batch of vectors.
  const ImageLayout grey{rank - 2, -1};
  if (rank <= 3 && shape[rank - 2] > 0 && shape[rank - 1] > 0 && fits(grey)) return grey;
  return std::nullopt;
}

// value = (pixel - mean) * scale, for pixels from 0 to 255.
struct PixelScaling {
  std::vector<double> mean, scale;
  std::string origin;
};

std::string property(const MediaTarget& to, const std::string& key) {
  const auto found = to.metadata.find(key);
  return found == to.metadata.end() ? "" : found->second;
}

std::vector<double> numbers_property(const MediaTarget& to, const std::string& key) {
  const std::string text = property(to, key);
  const auto numbers = text.empty() ? std::vector<double>() : parse_numbers(text);
  if (!numbers)
    stop("expected numbers in the model's metadata '{}', found '{}': give --mean and --scale", key,
         text);
  return *numbers;
}

PixelScaling metadata_scaling(const MediaTarget& to) {
  PixelScaling scaling{numbers_property(to, "mean"), numbers_property(to, "scale"),
                       "from the model's metadata"};
  const std::vector<double> deviations = numbers_property(to, "std");
  if (scaling.scale.empty() && !deviations.empty()) {
    // Deviations of at most a half can only be meant for pixels from 0 to 1.
    const double unit = *std::max_element(deviations.begin(), deviations.end()) <= 0.5 ? 255 : 1;
    for (double& mean : scaling.mean) mean *= unit;
    for (const double deviation : deviations) scaling.scale.push_back(1 / (deviation * unit));
  }
  if (!scaling.mean.empty() || !scaling.scale.empty()) return scaling;
  const std::string range = property(to, "Image.NominalPixelRange");
  if (range == "NominalRange_0_255") return {{0}, {1}, scaling.origin};
  if (range == "Normalized_0_1") return {{0}, {1 / 255.0}, scaling.origin};
  if (range == "Normalized_1_1") return {{127.5}, {1 / 127.5}, scaling.origin};
  return {};
}

// With no origin if nothing says how to scale.
PixelScaling given_scaling(const MediaTarget& to) {
  const auto& [mean, scale, order, rate] = to.preparation;
  // Metadata speaks of real numbers, which plain integers cannot hold.
  const bool real = is_readable_float(to.info.dtype) || !to.info.quantization.scales.empty();
  PixelScaling scaling =
      real && (mean.empty() || scale.empty()) ? metadata_scaling(to) : PixelScaling{};
  if (!mean.empty()) scaling.mean = mean;
  if (!scale.empty()) scaling.scale = scale;
  if (!mean.empty() || !scale.empty()) scaling.origin = "as given";
  return scaling;
}

std::string numbers_text(const std::vector<double>& numbers) {
  std::string text;
  for (const double number : numbers)
    text += fmt::format("{}{:.6g}", text.empty() ? "" : ",", number);
  return text;
}

std::string channel_order(const MediaTarget& to) {
  for (const std::string& text : {to.preparation.channel_order, property(to, "channel_order"),
                                  property(to, "Image.BitmapPixelFormat")}) {
    const std::string order = lower_case(text.substr(0, 3));
    if (order == "rgb" || order == "bgr") return order == "bgr" ? "BGR" : "RGB";
  }
  return "RGB";
}

Tensor fit_image(const std::function<Image(const ImageRequest&)>& decode, size_t file_bytes,
                 const MediaTarget& to) {
  const std::optional<ImageLayout> layout = layout_of(to.shape);
  if (!layout) {
    stop(
        "input '{}' is {}, but an image needs a height, a width, and 1, 3 or 4 channels; --shape "
        "can say more",
        to.info.name, shape_text(to.info));
  }
  const int64_t channels = layout->channels(to.shape);
  Shape shape = to.shape;
  int64_t &height = shape[layout->rows], &width = shape[layout->rows + 1];
  const bool keeps_size = height < 0 && width < 0;
  const auto check_size = [&] {
    const double pixels = std::max<double>(height, 1) * std::max<double>(width, 1);
    check_unpacked("the stretched image", pixels * sizeof(double), file_bytes, to.unpacked_limit);
  };
  const auto size_for = [&](ImageSize own) {
    check_size();
    if (height < 0)
      height = width < 0 ? own.height : std::max<int64_t>(1, own.height * width / own.width);
    if (width < 0) width = std::max<int64_t>(1, own.width * height / own.height);
    check_size();
    return ImageSize{height, width};
  };
  const Image image = decode({channels, size_for, to.unpacked_limit});
  std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{1});
  const std::string size = keeps_size ? "at its own size" : "stretched to " + shape_text(shape);

  PixelScaling scaling = given_scaling(to);
  // An integer input with no word on scaling takes the pixels over its whole range.
  const bool raw = scaling.origin.empty() && !is_readable_float(to.info.dtype);
  if (scaling.mean.empty()) scaling.mean = {raw && to.info.dtype == DType::i8 ? 128.0 : 0.0};
  if (scaling.scale.empty()) scaling.scale = {scaling.origin.empty() && !raw ? 1 / 255.0 : 1.0};
  if (raw && to.info.dtype == DType::i16 && !to.info.quantization.scales.empty())
    scaling.scale = {32767 / 255.0};
  for (const auto& [name, values] : {std::pair{"mean", scaling.mean}, {"scale", scaling.scale}}) {
    if (values.size() != 1 && std::ssize(values) != channels) {
      stop("input '{}' has {} channel(s), but the {} has {} numbers", to.info.name, channels, name,
           values.size());
    }
  }

  const std::string order = channels == 1 ? "grey" : channel_order(to);
  std::vector<double> values(image.pixels.size());
  for (int64_t c = 0; c < channels; ++c) {
    const double mean = scaling.mean[c % scaling.mean.size()],
                 scale = scaling.scale[c % scaling.scale.size()];
    const int64_t source = order == "BGR" && c < 3 ? 2 - c : c;
    for (int64_t pixel = 0; pixel < height * width; ++pixel) {
      values[layout->place(image, pixel, c)] =
          (image.pixels[pixel * channels + source] - mean) * scale;
    }
  }
  to.notes.add(fmt::format(
      "'{}': image {}, {}, {}, {} = (pixel - {}) * {}, {}", to.info.name, size, layout->name(),
      order, raw ? "stored value" : "value", numbers_text(scaling.mean),
      numbers_text(scaling.scale),
      scaling.origin.empty() ? "assumed (see --mean, --scale, --channel-order)" : scaling.origin));
  return from_numbers(values, to.info.dtype, shape, raw ? Quantization{} : to.info.quantization);
}

Image stretched_pixels(const Tensor& pixels, const ImageRequest& request) {
  constexpr int64_t kRgba = 4, kUpright = 1;
  const Shape& shape = pixels.shape();
  const ImageLayout layout = *layout_of(shape);
  const Image stored{shape[layout.rows], shape[layout.rows + 1], layout.channels(shape)};
  ImageSink sink(request, pixels.bytes());
  sink.start({stored.height, stored.width}, kUpright);
  std::vector<uint8_t> row(stored.width * kRgba, UINT8_MAX);
  for (int64_t y = 0; y < stored.height; ++y) {
    for (int64_t x = 0; x < stored.width; ++x) {
      for (int64_t c = 0; c < std::max<int64_t>(3, stored.channels); ++c) {
        row[x * kRgba + c] =
            pixels.as<uint8_t>()[layout.place(stored, y * stored.width + x, c % stored.channels)];
      }
    }
    sink.add_row(row.data());
  }
  return sink.finish();
}

}  // namespace

Tensor image_input(std::string_view content, const MediaTarget& to) {
  return fit_image(std::bind_front(decode_image, content), content.size(), to);
}

Tensor pixel_input(const Tensor& pixels, const MediaTarget& to) {
  return fit_image(std::bind_front(stretched_pixels, pixels), pixels.bytes(), to);
}

bool is_image_like(const Shape& shape) { return layout_of(shape).has_value(); }

Image image_output(const Tensor& tensor, const TensorInfo& info, std::string_view channel_order,
                   Notes& notes) {
  const ImageLayout layout = *layout_of(tensor.shape());
  const std::vector<double> values = to_numbers(tensor, info.quantization);
  const auto [least, most] = std::minmax_element(values.begin(), values.end());
  // The narrowest usual range that holds the values, give or take a model's overshoot.
  constexpr double kOvershoot = 0.25;  // Of the range.
  std::pair range{*least, *most};
  for (const auto& [low, high] : {std::pair{0.0, 255.0}, {-1.0, 1.0}, {0.0, 1.0}}) {
    const double slack = (high - low) * kOvershoot;
    if (*least >= low - slack && *most <= high + slack) range = {low, high};
  }
  if (tensor.dtype() == DType::u8 && info.quantization.scales.empty()) range = {0, 255};
  notes.add(fmt::format("'{}': drawn with {:g} as black and {:g} as white", info.name, range.first,
                        range.second));

  Image image{tensor.shape()[layout.rows], tensor.shape()[layout.rows + 1],
              layout.channels(tensor.shape()), std::vector<float>(values.size())};
  for (int64_t pixel = 0; pixel < image.height * image.width; ++pixel) {
    for (int64_t c = 0; c < image.channels; ++c) {
      const bool swapped = channel_order == "bgr" && image.channels > 1 && c < 3;
      const double value = values[layout.place(image, pixel, swapped ? 2 - c : c)];
      image.pixels[pixel * image.channels + c] =
          255 * (value - range.first) / (range.second - range.first);
    }
  }
  return image;
}

}  // namespace rabbet::cli
