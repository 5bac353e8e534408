#include "formats/tflite/ops/hash_tables.h"

#include "formats/tflite/operators.h"
#include "formats/tflite/tensor_uses.h"

namespace rabbet::tflite {
namespace {

int64_t table_position(const ModelDef& model, const NodeDef& handle) {
  return model.table_positions.at(handle.options[kHashtableOptions.id]);
}

Results table_handle(const Call& call) {
  const int64_t position = table_position(call.model(), call.node);
  return full(call.builder(), DType::i32, {}, static_cast<double>(-1 - position));
}

// What it imports is already in the model's tables.
Results table_import(const Call&) { return {}; }

const HashTableDef& table_of(const Call& call) {
  if (call.input(0).kind != TensorDef::Kind::resource) fail("input 0 must be a resource");
  const std::vector<HashTableDef>& tables = call.model().tables;
  const int64_t handle = call.scalar(0);
  return tables[checked(-1 - handle, tables.size(), "hash table")];
}

// table, keys, defaults. Only the first default counts.
Results table_find(const Call& call) {
  const HashTableDef& table = table_of(call);
  if (!table.index) fail("nothing is imported into its table");
  const DType key_type = table.keys.type().dtype;
  if (call[1].dtype() != key_type)
    fail("its table has keys of {}, but is given {}", name_of(key_type), text(call[1].type()));
  const std::array values{reshape(call.builder().constant(table.values), {table.index->size()}),
                          slice(reshape(call[2], {-1}), 0, 0, 1)};
  return table.index->translate(call[1], concat(values, 0));
}

Results table_size(const Call& call) {
  const HashTableDef& table = table_of(call);
  const int64_t size = table.index ? table.index->distinct() : 0;
  return full(call.builder(), DType::i64, {1}, static_cast<double>(size));
}

bool has_declared_types(const NodeDef& handle, DType keys, DType values) {
  constexpr TypeCode kInt64 = 4, kString = 5;
  const auto matches = [&](Option<TypeCode> option, DType dtype) {
    const TypeCode code = handle.options[option];
    return (code == kInt64 && dtype == DType::i64) || (code == kString && dtype == kInterned);
  };
  return matches(kHashtableOptions.key_type, keys) && matches(kHashtableOptions.value_type, values);
}

// table, keys, values. The first import that runs counts, and the first of two equal keys.
void import_constants(ModelDef& model, const SubgraphDef& graph, std::span<const TensorUse> uses,
                      const Dims& inputs) {
  const auto is_constant = [&](int64_t i) {
    return i >= 0 && graph.tensors[i].constant && graph.tensors[i].variable < 0 &&
           uses[i].writes == 0;
  };
  if (inputs.size() != 3 || !is_constant(inputs[1]) || !is_constant(inputs[2]))
    refuse("a table's keys and values must be constants");
  const int64_t writer = inputs[0] < 0 ? -1 : uses[inputs[0]].writer;
  if (writer < 0 || !is_operator(graph.nodes[writer], "HASHTABLE"))
    refuse("its table must come from a HASHTABLE node of the same subgraph");
  const NodeDef& handle = graph.nodes[writer];
  const Constant &keys = graph.tensors[inputs[1]].constant,
                 &values = graph.tensors[inputs[2]].constant;
  if (keys.type().shape != values.type().shape ||
      !has_declared_types(handle, keys.type().dtype, values.type().dtype)) {
    refuse(
        "keys of {} and values of {} must have one shape, and the table's types: string or int64",
        text(keys.type()), text(values.type()));
  }
  HashTableDef& table = model.tables[table_position(model, handle)];
  if (!table.index) {
    constexpr size_t kBytesPerKey = 32;
    spend_copied(keys.type().size() * kBytesPerKey);
    table = {KeyIndex(keys.load(), KeyIndex::Repeats::first_wins), keys, values, &graph};
  } else if (table.importer != &graph &&
             (table.keys.key() != keys.key() || table.values.key() != values.key())) {
    refuse("another subgraph imports other entries into its table");
  }
}

constexpr Operator kHashTablesTable[] = {
    {"HASHTABLE", 136, table_handle, &kHashtableOptions, Domain::special},
    {"HASHTABLE_FIND", 137, table_find, nullptr, Domain::special},
    {"HASHTABLE_IMPORT", 138, table_import, nullptr, Domain::special},
    {"HASHTABLE_SIZE", 139, table_size, nullptr, Domain::special},
};

}  // namespace

const Operators kHashTables = kHashTablesTable;

void find_hash_tables(ModelDef& model) {
  int64_t count = 0;
  for (const SubgraphDef& graph : model.subgraphs) {
    for (const NodeDef& node : graph.nodes) {
      if (!is_operator(node, "HASHTABLE")) continue;
      const int64_t id = node.options[kHashtableOptions.id];
      if (!model.table_positions.contains(id)) model.table_positions[id] = count++;
    }
  }
  model.tables = std::vector<HashTableDef>(count);
  for (SubgraphDef& graph : model.subgraphs) {
    const std::vector<TensorUse> uses = tensor_uses(graph);
    for (NodeDef& node : graph.nodes) {
      if (!is_operator(node, "HASHTABLE_IMPORT") || !node.problem.empty()) continue;
      if (const auto fault = fault_of([&] { import_constants(model, graph, uses, node.inputs); }))
        node.problem = fault->what();
    }
  }
}

}  // namespace rabbet::tflite
