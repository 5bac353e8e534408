#include "language/tokenizer/chat_settings.h"

#include "language/tokenizer/gguf_names.h"

namespace rabbet::tokenizing {
namespace {

constexpr char kTemplateKey[] = "chat_template";
// The longest real ones have tens of KiB.
constexpr size_t kMostTemplateBytes = size_t{4} << 20;

std::string template_key(std::string_view name) {
  return name == "default" ? kTemplateKey : fmt::format("{}.{}", kTemplateKey, name);
}

const std::string* text_of(const Document* value) {
  return value != nullptr && value->kind == "string" ? &value->text : nullptr;
}

void add_named_token(const Document& member, ChatSettings& settings) {
  const std::string* text = text_of(member.kind == "object" ? member.find("content") : &member);
  if (text != nullptr) settings[member.key] = *text;
}

std::string read_template(const std::string& path) {
  const auto file = File::open(path);
  if (file->bytes().size() > kMostTemplateBytes) {
    fail(Error::Kind::limit, "the chat template '{}' has over {} bytes", path, kMostTemplateBytes);
  }
  const File::Range bytes = file->fetch(file->bytes());
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

ChatSettings read_chat_settings(const gguf::Metadata& metadata, const Vocabulary& vocabulary) {
  constexpr std::string_view kPrefix = "tokenizer.";
  ChatSettings settings;
  for (const auto& [key, entry] : metadata.entries()) {
    if (!key.starts_with("tokenizer.chat_template") || entry.is_array) continue;
    if (entry.type != gguf::ValueType::string) continue;
    settings[key.substr(kPrefix.size())] = metadata.string(key).value_or("");
  }
  for (const auto& [name, stored] : kGgufTokenNames) {
    const int64_t id =
        metadata.integer(fmt::format("tokenizer.ggml.{}_token_id", stored)).value_or(kNone);
    if (id < 0 || id >= vocabulary.size()) continue;
    settings[fmt::format("{}_token", name)] = vocabulary.text(id);
  }
  return settings;
}

ChatSettings read_chat_settings(const Document& settings) {
  ChatSettings found;
  for (const Document& member : settings.items) {
    if (member.key.ends_with("_token")) {
      add_named_token(member, found);
    } else if (member.key == "extra_special_tokens" && member.kind == "object") {
      for (const Document& extra : member.items) add_named_token(extra, found);
    } else if (member.key == kTemplateKey) {
      if (text_of(&member) != nullptr) found[kTemplateKey] = member.text;
      for (const Document& entry : member.items) {
        const std::string* name =
            member.kind == "object" ? &entry.key : text_of(entry.find("name"));
        const std::string* text =
            text_of(member.kind == "object" ? &entry : entry.find("template"));
        if (name != nullptr && text != nullptr) found[template_key(*name)] = *text;
      }
    }
  }
  return found;
}

void add_chat_files(const decoder::ModelFolder& folder, ChatSettings& settings) {
  if (constexpr char kName[] = "special_tokens_map.json"; folder.has(kName)) {
    const auto file = File::open(folder.path_of(kName));
    try {
      settings.merge(read_chat_settings(read_json_object(*file, file->bytes())));
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", kName, error.what());
    }
  }
  // As in transformers, templates in files replace all of those in the settings.
  ChatSettings templates;
  for (const auto& [name, file] : {std::pair{"default", "chat_template.jinja"},
                                   {"tool_use", "additional_chat_templates/tool_use.jinja"}}) {
    if (folder.has(file)) templates[template_key(name)] = read_template(folder.path_of(file));
  }
  if (templates.empty()) return;
  std::erase_if(settings, [](const auto& entry) { return entry.first.starts_with(kTemplateKey); });
  settings.merge(templates);
}

}  // namespace rabbet::tokenizing
