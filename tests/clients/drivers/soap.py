"""Both ends of a SOAP print service that answers by callback.

`soap.py vendor` is a Spyne server. It prints its URL, and then each order's title. For each line of input,
`HOOK_URL STATE`, it calls back about the last order with zeep, and prints the word that it is told.

`soap.py client WSDL_URL URL` orders with zeep, and prints the answer.

A last argument of `mtom` makes either send its envelopes as the root part of a multipart message.
"""

import email.policy
import gzip
import sys
import threading
from email.message import MIMEPart
from wsgiref.simple_server import make_server

import zeep
from lxml import etree
from spyne import Application, ByteArray, ComplexModel, Service, Unicode, rpc
from spyne.protocol.soap import Soap11
from spyne.server.wsgi import WsgiApplication

NAMESPACE = "urn:print"
XOP_INCLUDE = "{http://www.w3.org/2004/08/xop/include}Include"
PDF = b"%PDF \x00\xff\r\n--"
orders: list[str] = []


class Outcome(ComplexModel):
    __namespace__ = NAMESPACE
    _type_info = (("Ref", Unicode), ("State", Unicode), ("Pdf", ByteArray))


class Printing(Service):
    @rpc(Unicode, Unicode(pattern="LH[A-Z0-9]{22}", min_occurs=1), _returns=Outcome)
    def Order(self, Title: str, Ref: str) -> Outcome:
        orders.append(Ref)
        print(Title, flush=True)
        return Outcome(State="accepted")

    @rpc(Outcome, _returns=Unicode)
    def Notify(self, OrderResult: Outcome) -> None:
        """Only here for the WSDL: it is the customer who serves this."""


class Mtom(zeep.Transport):
    """zeep reads MTOM but does not write it, so Python's own MIME library does."""

    def post_xml(self, address: str, envelope: etree._Element, headers: dict) -> object:
        message = MIMEPart(email.policy.HTTP.clone(max_line_length=78))
        pdf = envelope.find(".//{*}Pdf")
        if pdf is not None:
            pdf.text = None
            etree.SubElement(pdf, XOP_INCLUDE, href="cid:pdf")
        # In ASCII, with character references, since Spyne garbles any other byte of a root part.
        root = etree.tostring(envelope)
        message.add_related(root, "application", "xop+xml", cid="<root>", cte="binary")
        if pdf is not None:
            message.add_related(PDF, "application", "pdf", cid="<pdf>", cte="base64")
        message.set_param("type", "application/xop+xml")
        message.set_param("start", "<root>")
        body = message.as_bytes().partition(b"\r\n\r\n")[2]
        headers["Content-Type"] = str(message["Content-Type"])
        if pdf is not None:
            body, headers["Content-Encoding"] = gzip.compress(body), "gzip"
        return self.post(address, body, headers)


def service(wsdl: str, url: str) -> zeep.proxy.ServiceProxy:
    transport = Mtom() if sys.argv[-1] == "mtom" else zeep.Transport()
    client = zeep.Client(wsdl, transport=transport)
    return client.create_service(f"{{{NAMESPACE}}}Application", url)


def vendor() -> None:
    soap = Application(
        [Printing],
        NAMESPACE,
        in_protocol=Soap11(validator="lxml"),
        out_protocol=Soap11(),
    )
    server = make_server("127.0.0.1", 0, WsgiApplication(soap))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    print(url, flush=True)
    for line in sys.stdin:
        hook, state = line.split()
        outcome = {"Ref": orders[-1], "State": state, "Pdf": PDF}
        print(service(f"{url}/?wsdl", hook).Notify(outcome), flush=True)


def client(wsdl: str, url: str) -> None:
    outcome = service(wsdl, url).Order(Title="Zoë & Co", Ref="the client's own")
    print(outcome.State, "with the PDF" if outcome.Pdf == PDF else outcome.Pdf)


if __name__ == "__main__":
    if sys.argv[1] == "vendor":
        vendor()
    else:
        client(*sys.argv[2:4])
