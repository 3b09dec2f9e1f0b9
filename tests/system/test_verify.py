"""`restante verify` and its repair, on files that are really damaged."""

import contextlib
import signal
import sqlite3
import zlib
from pathlib import Path

import pytest

import kit
from stored import bodies, contents, drained, fill, make_letters, publish_all, rows, run, schedule

ORDERS, MAIL, REMINDERS = bodies("order", 30), bodies("mail", 5), bodies("reminder", 4)


@pytest.fixture
def stocked(broker):
    """Each message is in a batch of its own."""
    channel = broker.channel()
    fill(channel, "orders", ORDERS)
    fill(channel, "mail", MAIL)
    schedule(channel, "reminders", REMINDERS)
    return broker


def flip(broker, pattern, marker):
    """Damages the newest of those files that has the marker. Returns the file and the offset."""
    file = max(file for file in (broker.data / "broker").glob(pattern) if marker in file.read_bytes())
    data = bytearray(file.read_bytes())
    offset = data.index(marker)
    data[offset] ^= 1
    file.write_bytes(data)
    return file, offset


def of_kind(found, *kinds):
    return [row for row in found if row["kind"] in kinds]


def tolls(found):
    return {(row["vhost"], row["name"]): (row["kept"], row["lost"]) for row in found if "kept" in row}


def repair(broker):
    found = rows(broker.data, "verify", "--repair", "--yes")
    assert [row["kind"] for row in rows(broker.data, "verify")] == ["summary"]
    broker.start()
    return found


def test_a_sound_directory_is_counted_and_left_as_it_is(stocked, how):
    make_letters(stocked, bodies("letter", 3))
    stocked.stop(how)
    before = contents(stocked.data)

    (summary,) = rows(stocked.data, "verify")

    assert (summary["sound"], summary["messages"], summary["letters"]) == (True, 39, 3)
    assert "Sound: 39 messages" in run("verify", "--repair", "--data", stocked.data).stdout
    assert contents(stocked.data) == before


def test_damaged_messages_are_named_and_cost_no_others(stocked):
    stocked.stop()
    file, offset = flip(stocked, "cold-*", ORDERS[7])
    flip(stocked, "cold-*", REMINDERS[1])
    before = contents(stocked.data)

    found = rows(stocked.data, "verify", status=1)
    text = run("verify", "--data", stocked.data).stdout

    assert any(row["file"] == str(file) and 0 < offset - row["offset"] < 60 for row in of_kind(found, "damage"))
    assert tolls(found) == {("/", "orders"): (29, 1), ("/", "reminders"): (3, 1)}
    assert found[-1]["certainty"] == "exact"
    assert all(word in text for word in (str(file), "orders", "reminders", "verify --repair")), text
    assert run("verify", "--repair", "--data", stocked.data).returncode == 2
    assert run("verify", "--repair", "--dry-run", "--data", stocked.data).returncode == 1
    assert contents(stocked.data) == before

    aside = Path(repair(stocked)[-1]["set_aside"])

    assert (aside / file.name).read_bytes() == before[file.relative_to(stocked.data)]
    assert drained(stocked, "orders") == ORDERS[:7] + ORDERS[8:]
    assert drained(stocked, "mail") == MAIL
    assert len(rows(stocked.data, "scheduled", "list")) == 3


def test_the_journal_is_kept_on_both_sides_of_a_damaged_batch(stocked):
    stocked.stop(signal.SIGKILL)
    flip(stocked, "journal-*", ORDERS[7])
    before = contents(stocked.data / "broker")

    failed = stocked.run_to_exit()

    assert failed.returncode == 1
    assert "restante verify" in failed.stderr
    assert contents(stocked.data / "broker") == before
    assert tolls(repair(stocked)) == {("/", "orders"): (29, 1)}
    assert drained(stocked, "orders") == ORDERS[:7] + ORDERS[8:]
    assert drained(stocked, "mail") == MAIL


def test_messages_outlive_their_definitions(stocked):
    stocked.channel().queue_bind("mail", "amq.topic", "#")
    stocked.stop(signal.SIGKILL)
    flip(stocked, "journal-*", b"mail\x07classic")
    flip(stocked, "journal-*", b"x-delayed-message")

    found = repair(stocked)

    (queue,), (exchange,) = of_kind(found, "queue"), of_kind(found, "exchange")
    assert drained(stocked, queue["name"]) == MAIL
    assert (exchange["kept"], len(rows(stocked.data, "scheduled", "list"))) == (4, 4)
    assert any("binding" in row["message"] for row in of_kind(found, "note"))
    assert drained(stocked, "orders") == ORDERS


