#include "runtime/signing.h"

#include <fcntl.h>
#include <llvm-c/blake3.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

#include "support/descriptor.h"
#include "support/fork.h"
#include "support/paths.h"

namespace fusile {
namespace {

namespace fs = std::filesystem;

SecureHash result_of(const llvm_blake3_hasher& hasher) {
  SecureHash hash{};
  llvm_blake3_hasher_finalize(&hasher, reinterpret_cast<std::uint8_t*>(hash.data()), hash.size());
  return hash;
}

/// Not in the cache folder, which people copy and share.
std::optional<fs::path> key_folder() {
  if (auto folder = folder_from("XDG_STATE_HOME", "fusile")) return folder;
  return folder_from("HOME", ".local/state/fusile");
}

/// Machines may share a home folder. It is empty in most containers.
std::string machine_id() {
  std::string id;
  std::ifstream("/etc/machine-id") >> id;
  return id;
}

void write_key(const fs::path& folder) {
  // Another user's key stays: a superuser may have kept that user's $HOME.
  if (struct stat old{}; lstat((folder / "key").c_str(), &old) == 0 && old.st_uid != geteuid()) return;
  SecureHash secret{};
  std::string draft = folder / "key.XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (!file.is_open()) return;
  const bool is_written =
      getentropy(secret.data(), secret.size()) == 0 && file.append(secret) && fsync(file.get()) == 0;
  if (!is_written || rename(draft.c_str(), (folder / "key").c_str()) != 0) unlink(draft.c_str());
}

}  // namespace

SecureHash secure_hash_of(std::span<const std::byte> bytes) {
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  llvm_blake3_hasher_update(&hasher, bytes.data(), bytes.size());
  return result_of(hasher);
}

Digest shortened(const SecureHash& hash) {
  std::array<std::uint64_t, 2> words{};
  std::memcpy(words.data(), hash.data(), sizeof words);
  return {.high = words[0], .low = words[1]};
}

bool is_same_secret(std::span<const std::byte> a, std::span<const std::byte> b) {
  if (a.size() != b.size()) return false;
  std::byte differences{};
  for (std::size_t i = 0; i < a.size(); ++i) differences |= a[i] ^ b[i];
  return differences == std::byte{};
}

std::optional<UserKey> UserKey::find() {
  const std::optional<fs::path> folder = key_folder();
  if (!folder) return std::nullopt;
  const Descriptor file(open((*folder / "key").c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW));
  struct stat status{};
  SecureHash secret{};
  const bool is_own = file.is_open() && fstat(file.get(), &status) == 0 && status.st_uid == geteuid() &&
                      (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
  if (!is_own || status.st_size != std::ssize(secret) || !file.read_at(0, secret)) return std::nullopt;
  return UserKey(UserKey(secret).sign("machine", {bytes_of_text(machine_id())}));
}

std::optional<UserKey> UserKey::find_or_make() {
  const std::optional<fs::path> folder = key_folder();
  if (auto key = find(); key || !folder) return key;
  std::error_code error;
  fs::create_directories(folder->parent_path(), error);
  mkdir(folder->c_str(), S_IRWXU);
  // A child would inherit the lock.
  const ForkDelay delay;
  const Descriptor lock(
      open((*folder / "lock").c_str(), O_CREAT | O_WRONLY | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  if (!lock.is_open() || TEMP_FAILURE_RETRY(flock(lock.get(), LOCK_EX)) != 0) return std::nullopt;
  if (!find()) write_key(*folder);
  return find();
}

SecureHash UserKey::sign(std::string_view purpose, std::initializer_list<std::span<const std::byte>> parts) const {
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init_keyed(&hasher, reinterpret_cast<const std::uint8_t*>(secret_.data()));
  // With its size first, so that no other parts give the same stream.
  const auto add = [&](std::span<const std::byte> part) {
    const std::uint64_t size = part.size();
    llvm_blake3_hasher_update(&hasher, &size, sizeof size);
    llvm_blake3_hasher_update(&hasher, part.data(), part.size());
  };
  add(bytes_of_text(purpose));
  for (const std::span<const std::byte> part : parts) add(part);
  return result_of(hasher);
}

}  // namespace fusile
