#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>

#include "base/error.h"
#include "expr/index.h"
#include "expr/syntax.h"
#include "graph/directives.h"
#include "graph/text_form.h"
#include "graph/verify.h"

namespace tw {
namespace {

constexpr int kMaxNesting = 256;
constexpr int kMaxParsedDepth = 4096;

bool is_word_letter(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_';
}
bool starts_with_digit(std::string_view token) {
  return !token.empty() && token[0] >= '0' && token[0] <= '9';
}

/// Splits text into words, numbers, quoted strings and punctuation. `#` starts a comment.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { next(); }

  /// The token ahead, which is empty at the end.
  [[nodiscard]] std::string_view peek() const { return ahead_; }

  std::string_view next() {
    const std::string_view token = ahead_;
    skip_blanks();
    ahead_ = rest_.substr(0, token_length());
    rest_.remove_prefix(ahead_.size());
    return token;
  }

  bool accept(std::string_view token) {
    if (ahead_ != token) return false;
    next();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail_expecting(quote(token));
  }

  template <typename Number>
  Number number(int skipped = 0) {
    Number value{};
    const auto [end, error] =
        std::from_chars(ahead_.data() + skipped, ahead_.data() + ahead_.size(), value);
    if (error != std::errc() || end != ahead_.data() + ahead_.size()) fail_expecting("a number");
    next();
    return value;
  }

  /// The inverse of `quote`.
  std::string string() {
    if (ahead_.size() < 2 || ahead_.front() != '\'' || ahead_.back() != '\'')
      fail_expecting("a quoted string");
    const std::string_view text = next();
    std::string out;
    for (size_t i = 1; i + 1 < text.size(); ++i) {
      if (text[i] == '\\' && text[++i] == 'x' && i + 3 < text.size()) {
        uint8_t byte = 0;
        std::from_chars(&text[i + 1], &text[i + 3], byte, 16);
        out += static_cast<char>(byte);
        i += 2;
      } else {
        out += text[i];
      }
    }
    return out;
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw UserError(cat("line ", line_, " of the graph: ", cause), "correct the text");
  }
  [[noreturn]] void fail_expecting(const std::string& what) const {
    fail(cat("expected ", what, ", but found ", ahead_.empty() ? "the end" : quote(ahead_)));
  }

 private:
  void skip_blanks() {
    bool in_comment = false;
    for (; !rest_.empty(); rest_.remove_prefix(1)) {
      in_comment = rest_[0] == '#' || (in_comment && rest_[0] != '\n');
      if (!in_comment && std::isspace(static_cast<unsigned char>(rest_[0])) == 0) return;
      if (rest_[0] == '\n') ++line_;
    }
  }

  [[nodiscard]] size_t token_length() const {
    if (rest_.starts_with("==") || rest_.starts_with("<=")) return 2;
    size_t end = 1;
    if (rest_.starts_with('\'')) {
      while (end < rest_.size() && rest_[end] != '\'') end += rest_[end] == '\\' ? 2 : 1;
      return end + 1;
    }
    if (rest_.empty() || !is_word_letter(rest_[0])) return 1;
    const auto continues_number = [&] {
      const bool exponent_sign = rest_[end - 1] == 'e' && (rest_[end] == '+' || rest_[end] == '-');
      return starts_with_digit(rest_) && (rest_[end] == '.' || exponent_sign);
    };
    while (end < rest_.size() && (is_word_letter(rest_[end]) || continues_number())) ++end;
    return end;
  }

  std::string_view rest_;
  std::string_view ahead_;
  int line_ = 1;
};

/// What a graph and the graphs inside it share.
struct ParseContext {
  const StoredTensors& stored;
  std::map<std::pair<std::string, std::string>, std::shared_ptr<const Origin>> origins;
};

/// Reads one graph, up to a closing brace or the end.
class GraphParser {
 public:
  GraphParser(Tokens& tokens, ParseContext& context, int nesting)
      : tokens_(tokens), context_(context), nesting_(nesting) {}

