"""`dueline jobs import` for crontabs."""

import pytest

from tests.cli.command import Cli
from tests.moving_in.imported import from_crontab, import_jobs

CRONTAB = """\
# Backups
SHELL=/bin/bash
MAILTO = "ops@example.com"
30 2 * * *\t/usr/local/bin/backup.sh --to /srv/$(date +\\%F) >> /var/log/backup.log 2>&1

CRON_TZ=America/New_York
MAILTO=""
GREETING=' two words '
  */15 9-17 * * Mon-Fri  cd /srv/shop && flock -n /tmp/stock.lock python3 manage.py sync_stock
#0 0 * * * retired
@weekly mail -s "It's time" joe%Joe,%%100\\% done
"""


def test_each_line_becomes_a_job_with_the_variables_above_it():
    imported = from_crontab(CRONTAB, zone="Europe/Berlin")
    assert imported.code == 0
    assert list(imported.jobs) == ["shop-backup", "shop-sync_stock", "shop-mail"]
    backup, stock, mail = imported.jobs.values()
    assert backup == {
        "cron": "30 2 * * *",
        "command": "/usr/local/bin/backup.sh --to /srv/$(date +%F) >> /var/log/backup.log 2>&1",
        "timezone": "Europe/Berlin",
        "shell": "/bin/bash",
        "directory": "~",
        "env": {"PATH": "/usr/bin:/bin", "MAILTO": "ops@example.com"},
        "concurrency": 1000,
        "overlap": "skip",
        "misfire-window": "5m",
        "start-within": "5m",
        "max-redeliveries": 0,
        "alert-on-output": True,
    }
    assert (stock["timezone"], stock["concurrency"]) == ("America/New_York", 1)
    assert stock["env"]["GREETING"] == " two words "
    assert "alert-on-output" not in stock
    assert (mail["command"], mail["input"]) == ('mail -s "It\'s time" joe', "Joe,\n\n100% done\n")


def test_a_job_stands_below_its_comments_its_line_and_its_next_three_times():
    lines = from_crontab(CRONTAB, zone="Europe/Berlin").text.splitlines()
    at = lines.index("[jobs.shop-backup]")
    assert lines[at - 3] == "# Backups"
    assert lines[at - 2].startswith("# line 4: 30 2 * * * /usr/local/bin/backup.sh")
    assert lines[at - 1] == (
        "# next: Sat 2027-03-27T02:30:00+01:00, Sun 2027-03-28T03:00:00+02:00, "
        "Mon 2027-03-29T02:30:00+02:00"
    )


@pytest.mark.parametrize(
    "saved",
    [
        CRONTAB.replace("\n", "\r\n"),
        CRONTAB.rstrip(),
        "\ufeff" + CRONTAB,
        CRONTAB.replace("\n", " \n"),
    ],
    ids=["CRLF", "no final newline", "byte order mark", "trailing blanks"],
)
def test_how_the_file_was_saved_changes_nothing(saved):
    assert from_crontab(saved) == from_crontab(CRONTAB)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("@reboot /x", "names no time"),
        ("@every 5m /x", "not one of cron's"),
        ("0 0 L * * /x", "day of month 'L' is not cron's"),
        ("0 0 * * 5#3 /x", "is not cron's"),
        ("0 24 * * * /x", "hour '24' is out of range 0-23"),
        ("0~30 * * * * /x", "at random"),
        ("5/10 * * * * /x", "write 5-59/10"),
        ("0 22-2 * * * /x", "runs backwards"),
        ("0 0 * * sat-sun /x", "write 6-7"),
        ("*/0 * * * * /x", "step"),
        ("0 0 31 2 * /x", "never"),
        ("0 0 12 * * 1 /x", "a time field too many"),
        ("0 0 * * /x", "five time fields and a command"),
        ("0 0 * * *", "five time fields and a command"),
        ("0 0 * * * %input", "write \\%"),
        ("0 0 * * * /x $(date +%F)", "write \\%"),
        ("0 0 * * * /x `date +%F`", "write \\%"),
        ('0 0 * * * /x "50%"', "write \\%"),
        ("0 0 * * * /x a\\\\b", "crons disagree"),
        ("0 0 * * * /x \\", "joins no lines"),
        ("0 0 * * * /x \0", "NUL"),
        ("@daily\xa0/x", "invisible character U+00A0"),
        ("export A=1", "no export"),
        ('A="1" # one', "quote must close"),
    ],
)
def test_what_cannot_be_carried_over_is_named_by_line_and_the_rest_is_kept(line, cause):
    imported = from_crontab(f"@daily /before\n{line}\n@daily /after\n")
    assert (imported.code, list(imported.jobs)) == (1, ["shop-before", "shop-after"])
    fault, summary = imported.err.splitlines()
    assert fault.startswith("dueline: standard input: line 2: not imported: ")
    assert cause in fault
    assert summary == "dueline: imported 2 jobs, and left out 1"
    assert "# NOT IMPORTED: " in imported.text


