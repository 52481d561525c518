// What the soak's servers offer. An answer names its server, tool and call, so one that went astray cannot pass.
const inputSchema = {
  type: "object",
  properties: { n: { type: "integer" }, text: { type: "string" }, times: { type: "integer" }, ms: { type: "integer" } },
  required: ["n", "text"],
};

export const TOOLS = ["echo", "fail", "erase", "hang", "stray"].map((name) => ({ name, inputSchema }));

export function resultOf(server, tool, { n, text, times = 1 }) {
  const content = [{ type: "text", text: `${server}:${tool} ${n} ${text.repeat(times)}` }];
  return tool === "fail" ? { content, isError: true } : { content };
}
