"""Jobs whose ranks wait for each other, as they do on GPUs. loop.py has what they call."""

from verdicts.case import Case

BOTH = ("gloo", "nccl")
NO_RECORDER = {"TORCH_FR_BUFFER_SIZE": 0, "TORCH_NCCL_TRACE_BUFFER_SIZE": 0}

CASES = [
    Case(
        "late_rank_waits_for_its_own_kernel",
        "Rank 2 waits for a kernel of its own, and only rank 0's stack differs.",
        "train(lambda _: run_endless_kernel(), 2)",
        culprits=(2,),
        says=("never issued all_reduce 5 (group 1)", "step=3", "waiting for the GPU"),
        backends=BOTH,
    ),
    Case(
        "late_rank_without_a_flight_recorder",
        "The same with no flight recorder, so that nothing shows which rank is late.",
        "train(lambda _: run_endless_kernel(), 2)",
        says=("no rank stands out",),
        env=NO_RECORDER,
    ),
    Case(
        "stuck_reader_without_a_flight_recorder",
        "Rank 1 reads from a server that never answers.",
        "train(lambda _: fetch_shard(), 1)",
        culprits=(1,),
        says=("fetch_shard", "127.0.0.1", "comparison of stacks"),
        env=NO_RECORDER,
    ),
    Case(
        "worker_reads_from_a_silent_server",
        "A DataLoader worker of rank 1 reads sample 84 from a server that never answers.",
        """
        class Images(torch.utils.data.Dataset):
            def __getitem__(self, index):
                return fetch_shard()

        train(lambda _: list(torch.utils.data.DataLoader(Images(), sampler=[84], num_workers=1)), 1)
        """,
        culprits=(1,),
        says=("never issued all_reduce", "DataLoader worker", "fetch_shard", "index=84", "127.0.0.1", "no time-out"),
        backends=BOTH,
    ),
    Case(
        "ranks_wait_for_the_lock_of_a_stuck_download",
        "Rank 0 holds the cache's lock while it reads from a silent server. Rank 1 waits for that lock.",
        """
        import fcntl
        start()
        cache = open("cache.lock", "w")
        if RANK == 0:
            fcntl.flock(cache, fcntl.LOCK_EX)
        dist.barrier()
        if RANK < 2:
            fcntl.flock(cache, fcntl.LOCK_EX)
            fetch_shard()
        dist.barrier()
        """,
        culprits=(0,),
        says=("never issued barrier", "fetch_shard", "cache.lock"),
    ),
    Case(
        "rank_polls_for_the_file_of_a_stuck_download",
        "Rank 1 polls for the file that rank 0 is to write, and rank 0 reads from a silent server.",
        """
        start()
        if RANK == 0:
            fetch_shard()
        while not os.path.exists("downloaded"):
            time.sleep(0.1)
        """,
        ranks=2,
        culprits=(0,),
        says=("fetch_shard", "polling downloaded"),
    ),
    Case(
        "barrier_under_a_file_lock",
        "The rank that gets the lock waits in a barrier for the others, which wait for the lock.",
        """
        import filelock
        start()
        with filelock.FileLock("cache.lock"):
            dist.barrier()
        """,
        says=("deadlocked", "holds a file's lock", "barrier", "cache.lock"),
    ),
    Case(
        "rank_is_at_a_prompt",
        "Rank 1 asks for a key on its stdin, and the others wait for its gradients.",
        """
        os.dup2(os.pipe()[0], 0)
        def log_in(_):
            input("API key: ")
        train(log_in, 1)
        """,
        culprits=(1,),
        says=("never issued all_reduce", "log_in"),
    ),
    Case(
        "rank_retries_until_the_job_is_ended",
        "Rank 2 tries again and again to reach a server that is down.",
        """
        def download(_):
            for attempt in range(1000):
                try:
                    return socket.create_connection(closed.getsockname())
                except OSError:
                    time.sleep(0.5)
        closed = socket.socket()
        closed.bind(("127.0.0.1", 0))
        threading.Timer(25, os.kill, (os.getpid(), signal.SIGTERM)).start()
        train(download, 2)
        """,
        culprits=(2,),
        says=("never issued all_reduce", "download", "ConnectionRefusedError"),
        hangs=False,
    ),
    Case(
        "ranks_name_different_roots",
        "Rank 2 takes rank 1 for the root of a broadcast, and the others rank 0.",
        """
        start()
        dist.broadcast(ones(4), src=1 if RANK == 2 else 0)
        dist.barrier()
        """,
        says=("different root ranks",),
    ),
    Case(
        "rank_skips_a_new_group",
        "Rank 2 does not call new_group for a group that it is no member of.",
        """
        start()
        if RANK < 2:
            dist.new_group([0, 1])
        dist.new_group()
        """,
        culprits=(2,),
        says=("rank 2 has called it 2 times", "ranks 0-1 have called it 3 times"),
    ),
    Case(
        "rank_waits_for_a_key_that_nobody_sets",
        "Rank 1 waits for a key of the store, and the others wait for rank 1.",
        'train(lambda _: dist.distributed_c10d._get_default_store().get("run_name"), 1)',
        says=("a key of the store",),
    ),
    Case(
        "loader_times_out_on_its_worker",
        "A DataLoader's worker is stuck in sample 33, and its parent gives up.",
        """
        import time, torch
        class Images(torch.utils.data.Dataset):
            def __getitem__(self, index):
                return decode(index)
        def decode(index):
            time.sleep(600)
        list(torch.utils.data.DataLoader(Images(), sampler=[33], num_workers=1, timeout=12))
        """,
        cause="exception",
        says=("timed out", "worker had made no progress", "decode"),
        ranks=0,
        hangs=False,
        env={"SEGVCATCH_HANG_SECONDS": 300},
    ),
    Case(
        "late_rank_in_the_backward_pass",
        "Rank 1 is stuck in its data, and the others wait for DDP's gradients.",
        """
        start()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8).to(DEVICE))
        for step in range(9):
            if step == 3 and RANK == 1:
                fetch_shard()
            loss = model(ones(2, 8)).sum()
            loss.backward()
            loss.item()
        """,
        culprits=(1,),
        says=("never issued all_reduce", "fetch_shard"),
        backends=BOTH,
    ),
    Case(
        "others_time_out_on_a_working_rank",
        "Rank 0 evaluates for longer than the others' time-out.",
        """
        def evaluate(_):
            for batch in range(10**6):
                time.sleep(0.05)

        train(evaluate, 0, timeout=6)
        """,
        culprits=(0,),
        says=("never issued all_reduce 5", "still at work", "evaluate"),
        launcher="torchrun",
        hangs=False,
        backends=BOTH,
        env={"TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 500},
    ),
    Case(
        "watchdog_times_out_without_a_flight_recorder",
        "Rank 1 is stuck in its data, and NCCL's watchdog aborts the others.",
        "train(lambda _: fetch_shard(), 1, timeout=6)",
        culprits=(1,),
        says=("all_reduce 5", "fetch_shard", "time-outs' messages"),
        launcher="torchrun",
        hangs=False,
        backends=("nccl",),
        env={**NO_RECORDER, "SEGVCATCH_HANG_SECONDS": 300, "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 500},
    ),
    Case(
        "rank_comes_after_the_others_gave_up",
        "Rank 1 saves a checkpoint for longer than the others' time-out, and then finds them gone.",
        "train(lambda _: [time.sleep(0.1) for part in range(80)], 1, timeout=4)",
        culprits=(1,),
        says=("too late",),
        hangs=False,
    ),
    Case(
        "wait_spreads_through_groups",
        "Ranks 0 and 1 wait for rank 2, which waits in another group for rank 3.",
        """
        start()
        front, back = dist.new_group([0, 1, 2]), dist.new_group([2, 3])
        for step in range(9):
            for group in [front] if RANK < 2 else [back, front] if RANK == 2 else [back]:
                if step == 3 and RANK == 3:
                    run_endless_kernel()
                wait(dist.all_reduce(ones(8), group=group, async_op=True))
        """,
        culprits=(3,),
        says=("never issued all_reduce 4 (group 3)", "rank 2 has waited", "Ranks 0-1 wait in all_reduce"),
        ranks=4,
        backends=BOTH,
    ),
    Case(
        "first_stage_of_a_pipeline_is_stuck",
        "Rank 2 waits to receive from rank 1, and that from rank 0, which is stuck in its data.",
        """
        start()
        for step in range(9):
            if RANK:
                dist.recv(batch := ones(4), RANK - 1)
                batch.sum().item()
            elif step == 3:
                fetch_shard()
            if RANK < 2:
                dist.send(ones(4), RANK + 1)
        """,
        culprits=(0,),
        says=("never issued the send", "rank 1 has waited", "fetch_shard"),
        backends=BOTH,
    ),
    Case(
        "batched_transfer_lacks_its_sender",
        "The ranks pass tensors round a ring, and rank 1 is stuck in its data.",
        """
        start()
        for step in range(9):
            if step == 3 and RANK == 1:
                fetch_shard()
            calls = [dist.P2POp(dist.isend, ones(4), (RANK + 1) % 3), dist.P2POp(dist.irecv, ones(4), (RANK - 1) % 3)]
            for work in dist.batch_isend_irecv(calls):
                work.wait()
            ones(1).item()
        """,
        culprits=(1,),
        says=("fetch_shard",),
        backends=BOTH,
    ),
    Case(
        "both_ranks_receive_first",
        "Each of two ranks receives before it sends.",
        """
        start()
        dist.recv(ones(4), 1 - RANK)
        dist.send(ones(4), 1 - RANK)
        """,
        says=("deadlocked", "rank 0 waits in recv for rank 1", "rank 1 waits in recv for rank 0"),
        ranks=2,
    ),
    Case(
        "rank_skips_a_send",
        "Rank 1 skips a send, so rank 0 waits for that while the others wait for rank 0. A spare recv looks the same.",
        """
        group = start()
        if RANK == 0:
            dist.recv(ones(4), 1)
        dist.all_reduce(ones(4), group=group)
        """,
        says=("deadlocked", "rank 0 waits in recv for rank 1"),
    ),
    Case(
        "rank_skips_a_send_that_is_awaited_later",
        "The same with irecv, whose peer gloo does not record.",
        """
        group = start()
        if RANK == 0:
            dist.irecv(ones(4), 1).wait()
        dist.all_reduce(ones(4), group=group)
        """,
        says=("for rank 0", "Rank 0 is in recv"),
    ),
    Case(
        "rank_skips_the_collective_of_its_small_group",
        "Rank 1 skips the collective of ranks 0 to 2, and waits with rank 3 in that of all ranks.",
        """
        group = start()
        small = dist.new_group([0, 1, 2])
        if RANK in (0, 2):
            wait(dist.all_reduce(ones(4), group=small, async_op=True))
        wait(dist.all_reduce(ones(4), group=group, async_op=True))
        """,
        culprits=(1,),
        says=("deadlocked", "for rank 1"),
        ranks=4,
    ),
    Case(
        "one_rank_issues_another_collective",
        "Rank 1 broadcasts where the others reduce.",
        "train(lambda group: wait(dist.broadcast(ones(8), 0, group, async_op=True)), 1)",
        culprits=(1,),
        says=("rank 1 issued broadcast", "ranks 0 and 2 issued all_reduce"),
        backends=BOTH,
    ),
    Case(
        "one_rank_reduces_another_size",
        "Rank 2 reduces a smaller tensor, and gloo aborts whichever rank notices.",
        "train(lambda group: dist.all_reduce(ones(3), group=group), 2)",
        cause="crash|exception",
        culprits=(2,),
        says=("rank 2 issued all_reduce of 3 float32 elements", "64 float32 elements"),
        hangs=False,
    ),
    Case(
        "one_rank_waits_in_another_group",
        "Rank 0 alone calls a barrier, of the default group.",
        "train(lambda _: dist.barrier(), 0)",
        culprits=(0,),
        says=("deadlocked", "rank 0 waits in barrier"),
        backends=BOTH,
    ),
    Case(
        "rank_0_alone_gathers_at_the_end",
        "Rank 0 alone gathers the results, while the others have gone on to exit.",
        """
        group = start()
        if RANK == 0:
            dist.all_gather([ones(4) for _ in range(3)], ones(4), group)
        dist.monitored_barrier()
        """,
        culprits=(0,),
        says=("all_gather",),
    ),
    Case(
        "network_goes_down",
        "Every rank has issued the collective, and the network has stopped.",
        """
        import fcntl, struct

        def stop_network(_):
            fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH14x", b"lo", 0x48))  # SIOCSIFFLAGS, without IFF_UP

        train(stop_network, 1)
        """,
        says=("All 3 ranks issued all_reduce", "network"),
        launcher="own network",
    ),
    Case(
        "endless_kernel_before_the_collective",
        "Rank 1 has issued the collective, behind a kernel that never ends. Nothing shows which GPU that is.",
        "train(lambda _: torch.cuda._sleep(2 * 10**11), 1)",
        says=("All 3 ranks issued all_reduce 5", "a GPU"),
        backends=("nccl",),
    ),
    Case(
        "endless_kernel_with_timing",
        "The same, where torch notes when each collective starts.",
        "train(lambda _: torch.cuda._sleep(2 * 10**11), 1)",
        culprits=(1,),
        says=("never started all_reduce 5",),
        backends=("nccl",),
        env={"TORCH_NCCL_ENABLE_TIMING": 1},
    ),
    Case(
        "rank_is_stopped",
        "Rank 1 is stopped by a signal.",
        "train(lambda _: os.kill(os.getpid(), signal.SIGSTOP), 1)",
        culprits=(1,),
        says=("all_reduce 5", "stopped or frozen"),
    ),
    Case(
        "rank_is_stopped_until_the_job_is_ended",
        "Rank 1 is stopped by a signal, and the job is ended long before the limit for a hang.",
        """
        def cancel_later():
            pid = os.getpid()
            os.system(f"setsid -f sh -c 'sleep 18; kill -TERM {pid}; sleep 2; kill -KILL {pid}' 2>/dev/null")

        dist.init_process_group("gloo")
        dist.barrier()
        cancel_later()
        if RANK == 1:
            time.sleep(0.5)
            segvcatch.set_context(step=1)
            time.sleep(1)
            os.kill(os.getpid(), signal.SIGSTOP)
        dist.all_reduce(torch.ones(1))
        """,
        culprits=(1,),
        says=("all_reduce", "stopped or frozen"),
        never=("still at work",),
        hangs=False,
        env={"SEGVCATCH_HANG_SECONDS": 600},
    ),
    Case(
        "world_size_is_too_large",
        "The job asks for three ranks, and two were started.",
        "dist.init_process_group('gloo', rank=RANK, world_size=3)",
        says=("2 of 3 ranks", "init_process_group"),
        ranks=2,
    ),
    Case(
        "rank_never_reaches_the_rendezvous",
        "Rank 2 is stuck in a download before it calls init_process_group.",
        """
        if RANK == 2:
            fetch_shard()
        start()
        """,
        culprits=(2,),
        says=("never called init_process_group", "fetch_shard"),
    ),
    Case(
        "monitor_aborts_the_ranks_that_wait",
        "Rank 1 is stuck in its data, and a thread with the name of torch's monitor aborts the others.",
        """
        def abort_later():
            time.sleep(12)
            ctypes.CDLL(None).prctl(15, b"pt_nccl_heartbt")  # PR_SET_NAME
            os.abort()

        dist.init_process_group("gloo")
        dist.barrier()
        threading.Thread(target=fetch_shard if RANK == 1 else abort_later, daemon=True).start()
        fetch_shard() if RANK == 1 else dist.all_reduce(ones(4))
        """,
        culprits=(1,),
        says=("never issued all_reduce 2", "fetch_shard"),
        launcher="torchrun",
        hangs=False,
        env={"SEGVCATCH_HANG_SECONDS": 300},
    ),
    Case(
        "peers_of_a_killed_rank_get_a_gpu_error",
        "Rank 1 is killed, and its peers raise the error that NVLink gives then.",
        """
        try:
            train(lambda _: os.kill(os.getpid(), signal.SIGKILL), 1)
        except RuntimeError:
            message = "CUDA error: Invalid access of peer GPU memory over nvlink or a hardware error"
        raise torch.AcceleratorError(message)
        """,
        cause="killed",
        culprits=(1,),
        hangs=False,
    ),
    Case(
        "device_assert_on_one_rank",
        "Rank 1 looks up an index that is out of range, on the GPU.",
        "train(lambda _: ones(4)[torch.tensor([9], device=DEVICE)].item(), 1)",
        cause="exception|crash",
        culprits=(1,),
        says=("device-side assert",),
        launcher="torchrun",
        hangs=False,
        backends=("nccl",),
    ),
    Case(
        "rank_leaves_with_status_0",
        "Rank 2 runs out of data and exits.",
        "train(lambda _: sys.exit(0), 2)",
        cause="exited",
        culprits=(2,),
        says=("status 0", "step=3"),
        hangs=False,
    ),
]