@pytest.mark.parametrize(
    ("text", "cron", "warning"),
    [
        ("*/90 * * * * /x", "*/60 * * * *", "only its first value"),
        ("0 9 1-7 * tue /x", "0 9 1-7 * |tue", "either day field"),
        ("PATH=$PATH:/opt\n@daily /x", "@daily", "expands no $"),
        ("A=1 # one\n@daily /x", "@daily", "part of A's value"),
        ("@daily date +%F", "@daily", "what follows a % is input"),
        ("CRON_TZ=Asia/Tokyo\n@daily /x", "@daily", "Debian's cron ignores it"),
    ],
)
def test_a_likely_slip_keeps_its_meaning_in_cron_and_is_pointed_out(text, cron, warning):
    imported = from_crontab(text)
    assert imported.job["cron"] == cron
    assert warning in imported.err


@pytest.mark.parametrize(
    ("command", "concurrency"),
    [
        ("/usr/bin/flock -n /tmp/l /x > /dev/null 2>&1", 1),
        ("flock -E 0 -xn /tmp/l -c '/x; /y'", 1),
        ("flock -w 0 /tmp/l /x", 1),
        ("-s /x", 1),
        ("flock /tmp/l /x -n", 1000),
        ("flock -s -n /tmp/l /x", 1000),
        ("flock -n /tmp/l /x; /y", 1000),
    ],
)
def test_a_lock_that_does_not_wait_skips_overlapping_ticks(command, concurrency):
    job = from_crontab(f"@hourly {command}").job
    assert (job["command"], job["concurrency"]) == (command.removeprefix("-s "), concurrency)


def test_cronies_extensions_are_carried_over():
    job = from_crontab("RANDOM_DELAY=10\n-0 3 * * * -n /x").job
    assert (job["command"], job["jitter"], job["alert"]) == ("/x", "10m", True)
    assert "alert-on-output" not in job


def test_each_recipient_of_mail_gets_a_queue():
    imported = from_crontab("MAILTO=a@x.test\n@daily /a\nMAILTO=b@x.test\n@daily /b")
    assert [job.get("alert-queue") for job in imported.jobs.values()] == [None, "alerts-2"]


def test_a_zone_is_never_guessed():
    refused = from_crontab("TZ=Asia/Tokyo\n@daily /x", zone=None)
    assert (refused.code, refused.text) == (1, "")
    assert "line 2" in refused.err
    assert "--timezone" in refused.err
    assert from_crontab("CRON_TZ=asia/tokyo\n@daily /x", zone=None).job["timezone"] == "Asia/Tokyo"
    assert "line 2: not imported: CRON_TZ: 'Tokio'" in from_crontab("CRON_TZ=Tokio\n@daily /x").err


def test_a_column_of_users_is_known_by_the_path_and_never_guessed(tmp_path):
    text = "17 * * * * root cd / && run-parts --report /etc/cron.hourly\n@daily deploy /x\n"
    (tmp_path / "cron.d").mkdir()
    (tmp_path / "cron.d" / "shop").write_text(text)
    jobs = import_jobs(tmp_path / "cron.d" / "shop", "--timezone", "UTC").jobs
    assert {name: job["user"] for name, job in jobs.items()} == {
        "shop-cron-hourly": "root",
        "shop-x": "deploy",
    }
    assert from_crontab(text, "--system").jobs == jobs
    for line in text.splitlines():
        refused = import_jobs("-", "--timezone", "UTC", stdin=line.encode())
        assert (refused.code, refused.text) == (1, "")
        assert "add --system" in refused.err
    assert (
        import_jobs("-", "--timezone", "UTC", stdin=b"@daily unknown x\n@daily cd /a && b").code
        == 0
    )
    forgotten = import_jobs("-", "--timezone", "UTC", stdin=b"@daily root /x\n@daily /y")
    assert "add --system" in forgotten.err
    assert "needs a user" in from_crontab("@daily /x now", "--system").err


def test_names_are_distinct_and_hold_no_arguments():
    commands = [
        "/a.sh",
        "/b/a.py",
        "flock -n /run/x.lock /clock",
        "/a-2",
        "TOKEN=secret nice -n 5 curl -u me:secret x",
        "$(x",
    ]
    names = list(from_crontab("".join(f"@daily {each}\n" for each in commands)).jobs)
    assert names[:5] == ["shop-a", "shop-a-2", "shop-clock", "shop-a-2-2", "shop-curl"]
    assert len(names) == 6


def test_nothing_is_run_and_text_stays_text(tmp_path):
    command = f"touch {tmp_path}/a; $(touch {tmp_path}/b) \x1b[2J\x0c\u2028[jobs.x] '''\"\"\" 名前"
    imported = from_crontab(f"# \x0b\x1b\u2028owner = 1\nA=$(touch {tmp_path}/c)\n@daily {command}")
    assert imported.job["command"] == command
    assert not set(imported.text) & set("\x1b\x0b\x0c\u2028")
    assert not list(tmp_path.iterdir())


def test_a_file_that_is_no_crontab_gets_one_line(tmp_path):
    flags = ("jobs", "import", "--owner", "shop", "--timezone", "UTC")
    for data, cause in (
        (b"# only a comment\n", "has no schedules"),
        (b"@daily /x\n# caf\xe9\n", "is not UTF-8 text (line 2)"),
        (b"#" * (2**20 + 1), "is over the limit of 1 MiB"),
    ):
        assert cause in Cli().refusal(*flags, "-", stdin=data)
    assert "cannot be read" in Cli().refusal(*flags, tmp_path / "missing")
    assert "FILE or --celery" in Cli().refusal(*flags, code=2)
