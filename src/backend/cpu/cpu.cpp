#include "backend/cpu/cpu.h"

#include "backend/cpu/bf16/precision.h"
#include "backend/cpu/executable.h"
#include "backend/cpu/families.h"
#include "backend/cpu/isa.h"
#include "backend/host_backend.h"
#include "base/error.h"
#include "passes/passes.h"

namespace rabbet::cpu {
namespace {

// An estimate for a byte that leaves the second cache between its writer and its reader.
constexpr double kSpilledByteSeconds = 4e-11;

class CpuBackend : public HostBackend {
 public:
  explicit CpuBackend(const BackendOptions& options)
      : pool_(std::make_shared<ThreadPool>(options.threads)), precision_(options.precision) {
    isa();
  }

  std::string name() const override { return "cpu"; }
  int threads() const override { return pool_->threads(); }
  Cache cache() const override { return {cache_bytes(), kSpilledByteSeconds}; }

  // What has no kernel runs alone on the plain evaluator.
  bool supports(const Graph& graph, const Stage& stage) const override {
    return (!stage.prologue && !stage.epilogue) || general_family_of(graph, stage) != nullptr;
  }

  Layout layout(const Graph& graph, const Stage& stage, ValueId value) const override {
    // Host code takes dense tensors, which kernels make faster than the plain evaluator would.
    if (stage.anchor.as<HostCall>()) return Layout::dense;
    const Family* family = general_family_of(graph, stage);
    return family != nullptr ? family->layout(graph, stage, value) : Layout::any;
  }

  std::optional<RowUse> row_use(const Graph& graph, const Stage& stage) const override {
    const Family* family = family_of(graph, stage);
    return family != nullptr ? family->row_use(graph, stage) : std::nullopt;
  }

  Cost cost(const Graph& graph, const Stage& stage, int64_t rows) const override {
    const Family* family = family_of(graph, stage);
    return family != nullptr ? family->cost(graph, stage, rows) : Cost{};
  }

  int64_t busy_threads(const Graph& graph, const Stage& stage) const override {
    const Cost whole = cost(graph, stage, 0);
    const double tasks = std::min<double>(whole.seconds / kLeastTaskSeconds, threads());
    return std::min(static_cast<int64_t>(tasks), whole.most_threads);
  }

  std::optional<int64_t> measure(const Plan& plan) const override {
    return cpu::measure(plan, pool_);
  }

  Graph prepare(Graph graph) const override {
    const auto keeps = [](const Graph& current, const Node& node) {
      return general_family_of(current, {.anchor = node}) != nullptr;
    };
    graph = optimize(std::move(graph), {.keeps = keeps, .has_narrow_upsampling = true});
    if (precision_ == Precision::bf16) round_to_bf16(graph);
    return graph;
  }

  std::unique_ptr<Executable> compile(std::shared_ptr<const Plan> plan) override {
    return cpu::compile(std::move(plan), weights_, pool_);
  }

  std::unique_ptr<Workspace> workspace(LentBlock lent) override { return make_workspace(lent); }

 private:
  std::shared_ptr<ThreadPool> pool_;
  Precision precision_;
  WeightCache<WeightKey> weights_;
};

std::unique_ptr<Backend> open_cpu(std::string_view /*name*/, const BackendOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

std::vector<DeviceName> cpu_devices() {
  return {{"cpu", fmt::format("{}, {} threads", isa_name(), available_threads())}};
}

}  // namespace
}  // namespace rabbet::cpu

const rabbet::BackendKind rabbet::kCpuBackend{cpu::open_cpu, cpu::cpu_devices};
