// Cryptographic hashes, for what someone else may have made. `digest_of` finds damage, but its collisions can be
// constructed. All is BLAKE3, as LLVM has it.
#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>

#include "support/hash.h"

namespace fusile {

using SecureHash = std::array<std::byte, 32>;

inline std::span<const std::byte> bytes_of_text(std::string_view text) { return std::as_bytes(std::span(text)); }

SecureHash secure_hash_of(std::span<const std::byte> bytes);
Digest shortened(const SecureHash& hash);

/// For the key of a cache that models share, where one must not reach another's entry.
inline Digest secure_digest_of(std::span<const std::byte> bytes) { return shortened(secure_hash_of(bytes)); }
inline Digest secure_digest_of(std::string_view text) { return secure_digest_of(bytes_of_text(text)); }

/// In a time that does not tell where they differ.
bool is_same_secret(std::span<const std::byte> a, std::span<const std::byte> b);

/// A secret of this user on this machine, from $XDG_STATE_HOME/fusile/key.
class UserKey {
 public:
  /// None unless the file is the user's own, and closed to all others.
  static std::optional<UserKey> find();
  /// None if the file cannot be written. Processes that call it at once get the same key.
  static std::optional<UserKey> find_or_make();

  /// A message authentication code. One that was made for another purpose never fits.
  [[nodiscard]] SecureHash sign(std::string_view purpose,
                                std::initializer_list<std::span<const std::byte>> parts) const;

 private:
  explicit UserKey(const SecureHash& secret) : secret_(secret) {}

  SecureHash secret_;
};

}  // namespace fusile
