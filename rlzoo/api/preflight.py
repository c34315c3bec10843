"""Whether these machines can run a suite, and how long it would take them."""

import contextlib
import math
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rlzoo.cluster import node
from rlzoo.cluster.architecture import Architecture
from rlzoo.cluster.checksums import SyncFault
from rlzoo.cluster.connection import connected
from rlzoo.cluster.memory import checkpoint_gb, disk_gb, estimate, host_gb
from rlzoo.cluster.plan import plan
from rlzoo.cluster.preflight.findings import CHECKS, Check, Checklist, Needs, Stopped, judge
from rlzoo.cluster.preflight.rehearsal import Rehearsal, run_hours
from rlzoo.cluster.vllm.arguments import checks_sync
from rlzoo.engine.models.load_model import device_for, model_folder
from rlzoo.engine.settings import RunSettings
from rlzoo.files.writing import make_folder
from rlzoo.machine import cores
from rlzoo.runs.open_backend import open_backend
from rlzoo.runs.suite import Suite
from rlzoo.tasks.load_task import load_task, own_problem_files

FORMAT = 1
_LOG_LINES = 60
# Large enough that one update moves bf16 weights, whatever the suite's own optimiser would do.
_VISIBLE_UPDATE = {"kind": "adamw", "learning_rate": 2e-5, "rate_factor": 1.0, "warmup_updates": 0}


def preflight(
    suite: Suite,
    out: Path,
    ray_address: str | None = None,
    tracks: Sequence[str] = (),
    seeds: Sequence[int] = (),
    prompts: int | None = None,
) -> dict[str, Any]:
    """The report, from a step on the first track. Its files go into a folder in `out`, which is then removed."""
    planned = {track: suite.run_settings(track, 0) for track in tracks or suite.conditions}
    (track, settings), runs = (
        next(iter(planned.items())),
        len(suite.algorithms) * len(planned) * len(seeds or suite.seeds),
    )
    make_folder(out)
    findings, hours = Checklist(), None
    with tempfile.TemporaryDirectory(prefix="preflight-", dir=out, ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch).resolve()
        with contextlib.suppress(Stopped):
            hours = _check(suite, planned, runs, folder, ray_address, prompts, findings)
        files = sorted([*folder.glob("worker-error.txt"), *folder.glob("worker-logs/*")]) if findings.failed else []
        logs = {path.name: path.read_text("utf-8", "replace").splitlines()[-_LOG_LINES:] for path in files}
    why = "An earlier check failed." if findings.failed else "It does not apply here."
    made = findings.made + [Check(each, "skipped", why) for each in set(CHECKS) - {f.check for f in findings.made}]
    checks = [asdict(each) for each in sorted(made, key=lambda each: CHECKS.index(each.check))]
    for each in checks:
        each["detail"] = each["detail"].replace(f"in {folder}.", "in the report.")
    return {
        "format": FORMAT,
        "ready": not findings.failed,
        "suite": suite.record().model_dump(mode="json", include={"name", "version", "changes"}),
        "track": track,
        "checks": checks,
        "estimate": hours,
        "seconds": findings.seconds,
        "nodes": findings.nodes,
        "settings": settings.model_dump(mode="json"),
        "logs": {name: lines for name, lines in logs.items() if lines},
    }


