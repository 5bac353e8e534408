#include "backend/gpu/kernels/new_rows.h"

#include <numeric>

#include "backend/gpu/kernels/grid.h"

namespace rabbet::gpu {
namespace {

int64_t turned_pairs(const Writer& k) {
  return k.stage.anchor.as<CacheStep>()->turns ? k.operand_shape(CacheStep::kCos)[2] : 0;
}

}  // namespace

void locate_new_rows(Writer& k) {
  using enum CacheStep::Operand;
  const Point sequence{k.operand_shape(kSlots), {{"batch", {0}}}};
  k.extent("caches", k.operand_shape(kKeys)[0]);
  k.extent("capacity", k.operand_shape(kKeys)[2]);
  k.extent("tokens", k.operand_shape(kQ)[2]);
  k.line("const long given_slot = {};", k.read(k.operand(kSlots), sequence));
  k.line("const long given_start = {};", k.read(k.operand(kStarts), sequence));
  k.text(R"(const bool has_slot = given_slot >= 0 && given_slot < caches;
            const bool exist = has_slot && given_start >= 0 && given_start <= capacity - tokens;
            const int slot = exist ? given_slot : 0, start = exist ? given_start : 0;)");
}

void refuse_missing_rows(Writer& k) {
  k.line("if (!has_slot) {};", k.refusal("given_slot", "caches"));
  k.line(
      "else if (!exist) {};",
      k.refusal("given_start < 0 || given_start > capacity ? given_start : capacity", "capacity"));
}

std::string read_turned(Writer& k, CacheStep::Operand operand, const std::string& head,
                        const std::string& token, int64_t width) {
  const auto at = [&](const std::string& feature) {
    const std::vector<Coordinate> place{{"batch", {0}}, {head, {1}}, {token, {2}}, {feature, {3}}};
    return k.read(k.operand(operand), {k.operand_shape(operand), place, width});
  };
  std::string own = at("feature");
  const int64_t pairs = turned_pairs(k);
  if (pairs == 0 || operand == CacheStep::kV) return own;
  k.line("const int pair = (uint)feature % {0}, partner = feature < {0} ? pair + {0} : pair;",
         pairs);
  const Point angle{
      k.operand_shape(CacheStep::kCos), {{"batch", {0}}, {token, {1}}, {"pair", {2}}}, width};
  const std::string other = at("partner");
  const std::string cos = k.read(k.operand(CacheStep::kCos), angle);
  const std::string sin = k.read(k.operand(CacheStep::kSin), angle);
  std::string turned =
      fmt::format("({0} * {1} + (feature < {4} ? -{2} : {2}) * {3})", own, cos, other, sin, pairs);
  if (2 * pairs == k.operand_shape(operand)[3]) return turned;
  return fmt::format("(feature < {} ? {} : {})", 2 * pairs, turned, own);
}

int64_t turned_width(const Writer& k, int64_t most) {
  return std::gcd(std::gcd(turned_pairs(k), k.result().shape[3]), most);
}

Point in_cache(const Writer& k, int64_t width) {
  return {k.operand_shape(CacheStep::kKeys),
          {{"slot", {0}}, {"source", {1}}, {"key", {2}}, {"feature", {3}}},
          width};
}

void write_new_rows(Writer& k) {
  const int64_t width = turned_width(k, kHalves);
  each_item(k, "new_rows", k.operand_shape(CacheStep::kK),
            {{"batch", {0}}, {"token", {2}}, {"source", {1}}, {"feature", {3}}}, width);
  locate_new_rows(k);
  refuse_missing_rows(k);
  k.text("if (!exist) return;\nconst int key = start + token;");
  const std::string key = read_turned(k, CacheStep::kK, "source", "token", width);
  const std::string value = read_turned(k, CacheStep::kV, "source", "token", width);
  k.write(in_cache(k, width), key, 1);
  k.write(in_cache(k, width), value, 2);
}

}  // namespace rabbet::gpu
