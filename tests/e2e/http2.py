"""Just enough of HTTP/2 (RFC 9113) to do what no gRPC client will: stop in mid-request."""

import struct

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
ACK, END_HEADERS = 1, 4
INITIAL_WINDOW_SIZE = 4
FRAME_BYTES, FIRST_WINDOW = 16384, 65535


def _frame(kind, flags, stream, payload=b""):
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _literal(name, value):
    return b"\0" + b"".join(bytes([len(text)]) + text.encode() for text in (name, value))


def send_most_of_a_request(connection, token, size=48 << 20):
    """Begins a Run, and gives how many bytes the daemon took before it refused or stopped asking."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": "/kiln.v1.ComputeService/Run",
        ":authority": "kiln",
        "content-type": "application/grpc",
        "te": "trailers",
        "authorization": f"Bearer {token}",
    }
    connection.sendall(
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
        + _frame(SETTINGS, 0, 0)
        + _frame(HEADERS, END_HEADERS, 1, b"".join(_literal(*each) for each in headers.items()))
        + _frame(DATA, 0, 1, struct.pack(">BI", 0, size + 1))
    )
    connection.settimeout(0.5)
    incoming = connection.makefile("rb")
    # What has been granted to the connection and to the stream, and to any stream at its start.
    granted, initial, sent = [FIRST_WINDOW, 0], FIRST_WINDOW, 0
    try:
        while sent < size:
            room = min(granted[0], granted[1] + initial, size + 5) - 5 - sent
            if room > 0:
                connection.sendall(_frame(DATA, 0, 1, bytes(min(room, FRAME_BYTES))))
                sent += min(room, FRAME_BYTES)
                continue
            head = incoming.read(9)
            if len(head) < 9 or head[3] in (HEADERS, RST_STREAM, GOAWAY):
                break
            kind, flags, stream = struct.unpack(">BBI", head[3:])
            payload = incoming.read(int.from_bytes(head[:3], "big"))
            if kind == WINDOW_UPDATE:
                granted[stream] += int.from_bytes(payload, "big")
            elif kind == SETTINGS and not flags & ACK:
                initial = dict(struct.iter_unpack(">HI", payload)).get(INITIAL_WINDOW_SIZE, initial)
                connection.sendall(_frame(SETTINGS, ACK, 0))
            elif kind == PING and not flags & ACK:
                connection.sendall(_frame(PING, ACK, 0, payload))
    except OSError:
        pass
    finally:
        incoming.close()
    return sent
