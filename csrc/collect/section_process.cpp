#include <sys/auxv.h>
#include <sys/utsname.h>

#include "arm/config.h"
#include "collect/crash.h"
#include "collect/environment.h"
#include "collect/sections.h"
#include "cpython/interpreter.h"
#include "safe/files.h"
#include "safe/soft_errors.h"

namespace segvcatch::sections {
namespace {

// The first processor's record is enough, and on a large machine the rest is slow to make.
void write_processor(Json& json) {
  files::for_each_record(sys::File("/proc/cpuinfo", O_RDONLY), '\n', [&](View line) {
    const View name = trim(take_until(line, ':'));
    if (name == "model name") json.string("cpu_info", trim(line));
    if (name == "flags" || name == "Features") json.string("cpu_features", trim(line));
    return !name.empty() && name != "flags" && name != "Features";
  });
  uint64_t allowed[128] = {};
  int count = 0;
  sys::call(SYS_sched_getaffinity, 0, sizeof allowed, allowed);
  for (const uint64_t word : allowed) count += __builtin_popcountll(word);
  if (count > 0) json.number("cpu_count", count);
}

// From the kernel's list of modules, which involves no call into the driver.
void write_gpu_driver(Json& json) {
  for (const char* path : {"/sys/module/nvidia/version", "/sys/module/amdgpu/version"}) {
    TextBuffer<64> version;
    if (files::read_start(path, version)) return json.string("gpu_driver", version.view());
  }
}

void write_limits(Json& json) {
  json.object("limits", [&] {
    for (const Limit& limit : crash.limits) {
      if (!limit.known) continue;
      json.object(limit.name, [&] {
        for (const auto& [key, value] : {std::pair{"soft", limit.soft}, std::pair{"hard", limit.hard}}) {
          value > INT64_MAX ? json.null(key) : json.number(key, static_cast<int64_t>(value));
        }
      });
    }
  });
}

void write_fork(Json& json) {
  json.object("fork", [&] {
    json.number("parent_pid", fork_record.parent);
    if (fork_record.parent_threads > 0) json.number("parent_threads", fork_record.parent_threads);
    json.list("thread_starts", [&] {
      for (const uint64_t start : fork_record.thread_starts) json.address({}, start);
    });
  });
}

void write_environment(Json& json) {
  json.object("environment", [&] {
    for (View rest = environment::variables(); !rest.empty();) {
      View value = take_until(rest, '\0');
      const View name = take_until(value, '=');
      if (environment::is_listed(name)) write_masked(json, name, value);
    }
  });
}

}  // namespace

void write_system_info(Json& json) {
  json.object("system_info", [&] {
    utsname names = {};
    sys::call(SYS_uname, &names);
    json.string("os", "Linux");
    json.string_if_any("os_ver", names.release);
    json.string_if_any("hostname", names.nodename);
    json.string("cpu_arch", arch::kName);
    json.string("libc", TextBuffer<64>("glibc ").add(config.libc_version).view());
    json.number("page_size", static_cast<int64_t>(getauxval(AT_PAGESZ)));
    write_processor(json);
    write_gpu_driver(json);
  });
}

void write_python(Json& json) {
  json.object("python", [&] {
    json.string_if_any("version", config.python_version);
    json.string_if_any("executable", config.executable);
    json.string_if_any("prefix", config.prefix);
    json.string_if_any("base_prefix", config.base_prefix);
    json.flag("free_threaded", cpython::layout.free_threaded);
    json.string_if_any("state", cpython::run_state());
  });
  if (!cpython::is_attached())
    soft_errors::add("python", "this Python's layout is unknown, so there are no Python frames");
}

void write_process(Json& json) {
  json.object("process", [&] {
    if (crash.parent_pid >= 0) json.number("parent_pid", crash.parent_pid);
    if (const long uid = sys::call(SYS_geteuid); uid >= 0) json.number("uid", uid);
    json.list("command_line", [&] {
      for (View rest = environment::command_line(); !rest.empty();) json.string({}, take_until(rest, '\0'));
    });
    char folder[kMaxPath] = {};
    sys::call(SYS_getcwd, folder, sizeof folder - 1);
    json.string_if_any("working_directory", folder);
    json.time("armed_time", config.armed_time);
    if (fork_record.parent != 0) write_fork(json);
    write_limits(json);
    write_environment(json);
  });
  json.object("job", [] {});  // the Python side derives it from the above
}

}  // namespace segvcatch::sections
