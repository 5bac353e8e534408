// Convolutions in which each channel has a window of its own.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/product.h"

namespace rabbet::gpu {
namespace {

// A strip has so many pixels. Its thread holds a line of the filter in registers.
constexpr int64_t kPixels = 4, kWidestFilter = 9;
// Strips save loads, but leave a small map too few threads: it needs so many results for each.
constexpr int64_t kLeastResultsOfThread = 6;
constexpr int64_t kResidentStrips = 4;  // Groups.
// Whole windows are unrolled up to this size. Beyond it, so many taps are: a line of a 7x7 window.
constexpr int64_t kMostUnrolledLines = 3, kMostUnrolledTaps = 25, kTapsOfTurn = 7;

// A filter is laid out anew if it serves so many pixels.
constexpr int64_t kLeastPixels = 32;

// Filters that are trained have their taps side by side, but threads want the channels so.
bool relays_filters(const Writer& k, const ProductWriter& product) {
  const ValueId filters = k.operand(1);
  return product.is_depthwise() && product.batches > 1 && product.rows >= kLeastPixels &&
         !product.has_zero_points() && !k.graph.constant(filters) && !k.runs_along(filters, 0);
}

ValueId relaid_filters(Writer& k, const ProductWriter& product) {
  return k.scratch(k.graph.type(k.operand(1)), product.by_depth().strides);
}

// At `tap` and `column`.
std::string read_filters(Writer& k, const ProductWriter& product, int64_t width) {
  Point point = product.right(width);
  point.coordinates.back().text = "column";
  if (relays_filters(k, product)) return k.read(relaid_filters(k, product), point);
  k.pack(k.operand(1), product.by_depth());
  return product.read(1, point);
}

bool suits_strips(const Writer& k) {
  const Conv* conv = k.stage.anchor.as<Conv>();
  if (!conv || conv->window.size.size() != 2 || conv->window.dilations[1] != 1) return false;
  const Window& window = conv->window;
  if (window.size[1] <= window.strides[1] || window.size[1] > kWidestFilter) return false;
  return k.result().size() >= kLeastResultsOfThread * busy_threads(k);
}

// A thread sums the windows of PIXELS neighbours in a line, and loads each of their inputs once.
void write_strips(Writer& k, const ProductWriter& product) {
  const Window& window = k.stage.anchor.as<Conv>()->window;
  const Shape &input = k.operand_shape(0), &output = k.result().shape;
  const int64_t width = widest(output[3], kFloats);
  const DType dtype = sum_type(k.result().dtype);
  const std::string_view type = register_type(dtype);
  each_item(k, "depthwise_" + product.name,
            {output[0], output[1], ceil_div(output[2], kPixels), output[3]},
            {{"image", {0}}, {"y", {1}}, {"strip", {2}}, {"column", {3}}}, width);
  k.keep_resident(kResidentStrips);
  k.constant("WIDTH", width);
  k.constant("PIXELS", kPixels);
  k.constant("ACROSS", window.size[1]);
  k.constant("STRIDE", window.strides[1]);
  k.line("{} sum[PIXELS][WIDTH] = {{{{0}}}};", type);
  k.unroll(window.size[0] <= kMostUnrolledLines ? kMostUnrolledLines : 1);
  k.open("for (int down = 0; down < {}; ++down)", window.size[0]);
  k.line("{} filter[ACROSS][WIDTH];", type);
  k.text("EACH(i, ACROSS) {\nconst int tap = down * ACROSS + i;");
  k.line("EACH(j, WIDTH) filter[i][j] = {};\n}}", read_filters(k, product, width));

  k.text("EACH(i, (PIXELS - 1) * STRIDE + ACROSS) {");
  k.line("const int at1 = y * {} + down * {} - {};", window.strides[0], window.dilations[0],
         k.number("before1", window.before[0]));
  k.line("const int at2 = strip * PIXELS * STRIDE + i - {};",
         k.number("before2", window.before[1]));
  const std::string height = k.number("inputs1", input[1]);
  k.line("const bool inside = (uint)at1 < {} && (uint)at2 < {};", height,
         k.number("inputs2", input[2]));
  const Point in{
      input, {{"image", {0}}, {"at1", {1}}, {"at2", {2}}, {"column", {3}}}, width, "inside"};
  const std::string x = product.read(0, in);
  k.text("EACH(pixel, PIXELS) if ((uint)(i - pixel * STRIDE) < ACROSS) {");
  k.line("EACH(j, WIDTH) {}",
         add_product(dtype, "sum[pixel][j]", fmt::format("(inside ? {} : 0)", x),
                     "filter[i - pixel * STRIDE][j]"));
  k.close(3);

  k.text("EACH(pixel, PIXELS) {\nconst int x = strip * PIXELS + pixel;");
  k.line("if (x >= {}) return;", k.number("outputs2", output[2]));
  k.write({output, {{"image", {0}}, {"y", {1}}, {"x", {2}}, {"column", {3}}}, width},
          "sum[pixel][j]");
  k.close();
}

// A thread sums the window of one vector of results.
void write_windows(Writer& k, const ProductWriter& product) {
  const Point out = each_vector(k, "depthwise_" + product.name, k.result().shape);
  const DType dtype = sum_type(k.result().dtype);
  k.line("{} sum[{}] = {{0}};", register_type(dtype), out.width);
  if (product.is_transposed()) {
    open_meeting_taps(k, k.stage.anchor.as<ConvTranspose>()->window);
  } else {
    k.unroll(product.taps <= kMostUnrolledTaps ? product.taps : kTapsOfTurn);
    k.open("for (int tap = 0; tap < {}; ++tap)", product.taps);
  }
  Point in = product.left(out.width);
  in.coordinates.back().text = "column";
  const bool padded = !in.guard.empty();
  const std::string x = product.read(0, in), w = read_filters(k, product, out.width);
  k.line("{}EACH(j, {}) {}\n}}", product.is_transposed() && padded ? "if (inside) " : "", out.width,
         add_product(dtype, "sum[j]", padded ? fmt::format("(inside ? {} : 0)", x) : x, w));
  k.write(out, "sum[j]");
}

}  // namespace

void relay_filters(Writer& k) {
  const ProductWriter product(k);
  if (!relays_filters(k, product)) return;
  const Shape& shape = k.operand_shape(1);
  const Point point = each_item(k, "relay_filters", shape,
                                {{"tap", axes_between(1, std::ssize(shape))}, {"column", {0}}});
  relaid_filters(k, product);
  k.write_scratch(point, k.read(k.operand(1), point));
}

void write_depthwise(Writer& k, const ProductWriter& product) {
  if (suits_strips(k)) return write_strips(k, product);
  write_windows(k, product);
}

}  // namespace rabbet::gpu
