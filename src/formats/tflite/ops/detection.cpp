// Non-maximum suppression, and the last step of the Object Detection API's models.
// Results have a fixed size, with zeros after the boxes that were kept.
#include <algorithm>
#include <cmath>

#include "base/watch.h"
#include "formats/tflite/operators.h"
#include "ir/evaluate.h"
#include "ops/nms.h"

namespace rabbet::tflite {
namespace {

struct Detection {
  int64_t box, label;
  float score;
};
using Detections = std::vector<Detection>;
using BoxSearch = std::function<Detections(std::span<const CornerBox>, std::span<const Tensor>)>;

// Each is a vector, but for `count`.
struct Found {
  Value boxes, scores, labels, count;
};

// The first operand holds the boxes; `search` is given the others.
Found detect(std::span<const Value> operands, int64_t size, BoxSearch search) {
  if (size < 0) fail("the most detections cannot be {}", size);
  auto run = [size, search = std::move(search)](Host&, std::span<const Tensor> tensors) {
    Detections found = search(
        {static_cast<const CornerBox*>(tensors[0].data()), tensors[0].bytes() / sizeof(CornerBox)},
        tensors.subspan(1));
    const Dims count{std::min(std::ssize(found), size)};
    found.resize(size);
    Dims boxes, labels;
    std::vector<double> scores;
    for (const Detection& detection : found) {
      boxes.push_back(detection.box);
      labels.push_back(detection.label);
      scores.push_back(detection.score);
    }
    return std::vector{
        from_integers(DType::i32, {size}, boxes), from_reals(DType::f32, {size}, scores),
        from_integers(DType::i32, {size}, labels), from_integers(DType::i32, {}, count)};
  };
  const Type list{DType::i32, {size}};
  const auto results =
      operands[0].builder().add(HostCall{std::make_shared<HostFunction>(std::move(run)),
                                         {list, {DType::f32, {size}}, list, {DType::i32, {}}}},
                                operands);
  return {.boxes = results[0], .scores = results[1], .labels = results[2], .count = results[3]};
}

void add_kept(Detections& found, const Dims& kept, std::span<const float> scores,
              int64_t label = 0) {
  for (const int64_t box : kept) found.push_back({box, label, scores[box]});
}

// Each kept box lowers the scores of those that overlap it by e^(-overlap^2 / (2 sigma)). That is
// put off until a box seems the best.
Detections soft_suppress(std::span<const CornerBox> boxes, std::span<const float> scores,
                         int64_t max_kept, float max_overlap, float min_score, float sigma) {
  struct Waiting {
    float score;
    int64_t box, lowered_by;  // So many of the kept ones.
  };
  const auto worse = [](const Waiting& a, const Waiting& b) {
    return a.score < b.score || (a.score == b.score && a.box > b.box);
  };
  std::vector<Waiting> heap;
  for (int64_t box = 0; box < std::ssize(scores); ++box) {
    if (scores[box] > min_score) heap.push_back({scores[box], box, 0});
  }
  std::ranges::make_heap(heap, worse);
  Detections found;
  for (Pace pace; std::ssize(found) < max_kept && !heap.empty(); pace(std::ssize(found))) {
    std::ranges::pop_heap(heap, worse);
    Waiting& next = heap.back();
    const float before = next.score;
    for (; next.lowered_by < std::ssize(found) && next.score > min_score; ++next.lowered_by) {
      const float overlap =
          intersection_over_union(boxes[found[next.lowered_by].box], boxes[next.box]);
      if (overlap > 0) next.score *= std::exp(-overlap * overlap / (2 * sigma));
      if (overlap >= max_overlap) next.score = -INFINITY;
    }
    if (next.score == before) found.push_back({next.box, 0, before});
    if (next.score != before && next.score > min_score) {
      std::ranges::push_heap(heap, worse);
    } else {
      heap.pop_back();
    }
  }
  return found;
}

// boxes, scores, the most to keep, the overlap that suppresses, the least score, perhaps sigma
Found suppressed(const Call& call) {
  const int64_t boxes = of_rank(call[1], 1, "the scores").size(), size = call.scalar(2);
  if (call[0].shape() != Shape{boxes, 4}) {
    fail("{} scores need boxes [{},4], not {}", boxes, boxes, text(call[0].shape()));
  }
  std::vector<Value> operands{call[0], call[1], reshape(call[3], {}), reshape(call[4], {})};
  operands.push_back(call.has(5) ? reshape(call[5], {}) : literal(call[1], 0));
  for (Value& operand : operands) operand = cast(operand, DType::f32);
  return detect(
      operands, size, [size](std::span<const CornerBox> corners, std::span<const Tensor> rest) {
        const std::span<const float> scores = rest[0].as<float>();
        const float overlap = rest[1].as<float>()[0], least = rest[2].as<float>()[0];
        if (const float sigma = rest[3].as<float>()[0]; sigma > 0) {
          return soft_suppress(corners, scores, size, overlap, least, sigma);
        }
        Detections found;
        add_kept(found, suppress(corners, scores, size, std::nextafter(overlap, -1.0F), least),
                 scores);
        return found;
      });
}

Results nms_v4(const Call& call) {
  const Found found = suppressed(call);
  return {found.boxes, found.count};
}

Results nms_v5(const Call& call) {
  const Found found = suppressed(call);
  return {found.boxes, found.scores, found.count};
}

struct DetectionSettings {
  explicit DetectionSettings(const Call& call)
      : attributes(read_attributes(call.node.custom_options)) {}

