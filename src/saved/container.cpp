#include "saved/container.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "fusile/library.h"
#include "support/build_id.h"
#include "support/error.h"
#include "support/parallel.h"
#include "support/progress.h"

namespace fusile::saved {
namespace {

constexpr std::array<char, 8> kMagic{'\x89', 'F', 'U', 'S', 'I', 'L', 'E', '\n'};
constexpr std::uint64_t kFormatVersion = 1;
constexpr std::size_t kPieceAlignment = 64;
// Each has a hash of its own, so that threads can share the checking.
constexpr std::size_t kBlockBytes = std::size_t{4} << 20U;
// The pages of so many blocks are in memory at once.
constexpr std::size_t kBlocksInBatch = 16;

struct Header {
  std::array<char, 8> magic = kMagic;
  std::uint64_t version = kFormatVersion;
  std::uint64_t file_bytes = 0;
  std::uint64_t manifest_offset = 0;
  /// Of the hashes of the blocks, and of the fields above and this one.
  Digest body;
  Digest header;

  [[nodiscard]] Digest own_digest() const { return digest_of(this, offsetof(Header, header)); }
};
static_assert(sizeof(Header) == kPieceAlignment && std::endian::native == std::endian::little);

/// The last piece before the manifest. The first code tells at little cost whether the second is worth computing.
struct Seal {
  SecureHash manifest;
  SecureHash pieces;
};
static_assert(sizeof(Seal) == kPieceAlignment);

SecureHash sign_manifest(const UserKey& key, std::span<const std::byte> manifest) {
  return key.sign("manifest", {bytes_of_text(build_id()), manifest});
}

/// `blocks` are of all that lies between the header and the seal.
SecureHash sign_pieces(const UserKey& key, const SecureHash& manifest, std::span<const SecureHash> blocks) {
  return key.sign("pieces", {manifest, std::as_bytes(blocks)});
}

Digest checksum_of(std::span<const std::byte> bytes) { return digest_of(bytes.data(), bytes.size()); }

Digest digest_of_all(std::span<const Digest> digests) { return digest_of(digests.data(), digests.size_bytes()); }

template <typename Hash>
std::vector<Hash> hash_blocks(std::span<const std::byte> body, Hash (*hash)(std::span<const std::byte>)) {
  std::vector<Hash> digests((body.size() + kBlockBytes - 1) / kBlockBytes);
  Progress progress("checking the file", std::ssize(digests));
  for (std::size_t first = 0; first < digests.size(); first += kBlocksInBatch) {
    in_parallel(std::min(kBlocksInBatch, digests.size() - first), [&](std::size_t number) {
      const std::span<const std::byte> rest = body.subspan((first + number) * kBlockBytes);
      digests[first + number] = hash(rest.first(std::min(rest.size(), kBlockBytes)));
      progress.advance();
    });
    release_file_pages(body.data());
  }
  return digests;
}

bool is_signed(std::span<const std::byte> file, std::size_t manifest_offset) {
  const std::optional<UserKey> key = UserKey::find();
  if (!key || manifest_offset < sizeof(Header) + sizeof(Seal)) return false;
  const std::span<const std::byte> before = file.first(manifest_offset - sizeof(Seal));
  Seal seal{};
  std::memcpy(&seal, &file[before.size()], sizeof(Seal));
  if (!is_same_secret(seal.manifest, sign_manifest(*key, file.subspan(manifest_offset)))) return false;
  const std::vector<SecureHash> blocks = hash_blocks(before.subspan(sizeof(Header)), secure_hash_of);
  return is_same_secret(seal.pieces, sign_pieces(*key, seal.manifest, blocks));
}

}  // namespace

ContainerWriter::ContainerWriter(const std::string& path)
    : file_(path), key_(UserKey::find_or_make()), size_(sizeof(Header)) {}

void ContainerWriter::write_block() {
  file_.write_at(sizeof(Header) + (digests_.size() * kBlockBytes), block_);
  digests_.push_back(checksum_of(block_));
  if (key_) hashes_.push_back(secure_hash_of(block_));
  block_.clear();
  allow_interrupt();
}

void ContainerWriter::append(std::span<const std::byte> bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const std::span<const std::byte> part = bytes.first(std::min(bytes.size(), kBlockBytes - block_.size()));
    block_.insert(block_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    if (block_.size() == kBlockBytes) write_block();
  }
}

void ContainerWriter::align() {
  constexpr std::array<std::byte, kPieceAlignment> kZeros{};
  append(std::span(kZeros).first((kPieceAlignment - (size_ % kPieceAlignment)) % kPieceAlignment));
}

Piece ContainerWriter::add(std::span<const std::byte> bytes) {
  align();
  const Piece piece{size_, bytes.size()};
  append(bytes);
  return piece;
}

void ContainerWriter::finish(std::span<const std::byte> manifest) {
  if (key_) {
    align();
    if (!block_.empty()) hashes_.push_back(secure_hash_of(block_));
    Seal seal{.manifest = sign_manifest(*key_, manifest)};
    seal.pieces = sign_pieces(*key_, seal.manifest, hashes_);
    add(std::as_bytes(std::span(&seal, 1)));
  }
  Header header{.manifest_offset = add(manifest).offset};
  if (!block_.empty()) write_block();
  header.file_bytes = size_;
  header.body = digest_of_all(digests_);
  header.header = header.own_digest();
  file_.write_at(0, std::as_bytes(std::span(&header, 1)));
  file_.commit();
}

bool is_container(std::span<const std::byte> bytes) {
  return bytes.size() >= kMagic.size() && std::memcmp(bytes.data(), kMagic.data(), kMagic.size()) == 0;
}

Contents contents_of(const SharedBytes& container, Trust trust) {
  const std::span<const std::byte> bytes = container.bytes;
  if (bytes.size() < sizeof(Header)) fail("the saved model is cut short: it has only {} bytes", bytes.size());
  Header header;
  std::memcpy(static_cast<void*>(&header), bytes.data(), sizeof(Header));
  // Before all else, since a later version may have another header.
  if (header.version != kFormatVersion) {
    fail(
        "the saved model has format version {}, but Fusile {} reads only up to {}; upgrade Fusile, unless the file is "
        "damaged",
        header.version, version(), kFormatVersion);
  }
  if (header.header != header.own_digest()) fail("the saved model is damaged: its header does not match its checksum");
  if (header.file_bytes != bytes.size()) {
    fail("the saved model has {} bytes, but was written with {}", bytes.size(), header.file_bytes);
  }
  const auto manifest = bytes_of(container, {header.manifest_offset, bytes.size() - header.manifest_offset}).bytes;
  // A signature rules out damage too.
  if (trust == Trust::IfSigned && is_signed(bytes, header.manifest_offset)) return {manifest, true};
  if (header.body != digest_of_all(hash_blocks(bytes.subspan(sizeof(Header)), checksum_of))) {
    fail("the saved model is damaged: its contents do not match its checksum");
  }
  return {manifest, trust == Trust::Always};
}

SharedBytes bytes_of(const SharedBytes& container, Piece piece) {
  const std::size_t size = container.bytes.size();
  if (piece.offset > size || piece.bytes > size - piece.offset) fail("the saved model refers to bytes that it lacks");
  return {container.bytes.subspan(piece.offset, piece.bytes), container.owner, container.file, container.is_mapped};
}

}  // namespace fusile::saved
