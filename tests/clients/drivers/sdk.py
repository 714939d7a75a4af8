"""Makes one call with the SDK named first, at the URL named second. Prints its answer or its error."""

import sys
from pathlib import Path

MESSAGES = [{"role": "user", "content": "Hello"}]


def with_openai(url):
    import openai

    client = openai.OpenAI(base_url=url, api_key="test")
    return (
        client.chat.completions.create(model="slow", messages=MESSAGES)
        .choices[0]
        .message.content
    )


def with_anthropic(url):
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key="test")
    return (
        client.messages.create(model="slow", max_tokens=10, messages=MESSAGES)
        .content[0]
        .text
    )


def with_zeep(url, binding="Binding"):
    import zeep

    client = zeep.Client(str(Path(__file__).with_name("report.wsdl")))
    service = client.create_service(f"{{urn:reports}}{binding}", url)
    try:
        return service.Report(year="2024")
    except zeep.exceptions.Fault as fault:
        code = fault.detail.findtext("{*}problem/{*}code")
        return f"fault: {fault.code} {code} {fault.message}"


def main(sdk, *arguments):
    call = {"openai": with_openai, "anthropic": with_anthropic, "zeep": with_zeep}[sdk]
    try:
        print(call(*arguments))
    except Exception as error:  # noqa: BLE001 - each SDK has errors of its own
        print("failed:", getattr(error, "status_code", error))


if __name__ == "__main__":
    main(*sys.argv[1:])
