"""Node's amqplib, over TLS."""

import json

from authority import Authority
from broker import PATIENCE


def test_retries_replies_and_returns_work_over_tls_with_a_client_certificate(configured, launch):
    authority, home = Authority(), configured.directory
    trusted, identity = authority.export(home / "authority.pem"), home / "orders.pem"
    authority.client_certificate("orders").private_key_and_cert_chain_pem.write_to_path(identity)
    configured.configure(
        amqp={"listen": "off", "tls_listen": "127.0.0.1:0", "certificate_sign_in": True},
        tls=authority.install(home) | {"client_ca": trusted},
        admin={"user": "orders", "password": "never sent"},
    ).start()

    node, output = launch(
        "node", "amqplib/orders.js", f"amqps://127.0.0.1:{configured.ports['amqps']}", trusted, identity
    )
    assert node.wait(PATIENCE) == 0
    assert json.loads(output.read_text()) == {
        "retried": {
            "intact": True,
            "headers": {"customer": "Zoë", "lines": [1, 2.5, True]},
            "deaths": [["orders.wait", "expired", 2], ["orders", "rejected", 2]],
        },
        "quoted": ["7", "tea: 12 EUR"],
        "returned": {
            "replyCode": 312,
            "replyText": "NO_ROUTE",
            "exchange": "amq.topic",
            "routingKey": "nobody.listens",
        },
    }
