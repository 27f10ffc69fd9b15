"""Certificates as an operator makes them, with the openssl command."""

import subprocess

import grpc

EXPIRED = ["-not_before", "20200101000000Z", "-not_after", "20200102000000Z"]


class Authority:
    """Keeps NAME.pem and NAME.key in `folder`, for itself and for all that it signs."""

    def __init__(self, folder, name):
        self.folder = folder
        self.pem, self.key = self._make(name, [])

    def _make(self, name, options):
        pem, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "group:P-256", "-nodes"]
        command += ["-subj", f"/CN={name}", "-out", pem, "-keyout", key, *options]
        subprocess.run(command, check=True, capture_output=True)
        return pem, key

    def sign(self, name, alternatives=None, *options):
        """The files of a new certificate and of its key."""
        options = ["-CA", self.pem, "-CAkey", self.key, *options]
        options += ["-addext", "basicConstraints=CA:FALSE"]
        if alternatives:
            options += ["-addext", f"subjectAltName={alternatives}"]
        return self._make(name, options)

    def server(self, name="server", *options):
        """The [tls] table of a daemon on loopback."""
        pem, key = self.sign(name, "DNS:localhost,IP:127.0.0.1", *options)
        return {"certificate": str(pem), "key": str(key)}

    def channel(self, daemon, pair=None):
        """A new connection that trusts this authority, and shows that certificate."""
        own = [file.read_bytes() for file in reversed(pair or [])]
        credentials = grpc.ssl_channel_credentials(self.pem.read_bytes(), *own)
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        return grpc.secure_channel(daemon.address, credentials, options)
