"""Jobs that take their ranks from a launcher. mpirun is the real one; the others are played."""

import contextlib
import os
import shutil
import socket
import sys
import unittest

from harness import PATIENCE, ToolTest, ranks

MPIRUN = ("mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "3")
ON_LOOPBACK = {"OMPI_MCA_btl": "self,vader", "OMPI_MCA_pml": "ob1", "OMPI_MCA_plm": "isolated"}
ON_LOOPBACK |= {"OMPI_MCA_oob_tcp_if_include": "lo", "ASAN_OPTIONS": "detect_leaks=0"}
# The GPU drivers that hwloc's plugins load cannot live in a sanitized process.
ON_LOOPBACK |= {"HWLOC_PLUGINS_PATH": "/nonexistent"}


def greetings(count, path):
    return sorted(
        f'rank {rank} got "hello from rank {(rank - 1) % count}" over {path}'
        for rank in range(count)
    )


def torchrun(rank, size, hosts=1, run="one"):
    return {
        "RANK": str(rank),
        "WORLD_SIZE": str(size),
        "LOCAL_RANK": str(rank % (size // hosts)),
        "LOCAL_WORLD_SIZE": str(size // hosts),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": f"{run}-{os.getpid()}",
    }


def srun(rank, size, hosts=1):
    return {
        "SLURM_PROCID": str(rank),
        "SLURM_STEP_NUM_TASKS": str(size),
        "SLURM_NTASKS": "64",
        "SLURM_LOCALID": str(rank % (size // hosts)),
        "SLURM_STEP_NUM_NODES": str(hosts),
        "SLURM_STEP_NODELIST": "127.0.[0,9].[1-3,7],127.0.0.9",
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_STEP_ID": "0",
    }


def mpirun(rank, size, port):
    """Open MPI 5 as process 1 of a container."""
    names = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank, "LOCAL_SIZE": size}
    return {f"OMPI_COMM_WORLD_{name}": str(value) for name, value in names.items()} | {
        "PMIX_NAMESPACE": f"prterun-node{os.getpid()}-1@1",
        "PMIX_SERVER_URI2": f"prterun-node-1@0.0;tcp4://127.0.0.1:{port}",
    }


def mpiexec(rank, size, hosts=1):
    names = {"PMI_RANK": rank, "PMI_SIZE": size, "MPI_LOCALNRANKS": size // hosts}
    return {name: str(value) for name, value in (names | {"MPI_LOCALRANKID": 0}).items()}


# As MPICH's proxy does, it gives a rank one end of a socket pair: here for each line of its input.
HYDRA = """
import os, socket, subprocess, sys
ranks = []
for rank in sys.stdin:
    own, given = socket.socketpair()
    names = os.environ | {"PMI_RANK": rank.strip(), "PMI_FD": str(given.fileno())}
    ranks.append(subprocess.Popen("ring", pass_fds=[given.fileno()], env=names))
sys.exit(any([rank.wait() for rank in ranks]))
"""
BRIEFLY = {"BYWAY_TIMEOUT_CONNECT": "0.5s"}


class Launchers(ToolTest):
    def finish(self, processes, path="staged"):
        lines = []
        for process in processes:
            output, errors = process.communicate(timeout=PATIENCE)
            self.assertEqual((process.returncode, errors), (0, ""))
            lines += output.splitlines()
        self.assertEqual(sorted(lines), greetings(len(processes), path))

    def reserve_port(self):
        """Below the kernel's own range. Bound and not listening, so that rank 0 can take it."""
        holder = socket.socket()
        self.addCleanup(holder.close)
        for port in range(10000 + os.getpid() % 9000, 20000):
            with contextlib.suppress(OSError):
                holder.bind(("127.0.0.1", port))
                holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                return port
        return self.fail("no port is free")

    def test_one_host_needs_no_setting(self):
        for launcher in (torchrun, srun):
            self.finish([self.start("ring", **launcher(rank, 3)) for rank in (2, 1, 0)])

    def test_a_batch_script_is_not_a_step(self):
        script = {name: value for name, value in srun(0, 4).items() if "STEP" not in name}
        self.assertIn("BYWAY_RANK is not set", self.expect(1, "ring", **script, **BRIEFLY).stderr)

    def test_two_jobs_on_one_host_keep_apart(self):
        jobs = {"a": [], "b": []}
        for rank in (1, 0):
            for name, processes in jobs.items():
                processes.append(self.start("ring", **torchrun(rank, 2, run=name)))
        for processes in jobs.values():
            self.finish(processes)

    def test_jobs_that_their_launchers_name_alike_keep_apart(self):
        def static_torchrun(rank, size, job):
            file = f"/tmp/torchelastic_{job}/none_{os.getpid()}/attempt_0/{rank}/error.json"
            return torchrun(rank, size) | {"TORCHELASTIC_ERROR_FILE": file}

        def step(rank, size, job):
            return srun(rank, size) | {"SLURM_STEP_ID": str(job)}

        for launcher in (static_torchrun, mpirun, step):
            with self.subTest(launcher.__name__):
                root = self.start("ring", **launcher(0, 3, 1), BYWAY_LOG="debug")
                second = self.start("ring", **launcher(1, 3, 1))
                self.assertIn("rank 1 of 3 has come", root.stderr.readline())
                stray = self.expect(1, "ring", **launcher(2, 3, 2), **BRIEFLY)
                self.assertIn("did not find rank 0", stray.stderr)
                self.expect(0, "ring", **launcher(2, 3, 1))
                self.assertEqual([job.wait(PATIENCE) for job in (root, second)], [0, 0])

    def test_two_mpich_jobs_keep_apart(self):
        proxy = (sys.executable, "-c", HYDRA)
        job = self.start(*proxy, **mpiexec(0, 3), BYWAY_LOG="debug")
        print("0\n1", file=job.stdin, flush=True)
        self.assertIn("rank 1 of 3 has come", job.stderr.readline())
        stray = self.expect(1, *proxy, stdin="2\n", **mpiexec(0, 3), **BRIEFLY)
        self.assertIn("did not find rank 0", stray.stderr)
        output = job.communicate("2\n", PATIENCE)[0]
        self.assertEqual(sorted(output.splitlines()), greetings(3, "staged"))

    def test_a_job_that_nothing_names_needs_a_root_of_its_own(self):
        shared = {"MASTER_ADDR": "127.0.0.1", "SLURM_JOB_ID": "7", "BYWAY_SECRET": "shared"}
        for launcher in (
            mpiexec,
            lambda rank, size: mpiexec(rank, size) | {"PMI_FD": "1"},
            lambda rank, size: mpiexec(rank, size, hosts=2),
            lambda rank, size: mpirun(rank, size, 1) | {"OMPI_COMM_WORLD_LOCAL_SIZE": "1"},
            lambda rank, size: {"RANK": str(rank), "WORLD_SIZE": str(size)},
        ):
            result = self.expect(1, "ring", **launcher(1, 2), **shared)
            self.assertRegex(result.stderr, "BYWAY_ROOT is not set.* tells its job from another")
            root = {"BYWAY_ROOT": f"127.0.0.1:{self.reserve_port()}"}
            self.finish([self.start("ring", **launcher(r, 2), **shared, **root) for r in (0, 1)])

    def test_torchrun_s_port_has_its_default_on_several_hosts(self):
        shared = {"BYWAY_SECRET": "shared"}
        first = self.start("ring", **torchrun(0, 2, hosts=2), **shared)
        second = self.start("ring", **torchrun(1, 2, hosts=2) | {"MASTER_PORT": ""}, **shared)
        self.finish([first, second])

    def test_mpi_on_several_hosts_may_be_known_by_its_master_s_port(self):
        port = self.reserve_port()
        settings = {"BYWAY_SECRET": "shared", "BYWAY_PORTS": f"{port}-{port + 99}"}
        settings |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
        for launcher in (
            lambda rank: mpiexec(rank, 2, hosts=2),
            lambda rank: mpirun(rank, 2, rank) | {"OMPI_COMM_WORLD_LOCAL_SIZE": "1"},
        ):
            root = self.start("ring", **launcher(0), **settings)
            stray = self.expect(1, "ring", **launcher(1), **settings | {"MASTER_PORT": "2"})
            self.assertIn("is somebody else", stray.stderr)
            self.finish([root, self.start("ring", **launcher(1), **settings)])

    def test_a_pod_s_rank_yields_to_mpirun_s(self):
        for pod in ({"RANK": "0", "WORLD_SIZE": "1"}, {"RANK": "2", "WORLD_SIZE": "4"}):
            self.finish([self.start("ring", **pod, **mpirun(rank, 3, 1)) for rank in range(3)])

    def test_a_rank_does_not_guess_that_it_is_alone(self):
        alone = {"RANK": "0", "WORLD_SIZE": "1"}
        for variables in (
            alone | srun(1, 3),
            alone | {"LOCAL_RANK": "0"} | mpirun(1, 3, 1),
            {"RANK": "1", "WORLD_SIZE": "3"} | mpirun(0, 1, 1),
        ):
            result = self.expect(1, "ring", **variables)
            self.assertRegex(result.stderr, r"\w+ is 1 and \w+ is 3, so it is not clear")
        for inner in (torchrun(0, 1), mpirun(0, 1, 1)):
            self.finish([self.start("ring", **srun(1, 3), **inner)])

    def test_several_hosts_meet_at_the_launcher_s_first(self):
        settings = {"BYWAY_SECRET": "open sesame", "BYWAY_PATHS": "tcp"}
        port = self.reserve_port()
        settings["BYWAY_PORTS"] = f"{port}-{port + 99}"
        for launcher in (torchrun, srun):
            job = [self.start("ring", **launcher(rank, 4, 2), **settings) for rank in range(4)]
            self.finish(job, "tcp")

    def test_a_rank_of_another_job_with_the_same_secret_is_turned_away(self):
        settings = {"BYWAY_SECRET": "shared", "BYWAY_ROOT": f"127.0.0.1:{self.reserve_port()}"}
        root = self.start("ring", **torchrun(0, 2, 2), **settings)
        stray = self.expect(1, "ring", **torchrun(1, 2, 2, run="another"), **settings)
        self.assertIn("is somebody else", stray.stderr)
        self.finish([root, self.start("ring", **torchrun(1, 2, 2), **settings)])

    def test_several_hosts_need_a_secret_and_a_root(self):
        for launcher in (torchrun, srun):
            for rank in (0, 3):
                result = self.expect(1, "ring", **launcher(rank, 4, 2))
                self.assertRegex(result.stderr, r"at 127\.0\.0\.1:\d+ .*BYWAY_SECRET")
        result = self.expect(1, "ring", **mpirun(0, 4, 1) | {"OMPI_COMM_WORLD_LOCAL_SIZE": "2"})
        self.assertIn("BYWAY_ROOT is not set", result.stderr)

    def test_the_innermost_launcher_counts_and_byway_s_own_above_all(self):
        self.finish([self.start("ring", **srun(0, 1), **torchrun(rank, 2)) for rank in (0, 1)])
        result = self.expect(0, *ranks(2, "ring"), **torchrun(5, 8))
        self.assertEqual(sorted(result.stdout.splitlines()), greetings(2, "staged"))

    def test_a_bad_value_is_named(self):
        self.assertIn("RANK=x", self.expect(1, "ring", **torchrun(0, 2) | {"RANK": "x"}).stderr)
        self.assertIn("below WORLD_SIZE", self.expect(1, "ring", **torchrun(2, 2)).stderr)

    def test_an_interface_that_is_not_there(self):
        settings = {"BYWAY_IFNAME": "nonesuch", "BYWAY_SECRET": "s"}
        result = self.expect(1, "elastic", **settings)
        self.assertRegex(result.stderr, "BYWAY_IFNAME leaves no interface .* has: lo")

    def test_ports_come_from_the_range(self):
        with socket.create_server(("127.0.0.1", 0)) as taken:
            port = taken.getsockname()[1]
            result = self.expect(1, *ranks(1, "ring"), BYWAY_PORTS=f"{port}-{port}")
        self.assertIn(f"every port of BYWAY_PORTS={port}-{port} is in use", result.stderr)

    def test_many_ranks_over_tcp(self):
        count = 40 if "-fsanitize" in os.environ["EXAMPLE_CC"] else 256
        result = self.expect(0, *ranks(count, "ring"), BYWAY_PATHS="tcp")
        self.assertEqual(sorted(result.stdout.splitlines()), greetings(count, "tcp"))
        self.assertEqual(result.stderr, "")


@unittest.skipUnless(shutil.which("mpirun") and shutil.which("mpi"), "it needs Open MPI")
class Mpirun(ToolTest):
    def test_from_its_environment(self):
        result = self.expect(0, *MPIRUN, shutil.which("ring"), **ON_LOOPBACK)
        self.assertEqual(sorted(result.stdout.splitlines()), greetings(3, "staged"))

    def test_inside_a_pod(self):
        pod = {"RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "localhost", "MASTER_PORT": "23456"}
        result = self.expect(0, *MPIRUN, shutil.which("ring"), **ON_LOOPBACK, **pod)
        self.assertEqual(sorted(result.stdout.splitlines()), greetings(3, "staged"))

    def test_through_its_all_gather(self):
        for path in ("staged", "tcp"):
            result = self.expect(0, *MPIRUN, shutil.which("mpi"), BYWAY_PATHS=path, **ON_LOOPBACK)
            wanted = [f"rank {r} heard from rank {(r - 1) % 3} over {path}" for r in range(3)]
            self.assertEqual(sorted(result.stdout.splitlines()), wanted)


if __name__ == "__main__":
    unittest.main()
