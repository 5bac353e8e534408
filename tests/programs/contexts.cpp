// usage: contexts MODEL ROUNDS EXTENT...
// Eight threads use one model at once, with each of the extents for its free axes. All must get the
// bits that one thread gets.
#include <algorithm>
#include <array>
#include <cstdio>
#include <future>

#include "results.h"

namespace {

using namespace rabbet;

struct Case {
  Tensors inputs;
  std::string expected;
};

Case make_case(const Model& model, int64_t extent) {
  Shapes shapes;
  for (const TensorInfo& input : model.inputs()) {
    Shape& shape = shapes[input.name];
    for (const Dimension& axis : input.shape)
      shape.push_back(axis.extent < 0 ? extent : axis.extent);
  }
  const Tensors inputs = model.fill_inputs({}, shapes);
  return {inputs, bits_of(Context(model).run(inputs))};
}

// Odd threads lend an arena, which is unaligned and which they overwrite between runs.
void work(const Model& model, std::span<const Case> cases, int thread, int rounds) {
  const bool lends = thread % 2 == 1;
  std::vector<std::byte> arena(1);
  for (const Case& each : cases) {
    if (lends) arena.resize(std::max(arena.size(), 1 + model.arena_size(each.inputs)));
  }
  Context context = lends ? Context(model, std::span(arena).subspan(1)) : Context(model);
  for (int round = 0; round < rounds; ++round) {
    const Case& each = cases[(thread + round) % cases.size()];
    std::fill(arena.begin(), arena.end(), std::byte{0xff});
    context.reset();
    if (bits_of(context.run(each.inputs)) != each.expected) {
      throw std::runtime_error("the results differ");
    }
    if (round % 4 == 1) model.run(each.inputs);
    if (round % 8 == 3) model.reset();
  }
}

// Runs that another thread cancels again and again, each time at another point.
void disturb(const Model& model, std::span<const Case> cases, int rounds) {
  Context context(model);
  auto runs = std::async(std::launch::async, [&] {
    for (int round = 0; round < rounds; ++round) try {
        context.run(cases[round % cases.size()].inputs);
      } catch (const Error& error) {
        if (error.kind() != Error::Kind::cancelled) throw;
      }
  });
  for (std::chrono::microseconds pause(50); runs.wait_for(pause) != std::future_status::ready;
       pause += pause / 2) {
    context.cancel();
  }
  runs.get();
}

}  // namespace

int main(int count, char** words) try {
  const int rounds = std::stoi(words[2]);
  const Model alone(words[1], {.threads = 1, .seed = 1}),
      model(words[1], {.threads = 3, .seed = 1});
  std::vector<Case> cases;
  for (int i = 3; i < count; ++i) cases.push_back(make_case(alone, std::stoi(words[i])));
  std::array<std::future<void>, 8> threads;
  for (int i = 0; i < 8; ++i) {
    threads[i] = std::async(std::launch::async, work, model, cases, i, rounds);
  }
  disturb(model, cases, rounds);
  for (auto& thread : threads) thread.get();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
