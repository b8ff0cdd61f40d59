"""The `adbic` command: one group, whose commands load on use, and one way to end."""

import os
import signal
import sys
import warnings
from contextlib import suppress
from pkgutil import resolve_name
from typing import NoReturn

import click

from adbic_runtime.errors import AdbicError
from adbic_runtime.terminal import say

# Not entry points, since reading those costs `predict` a tenth of its start-up.
OWN_COMMANDS = {
    "predict": "adbic_runtime.commands.predict:predict",
    "eval": "adbic_runtime.commands.evaluate:evaluate",
    "inspect": "adbic_runtime.commands.inspect:inspect",
}
INTERRUPTED = 128 + signal.SIGINT
_MODULE_EXTRAS = {"faiss": "remind", "ray": "ray"}
_COMMAND_EXTRAS = {
    **dict.fromkeys(["export", "import"], "export"),
    "predict": "html",
    "report": "report",
    "demo": "demo",
    "survey": "train,export",
}


def registered(group: str) -> dict[str, str]:
    from importlib.metadata import entry_points

    return {entry.name: entry.value for entry in entry_points(group=group)}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(OWN_COMMANDS | registered("adbic.commands"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        target = OWN_COMMANDS.get(cmd_name) or registered("adbic.commands").get(cmd_name)
        return resolve_name(target) if target else None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="adbic")
def adbic() -> None:
    """Teach an image classifier new classes without the old images, and ship one ONNX file."""


def invoke(*words: object) -> None:
    """Run one command from inside another."""
    with adbic.make_context("adbic", list(map(str, words))) as context:
        adbic.invoke(context)


def execute(command: click.Command, args: list[str] | None = None) -> int:
    """Run a command. Return 0 if all was done, 1 if some images failed, 2 if nothing was done."""
    args = sys.argv[1:] if args is None else args
    try:
        with command.make_context(os.path.basename(sys.argv[0]), list(args)) as context:
            command.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return 2
    except KeyboardInterrupt:
        say("interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        _drop_stdout()
        return 141
    except ModuleNotFoundError as error:
        extra = _extra_with(error.name, args[0] if command is adbic and args else command.name)
        say(f"error: this needs {error.name}; in adbic's folder, run: pip install '.[{extra}]'")
    except AdbicError as error:
        say(f"error: {error}")
    except MemoryError:
        say("error: not enough memory")
    except OSError as error:
        say(f"error: {error.filename or 'standard output'}: {error.strerror or error}")
        _drop_stdout()
    else:
        return 0
    return 2


def _extra_with(module: str | None, command: str | None) -> str:
    by_command = _COMMAND_EXTRAS.get(command or "", "train")
    return _MODULE_EXTRAS.get((module or "").partition(".")[0], by_command)


def _drop_stdout() -> None:
    """Keep Python from failing once more as it flushes a closed pipe or a full disk."""
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    sys.__stdout__ = sys.stdout  # type: ignore[misc]


def main(command: click.Command = adbic) -> NoReturn:
    # A polite kill unwinds like Ctrl-C, so that no partial file is left behind.
    for name in {"SIGTERM", "SIGHUP"} & vars(signal).keys():
        if signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:  # nohup keeps its say.
            signal.signal(getattr(signal, name), signal.default_int_handler)
    warnings.filterwarnings("ignore", module="PIL")  # A bad image gets its own message.
    status = execute(command)
    if status == INTERRUPTED:
        # Files are cleaned up by now, and a normal exit would wait for every worker thread.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    sys.exit(status)
