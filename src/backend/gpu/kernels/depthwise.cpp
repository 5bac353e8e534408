// Convolutions in which each channel has a window of its own.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/product.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kPixels = 4;

// Strips save loads, but leave a small map too few threads.
bool suits_strips(Writer& k) {
  const Conv* conv = k.stage.anchor.as<Conv>();
  if (!conv || conv->window.size.size() != 2 || conv->window.dilations[1] != 1) return false;
  const Window& window = conv->window;
  if (window.size[1] <= window.strides[1] || window.size[1] > 9) return false;
  const int64_t size = k.result().size();
  return k.varies("size", size) || size >= 6 * busy_threads(k);
}

// A thread sums the windows of PIXELS neighbours in a line, and loads each of their inputs once.
void write_strips(Writer& k, const ProductWriter& product) {
  const Window& window = k.stage.anchor.as<Conv>()->window;
  const Shape &input = k.operand_shape(0), &output = k.result().shape;
  const int64_t width = k.width("row", output[3], 4);
  const std::string_view type = register_type(sum_type(k.result().dtype));
  each_item(k, "depthwise_" + product.name,
            {output[0], output[1], ceil_div(output[2], kPixels), output[3]},
            {{"image", {0}}, {"y", {1}}, {"strip", {2}}, {"column", {3}}}, width);
  k.keep_resident(4);
  k.pack(k.operand(1), product.by_depth());
  k.constant("WIDTH", width);
  k.constant("PIXELS", kPixels);
  k.constant("ACROSS", window.size[1]);
  k.constant("STRIDE", window.strides[1]);
  k.line("{} sum[PIXELS][WIDTH] = {{{{0}}}};", type);
  k.unroll(window.size[0] <= 3 ? 3 : 1);
  k.open("for (int down = 0; down < {}; ++down)", window.size[0]);
  k.line("{} filter[ACROSS][WIDTH];", type);
  k.text("EACH(i, ACROSS) {\nconst int tap = down * ACROSS + i;");
  Point weights = product.right(width);
  weights.coordinates.back().text = "column";
  k.line("EACH(j, WIDTH) filter[i][j] = {};\n}}", product.read(1, weights));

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
  k.line("EACH(j, WIDTH) sum[pixel][j] += (inside ? {} : 0) * filter[i - pixel * STRIDE][j];", x);
  k.close(3);

  k.text("EACH(pixel, PIXELS) {\nconst int x = strip * PIXELS + pixel;");
  k.line("if (x >= {}) return;", k.number("outputs2", output[2]));
  k.write({output, {{"image", {0}}, {"y", {1}}, {"x", {2}}, {"column", {3}}}, width},
          "sum[pixel][j]");
  k.close();
}

}  // namespace

void write_depthwise(Writer& k, const ProductWriter& product) {
  if (suits_strips(k)) return write_strips(k, product);
  const Point out = each_vector(k, "depthwise_" + product.name);
  product.sum_window(out.width);
  k.write(out, "sum[j]");
}

}  // namespace rabbet::gpu
