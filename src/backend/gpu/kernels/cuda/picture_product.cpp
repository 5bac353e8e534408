// An exact convolution of a picture, whose few channels make no vectors. A group keeps its weights,
// and takes one tile of pixels after another. It stages the patch under a tile once, each element
// as a word with its half and what that loses, and warps gather their operands from there.
#include <algorithm>

#include "backend/gpu/kernels/cuda/kernels.h"
#include "backend/gpu/kernels/cuda/tensor_cores.h"

namespace rabbet::gpu {
namespace {

constexpr int64_t kPictureWarps = 8, kPictureColumns = 64, kResidentPictures = 2;

// A warp has `high` lines of 16 pixels.
struct PictureTile {
  PictureTile(const Writer& k, const ProductWriter& product)
      : window(k.stage.anchor.as<Conv>()->window),
        high(size_class(product.rows) > busy_threads(k) ? 2 : 1),
        columns(std::min(round_up(product.columns, kFragment), kPictureColumns)),
        depth(round_up(product.taps * product.channels, kFragment)),
        patch_high((kPictureWarps * high - 1) * window.strides[0] + window.reach(0)),
        patch_wide((kFragment - 1) * window.strides[1] + window.reach(1)),
        bytes(4 *
              (columns * (depth + kHalves) + depth + patch_high * patch_wide * product.channels)) {}

  const Window& window;
  int64_t high, columns, depth, patch_high, patch_wide, bytes;
};

// Line 8 n + 2 q + j of 16 is their column 4 q + 2 n + j, since lane q gets those lines' sums.
constexpr std::string_view kPictureWeights =
    R"(for (int item = thread; item < COLUMNS * DEPTH / 8; item += THREADS) {{
  const int line = item / (DEPTH / 8), inner = item % (DEPTH / 8) * 8;
  const int column = side + line / 16 * 16 + line / 2 % 4 * 4 + line / 8 % 2 * 2 + line % 2;
  const bool wanted = column < columns && inner < {1};
  EACH(low, 2) copy_async(filters + low * LOW + line * PITCH + inner, {0} + (wanted ? (low * columns + column) * {1} + inner : 0), wanted);
}}
commit();
// Where each term lies in the patch, in the order in which lanes want them.
if (thread < DEPTH) {{
  const int term = min(thread / 16 * 16 + thread / 4 % 4 * 2 + thread / 2 % 2 * 8 + thread % 2, {2} * CHANNELS - 1), tap = term / CHANNELS;
  places[thread] = 4 * ((tap / {3} * {4} * PATCH_WIDE + tap % {3} * {5}) * CHANNELS + term % CHANNELS);
}})";

// A sweep of the threads takes SWEEP lines of the patch.
constexpr std::string_view kEachOfPatch = R"(EACH(sweep, SWEEPS) {
  const int x = thread % PATCH_WIDE, channel = thread / PATCH_WIDE % CHANNELS, y = sweep * SWEEP + thread / PATCH_WIDE / CHANNELS;
  const bool wanted = thread < SWEEP * PATCH_WIDE * CHANNELS && y < PATCH_HIGH;)";

constexpr std::string_view kPictureProducts = R"(await_all_but<0>();
__syncthreads();
float sum[HIGH][COLUMNS / 8][4] = {};
#pragma unroll 2
for (int first = 0; first < DEPTH; first += 16) {
  const auto own = *(const Vector<int, 4>*)(places + first + lane % 4 * 4);
  uint a[2][HIGH][4];
  EACH(i, HIGH) EACH(n, 4) {
    const uint* const corner = patch + ((warp * HIGH + i) * DOWN * PATCH_WIDE + (n % 2 * 8 + lane / 4) * ACROSS) * CHANNELS;
    const auto word = [&](int j) { return *(const uint*)((const char*)corner + own.part[n / 2 * 2 + j]); };
    EACH(low, 2) a[low][i][n] = __byte_perm(word(0), word(1), low ? 0x7632 : 0x5410);
  }
  EACH(n, COLUMNS / 16) {
    uint b[2][4];
    EACH(low, 2) load_matrices(b[low], filters + low * LOW + (n * 16 + lane / 16 * 8 + lane % 8) * PITCH + first + lane / 8 % 2 * 8);
    EACH(term, 3) EACH(i, HIGH) EACH(j, 2) multiply_add(sum[i][2 * n + j], a[term % 2][i], b[term / 2] + 2 * j);
  }
})";

// A turn is four neighbouring columns of one pixel.
constexpr std::string_view kLocatePixel =
    R"(const int y = top + warp * HIGH + turn / 2 % HIGH, x = left + turn % 2 * 8 + lane / 4;
const int own_column = side + turn / 2 / HIGH * 16 + lane % 4 * 4;
const int row = (image * height + min(y, height - 1)) * width + min(x, width - 1), column = min(own_column, columns - 4);)";

