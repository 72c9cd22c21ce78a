#include "cli/arguments.h"

#include <CLI/CLI.hpp>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "cli/commands.h"
#include "config/config.h"
#include "io/encoding.h"

namespace tw::cli {
namespace {

constexpr int64_t kLargestBatch = int64_t{1} << 30;
constexpr const char* kBatchHelp = "Default: the rows of the inputs, or else 1";

/// Nothing unless all of `text` is a decimal number. CLI11 would read `010` as octal.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

int64_t parse_count(std::string_view option, std::string_view text, int64_t least, int64_t most) {
  const auto value = parse_number<int64_t>(text);
  if (value && *value >= least && *value <= most) return *value;
  throw UserError(cat(option, " cannot be ", quote(text)),
                  cat("give a whole number from ", least, " to ", most));
}

double parse_budget(std::string_view text) {
  constexpr double kLongestBudget = 86'400;
  const std::string_view digits = text.substr(0, text.size() - (text.ends_with('s') ? 1 : 0));
  const double seconds = parse_number<double>(digits).value_or(0);
  if (seconds > 0 && seconds <= kLongestBudget) return seconds;
  throw UserError(cat("--budget cannot be ", quote(text)),
                  cat("give seconds, up to ", kLongestBudget));
}

std::vector<std::string_view> split_list(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> items;
  for (size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
    end = text.find_first_of(separators);
    items.push_back(trimmed(text.substr(0, end)));
  }
  return items;
}

/// Only `bench` takes ranges.
void add_shape(Arguments& arguments, bool takes_ranges, const std::string& text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string::npos || equals == 0) {
    throw UserError(cat("--shape ", quote(text), " names no input"),
                    "write it as --shape NAME=1,3,224,224");
  }
  std::string_view sizes = std::string_view(text).substr(equals + 1);
  if (sizes.starts_with('[') && sizes.ends_with(']')) sizes = sizes.substr(1, sizes.size() - 2);
  RangedShape shape;
  Dims dims;
  if (!sizes.empty()) {
    for (const std::string_view size : split_list(sizes, ",x")) {
      if (takes_ranges && is_size_range(size)) {
        shape.push_back(parse_size_range("a size in --shape", size));
        dims.push_back(-1);
        continue;
      }
      const bool open = size == "N" || size == "?";
      dims.push_back(open ? -1 : parse_count("a size in --shape", size, -1, kMaxTensorBytes));
      shape.push_back({dims.back(), dims.back()});
    }
  }
  const std::string name = text.substr(0, equals);
  if (!arguments.options.shapes.emplace(name, std::move(dims)).second)
    throw UserError(cat("--shape is given twice for ", quote(name)), "give it once");
  if (is_size_range(sizes)) arguments.bench.ranged_shapes.emplace(name, std::move(shape));
}

void add_input_file(Arguments& arguments, const std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals == 0) {
    throw UserError(cat("--input ", quote(text), " names no input"),
                    "write it as --input NAME=FILE, or use --inputs FILE");
  }
  arguments.input_files.emplace_back(text.substr(0, equals), text.substr(equals + 1));
}

using Handler = std::function<void(const std::string&)>;

CLI::Option* add_value(CLI::App& command, const std::string& name, const std::string& value_name,
                       const std::string& help, const Handler& handle) {
  const auto handle_all = [=](const CLI::results_t& values) {
    for (const std::string& value : values) {
      if (value.empty()) throw UserError(cat(name, " is empty"), cat("give it a ", value_name));
      handle(value);
    }
    return true;
  };
  return command.add_option(name, handle_all, help)->type_name(value_name);
}

CLI::Option* add_text(CLI::App& command, const std::string& name, const std::string& value_name,
                      const std::string& help, std::string& target) {
  return add_value(command, name, value_name, help,
                   [&](const std::string& text) { target = text; });
}

