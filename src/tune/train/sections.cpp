#include "tune/train/sections.h"

#include <algorithm>
#include <cmath>

#include "base/watch.h"
#include "ops/gradient/backward.h"
#include "tune/train/batch.h"
#include "tune/train/forward.h"

namespace rabbet::tune {
namespace {

// The search takes the square of the places where a section may end.
constexpr size_t kMostPlaces = 160;
constexpr int64_t kMostParts = 16;
// Each part reads all the weights, and packs and sums those that are trained. That takes as long as
// so many rows of their product.
constexpr double kTrainedRows = 40, kFrozenRows = 8;
// Parts may add this share to a section's time. A short section counts as a share of the whole.
constexpr double kMostOverhead = 0.16, kLeastShare = 0.25;
// The least memory is not worth another cut for its last few bytes.
constexpr double kLeastSlack = 1.02;

bool is_product(const Node& node) {
  return node.as<MatMul>() || node.as<Conv>() || node.as<ConvTranspose>() || node.as<BlockMatMul>();
}

// The values that the node's gradients read.
ValueIds kept_for(const Flow& flow, const Node& node) {
  const auto varies = [&](ValueId id) { return bool{flow.varies[id]}; };
  if (!varies(node.outputs[0]) || is_move(node) || node.as<Gather>()) return {};
  if (node.as<Norm>() || node.as<Softmax>()) return node.outputs;
  const Map* map = node.as<Map>();
  using enum Opcode;
  const Opcode opcode = map != nullptr ? last_opcode(*map) : input;
  if (opcode == min || opcode == max || opcode == clamp) return node.outputs;
  if (opcode == add || opcode == sub || opcode == neg || opcode == cast || opcode == select)
    return {};
  if (!is_product(node) && opcode != mul) return node.inputs;
  ValueIds kept;
  for (size_t i = 0; i < 2 && node.inputs.size() > 1; ++i) {
    if (varies(node.inputs[1 - i])) kept.push_back(node.inputs[i]);
  }
  return kept;
}

// As Backward has it, for the usual cases: an activation, and a norm's scale and shift.
bool is_recalled(const Graph& graph, ValueId id) {
  const Node* node = graph.producer(id);
  const Map* map = node != nullptr ? node->as<Map>() : nullptr;
  if (map == nullptr) return false;
  if (is_gated(last_opcode(*map))) return true;
  for (int steps = 0; steps < 2 && node != nullptr && node->as<Map>(); ++steps)
    node = graph.producer(node->inputs[0]);
  return node != nullptr && node->as<Norm>() && is_arithmetic(last_opcode(*map));
}

// How many of its result's size a node's gradient takes for a moment: mostly dy and dx.
double tensors_at_work(const Node& node) {
  return node.as<Attention>() ? 6 : node.as<Norm>() ? 4 : 2;
}

// Sums over some nodes.
struct Load {
  void add(const Load& more) {
    kept += more.kept;
    passing = std::max(passing, more.passing);
    trained += more.trained;
    products += more.products;
    overhead += more.overhead;
  }

  double kept = 0, passing = 0, trained = 0;  // Bytes.
  double products = 0, overhead = 0;          // The latter is that of one part.
};

class SectionSearch {
 public:
  explicit SectionSearch(const Flow& flow) : flow_(flow), graph_(flow.graph) {
    std::vector<ValueId> roots(graph_.values.size());
    for (ValueId id = 0; id < std::ssize(roots); ++id) roots[id] = id;
    for (const Node& node : graph_.nodes) {
      if (is_view(node)) roots[node.outputs[0]] = roots[node.inputs[0]];
    }
    find_places(roots);
    find_loads(roots);
    for (int64_t parts = 2; parts <= kMostParts; ++parts) earliest_[parts] = earliest_starts(parts);
  }

