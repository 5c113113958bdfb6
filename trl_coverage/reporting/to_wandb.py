"""A report in W&B."""

import re
from pathlib import Path
from typing import Any

import wandb

from . import tables
from .report import Report
from .wandb_runs import despite_wandb, log_redacted, recording


def log_report(report: Report, folder: Path) -> None:
    """Log a written report as a W&B run of its own."""
    with recording("trl-coverage", folder.resolve().name) as run, despite_wandb():
        if run is None:
            return
        media: dict[str, Any] = {
            p.name: wandb.Image(str(folder / f"{p.name}.png"), caption=p.caption) for p in report.every_picture
        }
        media |= {table.title: wandb.Table(columns=[*table.header], data=table.rows) for table in report.summary}
        if report.sweeps:
            media["figures"] = wandb.Table(
                columns=["run", "temperature", "figure", "value", "low", "high"],
                data=[
                    [name, point["temperature"], figure, estimate["value"], estimate["low"], estimate["high"]]
                    for name, sweep in report.sweeps
                    for point in sweep["points"]
                    for figure, estimate in point["figures"].items()
                ],
            )
        for section in report.sections:
            parts = [tables.Table("Findings", ["finding"], [[each] for each in section.findings]), *section.tables]
            if section.excerpts:
                parts.append(
                    tables.Table(section.excerpts_title, ["sample", "prompt", "text"], [*map(list, section.excerpts)])
                )
            prefix = re.sub(r"[^\w -]+", "", section.title)  # a key becomes a file name
            media |= {f"{prefix}/{each.title}": wandb.Table(columns=[*each.header], data=each.rows) for each in parts}
        log_redacted(run, media)
