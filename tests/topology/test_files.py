"""Reading each format, refusing damaged files, and snapshots."""

import gzip
import json
import unittest
from pathlib import Path

import machines
from machines import TopoTest, findings, nccl, nccl_gpu, nccl_link, pair, probed, visible


def wiring(report, a, b):
    return tuple(pair(report, a, b)[key] for key in ("link", "hops", "pcie"))


class Formats(TopoTest):
    def test_nccl_tree(self):
        report = self.show(self.file(machines.pcie_box()))
        distances = [wiring(report, 0, b) for b in range(1, 5)]
        self.assertEqual(distances, [("pcie", 0, d) for d in ("PIX", "PXB", "PHB", "SYS")])
        self.assertEqual(wiring(report, 4, 5), ("nvlink", 1, "PHB"))
        self.assertEqual(pair(report, 4, 5)["width"], 4)
        self.assertAlmostEqual(pair(report, 0, 1)["nominal_gb_per_s"], 31.5, places=1)
        self.assertEqual((report["gpus"][4]["numa"], report["gpus"][4]["cores"]), (1, "8-15"))
        self.assertEqual(report["nics"][report["gpus"][0]["nearest_nic"]]["name"], "mlx5_0")

    def test_hops_through_other_gpus(self):
        amd = 'gcn="gfx90a"'
        chain = [nccl_gpu(n, nccl_link(n + 1, tag="xgmi") * (n < 3), amd) for n in range(5)]
        report = self.show(self.file(nccl("".join(chain))))
        links = [wiring(report, 0, b)[:2] for b in range(1, 5)]
        self.assertEqual(links, [("xgmi", 1), ("xgmi", 2), ("xgmi", 3), ("pcie", 0)])

    def test_hints_know_no_links_or_vendor(self):
        devices = "".join(f'<pci busid="{machines.bus(n)}" class="0x030200"/>' for n in range(2))
        report = self.show(
            self.file(nccl(devices + '<pci busid="0000:01:00.0" class="0x030000"/>'))
        )
        self.assertEqual([gpu["vendor"] for gpu in report["gpus"]], [None, None])
        self.assertEqual(wiring(report, 0, 1), (None, None, "PHB"))
        self.assertEqual(pair(report, 0, 1)["paths"][0], "p2p")

    def test_a_hint_s_gpu_without_links_may_have_some(self):
        for attributes, link in (("", None), ('sm="90"', None), ('dev="0" sm="90"', "pcie")):
            gpu = f'<gpu {attributes}><c2c bw="40000" count="7"/></gpu>'
            devices = "".join(f'<pci busid="{machines.bus(n)}">{gpu}</pci>' for n in range(2))
            self.assertEqual(wiring(self.show(self.file(nccl(devices))), 0, 1)[0], link)

    def test_a_dump_of_several_hosts_shows_the_first(self):
        text = nccl(nccl_gpu(0), nccl_gpu(0) + nccl_gpu(2), nccl_gpu(1))
        for numa, host in enumerate(("0xa", "0xb", "0xa")):
            text = text.replace(f'numaid="{numa}"', f'host_hash="{host}" numaid="{numa}"')
        report = self.show(self.file(text))
        self.assertEqual([gpu["numa"] for gpu in report["gpus"]], [0, 2])
        self.assertIn("Host 0 (0xa) is shown", findings(report, "file-has-other-hosts")[0]["why"])

    def test_hwloc_switches_are_one_fabric(self):
        devices = [machines.nvidia_device(n) for n in range(3)]
        devices += [machines.hwloc_device(n, "0680 [10de:1ac2]") for n in (3, 4)]
        rows = [[0, 0, 0, 50000, 0], [0, 0, 0, 0, 50000], [0, 0, 0, 0, 25000], [0] * 5, [0] * 5]
        members = ["OSDev:1", "OSDev:2", "OSDev:3", "PCIDev:9003", "PCIDev:9004"]
        matrix = machines.hwloc_matrix("NVLinkBandwidth", members, rows)
        report = self.show(self.file(machines.hwloc(devices, matrix)))
        self.assertEqual(wiring(report, 0, 1), ("nvswitch", 1, "NODE"))
        self.assertEqual(pair(report, 0, 2)["nominal_gb_per_s"], 25)
        self.assertEqual(findings(report, "nvlink-missing")[0]["gpus"], [2])

    def test_hwloc_without_a_matrix_knows_no_links(self):
        console = machines.hwloc_device(7, "0300 [1a03:2000]")
        report = self.show(
            self.file(machines.hwloc([*map(machines.nvidia_device, (0, 1)), console]))
        )
        self.assertEqual((len(report["gpus"]), report["host"]), (2, "node17"))
        self.assertEqual(wiring(report, 0, 1), (None, None, "NODE"))

    def test_xe_links_between_tiles(self):
        rows = [[0, 0, 20000, 0], [0] * 4, [20000, 0, 0, 0], [0] * 4]
        matrix = machines.hwloc_matrix("XeLinkBandwidth", ["1", "2", "3", "4"], rows)
        report = self.show(self.file(machines.intel_box(matrix)))
        links = [wiring(report, 0, b)[:2] for b in range(1, 4)]
        self.assertEqual(links, [("on-package", 0), ("xelink", 1), ("xelink", 2)])

    def test_kfd(self):
        gpus = [{"location_id": bus << 8, "unique_id": bus} for bus in (0x63, 0x03, 0x43, 0x83)]
        folder = machines.write_kfd(self.folder, gpus, [(0, 1, 15), (0, 2, 30)])
        for path in (folder, f"{folder}/topology", f"{folder}/topology/nodes"):
            report = self.show(path)
            self.assertEqual(visible(report), [2, 0, 1, 3])
        self.assertEqual(wiring(report, 0, 2), ("xgmi", 1, None))
        self.assertEqual(wiring(report, 1, 2), ("xgmi", 2, None))
        self.assertEqual(wiring(report, 0, 3), ("pcie", 0, None))
        self.assertEqual(report["gpus"][0]["uuid"], "GPU-0000000000000003")
        self.file("", "topology/nodes/1/properties")
        report = self.show(folder)
        self.assertEqual(visible(report), [0, 1, 2])
        self.assertTrue(findings(report, "kfd-node-unreadable"))

    def test_files_as_editors_save_them(self):
        text = machines.nvidia_box()
        expected = self.show(self.file(text))
        for saved in (
            text.replace("\n", "\r\n"),
            "\ufeff" + text,
            "\n" + text,
            text.encode("utf-16"),
        ):
            self.assertEqual(self.show(self.file(saved, "no extension")), expected)

    def test_640_gpus(self):
        hidden_switch = '<nvlink target="fffffff:ff:ff.0" count="18" tclass="0x068000"/>'
        path = self.file(nccl("".join(nccl_gpu(n, hidden_switch) for n in range(640))))
        text = self.expect(0, "topo-show", "--input", path).stdout
        self.assertIn("NVSwitch (204480 pairs)", text)

    def test_bad_files_are_refused_with_the_cause(self):
        box = machines.nvidia_box()
        short = machines.hwloc_matrix("NVLinkBandwidth", ["1", "2"], [[0, 1]])
        for contents, message in [
            ("", "it is empty"),
            ("GPU0 X NV1", "it is not hwloc XML"),
            (gzip.compress(b"x"), "unpack it first"),
            (box[:-40], "damaged or cut short"),
            (box.replace('version="2.0"', 'version="4.0"'), "version 4 is unknown"),
            (machines.nvidia_box(matrices=short), "NVLinkBandwidth does not hold"),
            (nccl('<pci busid="slot3"/>'), 'line 2: busid="slot3" is not a PCI address'),
            (nccl("<gpu/>"), "<gpu> is not inside a <pci>"),
            (nccl("".join(map(nccl_gpu, range(1025)))), "more GPUs than the limit of 1024"),
            ("<graphs/>", "NCCL's graph file"),
            ("<html/>", "its root is <html>"),
            ("<a>" * 200, "limit of 128 levels"),
            ('<!DOCTYPE system [<!ENTITY a "b">]><system/>', "declares entities"),
            ('{"format": 1}', "not a snapshot"),
            ('{"byway_snapshot": 2}', "version 2 is unknown"),
            ('{"byway_snapshot": 1', "damaged or cut short"),
        ]:
            with self.subTest(message):
                path = self.file(contents)
                result = self.expect(2, "topo-show", "--input", path)
                self.assertIn(f"{path}: ", result.stderr)
                self.assertIn(message, result.stderr)
        self.assertIn("no nodes/N", self.expect(2, "topo-show", "--input", self.folder).stderr)


