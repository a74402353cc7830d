#include "grid.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <csetjmp>
#include <csignal>
#include <cstring>
#include <ctime>
#include <map>
#include <stdexcept>

#include "barriers.h"
#include "memory.h"
#include "ptx.h"

namespace emulator {

SpecialRegisters emulator_registers;

/// It runs one thread after another. Unlike `swapcontext`, `_longjmp` makes no system call.
struct Fiber {
  static constexpr std::size_t kStackBytes = 512 << 10;

  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  bool has_started = false;
  std::jmp_buf place;
};

namespace {

constexpr std::size_t kMostSharedBytes = 256 << 10;
// As on a card, which keeps the first KiB for itself.
constexpr u32 kFirstSharedAddress = 1024;
// With no thread ending meanwhile.
constexpr u64 kMostPolls = 50'000'000;
constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGFPE};

struct Scheduler {
  const Launch* launch = nullptr;
  const Entry* entry = nullptr;
  void* const* arguments = nullptr;
  pthread_t host_thread{};
  std::jmp_buf host;
  std::string failure;

  std::vector<Thread> threads;
  std::deque<Thread*> ready;
  Thread* running = nullptr;
  /// Turns with each cluster and each launch, so that a race shows whichever thread should have come first.
  bool is_reversed = false;
  u64 polls = 0;

  std::deque<Fiber> fibers;
  std::deque<GuardedMemory> shared_memories;
  std::array<struct sigaction, kSignals.size()> host_handlers{};
};

Scheduler& scheduler = *new Scheduler;

[[noreturn]] void run_threads();

[[noreturn]] void resume(Thread& thread) {
  scheduler.running = &thread;
  emulator_registers.thread = thread.index;
  emulator_registers.block = thread.block->index;
  emulator_registers.shared_memory = thread.block->shared_memory;
  Fiber& fiber = *thread.fiber;
  if (fiber.has_started) _longjmp(fiber.place, 1);
  fiber.has_started = true;
  static ucontext_t context;
  getcontext(&context);
  // Stacks that all began at the start of a page would share a few lines of the cache.
  const std::size_t stagger = (&thread - scheduler.threads.data()) % 64 * 320;
  context.uc_stack = {.ss_sp = fiber.stack, .ss_size = Fiber::kStackBytes - stagger};
  makecontext(&context, run_threads, 0);
  setcontext(&context);
  std::abort();
}

[[noreturn]] void resume_next() {
  if (scheduler.ready.empty()) land_awaited_copies();
  if (scheduler.ready.empty()) _longjmp(scheduler.host, 1);
  Thread& next = *scheduler.ready.front();
  scheduler.ready.pop_front();
  resume(next);
}

void run_threads() {
  for (;;) {
    scheduler.entry->call(scheduler.arguments);
    scheduler.polls = 0;
    Thread& thread = this_thread();
    thread.has_ended = true;
    thread.operands = nullptr;
    thread.bulk_stores.finish(thread.bulk_stores.started());
    leave_barriers(thread);
    const Block& block = *thread.block;
    // The others of the cluster must not read it any more.
    if (block.alive == 0 && block.cluster->alive > 0) std::memset(block.shared_memory, kPoison, block.shared_bytes);
    suspend();
  }
}

void restore_host_handlers() {
  for (std::size_t n = 0; n < kSignals.size(); ++n) sigaction(kSignals.at(n), &scheduler.host_handlers.at(n), nullptr);
}

void on_signal(int signal, siginfo_t* info, void* /*context*/) {
  if (pthread_equal(pthread_self(), scheduler.host_thread) == 0) {
    // The instruction then faults again.
    restore_host_handlers();
    return;
  }
  if (signal == SIGFPE) fault("an integer is divided by zero");
  const Block& block = *this_thread().block;
  const std::ptrdiff_t offset = static_cast<u8*>(info->si_addr) - block.shared_memory;
  if (offset >= 0 && std::cmp_less(offset, 2 * kMostSharedBytes)) {
    fault(format("an illegal access to byte %td of the %u of shared memory", offset, block.shared_bytes));
  }
  fault("an illegal access to " + place_of(info->si_addr));
}

class SignalHandlers {
 public:
  SignalHandlers() {
    scheduler.host_thread = pthread_self();
    struct sigaction action{};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    for (std::size_t n = 0; n < kSignals.size(); ++n)
      sigaction(kSignals.at(n), &action, &scheduler.host_handlers.at(n));
  }
  SignalHandlers(const SignalHandlers&) = delete;
  SignalHandlers& operator=(const SignalHandlers&) = delete;
  ~SignalHandlers() { restore_host_handlers(); }
};

u32 count_of(Index size) { return size.x * size.y * size.z; }
Index index_in(Index size, u32 n) { return {n % size.x, n / size.x % size.y, n / size.x / size.y}; }

/// Empty if every thread has ended.
std::string deadlock() {
  std::map<std::string, std::pair<const Thread*, int>> waits;
  for (const Thread& thread : scheduler.threads) {
    if (!thread.has_ended) ++waits.try_emplace(thread.operands->instruction->text, &thread, 0).first->second.second;
  }
  std::string text;
  for (const auto& [instruction, waiting] : waits) {
    text += format("\n%d threads, from thread %u of block %u on, wait in `%s`", waiting.second, waiting.first->index.x,
                   waiting.first->block->index.x, instruction.c_str());
  }
  return text.empty() ? text : "a deadlock" + text;
}

void switch_to_threads() {
  if (_setjmp(scheduler.host) == 0) resume_next();
}

void run_together(const Launch& launch, u32 first_block, u32 count) {
  const u32 size = count_of(launch.block);
  const u32 warps_in_block = (size + kLanes - 1) / kLanes;
  std::vector<Cluster> clusters(count / launch.cluster);
  std::vector<Block> blocks(count);
  std::vector<Warp> warps(std::size_t{count} * warps_in_block);
  scheduler.threads.clear();
  scheduler.threads.resize(std::size_t{count} * size);
  if (scheduler.fibers.size() < scheduler.threads.size()) scheduler.fibers.resize(scheduler.threads.size());
  while (scheduler.shared_memories.size() < count) scheduler.shared_memories.emplace_back(kMostSharedBytes);

  std::vector<Thread*> all;
  for (u32 n = 0; n < count; ++n) {
    Cluster& cluster = clusters[n / launch.cluster];
    Block& block = blocks[n] = {.index = index_in(launch.grid, first_block + n),
                                .rank = n % launch.cluster,
                                .alive = size,
                                .cluster = &cluster,
                                .shared_memory = scheduler.shared_memories[n].last(launch.shared_bytes),
                                .shared_bytes = launch.shared_bytes};
    std::memset(block.shared_memory, kPoison, block.shared_bytes);
    cluster.blocks.push_back(&block);
    cluster.alive += size;
    for (u32 own = 0; own < size; ++own) {
      Thread& thread = scheduler.threads[all.size()];
      thread.index = index_in(launch.block, own);
      thread.lane = static_cast<int>(own % kLanes);
      thread.warp = &warps[(n * warps_in_block) + (own / kLanes)];
      thread.block = &block;
      thread.fiber = &scheduler.fibers[all.size()];
      thread.warp->first = &thread - thread.lane;
      thread.warp->alive |= 1U << thread.lane;
      all.push_back(&thread);
    }
  }
  if (scheduler.is_reversed) std::ranges::reverse(all);
  wake(all);
  switch_to_threads();

  const bool were_copies_left = forget_mbarriers();
  if (scheduler.failure.empty()) scheduler.failure = deadlock();
  if (scheduler.failure.empty() && were_copies_left)
    scheduler.failure = "a block ends while copies to it are under way";
  if (scheduler.failure.empty()) return;
  scheduler.ready.clear();
  for (Fiber& fiber : scheduler.fibers) fiber.has_started = false;
  throw std::runtime_error(std::exchange(scheduler.failure, ""));
}

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
}

}  // namespace