  // Empty if none fit.
  std::vector<Section> within(double bytes) const {
    // For each place, the way there that holds least.
    struct Way {
      double held = HUGE_VAL;
      size_t from = 0;
      int64_t parts = 1;
    };
    std::vector<Way> ways(places_.size());
    ways[0].held = 0;
    for (size_t end = 1; end < places_.size(); ++end) {
      check_watch();
      Load load;
      for (size_t first = end; first-- > 0;) {
        load.add(loads_[first]);
        const int64_t parts = fewest_parts(first, end, load, bytes - ways[first].held);
        const double held = ways[first].held + crossing_[end];
        // The last section is computed only once, so it is as long as can be.
        const bool is_better = end + 1 == places_.size() || held < ways[end].held;
        if (parts > 0 && is_better) ways[end] = {held, first, parts};
      }
    }
    std::vector<Section> sections;
    for (size_t end = places_.size() - 1; end > 0 && ways[end].held < HUGE_VAL;
         end = ways[end].from)
      sections.insert(sections.begin(), {places_[ways[end].from], places_[end], ways[end].parts});
    return sections;
  }

  // That of one section in one part.
  double most_bytes() const { return whole_.kept + whole_.passing; }

 private:
  double bytes_of(ValueId id) const { return static_cast<double>(graph_.type(id).bytes()); }

  // Of each few nodes, the place before the one that has least to carry. None parts a kernel from
  // its epilogue.
  void find_places(std::span<const ValueId> roots) {
    const size_t nodes = graph_.nodes.size();
    std::vector<size_t> ends(roots.size());
    for (size_t id = 0; id < roots.size(); ++id)
      ends[roots[id]] = std::max(ends[roots[id]], flow_.last_reads[id]);
    std::vector<double> changes(nodes + 2);
    for (size_t n = 0; n < nodes; ++n) {
      for (const ValueId id : graph_.nodes[n].outputs) {
        if (roots[id] != id || ends[id] <= n) continue;
        changes[n + 1] += bytes_of(id);
        changes[ends[id] + 1] -= bytes_of(id);
      }
    }
    places_ = {0};
    crossing_ = {0};
    const size_t window = nodes / kMostPlaces + 1;
    double live = 0;
    for (size_t n = 1; n < nodes; ++n) {
      live += changes[n];
      if (graph_.nodes[n].as<Map>()) continue;
      if (places_.size() == 1 || places_.back() / window != n / window) {
        places_.push_back(n);
        crossing_.push_back(live);
      } else if (live < crossing_.back()) {
        places_.back() = n;
        crossing_.back() = live;
      }
    }
    places_.push_back(nodes);
    crossing_.push_back(0);
  }

  void find_loads(std::span<const ValueId> roots) {
    std::vector<bool> is_kept(roots.size());
    for (const Node& node : graph_.nodes) {
      for (const ValueId id : kept_for(flow_, node))
        is_kept[roots[id]] = !is_recalled(graph_, roots[id]);
    }
    for (size_t place = 0; place + 1 < places_.size(); ++place) {
      Load& load = loads_.emplace_back();
      for (size_t n = places_[place]; n < places_[place + 1]; ++n) {
        const Node& node = graph_.nodes[n];
        for (const ValueId id : node.outputs) {
          if (roots[id] != id || !flow_.from_data[id]) continue;
          load.kept += is_kept[id] ? bytes_of(id) : 0;
          load.passing = std::max(load.passing, bytes_of(id) * tensors_at_work(node));
        }
        if (is_product(node) && !flow_.from_data[node.inputs[1]]) load.add(weight_load(node));
      }
      whole_.add(load);
    }
  }

  Load weight_load(const Node& product) const {
    const ValueId w = product.inputs[1];
    const Shape &x = graph_.shape(product.inputs[0]), &y = graph_.shape(product.outputs[0]);
    const auto weights = static_cast<double>(product.as<BlockMatMul>() ? x.back() * y.back()
                                                                       : graph_.type(w).size());
    return {.trained = flow_.varies[w] ? bytes_of(w) : 0,
            .products = weights * static_cast<double>(count(y, 0, y.size() - 1)),
            .overhead = weights * (flow_.varies[w] ? kTrainedRows : kFrozenRows)};
  }

