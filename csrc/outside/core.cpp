// Captures a core file, whose notes and segments python/segvcatch/outside/ has read.
#include <vector>

#include "outside/discovery.h"
#include "outside/worker.h"
#include "safe/guard.h"
#include "safe/maps.h"
#include "safe/signals.h"

namespace segvcatch::outside {
namespace {

constexpr Microseconds kTimeout = 60 * kSecond;

const Core* core;

View view_of(Bytes bytes) { return {bytes.data, bytes.size}; }

template <typename Call>
auto off_the_clock(Call call) {
  constexpr Microseconds kSlow = kMillisecond;  // the usual reads count, so that every search ends in time
  const Microseconds start = clock::now();
  const auto result = call();
  if (const Microseconds taken = clock::now() - start; taken > kSlow) clock::time_excluded += taken;
  return result;
}

// Most reads go through a table from its start, and each call into Python costs more than copying this much.
struct Window {
  uint64_t address;
  size_t size;
  char bytes[32 << 10];

  bool holds(uint64_t start, size_t count) const { return start - address < size && count <= size - (start - address); }
};

bool read(uint64_t address, void* buffer, size_t size) {
  static Window windows[64];
  static size_t next;
  if (size > sizeof windows->bytes) return off_the_clock([=] { return core->read(address, buffer, size); }) == size;
  Window* window = std::find_if(windows, std::end(windows), [=](auto& one) { return one.holds(address, size); });
  if (window == std::end(windows)) {
    window = &windows[next++ % std::size(windows)];
    window->address = address;
    window->size = off_the_clock([=] { return core->read(address, window->bytes, sizeof window->bytes); });
  }
  if (window->holds(address, size)) std::memcpy(buffer, window->bytes + (address - window->address), size);
  return window->holds(address, size);
}

void set_target() {
  target.kind = Target::Kind::kCore;
  target.read = read;
  target.find_file = [](const char* path) { return off_the_clock([=] { return core->find_file(path); }); };
  target.uid = core->uid;
  target.page_size = core->page_size;
  target.arguments = view_of(core->arguments);
  target.environment = view_of(core->environment);
  target.signature_bits = core->signature_bits;
  maps::clear();
  for (View rest = view_of(core->memory_map); !rest.empty();) maps::add_line(take_until(rest, '\n'));
}

std::vector<CopiedThread> copy_threads() {
  std::vector<CopiedThread> copies;
  for (const CoreThread* thread = core->threads; thread != core->threads + core->thread_count; ++thread) {
    CopiedThread& copy = copies.emplace_back(CopiedThread{static_cast<pid_t>(thread->id), {}, "core", false, false});
    arch::read_user_registers(view_of(thread->registers), copy.registers);
  }
  std::sort(copies.begin(), copies.end(), [](auto& a, auto& b) { return a.id < b.id; });
  return copies;
}

// A debugger's core is of a process that it had only stopped, unless that had just faulted.
Event event_of(const siginfo_t& signal, const std::vector<CopiedThread>& threads) {
  Event event = {};
  event.pid = static_cast<pid_t>(core->pid);
  event.parent_pid = static_cast<pid_t>(core->parent_pid);
  event.time = core->time;
  event.began = clock::now();
  event.kind = EventKind::kSnapshot;
  const bool has_main = std::any_of(threads.begin(), threads.end(), [&](auto& one) { return one.id == event.pid; });
  event.thread = has_main ? event.pid : static_cast<pid_t>(core->threads[0].id);
  if (signals::is_fatal(signal.si_signo)) {
    event.kind = EventKind::kCrash;
    event.thread = static_cast<pid_t>(core->threads[0].id);
    event.thread_pointer = core->threads[0].thread_pointer;
    event.delivery = {signal.si_signo, memory::address_of(&signal), 0, 0, 0, true};
  } else if (signal.si_signo == SIGQUIT || signal.si_signo == SIGXCPU || signal.si_signo == SIGXFSZ) {
    event.kind = EventKind::kTerminated;
    event.termination = {signal.si_signo, signal.si_pid, signal.si_uid, false};
  }
  return event;
}

void capture_core(const Request& request) {
  prepare(request);
  set_target();
  siginfo_t signal = {};
  std::copy_n(core->signal.data, std::min(core->signal.size, sizeof signal), reinterpret_cast<char*>(&signal));
  const std::vector<CopiedThread> threads = copy_threads();
  const Event event = event_of(signal, threads);
  if (is_fork(core->flags)) facts.fork.parent = event.parent_pid;
  Capture capture = make_capture(event, kTimeout);
  capture.workspace.threads.use_copies(event, threads.data(), threads.size());
  guard::run([] { discover_libc(); });
  guard::run([&] { discover_python([&](pid_t id) { return capture.workspace.threads.find(id) != nullptr; }); });
  write_dump(capture, request);
}

}  // namespace
}  // namespace segvcatch::outside

void segvcatch_capture_core(const Request* request, const Core* core) {
  segvcatch::outside::core = core;
  segvcatch::outside::capture_core(*request);
}
