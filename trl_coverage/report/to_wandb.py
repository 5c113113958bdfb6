"""A report in W&B."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from trl_coverage.core.secrets import public_settings, without_tokens

from .types import ImageFile, Report, Table
from .wandb_place import WandbPlace
from .wandb_runs import despite_wandb, log_redacted, recording


def log_report(report: Report, folder: Path, place: WandbPlace, config: Mapping[str, object]) -> None:
    """Log a written report as a W&B run of its own."""
    with recording(place, folder.resolve().name) as run, despite_wandb():
        if run is None:
            return
        run.config.update(without_tokens(public_settings(json.loads(json.dumps(config, default=str)))))
        run.summary.update(report.headline_figures)
        tables = {table.title: table for table in (*report.summary.tables, report.data) if table}
        tables["Conclusions"] = Table("Conclusions", ["conclusion"], [[each] for each in report.conclusions])
        for section in report.sections:
            parts = [
                Table("Findings", ["finding"], [[each] for each in (section.headline, *section.findings) if each]),
                *section.tables,
            ]
            if section.excerpts:
                parts.append(Table(section.excerpts_title, ["sample", "prompt", "text"], section.excerpts))
            prefix = re.sub(r"[^\w -]+", "", section.title)  # a key becomes a file name
            tables |= {f"{prefix}/{each.title}": each for each in parts}
        images = {p.name: ImageFile(folder / f"{p.name}.png", p.caption) for p in report.pictures}
        charts = {f"charts/{each.y}_by_{each.x}": each for each in report.charts}
        log_redacted(run, {**images, **tables, **charts})
