"""Make a shared library's references to Python's symbols weak, in place.

The extension module is also ONNX Runtime's provider, so that a wheel holds one compiler and a
process one pool of workers. With weak references a program that has no Python can load it too.
No linker has an option for this, and objcopy leaves dynamic symbols alone.
"""

import struct
import sys
from pathlib import Path

SECTION = struct.Struct("<IIQQQQIIQQ")  # Elf64_Shdr
SYMBOL = struct.Struct("<IBBHQQ")  # Elf64_Sym
SHT_DYNSYM, SHN_UNDEF, STB_WEAK = 11, 0, 2


def weaken(image: bytearray) -> None:
    if not image.startswith(b"\x7fELF\x02\x01"):
        sys.exit("error: the module is not a little-endian 64-bit ELF file")
    [table] = struct.unpack_from("<Q", image, 0x28)  # e_shoff
    [count] = struct.unpack_from("<H", image, 0x3C)  # e_shnum
    sections = [SECTION.unpack_from(image, table + i * SECTION.size) for i in range(count)]
    [(start, size, link)] = [section[4:7] for section in sections if section[1] == SHT_DYNSYM]
    names = sections[link][4]
    for place in range(start, start + size, SYMBOL.size):
        name, info, _, section, _, _ = SYMBOL.unpack_from(image, place)
        if section == SHN_UNDEF and image.startswith((b"Py", b"_Py"), names + name):
            image[place + 4] = STB_WEAK << 4 | info & 0xF


if __name__ == "__main__":
    library = Path(sys.argv[1])
    content = bytearray(library.read_bytes())
    weaken(content)
    library.write_bytes(content)
