"""Makes the calls of clients_test.go with http.client.

Usage: python3 client.py URL CA-FILE CALLS-AS-JSON
"""

import http.client
import json
import pathlib
import ssl
import sys

base, ca_file, calls = sys.argv[1:]
scheme, address = base.split("://")
if scheme == "https":
    connection = http.client.HTTPSConnection(address, context=ssl.create_default_context(cafile=ca_file))
else:
    connection = http.client.HTTPConnection(address)

for call in json.loads(calls):
    body = pathlib.Path(call["Input"]).read_bytes()
    # http.client sends an iterable in chunks, and does not wait for a 100.
    connection.request(
        call["Method"],
        call["Target"],
        [body[:1000], body[1000:]] if call["Chunked"] else body or None,
        {"Expect": "100-continue"} if call["Expect"] else {},
    )
    port = connection.sock.getsockname()[1]
    response = connection.getresponse()
    pathlib.Path(call["Output"]).write_bytes(response.read())
    print(port, response.status, response.getheader("X-Request"))
