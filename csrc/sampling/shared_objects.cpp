#include "sampling/shared_objects.h"

#include "cpython/containers.h"
#include "cpython/interpreter.h"
#include "cpython/locals.h"
#include "cpython/locks.h"
#include "cpython/name_uses.h"
#include "cpython/with_blocks.h"
#include "safe/target.h"
#include "sampling/known_code.h"

namespace segvcatch::watch {
namespace {

using cpython::CodePart;
using cpython::Frame;
using cpython::layout;
using cpython::NameUses;
using cpython::Object;

constexpr int64_t kMaxItems = 256;
constexpr int kMaxAttributes = 48;
constexpr size_t kNamesInPollingLoop = 24;  // a longer loop does work of its own

// threading, multiprocessing and asyncio name their classes alike.
constexpr std::pair<View, View> kKinds[] = {
    {"_thread.lock", "lock"},
    {"_thread.RLock", "lock"},
    {"Lock", "lock"},
    {"RLock", "lock"},
    {"Queue", "queue"},
    {"SimpleQueue", "queue"},
    {"_queue.SimpleQueue", "queue"},
    {"Event", "event"},
    {"Condition", "condition"},
    {"Semaphore", "semaphore"},
    {"Barrier", "barrier"},
    {"_asyncio.Task", "task"},
    {"Task", "task"},
    {"_asyncio.Future", "future"},
    {"Future", "future"},
    {"ApplyResult", "future"},
    {"TaskGroup", "tasks"},
    {"_AsCompletedIterator", "tasks"},
    {"Thread", "thread"},
    {"Popen", "process"},
    {"Process", "process"},
    {"BaseProcess", "process"},
};

constexpr View kMethods[] = {"put",      "put_nowait", "get",      "get_nowait", "task_done",  "join",    "set",
                             "clear",    "wait",       "wait_for", "notify",     "notify_all", "acquire", "release",
                             "result",   "set_result", "qsize",    "empty",      "full",       "is_set",  "locked",
                             "is_alive", "done",       "ready",    "poll"};
constexpr View kPolls[] = {"qsize", "empty", "full", "is_set", "locked", "is_alive", "done", "ready", "poll"};

View known_method(Object name) {
  TextBuffer<16> text;
  cpython::add_str(name, text);
  const View* found = std::find(std::begin(kMethods), std::end(kMethods), text.view());
  return found != std::end(kMethods) ? *found : View();
}

View method_after(const NameUses& uses, size_t index) {
  const bool is_owner = index + 1 < uses.size() && uses[index + 1].owner == uses[index].value;
  return is_owner ? known_method(uses[index + 1].name) : View();
}

pid_t id_of(Object object, View kind) {
  int64_t number = 0;
  if (kind == "thread") {
    cpython::read_int(cpython::attribute_of(object, "_native_id"), number);
    return target.thread_id(static_cast<pid_t>(number));
  }
  if (kind != "process") return 0;
  const Object popen = cpython::attribute_of(object, "_popen");
  cpython::read_int(cpython::attribute_of(popen != 0 ? popen : object, "pid"), number);
  return static_cast<pid_t>(number);
}

}  // namespace

View shared_kind(Object object) {
  Object type = cpython::type_of(object);
  for (int i = 0; i < cpython::kMaxBases && type != 0; ++i, type = memory::get(type + layout.type.base)) {
    TextBuffer<32> name;
    memory::read_string(memory::get(type + layout.type.name), name);
    for (const auto& [known, kind] : kKinds) {
      if (name.view() == known) return kind;
    }
  }
  return {};
}

void SharedObjects::add_object(Object object, View method) {
  const auto is_same = [&](const SharedObject& one) {
    return one.address == object && (method.empty() || one.method == method);
  };
  if (object == 0 || full() || std::any_of(begin(), end(), is_same)) return;
  if (const View kind = shared_kind(object); !kind.empty()) add({object, kind, method, id_of(object, kind)});
}

void SharedObjects::add_used_by(const Frame& frame) {
  if (is_machinery(kind_of(frame))) return;
  NameUses uses;
  cpython::read_name_uses(frame, CodePart::kWhole, uses);
  for (size_t i = 0; i < uses.size(); ++i) add_object(uses[i].value, method_after(uses, i));
  // A module's variables are every function's.
  if (cpython::runs_function(frame, "<module>")) return;
  cpython::Locals locals;
  cpython::read_locals(frame, locals);
  for (const cpython::Local& local : locals) {
    add_object(local.value);
    if (!cpython::str_equals(local.name, "self")) continue;
    cpython::DictItems attributes = cpython::DictItems::of_attributes(local.value);
    Object name = 0;
    Object value = 0;
    for (int i = 0; i < kMaxAttributes && attributes.next(name, value); ++i) add_object(value);
  }
}

void SharedObjects::add_held_by(const Frame& frame, const Frame* callee, bool is_suspended) {
  cpython::Entered entered;
  cpython::find_entered(frame, callee, is_suspended, entered);
  for (const Object object : entered) {
    const View kind = shared_kind(object);
    if (kind != "lock" && kind != "semaphore") continue;
    const uint64_t semaphore = cpython::semaphore_between_processes(object);
    add({semaphore != 0 ? semaphore : object, kind, {}, 0});
  }
  if (cpython::runs_function(frame, "run") && is_in_file(frame, "/concurrent/futures/thread.py"))
    add_object(cpython::attribute_of(cpython::local_in_slot(frame, 0).value, "future"));
}

void SharedObjects::add_awaited_within(const Frame& frame) {
  cpython::Locals locals;
  cpython::read_locals(frame, locals);
  for (const cpython::Local& local : locals) {
    if (cpython::str_equals(local.name, "self"))
      add_object(local.value, known_method(memory::get(frame.code + layout.code.name)));
    // These are the standard library's names for what wait_for, run_until_complete and uvloop's run wait for,
    constexpr View kFutures[] = {"fut", "future", "task"};
    if (cpython::is_one_of(local.name, kFutures)) add_object(local.value);
    // and likewise for concurrent.futures, whose `map` waits for one that it has taken out of them.
    if (!cpython::str_equals(local.name, "fs") || cpython::runs_function(frame, "result_iterator")) continue;
    cpython::for_each_item(local.value, kMaxItems, [this](Object future) {
      if (cpython::str_equals(cpython::attribute_of(future, "_state"), "RUNNING")) add_object(future);
    });
  }
}

void SharedObjects::add_awaited_from(const Frame& frame, bool sleeps) {
  NameUses uses;
  cpython::read_name_uses(frame, sleeps ? CodePart::kLoop : CodePart::kLine, uses);
  if (sleeps && uses.size() > kNamesInPollingLoop) return;
  for (size_t i = uses.size(); i-- > 0;) {
    const View method = method_after(uses, i);
    // A call of any other object's method would have a frame of its own.
    const bool is_native =
        shared_kind(uses[i].value) == "lock" || cpython::has_type_named(uses[i].value, "_queue.SimpleQueue");
    if (sleeps ? !is_one_of(method, kPolls) : !is_native) continue;
    add_object(uses[i].value, method);
    if (!sleeps && !empty()) return;  // the line's last is the one that it has come to
  }
}

}  // namespace segvcatch::watch
