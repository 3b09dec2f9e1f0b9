"""/metrics and the files in monitoring/, against a real Prometheus and a real Alertmanager."""

import json
import re
import shutil
import socket
import subprocess

import pytest
import requests

from broker import ROOT, Http
from receivers import free_port
from rig import KEEP, wait_until

MONITORING = ROOT / "monitoring"
QUEUE = 'dead "quoted" \\ ж'


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"{names[0]} is not on the PATH; `scripts/test desk` installs it"
    return found


def promtool(*arguments, stdin=""):
    done = subprocess.run([program("promtool"), *arguments], input=stdin, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def serve(request, tmp_path):
    """Starts Prometheus or Alertmanager on loopback, and returns a session with it."""

    def start(binary, configuration, *flags):
        address, file = f"127.0.0.1:{free_port()}", tmp_path / "configuration.yml"
        file.write_text(json.dumps(configuration))
        command = [binary, f"--config.file={file}", f"--web.listen-address={address}", "--log.level=warn", *flags]
        process = subprocess.Popen(command, cwd=tmp_path)
        request.addfinalizer(lambda: (process.kill(), process.wait()))
        session = Http(f"http://{address}", None)

        def is_ready():
            assert process.poll() is None, f"{binary} has ended"
            try:
                return session.get("/-/ready").ok
            except requests.ConnectionError:
                return False

        wait_until(is_ready, binary)
        return session

    return start


def expressions(panel):
    return [target["expr"] for target in panel.get("targets", [])]


def test_promtool_accepts_the_rules_and_they_pass_their_tests():
    promtool("check", "rules", MONITORING / "rules.yml")
    promtool("test", "rules", MONITORING / "rules.test.yml")


def test_prometheus_scrapes_it_and_answers_the_dashboard(desk, serve, receiver):
    desk.declare_queue("orders", dead=QUEUE)
    rule = '[[rule]]\nretry = { attempts = 1, delay = "10ms" }\n'
    desk.start('[[watch]]\nqueue = "dead*"\n' + rule + receiver().configuration)
    scraping = {"job_name": "r", "scrape_interval": "1s", "static_configs": [{"targets": [desk.http_url[7:]]}]}
    prometheus = serve(program("prometheus"), {"scrape_configs": [scraping]})
    desk.fail("orders")
    desk.reject("orders")
    desk.wait_for_letters(1, state="review")
    desk.run("letters", "replay", "--state", "review", "--yes")
    desk.get("orders")
    desk.fail("orders")
    desk.reject("orders")

    def query(expression):
        return prometheus.call("GET", "/api/v1/query", query=expression)["data"]["result"]

    def figures():
        series = query('{__name__=~"rabbitmq_dlq_.*|restante_(deaths|retries|replays)_total"}')
        return {(it["metric"]["__name__"], it["metric"]["queue"]): float(it["value"][1]) for it in series}

    expected = {
        ("rabbitmq_dlq_size", QUEUE): 1,
        ("rabbitmq_dlq_rate", QUEUE): 4,
        ("restante_deaths_total", "orders"): 4,
        ("restante_retries_total", "orders"): 2,
        ("restante_replays_total", "orders"): 1,
    }
    wait_until(lambda: figures().items() >= expected.items(), f"Prometheus to have {expected}")

    scrape = desk.http.get("/metrics")
    assert scrape.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    promtool("check", "metrics", stdin=scrape.text)
    names = set(re.findall(r"(?m)^# TYPE (\w+)", scrape.text))
    assert ("rabbitmq_queue_messages_ready" in names) == (desk.rabbit is None)
    manual = (ROOT / "docs/metrics.md").read_text()
    assert {name for name in names if name.startswith(("restante_", "rabbitmq_dlq")) and name not in manual} == set()
    in_rules = set(re.findall(r"\b(?:restante|rabbitmq)_\w+(?!\()\b", (MONITORING / "rules.yml").read_text()))
    # RabbitMQ reports its alarms itself.
    assert in_rules - names == {name for name in in_rules if desk.rabbit and name.startswith("rabbitmq_alarms_")}

    variables = {"$__rate_interval": "1m", "$job": "r", "$vhost": ".*"}
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for expression in expressions(panel):
            filled = re.sub(r"\$\w+", lambda variable: variables[variable[0]], expression)
            wait_until(lambda filled=filled: query(filled), f"an answer to {filled}")


def test_alertmanager_shows_an_alert_fire_escalate_and_resolve(desk, serve):
    def start_both():
        nobody = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
        binary = program("alertmanager", "prometheus-alertmanager")
        started = serve(binary, nobody, "--cluster.listen-address=", "--storage.path=data")
        sizes = '[alerts]\ninterval = "200ms"\nwarn_size = 0\ncritical_size = 1\n'
        desk.start(f'{sizes}[[notify]]\nkind = "alertmanager"\nurl = "{started.base}"\n')
        return started

    desk.declare_queue("orders", dead=QUEUE)
    alertmanager = start_both()

    def active():
        alerts = alertmanager.call("GET", "/api/v2/alerts")
        return [
            (*map(it["labels"].get, ["alertname", "queue", "severity"]), it["annotations"]["value"]) for it in alerts
        ]

    desk.run("alerts", "test")
    desk.fail("orders")
    wait_until(lambda: active() == [("RestanteSize", QUEUE, "warning", "1")], "a warning")
    desk.fail("orders")
    wait_until(lambda: active() == [("RestanteSize", QUEUE, "critical", "2")], "the critical alert alone")
    # An Alertmanager that has forgotten the alert is told again.
    alertmanager = start_both()
    wait_until(lambda: active() == [("RestanteSize", QUEUE, "critical", "2")], "a repeat")
    desk.amqp.queue_purge(QUEUE)
    wait_until(lambda: active() == [], "its resolution")


def test_alertmanager_keeps_two_installations_apart(new_desk, serve):
    nobody = {"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}
    binary = program("alertmanager", "prometheus-alertmanager")
    alertmanager = serve(binary, nobody, "--cluster.listen-address=", "--storage.path=data")
    notify = f'[[notify]]\nkind = "alertmanager"\nurl = "{alertmanager.base}"\n'
    # On RabbitMQ they share a virtual host, so that nothing but the ledger tells them apart.
    first = new_desk()
    desks = [first, new_desk(beside=first)]
    for desk in desks:
        desk.declare_queue("orders", dead="dead")
        desk.start(f'[alerts]\ninterval = "200ms"\nwarn_size = 0\nnew_cause = false\n{KEEP}{notify}')
    for desk, other in (desks, desks[::-1]):
        other.stop()
        desk.fail("orders")
        desk.wait_for_letters(1, state="review")
        other.start()

    def active():
        return {it["labels"]["installation"]: it["annotations"] for it in alertmanager.call("GET", "/api/v2/alerts")}

    one, two = (wait_until(lambda desk=desk: desk.rows("alerts"), "an alert")[0]["installation"] for desk in desks)
    wait_until(lambda: active().keys() == {one, two} and one != two, "an alert of each")
    broker = f"amqp://{':'.join(map(str, first.broker_address))}" if first.rabbit else "the built-in broker"
    assert active()[one].items() >= {"desk": socket.gethostname(), "broker": broker, "sources": "orders"}.items()
    first.run("letters", "discard", "--yes")
    wait_until(lambda: active().keys() == {two}, "the end of the first alone")


def test_closed_metrics_need_an_account_that_may_monitor(desk):
    desk.start("[http]\npublic_metrics = false\n")
    refusal = desk.http.get("/metrics")
    assert (refusal.status_code, "restante_" in refusal.text) == (401, False)
    assert desk.http.get("/metrics", auth=desk.add_user("management")).status_code == 403
    assert "restante_build_info" in desk.http.get("/metrics", auth=desk.add_user("monitoring")).text
