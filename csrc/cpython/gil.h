// The main interpreter's GIL, for a copy of the process in which its holder and its waiters are gone.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

// The calling thread must hold it. Returns null if there is none, as in a free-threaded build.
extern void* segvcatch_find_gil(void);
extern void segvcatch_reset_gil(void* gil);

#ifdef __cplusplus
}
#endif
