#include "outside/worker.h"

#include "safe/guard.h"
#include "safe/signals.h"
#include "safe/soft_errors.h"
#include "shared/limits.h"
#include "unwind/tables.h"

namespace segvcatch::outside {
namespace {

constexpr size_t kThreadBytes = shared::limits::kMaxBytes / 5;  // as at a crash

Settings chosen;
Workspace workspace;
char buffer[1 << 20];

void on_fatal_signal(int signal, siginfo_t* info, void* context) {
  if (guard::intercept(info, context)) return;
  signals::set_default(signal);
  sys::call(SYS_tgkill, sys::pid(), sys::tid(), signal);
}

}  // namespace

void prepare(const Request& request) {
  std::vector<std::string> paths;
  for (View rest = request.libunwind; !rest.empty();) paths.emplace_back(take_until(rest, '\n'));
  tables::load(paths);  // the dump says so if this fails
  facts.version = request.version;
  chosen.locals = static_cast<LocalsMode>(request.locals);
  chosen.stack_bytes = request.stack_bytes;
  for (const int signal : signals::kFatal) signals::set_handler(signal, on_fatal_signal);
  guard::adopt_this_thread();
}

Capture make_capture(const Event& event, Microseconds timeout) {
  return {event, chosen, Budget::of(event, timeout), workspace, {buffer, sizeof buffer}, kThreadBytes, false};
}

void write_dump(Capture& capture, const Request& request) {
  soft_errors::clear();  // the capture meets again whatever went wrong in looking around
  capture.survey();
  Request destination = request;
  const auto write = [](void* to, View bytes) {
    static_cast<Request*>(to)->write(bytes.data(), bytes.size());
    return 0L;
  };
  capture.write_dump_to(write, &destination, request.id);
}

}  // namespace segvcatch::outside
