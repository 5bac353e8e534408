// Settings in JSON, such as config.json.
#pragma once

#include <memory>
#include <optional>

#include "base/shape.h"
#include "formats/document.h"

namespace rabbet::decoder {

// One object. A member that is absent or null gives nothing, or an empty list or object. One of
// another kind is an error that names it.
class Config {
 public:
  Config() = default;
  // `name` is for errors.
  Config(const File& file, const std::string& name);
  Config(Document object, const std::string& name);

  bool has(std::string_view key) const { return member(key) != nullptr; }
  // Unlike an absent member, a null one may switch a default off.
  bool is_null(std::string_view key) const;
  // True unless it is absent, null, false or empty.
  bool is_on(std::string_view key) const;
  bool is_string(std::string_view key) const { return has(key) && member(key)->kind == "string"; }
  std::vector<std::string> keys() const;

  std::optional<int64_t> integer(std::string_view key) const;
  std::optional<double> real(std::string_view key) const;
  std::optional<bool> boolean(std::string_view key) const;
  std::optional<std::string> string(std::string_view key) const;
  Config object(std::string_view key) const;

  // A single value counts as a list of one.
  Dims integers(std::string_view key) const;
  std::vector<double> reals(std::string_view key) const;
  std::vector<std::string> strings(std::string_view key) const;
  std::vector<Config> objects(std::string_view key) const;

  // Such as "config.json: 'text_config.head_dim'".
  std::string name_of(std::string_view key) const;

 private:
  const Document* member(std::string_view key) const;
  const Document* member(std::string_view key, std::string_view kind) const;
  std::span<const Document> items(std::string_view key, std::string_view kind) const;
  void expect_kind(const Document& value, std::string_view key, std::string_view kind) const;
  int64_t whole(const Document& number, std::string_view key) const;

  std::shared_ptr<const Document> object_;  // Null if it is absent.
  std::string prefix_;                      // Of its members' names.
};

}  // namespace rabbet::decoder
