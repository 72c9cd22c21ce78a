#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace tw {

// A page that is read through a mapping stays in this process's memory. One that is read through
// the file does not, so the files behind mappings are kept open and can be found by address.

/// Maps a whole file read-only. Null, with errno set, if that fails.
[[nodiscard]] std::shared_ptr<const void> map_read_only(int descriptor, int64_t bytes);

// These put equal bytes under a whole mapping, at its address, while other threads read it. The
// first takes them from another file, and the second from a copy in memory. They throw UserError.
void move_mapping_to_file(const void* start, int64_t bytes, int descriptor);
void move_mapping_to_memory(const void* start, int64_t bytes);

[[nodiscard]] bool is_in_mapped_file(const std::byte* address);

/// Keeps a read of these mapped bytes from bringing in much around it. Linux may otherwise map 2 MB
/// at a touch, so that parsing a model would make half of its weights resident.
void map_in_small_pieces(const void* start, int64_t bytes);

/// Gives up the resident pages of all mapped files. They come back when they are read.
void drop_mapped_pages();
/// The same for the one file that `address` lies in, if any.
void drop_mapped_pages(const std::byte* address);

/// Copies bytes, through their file if they lie in one. Throws UserError if that cannot be read.
void copy_without_mapping(const std::byte* from, int64_t bytes, std::byte* to);

/// Reads exactly so many bytes, or throws UserError.
void read_at(int descriptor, int64_t offset, int64_t bytes, std::byte* to);

}  // namespace tw
