#include "backends/cpu/codegen/link.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/error.h"

namespace tw {
namespace {

using namespace std::string_view_literals;

// A stub jumps to the address that follows it.
constexpr std::string_view kX86Stub = "\xff\x25\x02\0\0\0\xcc\xcc"sv;  // jmp [rip + 2]
constexpr std::string_view kArmStub = "\x50\0\0\x58\0\x02\x1f\xd6"sv;  // ldr x16, .+8; br x16
constexpr size_t kSectionAlignment = 64;

class ObjectFile {
 public:
  explicit ObjectFile(std::string_view bytes) : bytes_(bytes) {
    Elf64_Ehdr header;
    std::memcpy(&header, bytes.data(), sizeof header);
    is_arm = header.e_machine == EM_AARCH64;
    sections = table<Elf64_Shdr>(
        {.sh_offset = header.e_shoff, .sh_size = header.e_shnum * sizeof(Elf64_Shdr)});
    const auto found = std::ranges::find(sections, Elf64_Word{SHT_SYMTAB}, &Elf64_Shdr::sh_type);
    TW_ASSERT(found != sections.end());
    symbols = table<Elf64_Sym>(*found);
    symbol_names_ = content(sections[found->sh_link]).data();
    section_names_ = content(sections[header.e_shstrndx]).data();
  }

  [[nodiscard]] std::string_view content(const Elf64_Shdr& section) const {
    return bytes_.substr(section.sh_offset, section.sh_size);
  }
  template <typename Entry>
  [[nodiscard]] std::vector<Entry> table(const Elf64_Shdr& section) const {
    std::vector<Entry> entries(section.sh_size / sizeof(Entry));
    std::ranges::copy(content(section), reinterpret_cast<char*>(entries.data()));
    return entries;
  }
  [[nodiscard]] std::string name(const Elf64_Sym& symbol) const {
    return symbol_names_ + symbol.st_name;
  }
  /// Kernels never throw, so their unwinding tables stay behind.
  [[nodiscard]] bool is_needed(const Elf64_Shdr& section) const {
    return (section.sh_flags & SHF_ALLOC) != 0 && section_names_ + section.sh_name != ".eh_frame"sv;
  }

  bool is_arm = false;
  std::vector<Elf64_Shdr> sections;
  std::vector<Elf64_Sym> symbols;

 private:
  std::string_view bytes_;
  const char* symbol_names_ = nullptr;
  const char* section_names_ = nullptr;
};

/// `value` as a signed field of `width` bits.
uint32_t signed_field(int64_t value, int width) {
  const int64_t half = int64_t{1} << (width - 1);
  TW_ASSERT(value >= -half && value < half, "the code is too large to link");
  return static_cast<uint32_t>(value & (2 * half - 1));
}

/// The bits to set in the word at `place`, for it to refer to `target`.
uint32_t relocation_bits(uint32_t type, int64_t place, int64_t target) {
  const auto within_page = [&](int scale) {
    return static_cast<uint32_t>(target & 0xfff) >> scale << 10;
  };
  // The two architectures number their relocations apart.
  switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_AARCH64_PREL32: return signed_field(target - place, 32);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: return signed_field((target - place) >> 2, 26);
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const uint32_t pages = signed_field((target >> 12) - (place >> 12), 21);
      return (pages & 3) << 29 | (pages >> 2) << 5;
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return within_page(0);
    case R_AARCH64_LDST16_ABS_LO12_NC: return within_page(1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return within_page(2);
    case R_AARCH64_LDST64_ABS_LO12_NC: return within_page(3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return within_page(4);
    default: TW_UNREACHABLE("relocation type ", type);
  }
}

class KernelLinker {
 public:
  explicit KernelLinker(MachineCode& code) : code_(code) {}

  void add(const ObjectFile& object) {
    starts_.assign(object.sections.size(), -1);
    for (size_t i = 0; i < starts_.size(); ++i) {
      const Elf64_Shdr& section = object.sections[i];
      if (!object.is_needed(section)) continue;
      TW_ASSERT(section.sh_type == SHT_PROGBITS && (section.sh_flags & SHF_WRITE) == 0);
      starts_[i] = place(object.content(section), section.sh_addralign);
    }
    for (const Elf64_Shdr& section : object.sections) {
      if (section.sh_type != SHT_RELA || starts_[section.sh_info] < 0) continue;
      for (const Elf64_Rela& relocation : object.table<Elf64_Rela>(section))
        relocate(object, relocation, starts_[section.sh_info]);
    }
    const auto entry =
        std::ranges::find(object.symbols, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), &Elf64_Sym::st_info);
    TW_ASSERT(entry != object.symbols.end());
    code_.entries.push_back(offset_of(object, *entry));
  }

 private:
  /// Pads both ends, so that no two kernels share a cache line.
  int64_t place(std::string_view bytes, size_t alignment) {
    std::string& image = code_.image;
    const auto pad = [&](size_t unit) { image.resize((image.size() + unit - 1) / unit * unit); };
    pad(std::max(alignment, kSectionAlignment));
    const int64_t start = std::ssize(image);
    image += bytes;
    pad(kSectionAlignment);
    return start;
  }

  int64_t offset_of(const ObjectFile& object, const Elf64_Sym& symbol) {
    if (symbol.st_shndx != SHN_UNDEF) {
      TW_ASSERT(symbol.st_shndx < starts_.size() && starts_[symbol.st_shndx] >= 0);
      return starts_[symbol.st_shndx] + static_cast<int64_t>(symbol.st_value);
    }
    const auto [stub, added] = stubs_.try_emplace(object.name(symbol));
    if (added) {
      const std::string_view jump = object.is_arm ? kArmStub : kX86Stub;
      stub->second = place(cat(jump, std::string(sizeof(void*), '\0')), 1);
      code_.imports.push_back({stub->first, stub->second + std::ssize(jump)});
    }
    return stub->second;
  }

  void relocate(const ObjectFile& object, const Elf64_Rela& relocation, int64_t section_start) {
    const int64_t target =
        offset_of(object, object.symbols[ELF64_R_SYM(relocation.r_info)]) + relocation.r_addend;
    const int64_t at = section_start + static_cast<int64_t>(relocation.r_offset);
    uint32_t word = 0;
    std::memcpy(&word, &code_.image[at], sizeof word);
    word |= relocation_bits(ELF64_R_TYPE(relocation.r_info), at, target);
    std::memcpy(&code_.image[at], &word, sizeof word);
  }

  MachineCode& code_;
  std::map<std::string, int64_t> stubs_;
  std::vector<int64_t> starts_;  ///< In the image, of the current object's sections.
};

}  // namespace

MachineCode link_kernels(std::span<const std::string_view> objects, const std::string& target) {
  MachineCode code{target};
  KernelLinker linker(code);
  for (const std::string_view object : objects) linker.add(ObjectFile(object));
  return code;
}

}  // namespace tw