  Graph parse() {
    while (!tokens_.peek().empty() && tokens_.peek() != "}") {
      if (tokens_.accept("output")) {
        std::string name = tokens_.string();
        tokens_.expect("=");
        graph_.add_output(std::move(name), value());
      } else {
        statement();
      }
    }
    return std::move(graph_);
  }

 private:
  /// Items with commas between.
  template <typename Item>
  auto several(Item item) -> std::vector<decltype(item())> {
    std::vector items = {item()};
    while (tokens_.accept(",")) items.push_back(item());
    return items;
  }

  template <typename Item>
  auto list(std::string_view open, std::string_view close, Item item)
      -> std::vector<decltype(item())> {
    tokens_.expect(open);
    if (tokens_.accept(close)) return {};
    auto items = several(item);
    tokens_.expect(close);
    return items;
  }

  Shape sizes() {
    return list("[", "]", [&] { return expression(); });
  }

  ValueId value() {
    tokens_.expect("$");
    const int name = tokens_.number<int>();
    if (!values_.contains(name)) tokens_.fail(cat('$', name, " is not defined"));
    return values_[name];
  }

  std::vector<ValueId> inputs() {
    return list("(", ")", [&] { return value(); });
  }

  DType dtype() {
    const std::optional<DType> named = dtype_named(tokens_.peek());
    if (!named) tokens_.fail_expecting("a type");
    tokens_.next();
    return *named;
  }

  void statement() {
    std::vector<int> names;
    std::vector<TensorType> types;
    while (tokens_.accept("$")) {
      names.push_back(tokens_.number<int>());
      tokens_.expect(":");
      types.push_back({dtype(), sizes()});
      if (tokens_.accept("=")) break;
      tokens_.expect(",");
    }
    Node node = operation(types);
    if (tokens_.accept("defines")) node.defines = several([&] { return primary(); });
    if (tokens_.accept("from")) node.origins = several([&] { return origin(); });
    if (const auto* compute = node.as<Compute>()) {
      if (compute->body.dtype() != types[0].dtype)
        tokens_.fail(cat("the body has type ", compute->body.dtype()));
      graph_.add_compute(types[0].shape, *compute, node.origins);
    } else {
      graph_.add(std::move(node), std::move(types));
    }
    for (size_t i = 0; i < names.size(); ++i) values_[names[i]] = graph_.nodes().back().outputs[i];
  }

  std::shared_ptr<const Origin> origin() {
    const std::string op = tokens_.string();
    const std::string name = tokens_.string();
    std::shared_ptr<const Origin>& known = context_.origins[{op, name}];
    if (!known) known = std::make_shared<const Origin>(Origin{name, op});
    return known;
  }

  Node operation(const std::vector<TensorType>& types) {
    if (tokens_.accept("call")) return call();
    if (tokens_.accept("require")) return {Require{expression(), tokens_.string()}};
    if (tokens_.accept("read_size")) return {ReadSize{}, inputs()};
    if (tokens_.accept("loop")) {
      std::vector<ValueId> operands = inputs();
      tokens_.expect("carries");
      const int carried = tokens_.number<int>();
      return {Loop{block(), carried}, std::move(operands)};
    }
    if (tokens_.accept("branch")) {
      std::vector<ValueId> operands = inputs();
      std::shared_ptr<const Graph> if_true = block();
      tokens_.expect("else");
      return {Branch{std::move(if_true), block()}, std::move(operands)};
    }
    if (types.size() != 1)
      tokens_.fail_expecting(cat("an operation with ", types.size(), " results"));
    if (tokens_.accept("input")) return {Input{tokens_.string()}};
    if (tokens_.accept("constant")) return {Constant{tensor(types[0])}};
    return {compute(types[0].shape)};
  }

  Node call() {
    LibraryCall call{tokens_.string()};
    std::vector<ValueId> operands = inputs();
    call.ints = list("[", "]", [&] { return literal(DType::I64).as_int(); });
    call.floats = list("[", "]", [&] { return literal(DType::F64).as_float(); });
    call.strings = list("[", "]", [&] { return tokens_.string(); });
    return {std::move(call), std::move(operands)};
  }