void run(const Launch& launch, void* const* arguments) {
  static u32 launches = 0;
  ++launches;
  scheduler.launch = &launch;
  scheduler.arguments = arguments;
  emulator_registers.block_size = launch.block;
  emulator_registers.grid_size = launch.grid;
  const SignalHandlers handlers;
  const u32 together = launch.is_cooperative ? count_of(launch.grid) : launch.cluster;
  for (u32 first = 0; first < count_of(launch.grid); first += together) {
    scheduler.entry = &launch.kernel->entry();
    scheduler.is_reversed = (launches + (first / together)) % 2 == 0;
    const double start = thread_seconds();
    run_together(launch, first, together);
    launch.kernel->add_time(thread_seconds() - start);
  }
}

const Launch& this_launch() { return *scheduler.launch; }
Thread& this_thread() { return *scheduler.running; }

void fault(const std::string& what) {
  const Thread& thread = this_thread();
  const std::string instruction = thread.operands != nullptr ? " in `" + thread.operands->instruction->text + "`" : "";
  scheduler.failure = format("%s, by thread %u of block %u%s\n", what.c_str(), thread.index.x, thread.block->index.x,
                             instruction.c_str()) +
                      this_launch().kernel->backtrace();
  _longjmp(scheduler.host, 1);
}

void emulator_misaligned(const void* address, unsigned alignment) {
  fault(format("the address %p is not a multiple of %u", address, alignment));
}

void suspend() {
  if (_setjmp(this_thread().fiber->place) == 0) resume_next();
}

void wake(std::vector<Thread*>& threads) {
  scheduler.ready.insert(scheduler.ready.end(), threads.begin(), threads.end());
  threads.clear();
}

void wake_lanes(const Warp& warp, u32 lanes) {
  for (int n = 0; n < kLanes; ++n) {
    const int lane = scheduler.is_reversed ? n : kLanes - 1 - n;
    if ((lanes >> lane & 1) != 0) scheduler.ready.push_front(warp.first + lane);
  }
}

void let_others_run() {
  if (++scheduler.polls > kMostPolls) fault("a wait does not end: only a cluster or a cooperative launch runs at once");
  land_awaited_copies();
  scheduler.ready.push_back(&this_thread());
  suspend();
}

u32 shared_address(const Block& block, u32 offset) { return (block.rank << kRankShift) + kFirstSharedAddress + offset; }

u8* shared_pointer(u32 address, u32 bytes, u32 alignment) {
  const std::vector<Block*>& blocks = this_thread().block->cluster->blocks;
  const u32 rank = address >> kRankShift;
  if (rank >= blocks.size()) fault(format("the shared address %#x lies outside the cluster", address));
  const Block& block = *blocks[rank];
  const i64 offset = i64{address} - shared_address(block, 0);
  if (offset < 0 || offset + bytes > block.shared_bytes) {
    fault(format("an illegal access to %u bytes from byte %ld of the %u of shared memory", bytes, offset,
                 block.shared_bytes));
  }
  if ((address & (alignment - 1)) != 0)
    fault(format("the shared address %#x is not a multiple of %u", address, alignment));
  if (block.alive == 0) fault(format("an access to the shared memory of block %u, which has ended", block.index.x));
  return block.shared_memory + offset;
}

const Block* block_holding(const void* pointer) {
  for (const Block* block : this_thread().block->cluster->blocks) {
    if (pointer >= block->shared_memory && pointer <= block->shared_memory + block->shared_bytes) return block;
  }
  return nullptr;
}

}  // namespace emulator