  // For each end, the first node with which a section of so many parts may start.
  std::vector<size_t> earliest_starts(int64_t parts) const {
    std::vector<size_t> starts{0};
    std::vector<bool> is_cut;
    for (const Node& node : graph_.nodes) {
      is_cut.push_back(flow_.is_cut(node, parts));
      size_t start = starts.back();
      // What is not cut is done for every part, which only little work may be.
      const ValueId result = node.outputs[0];
      if (!is_cut.back() && flow_.from_data[result] && (flow_.varies[result] || is_product(node)))
        start = starts.size();
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const int32_t producer = graph_.values[node.inputs[i]].producer;
        if (producer >= 0 && is_cut[producer] && !(is_cut.back() && runs_along(graph_, node, i)))
          start = std::max<size_t>(start, producer + 1);
      }
      starts.push_back(start);
    }
    return starts;
  }

  // 0 if no number fits.
  int64_t fewest_parts(size_t first, size_t end, const Load& load, double bytes) const {
    const double working = load.kept + load.passing;
    if (working + crossing_[end] <= bytes) return 1;
    // The gradients at both ends are whole, and those of the weights are summed over the parts.
    const double fixed = crossing_[first] + crossing_[end] + load.trained;
    const double allowed = kMostOverhead * std::max(load.products, kLeastShare * whole_.products);
    for (int64_t parts = 2; parts <= kMostParts; ++parts) {
      const auto share = static_cast<double>(parts);
      if (share * load.overhead <= allowed && working / share + fixed <= bytes &&
          earliest_[parts][places_[end]] <= places_[first])
        return parts;
    }
    return 0;
  }

  const Flow& flow_;
  const Graph& graph_;
  std::vector<size_t> places_;    // Positions among the nodes, from the first to past the last.
  std::vector<double> crossing_;  // The bytes that are made before each and read after it.
  std::vector<Load> loads_;       // From each to the next.
  Load whole_;
  std::array<std::vector<size_t>, kMostParts + 1> earliest_;
};

}  // namespace

Flow::Flow(const Graph& graph, size_t weights)
    : graph(graph),
      from_data(graph.values.size()),
      varies(from_data),
      last_reads(from_data.size()) {
  for (size_t i = Forward::kFirstWeight; i < graph.inputs.size(); ++i)
    (i < Forward::kFirstWeight + weights ? varies : from_data)[graph.inputs[i]] = true;
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId x = node.inputs[i];
      last_reads[x] = n;
      for (const ValueId y : node.outputs) {
        if (from_data[x]) from_data[y] = true;
        if (varies[x] && has_slope(graph, node, i) && is_float(graph.dtype(y))) varies[y] = true;
      }
    }
  }
  for (const ValueId id : graph.outputs) last_reads[id] = graph.nodes.size();
}

bool Flow::is_cut(const Node& node, int64_t parts) const {
  for (size_t i = 0; i < node.inputs.size() && parts > 1; ++i) {
    if (from_data[node.inputs[i]] && runs_along(graph, node, i))
      return graph.dim(node.inputs[i], 0) % parts == 0 &&
             graph.dim(node.outputs[0], 0) % parts == 0;
  }
  return false;
}

std::vector<Section> choose_sections(const Flow& flow, int64_t bytes) {
  const SectionSearch search(flow);
  std::vector<Section> sections = search.within(static_cast<double>(bytes));
  if (!sections.empty()) return sections;
  double enough = search.most_bytes() + 1;
  for (auto lacking = static_cast<double>(bytes); enough > lacking * kLeastSlack + 1;) {
    const double middle = (lacking + enough) / 2;
    (search.within(middle).empty() ? lacking : enough) = middle;
  }
  return search.within(enough * kLeastSlack);
}

}  // namespace rabbet::tune