  std::shared_ptr<const Graph> block() {
    if (nesting_ >= kMaxNesting) tokens_.fail("graphs are nested too deeply");
    tokens_.expect("{");
    Graph body = GraphParser(tokens_, context_, nesting_ + 1).parse();
    tokens_.expect("}");
    return std::make_shared<const Graph>(std::move(body));
  }

  Tensor tensor(const TensorType& type) {
    const std::optional<Dims> dims = static_dims(type.shape);
    if (dims && context_.stored && tokens_.accept("@"))
      return context_.stored(tokens_.number<int64_t>(), type.dtype, *dims);
    const DType stored = type.dtype <= DType::F64 ? type.dtype : DType::I64;
    const std::vector<Scalar> elements = list("{", "}", [&] { return literal(stored); });
    if (!dims ||
        element_count(*dims) * byte_size(type.dtype) != std::ssize(elements) * byte_size(stored)) {
      tokens_.fail(cat(elements.size(), " numbers do not make a ", type));
    }
    Tensor result(type.dtype, *dims);
    for (size_t i = 0; i < elements.size(); ++i)
      store_scalar(stored, elements[i], result.data() + i * byte_size(stored));
    return result;
  }

  Scalar literal(DType to) {
    if (to == DType::Bool) return cast(to, primary()).value();
    const bool negative = tokens_.accept("-");
    if (is_float(to))
      return Scalar::of_float(round_to(to, (negative ? -1 : 1) * tokens_.number<double>()));
    const auto magnitude = tokens_.number<uint64_t>();
    return Scalar::of_int(wrap_to(to, static_cast<int64_t>(negative ? -magnitude : magnitude)));
  }

  Compute compute(const Shape& shape) {
    Compute result{.reducer = one_of<Reducer>(kReducerNames, "an operation")};
    if (result.reducer != Reducer::None) result.reduce_extents = sizes();
    extents_ = shape;
    extents_.insert(extents_.end(), result.reduce_extents.begin(), result.reduce_extents.end());
    result.body = expression();
    extents_.clear();
    Directives directives;
    while (tokens_.accept("schedule")) directives.schedules.push_back(schedule());
    if (!directives.schedules.empty())
      result.directives = std::make_shared<const Directives>(std::move(directives));
    return result;
  }

  template <typename Enum>
  Enum one_of(std::span<const std::string_view> names, const std::string& what) {
    const auto name = std::ranges::find(names, tokens_.peek());
    if (name == names.end()) tokens_.fail_expecting(what);
    tokens_.next();
    return static_cast<Enum>(name - names.begin());
  }

  UserSchedule schedule() {
    const auto place = [&] {
      return SourcePlace{tokens_.string(), tokens_.string(), tokens_.string()};
    };
    const auto step = [&] {
      return Directive{one_of<Directive::Kind>(kDirectiveNames, "a directive"),
                       list("[", "]", [&] { return tokens_.number<int>(); }),
                       tokens_.number<int64_t>(),
                       list("[", "]", [&] { return tokens_.number<uint64_t>(); }), place()};
    };
    UserSchedule result{one_of<ScheduleTarget>(kScheduleTargetNames, "a target")};
    result.loop_names = list("[", "]", [&] { return tokens_.string(); });
    result.place = place();
    result.steps = list("{", "}", step);
    return result;
  }

  /// An expression whose operators all bind at least as tightly as `level`.
  Expr expression(int level = 0) {
    Expr left = primary();
    for (;;) {
      const auto* infix =
          std::ranges::find(kInfixOperators, tokens_.peek(), &InfixOperator::spelling);
      if (left.depth() > kMaxParsedDepth) tokens_.fail("an expression is too deep");
      if (infix == kInfixOperators.end() || infix->level < level) return left;
      tokens_.next();
      left = binary(infix->op, left, expression(infix->level + 1));
    }
  }

  Expr primary() {
    if (++nesting_ > kMaxNesting) tokens_.fail("an expression is nested too deeply");
    const Expr result = primary_at_depth();
    --nesting_;
    return result;
  }