template <typename Count>
void add_count(CLI::App& command, const std::string& name, const std::string& help, Count& target,
               int64_t most = kLargestBatch) {
  add_value(command, name, "N", help, [&target, name, most](const std::string& text) {
    target = static_cast<Count>(parse_count(name, text, 1, most));
  });
}

void add_repeated(CLI::App& command, const std::string& name, const std::string& value_name,
                  const std::string& help, const Handler& handle) {
  add_value(command, name, value_name, help + " (repeatable)", handle)->take_all();
}

void add_model_options(CLI::App& command, Arguments& arguments) {
  ModelOptions& options = arguments.options;
  add_text(command, "MODEL", "PATH", "A GraphDef, a SavedModel folder, an ONNX file or a .twm",
           arguments.model)
      ->required();
  add_repeated(command, "--output", "NAME", "A tensor to compute; default: the model's outputs",
               [&](const std::string& name) { options.outputs.push_back(name); });
  const bool takes_ranges = command.get_name() == "bench";
  add_repeated(command, "--shape", "NAME=1,3,224,224",
               cat("Fills in an input's shape; N leaves a size open",
                   takes_ranges ? ", and 4..73 draws it from a range" : ""),
               [&arguments, takes_ranges](const std::string& text) {
                 add_shape(arguments, takes_ranges, text);
               });
  add_text(command, "--signature", "NAME", "Which signature of a SavedModel", options.signature);
  add_text(command, "--config", "FILE", "Options in TOML; flags win", arguments.config_file);
}

void add_input_options(CLI::App& command, Arguments& arguments) {
  add_text(command, "--inputs", "FILE", "Inputs as .npz, .npy, JSON, CSV or ONNX TensorProto",
           arguments.inputs_file);
  add_repeated(command, "--input", "NAME=FILE", "One input, from a file of its own",
               [&](const std::string& text) { add_input_file(arguments, text); });
}

/// `range` is null if the command takes none.
void add_batch_list(CLI::App& command, const std::string& help, std::vector<int64_t>& batches,
                    std::optional<SizeRange>* range = nullptr) {
  add_value(command, "--batch", "1,2,4", help, [&batches, range](const std::string& text) {
    for (const std::string_view item : split_list(text, ",")) {
      if (range == nullptr || !is_size_range(item)) {
        batches.push_back(parse_count("--batch", item, 1, kLargestBatch));
      } else if (std::exchange(*range, parse_size_range("--batch", item))) {
        throw UserError("--batch is given two ranges", "time each in a run of its own");
      }
    }
  })->take_all();
}

/// As with a C compiler, the last of a repeated option counts.
void add_compile_options(CLI::App& command, ModelOptions& options) {
  for (const OptionSpec& spec : option_specs()) {
    if (spec.help.empty()) continue;
    const std::string flag = spec.flag_name();
    if (flag == spec.flag) {
      const auto set = [&] { spec.read({.kind = Setting::Kind::Flag, .number = 1}, options); };
      command.add_flag_callback(flag, set, spec.help);
      continue;
    }
    const auto set = [&, flag](const std::string& text) {
      spec.read({.kind = Setting::Kind::Word, .key = flag, .text = text}, options);
    };
    add_value(command, flag, spec.flag.substr(flag.size() + 1), spec.help, set)->take_last();
  }
}

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name,
                      int (*function)(const Arguments&), const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.callback([&arguments, function] { arguments.command = function; });
  add_model_options(command, arguments);
  return command;
}

void add_bench_command(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "bench", bench,
                                  "Time the model at each batch size, or as sizes change");
  BenchOptions& options = arguments.bench;
  add_batch_list(command, "Default: 1, 2, 4 ... 4096; 6..96 draws from a range",
                 options.sweep.batches, &options.batch_range);
  add_count(command, "--decode", "Times N tokens of a decoder, one after another", options.decode);
  add_count(command, "--prompt", "Tokens before those; default: 128", options.prompt);
  add_count(command, "--streams", "Threads that make requests at once; default: 1",
            options.sweep.streams, 1024);
  add_input_options(command, arguments);
  add_text(command, "--json", "FILE", "Also writes the results as JSON", arguments.json_file);
  add_compile_options(command, arguments.options);
}

