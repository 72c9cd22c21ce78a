#include "provider/provider_options.h"

#include <algorithm>

#include "base/error.h"
#include "config/config.h"
#include "load/full_toolchain.h"

namespace tw::provider {
namespace {

/// Whether the option's flag takes no value.
bool is_switch(const std::string& key) {
  const auto spec = std::ranges::find(option_specs(), key, &OptionSpec::key);
  return spec != option_specs().end() && spec->flag == spec->flag_name();
}

Setting as_setting(const std::string& key, const std::string& text) {
  Setting setting{.kind = Setting::Kind::Word, .key = key, .text = text};
  std::vector<std::string> keys = {"config"};
  for (const OptionSpec& spec : option_specs()) {
    if (!spec.help.empty()) keys.push_back(spec.key);
  }
  if (std::ranges::count(keys, setting.plain_key()) == 0) setting.refuse_key(keys);
  if (setting.plain_key() == "config") setting.kind = Setting::Kind::Text;
  if (!is_switch(setting.plain_key())) return setting;
  // ONNX Runtime's own options are 0 or 1, and Python writes True.
  const bool on = text == "1" || text == "true" || text == "True";
  if (!on && text != "0" && text != "false" && text != "False") setting.refuse_value("give 1 or 0");
  setting.kind = Setting::Kind::Flag;
  setting.number = on ? 1 : 0;
  return setting;
}

}  // namespace

ModelOptions read_provider_options(const std::map<std::string, std::string>& given) {
  const auto refuse = [&](const std::string& key, bool is_set, const std::string& fix) {
    if (is_set || given.contains(key))
      throw UserError(cat(quote(key), " is not an option of the provider"), fix);
  };
  const auto check = [&](const ModelOptions& options) {
    refuse("outputs", !options.outputs.empty(), "name the outputs in the call of Run");
    refuse("shapes", !options.shapes.empty(), "use the session's free dimension overrides");
    refuse("signature", !options.signature.empty(), "leave it out: an ONNX model has none");
    for (const char* table : {"fusion", "passes", "rewrites"})
      refuse(table, false, "put it in a TOML file, and give that file's path as 'config'");
  };
  check({});
  Setting keywords;
  for (const auto& [key, text] : given) keywords.items.push_back(as_setting(key, text));
  const ModelOptions options = options_from_keywords(std::move(keywords));
  check(options);
  ModelOptions settled = options;
  static_cast<void>(full_toolchain().settle_options(settled));
  return options;
}

}  // namespace tw::provider
