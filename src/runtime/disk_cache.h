// Machine code and the results of tuning on disk, by content. The cache may be absent, read-only, full, damaged or
// shared: at worst it misses. Beyond its limit, the entries that were used least recently go.
//
// Where other users can write the folder, each has entries of their own, and signs them with their key.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "support/hash.h"

namespace fusile {

/// Stands for the code that this build of Fusile generates from `text` for the target `target_id`.
Digest code_key(std::string_view target_id, std::string_view text);

std::optional<std::string> find_on_disk(const Digest& key);
void store_on_disk(const Digest& key, const std::string& content);

/// What is stored under `key`; on a miss, what `produce` returns, which is then stored.
std::string cached_on_disk(const Digest& key, const std::function<std::string()>& produce);

/// While the result lives, the process finds this entry without the disk.
std::shared_ptr<const std::string> lend_entry(const Digest& key, std::string content);

}  // namespace fusile
