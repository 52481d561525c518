import { isObject } from "../json/value.ts";

/** The most that Anthropic's API gives. A shorter page might hold no granted model, which ends a client's paging. */
const LARGEST_PAGE = "1000";

export function withLargestPage(query: string): string {
  const parameters = new URLSearchParams(query);
  parameters.set("limit", LARGEST_PAGE);
  return `?${parameters}`;
}

/** Built anew, since a list's other members may name models too. Throws for what is no list. */
export function listOfOnly(list: unknown, isGranted: (model: string) => boolean): object {
  if (!isObject(list) || !Array.isArray(list.data)) throw new Error("its answer is no list of models");
  const data = list.data.filter(
    (model): model is { id: string } => isObject(model) && typeof model.id === "string" && isGranted(model.id),
  );
  if (!("has_more" in list)) return { object: "list", data };
  const [first, last] = [data[0]?.id ?? null, data.at(-1)?.id ?? null];
  return { data, has_more: list.has_more === true && last !== null, first_id: first, last_id: last };
}
