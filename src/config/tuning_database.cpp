#include "config/tuning_database.h"

#include <sqlite3.h>

#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <memory>

#include "base/error.h"
#include "base/function_ref.h"

namespace tw {
namespace {

constexpr int kApplicationId = 0x54575444;  // "TWTD"
constexpr int kSchemaVersion = 1;
constexpr std::string_view kSchema =
    "CREATE TABLE picks (compiler TEXT NOT NULL, machine TEXT NOT NULL, kernel TEXT NOT NULL, "
    "choice TEXT NOT NULL, value INTEGER NOT NULL, PRIMARY KEY (compiler, machine, kernel, "
    "choice))";
constexpr const char* kUseAnother = "move it away, or name another file with --tuning-db";

/// An open database. Closing it rolls back whatever was not committed.
class Connection {
 public:
  using Row = sqlite3_stmt*;

  Connection(std::string path, int flags) : path_(std::move(path)) {
    // For another process's lock. A guess.
    constexpr int kLongestWaitMs = 20'000;
    std::error_code error;
    // Opening a pipe would wait for ever.
    if (std::filesystem::exists(path_, error) && !std::filesystem::is_regular_file(path_, error))
      refuse("is not a file", "give --tuning-db the name of a file, such as tuning.db");
    sqlite3* handle = nullptr;
    // SQLite gives a meaning to relative names such as `:memory:` and `file:x`.
    const int status =
        sqlite3_open_v2(std::filesystem::absolute(path_, error).c_str(), &handle, flags, nullptr);
    handle_.reset(handle);
    check(status);
    sqlite3_busy_timeout(handle, kLongestWaitMs);
  }

  /// Runs one statement, with `texts` for its parameters, and shows `visit` each row.
  void run(
      std::string_view sql, std::initializer_list<std::string_view> texts = {},
      FunctionRef<void(Row)> visit = [](Row) {}) const {
    Row prepared = nullptr;
    check(sqlite3_prepare_v2(handle_.get(), sql.data(), static_cast<int>(sql.size()), &prepared,
                             nullptr));
    const std::unique_ptr<sqlite3_stmt, int (*)(Row)> statement(prepared, sqlite3_finalize);
    int position = 0;
    for (const std::string_view text : texts) {
      check(sqlite3_bind_text(prepared, ++position, text.data(), static_cast<int>(text.size()),
                              SQLITE_STATIC));
    }
    int status = 0;
    while ((status = sqlite3_step(prepared)) == SQLITE_ROW) visit(prepared);
    check(status);
  }

  [[nodiscard]] static std::string text_at(Row row, int column) {
    const unsigned char* const text = sqlite3_column_text(row, column);
    return text == nullptr ? "" : reinterpret_cast<const char*>(text);
  }

  /// Whether the file has our table already. Throws unless it has, or is blank.
  [[nodiscard]] bool has_schema() const {
    const int64_t owner = number("PRAGMA application_id");
    const int64_t version = number("PRAGMA user_version");
    if (owner == 0 && version == 0 && is_blank()) return false;
    if (owner != kApplicationId) refuse("is not a tuning database", kUseAnother);
    if (version != kSchemaVersion) {
      refuse(
          cat("has format ", version, ", and this Tilewright knows only format ", kSchemaVersion),
          "upgrade Tilewright, or name another file with --tuning-db");
    }
    return true;
  }

  void require_intact() const {
    run("PRAGMA quick_check(1)", {}, [&](Row row) {
      if (text_at(row, 0) != "ok") refuse("is damaged", kUseAnother);
    });
  }

 private:
  /// SQLite takes a file of one byte for an empty one, so the size is asked too.
  [[nodiscard]] bool is_blank() const {
    std::error_code error;
    return std::filesystem::file_size(path_, error) == 0;
  }

  [[nodiscard]] int64_t number(std::string_view sql) const {
    int64_t value = 0;
    run(sql, {}, [&](Row row) { value = sqlite3_column_int64(row, 0); });
    return value;
  }

