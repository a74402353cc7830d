#include "zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <initializer_list>

#include "bytes.h"

namespace fusile::cli {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryHeader = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kZip64End = "PK\6\6";
constexpr std::string_view kZip64Locator = "PK\6\7";
constexpr std::size_t kEndBytes = 22;
constexpr std::size_t kZip64LocatorBytes = 20;

constexpr std::uint64_t kSeeZip64 = 0xffffffff;  // In place of a size or an offset that the ZIP64 field holds.
constexpr std::uint64_t kZip64FieldId = 1;
constexpr std::uint64_t kZip64Version = 45;
constexpr std::uint64_t kEncryptedFlag = 1;
constexpr std::uint64_t kUtf8Flag = 1 << 11;
constexpr std::uint64_t kStored = 0;
constexpr std::uint64_t kDeflated = 8;
constexpr std::uint64_t kMaxDeflateRatio = 1032;

/// What the central directory says of a member.
struct Entry {
  std::string_view name;
  std::uint64_t flags = 0;
  std::uint64_t method = 0;
  std::uint64_t checksum = 0;
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
  std::uint64_t offset = 0;
};

std::uint64_t checksum_of(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void expect(ByteReader& reader, std::string_view signature) {
  if (reader.bytes(signature.size()) != signature) refuse("the archive is damaged");
}

struct Directory {
  std::uint64_t entries = 0;
  std::uint64_t offset = 0;
};

Directory find_directory(std::string_view archive) {
  const std::size_t end =
      archive.size() < kEndBytes ? std::string_view::npos : archive.rfind(kEnd, archive.size() - kEndBytes);
  if (end == std::string_view::npos) refuse("this is not a .npy or .npz file, or it is cut short");

  const bool is_zip64 =
      end >= kZip64LocatorBytes && archive.substr(end - kZip64LocatorBytes).starts_with(kZip64Locator);
  if (!is_zip64) {
    return {.entries = ByteReader(archive, end + 10).integer(2), .offset = ByteReader(archive, end + 16).integer(4)};
  }
  ByteReader record(archive, ByteReader(archive, end - kZip64LocatorBytes + 8).integer(8));
  expect(record, kZip64End);
  return {.entries = ByteReader(record.rest(), 28).integer(8), .offset = ByteReader(record.rest(), 44).integer(8)};
}

void read_zip64_field(ByteReader extras, Entry& entry) {
  while (extras.rest().size() >= 4) {
    const std::uint64_t id = extras.integer(2);
    ByteReader field(extras.bytes(extras.integer(2)));
    if (id != kZip64FieldId) continue;
    for (std::uint64_t* value : {&entry.size, &entry.stored_size, &entry.offset}) {
      if (*value == kSeeZip64) *value = field.integer(8);
    }
  }
}

Entry read_entry(ByteReader& directory) {
  Entry entry;
  expect(directory, kDirectoryHeader);
  directory.skip(4);  // Versions.
  entry.flags = directory.integer(2);
  entry.method = directory.integer(2);
  directory.skip(4);  // Time and date.
  entry.checksum = directory.integer(4);
  entry.stored_size = directory.integer(4);
  entry.size = directory.integer(4);
  const std::uint64_t name_bytes = directory.integer(2);
  const std::uint64_t extra_bytes = directory.integer(2);
  const std::uint64_t comment_bytes = directory.integer(2);
  directory.skip(8);  // Disk and attributes.
  entry.offset = directory.integer(4);
  entry.name = directory.bytes(name_bytes);
  read_zip64_field(ByteReader(directory.bytes(extra_bytes)), entry);
  directory.skip(comment_bytes);
  return entry;
}

std::string inflate_member(std::string_view deflated, const Entry& entry) {
  if (entry.size / kMaxDeflateRatio > deflated.size()) refuse("\"{}\" claims an impossible size", entry.name);
  std::string contents(entry.size, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) refuse("zlib could not start");
  stream.next_in = reinterpret_cast<const Bytef*>(deflated.data());
  stream.next_out = reinterpret_cast<Bytef*>(contents.data());
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<std::size_t>(deflated.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<std::size_t>(contents.size() - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  contents.resize(stream.total_out);
  inflateEnd(&stream);
  if (status != Z_STREAM_END) refuse("\"{}\" is damaged: it does not decompress", entry.name);
  return contents;
}

std::string read_contents(std::string_view archive, const Entry& entry) {
  if ((entry.flags & kEncryptedFlag) != 0) refuse("\"{}\" is encrypted", entry.name);
  if (entry.method != kStored && entry.method != kDeflated) {
    refuse("\"{}\" is compressed with method {}, and only deflate is supported", entry.name, entry.method);
  }
  ByteReader reader(archive, entry.offset);
  expect(reader, kLocalHeader);
  reader.skip(22);  // The directory has all of this, and alone has it right in a streamed archive.
  const std::uint64_t name_bytes = reader.integer(2);
  reader.skip(name_bytes + reader.integer(2));
  const std::string_view stored = reader.bytes(entry.stored_size);

  std::string contents = entry.method == kStored ? std::string(stored) : inflate_member(stored, entry);
  if (contents.size() != entry.size || checksum_of(contents) != entry.checksum) {
    refuse("\"{}\" is damaged: its checksum differs", entry.name);
  }
  return contents;
}

struct Field {
  std::uint64_t value;
  int width;
};

std::string encode_fields(std::initializer_list<Field> fields) {
  std::string bytes;
  for (const Field& field : fields) append_integer(bytes, field.value, field.width);
  return bytes;
}

}  // namespace

std::vector<ZipMember> decode_zip(std::string_view archive) {
  const Directory directory = find_directory(archive);
  ByteReader reader(archive, directory.offset);
  std::vector<ZipMember> members;
  for (std::uint64_t i = 0; i < directory.entries; ++i) {
    const Entry entry = read_entry(reader);
    members.push_back({std::string(entry.name), read_contents(archive, entry)});
  }
  return members;
}

// Always ZIP64, so that archives beyond 4 GiB take no path of their own.
std::string encode_zip(const std::vector<ZipMember>& members) {
  constexpr std::uint64_t kFirstDate = 0x21;  // 1980-01-01, so that equal results make equal files.
  std::string archive;
  std::string directory;
  for (const auto& [name, contents] : members) {
    if (name.size() > UINT16_MAX) refuse("a name of {} bytes is too long for a .npz file", name.size());
    const std::uint64_t size = contents.size();
    const std::uint64_t offset = archive.size();
    const std::string description =
        encode_fields({{kZip64Version, 2}, {kUtf8Flag, 2}, {kStored, 2}, {0, 2}, {kFirstDate, 2}}) +
        encode_fields({{checksum_of(contents), 4}, {kSeeZip64, 4}, {kSeeZip64, 4}, {name.size(), 2}});
    const std::string local_extra = encode_fields({{kZip64FieldId, 2}, {16, 2}, {size, 8}, {size, 8}});
    const std::string extra = encode_fields({{kZip64FieldId, 2}, {24, 2}, {size, 8}, {size, 8}, {offset, 8}});

    archive.append(kLocalHeader).append(description).append(encode_fields({{local_extra.size(), 2}}));
    archive.append(name).append(local_extra).append(contents);

    directory.append(kDirectoryHeader).append(encode_fields({{kZip64Version, 2}})).append(description);
    // No comment, the first disk and no attributes.
    directory.append(encode_fields({{extra.size(), 2}, {0, 2}, {0, 2}, {0, 6}, {kSeeZip64, 4}}));
    directory.append(name).append(extra);
  }

  const std::uint64_t count = members.size();
  const std::uint64_t start = archive.size();
  archive.append(directory).append(kZip64End);
  archive.append(encode_fields({{44, 8}, {kZip64Version, 2}, {kZip64Version, 2}, {0, 8}}));
  archive.append(encode_fields({{count, 8}, {count, 8}, {directory.size(), 8}, {start, 8}}));
  archive.append(kZip64Locator).append(encode_fields({{0, 4}, {start + directory.size(), 8}, {1, 4}}));
  archive.append(kEnd).append(
      encode_fields({{0, 4}, {UINT16_MAX, 2}, {UINT16_MAX, 2}, {kSeeZip64, 4}, {kSeeZip64, 4}, {0, 2}}));
  return archive;
}

}  // namespace fusile::cli
