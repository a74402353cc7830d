#include "npz.h"

#include <zip.h>

#include <array>
#include <deque>
#include <memory>

#include "npy.h"
#include "support/error.h"

namespace fusile::cli {
namespace {

using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;
using Buffer = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;

constexpr std::string_view kExtension = ".npy";
constexpr zip_uint64_t kMaxDeflateRatio = 1032;
constexpr zip_uint16_t kFirstDate = 0x21;  // 1980-01-01.

Buffer buffer_of(std::string_view bytes) {
  Buffer buffer(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (!buffer) throw std::bad_alloc();
  return buffer;
}

/// Null if the buffer holds none.
Archive open_archive(const Buffer& buffer, int flags) {
  Archive archive(zip_open_from_source(buffer.get(), flags, nullptr), zip_discard);
  if (archive) zip_source_keep(buffer.get());
  return archive;
}

std::string read_member(zip_t* archive, const zip_stat_t& entry) {
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!file) fail("it cannot be read: {}", zip_strerror(archive));
  std::string contents;
  contents.reserve(entry.size);
  std::array<char, 1 << 16> block{};
  // The library compares the checksum once a read finds the end.
  while (const zip_int64_t count = zip_fread(file.get(), block.data(), block.size())) {
    if (count < 0) fail("it is damaged: {}", zip_file_strerror(file.get()));
    if (contents.size() + count > entry.size) fail("it is damaged: it is longer than it claims");
    contents.append(block.data(), count);
  }
  return contents;
}

}  // namespace

NamedArrays decode_npz(std::string_view bytes) {
  const Buffer buffer = buffer_of(bytes);
  const Archive archive = open_archive(buffer, ZIP_RDONLY);
  if (!archive || bytes.empty()) fail("this is not a .npy or .npz file, or it is cut short or damaged");
  NamedArrays arrays;
  // For all members together, since they may overlap.
  zip_uint64_t room = bytes.size() * kMaxDeflateRatio;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &entry) != 0) fail("{}", zip_strerror(archive.get()));
    std::string_view name = entry.name;
    if (name.ends_with(kExtension)) name.remove_suffix(kExtension.size());
    try {
      if (entry.size > room) fail("it claims an impossible size");
      room -= entry.size;
      if (!arrays.emplace(name, decode_npy(read_member(archive.get(), entry))).second) fail("the name appears twice");
    } catch (const Error& error) {
      fail("\"{}\": {}", name, error.what());
    }
  }
  return arrays;
}

std::string encode_npz(const NamedArrays& arrays) {
  // The library would write nothing, and NumPy needs the record that ends an archive.
  if (arrays.empty()) return "PK\5\6" + std::string(18, '\0');
  const Buffer buffer = buffer_of({});
  Archive archive = open_archive(buffer, ZIP_TRUNCATE);
  if (!archive) throw std::bad_alloc();
  const auto require = [&](bool succeeded) {
    if (!succeeded) fail("cannot make a .npz file: {}", zip_strerror(archive.get()));
  };
  std::deque<std::string> members;
  for (const auto& [name, array] : arrays) {
    const std::string path = name + std::string(kExtension);
    if (path.size() > UINT16_MAX) fail("a name of {} bytes is too long for a .npz file", name.size());
    Buffer member = buffer_of(members.emplace_back(encode_npy(array)));
    const zip_int64_t index = zip_file_add(archive.get(), path.c_str(), member.get(), ZIP_FL_ENC_GUESS);
    require(index >= 0);
    std::ignore = member.release();
    require(zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0);
    require(zip_file_set_dostime(archive.get(), index, 0, kFirstDate, 0) == 0);
  }
  require(zip_close(archive.get()) == 0);
  std::ignore = archive.release();
  members.clear();

  zip_stat_t whole;
  if (zip_source_stat(buffer.get(), &whole) != 0 || zip_source_open(buffer.get()) != 0) throw std::bad_alloc();
  std::string bytes(whole.size, '\0');
  if (zip_source_read(buffer.get(), bytes.data(), bytes.size()) != std::ssize(bytes)) throw std::bad_alloc();
  return bytes;
}

}  // namespace fusile::cli
