"""Help that leads with the few flags that matter, and has the others under their topics."""

from dataclasses import fields
from typing import Any

from typer.core import TyperCommand

from fewfire import settings

#: A flag belongs to the first of these that has it.
TOPICS = {
    "Running": settings.RunSettings,
    "A table's columns": settings.TableSettings,
    "Reading files": settings.ReadOptions,
    "The network and its training": settings.AutoencoderSettings,
}
FIRST, SECOND = "Main options", "More options"


def leading(*names: str) -> type[TyperCommand]:
    """Return the class of a command whose main options are these, in this order."""

    def topic(name: str) -> str:
        owners = (title for title, it in TOPICS.items() if name in {f.name for f in fields(it)})
        return FIRST if name in names else next(owners, SECOND)

    class Command(TyperCommand):
        def format_options(self, ctx: Any, formatter: Any) -> None:
            order = "Arguments", FIRST, SECOND, *list(TOPICS)[1:], "Running"
            sections: dict[str, list[Any]] = {title: [] for title in order}
            for it in sorted(self.get_params(ctx), key=lambda it: (*names, it.name).index(it.name)):
                title = "Arguments" if it.param_type_name == "argument" else topic(str(it.name))
                if record := it.get_help_record(ctx):
                    sections["Running" if it.name == "help" else title].append(record)
            for title, records in sections.items():
                if records:
                    with formatter.section(title):
                        formatter.write_dl(records)

    return Command