class Snapshots(TopoTest):
    def test_round_trip(self):
        first = self.snapshot(machines.pcie_box(), probed((0, 3)))
        second, third = str(self.folder / "second"), str(self.folder / "third")
        report = self.show(first, "--save", second)
        self.assertEqual(self.show(second, "--save", third), report)
        self.assertEqual(Path(second).read_text(), Path(third).read_text())
        self.assertEqual(pair(report, 0, 3)["paths"][0], "staged")
        self.assertEqual(machines.reason(report, 0, 1)["gb_per_s"], 21.5)

    def test_it_keeps_its_mask_unless_the_caller_has_one(self):
        path = self.snapshot(machines.nvidia_box(), CUDA_VISIBLE_DEVICES="3,1")
        self.assertEqual(visible(self.show(path)), [3, 1])
        self.assertEqual(visible(self.show(path, CUDA_VISIBLE_DEVICES="0,3")), [0, 3])

    def test_damage_is_refused(self):
        for edit, message in [
            (lambda s: s["nodes"][0].update(parent=1), "round in a loop"),
            (lambda s: s["gpus"][1].update(node=999), 'gpus[1]: "node"'),
            (lambda s: s["gpus"].reverse(), "listed by address"),
            (lambda s: s["links"][0].update(b=77), 'links[0]: "b"'),
            (lambda s: s["gpus"][0].update(vendor=3), '"vendor" has a wrong type'),
            (lambda s: s.pop("nics"), '"nics" is missing'),
        ]:
            path = self.snapshot(machines.pcie_box(), edit)
            self.assertIn(message, self.expect(2, "topo-show", "--input", path).stderr)


