"""A report in W&B."""

import re
from pathlib import Path

import wandb

from .types import Report, Table
from .wandb_runs import despite_wandb, log_redacted, recording


def log_report(report: Report, folder: Path) -> None:
    """Log a written report as a W&B run of its own."""
    with recording("trl-coverage", folder.resolve().name) as run, despite_wandb():
        if run is None:
            return
        tables = {table.title: table for table in (*report.summary.tables, report.data) if table}
        for section in report.sections:
            parts = [
                Table("Findings", ["finding"], [[each] for each in (section.headline, *section.findings) if each]),
                *section.tables,
            ]
            if section.excerpts:
                parts.append(Table(section.excerpts_title, ["sample", "prompt", "text"], section.excerpts))
            prefix = re.sub(r"[^\w -]+", "", section.title)  # a key becomes a file name
            tables |= {f"{prefix}/{each.title}": each for each in parts}
        images = {p.name: wandb.Image(str(folder / f"{p.name}.png"), caption=p.caption) for p in report.pictures}
        made = {key: wandb.Table(columns=[*each.header], data=[*map(list, each.rows)]) for key, each in tables.items()}
        log_redacted(run, {**images, **made})
