// 3x3 convolutions by Winograd's method. The filters stay 3x3 in memory and are transformed as they
// are used, a cache-sized piece at a time: transformed, they would take four times the memory, and
// reading that costs as much as computing it.
#include <algorithm>
#include <array>

#include "backend/cpu/families.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/parts/epilogue.h"
#include "backend/cpu/parts/outliers.h"
#include "backend/cpu/parts/run_panels.h"
#include "backend/cpu/simd/stream.h"
#include "backend/cpu/simd/winograd.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// A product takes enough tiles to pay for transforming the filters, and more if they stay in the
// cache. A map of up to kUncutTiles is not worth transforming them twice.
constexpr int64_t kLeastTiles = 36, kMostTiles = 72, kUncutTiles = 54;
// The channels of one product. A small map has few tiles to hold, which leaves room for more.
constexpr int64_t kChannelPiece = 64, kSmallMapChannelPiece = 128, kSmallMapTiles = 9;
// With no more tiles of whole panels for each thread, panels are halved.
constexpr int64_t kFewUnits = 8;
// Extra cache lines keep the positions out of each other's cache sets.
constexpr int64_t kFilterPadding = 11 * kLineFloats;
int64_t odd_lines(int64_t floats) { return round_up(floats, 2 * kLineFloats) + kLineFloats; }

// Filters that only a run knows are packed for all tasks if they take no more than this. Larger
// ones belong to small maps, whose few blocks of tiles each pack a panel as they need it.
constexpr int64_t kMostSharedFilterBytes = 3 << 20;

// The kernel is chosen if its estimate is below this share of the direct product's.
constexpr double kWinogradMargin = 0.9;
// Estimates, in products: transforming a filter into memory, or for each tile in registers; a
// tile's channel of inputs, or column of outputs; and starting and storing one of its 36 sums.
constexpr double kFilterTransform = 140, kFilterTransformInRegisters = 16;
constexpr double kInputTransform = 320, kOutputTransform = 260, kPositionOverhead = 8;
constexpr Grid::Overheads kWinogradOverheads{.row = 0.7, .column = 6, .again = 1};

// How the work is cut, and where its pieces lie in the scratch, in floats.
struct WinogradBlocking {
  WinogradBlocking(const Convolution& c, int64_t rows, int64_t threads = 1)
      : channels(c.input.back()),
        across(ceil_div(c.output[2], 4)),
        down(ceil_div(c.output[1], 4)),
        few(c.output[0] * across * down <= FewTiles::kTiles),
        width(std::min(2 * gemm().lanes, round_up(c.columns(), gemm().lanes))) {
    // Threads that share a panel each transform all its filters.
    const int64_t units = c.output[0] * across * down * ceil_div(c.columns(), width);
    if (few || (rows == 0 && threads > 1 && units <= kFewUnits * threads)) width = gemm().lanes;
    const int64_t pieces =
        ceil_div(channels, across * down <= kSmallMapTiles ? kSmallMapChannelPiece : kChannelPiece);
    piece = few ? FewTiles::kPiece : round_up(ceil_div(channels, pieces), gemm().lanes);
    const int64_t all = across * (rows > 0 ? ceil_div(rows, 4) : down * c.output[0]);
    // The transformed inputs and their sums may take three quarters of the cache.
    const int64_t fitting = cache_bytes() * 3 / 4 / (36 * 4 * (channels + width));
    const int64_t most = std::clamp(fitting / kTileRows * kTileRows, kLeastTiles, kMostTiles);
    tiles = all <= kUncutTiles
                ? all
                : std::min(most, round_up(ceil_div(all, ceil_div(all, most)), kTileRows));
    if (few) tiles = FewTiles::kTiles;
    input_stride = odd_lines(tiles * piece);
    sum_stride = odd_lines(tiles * width);
    sums = ceil_div(channels, piece) * 36 * input_stride;
    filters = sums + 36 * sum_stride;
    filter_stride = round_up(piece * width, kLineFloats) + kFilterPadding;
    widened = filters + (few ? 0 : 6 * filter_stride);
    gains = widened +
            (packed_element_bytes(c.filters) < 4 ? round_up(9 * piece * width, kLineFloats) : 0);
    panel = gains + (c.filters ? 0 : round_up(channels, kLineFloats));
    shares_filters = !c.filters && all > tiles &&
                     packed_size(c.depth(), c.columns()) * 4 <= kMostSharedFilterBytes;
    end = panel + (c.filters || shares_filters ? 0 : round_up(c.depth() * width, kLineFloats));
  }

