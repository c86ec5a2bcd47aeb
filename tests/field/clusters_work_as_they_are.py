"""Names that come late, addresses in odd places, and ranks that each ask for the id."""

import os

from harness import PATIENCE, simulated, with_etc
from hosts import PERF, HostsTest, inside, main

OWN_ID = os.environ["OWN_ID"]
SECRET = {"BYWAY_SECRET": "known to this test only"}


def useless(name, *addresses):
    return (
        f"link add name {name} up type veth peer name stub-{name}",
        f"link set stub-{name} up",
        *(f"address add {address}/32 dev {name}" for address in addresses),
    )


class Cluster(HostsTest):
    def rank(self, host, rank, root, command=PERF, **variables):
        job = {"BYWAY_RANK": str(rank), "BYWAY_SIZE": "2", "BYWAY_ROOT": f"{root}:29500"}
        job |= {"BYWAY_IFNAME": "", "BYWAY_PATHS": "tcp"} | SECRET | variables
        return self.start(*inside(host.pid), *command, **job)

    def expect_traffic(self, ranks, host):
        self.assertEqual(self.pairs(self.finish(ranks, 0))[0, 1]["path"], "tcp")
        self.assertGreater(self.bytes_from(host), 1 << 20)


class Names(Cluster):
    def setUp(self):
        super().setUp()
        (self.folder / "nsswitch.conf").write_text("hosts: files\n")
        (self.folder / "hosts").write_text("127.0.0.1 localhost\n")
        self.command = with_etc(self.folder, *PERF)

    def test_the_master_s_name_comes_late_even_to_itself(self):
        hosts = [self.host(), self.host()]
        ranks = [
            self.rank(host, rank, "master-0", self.command, BYWAY_LOG="debug")
            for rank, host in enumerate(hosts)
        ]
        for rank in ranks:
            self.assertIn("'master-0' yet", rank.stderr.readline())
        (self.folder / "hosts").write_text(f"{hosts[0].address} master-0\n")
        self.expect_traffic(ranks, hosts[1])

    def test_a_name_that_never_comes_is_named(self):
        rank = self.rank(self.host(), 1, "mastre-0", self.command, BYWAY_TIMEOUT_CONNECT="0.1s")
        self.assertIn("'mastre-0' before the `connect` deadline", self.finish([rank], 2).stderr)


class Addresses(Cluster):
    def test_the_only_address_is_on_lo(self):
        hosts = [self.host(), self.host()]
        for host, other in (hosts, hosts[::-1]):
            self.ip(
                host.pid,
                f"address del {host.address}/24 dev eth1",
                f"address add {host.address}/32 dev lo",
                f"route add {other.address}/32 dev eth1",
            )
        ranks = [self.rank(host, rank, hosts[0].address) for rank, host in enumerate(hosts)]
        self.expect_traffic(ranks, hosts[1])

    def test_naming_lo_keeps_a_job_on_its_host(self):
        (self.folder / "nsswitch.conf").write_text("hosts: files\n")
        (self.folder / "hosts").write_text("127.0.1.1 master-0\n")
        host = self.host(first=["address add 10.77.0.1/32 dev lo"])
        three = {"BYWAY_SIZE": "3", "BYWAY_IFNAME": "lo", "BYWAY_LOG": "debug"}
        command = with_etc(self.folder, *PERF)
        root, _ = (self.rank(host, rank, "master-0", command, **three) for rank in range(2))
        self.assertIn("rank 1 of 3 has come", root.stderr.readline())
        sockets = self.expect(0, *inside(host.pid), "ss", "-Hltn").stdout
        self.assertIn("127.0.0.1:", sockets)
        self.assertNotIn("10.77.0.1", sockets)

    def test_nine_interfaces_come_before_the_one_that_works(self):
        def first(host):
            return [line for n in range(9) for line in useless(f"x{n}", f"10.99.{host}.{n}")]

        hosts = [self.host(first=first(host)) for host in range(2)]
        ranks = [self.rank(host, rank, hosts[0].address) for rank, host in enumerate(hosts)]
        self.expect_traffic(ranks, hosts[1])

    def test_rank_0_knows_its_own_name_only_as_loopback(self):
        """So it cannot tell which address the others will use."""
        (self.folder / "nsswitch.conf").write_text("hosts: files\n")
        (self.folder / "hosts").write_text("127.0.1.1 master-0\n")
        one_with_many = useless("x", *(f"10.99.0.{n}" for n in range(20)))
        many_with_one = [line for n in range(9) for line in useless(f"x{n}", f"10.99.0.{n}")]
        for first, routes in ((one_with_many, ()), (many_with_one, ["route add default dev eth1"])):
            root, other = self.host(first=first), self.host()
            self.ip(root.pid, *routes)
            ranks = [
                self.rank(root, 0, "master-0", with_etc(self.folder, *PERF)),
                self.rank(other, 1, root.address),
            ]
            self.expect_traffic(ranks, other)


class CommId(Cluster):
    def own_ids(self, hosts, **variables):
        return [
            self.start(
                *inside(host.pid),
                *simulated(1, *with_etc(self.folder, OWN_ID, str(rank), "2")),
                BYWAY_NCCL_CONF="1",
                HOME=str(self.folder),
                **{"BYWAY_IFNAME": "", "BYWAY_PATHS": "tcp"} | variables,
            )
            for rank, host in enumerate(hosts)
        ]

    def test_each_rank_asks_for_the_id(self):
        a, b = self.host(), self.host()
        (self.folder / "nccl.conf").write_text(f"NCCL_COMM_ID={a.address}:23456\n")
        for hosts, secret in (([a, a], {}), ([a, b], SECRET)):
            for rank in self.own_ids(hosts, **secret):
                output, errors = rank.communicate(timeout=PATIENCE)
                self.assertEqual((rank.returncode, output), (0, "joined\n"), errors)

    def test_the_library_keeps_to_the_interfaces_of_nccl_conf(self):
        (self.folder / "nccl.conf").write_text("NCCL_SOCKET_IFNAME=absent0\n")
        said = self.finish(self.own_ids([self.host()]), 1).stderr
        self.assertRegex(said, "NCCL_SOCKET_IFNAME")

    def test_what_is_wrong_names_the_variable(self):
        host = self.host()
        for address, message in (
            ("10.88.0.9:23456", r"\(NCCL_COMM_ID\) from several hosts, which needs a secret"),
            ("10.88.0.9", "NCCL_COMM_ID: .* expected host:port"),
        ):
            said = self.finish(self.own_ids([host], NCCL_COMM_ID=address), 1).stderr
            self.assertRegex(said, message)


if __name__ == "__main__":
    main()
