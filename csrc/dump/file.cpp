#include "dump/file.h"

#include <sys/utsname.h>

#include <utility>

#include "safe/sys.h"
#include "shared/file_names.h"

namespace segvcatch {
namespace {

namespace names = shared::file_names;

long make_folders(View folder) {
  long result = 0;
  for (size_t end = 1; end <= folder.size(); ++end) {
    if (end == folder.size() || folder[end] == '/') {
      const long made = sys::call(SYS_mkdirat, AT_FDCWD, Path(first(folder, end)).c_str(), S_IRWXU);
      if (made != -EEXIST && made != -ENOENT) result = made;
    }
  }
  return result;
}

bool is_private(View folder) {
  struct stat status = {};
  return sys::stat(Path(folder).c_str(), status, AT_SYMLINK_NOFOLLOW) && S_ISDIR(status.st_mode) &&
         status.st_uid == sys::call(SYS_geteuid) && (status.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

void add_host(Text& name) {
  utsname system = {};
  sys::call(SYS_uname, &system);
  View full = system.nodename;
  for (const char c : first(take_until(full, '.'), names::kHostCharacters)) {
    const bool is_plain = (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z') || c == '-';
    name.add(is_plain ? c : '_');
  }
}

void add_stem(Text& path, const DumpFile::Name& name) {
  for (View rest = names::kStem; !rest.empty();) {
    path.add(take_until(rest, '{'));
    const View field = take_until(rest, '}');
    if (field == "time") clock::add_compact(path, name.time);
    if (field == "host") add_host(path);
    if (field == "pid") path.number(name.pid);
    if (field == "id") path.add(first(name.id, names::kIdDigits));
  }
}

}  // namespace

void DumpFile::choose(Folder folder, Name name, Microseconds time_limit) {
  forget();
  is_spare_ = folder.is_spare;
  time_limit_ = time_limit;
  time_taken_ = 0;
  Text path(path_, sizeof path_);
  add_stem(path.add(folder.path).add('/'), name);
  Text(partial_path_, sizeof partial_path_).add(path.add(name.suffix).view()).add(names::kPartialSuffix);
}

template <typename Call>
long DumpFile::timed(Call call) {
  const Microseconds start = clock::now();
  busy_ = true;
  const long result = call();
  busy_ = false;
  time_taken_ += clock::now() - start;
  clock::beat();
  return result;
}

long DumpFile::create() {
  if (!ends_with(partial_path_, names::kPartialSuffix)) return -ENAMETOOLONG;
  const auto open = [this] {
    return sys::call(SYS_openat, AT_FDCWD, partial_path_, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  };
  // Making the folder takes a call for each of its parents, and mostly it is there.
  long fd = is_spare_ ? -ENOENT : open();
  if (fd == -ENOENT) {
    const long made = make_folders(folder());
    if (is_spare_ && !is_private(folder())) return made < 0 ? made : -EACCES;
    fd = open();
    if (fd == -ENOENT && made < 0) return made;
  }
  if (fd < 0) return fd;
  fd_ = static_cast<int>(fd);
  exists_ = true;
  return 0;
}

long DumpFile::append(View bytes) {
  // Few calls, since a network file system may take long for each. But each is also a heartbeat.
  constexpr size_t kChunkBytes = 1 << 20;
  if (const long error = exists_ ? 0 : timed([this] { return create(); })) return error;
  while (!bytes.empty()) {
    if (time_taken_ > time_limit_) return -ETIMEDOUT;
    const long count =
        timed([&] { return sys::call(SYS_write, fd_, bytes.data(), std::min(bytes.size(), kChunkBytes)); });
    if (count <= 0 && count != -EINTR) return count < 0 ? count : -EIO;
    if (count > 0) bytes = skip(bytes, count);
  }
  return 0;
}

long DumpFile::append_to(void* file, View bytes) { return static_cast<DumpFile*>(file)->append(bytes); }

long DumpFile::commit() {
  // A network file system reports a full disk only now.
  const long closed = timed([this] { return sys::call(SYS_close, std::exchange(fd_, -1)); });
  if (closed == -ENOSPC || closed == -EDQUOT) return closed;
  const long renamed = timed([this] { return sys::call(SYS_renameat, AT_FDCWD, partial_path_, AT_FDCWD, path_); });
  if (renamed == 0) exists_ = false;
  // A link is as atomic, where a sandbox forbids renaming.
  const auto link = [this] { return sys::call(SYS_linkat, AT_FDCWD, partial_path_, AT_FDCWD, path_, 0); };
  if (renamed != 0 && timed(link) != 0) return renamed;
  remove_partial();
  return 0;
}

void DumpFile::discard() {
  if (fd_ >= 0) timed([this] { return sys::call(SYS_close, fd_); });
  remove_partial();
}

void DumpFile::remove_partial() {
  if (exists_) timed([this] { return sys::call(SYS_unlinkat, AT_FDCWD, partial_path_, 0); });
  forget();
}

void DumpFile::forget() {
  fd_ = -1;
  exists_ = busy_ = false;
}

}  // namespace segvcatch