void add_profile_command(CLI::App& app, Arguments& arguments) {
  CLI::App& command =
      add_command(app, arguments, "profile", profile, "Show where the time of a request goes");
  ProfileOptions& options = arguments.profile;
  add_count(command, "--batch", kBatchHelp, options.batch);
  add_input_options(command, arguments);
  add_count(command, "--top", "Rows in each table; default: 15", arguments.top_rows, INT32_MAX);
  add_text(command, "--report", "FILE", "Writes one HTML page", options.report_file);
  add_text(command, "--trace", "FILE", "Writes a timeline for Perfetto or Chrome",
           options.trace_file);
  add_text(command, "--json", "FILE", "Also writes the profile as JSON", options.json_file);
  add_text(command, "--baseline", "FILE", "Compares with an earlier profile's JSON",
           options.baseline_file);
  add_compile_options(command, arguments.options);
}

void add_tolerance(CLI::App& command, const std::string& name, const std::string& help,
                   std::optional<double>& target) {
  add_value(command, name, "X", help, [&target, name](const std::string& text) {
    target = parse_number<double>(text);
    if (!target)
      throw UserError(cat(name, " cannot be ", quote(text)), "give a number such as 1e-3");
  });
}

void add_verify_command(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "verify", verify,
                                  "Check the answers, and find where a wrong one starts");
  VerifyOptions& options = arguments.verify;
  add_count(command, "--batch", kBatchHelp, options.batch);
  add_input_options(command, arguments);
  add_text(command, "--expected", "FILE", "The right outputs; default: the reference interpreter's",
           arguments.expected_file);
  add_tolerance(command, "--rtol", "Relative tolerance; default: 1e-3", options.tolerance.relative);
  add_tolerance(command, "--atol", "Absolute tolerance; default: 1e-4", options.tolerance.absolute);
  add_text(command, "--json", "FILE", "Also writes the findings as JSON", arguments.json_file);
  add_compile_options(command, arguments.options);
}

void add_quantize_command(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "quantize", quantize_weights,
                                  "Write the fastest narrow model that keeps an error bound");
  quantize::Options& options = arguments.quantize;
  add_value(command, "--inputs", "FILE...", "Real samples: rows, or a request in each file",
            [&](const std::string& file) { arguments.sample_files.push_back(file); })
      ->take_all()
      ->allow_extra_args();
  add_repeated(command, "--input", "NAME=FILE", "One input, from a file of its own",
               [&](const std::string& text) { add_input_file(arguments, text); });
  add_value(command, "--max-error", "X", "Of each output, relative, in the 2-norm; default: 0.01",
            [&](const std::string& text) {
              const std::optional<double> bound = parse_number<double>(text);
              if (!bound) {
                throw UserError(cat("--max-error cannot be ", quote(text)),
                                "give a positive number, such as 0.01");
              }
              options.max_error = *bound;
            });
  add_text(command, "-o,--save", "FILE", "Writes the model, as in fast.twm", options.file);
  add_batch_list(command, "The sizes to be fast at; default: 1, and the samples' rows up to 256",
                 options.batches);
  command.add_flag_callback(
      "--no-timing", [&] { options.timed = false; }, "Lets the cost model alone decide");
  add_text(command, "--json", "FILE", "Also writes the report as JSON", arguments.json_file);
  add_compile_options(command, arguments.options);
}

void add_port(CLI::App& command, const std::string& name, const std::string& protocol, int& port) {
  add_value(command, name, "N", cat("For ", protocol, "; 0 is any free one; default: ", port),
            [&port, name](const std::string& text) {
              port = static_cast<int>(parse_count(name, text, 0, UINT16_MAX));
            });
}

