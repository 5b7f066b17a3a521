// asyncio's tasks that are suspended. One that is running is on its thread's stack.
#include "capture/sections/dependencies.h"
#include "capture/sections/sections.h"
#include "capture/threads/open_files.h"
#include "cpython/coroutines.h"
#include "cpython/interpreter.h"
#include "cpython/locals.h"
#include "safe/soft_errors.h"
#include "sampling/known_code.h"
#include "sampling/state_hash.h"

namespace segvcatch::sections {
namespace {

using cpython::AwaitingFrames;
using cpython::Object;
using watch::SharedObjects;

constexpr int64_t kWrittenOfOneStack = 4;  // the others are only counted

struct StackCount {
  uint64_t hash;
  Object tasks[kWrittenOfOneStack];
  int64_t count;
};

cpython::AsyncTasks tasks;
List<StackCount, 64> stacks;

void count_task(Object task) {
  AwaitingFrames frames;
  cpython::read_awaiting_frames(task, frames);
  if (frames.empty()) return;
  uint64_t hash = cpython::event_loop_of(task);
  for (const cpython::Frame& frame : frames) {
    watch::mix(hash, frame.code);
    watch::mix(hash, cpython::instruction_offset(frame));
  }
  StackCount* stack = std::find_if(stacks.begin(), stacks.end(), [=](auto& one) { return one.hash == hash; });
  if (stack == stacks.end()) stack = stacks.add({hash, {}, 0});
  if (stack == nullptr) return;
  if (stack->count < kWrittenOfOneStack) stack->tasks[stack->count] = task;
  ++stack->count;
}

// A stream, of asyncio, aiohttp or anyio, leads to its transport through its protocol and any layer of TLS.
int find_descriptor(Object stream) {
  constexpr int kMaxSteps = 6;
  constexpr View kDescriptors[] = {"_sock_fd", "_fileno"};
  constexpr View kSteps[] = {"_ssl_protocol", "_transport", "transport", "_protocol"};
  for (int i = 0; i < kMaxSteps && stream != 0; ++i) {
    for (const View name : kDescriptors) {
      if (int64_t fd = 0; cpython::read_int(cpython::attribute_of(stream, name), fd)) return static_cast<int>(fd);
    }
    Object next = 0;
    for (const View name : kSteps) next = next != 0 ? next : cpython::attribute_of(stream, name);
    stream = next;
  }
  return -1;
}

void write_descriptor(Json& json, const Capture& capture, const cpython::Frame& innermost) {
  if (watch::kind_of(innermost) == watch::CodeKind::kOwn) return;
  int fd = find_descriptor(cpython::local_named(innermost, "self"));
  // The loop's own sock_recv and sock_connect. A socket starts with its descriptor.
  if (const Object socket = cpython::local_named(innermost, "sock");
      cpython::base_named(cpython::type_of(socket), "_socket.socket") != 0)
    fd = memory::get<int>(socket + cpython::layout.object.header_bytes);
  Path name;
  if (fd >= 0) open_files::add_name(capture.event, {capture.event.pid, fd}, name);
  if (name.size() == 0) return;
  TextBuffer<128> peer;
  open_files::add_peer(capture, {capture.event.pid, fd}, name.view(), peer);
  json.object("wait", [&] {
    json.list("files", [&] { write_masked(json, {}, name.view()); });
    write_masked_if_any(json, "peer", peer.view());
  });
}

void write_objects(Json& json, Object task, const AwaitingFrames& frames) {
  SharedObjects awaited;
  SharedObjects held;
  SharedObjects used;
  for (SharedObjects* objects : {&awaited, &held, &used}) objects->clear();
  size_t waiting = frames.size();
  while (waiting > 0 && watch::is_machinery(watch::kind_of(frames[waiting - 1]))) --waiting;
  for (size_t i = 0; i < frames.size(); ++i) {
    if (i >= waiting) awaited.add_awaited_within(frames[i]);
    held.add_held_by(frames[i], i + 1 < frames.size() ? &frames[i + 1] : nullptr, true);
    used.add_used_by(frames[i]);
  }
  if (waiting != 0 && waiting + 1 == frames.size() && cpython::runs_function(frames[waiting], "sleep")) {
    awaited.clear();
    awaited.add_awaited_from(frames[waiting - 1], true);
  } else {
    const Object future = cpython::awaited_future(frames.end()[-1]);
    awaited.add_object(future);
    // That of run_in_executor stands for one of a pool.
    cpython::Related related;
    cpython::find_called_back(future, related);
    for (const Object object : related) {
      if (cpython::has_type_named(object, "Future")) awaited.add_object(object);
    }
  }
  // gather, wait, shield and a TaskGroup each give their tasks a callback that knows what to complete.
  cpython::Related related;
  cpython::find_called_back(task, related);
  for (const Object object : related) {
    if (watch::shared_kind(object) != "task") held.add_object(object);
  }
  write_shared_objects(json, "awaits", awaited);
  write_shared_objects(json, "holds", held);
  write_shared_objects(json, "uses", used);
}

void write_task(Json& json, const Capture& capture, Object task, int64_t others) {
  AwaitingFrames frames;
  cpython::read_awaiting_frames(task, frames);
  if (frames.empty()) return;
  json.object({}, [&] {
    json.number("thread_id", 0);
    json.address("task_address", task);
    TextBuffer<128> name;
    cpython::add_str(cpython::name_of_task(task), name);
    name.size() != 0 ? write_masked(json, "thread_name", name.view()) : json.null("thread_name");
    if (int64_t pthread = 0;
        cpython::read_int(cpython::attribute_of(cpython::event_loop_of(task), "_thread_id"), pthread))
      json.number("loop_thread", cpython::thread_id_of(pthread));
    if (others > 0) json.number("omitted_alike", others);
    json.list("frames", [&] {
      for (size_t i = frames.size(); i-- > 0;)
        json.object({}, [&] { write_python_frame(json, capture, cpython::FrameText(frames[i])); });
    });
    write_objects(json, task, frames);
    write_descriptor(json, capture, frames.end()[-1]);
  });
}

}  // namespace

void write_tasks(Json& json, const Capture& capture) {
  if (!may_be_stalled(capture.event)) return;
  const Deadline deadline = search_deadline(capture);
  stacks.clear();
  watch::forget_kinds();
  cpython::find_all_tasks(tasks);
  const Deadline to_count = deadline.at_most(deadline.left() * 3 / 4);
  for (size_t i = 0; i < tasks.size() && !to_count.passed(); ++i) count_task(tasks[i]);
  if (to_count.passed() || tasks.full() || stacks.full())
    soft_errors::add("tasks", "some of asyncio's tasks may be missing");
  for (const StackCount& stack : stacks) {
    for (int64_t i = 0; i < std::min(stack.count, kWrittenOfOneStack) && !deadline.passed(); ++i)
      write_task(json, capture, stack.tasks[i], i == 0 ? stack.count - kWrittenOfOneStack : 0);
  }
}

}  // namespace segvcatch::sections
