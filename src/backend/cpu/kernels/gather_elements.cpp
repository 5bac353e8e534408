// GatherElements: a batch of indices becomes places, and those are picked.
#include <algorithm>

#include "backend/cpu/families.h"
#include "backend/cpu/parts/index_reader.h"
#include "backend/cpu/parts/sink.h"
#include "backend/cpu/simd/sampling.h"
#include "base/watch.h"

namespace rabbet::cpu {
namespace {

// An estimate, for each element of the result.
constexpr double kPickedElementSeconds = 7e-10;

class GatherElementsKernel : public Kernel {
 public:
  static bool supports(const Graph& graph, const Stage& stage) {
    return stage.anchor.as<GatherElements>() && Sink::takes(graph, stage) &&
           graph.size(stage.anchor.inputs[0]) <= INT32_MAX;
  }

  static Layout layout(const Graph&, const Stage& stage, ValueId value) {
    return Sink::layout(stage, value, Layout::dense);
  }

  static Cost cost(const Graph& graph, const Stage& stage, int64_t /*rows*/) {
    return Sink::cost(graph, stage);
  }

  explicit GatherElementsKernel(const Site& site)
      : x_(site.operand(site.stage.anchor.inputs[0])),
        indices_(site.operand(site.stage.anchor.inputs[1]),
                 site.graph.shape(site.stage.anchor.inputs[0]),
                 site.stage.anchor.as<GatherElements>()->axis),
        elements_(site.graph.type(site.stage.anchor.outputs[0]).size()) {
    sink_.fit(site);
    tasks = site.split(static_cast<double>(elements_) * kPickedElementSeconds, elements_);
    scratch_bytes = sink_.scratch_bytes();
    flushes_denormals = false;
  }

  void run(const Worker& worker, int64_t task) const override {
    const auto size = static_cast<int64_t>(size_of(x_.dtype));
    const int64_t end = cut(elements_, tasks, task + 1, kLineFloats);
    const int64_t batch = std::min(kIndexBatch, sink_.capacity());
    int32_t places[kIndexBatch];
    Pace pace;
    for (int64_t first = cut(elements_, tasks, task, kLineFloats); first < end; first += batch) {
      const int64_t n = std::min(batch, end - first);
      indices_.read(worker, first, n, places);
      sampling().pick({x_.data(worker), size, size, places, nullptr, n, 1},
                      sink_.open<std::byte>(worker, first));
      sink_.close(worker, first, n);
      pace(n);
    }
  }

 private:
  Operand x_;
  IndexReader indices_;
  int64_t elements_;
  Sink sink_;
};

}  // namespace

const Family kGatherElementsFamily = Family::of<GatherElementsKernel>();

}  // namespace rabbet::cpu
