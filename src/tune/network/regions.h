// Which activations can be integers, and which of those must share a code.
#pragma once

#include "tune/network/disjoint_sets.h"
#include "tune/network/layers.h"

namespace rabbet::tune {

// A node that is no product, but lies between products and can work on their integers.
struct Link {
  IntegerForm form;
  Lowered lowered;
};

// A tensor whose values are rounded: a product's result, a sum, or a float that a product reads.
struct Origin {
  TensorId tensor;
  TensorId seen;  // The same, or what a clamp makes of it before anything else reads it.
};

// A region is the tensors that links connect. It is either all integers or all float.
struct Regions {
  Regions(const Survey& survey, std::span<const Weights> layers, int bits);

  std::map<int64_t, const Product*> products;  // By node, as are the next two.
  std::map<int64_t, Link> links;
  std::map<int64_t, IntegerForm::Kind>
      forms;  // Of nodes that could be links, and of shape readers.
  std::vector<Origin> origins;

  // One entry a tensor.
  std::vector<bool> is_wanted;  // A product or a link reads it.
  std::vector<bool> is_made;    // A product or a link writes it.
  DisjointSets regions, codes;
};

}  // namespace rabbet::tune
