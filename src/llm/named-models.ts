/**
 * Which models a request would use. A provider may be a router such as LiteLLM or OpenRouter, and parsers differ on
 * repeated members and on case, so every reading counts.
 */

import type { Node } from "jsonc-parser";
import type { Headers } from "./families.ts";
import { items, member } from "./splice.ts";

export interface NamedModels {
  readonly names: string[];
  /** Why a provider might use another model than these. It completes "The request …", and holds none of its content. */
  doubt?: string | undefined;
}

const LONGEST_NAME = 256;
/** Some providers put the name into a URL, where these would lead out of a granted prefix. */
const NOT_A_NAME = /^$|[\p{C}?#%\\]|\.\./u;

/** As far as any parser goes in taking one name for another. The way through upper case turns "ſ" into "s". */
export const folded = (name: string): string => name.toUpperCase().toLowerCase().replace(/[_-]/g, "");

/** Fields with which a router chooses the model by other means than a plain name. */
const ROUTING = new Map(
  [
    "api_base",
    "base_url",
    "content_policy_fallbacks",
    "context_window_fallback_dict",
    "context_window_fallbacks",
    "custom_llm_provider",
    "default_fallbacks",
    "deployment_id",
    "litellm_params",
    "model_id",
    "model_list",
    "preset",
    "router_settings_override",
    "user_config",
  ].map((field) => [folded(field), field]),
);
const ABOUT_MODELS = /model|fallback/;

export function modelsInBody(body: Node | undefined): NamedModels {
  const found: NamedModels = { names: [] };
  if (body?.type === "object") readChoice(body, found);
  else found.doubt = "has a body that is no JSON object in UTF-8, or that is too dense to read";
  return found;
}

export function modelInPath(id: string): NamedModels {
  const found: NamedModels = { names: [] };
  addName(id, found);
  return found;
}

/** LiteLLM lets a `model` in the query win over the body's. */
export function doubtInEnvelope(query: string, headers: Headers): string | undefined {
  if ((headers["content-encoding"] ?? "identity") !== "identity") return "has a compressed body; send it plain";
  const parameters = [...new URLSearchParams(query.replaceAll(";", "&")).keys()].map(folded);
  if (parameters.some((name) => ABOUT_MODELS.test(name) || ROUTING.has(name))) {
    return "chooses a model in its query; name the model in the body alone";
  }
  const header = Object.keys(headers).find((name) => ABOUT_MODELS.test(name));
  return header && `may choose a model with the header ${header.slice(0, 64)}; leave it out`;
}

/** A request, or one of its fallbacks. With no `model`, the choice would be the provider's. */
function readChoice(choice: Node, found: NamedModels): void {
  if (!member(choice, "model")) found.doubt ??= 'names no model; give "model" in the body and in each fallback';
  readFields(choice, found);
}

function readFields(object: Node, found: NamedModels): void {
  for (const [field, value] of fieldsOf(object)) {
    if (field === "model") addName(value.value, found);
    else if (value.type === "null") continue;
    else if (field === "models" || field === "fallbacks") readAlternatives(field, value, found);
    else if (field === "tools") readTools(value, found);
    else if (field === "input") readAddedTools(value, found);
    else if (field === "extrabody" && value.type === "object") readFields(value, found);
    else if (ROUTING.has(field)) found.doubt ??= `may choose a model with ${ROUTING.get(field)}; leave it out`;
  }
}

function readAlternatives(field: string, list: Node, found: NamedModels): void {
  if (list.type !== "array") found.doubt ??= `leaves its ${field} to the provider; list them by name`;
  for (const item of items(list)) {
    if (item.type === "object") readChoice(item, found);
    else addName(item.value, found);
  }
}

/** A provider's own tools, such as an advisor or an image generator, run a model of their own. */
function readTools(tools: Node, found: NamedModels): void {
  for (const tool of items(tools)) {
    const fields = fieldsOf(tool);
    for (const [field, value] of fields) if (field === "model") addName(value.value, found);
    if (
      fields.some(([field, { value }]) => field === "type" && value === "image_generation") &&
      !member(tool, "model")
    ) {
      found.doubt ??= 'has an image_generation tool that names no model; give it a "model"';
    }
  }
}

function readAddedTools(input: Node, found: NamedModels): void {
  for (const [field, value] of items(input).flatMap(fieldsOf)) if (field === "tools") readTools(value, found);
}

/** LiteLLM sends a request to each model of a list with commas. */
function addName(value: unknown, found: NamedModels): void {
  const names = typeof value === "string" && value.length <= LONGEST_NAME ? value.split(",") : [""];
  if (names.some((name) => NOT_A_NAME.test(name))) found.doubt ??= "has a model that is no plain name";
  else found.names.push(...(names.length > 1 ? names.map((name) => name.trim()) : names));
}

function fieldsOf(node: Node): [field: string, value: Node][] {
  if (node.type !== "object") return [];
  return (node.children ?? []).flatMap(({ children: [name, value] = [] }) =>
    name && value ? [[folded(name.value), value]] : [],
  );
}
