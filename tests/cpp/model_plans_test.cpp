// Checks the CPU backend's plans for every model in a folder.
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <map>

#include "backend/cpu/cpu.h"
#include "formats/registry.h"
#include "ir/evaluate.h"
#include "plan/planner.h"
#include "plan_checker.h"
#include "random_graph.h"
#include "sample.h"

namespace rabbet {
namespace {

namespace fs = std::filesystem;

fs::path models_folder() {
  if (const char* folder = std::getenv("RABBET_MODELS")) return folder;
  const char* shared = std::getenv("RABBET_SHARED");
  return fs::path(shared != nullptr ? shared : RABBET_SOURCE_DIR "/../shared") / "models";
}

bool is_ci() {
  const char* value = std::getenv("CI");
  return value != nullptr && std::string_view(value) == "true";
}

// The files that cannot be lowered here, and a part of the error that each must give.
const std::map<std::string, std::string_view> kNotLowered = {
    {"silero_vad.onnx", "(If): a shape depends on data"},
    {"supres.onnx", "SuperResolutionPreProcess): this operator is not supported"},
};

Graph lowered(const Source& source) {
  Builder builder;
  std::vector<Value> operands;
  for (const TensorInfo& input : source.inputs) {
    Shape shape = input.stored_shape;
    for (size_t i = shape.size(); i < input.shape.size(); ++i) {
      shape.push_back(input.shape[i].extent >= 0 ? input.shape[i].extent : i == 0 ? 1 : 64);
    }
    operands.push_back(builder.input({input.dtype, shape}));
  }
  operands.resize(operands.size() + source.defaults.size());
  for (const Constant& state : source.state) operands.push_back(builder.input(state.type()));
  return builder.finish(source.lower(builder, operands, {}));
}

std::string error_of_lowering(const Source& source) try {
  lowered(source);
  return "no error";
} catch (const Error& error) {
  return error.what();
}

TEST(ModelPlans, HoldEveryElement) {
  if (!fs::is_directory(models_folder())) {
    if (is_ci()) FAIL() << models_folder() << " is missing";
    GTEST_SKIP() << models_folder() << " is missing";
  }
  std::vector<fs::path> paths;
  for (const auto& entry : fs::recursive_directory_iterator(models_folder())) {
    const fs::path& path = entry.path();
    if (path.extension() != ".onnx" && path.extension() != ".tflite") continue;
    if (const auto known = kNotLowered.find(path.filename()); known != kNotLowered.end()) {
      const std::string error = error_of_lowering(*open_source(path.string(), {}));
      EXPECT_NE(error.find(known->second), std::string::npos) << path << error;
    } else {
      paths.push_back(path);
    }
  }
  ASSERT_FALSE(paths.empty());
  std::ranges::sort(paths);
  for (const uint32_t chosen : sampled_seeds(paths.size())) {
    SCOPED_TRACE(paths[chosen]);
    const auto source = open_source(paths[chosen].string(), {});
    const Graph graph = lowered(*source);
    for (const int threads : {1, 3}) {
      const auto backend = kCpuBackend.open("cpu", {threads});
      const Graph prepared = backend->prepare(graph);
      const Plan plan = make_plan(prepared, *backend, {.least_memory = threads > 1});
      EXPECT_NO_THROW(check_plan(prepared, plan));
      EXPECT_LE(plan.arena_bytes, lower_bound(plan.buffers) * 102 / 100);
    }
  }
}

struct NoHost : Host {
  void run(const Function&, Tensors, const Placer&) override {}
  uint64_t random() override { return 0; }
  StringTable& strings() override { return table; }

  StringTable table;
};

// Runs on NaNs first, so that whatever is read before it is written shows.
std::vector<Tensor> run_on_cpu(const Graph& graph, int threads, const PlanOptions& options) {
  const auto backend = kCpuBackend.open("cpu", {threads});
  const Graph prepared = backend->prepare(graph);
  const auto plan = std::make_shared<const Plan>(make_plan(prepared, *backend, options));
  check_plan(prepared, *plan);
  std::vector<Tensor> inputs = random_inputs(graph), poison = random_inputs(graph), outputs;
  for (const Tensor& tensor : poison) std::fill_n(tensor.as<int32_t>().data(), tensor.size(), -1);
  outputs.reserve(graph.outputs.size());
  for (const ValueId value : graph.outputs) {
    outputs.emplace_back(graph.dtype(value), graph.shape(value));
  }
  const auto addresses = [](const std::vector<Tensor>& tensors) {
    std::vector<const Tensor*> result(tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) result[i] = &tensors[i];
    return result;
  };
  NoHost host;
  const auto executable = backend->compile(plan);
  const auto workspace = backend->workspace({});
  executable->run(*workspace, {addresses(poison), addresses(outputs), host});
  executable->run(*workspace, {addresses(inputs), addresses(outputs), host});
  return outputs;
}

void expect_as_evaluated(const Graph& graph, int threads, const PlanOptions& options) {
  SCOPED_TRACE(text(graph));
  const std::vector<Tensor> wanted = evaluate(graph, random_inputs(graph));
  const std::vector<Tensor> found = run_on_cpu(graph, threads, options);
  for (size_t i = 0; i < wanted.size(); ++i) {
    const std::vector<double> a = to_reals(wanted[i]), b = to_reals(found[i]);
    double largest = 1;
    for (const double x : a) largest = std::max(largest, std::abs(x));
    for (size_t j = 0; j < a.size(); ++j) ASSERT_NEAR(a[j], b[j], 1e-4 * largest) << "output " << i;
  }
}

TEST(CpuPlans, RandomViews) {
  for (const uint32_t seed : sampled_seeds(2000)) {
    if (HasFailure()) break;
    expect_as_evaluated(random_views(seed), 1, {.least_memory = seed % 2 == 0});
  }
}

TEST(CpuPlans, RandomNetworksInBands) {
  for (const uint32_t seed : sampled_seeds(200)) {
    if (HasFailure()) break;
    expect_as_evaluated(random_network(seed), 1 + static_cast<int>(seed % 2),
                        {.least_memory = true});
  }
}

}  // namespace
}  // namespace rabbet
