/** The prompt note in LiteLLM, which adds it with a Python class that it loads from beside its config. */

import { mentionsOf, noteFor } from "../../llm/prompts.ts";
import { HEADER } from "./yaml.ts";

const MODULE = "toolrack_note";
const DATA_FILE = "litellm-note.json";

/**
 * An entry of `guardrails`, since LiteLLM's `include` extends that list. As a callback it would need
 * `litellm_settings`, which would replace the user's own settings, limits included.
 */
export const NOTE_GUARDRAIL = {
  guardrail_name: "toolrack-note",
  litellm_params: { guardrail: `${MODULE}.PromptNote`, mode: "pre_call", default_on: true },
};

/** The same for every stack: names and commands are in the data file. It follows the forms of `llm/prompts.ts`. */
const SOURCE = String.raw`${HEADER}"""Tells the model of each agent that has tools how to use them."""

import json
from pathlib import Path

from litellm.integrations.custom_guardrail import CustomGuardrail

DATA = json.loads(Path(__file__).with_name("${DATA_FILE}").read_bytes())
NOTE = DATA["note"]


def is_system(message):
    return isinstance(message, dict) and message.get("role") in ("system", "developer")


def system_contents(messages):
    return [one.get("content") for one in messages if is_system(one)] if isinstance(messages, list) else []


def teaches_command(prompt):
    if isinstance(prompt, list):
        return any(teaches_command(block.get("text")) for block in prompt if isinstance(block, dict))
    return isinstance(prompt, str) and any(phrase in prompt for phrase in DATA["mentions"])


def extended(prompt):
    if prompt is None or prompt == "":
        return NOTE
    if isinstance(prompt, str):
        return prompt + "\n\n" + NOTE
    # A block of its own, after any cache marker, leaves the cached prefix as it was.
    return [*prompt, {"type": "text", "text": NOTE}] if isinstance(prompt, list) else prompt


def add_to_chat(data):
    messages = data.get("messages")
    if not isinstance(messages, list) or any(map(teaches_command, system_contents(messages))):
        return
    count = next((at for at, message in enumerate(messages) if not is_system(message)), len(messages))
    opening = messages[:count]
    if opening and "cache_control" not in opening[-1]:
        opening[-1] = {**opening[-1], "content": extended(opening[-1].get("content"))}
    else:
        opening.append({"role": opening[-1]["role"] if opening else "system", "content": NOTE})
    data["messages"] = opening + messages[count:]


def add_to_responses(data):
    prompt = data.get("instructions")
    if not isinstance(prompt, list) and not any(map(teaches_command, [prompt, *system_contents(data.get("input"))])):
        data["instructions"] = extended(prompt)


def add_to_messages(data):
    if not teaches_command(data.get("system")):
        data["system"] = extended(data.get("system"))


FORMS = {
    "completion": add_to_chat,
    "acompletion": add_to_chat,
    "aresponses": add_to_responses,
    "anthropic_messages": add_to_messages,
}


class PromptNote(CustomGuardrail):
    async def async_pre_call_hook(self, user_api_key_dict, cache, data, call_type):
        if call_type in FORMS and user_api_key_dict.key_alias in DATA["key_aliases"]:
            FORMS[call_type](data)
        return data
`;

/** `agents` are those that have a tool. Each one's key has its name as alias. */
export function noteFiles(agents: readonly string[], cli: string): Record<string, string> {
  const data = { key_aliases: agents, note: noteFor(cli), mentions: mentionsOf(cli) };
  return { [`${MODULE}.py`]: SOURCE, [DATA_FILE]: `${JSON.stringify(data, null, 2)}\n` };
}
