#include "dump/file.h"

#include <sys/utsname.h>

#include "safe/sys.h"

namespace segvcatch {
namespace {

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
  constexpr size_t kLongest = 40;
  utsname names = {};
  sys::call(SYS_uname, &names);
  View full = names.nodename;
  for (const char c : first(take_until(full, '.'), kLongest)) {
    const bool is_plain = (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z') || c == '-';
    name.add(is_plain ? c : '_');
  }
}

}  // namespace

long DumpFile::create(View folder, bool is_spare, Microseconds time, pid_t pid, View id) {
  constexpr size_t kIdDigits = 8;
  fd_ = -1;
  Text path(path_, sizeof path_);
  clock::add_compact(path.add(folder).add('/'), time);
  add_host(path.add('-'));
  path.add('-').number(pid).add('-').add(first(id, kIdDigits)).add(".json");
  if (Text(partial_path_, sizeof partial_path_).add(path.view()).add(".part").full()) return -ENAMETOOLONG;
  busy_ = true;
  const long result = open(folder, is_spare);
  busy_ = false;
  return result;
}

long DumpFile::open(View folder, bool is_spare) {
  const long made = make_folders(folder);
  if (is_spare && !is_private(folder)) return made < 0 ? made : -EACCES;
  const long fd =
      sys::call(SYS_openat, AT_FDCWD, partial_path_, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (fd < 0) return fd == -ENOENT && made < 0 ? made : fd;
  fd_ = static_cast<int>(fd);
  return 0;
}

long DumpFile::commit() {
  busy_ = true;
  // A network file system reports a full disk only now.
  const long closed = sys::call(SYS_close, fd_);
  long result = closed == -ENOSPC || closed == -EDQUOT
                    ? closed
                    : sys::call(SYS_renameat, AT_FDCWD, partial_path_, AT_FDCWD, path_);
  // A link is as atomic, where a sandbox forbids renaming.
  if (result != 0 && result != closed && sys::call(SYS_linkat, AT_FDCWD, partial_path_, AT_FDCWD, path_, 0) == 0) {
    remove_partial();
    result = 0;
  }
  fd_ = -1;
  busy_ = false;
  return result;
}

void DumpFile::discard() {
  if (fd_ >= 0) sys::call(SYS_close, fd_);
  fd_ = -1;
  remove_partial();
}

void DumpFile::remove_partial() {
  if (ends_with(partial_path_, ".part")) sys::call(SYS_unlinkat, AT_FDCWD, partial_path_, 0);
}

}  // namespace segvcatch
