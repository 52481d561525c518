/** What a model's tokens cost. The table is the one that the package bundles: nothing here asks it to fetch. */

import {
  calcPrice,
  extractUsage,
  findProvider,
  type PriceOptions,
  type Provider,
  type Usage,
} from "@pydantic/genai-prices";
import { matchesGlob } from "../config/glob.ts";
import type { LlmConfig, ModelPrice } from "../config/model.ts";
import { unlessThrown } from "../errors/index.ts";
import type { FamilyName } from "./families.ts";
import type { UsageFormat } from "./routes.ts";

export interface Price {
  readonly isConfigured: boolean;
  readonly contextWindow: number | undefined;
  /** US dollars. Throws for counts that contradict each other. */
  of(usage: Usage, serviceTier?: string): number;
}

/** Nothing for a model that neither the config nor the table prices. */
export function priceOf(asked: string, family: FamilyName, llm: LlmConfig): Price | undefined {
  const prices = Object.entries(llm.prices ?? {});
  const given = prices.find(([name]) => name === asked) ?? prices.find(([glob]) => matchesGlob(glob, asked));
  const model = given?.[1] ?? asked;
  if (typeof model !== "string") return lookUp("given", { provider: providerWith(model) });
  return listed(model, family, llm) ?? listed(asked, family, llm);
}

function listed(model: string, family: FamilyName, llm: LlmConfig): Price | undefined {
  // Routers put the provider before the name, as in anthropic/claude-sonnet-4-5.
  const [, prefix, name] = /^([^/]+)\/(.+)/.exec(model) ?? [];
  return (
    lookUp(model, { providerApiUrl: llm[family]?.url }) ??
    (name === undefined ? undefined : lookUp(name, { providerId: prefix })) ??
    lookUp(model, {}) ??
    lookUp(model, { providerId: family })
  );
}

function lookUp(model: string, where: PriceOptions): Price | undefined {
  const found = calcPrice({}, model, where);
  // The table also lists models that it has no price for, and those that are paid by the minute or the image.
  if (found?.model_price.input_mtok === undefined) return undefined;
  return {
    isConfigured: where.provider !== undefined,
    contextWindow: found.model.context_window,
    of: (usage, service_tier) =>
      (calcPrice(usage, model, { ...where, ...(service_tier && { priceContext: { service_tier } }) }) ?? found)
        .total_price,
  };
}

function providerWith({ input, output, cache_read = input, cache_write = input }: ModelPrice): Provider {
  const prices = { input_mtok: input, output_mtok: output, cache_read_mtok: cache_read, cache_write_mtok: cache_write };
  return { id: "given", name: "given", api_pattern: "", models: [{ id: "given", match: { equals: "given" }, prices }] };
}

/** An answer's `usage` in the table's units, or nothing where it lacks a count. */
export function unitsOf(format: UsageFormat, usage: Readonly<Record<string, unknown>>): Usage | undefined {
  const [providerId, flavor] = format === "messages" ? ["anthropic", "default"] : ["openai", format];
  const provider = findProvider({ providerId });
  const units = provider && unlessThrown(() => extractUsage(provider, { model: "", usage }, flavor).usage);
  if (!units || format !== "chat" || typeof usage.total_tokens !== "number") return units;
  // Some providers count reasoning in the total alone.
  return {
    ...units,
    output_tokens: Math.max(units.output_tokens ?? 0, usage.total_tokens - (units.input_tokens ?? 0)),
  };
}