  void check(int status) const {
    if (status == SQLITE_OK || status == SQLITE_DONE) return;
    const std::string detail = sqlite3_errstr(status);
    switch (status) {
      case SQLITE_NOTADB: refuse("is not a tuning database", kUseAnother);
      case SQLITE_CORRUPT:
      case SQLITE_CONSTRAINT:
      case SQLITE_ERROR: refuse("is damaged", kUseAnother);
      case SQLITE_BUSY: refuse("stays locked", "end the program that has it open, and try again");
      default:
        refuse(cat("cannot be used: ", detail),
               "check its permissions and the disk, or name another file with --tuning-db");
    }
  }

  [[noreturn]] void refuse(const std::string& cause, const std::string& fix) const {
    throw UserError(cat("the tuning file ", quote(path_), ' ', cause), fix);
  }

  std::string path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_{nullptr, sqlite3_close};
};

std::string tuning_variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_absent(const std::string& path) {
  std::error_code error;
  return std::filesystem::status(path, error).type() == std::filesystem::file_type::not_found;
}

}  // namespace

std::string tuning_database_path(const std::string& setting) {
  const std::string named = setting.empty() ? tuning_variable("TILEWRIGHT_TUNING_DB") : setting;
  if (!named.empty()) return named == "off" ? "" : named;
  if (const std::string data = tuning_variable("XDG_DATA_HOME"); data.starts_with('/'))
    return data + "/tilewright/tuning.db";
  const std::string home = tuning_variable("HOME");
  return home.empty() ? "" : home + "/.local/share/tilewright/tuning.db";
}

TunedPicks read_tuning_database(const std::string& path) {
  TunedPicks tuned;
  if (is_absent(path)) return tuned;
  // Writing is for rolling back what a killed writer left. A protected file opens for reading.
  const Connection database(path, SQLITE_OPEN_READWRITE);
  database.run("BEGIN");
  if (!database.has_schema()) return tuned;
  database.run("SELECT machine, kernel, choice, value FROM picks WHERE compiler = ?",
               {TILEWRIGHT_VERSION}, [&](Connection::Row row) {
                 const auto text = [&](int column) { return Connection::text_at(row, column); };
                 tuned[text(0)][text(1)][text(2)] = sqlite3_column_int64(row, 3);
               });
  return tuned;
}

void write_tuning_database(const std::string& path, const std::string& machine,
                           const PicksByKernel& picks) {
  std::error_code reported_on_opening;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path(),
                                      reported_on_opening);
  const Connection database(path, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE);
  database.run("BEGIN IMMEDIATE");
  if (database.has_schema()) {
    database.require_intact();
    database.run("SELECT compiler, machine, kernel, choice, value FROM picks LIMIT 1");
  } else {
    database.run(kSchema);
    database.run(cat("PRAGMA application_id = ", kApplicationId));
  }
  // Being a write, this also shows up a protected file when there are no picks yet.
  database.run(cat("PRAGMA user_version = ", kSchemaVersion));
  for (const auto& [kernel, values] : picks) {
    database.run("DELETE FROM picks WHERE compiler = ? AND machine = ? AND kernel = ?",
                 {TILEWRIGHT_VERSION, machine, kernel});
    for (const auto& [choice, value] : values) {
      database.run("INSERT INTO picks VALUES (?, ?, ?, ?, ?)",
                   {TILEWRIGHT_VERSION, machine, kernel, choice, cat(value)});
    }
  }
  database.run("COMMIT");
}

void apply_tuning_database(ModelOptions& options) {
  const std::string path = tuning_database_path(options.tuning_db);
  if (path.empty()) return;
  if (!options.tuning_db.empty() && is_absent(path))
    options.notice(cat("compiling untuned, since there is no tuning file ", quote(path)));
  try {
    options.compile.tuned = read_tuning_database(path);
  } catch (const UserError& error) {
    options.notice(cat("compiling untuned, since ", error.cause(), "; ", error.fix()));
  }
}

}  // namespace tw
