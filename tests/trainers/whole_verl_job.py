"""`make test-verl-job`: verl's own command with the documented recipe, through Ray, with a stand-in sampler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet
import pytest
from recipes import recipe
from tiny_models import tiny_model

from rlzoo.cluster.connection import NO_REPORTS, ON_LOOPBACK, quiet_home
from rlzoo.files.dumps import read_dump

HERE, STEPS = Path(__file__).parent, 3
ACTOR, ROLLOUT = "actor_rollout_ref.actor", "actor_rollout_ref.rollout"
SIZES = f"""
    data.train_batch_size=4 data.max_prompt_length=16 data.max_response_length=8 data.dataloader_num_workers=0
    {ACTOR}.ppo_mini_batch_size=2 {ACTOR}.ppo_micro_batch_size_per_gpu=4 {ACTOR}.optim.lr=1e-3
    {ROLLOUT}.log_prob_micro_batch_size_per_gpu=4 {ROLLOUT}.agent.num_workers=1 reward.num_workers=1
    trainer.n_gpus_per_node=2 trainer.total_training_steps={STEPS} trainer.val_before_train=False
    transfer_queue.backend.SimpleStorage.num_data_storage_units=1
"""
ON_CPUS = f"""
    {ROLLOUT}.name=stand-in {ACTOR}.strategy=fsdp2 {ACTOR}.fsdp_config.use_torch_compile=False
    +{ACTOR}.fsdp_config.mixed_precision={{param_dtype:fp32}} trainer.device=cpu trainer.logger=[file]
    +actor_rollout_ref.model.override_config.attn_implementation=sdpa
    reward.custom_reward_function.path=pkg://verl_stand_in reward.custom_reward_function.name=reward
    ray_kwargs.ray_init.num_cpus=16 +ray_kwargs.ray_init.num_gpus=2 +ray_kwargs.ray_init.include_dashboard=False
    +ray_kwargs.ray_init.object_store_memory={2**28}
"""


def test_a_job_samples_corrects_trains_and_syncs(tmp_path):
    tiny_model("llama", tmp_path / "model")
    problem = {"data_source": "digits", "reward_model": {"ground_truth": ""}}
    rows = [problem | {"prompt": [{"role": "user", "content": str(index)}]} for index in range(16)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data := tmp_path / "problems.parquet")
    files = [f"data.train_files={data}", f"data.val_files={data}", f"actor_rollout_ref.model.path={tmp_path}/model"]
    command = [sys.executable, "-m", "verl.trainer.main_ppo", *files, *SIZES.split(), *ON_CPUS.split(), *recipe("verl")]
    with quiet_home() as home:
        quiet = NO_REPORTS | ON_LOOPBACK | {"HOME": home, "RAY_TMPDIR": home, "RAY_AUTH_MODE": "disabled"}
        ours = {"VERL_USE_EXTERNAL_MODULES": "verl_stand_in", "VERL_ENGINE_DEVICE": "cuda", "PYTHONPATH": HERE}
        outputs = {"RLZOO_DUMP": tmp_path / "dumps", "VERL_FILE_LOGGER_PATH": tmp_path / "log.jsonl"}
        subprocess.run(command, cwd=tmp_path, env=os.environ | quiet | ours | outputs, check=True, timeout=900)

    lines = [json.loads(line)["data"] for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    assert len(lines) == STEPS
    for line in lines:
        assert line["actor/grad_norm"] > 0
        assert line["actor/rlzoo/unscored_tokens"] == 0
        # Only rounding parts the two sides, so each step's weights have reached the sampler.
        assert 0 < line["actor/rlzoo/k3_kl"] < 1e-3
        assert line["actor/rlzoo/k3_kl"] == pytest.approx(line["rollout_corr/k3_kl"], rel=0.2)
    assert all(len(read_dump(tmp_path / "dumps" / f"rank-{rank}.safetensors").lengths) == 8 for rank in "01")
