"""Local stand-ins for the receivers of alerts. Each refuses what the real service's documentation says it refuses."""

import email
import email.policy
import json
import re
import socket
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from rig import wait_until

SECRET = "s3cretT0kenOfTheReceiver"


class Receiver:
    """Takes any JSON. `script` holds replies to give first: (status, body, headers), or None to say nothing."""

    path = f"/hooks/{SECRET}"
    #: Seconds that the service wants between two messages.
    pause = 0

    def __init__(self):
        self.taken, self.attempts, self.violations, self.script = [], [], [], []
        self.closing, self.not_before = threading.Event(), 0
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                reply = receiver.handle(self, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                if reply is None:
                    receiver.closing.wait()
                    return
                status, body, headers = reply
                body = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.1], daemon=True).start()

    @property
    def configuration(self):
        return f'[[notify]]\nkind = "webhook"\nurl = "{self.origin}{self.path}"\n'

    def handle(self, request, body):
        now = time.monotonic()
        self.attempts.append(body)
        self.headers = request.headers
        try:
            assert request.path == self.path, f"no such path: {request.path}"
            assert request.headers["Content-Type"] == "application/json"
            assert now >= self.not_before, f"{self.not_before - now:.2f} s too soon"
            self.check(body)
        except (AssertionError, KeyError) as violation:
            self.violations.append(repr(violation))
            return 400, "invalid_payload", {}
        if self.script:
            reply = self.script.pop(0)
            self.not_before = now + (self.asked_wait(reply) if reply else 0)
            return reply
        self.not_before = now + self.pause
        self.taken.append(body)
        return self.accept(body)

    def check(self, body):
        assert {"alert", "status", "severity", "queue", "value"} <= body.keys()

    def accept(self, body):
        return 200, "ok", {}

    def asked_wait(self, reply):
        return reply[2].get("Retry-After", 0)

    def notices(self, alert):
        return [notice for notice in self.taken if notice["alert"] == alert]

    def wait_for(self, alert, status="firing", **fields):
        """The first notice with these fields."""
        wanted = (fields | {"status": status}).items()
        found = wait_until(lambda: [it for it in self.notices(alert) if it.items() >= wanted], f"{alert} {wanted}")
        return found[0]

    def close(self):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()
        assert self.violations == []


class Chat(Receiver):
    @property
    def text(self):
        return "\n".join(message["text"] for message in self.taken)


class Slack(Chat):
    path = f"/services/T000/B000/{SECRET}"
    pause = 1

    @property
    def configuration(self):
        return super().configuration.replace("webhook", "slack")

    def check(self, body):
        assert 0 < len(body["text"]) < 4000
        assert not re.search(r"[<>]|&(?!amp;|lt;|gt;)", body["text"]), "a control character is not escaped"


class Telegram(Chat):
    path = f"/bot123456:{SECRET}/sendMessage"
    pause = 1

    @property
    def configuration(self):
        return f'[[notify]]\nkind = "telegram"\nurl = "{self.origin}"\ntoken = "123456:{SECRET}"\nchat_id = 42\n'

    def check(self, body):
        assert re.fullmatch(r"-?\d+", str(body["chat_id"]))
        assert 0 < len(body["text"].encode("utf-16-le")) // 2 <= 4096
        assert "parse_mode" not in body, "names and errors would be read as markup"

    def accept(self, body):
        return 200, {"ok": True, "result": {"message_id": len(self.taken)}}, {}

    def asked_wait(self, reply):
        return reply[1].get("parameters", {}).get("retry_after", 0)


class PagerDuty(Receiver):
    path = "/v2/enqueue"
    pause = 0.5

    def __init__(self):
        #: The payload of each open incident, by its key.
        self.open = {}
        super().__init__()

    @property
    def configuration(self):
        return f'[[notify]]\nkind = "pagerduty"\nurl = "{self.origin}"\nrouting_key = "{SECRET}"\n'

    def check(self, body):
        assert body["routing_key"] == SECRET
        assert 0 < len(body["dedup_key"]) <= 255
        assert len(json.dumps(body)) <= 512_000
        if body["event_action"] == "trigger":
            assert 0 < len(body["payload"]["summary"]) <= 1024
            assert body["payload"]["source"]
            assert body["payload"]["severity"] in ("critical", "error", "warning", "info")
        else:
            assert body["event_action"] == "resolve"
            assert body["dedup_key"] in self.open, "a resolve with no trigger is dropped"

    def accept(self, body):
        if body["event_action"] == "trigger":
            self.open.setdefault(body["dedup_key"], body["payload"])
        else:
            del self.open[body["dedup_key"]]
        return 202, {"status": "success", "dedup_key": body["dedup_key"]}, {}


class Mail:
    """A real SMTP server that insists on STARTTLS and a password. Trust it by `SSL_CERT_FILE = authority`."""

    def __init__(self, directory):
        self.taken, self.authority = [], directory / "mail-authority.pem"
        authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.cert_pem.write_to_path(self.authority)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.controller = Controller(
            self,
            hostname="127.0.0.1",
            port=free_port(),
            ready_timeout=25,
            server_hostname="localhost",
            tls_context=context,
            require_starttls=True,
            auth_required=True,
            authenticator=lambda *call: AuthResult(success=call[-1].password == SECRET.encode(), handled=False),
        )
        self.controller.start()

    @property
    def configuration(self):
        return (
            f'[[notify]]\nkind = "email"\nurl = "smtp://desk:{SECRET}@127.0.0.1:{self.controller.port}?tls=required"\n'
            'from = "Restante <desk@example.com>"\nto = ["ops@example.com", "Zoë <zoe@example.com>"]\n'
        )

    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.recipients, self.greeting = envelope.rcpt_tos, session.host_name
        self.taken.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"

    @property
    def text(self):
        return "\n".join(mail.get_content() for mail in self.taken)

    def close(self):
        self.controller.stop()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
