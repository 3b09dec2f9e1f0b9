"""An OpenID Connect provider that signs whatever a test asks for, as no real one would."""

import base64
import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Issuer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.is_down = f"http://127.0.0.1:{self.server_port}", False
        self.key_id, self.key_fetches, self.grants = 0, 0, {}
        self.rotate()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    @property
    def settings(self):
        return f'[oidc]\nissuer = "{self.url}"\nclient_id = "restante"\nclient_secret = "hunter2"\n'

    def rotate(self):
        self.key, self.key_id = rsa.generate_private_key(65537, 2048), self.key_id + 1

    def token(self, alg="RS256", kid=None, key=None, **changes):
        now = int(time.time())
        usual = {"iss": self.url, "aud": "restante", "sub": "ann", "iat": now, "exp": now + 300, "groups": ["payments"]}
        parts = [{"alg": alg, "kid": kid or str(self.key_id)}, usual | changes]
        text = ".".join(encoded(json.dumps(part).encode()) for part in parts)
        signature = (key or self.key).sign(text.encode(), padding.PKCS1v15(), hashes.SHA256())
        return f"{text}.{'' if alg == 'none' else encoded(signature)}"

    def sign_in(self, http, next_page="/", **changes):
        """Returns the desk's answer at the callback, where it gets a token with these changes."""
        started = http.get("/oidc/start", params={"next": next_page}, allow_redirects=False)
        asked = dict(parse_qsl(urlsplit(started.headers["location"]).query))
        self.grants[asked["state"]] = (asked["code_challenge"], self.token(**{"nonce": asked["nonce"]} | changes))
        back = {"code": asked["state"], "state": asked["state"]}
        return http.get("/oidc/callback", params=back, allow_redirects=False)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        if self.path == "/keys":
            issuer.key_fetches += 1
            modulus = encoded(issuer.key.public_key().public_numbers().n.to_bytes(256))
            return self.answer({"keys": [{"kty": "RSA", "kid": str(issuer.key_id), "n": modulus, "e": "AQAB"}]})
        places = {"authorization_endpoint": "/auth", "token_endpoint": "/token", "jwks_uri": "/keys", "issuer": ""}
        offers = {"response_types": ["code"], "subject_types": ["public"], "id_token_signing_alg_values": ["RS256"]}
        described = {name: issuer.url + path for name, path in places.items()}
        return self.answer(described | {f"{name}_supported": values for name, values in offers.items()})

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        challenge, token = self.server.grants.pop(form["code"], (None, None))
        if challenge != encoded(hashlib.sha256(form["code_verifier"].encode()).digest()):
            return self.answer({"error": "invalid_grant"}, 400)
        return self.answer({"access_token": "opaque", "token_type": "Bearer", "id_token": token})

    def answer(self, body, status=200):
        self.send_response(503 if self.server.is_down else status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
