#include "io/json.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "io/encoding.h"
#include "io/literals.h"

namespace tw {
namespace {

/// A JSON value that keeps the spelling of its numbers, and the order and repeats of its keys.
struct JsonValue {
  enum class Kind : uint8_t { Null, Leaf, List, Object };
  Kind kind = Kind::Null;
  std::string key;  ///< Within an object.
  std::string text;
  std::vector<JsonValue> items;

  [[nodiscard]] bool is_list_of_objects() const {
    return kind == Kind::List && !items.empty() && items[0].kind == Kind::Object;
  }
};

/// Receives the parser's events and appends whole documents to a list. Numbers arrive as strings.
class JsonTreeBuilder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, JsonTreeBuilder> {
 public:
  explicit JsonTreeBuilder(JsonValue& documents) : open_{&documents} {}

  bool Null() { return add(JsonValue::Kind::Null, ""); }
  bool Bool(bool value) { return leaf(value ? "true" : "false"); }
  bool String(const char* text, size_t size, bool /*copy*/) { return leaf({text, size}); }
  bool StartObject() { return descend(JsonValue::Kind::Object); }
  bool StartArray() { return descend(JsonValue::Kind::List); }
  bool EndObject(size_t /*size*/) { return ascend(); }
  bool EndArray(size_t /*size*/) { return ascend(); }

  bool Key(const char* text, size_t size, bool /*copy*/) {
    key_.assign(text, size);
    return true;
  }

 private:
  bool add(JsonValue::Kind kind, std::string text) {
    open_.back()->items.push_back({kind, std::exchange(key_, ""), std::move(text), {}});
    return true;
  }
  bool leaf(std::string text) { return add(JsonValue::Kind::Leaf, std::move(text)); }

  bool descend(JsonValue::Kind kind) {
    if (open_.size() > kMaxRank + 1) {
      throw UserError(cat("lists nest deeper than the limit of ", kMaxRank), "check the file");
    }
    add(kind, "");
    open_.push_back(&open_.back()->items.back());
    return true;
  }
  bool ascend() {
    open_.pop_back();
    return true;
  }

  std::vector<JsonValue*> open_;
  std::string key_;
};

/// A list of all the documents in `text`.
JsonValue parse_json_documents(std::string_view text) {
  // Only in place does RapidJSON 1.1 keep the whole spelling of a number.
  constexpr unsigned kFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag |
                              rapidjson::kParseNanAndInfFlag | rapidjson::kParseCommentsFlag |
                              rapidjson::kParseStopWhenDoneFlag;
  JsonValue documents{JsonValue::Kind::List};
  JsonTreeBuilder builder(documents);
  std::string scratch(text);
  rapidjson::InsituStringStream stream(scratch.data());
  rapidjson::Reader reader;
  while (!reader.HasParseError()) reader.Parse<kFlags>(stream, builder);

  const rapidjson::ParseErrorCode error = reader.GetParseErrorCode();
  const std::string_view before = text.substr(0, reader.GetErrorOffset());
  if (before.size() < text.size()) {
    throw UserError(
        cat("line ", std::ranges::count(before, '\n') + 1, ", column ",
            before.size() - before.rfind('\n'), ": ", rapidjson::GetParseError_En(error)),
        "correct the JSON, or save it again");
  }
  if (error != rapidjson::kParseErrorDocumentEmpty)
    throw UserError("it ends inside a list or object, so it is cut short", "save it again");
  return documents;
}

/// Turns nested lists into one tensor.
class JsonTensorReader {
 public:
  explicit JsonTensorReader(const TensorHint& hint) : hint_(hint), literals_(hint.dtype) {}

  Tensor read(const JsonValue& value) {
    for (const JsonValue* level = &value; level->kind == JsonValue::Kind::List;) {
      dims_.push_back(std::ssize(level->items));
      if (level->items.empty()) break;
      level = level->items.data();
    }
    try {
      collect(value);
    } catch (const UserError& error) {
      throw UserError(cat(quote(hint_.name), position_.empty() ? "" : cat(" at ", position_), ": ",
                          error.cause()),
                      error.fix());
    }
    // An empty list cannot show the sizes inside it.
    if (hint_.dims && literals_.size() == 0) {
      while (dims_.size() < hint_.dims->size()) {
        dims_.push_back(std::max<int64_t>((*hint_.dims)[dims_.size()], 0));
      }
    }
    return literals_.finish(dims_);
  }

 private:
  void collect(const JsonValue& value) {
    const size_t axis = position_.size();
    if (value.kind == JsonValue::Kind::Object) {
      throw UserError("an object stands where values should", "write the tensor as nested lists");
    }
    if (value.kind == JsonValue::Kind::Null) {
      throw UserError("a value is null", "fill it in; write NaN if that is what the model expects");
    }
    const bool is_list = value.kind == JsonValue::Kind::List;
    if (is_list != (axis < dims_.size()) || (is_list && std::ssize(value.items) != dims_[axis])) {
      throw UserError(cat("the lists are uneven; their first elements give the shape ", dims_),
                      "pad every list to the same length");
    }
    if (!is_list) {
      literals_.add(value.text);
      return;
    }
    position_.push_back(0);
    for (const JsonValue& item : value.items) {
      collect(item);
      ++position_.back();
    }
    position_.pop_back();
  }