void add_serve_command(CLI::App& app, Arguments& arguments) {
  CLI::App& command = add_command(app, arguments, "serve", serve,
                                  "Serve a model, or a folder of numbered versions");
  ServeOptions& options = arguments.serve;
  add_text(command, "--name", "NAME", "In URLs; default: that of the file or folder", options.name);
  add_text(command, "--host", "ADDRESS", "Of both ports; default: 127.0.0.1", options.host);
  add_port(command, "--port", "HTTP", options.port);
  add_port(command, "--grpc-port", "gRPC", options.grpc_port);
  add_value(command, "--max-body", "SIZE", "The largest request, once unpacked; default: 64MB",
            [&](const std::string& text) {
              const Setting size{.kind = Setting::Kind::Word, .key = "--max-body", .text = text};
              options.max_body_bytes = size.as_bytes();
              if (options.max_body_bytes < 1 || options.max_body_bytes > INT32_MAX)
                size.refuse_value("give a size under 2GB, which is the limit of gRPC");
            });
  add_compile_options(command, arguments.options);
}

void add_commands(CLI::App& app, Arguments& arguments) {
  CLI::App& inspecting = add_command(app, arguments, "inspect", inspect,
                                     "Show inputs, outputs, operators, and anything unsupported");
  inspecting.add_flag_callback("--json", [&] { arguments.as_json = true; }, "Prints JSON");
  add_repeated(inspecting, "--explain", "NODE", "Says what a node is fused with, or why not",
               [&](const std::string& name) { arguments.explained.push_back(name); });
  inspecting.add_flag_callback(
      "--dot", [&] { arguments.as_dot = true; }, "Prints the fused groups for Graphviz");
  add_compile_options(inspecting, arguments.options);

  CLI::App& running = add_command(app, arguments, "run", run, "Run the model on your inputs");
  add_input_options(running, arguments);
  add_text(running, "--save", "FILE", "Writes the outputs as .npz, .npy, .json or .csv",
           arguments.save_file);
  add_compile_options(running, arguments.options);

  add_bench_command(app, arguments);
  add_profile_command(app, arguments);
  add_verify_command(app, arguments);

  CLI::App& compiling = add_command(app, arguments, "compile", compile, "Compile the model");
  add_text(compiling, "-o,--save", "FILE", "Writes the compiled model, as in model.twm",
           arguments.save_file);
  add_text(compiling, "--emit-source", "DIR",
           "Writes a standalone project for a GPU or an accelerator", arguments.source_directory);
  compiling.add_flag_callback(
      "--no-expected", [&] { arguments.no_expected = true; },
      "Leaves the inputs and the expected values out of that project");
  add_input_options(compiling, arguments);
  add_compile_options(compiling, arguments.options);

  CLI::App& tuning = add_command(app, arguments, "tune", tune_kernels,
                                 "Search for faster schedules on this machine");
  add_value(tuning, "--budget", "SECONDS", "Default: 60",
            [&](const std::string& text) { arguments.tune.budget_seconds = parse_budget(text); });
  add_batch_list(tuning, "Default: the rows of the inputs, or else up to 1, 16 and 256",
                 arguments.tune.batches);
  tuning.add_flag_callback(
      "--from-plain", [&] { arguments.tune.from_plain = true; },
      "Starts from the plainest schedules");
  add_input_options(tuning, arguments);
  add_text(tuning, "--json", "FILE", "Also writes the results as JSON", arguments.json_file);
  add_compile_options(tuning, arguments.options);

  add_quantize_command(app, arguments);
  add_serve_command(app, arguments);

  app.add_subcommand("devices", "List the devices, and say why others are missing")
      ->callback([&arguments] { arguments.command = devices; });
}

