// The slot numbers of the schema, table by table.
#pragma once

namespace rabbet::tflite {

namespace model_slot {
enum {
  version = 0,
  codes = 1,
  subgraphs = 2,
  description = 3,
  buffers = 4,
  metadata_buffers = 5,
  metadata = 6,
  signatures = 7
};
}
namespace buffer_slot {
enum { data = 0, offset = 1, size = 2 };
}
namespace code_slot {
enum { small_code = 0, custom_name = 1, version = 2, code = 3 };
}
namespace graph_slot {
enum { tensors = 0, inputs = 1, outputs = 2, nodes = 3, data_format = 5 };
}
namespace node_slot {
enum {
  code = 0,
  inputs = 1,
  outputs = 2,
  tag = 3,
  options = 4,
  custom = 5,
  intermediates = 8,
  custom_offset = 9,
  custom_size = 10,
  second_tag = 11,
  second_options = 12
};
}
namespace signature_slot {
enum { inputs = 0, outputs = 1, key = 2, subgraph = 4 };
}
namespace tensor_map_slot {
enum { name = 0, tensor = 1 };
}
namespace metadata_entry_slot {
enum { name = 0, buffer = 1 };
}
namespace tensor_slot {
enum {
  shape = 0,
  type = 1,
  buffer = 2,
  name = 3,
  quantization = 4,
  is_variable = 5,
  sparsity = 6,
  signature = 7,
  has_rank = 8,
  storage = 10
};
}
namespace quantization_slot {
enum { scale = 2, zero_point = 3, details_type = 4, details = 5, axis = 6 };
}
namespace block_slot {
enum { scales = 0, zero_points = 1, size = 2 };
}
namespace sparsity_slot {
enum { order = 0, block_map = 1, levels = 2 };
}
namespace level_slot {
enum { format = 0, dense_size = 1, segments_type = 2, segments = 3, indices_type = 4, indices = 5 };
}
namespace index_list_slot {
enum { values = 0 };
}

// Tags in the union of quantization details, and in that of a sparse level's lists.
constexpr int kTfliteBlockwise = 2, kCircleBlockwise = 3;
constexpr int kInt32List = 1, kUint16List = 2;

}  // namespace rabbet::tflite
