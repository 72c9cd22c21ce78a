#include "config/config.h"

#include <algorithm>

#include "base/error.h"
#include "config/sections.h"

namespace tw {
namespace {

constexpr int64_t kConfigVersion = 1;

void read_outputs(const Setting& value, ModelOptions& options) {
  for (const Setting& name : value.as_list()) options.outputs.push_back(name.as_text());
}

/// A shape that the caller gave stays, input by input.
void read_shapes(const Setting& value, ModelOptions& options) {
  for (const Setting& shape : value.as_table()) {
    if (shape.kind != Setting::Kind::List)
      shape.refuse_value("give a list of sizes such as [-1, 3], and quote a name that has a dot");
    Dims dims;
    for (const Setting& size : shape.items) {
      const bool open = size.text == "N" || size.text == "?" || size.text == "None";
      dims.push_back(open ? -1 : size.as_integer(-1, kMaxTensorBytes));
    }
    options.shapes.emplace(shape.key, std::move(dims));
  }
}

void read_precision(const Setting& value, ModelOptions& options) {
  const auto* found = std::ranges::find(kProductPrecisionNames, value.as_text());
  if (found == kProductPrecisionNames.end()) value.refuse_value("give f32, tf32, f16 or bf16");
  options.compile.precision = static_cast<ProductPrecision>(found - kProductPrecisionNames.begin());
}

void leave_to_command(const Setting& value, ModelOptions& /*options*/) {
  static_cast<void>(value.as_table());
}

const OptionSpec& find_option_spec(const Setting& entry) {
  const auto found = std::ranges::find(option_specs(), entry.plain_key(), &OptionSpec::key);
  if (found != option_specs().end()) return *found;
  entry.refuse_key(config_key_names(),
                   "a command's own options go in its table, as batch does in [bench]");
}

}  // namespace

// A key that has been released keeps its name and its meaning.
std::span<const OptionSpec> option_specs() {
  using Value = const Setting&;
  using To = ModelOptions&;
  static const std::vector<OptionSpec> specs = {
      {"version", "", "", [](Value, To) {}},
      {"outputs", "--output", "", read_outputs},
      {"shapes", "", "", read_shapes},
      {"signature", "--signature", "", [](Value value, To to) { to.signature = value.as_text(); }},
      {"operators", "--operators FILE", "Custom operators, for every node that has one of them",
       [](Value value, To to) { to.operators = read_operators(value); }},

      {"device", "--device NAME",
       "cpu (default), reference, cuda[:N], musa[:N], opencl[:N], mlu-sim or ascend-sim",
       [](Value value, To to) { to.device = value.as_text(); }},
      {"target", "--target NAME",
       "As in cpu:x86-64-v3, cuda:sm_90 or bang:mtp_372; default: the device's own",
       [](Value value, To to) { to.compile.target = value.as_text(); }},
      {"threads", "--threads N", "Default: the cores that this process may use",
       [](Value value, To to) {
         to.compile.threads = static_cast<int>(value.as_integer(1, 1024));
       }},
      {"opt_level", "-O LEVEL",
       "0: a kernel an operator; 1: graph passes and simple fusion; 2: all fusion; "
       "3 (default): whole-model scheduling",
       [](Value value, To to) { to.compile.level = static_cast<int>(value.as_integer(0, 3)); }},
      {"tile_bytes", "--tile-bytes N", "The private memory that tiles are cut to",
       [](Value value, To to) { to.compile.tile_bytes = value.as_integer(1, kMaxTensorBytes); }},
      {"relaxed_math", "--relaxed-math",
       "Allows rewrites that change rounding, NaN, Inf or overflow",
       [](Value value, To to) { to.compile.relaxed_math = value.as_flag(); }},
      {"seed", "--seed N", "Makes random operators repeat from one run to the next",
       [](Value value, To to) { to.seed = value.as_integer(0, INT64_MAX); }},
      {"tuning_db", "--tuning-db FILE", "Where tune keeps its results, or off",
       [](Value value, To to) { to.tuning_db = value.text == "off" ? "off" : value.as_path(); }},
      {"no_cache", "--no-cache", "Neither reads nor writes the compile cache",
       [](Value value, To to) { to.no_cache = value.as_flag(); }},
      {"memory_budget", "--memory-budget SIZE",
       "Caps the fast memory for weights and results, as in 16MB",
       [](Value value, To to) { to.memory_budget = value.as_bytes(); }},
      {"block_fusion", "--block-fusion FORM", "On a GPU: persistent (default) or waves",
       [](Value value, To to) {
         const std::string form = value.as_text();
         if (form != "persistent" && form != "waves")
           value.refuse_value("give persistent or waves");
         to.compile.persistent_blocks = form == "persistent";
       }},
      {"precision", "--precision TYPE",
       "Lets products round their factors: to bf16, tf32 or f16, by device; default: f32",
       read_precision},
      {"dump_ir", "--dump-ir DIR", "Writes the IR of every stage",
       [](Value value, To to) { to.compile.dump_directory = value.as_path(); }},
      {"fusion", "", "", [](Value value, To to) { read_fusion_table(value, to.compile.rules); }},
      {"passes", "", "", [](Value value, To to) { read_pass_table(value, to.compile.rules); }},
      {"rewrites", "", "", [](Value value, To to) { read_rewrite_table(value, to.compile.rules); }},

      {"inspect", "", "", leave_to_command},
      {"run", "", "", leave_to_command},
      {"bench", "", "", leave_to_command},
      {"verify", "", "", leave_to_command},
      {"profile", "", "", leave_to_command},
      {"tune", "", "", leave_to_command},
      {"compile", "", "", leave_to_command},
      {"quantize", "", "", leave_to_command},
      {"serve", "", "", leave_to_command},
  };
  return specs;
}

std::vector<std::string> config_key_names() {
  std::vector<std::string> names;
  for (const OptionSpec& spec : option_specs()) names.push_back(spec.key);
  return names;
}

void check_config_version(const Setting& config) {
  const Setting* version = config.find("version");
  if (version != nullptr && version->as_integer(1, INT32_MAX) > kConfigVersion) {
    version->refuse_value(
        cat("this release reads version ", kConfigVersion, "; use a later Tilewright"));
  }
}

void apply_config(const Setting& config, ModelOptions& options,
                  FunctionRef<bool(const OptionSpec&)> is_given) {
  check_config_version(config);
  for (const Setting& entry : config.as_keywords()) {
    const OptionSpec& spec = find_option_spec(entry);
    ModelOptions overridden;  // A value that loses is still checked.
    spec.read(entry, !spec.flag.empty() && is_given(spec) ? overridden : options);
  }
}

ModelOptions options_from_keywords(Setting keywords) {
  Setting config;
  if (const Setting* given = keywords.find("config")) {
    if (given->kind != Setting::Kind::Table && given->kind != Setting::Kind::Text)
      given->refuse_value("give the path of a TOML file, or a dictionary");
    config = given->kind == Setting::Kind::Table ? *given : read_toml(given->as_path());
    keywords.erase("config");
  }
  ModelOptions options;
  apply_config(keywords, options, [](const OptionSpec&) { return false; });
  apply_config(config, options,
               [&](const OptionSpec& spec) { return keywords.find(spec.key) != nullptr; });
  return options;
}

}  // namespace tw
