#include "backend/webgpu/host/commands.h"

#include <cstring>
#include <thread>
#include <utility>

#include "support/error.h"

namespace fusile::webgpu {
namespace {

// wgpu holds a copy of each upload until the device has taken it.
constexpr std::size_t kMostUploadedBytes = 64 << 20;

std::size_t whole_words(std::size_t bytes) { return round_up(static_cast<i64>(bytes), kWordBytes); }

struct Mappings {
  std::atomic<std::size_t> ended = 0;
  std::atomic<bool> has_failed = false;
};

/// Another thread that waits for the device may be the one to call it, even after this one has given up.
void note_mapping(std::uint32_t status, Text /*message*/, void* context, void* /*unused*/) {
  const std::unique_ptr<std::shared_ptr<Mappings>> mappings(static_cast<std::shared_ptr<Mappings>*>(context));
  if (status != kSuccess) (*mappings)->has_failed = true;
  ++(*mappings)->ended;
}

}  // namespace

CommandEncoder* Commands::encoder() {
  if (!encoder_) encoder_ = {api().create_encoder(gpu_.device(), nullptr), api().release_encoder};
  return encoder_.get();
}

std::uint64_t Commands::submit() {
  encoder();
  return gpu_.submit(std::exchange(encoder_, nullptr).get());
}

void Commands::dispatch(std::span<const BoundShader> shaders) {
  const Api& calls = api();
  const i64 longest = gpu_.adapter().limits.workgroups_along_axis;
  const Owned<ComputePass> pass(calls.begin_pass(encoder(), nullptr), calls.release_pass);
  for (const BoundShader& shader : shaders) {
    if (shader.workgroups == 0) continue;
    const i64 lines = ceil_divide(shader.workgroups, longest);
    calls.set_pipeline(pass.get(), shader.pipeline->handle.get());
    calls.set_group(pass.get(), 0, shader.group.get(), 0, nullptr);
    calls.dispatch(pass.get(), ceil_divide(shader.workgroups, lines), lines, 1);
  }
  calls.end_pass(pass.get());
}

void Commands::copy(const Place& to, const Place& from, std::size_t bytes) {
  api().copy(encoder(), from.buffer.get(), from.offset, to.buffer.get(), to.offset, bytes);
}

void Commands::clear(const Place& place, std::size_t bytes) {
  api().clear(encoder(), place.buffer.get(), place.offset, bytes);
}

void Commands::upload(const Place& to, const void* from, std::size_t bytes) {
  // A write goes ahead of the commands that are submitted after it.
  if (encoder_) submit();
  if (uploaded_bytes_ > kMostUploadedBytes) {
    gpu_.wait_for(submit());
    uploaded_bytes_ = 0;
  }
  api().write_buffer(gpu_.queue(), to.buffer.get(), to.offset, from, bytes);
  gpu_.check("copy to the device");
  uploaded_bytes_ += bytes;
}

void Commands::download(void* to, const Place& from, std::size_t bytes) {
  if (download_count_ == downloads_.size()) downloads_.emplace_back();
  Download& download = downloads_[download_count_];
  const std::size_t skipped = from.offset % kWordBytes;
  const std::size_t moved = whole_words(skipped + bytes);
  if (download.capacity < moved) download = {gpu_.make_buffer(moved, Usage::Download), moved};
  download.to = to;
  download.skipped = skipped;
  download.bytes = bytes;
  ++download_count_;
  copy({download.buffer}, {from.buffer, from.offset - skipped}, moved);
}

void Commands::finish() {
  const std::span<const Download> downloads(downloads_.data(), std::exchange(download_count_, 0));
  const std::uint64_t submission = submit();
  const auto mappings = std::make_shared<Mappings>();
  for (const Download& download : downloads) {
    api().map(download.buffer.get(), kMapToRead, 0, whole_words(download.skipped + download.bytes),
              {.function = note_mapping, .context = new std::shared_ptr(mappings)});
  }
  gpu_.wait_for(submission);
  while (mappings->ended < downloads.size()) {
    std::this_thread::yield();
    gpu_.wait_for(submission);
  }
  uploaded_bytes_ = 0;
  if (mappings->has_failed) fail("{} could not copy from the device", gpu_.adapter().name);
  for (const Download& download : downloads) {
    const void* mapped = api().mapped_range(download.buffer.get(), 0, whole_words(download.skipped + download.bytes));
    std::memcpy(download.to, static_cast<const std::byte*>(mapped) + download.skipped, download.bytes);
    api().unmap(download.buffer.get());
  }
}

}  // namespace fusile::webgpu
