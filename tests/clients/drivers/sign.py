"""Posts a callback that the Standard Webhooks library has signed, and prints the status.

Takes the URL, the secret, the signature's age in seconds, and the body.
"""

import sys
from datetime import UTC, datetime, timedelta

import requests
from standardwebhooks import Webhook

url, secret, age, body = sys.argv[1:]
sent = datetime.now(UTC) - timedelta(seconds=int(age))
headers = {
    "Content-Type": "application/json",
    "webhook-id": "msg_1",
    "webhook-timestamp": str(int(sent.timestamp())),
    "webhook-signature": Webhook(secret).sign("msg_1", sent, body),
}
print(requests.post(url, body.encode(), headers=headers, timeout=30).status_code)