  double number(const std::string& name, std::optional<double> fallback = {}) const {
    const auto entry = attributes.find(name);
    if (entry != attributes.end() && entry->second.size() == 1) return to_reals(entry->second)[0];
    if (!fallback) fail("the option {} is missing", name);
    return *fallback;
  }
  int64_t integer(const std::string& name, std::optional<double> fallback = {}) const {
    return scalar(number(name, fallback), DType::i32).whole;
  }

  Attributes attributes;
};

// Codes and anchors are (y, x, height, width); the result holds two corners.
Value decode_boxes(Value codes, Value anchors, const DetectionSettings& settings) {
  const std::array scales{settings.number("y_scale"), settings.number("x_scale"),
                          settings.number("h_scale"), settings.number("w_scale")};
  codes = slice(codes, 1, 0, 4) / reals(codes.builder(), scales);
  const Value size = slice(anchors, 1, 2, 2);
  const Value centre = slice(codes, 1, 0, 2) * size + slice(anchors, 1, 0, 2);
  const Value half = exp(slice(codes, 1, 2, 2)) * 0.5 * size;
  return concat({centre - half, centre + half}, 1);
}

// scores[classes,boxes]. Suppresses within each class, and sorts what is left.
BoxSearch by_class(const DetectionSettings& settings, int64_t per_class) {
  const auto overlap = static_cast<float>(settings.number("nms_iou_threshold"));
  const float least =
      std::nextafter(static_cast<float>(settings.number("nms_score_threshold")), -INFINITY);
  return [=](std::span<const CornerBox> boxes, std::span<const Tensor> rest) {
    Detections found;
    for (int64_t label = 0; label < rest[0].shape()[0]; ++label) {
      const auto scores = rest[0].as<const float>().subspan(label * boxes.size(), boxes.size());
      add_kept(found, suppress(boxes, scores, per_class, overlap, least), scores, label);
    }
    std::ranges::stable_sort(found, std::greater(), &Detection::score);
    return found;
  };
}

// codes[1,boxes,4+], scores[1,boxes,(background +) classes], anchors -> boxes, classes, scores,
// count
Results detection_post_process(const Call& call) {
  const DetectionSettings settings(call);
  const int64_t classes = settings.integer("num_classes"),
                size = settings.integer("max_detections");
  const int64_t per_box = settings.integer("max_classes_per_detection");
  const Value codes = squeeze(of_rank(call[0], 3, "the box codes"), 0);
  const Value boxes =
      cast(decode_boxes(codes, of_rank(call[2], 2, "the anchors"), settings), DType::f32);
  const Value all = squeeze(of_rank(call.stored(1), 3, "the scores"), 0);
  if (all.dim(0) != boxes.dim(0) || classes < 1 || per_box < 1) {
    fail("the scores {} do not fit {} boxes of {} classes", text(all.shape()), boxes.dim(0),
         classes);
  }
  const Value scores = slice(all, 1, all.dim(1) - classes, classes);
  const auto real = [&](Value x) { return cast(operand_of(call.input(1), x).real(), DType::f32); };

  // The fast form suppresses by each box's best score, and then looks up its best classes.
  const bool is_fast = settings.number("use_regular_nms", 0) == 0;
  const Value ranked = is_fast ? reduce(Reduce::Kind::max, scores, {1}) : scores;
  const Found found =
      detect(std::array{boxes, transpose(real(ranked), {1, 0})}, size,
             by_class(settings, is_fast ? size : settings.integer("detections_per_class", 100)));
  std::vector best{unsqueeze(found.scores, 1), unsqueeze(found.labels, 1)};
  if (is_fast) {
    best = call.builder().add(TopK{1, std::min(per_box, classes)},
                              std::array{real(gather(scores, found.boxes, 0))});
  }
  const int64_t kept = best[0].dim(1), rows = checked_mul(size, per_box);
  const Value is_found = positions(call.builder(), size, 0, 3, DType::i32) < found.count;
  const auto listed = [&](Value x, const Shape& shape) {
    x = broadcast_to(where(is_found, cast(x, DType::f32), 0), {size, kept, x.dim(2)});
    const Dims after = is_fast ? Dims{0, per_box - kept, 0} : Dims{rows - size, 0, 0};
    return reshape(pad(x, {0, 0, 0}, after), shape);
  };
  return {listed(unsqueeze(gather(boxes, found.boxes, 0), 1), {1, rows, 4}),
          listed(unsqueeze(best[1], 2), {1, rows}), listed(unsqueeze(best[0], 2), {1, rows}),
          reshape(cast(found.count, DType::f32), {1})};
}

constexpr Operator kDetectionTable[] = {
    {"NON_MAX_SUPPRESSION_V4", 120, nms_v4},
    {"NON_MAX_SUPPRESSION_V5", 121, nms_v5},
    {"TFLite_Detection_PostProcess", kCustomCode, detection_post_process},
};

}  // namespace

const Operators kDetection = kDetectionTable;

}  // namespace rabbet::tflite