  int64_t channels, across, down;
  bool few;       // See FewTiles.
  int64_t width;  // Of a panel: narrow, so that its transformed filters stay in the first cache.
  int64_t piece, tiles;  // The channels and the tiles of one product.
  int64_t input_stride, sum_stride, filter_stride;
  int64_t sums, filters, widened, gains, panel, end;
  bool shares_filters;
};

double winograd_seconds(const Convolution& c, int64_t rows) {
  const WinogradBlocking b(c, rows);
  const auto tiles = static_cast<double>(c.output[0] * b.down * b.across);
  const auto columns = static_cast<double>(round_up(c.columns(), gemm().lanes));
  const auto channels = static_cast<double>(b.channels);
  const double filters =
      channels * columns *
      (b.few ? kFilterTransformInRegisters : kFilterTransform / static_cast<double>(b.tiles));
  return multiply_seconds(tiles * (36 * (channels + kPositionOverhead) * columns + filters +
                                   kInputTransform * channels + kOutputTransform * columns));
}

template <int kCount, class T>
void list_pixels(T** to, T* first, int64_t pitch) {
#pragma GCC unroll 6
  for (int i = 0; i < kCount; ++i) to[i] = first + i * pitch;
}

// Shares what is to be fetched among the products of the positions.
class Fetcher {
 public:
  using Memory = std::span<const std::byte>;

  Fetcher() = default;
  Fetcher(Memory first, Memory second, int64_t products)
      : left_(first),
        later_(second),
        each_(
            round_up(ceil_div(std::ssize(first) + std::ssize(second), products - 1), kLineBytes)) {}

  // For the next 36, if nothing is left.
  void otherwise(Memory memory) {
    if (!left_.empty() || !later_.empty()) return;
    left_ = memory;
    each_ = ceil_div(std::ssize(memory), 36);
  }

  void give_share(FloatProduct& product) {
    if (left_.empty() && !later_.empty()) std::swap(left_, later_);
    product.ahead = left_.data();
    product.ahead_bytes = std::min(each_, std::ssize(left_));
    left_ = left_.subspan(product.ahead_bytes);
  }

 private:
  Memory left_, later_;
  int64_t each_ = 0;
};

class WinogradKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    const auto* conv = stage.anchor.as<Conv>();
    const auto is = [](const Dims& dims, int64_t value) {
      return dims.size() == 2 && dims[0] == value && dims[1] == value;
    };
    if (conv == nullptr || conv->groups != 1 || !is(conv->window.size, 3) ||
        !is(conv->window.strides, 1) || !is(conv->window.dilations, 1) || stage.prologue ||
        stage.frugal || !is_float_stage(graph, stage)) {
      return false;
    }
    const Convolution c = convolution_of(graph, stage);
    // Bands have no early tasks.
    return (c.filters || stage.rows == 0) && c.input.back() > kPictureChannels &&
           winograd_seconds(c, 0) < kWinogradMargin * direct_seconds(c);
  }

  static constexpr auto layout = product_layout;

  static std::optional<RowUse> row_use(const Graph& graph, const Stage& stage) {
    if (!graph.constant(stage.anchor.inputs[1])) return {};
    std::optional<RowUse> use = window_rows(graph, stage);
    use->granule = 4;
    return use;
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t rows) {
    const Convolution c = convolution_of(graph, stage);
    const WinogradBlocking b(c, rows);
    const int64_t packed = packed_size(c.depth(), c.columns()) * packed_element_bytes(c.filters);
    return {winograd_seconds(c, rows) + neighbour_seconds(graph, stage),
            b.end * 4 + Mapper::kUsualScratchBytes + (b.shares_filters ? packed : 0),
            c.filters ? packed + (c.columns() + b.channels) * 4 : 0};
  }

  explicit WinogradKernel(const Site& site)
      : WinogradKernel(site, convolution_of(site.graph, site.stage)) {}

  WinogradKernel(const Site& site, const Convolution& c)
      : c_(c),
        b_(c, site.stage.rows, site.threads),
        source_(site.operand(site.stage.anchor.inputs[0])),
        input_(source_, c.input),
        fetches_maps_(c.depth() * c.columns() * 4 <= cache_bytes() * 3 / 4),
        epilogue_(site, c, {.scale = true, .residual = true, .bias_of_run = true, .gate = true}),
        zeros_(b_.channels),
        grid_(site, winograd_seconds(c, 0), all_tiles(), b_.few ? FewTiles::kTiles : 1, panels(),
              kWinogradOverheads) {
    const FilterOrder order{.panel = b_.width, .channels_outside = true};
    if (c.filters) {
      filters_ = pack_filters(site, c.filters, epilogue_.scale, order);
      gains_ = pack_gains(site);
    } else {
      given_ = c.filters_of_run(site);
      packer_ = PanelPacker(site, given_, epilogue_.scale, order);
      const int64_t packed = packed_size(c.depth(), c.columns());
      early_tasks =
          site.split(multiply_seconds(kPackingRows * static_cast<double>(packed)), site.threads);
      shared_bytes = 4 * (early_tasks * weighed_floats() + (b_.shares_filters ? packed : 0));
    }
    lines_bytes_ = epilogue_.rest
                       ? round_up(16 * std::min(b_.tiles, b_.across) * b_.width * 4, kAlignment)
                       : 0;
    tasks = grid_.tasks();
    scratch_bytes = epilogue_.bias_bytes() + b_.end * 4 + lines_bytes_ + epilogue_.scratch_bytes();
  }

  // Each task finds the largest weight of each channel in its part of the filters, and may pack
  // some panels.
  void run_early(const Worker& worker, int64_t task) const override {
    float* largest = weighed_by(worker, task);
    std::fill_n(largest, b_.channels, 0.F);
    const bool by_filters = std::abs(given_.strides[0]) > std::abs(given_.strides[3]);
    const size_t outer = by_filters ? 0 : 3, inner = 3 - outer;
    const int64_t end = cut(given_.shape[outer], early_tasks, task + 1);
    for (int64_t i = cut(given_.shape[outer], early_tasks, task); i < end; ++i) {
      for (int64_t tap = 0; tap < 9; ++tap) {
        winograd().weigh_run(given_.data<float>(worker) + i * given_.strides[outer] +
                                 tap / 3 * given_.strides[1] + tap % 3 * given_.strides[2],
                             given_.strides[inner], given_.shape[inner], by_filters,
                             by_filters ? largest : largest + i);
      }
    }
    if (!b_.shares_filters) return;
    const int64_t first = cut(c_.columns(), early_tasks, task, b_.width);
    packer_.pack(reinterpret_cast<std::byte*>(shared_panel(worker, first)), given_.data(worker),
                 first, cut(c_.columns(), early_tasks, task + 1, b_.width) - first);
  }

  void run(const Worker& worker, int64_t task) const override {
    compute(worker, grid_.share(task));
  }

  void run_rows(const Worker& worker, int64_t image, int64_t first, int64_t end) const override {
    compute(worker, {(image * b_.down + first / 4) * b_.across,
                     (image * b_.down + ceil_div(end, 4)) * b_.across, 0, panels()});
  }

 private:
  // Neighbouring tiles of one row of tiles.
  struct Strip {
    int64_t image, y, x, tiles;
  };

  // The last row and column of the 6x6 serve only a tile's last outputs, which the map's edge may
  // cut off. So there are four lists of the tiles that need a position.
  struct TileLists {
    static constexpr int kLastColumn = 1, kLastRow = 2, kKinds = 4;
    static int kind_of(int64_t position) {
      return (position % 6 == 5 ? kLastColumn : 0) | (position / 6 == 5 ? kLastRow : 0);
    }
    int64_t counts[kKinds] = {};
    const float* inputs[kKinds][kMostTiles];
    float* sums[kKinds][kMostTiles];
  };

  // What a task works with, of which a run may be the first to know.
  struct Bound {
    Finish finish;
    const float* gains;
    PackedFloats panel;  // The present one.
  };

  int64_t all_tiles() const { return c_.output[0] * b_.down * b_.across; }
  int64_t panels() const { return ceil_div(c_.columns(), b_.width); }
  Strip strip(int64_t tile, int64_t most) const {
    const int64_t line = tile / b_.across, x = tile % b_.across;
    return {line / b_.down, line % b_.down * 4, x * 4, std::min(most, b_.across - x)};
  }

  PackedFloats panel_at(int64_t column) const {
    return filters_.after(column * 9 * b_.channels, column);
  }
  int64_t width_at(int64_t column) const {
    return round_up(std::min(b_.width, c_.columns() - column), gemm().lanes);
  }

  // The shared scratch holds what each early task has weighed, and then any panels.
  int64_t weighed_floats() const { return round_up(b_.channels, kLineFloats); }
  float* weighed_by(const Worker& worker, int64_t task) const {
    return reinterpret_cast<float*>(worker.shared) + task * weighed_floats();
  }
  float* shared_panel(const Worker& worker, int64_t column) const {
    return weighed_by(worker, early_tasks) + column * 9 * b_.channels;
  }

  const float* find_gains(const Worker& worker) const {
    if (c_.filters) return gains_;
    float* gains = reinterpret_cast<float*>(worker.scratch) + b_.gains;
    std::fill_n(gains, b_.channels, 0.F);
    for (int64_t task = 0; task < early_tasks; ++task)
      winograd().weigh_run(weighed_by(worker, task), 1, b_.channels, true, gains);
    to_gains(gains, b_.channels);
    return gains;
  }

  PackedFloats find_panel(const Worker& worker, int64_t column, int64_t columns) const {
    if (c_.filters) return panel_at(column);
    if (b_.shares_filters) return shared_panel(worker, column);
    std::byte* room = worker.scratch + b_.panel * 4;
    packer_.pack(room, given_.data(worker), column, columns);
    return reinterpret_cast<const float*>(room);
  }

  const float* pack_gains(const Site& site) const {
    const WeightKey key{WeightKey::Form::gains, {c_.filters.key(), key_if_any(epilogue_.scale)}};
    return reinterpret_cast<const float*>(site.packed(key, b_.channels * 4, [&](std::byte* memory) {
      auto* gains = reinterpret_cast<float*>(memory);
      for (int64_t column = 0; column < c_.columns(); column += b_.width)
        winograd().weigh(panel_at(column), b_.channels, width_at(column), gains);
      to_gains(gains, b_.channels);
    }));
  }

  void compute(const Worker& task, const Grid::Share& share) const {
    const Worker worker = task.after(epilogue_.bias_bytes());
    Bound bound{epilogue_.bind(task), find_gains(worker), {}};
    auto* scratch = reinterpret_cast<float*>(worker.scratch);
    Outliers outliers[kMostTiles];
    Pace pace;
    for (int64_t first = share.first_row, tiles = 0; first < share.end_row; first += tiles) {
      const int64_t left = share.end_row - first;
      tiles =
          std::min({left, b_.tiles, round_up(ceil_div(left, ceil_div(left, b_.tiles)), kTileRows)});
      TileLists lists;
      for (int64_t t = 0; t < tiles;) {
        const Strip s = strip(first + t, tiles - t);
        transform_strip(worker, bound, s, scratch + t * b_.piece, outliers + t);
        list_strip(s, scratch + t * b_.piece, scratch + b_.sums + t * b_.width, lists);
        t += s.tiles;
      }
      if (b_.few) winograd().arrange_few(scratch, b_.sums / b_.input_stride, b_.input_stride);
      Fetcher ahead;
      if (fetches_maps_ && first > 0) {
        const int64_t products =
            (share.end_column - share.first_column) * ceil_div(b_.channels, b_.piece) * 36;
        // A row of tiles reads from the second line under it on.
        ahead = {
            memory_beside(worker, input_, c_.input, first + std::max(tiles, b_.across), tiles, 1),
            memory_beside(worker, epilogue_.out, c_.output,
                          tiles < b_.across ? first + b_.across : first, tiles, 0),
            products};
      }
      for (int64_t panel = share.first_column; panel < share.end_column; ++panel) {
        const int64_t column = panel * b_.width;
        const int64_t columns = std::min(b_.width, c_.columns() - column);
        pace(columns * c_.depth());
        bound.panel = find_panel(worker, column, columns);
        multiply(scratch, lists, bound.panel, width_at(column), ahead);
        for (int64_t t = 0; t < tiles;) {
          const Strip s = strip(first + t, tiles - t);
          finish_strip(worker.after(b_.end * 4), bound, s, scratch + b_.sums + t * b_.width,
                       outliers + t, column, columns);
          t += s.tiles;
        }
      }
    }
  }

  // About the part of a map that so many tiles cover, as if they took its pixels in order.
  std::span<const std::byte> memory_beside(const Worker& worker, const Matrix& map,
                                           const Shape& shape, int64_t tile, int64_t tiles,
                                           int64_t lines_down) const {
    if (tile >= all_tiles() || map.pitch() <= 0 || map.pitch() > 2 * shape[3] * 4) return {};
    const Strip s = strip(tile, 1);
    const int64_t pixel = (s.y + lines_down) * shape[2] + 4 * s.x;
    if (pixel >= shape[1] * shape[2]) return {};
    const Matrix::EvenRows run = map.rows_from(worker, s.image * shape[1] * shape[2] + pixel);
    return {run.data, static_cast<size_t>(std::min(run.rows, 16 * tiles) * map.pitch())};
  }

  // The input lines under a strip; null for padding.
  using Lines = std::array<const float*, 6>;
  Lines lines_under(const Worker& worker, const Strip& s) const {
    Lines lines;
    for (int64_t i = 0; i < 6; ++i) {
      const int64_t y = s.y + i - c_.window.before[0];
      lines[i] = y >= 0 && y < c_.input[1] ? source_.row<float>(worker, s.image, y) : nullptr;
    }
    return lines;
  }

  // The tile whose first output is at (y, x).
  WinogradTile tile_at(const Lines& lines, const float* gains, int64_t y, int64_t x) const {
    const int64_t pitch = source_.strides[2], width = c_.input[2], left = x - c_.window.before[1];
    WinogradTile tile;
    const bool is_inside = left >= 0 && left + 6 <= width;
    for (int64_t i = 0; i < 6; ++i) {
      const float** pixels = tile.pixels + i * 6;
      if (is_inside && lines[i] != nullptr) {
        list_pixels<6>(pixels, lines[i] + left * pitch, pitch);
        continue;
      }
      for (int64_t j = 0, at = left; j < 6; ++j, ++at)
        pixels[j] =
            lines[i] != nullptr && at >= 0 && at < width ? lines[i] + at * pitch : zeros_.data();
    }
    tile.gains = gains;
    tile.channels = b_.channels;
    tile.height = std::min<int64_t>(4, c_.output[1] - y);
    tile.width = std::min<int64_t>(4, c_.output[2] - x);
    choose_probes(tile);
    return tile;
  }

  void transform_strip(const Worker& worker, const Bound& bound, const Strip& s, float* to,
                       Outliers* outliers) const {
    const Lines lines = lines_under(worker, s);
    for (int64_t t = 0; t < s.tiles; ++t, to += b_.piece) {
      const WinogradTile tile = tile_at(lines, bound.gains, s.y, s.x + 4 * t);
      Energies energies;
      for (int64_t c = 0, piece = 0; c < b_.channels; c += b_.piece, ++piece) {
        winograd().input(tile, c, std::min(b_.piece, b_.channels - c),
                         to + piece * 36 * b_.input_stride, b_.input_stride, energies);
      }
      outliers[t] = find_outliers(tile, energies);
    }
  }

  void list_strip(const Strip& s, const float* inputs, float* sums, TileLists& lists) const {
    for (int64_t t = 0; t < s.tiles; ++t) {
      const int cut_off = (s.x + 4 * t + 4 > c_.output[2] ? TileLists::kLastColumn : 0) |
                          (s.y + 4 > c_.output[1] ? TileLists::kLastRow : 0);
      for (int kind = 0; kind < TileLists::kKinds; ++kind) {
        if ((kind & cut_off) != 0) continue;
        lists.inputs[kind][lists.counts[kind]] = inputs + t * b_.piece;
        lists.sums[kind][lists.counts[kind]++] = sums + t * b_.width;
      }
    }
  }

  void multiply(float* scratch, const TileLists& lists, PackedFloats packed, int64_t width,
                Fetcher& ahead) const {
    if (b_.few)
      return winograd().multiply_few({b_.channels, packed, scratch + b_.widened, scratch,
                                      scratch + b_.sums, b_.input_stride, b_.sum_stride});
    FloatProduct product{.columns = width};
    for (int64_t c = 0; c < b_.channels; c += b_.piece) {
      product.depth = std::min(b_.piece, b_.channels - c);
      const int64_t size = product.depth * width;
      const float* raw = winograd().widen(packed, product.depth, width, scratch + b_.widened);
      packed = packed.after(9 * size, 0);
      // The positions fetch the next piece, unless there is something more urgent.
      ahead.otherwise(
          {packed.as<std::byte>(), static_cast<size_t>(9 * size * packed.element_bytes())});
      for (int position = 0; position < 36; ++position) {
        if (position % 6 == 0)
          winograd().filters(raw, product.depth, width, position / 6, scratch + b_.filters,
                             b_.filter_stride);
        const int kind = TileLists::kind_of(position);
        product.rows = lists.counts[kind];
        product.a = lists.inputs[kind];
        product.a_shift = (c / b_.piece * 36 + position) * b_.input_stride;
        product.b = scratch + b_.filters + position % 6 * b_.filter_stride;
        product.c = lists.sums[kind];
        product.c_shift = position * b_.sum_stride;
        product.residual = c > 0 ? product.c : nullptr;
        ahead.give_share(product);
        if (product.rows > 0) gemm().multiply(product);
      }
    }
  }

  void finish_strip(const Worker& worker, const Bound& bound, const Strip& s, const float* sums,
                    const Outliers* outliers, int64_t column, int64_t columns) const {
    const int64_t lines = std::min<int64_t>(4, c_.output[1] - s.y);
    const int64_t pixels = std::min(4 * s.tiles, c_.output[2] - s.x);
    const auto row = [&](int64_t i) {
      return (s.image * c_.output[1] + s.y + i) * c_.output[2] + s.x;
    };
    float* out[4] = {};
    const float* residual[4] = {};
    for (int64_t i = 0; i < lines; ++i) {
      out[i] = epilogue_.rest
                   ? reinterpret_cast<float*>(worker.scratch) + i * pixels * columns - column
                   : reinterpret_cast<float*>(epilogue_.out.rows_from(worker, row(i)).data);
      if (epilogue_.residual)
        residual[i] = reinterpret_cast<float*>(epilogue_.residual->rows_from(worker, row(i)).data);
    }
    const int64_t out_pitch = epilogue_.rest ? columns : epilogue_.out.pitch() / 4;
    const int64_t residual_pitch = epilogue_.residual ? epilogue_.residual->pitch() / 4 : 0;
    float* to[16] = {};
    const float* from[16] = {};
    for (int64_t x = 0; x < pixels; x += 4, sums += b_.width, ++outliers) {
      for (int64_t i = 0; i < lines; ++i) {
        list_pixels<4>(to + i * 4, out[i] + x * out_pitch, out_pitch);
        for (int64_t j = pixels - x; j < 4; ++j) to[i * 4 + j] = nullptr;
        if (epilogue_.residual)
          list_pixels<4>(from + i * 4, residual[i] + x * residual_pitch, residual_pitch);
      }
      TileOutputs outputs{to, epilogue_.residual ? from : nullptr, column, columns, bound.finish};
      if (outliers->outputs == 0) {
        winograd().output(sums, b_.sum_stride, outputs);
      } else {
        finish_outliers(tile_at(lines_under(worker, s), bound.gains, s.y, s.x + x), bound.panel,
                        *outliers, sums, outputs);
      }
    }
    for (int64_t i = 0; epilogue_.rest && i < lines; ++i) {
      epilogue_.rest->run(worker.after(lines_bytes_), row(i), pixels, column, columns,
                          {worker.scratch + i * pixels * columns * 4, columns * 4, 4});
    }
  }

  // Each output is written once, since it may lie over its residual.
  void finish_outliers(const WinogradTile& tile, PackedFloats panel, Outliers outliers,
                       const float* sums, TileOutputs outputs) const {
    float *direct[16] = {}, *rest[16] = {};
    for (int i = 0; i < 16; ++i)
      ((outliers.outputs >> i & 1) != 0 ? direct : rest)[i] = outputs.pixels[i];
    outputs.pixels = direct;
    winograd().direct(tile, panel, outliers.blank ? 0 : b_.channels, width_at(outputs.first),
                      outputs);
    outputs.pixels = rest;
    if (outliers.blank) winograd().output(sums, b_.sum_stride, outputs);
  }

  Convolution c_;
  WinogradBlocking b_;
  Operand source_;
  Matrix input_;       // The same.
  bool fetches_maps_;  // The filters stay in the cache.
  Epilogue epilogue_;
  PackedFloats filters_;  // If they are constant, with their gains.
  const float* gains_ = nullptr;
  Operand given_;  // Otherwise.
  PanelPacker packer_;
  std::vector<float> zeros_;
  Grid grid_;
  int64_t lines_bytes_;
};

}  // namespace

const Family kWinogradFamily = Family::of<WinogradKernel>();

}  // namespace rabbet::cpu