void stage_patch(Writer& k, const Window& window) {
  const Shape& shape = k.operand_shape(0);
  k.text("float elements[SWEEPS];");
  k.text(kEachOfPatch);
  k.line("const int at1 = top * DOWN + y - {}, at2 = left * ACROSS + x - {};",
         k.number("before1", window.before[0]), k.number("before2", window.before[1]));
  k.line("const bool inside = wanted && (uint)at1 < {} && (uint)at2 < {};",
         k.number("inputs1", shape[1]), k.number("inputs2", shape[2]));
  const Point point{
      shape, {{"image", {0}}, {"at1", {1}}, {"at2", {2}}, {"channel", {3}}}, 1, "inside"};
  k.line("EACH(j, 1) elements[sweep] = inside ? {} : 0;\n}}", k.read(k.operand(0), point));
  k.barrier();
  k.text(kEachOfPatch);
  k.line("const float kept = {};", cast(k, "elements[sweep]", DType::f32, core_halves(k)));
  k.text(
      "if (wanted) patch[(y * PATCH_WIDE + x) * CHANNELS + channel] = two_halves(kept, "
      "elements[sweep] - "
      "kept);\n}");
}

}  // namespace

bool is_picture_product(const Writer& k, const ProductWriter& product) {
  // A thread holds so many elements of a patch on their way.
  constexpr int64_t kMostSweeps = 24;
  const Conv* const conv = k.stage.anchor.as<Conv>();
  if (conv == nullptr || conv->window.size.size() != 2 || !product.exact || product.taps == 1 ||
      !product.has_weights() || product.batches > 1 || product.columns % kFloats != 0 ||
      k.result().shape[2] < kFragment)
    return false;
  const PictureTile tile(k, product);
  const int64_t sweep = kPictureWarps * kWarp / (tile.patch_wide * product.channels);
  return tile.patch_high <= kMostSweeps * sweep && tile.bytes <= k.limits.local_bytes;
}

void write_picture_product(Writer& k, const ProductWriter& product) {
  const PictureTile tile(k, product);
  const Window& window = tile.window;
  const Shape& shape = k.result().shape;
  const int64_t sides = ceil_div(product.columns, tile.columns);
  const int64_t jobs =
      shape[0] * ceil_div(shape[1], kPictureWarps * tile.high) * ceil_div(shape[2], kFragment);
  const int64_t most = std::max<int64_t>(1, kResidentPictures * k.limits.units / sides);
  launch_spread(k, product.name, sides * std::min(jobs, most), kPictureWarps * kWarp, tile.bytes,
                sides * jobs <= k.limits.units);
  k.keep_resident(kResidentPictures);
  use_tensor_cores(k, core_halves(k));
  k.constant("THREADS", kPictureWarps * kWarp);
  k.constant("HIGH", tile.high);
  k.constant("COLUMNS", tile.columns);
  k.constant("DEPTH", tile.depth);
  k.constant("CHANNELS", product.channels);
  k.constant("DOWN", window.strides[0]);
  k.constant("ACROSS", window.strides[1]);
  k.constant("PATCH_WIDE", tile.patch_wide);
  k.constant("PATCH_HIGH", tile.patch_high);
  k.constant("SIDES", sides);
  k.constant("columns", product.columns);
  k.extent("height", shape[1]);
  k.extent("width", shape[2]);
  k.extent("jobs", jobs);
  k.text(
      R"(enum { PITCH = DEPTH + 8, LOW = COLUMNS * PITCH, LINES = THREADS / 32 * HIGH };
            enum { SWEEP = THREADS / PATCH_WIDE / CHANNELS, SWEEPS = (PATCH_HIGH - 1) / SWEEP + 1 };
            ushort* const filters = (ushort*)memory;
            uint *const places = (uint*)(filters + 2 * LOW), *const patch = places + DEPTH;
            const int side = group % SIDES * COLUMNS, tops = (height - 1) / LINES + 1, lefts = (width - 1) / 16 + 1;)");
  const int64_t pitch = round_up(product.taps * product.channels, kHalves);
  k.pack(k.operand(1), product.by_column(pitch));
  k.line(kPictureWeights, k.address(k.operand(1), {k.operand_shape(1)}), pitch, product.taps,
         window.size[1], window.dilations[0], window.dilations[1]);
  k.wait_for_inputs();
  k.text(R"(#pragma unroll 1
            for (int job = group / SIDES; job < jobs; job += gridDim.x / SIDES) {
              const int image = job / lefts / tops, top = job / lefts % tops * LINES, left = job % lefts * 16;)");
  stage_patch(k, window);
  k.text(kPictureProducts);
  const Point result = product.result(kFloats);
  const int64_t turns = 2 * tile.high * tile.columns / kFragment;
  k.preload(result, turns, kLocatePixel);
  k.open("EACH(turn, {})", turns);
  k.text(kLocatePixel);
  k.text("if (y >= height || x >= width || own_column >= columns) continue;");
  k.write(result, "sum[turn / 2 % HIGH][turn / 2 / HIGH * 2 + j / 2][turn % 2 * 2 + j % 2]");
  k.close(2);
}

}  // namespace rabbet::gpu