def test_a_queue_whose_deletion_is_lost_does_not_displace_its_successor(broker):
    channel = broker.channel()
    fill(channel, "jobs", [b"old"])
    journal = max((broker.data / "broker").glob("journal-*"))
    before = journal.read_bytes()
    channel.queue_delete("jobs")
    deletion = next(
        offset for offset, pair in enumerate(zip(before, journal.read_bytes(), strict=False)) if pair[0] != pair[1]
    )
    fill(channel, "jobs", [b"new"])
    broker.stop(signal.SIGKILL)
    with journal.open("r+b") as file:
        file.seek(deletion)
        file.write(bytes(512))

    found = repair(broker)

    assert found[-1]["certainty"] == "unknown"
    assert drained(broker, "jobs") == [b"new"]
    assert drained(broker, of_kind(found, "queue")[0]["name"]) == [b"old"]


def test_a_dropped_tail_is_a_warning(stocked):
    kit.publish(stocked.channel(), "mail", b"the very last", delivery_mode=2)
    stocked.stop(signal.SIGKILL)
    file, _ = flip(stocked, "journal-*", b"the very last")

    assert [row["file"] for row in of_kind(rows(stocked.data, "verify"), "warning")] == [str(file)]


def test_one_flipped_bit_in_the_checkpoint_costs_nothing(stocked):
    stocked.stop()
    flip(stocked, "checkpoint", b"orders")

    found = repair(stocked)

    assert (len(of_kind(found, "damage")), tolls(found)) == (1, {})
    assert drained(stocked, "orders") == ORDERS


def test_without_a_checkpoint_the_messages_are_still_kept(stocked):
    stocked.restart()
    stocked.stop()
    (stocked.data / "broker/checkpoint").unlink()
    stocked.environment |= {"RESTANTE_ADMIN_USER": "guest", "RESTANTE_ADMIN_PASSWORD": "guest"}

    found = repair(stocked)

    assert any("no administrator" in row["message"] for row in of_kind(found, "note"))
    assert sorted(drained(stocked, of_kind(found, "queue")[0]["name"])) == sorted(ORDERS + MAIL + REMINDERS)


def test_a_missing_file_is_named_with_what_it_held(stocked):
    stocked.stop()
    (file,) = (stocked.data / "broker").glob("cold-*")
    file.unlink()

    found = repair(stocked)

    assert [(row["file"], row["offset"]) for row in of_kind(found, "damage")] == [(str(file), None)]
    assert tolls(found) == {("/", "orders"): (0, 30), ("/", "mail"): (0, 5), ("/", "reminders"): (0, 4)}
    channel = stocked.channel()
    publish_all(channel, "orders", [b"again"])
    assert drained(stocked, "orders") == [b"again"]


def test_a_damaged_ledger_keeps_the_letters_that_can_be_read(broker):
    make_letters(broker, bodies("letter", 60, size=1000))
    broker.stop()
    file = broker.data / "ledger/ledger.sqlite"
    data = bytearray(file.read_bytes())
    page = data.index(b"<letter 30>") // 8192 * 8192
    on_page = data[page : page + 8192].count(b"<letter ")
    data[page : page + 8192] = bytes(8192)
    file.write_bytes(data)

    assert {row["file"] for row in of_kind(rows(broker.data, "verify", status=1), "damage")} == {str(file)}
    found = repair(broker)

    assert tolls(found) == {("/", "doomed"): (60 - on_page, on_page)}
    assert (Path(found[-1]["set_aside"]) / file.name).read_bytes() == data
    assert len(rows(broker.data, "letters", "export")) == 60 - on_page
    assert [group["count"] for group in rows(broker.data, "letters", "groups")] == [60 - on_page]


def test_a_ledger_that_is_no_database_stops_the_start_until_it_is_repaired(stocked):
    stocked.stop()
    (stocked.data / "ledger/ledger.sqlite").write_bytes(b"rubbish" * 2000)

    assert "restante verify" in stocked.run_to_exit().stderr
    *_, note, summary = repair(stocked)
    assert "no table of the ledger could be read" in note["message"]
    assert "all letters are lost" in summary["message"]
    assert summary["letters"] == 0
    assert drained(stocked, "mail") == MAIL


def test_a_damaged_header_costs_no_letter(broker):
    make_letters(broker, bodies("letter", 3))
    broker.stop()
    file = broker.data / "ledger/ledger.sqlite"
    # The mark, the size of a page, the version, the reserved bytes, the number of pages and the encoding.
    for offset, wrong in [(0, 0), (16, 0x10), (18, 3), (20, 64), (31, 2), (59, 2)]:
        data = bytearray(file.read_bytes())
        data[offset] = wrong
        file.write_bytes(data)

        found = rows(broker.data, "verify", "--repair", "--yes")

        assert tolls(found) == {("/", "doomed"): (3, 0)}, offset
        assert (Path(found[-1]["set_aside"]) / file.name).read_bytes() == data
    assert not list(file.parent.glob("*-source*"))
    assert len(rows(broker.start().data, "letters", "export")) == 3


