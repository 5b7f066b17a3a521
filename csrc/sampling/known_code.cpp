#include "sampling/known_code.h"

#include "cpython/locals.h"

namespace segvcatch::watch {
namespace {

using cpython::Frame;
using cpython::layout;

constexpr View kWaitingFiles[] = {"/threading.py",
                                  "/queue.py",
                                  "/selectors.py",
                                  "/subprocess.py",
                                  "/concurrent/futures/_base.py",
                                  "/multiprocessing/connection.py",
                                  "/multiprocessing/forkserver.py",
                                  "/multiprocessing/popen_fork.py",
                                  "/multiprocessing/popen_forkserver.py",
                                  "/multiprocessing/queues.py",
                                  "/multiprocessing/resource_tracker.py",
                                  "/multiprocessing/synchronize.py",
                                  "/huggingface_hub/utils/_fixes.py"};
constexpr View kEventLoopFiles[] = {"/asyncio/", "/uvloop/", "/nest_asyncio", "/tornado/ioloop.py",
                                    "/tornado/platform/"};

struct ServingPlace {
  View file;
  View function;
};

constexpr ServingPlace kServingPlaces[] = {
    {"/ipykernel/kernelapp.py", "start"},
    {"/ipykernel/kernelbase.py", "_input_request"},
    {"/ray/_private/worker.py", "main_loop"},
    {"/grpc/_server.py", "wait_for_termination"},
    {"/grpc/aio/_server.py", "wait_for_termination"},
    {"/celery/worker/loops.py", "asynloop"},
    {"/celery/worker/loops.py", "synloop"},
    {"/pika/adapters/blocking_connection.py", "start_consuming"},
    // These hold the socket that their workers listen on.
    {"/gunicorn/arbiter.py", "run"},
    {"/uvicorn/supervisors/", "run"},
    // The rest are for where the kernel does not tell a thread's system call.
    {"/socket.py", "accept"},
    {"/socketserver.py", "serve_forever"},
    {"/gunicorn/workers/sync.py", "wait"},
    {"/cmd.py", "cmdloop"},
    {"/code.py", "raw_input"},
};

// What those places wait through.
constexpr View kTransportFiles[] = {
    "/zmq/", "/grpc/", "/kombu/", "/amqp/", "/redis/", "/pika/", "/gunicorn/arbiter.py", "/uvicorn/supervisors/"};

constexpr View kWithinJobFiles[] = {"/torch/distributed/", "/multiprocessing/forkserver.py",
                                    "/multiprocessing/managers.py", "/multiprocessing/resource_sharer.py"};

struct KnownFile {
  cpython::Object name;
  CodeKind kind;
};

KnownFile known_files[127];

template <typename Parts>
bool contains_any(View path, const Parts& parts) {
  return std::any_of(std::begin(parts), std::end(parts), [path](View part) { return contains(path, part); });
}

CodeKind kind_of_file(View path) {
  const bool is_installed = contains(path, "-packages/");
  if (!is_installed && !contains(path, "/python3.")) {
    return starts_with(path, "<frozen") ? CodeKind::kLibrary : CodeKind::kOwn;
  }
  if (contains_any(path, kEventLoopFiles)) return CodeKind::kEventLoop;
  if (ends_with_any(path, kWaitingFiles) || contains(path, "/filelock/")) return CodeKind::kWaiting;
  return !is_installed && ends_with(path, "/logging/__init__.py") ? CodeKind::kLogging : CodeKind::kLibrary;
}

}  // namespace

CodeKind kind_of(const Frame& frame) {
  const cpython::Object name = memory::get(frame.code + layout.code.file);
  KnownFile& known = known_files[name % std::size(known_files)];
  if (known.name != name || name == 0) known = {name, kind_of_file(CodeText(frame, layout.code.file).text.view())};
  return known.kind;
}

void forget_kinds() { std::fill(std::begin(known_files), std::end(known_files), KnownFile{}); }

bool is_in_file(const Frame& frame, View part_of_path) {
  return kind_of(frame) != CodeKind::kOwn && contains(CodeText(frame, layout.code.file).text.view(), part_of_path);
}

size_t count_waiting_frames(const RunningStack& frames) {
  size_t count = 0;
  while (count < frames.size() && is_machinery(kind_of(frames[count]))) ++count;
  return count;
}

bool has_event_loop(const RunningStack& frames) {
  for (size_t i = 0; i < frames.size(); ++i) {
    if (kind_of(frames[i]) == CodeKind::kEventLoop) return true;
  }
  return false;
}

bool is_serving_place(const Frame& frame) {
  return std::any_of(std::begin(kServingPlaces), std::end(kServingPlaces), [&](const ServingPlace& place) {
    return cpython::runs_function(frame, place.function) && is_in_file(frame, place.file);
  });
}

bool is_in_serving_place(const RunningStack& frames) {
  for (size_t i = 0; i < frames.size() && kind_of(frames[i]) != CodeKind::kOwn; ++i) {
    if (is_serving_place(frames[i])) return true;
    const bool only_waits = is_machinery(kind_of(frames[i])) ||
                            contains_any(CodeText(frames[i], layout.code.file).text.view(), kTransportFiles);
    if (!only_waits) break;
  }
  return false;
}

bool listens_within_job(const RunningStack& frames) {
  for (size_t i = 0; i < frames.size() && kind_of(frames[i]) != CodeKind::kOwn; ++i) {
    if (contains_any(CodeText(frames[i], layout.code.file).text.view(), kWithinJobFiles)) return true;
  }
  return false;
}

}  // namespace segvcatch::watch
