// A thread computes one vector of each result.
#include "backend/gpu/kernels/grid.h"
#include "backend/gpu/kernels/kernels.h"

namespace rabbet::gpu {

void write(Writer& k, const Map&) {
  const Shape& shape = k.result().shape;
  k.map(k.stage.anchor,
        each_item(k, "map", shape, {{"index", iota(std::ssize(shape))}}, row_width(k, shape)));
}

}  // namespace rabbet::gpu