@pytest.mark.parametrize(("pages", "name"), [(1, "reminders"), (2, "recovered-7")], ids=["table", "with its index"])
def test_the_ledgers_scheduled_messages_outlive_its_list_of_exchanges(broker, pages, name):
    broker.stop()
    file = broker.data / "ledger/ledger.sqlite"
    with contextlib.closing(sqlite3.connect(file)) as ledger, ledger:
        ledger.execute("INSERT INTO scheduled_exchanges VALUES (7, '/', 'reminders', 4)")
        for send, body in enumerate(REMINDERS):
            values = "NULL, 7, 4000000000000, 0, 0, ?, ?, NULL, x'6b', x'0000', ?, ?, NULL, NULL, NULL, NULL"
            row = f"INSERT INTO scheduled VALUES ({values})"
            checksum = zlib.crc32(b"".join(len(part).to_bytes(8) + part for part in (b"k", bytes(2), body)))
            ledger.execute(row, (send, len(body), body, checksum))
        query = "SELECT rootpage FROM sqlite_master WHERE tbl_name = 'scheduled_exchanges' ORDER BY type DESC"
        roots = ledger.execute(query).fetchall()
    with file.open("r+b") as opened:
        for (root,) in roots[:pages]:
            opened.seek((root - 1) * 8192)
            opened.write(bytes(8192))

    assert tolls(repair(broker)) == {("/", name): (4, 0)}
    assert len(rows(broker.data, "scheduled", "list")) == 4


def assert_all_report(broker, tmp_path, problem):
    """`verify`, the start and `backup` each name the loss, and leave the ledger and its log as they are."""

    def ledger():
        return {name: data for name, data in contents(broker.data / "ledger").items() if name.suffix != ".sqlite-shm"}

    before = ledger()
    assert problem in of_kind(rows(broker.data, "verify", status=1), "damage")[0]["problem"]
    for done in broker.run_to_exit(), run("backup", tmp_path / "refused", "--data", broker.data):
        assert done.returncode == 1
        assert problem in done.stderr
        assert "restante verify" in done.stderr
    assert ledger().items() >= before.items()


@pytest.mark.parametrize("problem", ["empty", "missing"])
def test_a_ledger_that_is_gone_stops_the_start_until_it_is_repaired(broker, tmp_path, problem):
    make_letters(broker, bodies("letter", 3))
    broker.stop()
    file = broker.data / "ledger/ledger.sqlite"
    file.write_bytes(b"") if problem == "empty" else file.unlink()

    assert_all_report(broker, tmp_path, f"it is {problem}")
    assert "all letters are lost" in repair(broker)[-1]["message"]


def test_an_empty_file_that_was_never_used_is_a_warning(broker):
    broker.stop()
    file = broker.data / "ledger/ledger.sqlite"
    file.write_bytes(b"")
    file.with_name("ledger.sqlite-commits").unlink(missing_ok=True)

    assert [row["file"] for row in of_kind(rows(broker.data, "verify"), "warning")] == [str(file)]
    assert "it is blank" in broker.start().log.read_text()


