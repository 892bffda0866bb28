"""Models that follow a script, behind each maker's API, and note what they are shown.

    model = Anthropic(("execute_command", {"command": "ls"}))
    web.answer = model.answer

A model makes the script's calls one after another, and then says LAST_WORDS.
"""

import json

LAST_WORDS = "Finished-the-script"


def text_of(content):
    """Returns the text of a string, or of a list of blocks."""
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content)


def stream(*events):
    body = "".join((f"event: {event['type']}\n" if "type" in event else "")
                   + f"data: {json.dumps(event)}\n\n" for event in events)
    return 200, {"Content-Type": "text/event-stream"}, body.encode()


class Model:
    """`request` is the last request of the conversation, `tools` the names that it offered, and
    `results` what it showed of each call."""

    def __init__(self, *script):
        self.script = script
        self.request, self.tools, self.results = None, [], []

    def answer(self, request):
        if not request.path.split("?")[0].endswith(self.endpoint):
            return 404, {}, b""
        body = json.loads(request.body)
        tools, results = self.read(body)
        # Agents also ask for titles and summaries, with no tools.
        if not tools:
            return self.say("Aside")
        self.request, self.tools, self.results = body, tools, results
        if len(results) >= len(self.script):
            return self.say(LAST_WORDS)
        wanted, arguments = self.script[len(results)]
        name = next((name for name in tools if name.endswith(wanted)), wanted)
        return self.call(f"call_{len(results)}", name, arguments)


class Anthropic(Model):
    endpoint = "/v1/messages"

    def read(self, body):
        blocks = [block for message in body["messages"] if isinstance(message["content"], list)
                  for block in message["content"]]
        return ([tool["name"] for tool in body.get("tools", [])],
                [block["content"] for block in blocks if block["type"] == "tool_result"])

    def say(self, text):
        return self.reply({"type": "text", "text": ""}, {"type": "text_delta", "text": text},
                          "end_turn")

    def call(self, call_id, name, arguments):
        return self.reply({"type": "tool_use", "id": call_id, "name": name, "input": {}},
                          {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
                          "tool_use")

    def reply(self, block, delta, reason):
        usage = {"input_tokens": 1, "output_tokens": 1}
        return stream(
            {"type": "message_start", "message": {
                "id": f"msg_{len(self.results)}", "type": "message", "role": "assistant",
                "model": "scripted", "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
            {"type": "message_stop"})


class OpenAI(Model):
    """A tool in a namespace is named NAMESPACE.TOOL."""

    endpoint = "/v1/responses"

    def read(self, body):
        tools = []
        for tool in body.get("tools", []):
            tools += ([f"{tool['name']}.{inner['name']}" for inner in tool["tools"]]
                      if "tools" in tool else [tool.get("name", tool["type"])])
        return tools, [item["output"] for item in body["input"]
                       if item.get("type") == "function_call_output"]

    def say(self, text):
        return self.reply({"type": "message", "role": "assistant",
                           "content": [{"type": "output_text", "text": text}]})

    def call(self, call_id, name, arguments):
        namespace, _, name = name.rpartition(".")
        return self.reply({"type": "function_call", "call_id": call_id, "name": name,
                           "namespace": namespace or None, "arguments": json.dumps(arguments)})

    def reply(self, item):
        response = {"id": f"resp_{len(self.results)}"}
        return stream({"type": "response.created", "response": response},
                      {"type": "response.output_item.done", "item": item},
                      {"type": "response.completed", "response": response})


class OpenAICoder(OpenAI):
    """Codex's default model has one tool, which runs JavaScript that calls the others."""

    def read(self, body):
        return ([inner["name"] for item in body["input"] for tool in item.get("tools", [])
                 for inner in tool.get("tools", [])],
                [item["output"] for item in body["input"]
                 if item.get("type") == "custom_tool_call_output"])

    def call(self, call_id, name, arguments):
        return self.reply({"type": "custom_tool_call", "call_id": call_id, "name": "exec",
                           "input": f"""// @exec: {{"yield_time_ms": 120000}}
            const tool = ALL_TOOLS.find(each => each.name.endsWith({json.dumps(name)}));
            const result = await tools[tool.name]({json.dumps(arguments)});
            for (const block of result.content ?? [{{text: result}}])
                block.type == "image" ? image(block) : text(block.text);"""})


class Google(Model):
    endpoint = ":streamGenerateContent"

    def read(self, body):
        parts = [part for content in body["contents"] for part in content["parts"]]
        responses = [part["functionResponse"]["response"] for part in parts
                     if "functionResponse" in part]
        return ([tool["name"] for group in body.get("tools", [])
                 for tool in group.get("functionDeclarations", [])],
                [response.get("output") or response["error"] for response in responses])

    def say(self, text):
        return self.reply({"text": text})

    def call(self, call_id, name, arguments):
        return self.reply({"functionCall": {"id": call_id, "name": name, "args": arguments}})

    def reply(self, part):
        return stream({"candidates": [
            {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]})
