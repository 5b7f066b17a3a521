"""The recorder: one process for each host and run, outside the job. It alone writes to the dump folder for the job.

Its main thread never touches a folder or a destination: `storage` has threads for the first, and `workers` forks for
the second and for any work on a dump.
"""
