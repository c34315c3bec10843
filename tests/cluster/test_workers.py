"""What is told of a worker that fails, and `rlzoo preflight`, through Ray."""

import json
import shutil
from types import SimpleNamespace

import pytest
from on_workers import FAULTY_EXCHANGER
from pairs import SUITE, pair

from rlzoo.cluster.plan import Slot
from rlzoo.cluster.preflight import survey
from rlzoo.cluster.workers import Workers, reserved
from rlzoo.engine.settings import Workload
from rlzoo.errors import RunError, UserError, WorkerError


def test_failures_are_quick_and_named_and_leave_their_logs(two_nodes, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_IB_HCA", "mlx5")
    settings = Workload.parse({"cluster": {"gpus_per_node": 2}}, "the test")
    with reserved(settings, tmp_path) as reservation:
        assert reservation.visible(0, None) == "0,1"
        workers = Workers(reservation, "light worker", [[Slot(0, 1)]])
        reservation.wait(workers.start("light_workers:Light", [], [()]))
        assert workers.all("variable", "NCCL_IB_HCA") == ["mlx5"]
        with pytest.raises(RunError, match="found the disk full") as full:
            workers.all("write")
        assert not isinstance(full.value, WorkerError)

        reservation._settings = settings.cluster.model_copy(update={"stall_minutes": 0.01})
        with pytest.raises(WorkerError, match=r"did not answer within cluster\.stall_minutes"):
            reservation.wait(workers.start("light_workers:Light", [], [(5,)]), brief=True)
        with pytest.raises(WorkerError, match=r"light worker 0 on node 0 \(.+\) died.*worker-logs"):
            workers.all("die_after_a_childs_words")
    assert "the real cause" in (tmp_path / "worker-logs/light-worker-0.log").read_text()


def test_a_run_does_not_start_without_room_for_its_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
    with pytest.raises(UserError, match="with two checkpoints and its model"), pair(tmp_path):
        pass


def preflight(cli, address, *changes, status=0):
    words = ("preflight", "--suite", SUITE, "--out", "out", "--ray-address", address)
    report = cli.json(*words, "--set", "cluster.nodes=2", "cluster.sampler_gpus=1", *changes, status=status)
    return report, {(each["check"], each["result"]): each for each in report["checks"]}


def test_preflight_passes_a_sound_cluster(two_nodes, cli, tmp_path):
    report, found = preflight(cli, two_nodes)
    assert {check: result for check, result in found if result != "passed"} == {
        "authentication": "warning",
        "driver": "skipped",
        "cards": "skipped",
        "opening": "skipped",
    }
    assert sum(each["check"] == "weight sync" for each in report["checks"]) == len(report["nodes"]) == 2
    assert report["estimate"]["at_a_time"] == 2
    assert json.loads((tmp_path / "out/preflight.json").read_text()) == report


def test_preflight_names_the_nodes_that_cannot_reach_each_other(two_nodes, cli, monkeypatch):
    monkeypatch.setattr(survey, "EXCHANGER", FAULTY_EXCHANGER)
    report, found = preflight(cli, two_nodes, status=1)
    failed = found["collectives", "failed"]
    assert "rank 1 on node 1" in failed["detail"]
    assert "NCCL_SOCKET_IFNAME" in failed["fix"]
    assert "no route" in "".join(report["logs"]["collective-rank-1.log"])
    assert ("workers", "skipped") in found


def test_preflight_on_too_few_nodes(two_nodes, cli):
    found = preflight(cli, two_nodes, "cluster.nodes=3", status=1)[1]
    assert "the nodes here have [2, 2]" in found["ray", "failed"]["detail"]
