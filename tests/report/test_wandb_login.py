"""A missing W&B login costs no run."""

import os

import wandb

from trl_coverage.report.wandb_place import WandbPlace
from trl_coverage.report.wandb_runs import lacks_login, recording


def test_a_login_is_found_in_the_settings_or_in_netrc(tmp_path):
    os.environ["NETRC"] = str(tmp_path / "netrc")
    online, key = {"mode": "online", "base_url": "http://localhost:1"}, "0" * 40
    assert lacks_login(wandb.Settings(**online))
    assert not lacks_login(wandb.Settings(**online, api_key=key))
    (tmp_path / "netrc").write_text(f"machine localhost:1 login user password {key}")
    assert not lacks_login(wandb.Settings(**online))


def test_without_a_login_the_run_is_recorded_offline_with_a_sync_command(wandb_folder, capsys):
    os.environ["NETRC"] = "absent"
    with recording(
        WandbPlace(), "name", settings=wandb.Settings(mode="online", base_url="http://localhost:1")
    ) as recorded:
        assert recorded.offline
    printed = capsys.readouterr().out
    assert "No W&B login" in printed and f"wandb sync {next(wandb_folder.glob('offline-run-*'))}" in printed