def changed(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


LOG_DAMAGE = {
    "its header": lambda log: changed(log, 20),
    "its first frame": lambda log: changed(log, 100),
    "the last letter": lambda log: changed(log, log.rindex(b"<letter 2>")),
    "cut short": lambda log: log[: log.rindex(b"<letter 2>")],
    "deleted": None,
}


@pytest.mark.parametrize("damage", LOG_DAMAGE.values(), ids=LOG_DAMAGE)
def test_a_damaged_log_stops_the_start_until_it_is_repaired(broker, tmp_path, damage):
    make_letters(broker, bodies("letter", 3))
    broker.stop(signal.SIGKILL)
    log = broker.data / "ledger/ledger.sqlite-wal"
    log.write_bytes(damage(log.read_bytes())) if damage else log.unlink()

    assert_all_report(broker, tmp_path, "has lost its last")
    found = repair(broker)
    assert (found[-1]["certainty"], found[-1]["letters"] < 3) == ("unknown", True)
    broker.stop(signal.SIGKILL)
    assert rows(broker.start().data, "verify")[-1]["sound"]


def test_a_restored_backup_that_loses_its_log_stops_the_start_too(broker, new_broker, tmp_path):
    restored = new_broker()
    rows(broker.data, "backup", restored.data)
    make_letters(restored.start(), bodies("letter", 3))
    rows(restored.data, "letters", "discard", "--queue", "doomed", "--yes")
    restored.stop(signal.SIGKILL)
    (restored.data / "ledger/ledger.sqlite-wal").unlink()

    assert_all_report(restored, tmp_path, "has lost its last")


def test_a_repair_takes_the_file_where_that_is_newer_than_the_rest_of_the_log(broker):
    make_letters(broker, bodies("letter", 2))
    first, second = (row["id"] for row in rows(broker.data, "letters", "list"))
    rows(broker.data, "letters", "edit", first, "--header", "edit=<first>")
    rows(broker.data, "letters", "edit", second, "--header", "edit=<second>")
    broker.stop(signal.SIGKILL)
    file, log = broker.data / "ledger/ledger.sqlite", broker.data / "ledger/ledger.sqlite-wal"
    whole = log.read_bytes()
    with contextlib.closing(sqlite3.connect(file)) as ledger:
        ledger.execute("PRAGMA wal_checkpoint")
    log.write_bytes(changed(whole, whole.index(b"<second>")))

    repair(broker)

    assert [row["edited"] for row in rows(broker.data, "letters", "list")] == [True, True]


@pytest.mark.parametrize("copy", ["a backup, after a kill", "the plain file, after a stop"])
def test_an_earlier_copy_of_the_ledger_can_be_put_in_its_place(broker, tmp_path, copy):
    make_letters(broker, bodies("letter", 3))
    rows(broker.data, "backup", tmp_path / "backup")
    broker.stop()
    file, is_backup = broker.data / "ledger/ledger.sqlite", "backup" in copy
    earlier = (tmp_path / "backup/ledger/ledger.sqlite" if is_backup else file).read_bytes()
    rows(broker.start().data, "letters", "prune", "--queue", "doomed", "--yes")
    broker.stop(signal.SIGKILL if is_backup else signal.SIGTERM)

    file.write_bytes(earlier)
    for suffix in "-wal", "-shm":
        Path(f"{file}{suffix}").unlink(missing_ok=True)

    assert rows(broker.data, "verify")[-1]["letters"] == 3
    rows(broker.start().data, "letters", "discard", "--queue", "doomed", "--yes")
    broker.stop(signal.SIGKILL)
    assert len(rows(broker.start().data, "letters", "list", "--state", "discarded")) == 3


def test_an_emptied_ledger_is_repaired_from_its_log(broker):
    make_letters(broker, bodies("letter", 3))
    broker.stop(signal.SIGKILL)
    (broker.data / "ledger/ledger.sqlite").write_bytes(b"")
    before = contents(broker.data)

    assert of_kind(rows(broker.data, "verify", status=1), "damage")
    assert contents(broker.data) == before
    assert "it is empty" in broker.run_to_exit().stderr
    assert repair(broker)[-1]["letters"] == 3


def test_a_ledger_that_a_running_process_uses_is_left_alone(new_broker, tmp_path):
    file, settings = tmp_path / "live/letters.sqlite", tmp_path / "restante.toml"
    settings.write_text(f'[ledger]\nurl = "sqlite:{file}"\n')
    other = new_broker("--config", settings).start()
    other.stop()
    live = new_broker("--config", settings).start()
    make_letters(live, bodies("letter", 2))

    for words in (["verify"], ["verify", "--repair", "--yes"], ["backup", tmp_path / "refused"]):
        refused = run(*words, "--data", other.data, "--config", settings)
        assert refused.returncode == 1
        assert f"{file}: a running Restante uses it" in refused.stderr

    rows(live.data, "backup", tmp_path / "copy")
    checked = run("verify", "--repair", "--yes", "--data", tmp_path / "copy", "--config", settings)
    assert "2 letters" in checked.stdout, checked.stderr
    assert f"takes {tmp_path}/copy/ledger/ledger.sqlite" in checked.stderr
    live.stop(signal.SIGKILL)
    assert rows(other.data, "verify", "--config", settings)[-1]["letters"] == 2


def test_a_running_broker_is_checked_by_a_copy_and_never_repaired(stocked):
    stocked.restart()
    assert rows(stocked.data, "verify")[-1]["messages"] == 39
    flip(stocked, "cold-*", MAIL[0])

    assert tolls(rows(stocked.data, "verify", status=1)) == {("/", "mail"): (4, 1)}
    refused = run("verify", "--repair", "--yes", "--data", stocked.data)
    assert refused.returncode == 1
    assert "in use" in refused.stderr


def test_what_is_no_data_directory_of_this_release_is_refused(stocked, tmp_path):
    stocked.stop()
    (stocked.data / "broker/checkpoint").write_bytes(b"RSTNCKPT\x63\0\0\0 and more")
    before = contents(stocked.data)

    for data, why in [(tmp_path / "none", "does not exist"), (tmp_path, "holds neither"), (stocked.data, "newer")]:
        refused = run("verify", "--repair", "--yes", "--data", data)
        assert refused.returncode == 1
        assert why in refused.stderr

    assert not any(tmp_path.iterdir())
    assert contents(stocked.data) == before
