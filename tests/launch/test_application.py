"""`record` as a parent: the program should not be able to tell that it is there."""

import fcntl
import os
import pty
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from support.cli import WAVESPAN, environment, run
from support.puppet import ended
from support.waiting import eventually
from wavespan.launch.processes import is_running

# Prints the name of each signal that reaches it, and ends at the first SIGUSR2.
LISTENER = """
import os, signal, sys
if sys.argv[1:]: os.setpgid(0, 0)
heard = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("ready", flush=True)
while (number := signal.sigwait(heard)) != signal.SIGUSR2:
    print(signal.Signals(number).name, flush=True)
"""
LISTEN = (sys.executable, "-ISc", LISTENER)


def children_of(pid):
    return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()


def listening(process):
    assert process.stdout.readline() == "ready\n"
    eventually(lambda: len(children_of(process.pid)) == 2)  # the program and the witness
    return process


def heard_afterwards(process):
    """Signals are forwarded lowest first, so a doubled one would come before the last."""
    process.send_signal(signal.SIGRTMIN)
    heard = process.stdout.read()
    assert process.wait() == -signal.SIGRTMIN
    return heard.split()


@pytest.mark.parametrize(
    ("script", "status"),
    [("exit 0", 0), ("exit 42", 42), ("kill -KILL $$", -9), ("kill -INT $$", -2)],
)
def test_it_ends_as_the_program_did(gpu, script, status):
    assert gpu.record("sh", "-c", script, status=None).returncode == status


def test_a_command_that_cannot_run_gives_the_shells_status(gpu, tmp_path):
    missing = gpu.record("no-such-command", status=127)
    assert missing.stderr.splitlines() == [
        "wavespan: error: cannot run no-such-command: no such command or interpreter"
    ]
    assert not gpu.capture.exists()
    script = tmp_path / "script"
    script.write_text('echo "$1"\n')
    assert "permission denied" in gpu.record(script, status=126).stderr
    script.chmod(0o755)
    assert gpu.record(script, "no #! line").stdout == "no #! line\n"


def test_streams_and_arguments_are_the_programs_own(gpu):
    script = 'cat; printf "%s|" "$@"; echo complaint >&2'
    words = ["--help", "--", "-o", "", "two words"]
    result = run(
        WAVESPAN, "record", "-o", gpu.capture, "sh", "-c", script, "sh", *words, input="in|"
    )
    assert result.stdout == "in|--help|--|-o||two words|"
    assert result.stderr.startswith("complaint\n")


def test_descriptors_signal_settings_and_variables_are_inherited_unchanged(gpu):
    look = "ls /proc/self/fd; grep -E '^Sig(Ign|Blk)' /proc/self/status; env"
    setup = 'trap "" HUP; exec 7</dev/null 0<&-; exec "$@"'
    plain = {"LANG": "C", "LC_ALL": None, "LC_CTYPE": None}
    alone = run("sh", "-c", setup, "sh", "sh", "-c", look, **plain)
    traced = run("sh", "-c", setup, "sh", *gpu.record_command("sh", "-c", look), **plain)
    ours = ("WAVESPAN_", "LD_PRELOAD=", "HSA_TOOLS_", "DEBUG_CLR_AQL_DEV_QUEUE=0")
    ours += ("ASAN_OPTIONS=verify_asan_link_order=0",)

    def facts(result):
        return sorted(line for line in result.stdout.splitlines() if not line.startswith(ours))

    assert "7" in facts(traced)
    assert facts(traced) == facts(alone)


def test_a_closed_standard_error_does_not_change_the_status(gpu):
    reader, writer = os.pipe()
    os.close(reader)
    command = gpu.record_command("sh", "-c", "exit 5")
    assert subprocess.run(command, stderr=writer, check=False).returncode == 5
    os.close(writer)


def test_it_returns_when_the_program_does_and_leaves_daemons_alone(gpu):
    process = gpu.start(*gpu.record_command("sh", "-c", "sleep 600 & echo $!"))
    daemon = int(process.stdout.readline())
    assert process.wait(60) == 0
    assert os.getpgid(daemon) == process.pid


def test_each_signal_arrives_once_whether_sent_to_record_or_to_its_group(gpu):
    process = listening(gpu.start(*gpu.record_command(*LISTEN)))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        os.kill(process.pid, number)
        assert process.stdout.readline() == f"{number.name}\n"
    witness = children_of(process.pid)[1]
    os.killpg(process.pid, signal.SIGTERM)
    assert process.stdout.readline() == "SIGTERM\n"
    eventually(lambda: children_of(process.pid)[1:] not in ([], [witness]))
    os.kill(process.pid, signal.SIGTERM)  # not taken for the group's
    assert process.stdout.readline() == "SIGTERM\n"
    assert heard_afterwards(process) == []


def test_a_program_in_a_group_of_its_own_gets_the_groups_signals(gpu):
    process = listening(gpu.start(*gpu.record_command(*LISTEN, "leave the group")))
    os.killpg(process.pid, signal.SIGTERM)
    assert process.stdout.readline() == "SIGTERM\n"
    assert heard_afterwards(process) == []


def test_ctrl_c_arrives_once_even_without_a_witness(gpu):
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        gpu.record_command(*LISTEN),
        stdin=terminal,
        stdout=subprocess.PIPE,
        text=True,
        env=environment(PATH="/no-cat-here"),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # noqa: PLW1509
    ) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGSTOP)  # or a second copy might merge with the first
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        process.send_signal(signal.SIGCONT)
        assert heard_afterwards(process) == []
    os.close(keyboard)
    os.close(terminal)


def test_a_killed_record_leaves_only_the_program_behind(gpu):
    process = listening(gpu.start(*gpu.record_command(*LISTEN)))
    program, witness = map(int, children_of(process.pid))
    process.kill()
    eventually(lambda: not is_running(witness))
    os.kill(program, signal.SIGUSR1)
    assert process.stdout.readline() == "SIGUSR1\n"


def test_as_pid_1_it_reaps_orphans_and_forwards_signals(gpu, new_namespaces):
    script = """
        orphan=$(sh -c 'sleep 0.1 >/dev/null & echo $!')
        while [ -e /proc/$orphan ]; do sleep 0.05; done
        echo $PPID; exec sleep 600
    """
    outer = gpu.start(*new_namespaces, *gpu.record_command("sh", "-c", script))
    assert outer.stdout.readline() == "1\n"
    os.kill(int(children_of(outer.pid)[0]), signal.SIGTERM)
    assert "sh was killed by signal 15" in ended(outer, 128 + signal.SIGTERM)
