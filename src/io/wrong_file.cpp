#include "io/wrong_file.h"

#include <algorithm>

#include "base/error.h"
#include "io/encoding.h"

namespace tw {
namespace {

/// How much of a file's start is looked at to tell its kind. A guess.
constexpr size_t kSniffedBytes = 1024;

bool is_compressed(std::string_view bytes) {
  using namespace std::string_view_literals;
  return bytes.starts_with("\x1f\x8b\x08") || bytes.starts_with("\xfd\x37zXZ\0"sv) ||
         bytes.starts_with("\x28\xb5\x2f\xfd") ||
         (bytes.starts_with("BZh") && bytes.size() > 10 && bytes.substr(4, 6) == "1AY&SY");
}

}  // namespace

void refuse_stand_ins(const MappedFile& file) {
  const std::string name = quote(file.path);
  const std::string start = lowered(trimmed(decode_text(file.bytes.substr(0, kSniffedBytes))));
  if (start.empty() && file.bytes.size() <= kSniffedBytes) {
    throw UserError(cat(name, " is empty"), "save or download it again");
  }
  if (start.starts_with("version https://git-lfs.")) {
    throw UserError(cat(name, " is a Git LFS pointer, not the file that it stands for"),
                    "run `git lfs pull` in its repository");
  }
  for (const std::string_view tag : {"<!doctype", "<html", "<head", "<body", "<?xml"}) {
    if (start.starts_with(tag)) {
      throw UserError(cat(name, " is a web page, so the download probably failed"),
                      "download it again, from the link to the raw file");
    }
  }
  if (is_compressed(file.bytes)) {
    throw UserError(cat(name, " is a compressed archive"), "unpack it first");
  }
}

bool looks_like_text(std::string_view bytes) {
  return std::ranges::none_of(decode_text(bytes.substr(0, kSniffedBytes)), [](unsigned char byte) {
    return byte < 0x20 && byte != '\t' && byte != '\n' && byte != '\r' && byte != '\x1a';
  });
}

}  // namespace tw
