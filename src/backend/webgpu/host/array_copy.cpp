#include "backend/webgpu/host/array_copy.h"

#include <array>
#include <cstring>

#include "backend/webgpu/library.h"
#include "support/dtype.h"
#include "support/error.h"

namespace fusile::webgpu {
namespace {

/// Whether whole words can be written without harm to what follows.
bool takes_words(const Place& place, std::size_t bytes) {
  return place.offset % kWordBytes == 0 && (bytes % kWordBytes == 0 || bytes == place.bytes_left);
}

void upload_words(Commands& commands, const Place& to, const Array& from) {
  const std::size_t rest = from.bytes() % kWordBytes;
  const std::size_t whole = from.bytes() - rest;
  if (whole > 0) commands.upload(to, from.data(), whole);
  if (rest == 0) return;
  std::array<std::byte, kWordBytes> last{};
  std::memcpy(last.data(), static_cast<const std::byte*>(from.data()) + whole, rest);
  commands.upload({to.buffer, to.offset + whole}, last.data(), kWordBytes);
}

std::size_t pitch_of(const Array& array, std::size_t row_bytes) {
  const std::vector<i64>& strides = array.strides();
  if (strides.empty()) return row_bytes;
  if (strides.size() != 2 || strides[0] < 0 || strides[1] != 1) fail("an array on a WebGPU device must be row-major");
  return bytes_of(array.dtype(), strides[0]);
}

}  // namespace

void ArrayCopy::record(Commands& commands, const Array& to, const Array& from) const {
  const std::size_t bytes = from.bytes();
  if (bytes == 0) return;
  if (to.device().is_host()) {
    commands.download(to.data(), place_of(from.data()), bytes);
    return;
  }
  const Place destination = place_of(to.data());
  const bool is_dense = to.strides().empty() && from.strides().empty();
  const bool moves_words = is_dense && takes_words(destination, bytes);
  const bool is_upload = from.device().is_host();
  const Place source = !is_upload ? place_of(from.data()) : moves_words ? destination : allocate_place(gpu_, bytes);
  if (is_upload) upload_words(commands, source, from);
  if (is_upload && moves_words) return;
  if (moves_words && source.offset % kWordBytes == 0 && source.buffer != destination.buffer) {
    commands.copy(destination, source, round_up(static_cast<i64>(bytes), kWordBytes));
    return;
  }
  const std::size_t row_bytes = is_dense ? bytes : bytes_of(from.dtype(), from.shape().back());
  copy_rows(commands, {destination, pitch_of(to, row_bytes)}, {source, pitch_of(from, row_bytes)}, bytes, row_bytes);
}

void ArrayCopy::copy_rows(Commands& commands, const Rows& to, Rows from, std::size_t bytes,
                          std::size_t row_bytes) const {
  std::call_once(compiled_, [&] {
    pipeline_ = gpu_.make_pipeline("fusile_copy", device_file("copy.wgsl"),
                                   std::array{BindingType::ReadOnly, BindingType::Writable});
  });
  // One command cannot both read and write a buffer.
  if (from.place.buffer == to.place.buffer) {
    const std::size_t skipped = from.place.offset % kWordBytes;
    const std::size_t span = skipped + (((bytes / row_bytes) - 1) * from.pitch) + row_bytes;
    const Place spare = allocate_place(gpu_, span);
    commands.copy(spare, {from.place.buffer, from.place.offset - skipped},
                  round_up(static_cast<i64>(span), kWordBytes));
    from.place = {spare.buffer, skipped};
  }
  std::vector<std::uint32_t> arguments;
  for (const std::size_t number : {bytes, row_bytes, from.place.offset, from.pitch, to.place.offset, to.pitch}) {
    arguments.push_back(static_cast<std::uint32_t>(number));
  }
  const Owned<BufferObject> uniform = gpu_.make_buffer(kPadding, Usage::Uniform);
  commands.upload({uniform}, arguments.data(), arguments.size() * kWordBytes);
  std::array<GroupEntry, 3> entries{
      {{.buffer = uniform.get()}, {.buffer = from.place.buffer.get()}, {.buffer = to.place.buffer.get()}}};
  const BoundShader shader{&pipeline_, gpu_.make_group(pipeline_, entries),
                           ceil_divide(static_cast<i64>(bytes), kThreads)};
  commands.dispatch(std::span(&shader, 1));
}

}  // namespace fusile::webgpu