class SeveralHosts(TopoTest):
    def trays(self, *links):
        """An NCCL dump, given the NVLinks of each GPU of each host."""
        link = '<nvlink target="fffffff:ff:ff.0" count="{}" tclass="0x068000"/>'
        gpus = ["".join(nccl_gpu(n, link.format(c)) for n, c in enumerate(t)) for t in links]
        text = nccl(*gpus)
        for host in range(len(links)):
            text = text.replace(f'numaid="{host}"', f'host_hash="0x{host}" numaid="0"')
        return self.file(text)

    def faults(self, path, *options):
        result = self.expect(1, "topo-show", "--input", path, "--check", "--format=json", *options)
        found = json.loads(result.stdout)["findings"]
        found = [(f["host"], f["code"], f["gpus"]) for f in found if f["severity"] != "note"]
        return [fault for fault in found if fault[1] != "file-has-other-hosts"]

    def test_a_fault_on_any_host_fails_the_check(self):
        good = self.trays([18, 18], [18, 18], [18, 18])
        said = self.expect(0, "topo-show", "--input", good, "--check").stdout
        self.assertTrue(said.startswith("OK: 0 faults in 3 hosts\n"), said)
        for bad in range(3):
            for links, gpus in (([18, 17], [1]), ([0, 0], [0, 1])):
                path = self.trays(*[links if host == bad else [18, 18] for host in range(3)])
                self.assertEqual(self.faults(path), [(bad, "nvlink-missing", [] if bad else gpus)])
                shown = self.faults(path, f"--host={bad}")
                self.assertEqual(shown, [(bad, "nvlink-missing", gpus)])
        said = self.expect(1, "topo-show", "--input", path, "--check").stdout
        self.assertIn("Host 2 (0x2): Fewer NVLinks", said)

    def test_each_host_is_compared_with_what_is_expected(self):
        path, good = self.trays([18, 18], [18]), f"{self.folder}/good.json"
        refused = self.expect(2, "topo-show", "--input", path, "--save", good)
        self.assertIn("a snapshot holds one host", refused.stderr)
        self.expect(0, "topo-show", "--input", path, "--host", "0", "--save", good)
        self.assertEqual(self.faults(path, "--expect", good), [(1, "wiring-changed", [])])

    def test_hwloc_s_machines_are_not_merged(self):
        boxes = [machines.nvidia_box(count, host=f"n{count}") for count in (2, 0, 1)]
        inside = "".join(box.split('"2.0">')[1].removesuffix("</topology>\n") for box in boxes)
        for text in (inside, f'<object type="System">{inside}</object>'):
            path = self.file(f"<topology>{text}</topology>")
            report = self.show(path)
            self.assertEqual((report["hosts"], len(report["gpus"])), (["n2", "n0", "n1"], 2))
            self.assertEqual(self.faults(path), [(1, "no-usable-gpu", [])])

    def test_what_cannot_be_judged_whole_is_refused(self):
        for path, options, message in (
            (lambda: self.trays([18], [18]), ["--host", "2"], "no host 2: the last is 1"),
            (lambda: self.trays(*[[18] * 600] * 2), [], "more than 1024 GPUs"),
            (lambda: self.trays(*[[]] * 1025), [], "more than 1024 hosts"),
            (lambda: self.file(machines.pcie_box() * 2), [], "damaged"),
        ):
            result = self.expect(2, "topo-show", "--check", "--input", path(), *options)
            self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
