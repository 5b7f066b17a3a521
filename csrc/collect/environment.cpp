#include "collect/environment.h"

#include "arm/config.h"
#include "dump/secrets.h"
#include "safe/files.h"
#include "safe/memory.h"

namespace segvcatch::environment {
namespace {

// docs/privacy.md lists these too, and a test compares the two.
constexpr const char* kListed[] = {
    // torchrun
    "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK", "MASTER_ADDR", "MASTER_PORT",
    "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT",
    // Slurm
    "SLURM_JOB_ID", "SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS", "SLURM_STEP_ID", "SLURM_ARRAY_JOB_ID",
    "SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT",
    // MPI
    "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "PMI_RANK", "PMI_SIZE", "PMIX_RANK",
    "PMIX_NAMESPACE",
    // Ray, Kubernetes and pytest
    "RAY_JOB_ID", "HOSTNAME", "JOB_NAME", "JOB_COMPLETION_INDEX", "KUBERNETES_SERVICE_HOST", "PYTEST_CURRENT_TEST",
    "PYTEST_XDIST_WORKER",
    // What decides which native code runs
    "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "OPENBLAS_CORETYPE", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONMALLOC",
    "CONDA_PREFIX", "VIRTUAL_ENV"};

constexpr size_t kMaxStrings = 16384;
constexpr size_t kLongestString = 32768;

Pool<1 << 20> current;
Pool<1 << 16> arguments;
Pool<1 << 18> private_text;

template <typename Visit>
void for_each_string(uint64_t array, Visit visit) {
  for (size_t i = 0; i < kMaxStrings; ++i) {
    const uint64_t string = memory::get(array + i * sizeof string);
    if (string == 0) break;
    TextBuffer<kLongestString> text;
    if (memory::read_string(string, text)) visit(text.view());
  }
}

bool has_secret_name(View entry) {
  const View name = take_until(entry, '=');
  return secrets::is_secret_name(name) && !is_listed(name);
}

void keep_private(View entry) {
  const bool is_secret = has_secret_name(entry);
  if (is_listed(take_until(entry, '='))) return;
  const View kept = private_text.keep(entry);
  if (is_secret) secrets::remember(kept);
}

void load_variables() {
  for_each_string(memory::get(config.environ_at), [](View entry) { current.keep(entry); });
  // Those named as secrets go first, in case room runs out.
  for (const bool secret_pass : {true, false}) {
    const auto consider = [secret_pass](View entry) {
      if (has_secret_name(entry) == secret_pass) keep_private(entry);
      return true;
    };
    config.settings.for_each(consider);
    current.for_each(consider);
    // A careful program takes a secret out of its environment, but the block that it started with stays.
    files::for_each_record(sys::File("/proc/self/environ", O_RDONLY), '\0', [&](View entry) {
      View value = entry;
      const View name = take_until(value, '=');
      return get(name) == value || consider(entry);
    });
  }
}

void load_arguments() {
  bool follows_secret_flag = false;
  const auto add = [&](View argument) {
    TextBuffer<kMaxPath> masked;
    const bool is_flag = starts_with(argument, "-");
    follows_secret_flag && !is_flag ? static_cast<void>(masked.add(secrets::kMask)) : secrets::mask(argument, masked);
    if (!starts_with(argument, masked.view())) private_text.keep(argument);
    follows_secret_flag = is_flag && !contains(argument, "=") && secrets::is_secret_name(argument);
    arguments.keep(masked.view());
    return true;
  };
  // /proc shows a title that the process has given itself, as Ray's workers do.
  files::for_each_record(sys::File("/proc/self/cmdline", O_RDONLY), '\0', add);
  if (arguments.all().empty()) for_each_string(config.arguments, add);
}

}  // namespace

void load() {
  current.clear();
  arguments.clear();
  private_text.clear();
  secrets::forget_all();
  load_variables();
  load_arguments();
  secrets::set_private_text(private_text.all());
}

View get(View name) {
  for (View rest = current.all(); !rest.empty();) {
    View entry = take_until(rest, '\0');
    if (take_until(entry, '=') == name) return entry;
  }
  return {};
}

View variables() { return current.all(); }

View command_line() {
  const View all = arguments.all();
  return first(all, all.find_last_not_of('\0') + 2);  // a process title is padded with NULs
}

bool is_listed(View name) { return is_one_of(name, kListed); }

}  // namespace segvcatch::environment
