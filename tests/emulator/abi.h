// What a kernel that was compiled for the host shares with the emulator. It needs no standard header.
#ifndef FUSILE_EMULATOR_ABI_H
#define FUSILE_EMULATOR_ABI_H

namespace emulator {

struct Index {
  unsigned x;
  unsigned y;
  unsigned z;
};

/// Those of the thread that is running.
struct SpecialRegisters {
  Index thread;
  Index block;
  Index block_size;
  Index grid_size;
  unsigned char* shared_memory;
};

/// One `asm` statement.
struct Assembly {
  const char* text;
  /// The width of each operand in bytes, as a digit.
  const char* widths;
  /// Set when the statement first runs.
  const struct Program* program;
};

/// A kernel's library exports one, as `emulator_entry`.
struct Entry {
  void (*call)(void* const* arguments);
  /// Of each parameter, and then zero.
  const unsigned* parameter_bytes;
};

extern "C" {
extern SpecialRegisters emulator_registers;
void emulator_run(Assembly* assembly, void* const* addresses);
[[noreturn]] void emulator_misaligned(const void* address, unsigned alignment);
}

}  // namespace emulator

#endif
