"""Two jobs share their hosts, their secret and their port. Only the root's host differs."""

from hosts import HostsTest, inside, main

SHARED = {"BYWAY_SECRET": "known to this test only", "BYWAY_IFNAME": ""}


def by_hand(rank, root):
    return {"BYWAY_RANK": str(rank), "BYWAY_SIZE": "3", "BYWAY_ROOT": f"{root}:29500"}


def torchrun(rank, root, local_size=1):
    """With the defaults of its static rendezvous."""
    return {
        "RANK": str(rank),
        "WORLD_SIZE": "3",
        "LOCAL_RANK": "0",
        "LOCAL_WORLD_SIZE": str(local_size),
        "MASTER_ADDR": root,
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": "none",
    }


class OwnJob(HostsTest):
    def rank(self, host, variables, *wrapper, **more):
        return self.start(*inside(host.pid), *wrapper, "ring", **SHARED | variables | more)

    def keep_apart(self, launcher, first, second, stray_host, **variables):
        """The second job's last rank comes while only the first job's root is there."""
        hosts = {first: self.hosts[0], second: self.hosts[1]}
        root = self.rank(hosts[first], launcher(0, first), BYWAY_LOG="debug", **variables)
        ranks = [root, self.rank(hosts[first], launcher(1, first), **variables)]
        self.assertIn("rank 1 of 3 has come", root.stderr.readline())
        stray = self.rank(stray_host, launcher(2, second), BYWAY_TIMEOUT_CONNECT="1", **variables)
        self.assertIn("did not find rank 0", self.finish([stray], 1).stderr)
        other = [self.rank(hosts[second], launcher(rank, second), **variables) for rank in (0, 1)]
        self.finish([*other, self.rank(stray_host, launcher(2, second), **variables)], 0)
        self.finish([*ranks, self.rank(hosts[first], launcher(2, first), **variables)], 0)

    def setUp(self):
        super().setUp()
        self.hosts = [self.host(), self.host()]
        self.addresses = [host.address for host in self.hosts]

    def test_another_job_s_root_on_this_host(self):
        for launcher in (torchrun, by_hand):
            self.keep_apart(launcher, *self.addresses, self.hosts[0])

    def test_a_host_that_can_bind_any_address(self):
        script = "echo 1 >/proc/sys/net/ipv4/ip_nonlocal_bind"
        self.expect(0, *inside(self.hosts[0].pid), "sh", "-c", script)
        self.keep_apart(torchrun, *self.addresses, self.hosts[0])

    def test_another_job_s_root_in_the_shared_folder(self):
        folder = {"BYWAY_SOCKET_DIR": str(self.folder)}
        for launcher in (torchrun, by_hand):
            self.keep_apart(launcher, *self.addresses, self.hosts[1], **folder)
        for launcher in (torchrun, lambda rank, root: torchrun(rank, root, local_size=3)):
            self.keep_apart(launcher, "localhost", "127.0.0.1", self.hosts[1], **folder)

    def test_different_names_for_one_root_meet(self):
        here, there = self.hosts
        (self.folder / "hosts").write_text("127.0.1.1 node\n")
        script = f'mount --bind {self.folder}/hosts /etc/hosts && exec "$0"'
        named = ("unshare", "--mount", "sh", "-c", script)
        for launcher in (torchrun, by_hand):
            for names in (("node", here.address), (here.address, "node")):
                ranks = [self.rank(here, launcher(rank, names[rank]), *named) for rank in (0, 1)]
                self.finish([*ranks, self.rank(there, launcher(2, here.address))], 0)
        for secret in (SHARED["BYWAY_SECRET"], ""):
            names = enumerate(("localhost", here.address, "127.0.1.1"))
            self.finish([self.rank(here, by_hand(*name), BYWAY_SECRET=secret) for name in names], 0)


if __name__ == "__main__":
    main()