/// The option that a key in a command's table stands for.
CLI::Option& option_for(CLI::App& command, const Setting& entry) {
  std::vector<std::string> known = config_key_names();
  for (CLI::Option* option : command.get_options()) {
    const std::string key = Setting{.key = option->get_single_name()}.plain_key();
    const bool shared =
        std::ranges::count(option_specs(), option->get_name(), &OptionSpec::flag_name) > 0;
    if (shared || option->get_positional() || key == "help" || key == "config") continue;
    if (key == entry.plain_key()) return *option;
    known.push_back(key);
  }
  entry.refuse_key(known);
}

/// A value as it would be typed after `option`.
std::string as_word(const CLI::Option& option, const Setting& value) {
  const std::string type = option.get_type_name();
  if (option.get_expected_max() == 0) return value.as_flag() ? "true" : "false";
  if (type.starts_with("FILE") || type == "DIR") return value.as_path();
  if (value.kind == Setting::Kind::Integer || value.kind == Setting::Kind::Real) return value.text;
  const size_t equals = value.as_text().find('=');
  if (type != "NAME=FILE" || equals == std::string::npos) return value.text;
  Setting path = value;
  path.text.erase(0, equals + 1);
  return value.text.substr(0, equals + 1) + path.as_path();
}

void set_option(CLI::Option& option, const Setting& entry) {
  if (entry.as_list().empty()) return;
  for (const Setting& value : entry.as_list()) option.add_result(as_word(option, value));
  try {
    option.run_callback();
  } catch (const UserError& error) {
    throw UserError(cat(entry.where, ": ", error.cause()), error.fix());
  } catch (const CLI::ParseError& error) {
    entry.refuse_value(printable(error.what()));
  }
}

/// Flags win over the chosen command's table, and that wins over the top of the file.
void read_config_file(CLI::App& app, Arguments& arguments) {
  CLI::App& chosen = *app.get_subcommands().front();
  const Setting file = read_toml(arguments.config_file);
  check_config_version(file);
  const std::vector<std::string> shared_keys = config_key_names();
  Setting shared = file;
  for (CLI::App* command : app.get_subcommands([](CLI::App*) { return true; })) {
    const Setting* table = file.find(command->get_name());
    if (table == nullptr) continue;
    for (const Setting& entry : table->as_keywords()) {
      if (std::ranges::count(shared_keys, entry.plain_key()) == 0) {
        CLI::Option& option = option_for(*command, entry);
        if (command == &chosen && option.count() == 0) set_option(option, entry);
      } else if (command == &chosen) {
        shared.erase(entry.plain_key());
        shared.items.push_back(entry);
      }
    }
  }
  apply_config(shared, arguments.options, [&](const OptionSpec& spec) {
    const CLI::Option* option = chosen.get_option_no_throw(spec.flag_name());
    return option != nullptr && option->count() > 0;
  });
}

}  // namespace

std::optional<Arguments> parse_arguments(int count, const char* const* words) {
  Arguments arguments;
  if (count > 0) arguments.words.assign(words + 1, words + count);
  arguments.options.notice = print_notice;
  CLI::App app("Compiles TensorFlow and ONNX models to native code, and runs them.", "tilewright");
  app.set_version_flag("--version", "tilewright " TILEWRIGHT_VERSION);
  app.require_subcommand(0, 1);
  add_commands(app, arguments);
  const auto usage = [&] {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    return chosen.empty() ? "start with a command: inspect, run or bench; see `tilewright --help`"
                          : cat("see `tilewright ", chosen[0]->get_name(), " --help`");
  };
  try {
    app.parse(count, words);
  } catch (const CLI::CallForVersion& version) {
    print(cat(version.what(), '\n'));
    return std::nullopt;
  } catch (const CLI::Success&) {
    print(app.help());
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    throw UserError(printable(error.what()), usage());
  }
  if (arguments.command == nullptr) throw UserError("no command is given", usage());
  if (!arguments.config_file.empty()) read_config_file(app, arguments);
  return arguments;
}

}  // namespace tw::cli
