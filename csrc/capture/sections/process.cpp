#include <sys/auxv.h>
#include <sys/utsname.h>

#include "capture/sections/sections.h"
#include "cpython/interpreter.h"
#include "safe/files.h"
#include "safe/memory_room.h"
#include "safe/soft_errors.h"
#include "safe/target.h"
#include "unwind/modules.h"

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
  sys::call(SYS_sched_getaffinity, target.pid, sizeof allowed, allowed);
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

// A container may have the driver's library and no /sys/module.
bool has_nvidia_driver() {
  const auto is_driver = [](const Module& module) { return starts_with(file_name(module.path), "libcuda.so"); };
  return std::any_of(modules::all().begin(), modules::all().end(), is_driver) ||
         sys::File("/sys/module/nvidia", O_PATH).fd() >= 0;
}

void write_pid_namespace(Json& json) {
  constexpr ino_t kFirstNamespace = 0xEFFFFFFC;  // PROC_PID_INIT_INO
  struct stat status = {};
  if (const sys::File file("/proc/self/ns/pid", O_RDONLY); sys::stat(file.fd(), status))
    json.number("pid_namespace", static_cast<int64_t>(status.st_ino));
  // The kernel's log names a process by its pid outside any container.
  json.flag("in_pid_namespace", status.st_ino != kFirstNamespace);
}

struct Row {
  View name;
  View key;
};

// From a file with rows such as "VmSize:  1024 kB".
void write_kilobyte_rows(Json& json, const char* path, std::initializer_list<Row> wanted) {
  files::for_each_field(path, ':', [&](View name, View value) {
    for (const Row& row : wanted) {
      if (row.name == name) json.number(row.key, static_cast<int64_t>(parse_number(value) << 10));
    }
  });
}

void write_number_in(Json& json, View key, const char* path) {
  if (const auto number = files::read_number(path)) json.number(key, static_cast<int64_t>(*number));
}

void write_limits(Json& json, const Event& event) {
  json.object("limits", [&] {
    for (const Limit& limit : event.limits) {
      if (!limit.known) continue;
      json.object(limit.name, [&] {
        for (const auto& [key, value] : {std::pair{"soft", limit.soft}, std::pair{"hard", limit.hard}}) {
          value > INT64_MAX ? json.null(key) : json.number(key, static_cast<int64_t>(value));
        }
      });
    }
  });
}

void write_fork(Json& json, const Capture& capture) {
  json.object("fork", [&] {
    json.number("parent_pid", facts.fork.parent);
    if (facts.fork.parent_threads > 0) json.number("parent_threads", facts.fork.parent_threads);
    json.list("thread_starts", [&] {
      for (const uint64_t start : facts.fork.thread_starts) json.address({}, start);
    });
    write_inherited_keys(json, capture.event_pthread());
  });
}

void write_working_directory(Json& json) {
  char folder[kMaxPath] = {};
  target.is_own() ? sys::call(SYS_getcwd, folder, sizeof folder - 1)
                  : sys::call(SYS_readlinkat, AT_FDCWD, TargetProcFile("cwd").c_str(), folder, sizeof folder - 1);
  json.string_if_any("working_directory", folder);
}

void write_environment(Json& json, const Environment& environment) {
  json.object("environment", [&] {
    for (View rest = environment.recorded(); !rest.empty();) {
      View value = take_until(rest, '\0');
      const View name = take_until(value, '=');
      write_masked(json, name, value);
    }
  });
}

}  // namespace

// The collector shares the process's memory, so its own figures are the process's.
void write_memory_use(Json& json) {
  json.object("memory", [&] {
    write_kilobyte_rows(json, TargetProcFile("status").c_str(),
                        {{"VmSize", "mapped_bytes"}, {"VmData", "data_bytes"}, {"VmRSS", "resident_bytes"}});
    write_kilobyte_rows(json, "/proc/meminfo",
                        {{"MemTotal", "machine_bytes"},
                         {"SwapTotal", "swap_bytes"},
                         {"CommitLimit", "commit_limit_bytes"},
                         {"Committed_AS", "committed_bytes"}});
    write_number_in(json, "overcommit", "/proc/sys/vm/overcommit_memory");
    write_number_in(json, "max_map_count", "/proc/sys/vm/max_map_count");
    const MemoryRoom room = find_memory_room();
    if (room.bytes <= INT64_MAX) json.number("available_bytes", static_cast<int64_t>(room.bytes));
    if (room.cgroup_limit != 0) json.number("cgroup_limit_bytes", static_cast<int64_t>(room.cgroup_limit));
    if (const int64_t kills = count_oom_kills(); kills >= 0) json.number("oom_kills", kills);
  });
}

void write_system_info(Json& json, const Capture& capture) {
  json.object("system_info", [&] {
    json.string("os", "Linux");
    json.string("cpu_arch", arch::kName);
    if (!facts.libc_version.empty()) json.string("libc", TextBuffer<64>("glibc ").add(facts.libc_version).view());
    json.number("page_size", static_cast<int64_t>(target.is_core() ? target.page_size : getauxval(AT_PAGESZ)));
    if (target.is_core()) return;  // it may be from another machine
    utsname names = {};
    sys::call(SYS_uname, &names);
    json.string_if_any("os_ver", names.release);
    json.string_if_any("hostname", names.nodename);
    TextBuffer<64> boot_id;
    if (files::read_start("/proc/sys/kernel/random/boot_id", boot_id)) json.string("boot_id", boot_id.view());
    if (capture.event.is_state()) return;  // the rest is too slow to read in every worker
    write_processor(json);
    write_gpu_driver(json);
    if (has_nvidia_driver()) write_gpu_log(json);
  });
}

void write_python(Json& json, const Capture& /*capture*/) {
  json.object("python", [&] {
    json.string_if_any("version", facts.python_version);
    json.string_if_any("executable", facts.executable);
    json.string_if_any("prefix", facts.prefix);
    json.string_if_any("base_prefix", facts.base_prefix);
    json.flag("free_threaded", cpython::layout.free_threaded);
    json.string_if_any("state", cpython::run_state());
  });
  if (!cpython::is_attached() && !facts.python_version.empty())
    soft_errors::add("python",
                     "there are no Python frames, since this is not laid out like any release of CPython 3.9 to 3.15");
}

void write_process(Json& json, const Capture& capture) {
  const Event& event = capture.event;
  const Environment& environment = capture.workspace.environment;
  json.object("process", [&] {
    if (event.parent_pid >= 0) json.number("parent_pid", event.parent_pid);
    if (const long uid = target.user(); uid >= 0) json.number("uid", uid);
    json.list("command_line", [&] {
      for (View rest = environment.command_line(); !rest.empty();) json.string({}, take_until(rest, '\0'));
    });
    if (facts.fork.parent != 0) write_fork(json, capture);
    write_environment(json, environment);
    if (target.is_core()) return;  // the rest was the kernel's to know
    write_working_directory(json);
    json.time("armed_time", facts.armed_time);
    write_pid_namespace(json);
    write_lineage(json, capture);
    write_limits(json, event);
    if (!event.is_state()) write_open_files(json, capture);
    if (!event.is_state()) write_memory_use(json);
  });
}

}  // namespace segvcatch::sections