  const TensorHint& hint_;
  Literals literals_;
  Dims dims_;
  Dims position_;
};

/// From a list of objects to an object of lists.
JsonValue rows_to_columns(JsonValue rows) {
  JsonValue columns{JsonValue::Kind::Object};
  std::map<std::string, size_t> column_of;
  for (const JsonValue& field : rows.items[0].items) {
    column_of.emplace(field.key, columns.items.size());
    columns.items.push_back({JsonValue::Kind::List, field.key});
  }
  for (size_t row = 0; row < rows.items.size(); ++row) {
    bool same_keys = rows.items[row].items.size() == columns.items.size();
    for (JsonValue& field : rows.items[row].items) {
      const auto found = column_of.find(field.key);
      same_keys &= found != column_of.end() && columns.items[found->second].items.size() == row;
      if (same_keys) columns.items[found->second].items.push_back(std::move(field));
    }
    if (!same_keys) {
      throw UserError(cat("row ", row + 1, " repeats a key, or has other keys than the first row"),
                      "give every input once in every row");
    }
  }
  return columns;
}

/// Whether `object` is one row, as in a JSON Lines file of one line: every input lacks one axis.
bool is_single_row(const JsonValue& object, std::span<const TensorHint> hints) {
  const auto lacks_one_axis = [&](const JsonValue& field) {
    const auto hint = std::ranges::find(hints, field.key, &TensorHint::name);
    if (hint == hints.end() || !hint->dims) return false;
    size_t rank = 0;
    for (const JsonValue* level = &field; !level->items.empty(); level = level->items.data())
      ++rank;
    return hint->dims->size() == rank + 1 && hint->dims->front() < 0 &&
           (rank > 0 || field.kind == JsonValue::Kind::Leaf);
  };
  return !object.items.empty() && std::ranges::all_of(object.items, lacks_one_axis);
}

/// Takes off the envelope of a TensorFlow Serving request.
JsonValue without_envelope(JsonValue root, std::span<const TensorHint> hints) {
  if (root.kind != JsonValue::Kind::Object) return root;
  for (JsonValue& field : root.items) {
    const bool alone = root.items.size() == 1 ||
                       (root.items.size() == 2 &&
                        std::ranges::count(root.items, "signature_name", &JsonValue::key) == 1);
    const bool is_input = std::ranges::count(hints, field.key, &TensorHint::name) > 0 &&
                          field.kind != JsonValue::Kind::Object && !field.is_list_of_objects();
    if (alone && !is_input && (field.key == "inputs" || field.key == "instances")) {
      return std::move(field);
    }
  }
  return root;
}

std::vector<NamedTensor> tensors_in_json(std::string_view text, std::span<const TensorHint> hints) {
  JsonValue documents = parse_json_documents(text);
  JsonValue root = without_envelope(
      std::move(documents.items.size() == 1 ? documents.items[0] : documents), hints);
  if (root.kind == JsonValue::Kind::Object && is_single_row(root, hints)) {
    JsonValue rows{JsonValue::Kind::List};
    rows.items.push_back(std::move(root));
    root = std::move(rows);
  }
  if (root.is_list_of_objects()) root = rows_to_columns(std::move(root));
  if (root.kind != JsonValue::Kind::Object) {
    const TensorHint hint = hints.size() == 1 ? hints[0] : TensorHint{};
    return {{"", JsonTensorReader(hint).read(root)}};
  }
  std::vector<NamedTensor> tensors;
  for (const JsonValue& field : root.items) {
    const auto found = std::ranges::find_if(hints, [&](const TensorHint& hint) {
      return hint.name == field.key || hint.name + ":0" == field.key;
    });
    const TensorHint hint = found == hints.end() ? TensorHint{field.key} : *found;
    tensors.push_back({field.key, JsonTensorReader(hint).read(field)});
  }
  return tensors;
}

/// Writes the part of `tensor` from `axis` inwards that starts at `position`, and moves past it.
void append_json_lists(std::string& out, const NamedTensor& named, int axis, int64_t& position) {
  const Tensor& tensor = named.tensor;
  if (axis < tensor.rank()) {
    out += '[';
    for (int64_t i = 0; i < tensor.dims()[axis]; ++i) {
      if (i > 0) out += ", ";
      append_json_lists(out, named, axis + 1, position);
    }
    out += ']';
    return;
  }
  const std::string text = format_element(tensor, position);
  if (!is_utf8(text)) {
    throw UserError(cat("the string at position ", position, " of the output ", quote(named.name),
                        " is not UTF-8, so JSON cannot hold it"),
                    "save as .npz if no string ends in a zero byte, or run the model from Python");
  }
  const bool bare = is_float(tensor.dtype()) ? std::isfinite(tensor.float_at(position))
                                             : tensor.dtype() <= DType::U64;
  out += bare ? text : json_string(text);
  ++position;
}

}  // namespace

std::vector<NamedTensor> read_json(std::string_view text, const std::string& path,
                                   std::span<const TensorHint> hints) {
  try {
    return tensors_in_json(text, hints);
  } catch (const UserError& error) {
    throw UserError(cat(quote(path), ": ", error.cause()), error.fix());
  }
}

std::string format_json(std::span<const NamedTensor> tensors) {
  std::string out = "{";
  for (const NamedTensor& named : tensors) {
    out += cat(out.size() > 1 ? "," : "", "\n  ", json_string(named.name), ": ");
    int64_t position = 0;
    append_json_lists(out, named, 0, position);
  }
  return out + "\n}\n";
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace tw
