"""Makes Salt's own code produce the bytes that Brine's wire layer must agree with. record.js runs this."""

import datetime
import os
import socket
import tempfile
import threading
from typing import Any

import salt.config
import salt.crypt
import salt.payload
import salt.utils.event

INTEGER_EDGES = [f"{sign}2**{bits}{step}" for bits in (5, 7, 8, 15, 16, 31, 32, 53, 63, 64) for sign in ("", "-") for step in ("-1", "", "+1")]
EXPRESSIONS = [
    *("None", "True", "False", "0", "1", "-1", *INTEGER_EDGES),
    *("0.0", "-0.0", "1.0", "0.1", "1e15", "1e16", "1e-4", "1e-5", "1.5e300", "5e-324", "float('inf')", "-float('inf')"),
    *("''", "'a' * 31", "'a' * 32", "'a' * 256", "'\\ufeffbom'", "'\\ufffd'", "'é漢😀'", "'it\\'s'", "'\\'\"'"),
    *("'\\x00\\t\\n\\x1b\\x7f\\x80\\xa0\\xad\\u2028'", "b'plain'", "b'\\xff\\x00\\''", "b'\\xff' * 256", "b'\\xed\\xa0\\x80'"),
    *("[]", "[0] * 15", "[0] * 16", "(1, (2.0, [None]))", "{}", "dict.fromkeys(range(15))", "dict.fromkeys(range(16))"),
    *("{'10': 1, '2': 2, 1: 3}", "{'__proto__': {'a': 1}}", "{None: 1, True: 2, 2.5: 3, 2**63: 4}", "{b'\\xff': [b'\\xfe']}"),
    *("datetime.datetime(2024, 2, 29, 1, 2, 3, 4)", "datetime.datetime(2024, 2, 29)"),
]
COMPARED = ["0", "0.0", "False", "1", "1.0", "True", "'1'", "None", "2**53+1", "float(2**53)", "[1]", "[1.0]", "{1: 2, 'a': 3}", "{'a': 3, 1.0: 2}"]
EVENT = {"float": 1.0, "wide": 2**63, 7: b"\xff\xfe", "text": "é"}
NONCE = "0123456789abcdef" * 2
CIPHERS = getattr(salt.crypt, "VALID_SYMMETRIC_ALGORITHMS", ("aes-192-cbc-hmac-sha256",))


def evaluated(expression: str) -> Any:
    return eval(expression, {"datetime": datetime})


def value_vector(expression: str) -> dict[str, Any]:
    network = salt.payload.dumps(evaluated(expression))
    received = salt.payload.loads(network)
    return {
        "python": expression,
        "network": network.hex(),
        "again": salt.payload.dumps(received).hex(),
        "bus": salt.payload.dumps(received, use_bin_type=True).hex(),
        "repr": repr(received),
        "str": str(received),
        "truthy": bool(received),
    }


def equality_vectors() -> list[dict[str, Any]]:
    values = [evaluated(expression) for expression in COMPARED]
    return [{"network": salt.payload.dumps(a).hex(), "equals": [i for i, b in enumerate(values) if a == b]} for a in values]


def crypticle_vectors(cipher: str) -> dict[str, Any]:
    opts = {"symmetric_algorithm": cipher} if len(CIPHERS) > 1 else {}
    key = salt.crypt.Crypticle.generate_key_string(**opts)
    crypticle = salt.crypt.Crypticle(opts, key)
    # Texts of 5 to 8 characters put the end of the plaintext on either side of a block's.
    texts = ["x" * length for length in (0, 5, 6, 7, 8, 100)]
    blobs = [
        {"plain": salt.payload.dumps(text).hex(), "nonce": nonce, "blob": crypticle.dumps(text, nonce=nonce).hex()}
        for text in texts
        for nonce in (None, NONCE)
    ]
    return {"cipher": cipher, "key": key, "blobs": blobs}


def rsa_vectors(private_file: str, public_file: str) -> dict[str, Any]:
    def load(kind: Any, path: str) -> Any:
        return getattr(kind, "from_file", kind)(path)

    private, public = load(salt.crypt.PrivateKey, private_file), load(salt.crypt.PublicKey, public_file)
    message = b"a message"
    if hasattr(salt.crypt, "VALID_SIGNING_ALGORITHMS"):
        ciphertexts = {name: public.encrypt(message, name).hex() for name in salt.crypt.VALID_ENCRYPTION_ALGORITHMS if name.startswith("OAEP")}
        signatures = {name: private.sign(message, name).hex() for name in salt.crypt.VALID_SIGNING_ALGORITHMS if "SHA" in name}
    else:
        ciphertexts, signatures = {"OAEP-SHA1": public.encrypt(message).hex()}, {"PKCS1v15-SHA1": private.sign(message).hex()}
    # About half of all X9.31 signatures take the step n - s, so one would not do.
    x931 = {text: private.encrypt(text.encode()).hex() for text in ("salt", *(f"{n:064x}" for n in range(7)))}
    return {"message": message.decode(), "ciphertexts": ciphertexts, "signatures": signatures, "x931": x931}


def event_frame() -> str:
    """What this release writes to a master's pull socket."""
    received = []
    with tempfile.TemporaryDirectory(dir="/tmp") as sock_dir, socket.socket(socket.AF_UNIX) as server:
        server.bind(os.path.join(sock_dir, "master_event_pull.ipc"))
        server.listen()
        server.settimeout(60)

        def receive() -> None:
            while not any(received):
                with server.accept()[0] as connection:
                    received.append(connection.recv(65536))

        reader = threading.Thread(target=receive)
        reader.start()
        opts = {**salt.config.DEFAULT_MASTER_OPTS, "sock_dir": sock_dir, "id": "master", "__role": "master"}
        with salt.utils.event.get_master_event(opts, sock_dir, listen=False) as bus:
            bus.fire_event(dict(EVENT), "brine/vector")
            reader.join()
    return received[-1].hex()


def run(case: dict[str, Any]) -> dict[str, Any]:
    if case["kind"] == "values":
        return {"values": [value_vector(expression) for expression in EXPRESSIONS], "equality": equality_vectors()}
    crypticles = [crypticle_vectors(cipher) for cipher in CIPHERS]
    return {"crypticles": crypticles, "rsa": rsa_vectors(case["private"], case["public"]), "eventFrame": event_frame()}
