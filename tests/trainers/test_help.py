from adbic.cli import main
from support import adbic


def test_help_lists_daily_commands_apart_from_research_with_no_line_cut_off():
    daily, research = adbic("--help").out.split("Daily commands:")[1].split("Research commands:")
    assert "  predict " in daily and "  survey " in research and "  survey " not in daily
    words = " ".join((daily + research).split())
    for name in main.COMMANDS:
        first_paragraph = main.adbic.get_command(None, name).help.split("\n\n")[0]
        assert " ".join(first_paragraph.split()).split(". ")[0] in words
