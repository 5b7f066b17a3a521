// Why the dump was taken, with Python's exceptions.
#include "capture/sections/position.h"
#include "capture/sections/sections.h"
#include "capture/sections/variables.h"
#include "context/store.h"
#include "cpython/exceptions.h"
#include "cpython/interpreter.h"
#include "cpython/locals.h"
#include "cpython/process_group.h"
#include "dump/secrets.h"
#include "safe/files.h"
#include "safe/signals.h"

namespace segvcatch::sections {
namespace {

using cpython::Object;

class ExceptionWriter {
 public:
  ExceptionWriter(Json& json, const Capture& capture) : json_(json), capture_(capture) { seen_.clear(); }

  // Writes the exception, and then those that led to it.
  void write_chain(Object exception, View relation, pid_t thread) {
    while (add(exception)) {
      write({cpython::type_of(exception), exception}, relation, thread);
      write_workers_exception(json_, capture_, exception, thread);
      const Object members = cpython::members_of(exception);
      for (int64_t i = 0; i < kMaxMembers; ++i) {
        if (const Object member = cpython::item_of(members, i); add(member))
          write({cpython::type_of(member), member}, "member", thread);
      }
      const cpython::Link link = cpython::earlier_exception(exception);
      exception = link.exception;
      relation = link.relation;
    }
  }

  void write_raised(cpython::Raised raised, pid_t thread) {
    if (cpython::is_exception(raised.value)) return write_chain(raised.value, "raised", thread);
    if (raised.type != 0) write(raised, "raised", thread);
  }

 private:
  static constexpr int64_t kMaxMembers = 4;

  bool add(Object exception) {
    return cpython::is_exception(exception) && std::find(seen_.begin(), seen_.end(), exception) == seen_.end() &&
           seen_.add(exception) != nullptr;
  }

  void write(cpython::Raised raised, View relation, pid_t thread) {
    const Object exception = raised.value;
    TextBuffer<256> type;
    TextBuffer<kMaxPath> message;
    cpython::add_type_name(raised.type, type);
    if (exception != 0 && exception == capture_.event.exception && !capture_.event.exception_message.empty()) {
      message.add(capture_.event.exception_message);
    } else if (!cpython::add_checkpoint_failures(exception, message)) {
      cpython::add_exception_message(exception, message);
    }
    json_.object({}, [&] {
      json_.string("type", type.view());
      write_masked(json_, "message", message.view());
      json_.string("relation", relation);
      json_.number("thread_id", thread);
      json_.list("frames", [&] { write_traceback(exception, thread == capture_.event.thread); });
    });
  }

  void write_traceback(Object exception, bool is_events) {
    Kept<cpython::TracebackEntry> entries;
    entries.clear();
    if (cpython::is_exception(exception)) cpython::walk_traceback(exception, entries);
    const bool is_routine = capture_.event.is_state() && capture_.event.exit_call.empty();
    const LocalsMode locals = is_routine ? LocalsMode::kNone : capture_.settings.locals;
    for (size_t i = entries.size(); i > 0; --i) {
      const cpython::TracebackEntry& entry = entries[i - 1];
      if (is_events) context::restore_unwound({entry.address, entry.frame_object, entry.instruction});
      json_.object({}, [&] {
        cpython::FrameText text(entry.frame());
        text.line = entry.line();
        write_python_frame(json_, capture_, text);
        if (const size_t omitted = i > 1 ? entries.omitted_after(i - 2) : 0) {
          json_.number("omitted_after", static_cast<int64_t>(omitted));
        }
        if (locals != LocalsMode::kNone && entries.size() - i < kFramesWithLocals) {
          write_locals(json_, entry.frame(), locals == LocalsMode::kValues);
        }
      });
    }
  }

  Json& json_;
  const Capture& capture_;
  List<Object, 16> seen_;
};

bool runs_a_script(const cpython::Frame& outermost) {
  return cpython::runs_function(outermost, "<module>") || cpython::runs_function(outermost, "_run_module_as_main");
}

bool has_left_a_script(Object exception) {
  Kept<cpython::TracebackEntry> entries;
  entries.clear();
  if (cpython::is_exception(exception)) cpython::walk_traceback(exception, entries);
  return entries.size() != 0 && runs_a_script(entries[0].frame()) && cpython::module_global("sys", "ps1") == 0;
}

// A process that has left its script because of an exception can still crash on its way out. pytest and the prompt
// set the same variable, and go on.
Object exception_that_ended_the_script(const Event& event) {
  Kept<cpython::Frame> frames;
  frames.clear();
  for (const cpython::ThreadState& state : cpython::states_of(event.pid)) {
    cpython::walk_frames(state.address, Deadline::after(10 * kMillisecond), frames);
  }
  const Object exception = cpython::module_global("sys", "last_value");
  if (frames.size() == 0 || cpython::run_state() != "running") return exception;
  // The frames may be those of the excepthook, of an atexit handler or of the wait for threads.
  return !runs_a_script(frames[frames.size() - 1]) && has_left_a_script(exception) ? exception : 0;
}

// Python forgets an exception when its handler ends, unless the program, pytest or a prompt has kept it.
Object caught_exception(const Event& event, const cpython::ThreadState& state) {
  const Object held = cpython::held_exception(state.address);
  return held == 0 && state.thread == event.pid ? cpython::module_global("sys", "last_value") : held;
}

void write_exceptions(Json& json, const Capture& capture) {
  const Event& event = capture.event;
  ExceptionWriter writer(json, capture);
  if (event.exception != 0) {
    writer.write_chain(event.exception, "uncaught", event.thread);
  } else {
    writer.write_chain(exception_that_ended_the_script(event), "uncaught", event.pid);
  }
  for (const cpython::ThreadState& state : cpython::states_of(event.thread)) {
    if (event.is_crash()) writer.write_raised(cpython::raised_exception(state.address), state.thread);
    writer.write_chain(cpython::handled_exception(state.address), "handled", state.thread);
    if (event.is_crash()) writer.write_chain(caught_exception(event, state), "caught", state.thread);
  }
  for (const cpython::ThreadState& state : cpython::all_states()) {
    writer.write_chain(cpython::handled_exception(state.address), "handled", state.thread);
  }
}

}  // namespace

void write_sender(Json& json, const Event& event, pid_t sender, uid_t uid) {
  json.object("sender", [&] {
    json.number("pid", sender);
    json.number("uid", uid);
    TextBuffer<64> name;
    if (event.has_own_proc()) files::read_start(files::ProcPath(sender, "comm").c_str(), name);
    json.string_if_any("name", name.view());
  });
}

void write_event(Json& json, const Capture& capture) {
  const Event& event = capture.event;
  context::forget_restored();
  json.object("event", [&] {
    if (!event.is_state()) json.string("kind", event.kind_name());
    json.number("thread_id", event.thread);
    if (event.kind == EventKind::kHang) json.boolean("resumed", false);
    json.string_if_any("request", event.request);
    json.string_if_any("exit_call", event.exit_call);
    write_masked_if_any(json, "exit_message", event.exit_message);
    if (event.kind == EventKind::kTerminated) {
      json.string("signal", signals::name(event.termination.signal));
      write_sender(json, event, event.termination.sender, event.termination.sender_uid);
      json.flag("has_handler", event.termination.has_handler);
    }
    json.list("exceptions", [&] { write_exceptions(json, capture); });
  });
}

}  // namespace segvcatch::sections
