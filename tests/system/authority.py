"""Certificates for a broker under test and its clients."""

import ssl

import trustme


class Authority:
    def __init__(self):
        self.root = trustme.CA()

    def install(self, directory, **options):
        """Writes a new certificate for the server, signed by an intermediate. Returns its `[tls]` keys."""
        issued = self.root.create_child_ca().issue_cert("127.0.0.1", "localhost", **options)
        (directory / "server.pem").write_bytes(b"".join(part.bytes() for part in issued.cert_chain_pems))
        issued.private_key_pem.write_to_path(directory / "server.key")
        return {"certificate": "server.pem", "key": "server.key"}

    def export(self, path):
        self.root.cert_pem.write_to_path(path)
        return str(path)

    def client_certificate(self, name):
        return self.root.issue_cert("client.example", common_name=name)

    def context(self, certificate=None):
        """For a client that trusts only this authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self.root.configure_trust(context)
        if certificate:
            certificate.configure_cert(context)
        return context
