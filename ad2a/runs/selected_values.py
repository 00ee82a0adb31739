"""What was selected for each setting and variant, as a table for the terminal."""

from collections import defaultdict

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ad2a.data.settings import Setting
from ad2a.runs.selection import Selection
from ad2a.study_parameters import written_values


def selected_values(run: Selection) -> dict[tuple[Setting, str], str]:
    """The values that were searched or varied. A variant with nothing to choose has no entry."""
    tried = defaultdict[tuple[str, str], set[str]](set)
    for config, record in run.record_of.items():
        if config not in run.combined:
            for name, value in run.values(config).items():
                tried[record.variant, name].add(repr(value))
    found = {}
    for setting in run.study.all_settings():
        for variant in run.variants.values():
            if not (config := run.chosen.get((setting, variant.name), "")):
                continue
            if combined := run.combined.get(config):
                found[setting, variant.name] = f"the {combined.how} of {len(combined.members)} configurations"
                continue
            searched = run.study.space(variant) if run.info.command == "search" else {}
            values = {
                name: value
                for name, value in run.values(config).items()
                if name in searched or len(tried[variant.name, name]) > 1
            }
            if values:
                found[setting, variant.name] = written_values(values)
    return found


def selected_table(run: Selection) -> list[RenderableType]:
    """Empty if nothing was chosen."""
    finished = not run.progress or run.progress.state == "finished"
    table = Table(box=None, pad_edge=False)
    for heading in ("setting", "variant", "selected" if finished else "selected so far"):
        table.add_column(heading, overflow="fold")
    last = None
    for (setting, variant), values in selected_values(run).items():
        table.add_row(Text(str(setting) if setting != last else ""), Text(variant), Text(values))
        last = setting
    return [Text(), table] if table.row_count else []