def _check(
    suite: Suite,
    planned: Mapping[str, RunSettings],
    runs: int,
    folder: Path,
    address: str | None,
    prompts: int | None,
    findings: Checklist,
) -> dict[str, Any]:
    (track, settings), on_cluster = next(iter(planned.items())), suite.engine.on_cluster
    with findings.trying("plan"):
        needs = _needs(suite, list(planned.values()), runs)
        own_problem_files(settings.task)
    findings.add("plan", "passed", f"{runs} runs of {suite.steps} steps on {suite.model.source}.")
    rehearsed = settings.model_copy(
        update={
            "optimiser": settings.optimiser.model_copy(update=_VISIBLE_UPDATE),
            "cluster": settings.cluster.model_copy(update={"timeout_minutes": 2 * settings.cluster.stall_minutes}),
        }
    )
    with ExitStack() as stack:
        if on_cluster:
            with findings.trying("ray"):
                address = stack.enter_context(connected(address, settings))
                from rlzoo.cluster.preflight.survey import check_authentication, survey
                from rlzoo.cluster.workers import runs_at_a_time

                at_a_time = min(runs, runs_at_a_time(settings))
            findings.add("ray", "passed", f"The cluster has room for {at_a_time} runs at a time.", address)
            check_authentication(address, findings)
        # Only now, since it may be a long download.
        with findings.trying("plan"):
            model = model_folder(settings.model.source).resolve()
            task = load_task(settings.task, lambda: model)
        if on_cluster:
            survey(rehearsed, needs, model, folder, findings)
        else:
            at_a_time = min(runs, max(1, cores() // settings.engine.thread_count))
            _check_here(settings, needs, folder, findings)
        if findings.failed:
            raise Stopped

        began = time.perf_counter()
        with findings.trying("workers", "If memory ran out, lower vllm.memory_share, or split the model further."):
            try:
                backend = stack.enter_context(open_backend(model, rehearsed, task, folder, address, check=False))
            except SyncFault as error:
                findings.add("weight sync", "failed", str(error))
                raise Stopped from None
        findings.seconds["starting"] = time.perf_counter() - began
        findings.add("workers", "passed", f"Started in {findings.seconds['starting']:.0f} s: {backend.implementation}.")
        if on_cluster and checks_sync(settings):
            findings.add("weight sync", "passed", "Every tensor has the checksum of the model's files.")
        prompts = min(settings.rollout.prompts, prompts or max(settings.rollout.prompts // 8, 8))
        Rehearsal(backend, task, rehearsed, folder, findings).run(prompts, suite.tracks[track].opening.get("k3_kl"))

    evaluation = settings.evaluation
    tests = len(task.test_prompts(evaluation.problems)) if evaluation.every else 0
    each = run_hours(findings.seconds, settings, prompts, tests + len(task.second_test[: evaluation.problems]))
    on_gpus = any(facts["cards"] for facts in findings.nodes)
    gpus = settings.cluster.nodes * settings.cluster.gpus_per_node * on_gpus
    return {
        "runs": runs,
        "at_a_time": at_a_time,
        "prompts_timed": prompts,
        "run_hours": each,
        "suite_hours": [hours * math.ceil(runs / at_a_time) for hours in each],
        "gpu_hours": [hours * runs * gpus for hours in each],
    }


def _needs(suite: Suite, tracks: Sequence[RunSettings], runs: int) -> Needs:
    """The most that any track needs."""
    model = Architecture.without_weights(suite.model.source)
    plans = [(each, plan(each, model)) for each in tracks]
    one = max(disk_gb(each, model) for each in tracks)
    left = one - max(checkpoint_gb(each, model) for each in tracks) if suite.engine.on_cluster else 0
    return Needs(
        versions=node.versions(),
        card_gb=max(gpu.peak for each, placed in plans for gpu in estimate(each, model, placed)),
        fp8=suite.engine.sampler == "vllm" and any(each.sampler.activations == "fp8" for each in tracks),
        disk_gb=one,
        all_disk_gb=one + (runs - 1) * left,
        host_gb=[max(sizes) for sizes in zip(*(host_gb(each, model, placed) for each, placed in plans), strict=True)],
    )


def _check_here(settings: RunSettings, needs: Needs, folder: Path, findings: Checklist) -> None:
    engine = settings.engine
    on_gpu = engine.device.startswith("cuda") or device_for(model_folder(settings.model.source), engine).type == "cuda"
    facts = node.facts(on_gpu, folder / "from-node-0", [])
    findings.nodes.append(asdict(facts))
    findings.made += [each for each in judge(facts, 0, needs, True) if each.check != "shared storage"]