  Expr primary_at_depth() {
    const std::string_view token = tokens_.peek();
    if (tokens_.accept("-")) return -primary();
    if (tokens_.accept("~")) return ~primary();
    if (tokens_.accept("(")) return parenthesized();
    if (token == "$") {
      const ValueId tensor = value();
      return load(tensor, graph_.type(tensor).dtype, sizes());
    }
    if (token.starts_with('\'')) return symbol(tokens_.string());
    if (token == "true" || token == "false") return boolean(tokens_.next() == "true");
    if (starts_with_digit(token) || token == "inf" || token == "nan") {
      const bool whole = token.find_first_of(".en") == std::string_view::npos;
      return whole ? Expr(tokens_.number<uint64_t>()) : Expr(tokens_.number<double>());
    }
    if (is_plain_symbol_name(token)) {
      tokens_.next();
      return tokens_.accept("(") ? function(token) : symbol(token);
    }
    if (!token.starts_with('i') && !token.starts_with('t')) tokens_.fail_expecting("an expression");
    const auto number = tokens_.number<size_t>(1);
    if (token[0] == 'i' && number < extents_.size())
      return var(static_cast<int>(number), extents_[number]);
    if (token[0] == 't' && tokens_.accept("=")) return binding(number);
    if (token[0] == 'i' || !bound_.contains(number)) tokens_.fail(cat(token, " is not defined"));
    return bound_[number];
  }

  Expr binding(size_t name) {
    const Expr bound = expression();
    return bound_[name] = bound;
  }

  Expr parenthesized() {
    Expr last = expression();
    while (tokens_.accept(";")) last = expression();
    tokens_.expect(")");
    return last;
  }

  /// A call, after its opening parenthesis.
  Expr function(std::string_view name) {
    const std::optional<DType> cast_to = dtype_named(name);
    const Op op = cast_to ? Op::Cast : op_named(name).value_or(Op::Const);
    const bool checks = op == Op::CheckedIndex || op == Op::CheckedDivisor;
    const DType to = op == Op::Bitcast ? dtype() : cast_to.value_or(DType::Index);
    const std::string blamed = checks ? tokens_.string() : "";
    if (checks || op == Op::Bitcast) tokens_.expect(",");
    const std::vector<Expr> args = several([&] { return expression(); });
    tokens_.expect(")");

    const size_t count = args.size();
    const bool opaque = to > DType::F64 && to != DType::Index;
    if (op == Op::Cast && count == 1)
      return opaque && args[0].is_const() ? Expr(to, args[0].value()) : cast(to, args[0]);
    if (op == Op::Bitcast && count == 1) return bitcast(to, args[0]);
    if (is_unary(op) && count == 1) return unary(op, args[0]);
    if (is_binary(op) && count == 2) return binary(op, args[0], args[1]);
    if (op == Op::Fma && count == 3) return fma(args[0], args[1], args[2]);
    if (op == Op::Select && count == 3) return select(args[0], args[1], args[2]);
    if (op == Op::Guard && count == 3) return guard(args[0], args[1], args[2]);
    if (op == Op::CheckedIndex && count == 4)
      return checked_index(args[0], args[1], args[2], args[3], blamed);
    if (op == Op::CheckedDivisor && count == 2) return checked_divisor(args[0], args[1], blamed);
    tokens_.fail(cat("there is no function ", quote(name), " of ", count, " operands"));
  }

  Tokens& tokens_;
  ParseContext& context_;
  int nesting_;
  Graph graph_;
  std::map<int, ValueId> values_;
  Shape extents_;  ///< Of the variables of the Compute being read.
  std::map<size_t, Expr> bound_;
};

}  // namespace

Graph parse_graph(std::string_view text, const StoredTensors& stored) {
  Tokens tokens(text);
  ParseContext context{stored};
  try {
    Graph graph = GraphParser(tokens, context, 0).parse();
    if (!tokens.peek().empty()) tokens.fail_expecting("a node");
    verify(graph);
    return graph;
  } catch (const InternalError& error) {
    // Building expressions and verifying check types; here a mismatch is the text's fault.
    tokens.fail(error.what());
  }
}

}  // namespace tw
