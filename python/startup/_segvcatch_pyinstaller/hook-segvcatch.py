"""What a frozen program needs of segvcatch, and PyInstaller cannot find by following imports."""

from PyInstaller.utils.hooks import collect_data_files  # type: ignore[import-not-found, import-untyped, unused-ignore]

# The extension loads its own copies of libunwind by path, in the order that a file beside them gives.
datas = collect_data_files("segvcatch", subdir="_libs")
# The package imports these by name, on first use.
hiddenimports = ["segvcatch._logging", "segvcatch.store.reading"]
